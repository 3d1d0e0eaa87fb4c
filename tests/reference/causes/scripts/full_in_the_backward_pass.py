"""The forward pass fits, and the backward pass does not. The data set is on the card too."""

import torch
from torch import nn

net = nn.Sequential(nn.Linear(256, 8192), nn.GELU(), nn.Linear(8192, 10)).cuda().bfloat16()
optimizer = torch.optim.Adam(net.parameters())
data = torch.zeros(72_000, 256, device="cuda", dtype=torch.bfloat16)
for x in data.split(24_000):
    loss = net(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
