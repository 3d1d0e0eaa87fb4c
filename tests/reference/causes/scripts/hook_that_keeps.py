"""A forward hook keeps a layer's outputs in an attribute of its class."""

from typing import ClassVar

from parts import Net, fit, sgd


class Probe:
    seen: ClassVar = []

    def __call__(self, module, inputs, output):
        Probe.seen.append(output.detach())
        # paste


net = Net(2)
net.blocks[0].up.register_forward_hook(Probe())
fit(net, sgd(net), steps=80, count=1024)
