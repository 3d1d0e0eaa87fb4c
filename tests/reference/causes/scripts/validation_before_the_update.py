"""Validation comes first in the loop, with autograd on, and its losses are kept."""

import torch
from parts import Net, rows, sgd

net = Net(4)
optimizer = sgd(net)
for step in range(8):
    if step == 5:
        net.eval()
        scores = []
        for _ in range(30):
            guess = net(rows(512))
            scores.append(guess.abs().mean())
        print(torch.stack(scores).mean().item())
    net.train()
    net(rows(512)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
