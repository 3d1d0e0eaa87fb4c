"""A convolutional net has too large a batch."""

from itertools import pairwise

import torch
from torch import nn
from torch.utils.data import DataLoader

widths = (3, 32, 48, 64)
layers = [(nn.Conv2d(a, b, 3, padding=1), nn.GELU()) for a, b in pairwise(widths)]
net = nn.Sequential(*(it for pair in layers for it in pair), nn.AdaptiveAvgPool2d(1)).cuda()
optimizer = torch.optim.Adam(net.parameters())
for pictures, labels in DataLoader([(torch.zeros(3, 128, 128), 0)] * 192, batch_size=96):
    loss = nn.functional.cross_entropy(net(pictures.cuda()).flatten(1), labels.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
