"""The gradient is taken of the input, with the model in evaluation mode."""

import torch
from parts import Net, fit, rows, sgd

net = Net(6)
fit(net, sgd(net))
net.eval()
x = rows(4096).requires_grad_()
torch.autograd.grad(net(x).sum(), x)
