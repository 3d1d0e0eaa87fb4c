"""Each attention layer keeps its own keys and values."""

import torch
from parts import tokens
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.keys, self.values = nn.Linear(512, 1024), None, None

    def forward(self, x):
        key, value = self.project(x).view(len(x), 1, 2, 8, 64).permute(2, 0, 3, 1, 4)
        self.keys = key if self.keys is None else torch.cat([self.keys, key], 2)
        self.values = value if self.values is None else torch.cat([self.values, value], 2)
        return x


net = nn.Sequential(nn.Embedding(100, 512), *(Attention() for _ in range(8))).cuda()
token = tokens(1024, 1)
with torch.no_grad():
    for _ in range(48):
        net(token)
