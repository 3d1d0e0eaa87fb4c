"""What pytorch.c runs, with and without `unfrag run`: pytorch_jobs.py JOB RESULT [--rehearse].

RESULT gets one JSON object. Under "right", null means that no kernel ran, so nothing was compared.
"""

import json
import os
import random
import sys
import time

import torch
from torch import cuda, distributed, nn
from torch.distributed import fsdp

JOB, RESULT = sys.argv[1:3]
REHEARSAL = "--rehearse" in sys.argv
MIB = 1 << 20
HOLE = 16 * MIB


def save(**facts):
    facts |= {"allocator": cuda.get_allocator_backend(), "pytorch": torch.__version__}
    with open(RESULT, "w") as file:
        json.dump(facts, file)


def agree(got, expected, tolerance=0.0):
    close = torch.allclose(got.cpu(), expected.cpu(), rtol=tolerance, atol=tolerance)
    return None if REHEARSAL else close


# ---- Fine-tuning ----


class Model(nn.Module):
    def __init__(self, layers, width, vocabulary):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, width // 64, 4 * width, batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.head(hidden)


def batches(steps, longest, rows):
    """Each is loaded a step ahead on a stream of its own, as PyTorch's manual shows."""
    loader, main = cuda.Stream(), cuda.current_stream()

    def load():
        count = torch.arange(random.randint(longest // 4, longest) + 1)
        tokens = ((torch.randint(256, (rows, 1)) + count) % 256).pin_memory()
        with cuda.stream(loader):
            return tokens.to("cuda", non_blocking=True)

    upcoming = load()
    for _ in range(steps):
        main.wait_stream(loader)
        upcoming.record_stream(main)
        yield upcoming
        upcoming = load()


def train(steps, longest, rows=4, prepare=lambda model: None, after_step=lambda: None, **shape):
    """Learns to count, with dropout, on batches of varying length."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    random.seed(0)
    with torch.device("cuda"):
        model = Model(**shape)
    prepare(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    losses, ends = [], [time.perf_counter()]
    for tokens in batches(steps, longest, rows):
        loss = nn.functional.cross_entropy(
            model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        )
        loss.backward()
        losses.append(loss.item())  # before the update, so that the next load overlaps with that
        optimizer.step()
        optimizer.zero_grad()
        after_step()
        ends.append(time.perf_counter())
    save(
        losses=[loss.hex() for loss in losses],
        right={"loss_falls": None if REHEARSAL else losses[-1] < losses[0]},
        first_step_seconds=ends[1] - ends[0],
        later_steps_seconds=ends[-1] - ends[1],
        peak_live=cuda.memory_stats()["requested_bytes.all.peak"],
        peak_reserved=cuda.max_memory_reserved(),
    )


def finetune():
    train(8 if REHEARSAL else 40, 512, layers=6, width=768, vocabulary=50257)


def varied_finetune():
    if limit := int(os.environ.get("GPU_CHECK_LIMIT", "0")):
        cuda.set_per_process_memory_fraction(limit / cuda.mem_get_info()[1])
    try:
        train(12 if REHEARSAL else 60, 512, rows=8, layers=6, width=768, vocabulary=50257)
    except torch.OutOfMemoryError:
        save(ran_out=True)


def trimming_finetune():
    shape = {"layers": 6, "width": 768, "vocabulary": 50257}
    train(4 if REHEARSAL else 20, 512, after_step=cuda.empty_cache, **shape)


def sharded_finetune():
    """With one rank too, FSDP makes gradients on a stream of its own and does not say so."""

    def shard(model):
        backend = "gloo" if REHEARSAL else "nccl"
        os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
        mesh = distributed.device_mesh.init_device_mesh("cuda", (1,))
        for module in (*model.blocks, model):
            fsdp.fully_shard(module, mesh=mesh)

    train(4 if REHEARSAL else 60, 512, rows=64, prepare=shard, layers=4, width=256, vocabulary=512)
    distributed.destroy_process_group()


def short_finetune():
    train(4, 256, layers=4, width=256, vocabulary=8192)


# ---- Features, where free memory lies only in holes ----


def make_holes():
    """Fills this process's share of the GPU and frees every other block. Gives the rest."""
    blocks = []
    try:
        while True:
            blocks.append(torch.full((HOLE // 4,), len(blocks), dtype=torch.int32, device="cuda"))
    except torch.OutOfMemoryError:
        return dict(list(enumerate(blocks))[::2])


def undisturbed(blocks):
    ends = torch.stack([torch.stack(block.aminmax()) for block in blocks.values()])
    return agree(ends, torch.tensor([[number] * 2 for number in blocks], dtype=torch.int32))


def wide():
    """Values that no hole can hold, so that they lie in a view."""
    return torch.arange(3 * HOLE // 4, dtype=torch.float32)


def cudnn_benchmark():
    torch.backends.cudnn.benchmark = True
    results = []
    for device in ("cuda", "cpu"):
        torch.manual_seed(0)
        layer = nn.Conv2d(16, 32, 3).to(device)
        output = layer(torch.randn(16, 16, 128, 128).to(device))
        output.square().mean().backward()
        results.append(torch.cat([output[-1].detach().flatten(), layer.weight.grad.flatten()]))
    return agree(*results, tolerance=2e-2)  # the card may use TF32


def graphs():
    source, graph = wide().cuda(), cuda.CUDAGraph()
    with cuda.graph(graph):
        target = (source + 1) * 2
    cuda.empty_cache()
    bystander = wide().cuda()
    source.neg_()
    graph.replay()
    return agree(torch.cat([target.cpu(), bystander.cpu()]), torch.cat([(1 - wide()) * 2, wide()]))


def record_stream():
    source, side = wide().cuda(), cuda.Stream()
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        cuda._sleep(200_000_000)
        copy = source.clone()
    source.record_stream(side)
    del source
    overwriters = [torch.zeros(3 * HOLE // 4, device="cuda") for _ in range(2)]
    cuda.synchronize()
    del overwriters
    return agree(copy, wide())


def negate(rank, tensors):
    tensor = tensors.pop()  # so that it is released before this process ends
    tensor.copy_(-tensor.cpu())
    cuda.synchronize()


def sharing():
    tensor = wide().cuda()
    address = tensor.data_ptr()
    torch.multiprocessing.spawn(negate, ([tensor],))
    return tensor.data_ptr() == address and agree(tensor, -wide())


def peer_copies():
    return agree((wide().cuda(0).cuda(1) + 1).cuda(0), wide() + 1)


def features():
    blocks = make_holes()
    tests = [cudnn_benchmark, graphs, record_stream, sharing]
    tests += [peer_copies] * (cuda.device_count() > 1)
    save(right={test.__name__: test() for test in tests} | {"other_blocks": undisturbed(blocks)})


def collectives_of(rank):
    os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    cuda.set_device(rank)
    backend = "gloo" if REHEARSAL else "nccl"
    distributed.init_process_group(backend, f"file://{RESULT}.store", rank=rank, world_size=2)
    blocks = make_holes()
    for _ in range(4):
        summed = (wide() % 1024 + rank).cuda()
        distributed.all_reduce(summed)
    right = {
        "all_reduce": agree(summed, wide() % 1024 * 2 + 1),
        "other_blocks": undisturbed(blocks),
    }
    distributed.destroy_process_group()
    if False in right.values():
        sys.exit(f"rank {rank}: {right}")
    if rank == 0:
        save(right=right, backend=backend)


def collectives():
    torch.multiprocessing.spawn(collectives_of, nprocs=2)


if __name__ == "__main__":
    globals()[JOB]()
