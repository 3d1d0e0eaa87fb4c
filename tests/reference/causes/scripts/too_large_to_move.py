"""The 32-bit weights do not fit the card."""

import torch
from torch import nn

net = nn.Sequential(*(nn.utils.skip_init(nn.Linear, 4096, 4096) for _ in range(20)))
# paste
net.to("cuda")
with torch.no_grad():
    net(torch.zeros(8, 4096, device="cuda", dtype=net[0].weight.dtype))
