"""Two lists are filled side by side, and either would fill the card."""

import torch
from parts import Net, rows

net, inputs, outputs = Net(2).eval(), [], []
with torch.no_grad():
    for _ in range(70):
        x = rows(4096)
        inputs.append(x)
        outputs.append(net(x))
        # paste
