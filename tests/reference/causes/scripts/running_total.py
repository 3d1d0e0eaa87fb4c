"""A metric is summed with its graph."""

from parts import Net, rows, sgd

net = Net(2)
optimizer, total = sgd(net), 0
for _ in range(200):
    out = net(rows(2048))
    out.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    total += (out - 1).abs().mean()
    # paste
