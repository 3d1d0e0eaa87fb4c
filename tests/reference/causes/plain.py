"""Jobs in plain PyTorch that run out of memory on a card of 1 GiB, each for a known reason.

Usage: plain.py JOB. A fix that is a whole statement goes in place of `# paste`.
"""

import collections
import contextlib
import copy
import ctypes
import gc
import sys
import weakref

import torch
from parts import WIDTH, Net, Words, fit, rows, sgd, tokens
from torch import nn
from torch.nn import functional


def summed_validation_loss():
    def validate(net):
        net.eval()
        total = 0
        for _ in range(40):
            total += net(rows(512)).square().mean()
        return total

    net = Net(4)
    optimizer = sgd(net)
    fit(net, optimizer, count=512)
    validate(net)


def inference_with_autograd():
    net = Net(8)
    net(rows(4096))


def predictions_in_a_list():
    class Predictor:
        def __init__(self):
            self.net, self.results = Net(2).eval(), {"scores": []}

        @torch.inference_mode()
        def run(self):
            for _ in range(100):
                self.results["scores"].append(self.net(rows(4096)).softmax(-1))
                # paste

    predictor = Predictor()
    predictor.run()


def features_joined():
    net, features = Net(2), rows(0)
    with torch.no_grad():
        for _ in range(60):
            batch = net(rows(4096))
            features = torch.cat([features, batch])


def graphs_of_a_metric():
    net = Net(2)
    optimizer, history = sgd(net), []
    for _ in range(60):
        fit(net, optimizer, steps=1)
        value = net(rows(512)).abs().mean()
        history.append(value)
        # paste


def resumed_from_a_checkpoint():
    class Run:
        def __init__(self):
            self.net = Net(9)
            torch.save({"model": self.net.state_dict()}, "weights.pt")
            self.state = torch.load("weights.pt")
            self.net.load_state_dict(self.state["model"])

    run = Run()
    # paste
    fit(run.net, sgd(run.net), count=1536)


def replaced_optimizer():
    net = Net(6)
    warm_up = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.StepLR(warm_up, 10)
    fit(net, warm_up)
    schedule.step()
    # paste
    fit(net, torch.optim.Adam(net.parameters(), fused=True))


def parents_and_children():
    class Node:
        def __init__(self, parent):
            self.parent, self.children, self.data = parent, [], rows(8192)

    net = Net(1)
    optimizer = sgd(net)
    gc.set_threshold(1_000_000)
    for _ in range(20):
        root = Node(None)
        root.children.append(Node(root))
        fit(net, optimizer, steps=1)
        # paste


def saved_exception():
    net = Net(4)
    optimizer, failure = sgd(net), None
    fit(net, optimizer, count=3072)
    try:
        fit(net, optimizer, count=8192)
    except torch.OutOfMemoryError as error:
        # paste
        failure = error
    fit(net, optimizer, count=3072)
    return failure


def one_long_sample():
    net = Words(1000)
    optimizer = sgd(net)
    for length in (500, 640, 410, 600, 7000, 520):
        ids = tokens(4, length)
        # paste
        net(ids).sum().backward()
        optimizer.step()


def wide_vocabulary():
    net = Words(40_000)
    optimizer, ids = sgd(net), tokens(1, 2560)
    # paste
    loss = functional.cross_entropy(net(ids).flatten(0, 1), ids.flatten())
    loss.backward()
    optimizer.step()


def own_kv_cache():
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(100, WIDTH)
            self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(8))

        def forward(self, token, past):
            x = self.embed(token)
            for index, layer in enumerate(self.layers):
                new = layer(x).view(len(x), 8, 1, -1)
                past[index] = torch.cat([past[index], new], 2) if index in past else new
            return x

    decoder, count = Decoder().cuda(), 1024
    with torch.no_grad():
        token, past = tokens(count, 1), {}
        for _ in range(64):
            decoder(token, past)


def rmsprop_temporaries():
    net = Net(8)
    fit(net, torch.optim.RMSprop(net.parameters()), count=16)


def deep_first_pass():
    net = Net(8)
    optimizer, x = sgd(net), rows(4096)
    # paste
    for _ in range(2):
        net(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def batch_of_one():
    net = Net(8)
    optimizer = sgd(net)
    # paste
    for _ in range(2):
        net(rows(4096)[None]).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def adam_is_too_much():
    net = Net(10)
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    # paste
    fit(net, optimizer, count=16)


def take_from_gpu_0(mebibytes):
    """This stands for another rank's tensors."""
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    context = ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(mebibytes << 20)) == 0


def rank_without_set_device():
    take_from_gpu_0(620)
    # paste
    net = Net(9)
    fit(net, sgd(net))


def load_without_map_location():
    net = Net(7)
    torch.save(net.state_dict(), "weights.pt")
    weights = torch.load("weights.pt")
    net.load_state_dict(weights)
    if weights.popitem()[1].is_cuda:
        take_from_gpu_0(240)
    del weights
    fit(net, torch.optim.Adam(net.parameters(), fused=True))


def visits_gpu_0():
    if sys.argv[2] == "tensor":
        rows(256)
    elif sys.argv[2] == "context":
        torch.cuda.mem_get_info()
    torch.cuda.set_device(1)
    rows(256)


# ---- What looks like a mistake, and is none ----


def teacher_and_average():
    student, teacher = Net(4), Net(4).eval()
    average = {name: it.clone() for name, it in student.state_dict().items()}
    reference, optimizer = copy.deepcopy(student).requires_grad_(False), sgd(student)
    x = rows(4096)
    for _ in range(2):
        out = student(x)
        with torch.no_grad():
            target = teacher(x) + reference(x)
        functional.mse_loss(out, target).backward()
        optimizer.step()
        for name, weight in student.state_dict().items():
            average[name].lerp_(weight, 0.01)


def trained_in_eval_mode():
    def loss_of(x):
        return net(x).sum()

    net = Net(8).eval()
    optimizer = sgd(net)
    loss_of(rows(4096)).backward()
    optimizer.step()


def data_set_on_the_card():
    batches = [rows(8192) for _ in range(20)]
    net = Net(2)
    optimizer = sgd(net)
    for batch in batches:
        net(batch).sum().backward()
        optimizer.step()


def critic_takes_turns():
    maker, critic = Net(3), Net(3)
    critics = torch.optim.Adam(critic.parameters(), fused=True)
    makers = torch.optim.Adam(maker.parameters(), fused=True)
    for count in (16, 4096):
        fit(critic, critics, steps=5, count=16)
        fit(maker, makers, steps=1, count=count)


# ---- What an inspection must leave alone ----


def nothing_changes():
    class Touchy:
        def __getattribute__(self, name):
            raise SystemExit(f"its {name} was read")

    def fail():
        kept = rows(1024)
        alive = weakref.ref(kept)
        with contextlib.suppress(torch.OutOfMemoryError):
            rows(1 << 20)
        del kept
        assert alive() is None

    touchy, queue = Touchy(), collections.deque(rows(4096) for _ in range(3))
    by_secret = {"".join(("hunter", "2", "secret")): rows(8192)}
    collections_before, allocations = gc.get_stats(), "allocation.all.allocated"
    before = torch.cuda.memory_stats()[allocations]
    fail()
    assert torch.cuda.memory_stats()[allocations] == before + 1
    assert gc.isenabled() and gc.get_stats()[2] == collections_before[2]
    return touchy, queue, by_secret


def at_a_graph_break():
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def run(x, size):
        (x + 1).sum().backward()  # which is left to Python
        return torch._C._cuda_cudaCachingAllocator_raw_alloc(size, 0)

    run(rows(8).requires_grad_(), 1 << 20)
    compiled, rest = len(graphs), rows(240 << 10)
    with contextlib.suppress(torch.OutOfMemoryError):
        while rest is not None:
            run(rows(8).requires_grad_(), 1 << 20)
    assert len(graphs) == compiled > 0


globals()[sys.argv[1]]()
