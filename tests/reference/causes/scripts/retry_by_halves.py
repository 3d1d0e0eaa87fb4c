"""Each retry is made inside the `except` block of the one before."""

import torch
from parts import Net, rows, sgd

net = Net(4)
optimizer = sgd(net)


def accumulate(count):
    try:
        net(rows(count)).sum().backward()
    except torch.OutOfMemoryError:
        # paste
        if count <= 2048:
            raise
        accumulate(count // 2)
        accumulate(count // 2)


accumulate(8192)
optimizer.step()
