"""A list is extended with views of each batch's output."""

import torch
from parts import Net, rows

net, guesses = Net(2).eval(), []
with torch.no_grad():
    for _ in range(60):
        guesses.extend(net(rows(4096)).view(4, 1024, 1024))
        # paste
