"""Allocations whose modules and roles test_modules.py looks up, by size and by address."""

import copy
import gc
import json
import sys
import threading
import weakref

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

gc.disable()
facts = {}


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


class Probe(nn.Module):
    def forward(self, size):
        return empty(size)


class Parts(nn.Module):
    """Calls its children in order."""

    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, size):
        return [part(size) for part in self.children()]


def pair():
    return Parts(left=Probe(), right=Probe())


# ---- Names ----

model = Parts(encoder=pair(), decoder=pair())
model.decoder(1001)  # a part, before the whole
model(1002)
model.decoder(1003)
copy.deepcopy(model)(1004)
Parts(module=Parts(first=Parts(_orig_mod=pair()), second=Probe()))(1005)
model.encoder = Parts(adapter=Probe(), base=model.encoder)
model(1006)
nn.Sequential(Probe())(1007)
Parts(first=Probe(), second=Probe()).forward(1008)
Parts(**{sys.argv[1]: Probe(), "é\udcff": Probe()})(1009)

thread = threading.Thread(target=pair(), args=[1010])
thread.start()
thread.join()

# Each model dies before the next is made, at its addresses.
for i in range(20):
    Parts(**{f"run{i}": Probe(), "last": nn.Identity()})(1100 + i)


class Forgetful(nn.Module):
    def forward(self, size):
        Probe()(size)
        return empty(size)


for _ in range(3):
    Forgetful()(1011)


# ---- Lifetimes ----


class Frugal(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Probe(), Probe()

    def forward(self):
        block = empty(1)
        Probe()(1)  # a new module, so this frame is read
        watched = weakref.ref(block)
        del block
        return watched() is None


frugal = Frugal()
facts["a variable dies at its del"] = frugal()
watched = weakref.ref(frugal.first)
del frugal
facts["a model dies at its del"] = watched() is None
facts["no hook is set"] = not (nn.modules.module._global_forward_pre_hooks or model._forward_hooks)


# ---- The backward pass ----


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(256)
        self.mlp = nn.Sequential(nn.Linear(256, 384), nn.Tanh(), nn.Linear(384, 256))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(3))
        self.head = nn.Linear(256, 640, bias=False)

    def forward(self, x):
        x = self.layers[0](x)
        x = checkpoint(self.layers[1], x, use_reentrant=False)
        x = checkpoint(self.layers[2], x, use_reentrant=True)
        return self.head(x).square().sum()


net = Net().cuda()
with torch.autocast("cuda"):
    net(torch.empty(7, 256, device="cuda")).backward()
net.zero_grad()
for rows in 11, 13:  # the second only adds to the gradients
    net(torch.empty(rows, 256, device="cuda")).backward()
gradients = {name: weight.grad.data_ptr() for name, weight in net.named_parameters()}

# ---- torch.compile ----

graphs = []


def backend(graph, _inputs):
    graphs.append(graph.code)
    return graph


def run_compiled(device):
    torch._dynamo.reset()
    compiled = torch.compile(Layer().to(device), backend=backend, fullgraph=True)
    for _ in range(2):
        compiled(torch.empty(17, 256, device=device))


if "compile" in sys.argv:
    for device in "cpu", "cuda":  # on the first, unfrag sees nothing
        run_compiled(device)
    facts["torch.compile has the same one graph"] = len(graphs) == 2 and graphs[0] == graphs[1]

print(json.dumps({"facts": facts, "gradients": gradients}))
