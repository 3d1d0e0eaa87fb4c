"""Pictures are used at their own size, and one is huge."""

import torch
from torch import nn

net = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.GELU(), nn.Conv2d(32, 32, 3, padding=1))
optimizer = torch.optim.SGD(net.cuda().parameters())
for height, width in ((480, 640), (600, 800), (512, 512), (480, 720), (2400, 3200), (600, 600)):
    picture = torch.zeros(1, 3, height, width, device="cuda")
    # paste
    net(picture).mean().backward()
    optimizer.step()
