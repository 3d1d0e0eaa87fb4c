"""Each layer is mostly one matrix of attention, which its backward pass copies several times."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(256, 768)

    def forward(self, x):
        q, k, v = self.project(x).unflatten(-1, (3, 8, 32)).permute(2, 0, 3, 1, 4)
        return x + ((q @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2)


net = nn.Sequential(*(Attention() for _ in range(10))).cuda()
optimizer = torch.optim.AdamW(net.parameters())
# paste
for _ in range(3):
    with torch.autocast("cuda", torch.bfloat16):
        loss = net(torch.zeros(4, 1024, 256, device="cuda")).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
