"""The list of outputs has no name yet."""

import torch
from parts import Net, rows

net = Net(2).eval()
with torch.no_grad():
    outputs = [net(rows(4096)) for _ in range(90)]
