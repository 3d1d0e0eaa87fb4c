"""Attention by hand. It fails in an operation that autocast has cast, where autocast is off."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(64, 3 * 64)

    def forward(self, x):
        query, key, value = self.project(x).chunk(3, -1)
        return x + (query @ key.mT).softmax(-1) @ value


net = nn.Sequential(*(Attention() for _ in range(8))).cuda()
optimizer = torch.optim.AdamW(net.parameters())
for _ in range(3):
    x = torch.zeros(8, 2048, 64, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = net(x).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
