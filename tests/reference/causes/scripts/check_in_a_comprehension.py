"""A check runs in training mode, and no variable holds its losses."""

import torch
from parts import Net, fit, rows, sgd

net = Net(4)
fit(net, sgd(net), count=512)
torch.stack([net(rows(512)).mean() for _ in range(40)]).mean()
