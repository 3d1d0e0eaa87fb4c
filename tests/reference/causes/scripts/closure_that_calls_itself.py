"""A recursive inner function is a cycle, and holds the batch."""

import gc

from parts import Net, rows, sgd


def loss_of(net, x):
    def refine(depth):
        return net(x[:256]).sum() if depth == 0 else refine(depth - 1)

    return refine(2)


gc.set_threshold(1_000_000)
net = Net(1)
optimizer = sgd(net)
for _ in range(30):
    loss_of(net, rows(16_384)).backward()
    optimizer.step()
    optimizer.zero_grad()
    # paste
