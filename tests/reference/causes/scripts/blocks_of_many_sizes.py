"""A convolutional net has a batch of 1, and no two blocks of one size."""

import torch
from torch import nn


class Stage(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(after, after, 3, padding=1),
            nn.GELU(),
        )

    def forward(self, x):
        return self.layers(x)


widths = (3, 16, 20, 24, 28, 32, 36)
net = nn.Sequential(*map(Stage, widths, widths[1:])).cuda()
optimizer = torch.optim.SGD(net.parameters())
# paste
loss = net(torch.zeros(1, 3, 640, 640, device="cuda")).mean()
loss.backward()
optimizer.step()
