"""Adam has two groups of weights, and its temporaries do not fit."""

import torch
from parts import Net, fit

net = Net(7)
matrices = [it for it in net.parameters() if it.dim() > 1]
biases = [it for it in net.parameters() if it.dim() == 1]
groups = [{"params": biases, "weight_decay": 0}, {"params": matrices}]
fit(net, torch.optim.Adam(groups, foreach=True), count=16)
