"""The long sample comes while the first step is still accumulating."""

from parts import Words, sgd, tokens

net = Words(1000)
optimizer = sgd(net)
for length in (500, 640, 410, 600, 580, 7000, 520, 610):
    ids, targets = tokens(4, length), tokens(4, length)
    # paste
    net(ids).gather(2, targets[..., None]).sum().backward()
optimizer.step()
