"""Idioms that read a GPU's values, for test_plan_script.py. It runs them all in one process.

usage: plan_idioms.py [NAME...]     prints "idiom NAME: ok", or the traceback
"""

import ctypes
import itertools
import math
import os
import sys
import threading
import traceback

import psutil
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


def cuda(*numbers):
    return torch.tensor(numbers, device="cuda")


def unknown(*shape):
    return torch.randn(*shape, 5000, device="cuda") @ torch.randn(5000, 8, device="cuda")


def small_values():
    lengths = cuda(3, 1, 2)
    mask = torch.arange(4, device="cuda") < lengths[:, None]
    assert mask.sum().item() == 6
    assert torch.empty(3, 4, 9000, device="cuda")[mask].shape == (6, 9000)
    assert torch.masked_select(lengths, lengths > 1).tolist() == [3, 2]
    assert cuda(5, 5, 7).unique().tolist() == [5, 7]
    assert cuda(0, 2, 2).bincount().tolist() == [1, 0, 2]
    assert cuda(4, 5, 6).repeat_interleave(lengths).tolist() == [4, 4, 4, 5, 6, 6]
    assert F.one_hot(lengths).shape == (3, 4)
    lengths[1:].add_(10)
    assert lengths.to("cpu", non_blocking=True).tolist() == [3, 11, 12]
    assert torch.allclose(torch.ones(2, device="cuda") / 4, cuda(0.25, 0.25))
    with torch.inference_mode():
        assert torch.where(lengths > 3)[0].tolist() == [1, 2]


def threads():
    seen = []
    thread = threading.Thread(target=lambda: seen.append((cuda(2, 3) * 2).tolist()))
    thread.start()
    thread.join()
    assert seen == [[4, 6]]


def losses_are_finite():
    loss = unknown(4).mean()
    assert torch.isfinite(loss)
    assert not torch.isnan(loss)
    assert math.log(loss.item()) < 0


def guessed_shape():
    scores = unknown(4)
    assert scores[scores > 0.5].numel() > 0  # a guessed shape


def guessed_branch():
    if unknown(4).mean() > 0.5:  # a guessed branch
        pass


def loss_scaling():
    model = nn.Linear(100, 100, device="cuda")
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()
    with torch.autocast("cuda"):
        loss = model(torch.randn(64, 100, device="cuda")).mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert optimizer.state
    assert scaler.get_scale() == 65536


def convolutions():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2)).cuda()
    for kind in (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", kind):
            out = model(torch.randn(4, 3, 34, 34, device="cuda"))
        out.sum().backward()
        assert out.shape == (4, 8, 16, 16)
    assert model[0].weight.grad.shape == (8, 3, 3, 3)


def nvidia_libraries():
    x = torch.randn(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.CUDNN_ATTENTION):
        F.scaled_dot_product_attention(x, x, x).sum().backward()
    assert x.grad.shape == x.shape
    square = torch.randn(100, 100, device="cuda")
    assert torch.fft.rfft(square).shape == (100, 51)
    assert torch.linalg.svd(square)[1].shape == (100,)
    assert (square.cfloat() @ square.cfloat()).shape == (100, 100)
    nn.LSTM(100, 32).cuda()(square)[0].sum().backward()


def other_libraries_kernels():
    """As in bitsandbytes: a slow kernel for any device, and later one for CUDA."""
    torch.library.define("idioms::width", "(Tensor x) -> Tensor")
    torch.library.impl("idioms::width", "default", lambda x: x.new_empty(1))
    torch.library.impl("idioms::width", "cuda", lambda x: x.new_empty(2))
    assert [len(torch.ops.idioms.width(x)) for x in (torch.ones(3), cuda(3))] == [1, 2]


def paged_memory():
    runtime, pointer = ctypes.CDLL(None), ctypes.c_void_p()
    free = torch.cuda.mem_get_info()[0]
    assert runtime.cudaMallocManaged(ctypes.byref(pointer), ctypes.c_size_t(1 << 30), 1) == 0
    ctypes.memset(pointer, 1, 100)
    assert torch.cuda.mem_get_info()[0] == free
    assert runtime.cudaFree(pointer) == 0


def many_large_integers():
    before, lengths = psutil.Process().memory_info().rss, cuda(3, 4)
    states = [torch.zeros(1 << 24, dtype=torch.uint8, device="cuda") for _ in range(48)]
    assert psutil.Process().memory_info().rss - before < 400 << 20
    assert torch.ones(1 << 14, dtype=torch.int64, device="cuda").resize_(1 << 15)[7].item() == 1
    assert (lengths.tolist(), states[-1][5].item()) == ([3, 4], 0)


def loader_that_keeps_its_workers():
    class Lasting(torch.utils.data.DataLoader):
        def __init__(self, rows):
            super().__init__(rows, sampler=itertools.cycle(range(len(rows))))
            self.batches = super().__iter__()

        def __len__(self):
            return len(self.dataset)

        def __iter__(self):
            for _ in range(len(self)):
                yield next(self.batches)

    loader = Lasting([torch.ones(9 if i == 30 else 1) for i in range(50)])
    for _ in range(2):
        widths = [unknown(batch.numel()).shape[0] for batch in loader]
        assert len(widths) < 10
        assert 9 in widths


def cuda_graphs():
    x, graph = torch.randn(100, 100, device="cuda"), torch.cuda.CUDAGraph()
    x @ x
    with torch.cuda.graph(graph):
        y = x @ x
    graph.replay()
    assert y.sum().item() > 0


def checkpoints():
    state = {"weight": torch.empty(1 << 28, device="cuda"), "step": 7}
    torch.save(state, "large.pt")
    assert os.stat("large.pt").st_blocks < 1000
    assert torch.load("large.pt", map_location="meta")["step"] == 7
    torch.save(cuda(4, 2), "small.pt")
    assert torch.load("small.pt").tolist() == [4, 2]


def ranks():
    torch.multiprocessing.spawn(one_rank, nprocs=4)


def one_rank(rank):
    dist.init_process_group("nccl", rank=rank, world_size=4, device_id=torch.device("cuda:0"))
    total, names = cuda(3), [None] * 4
    dist.all_reduce(total)
    dist.all_gather_object(names, "a")
    dist.barrier()
    assert (total.item(), names) == (12, ["a"] * 4)
    model = nn.parallel.DistributedDataParallel(nn.Linear(100, 100, device="cuda"))
    for _ in range(3):
        model(torch.randn(64, 100, device="cuda")).sum().backward()
    sharded = nn.Linear(100, 100, device="cuda")
    dist.fsdp.fully_shard(sharded)
    sharded(torch.randn(64, 100, device="cuda")).sum().backward()
    assert sharded.weight.grad.to_local().shape == (25, 100)
    dist.destroy_process_group()


def generation():
    import transformers as hf

    shape = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1}
    config = hf.MixtralConfig(**shape, num_attention_heads=4, num_key_value_heads=4)
    model = hf.MixtralForCausalLM(config).cuda().eval()
    for how in ({}, {"do_sample": True}, {"num_beams": 2}):
        assert model.generate(cuda([5, 6, 7]), max_new_tokens=4, **how).shape == (1, 7)


def compiled():
    function = torch.compile(lambda x: (x @ x).sin().sum())
    x = torch.randn(128, 128, device="cuda", requires_grad=True)
    function(x).backward()
    assert x.grad.shape == x.shape


if __name__ == "__main__":
    import torch.distributed.fsdp

    for name in sys.argv[1:]:
        try:
            globals()[name]()
            print(f"idiom {name}: ok")
        except Exception:
            print(f"idiom {name}: {traceback.format_exc()}")
