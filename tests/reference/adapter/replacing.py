"""What users of PyTorch's allocator rely on, under ours. Two GPUs of 256 MiB, with no headroom."""

import ctypes
import gc
import json
import subprocess
import sys
import threading

import torch
from checks import MIB, empty, error_of, expect, fill, run_all, standin
from torch import cuda

CAPACITY = 256 * MIB
HOST = torch.arange(MIB, dtype=torch.int32)


def oom_of(size):
    return error_of(empty, size, kind=torch.OutOfMemoryError)


def check_it_is_ours_and_opens_only_the_gpus_in_use():
    empty(1)
    assert cuda.get_allocator_backend() == "unfrag"
    assert cuda.memory_reserved(1) == 0
    cuda.empty_cache()
    cuda.reset_peak_memory_stats(1)
    cuda.memory_snapshot()
    assert not torch._C._cuda_hasPrimaryContext(1)


def check_gaps_are_closed():
    blocks = [fill(empty(30 * MIB), i) for i in range(8)]
    kept = blocks[::2]
    del blocks
    expect(fill(empty(130 * MIB), 9), 9)
    for i, block in enumerate(kept):
        expect(block, 2 * i)


def check_nothing_takes_no_memory():
    before = cuda.memory_stats()
    assert empty(0).data_ptr() == cuda.caching_allocator_alloc(0) == 0
    empty(0).record_stream(cuda.Stream())
    assert cuda.memory_stats() == before


def check_out_of_memory_is_pytorchs_error():
    held, ooms = empty(200 * MIB), cuda.memory_stats()["num_ooms"]
    text = oom_of(100 * MIB)
    assert text.startswith(
        "CUDA out of memory. Tried to allocate 100.00 MiB. GPU 0 has a total capacity of 256.00 MiB"
    )
    assert "200.00 MiB is allocated by PyTorch" in text
    assert cuda.memory_stats()["num_ooms"] == ooms + 1
    assert "more than 1EB" in oom_of(1 << 62)
    del held
    empty(100 * MIB)


def check_explain_reads_the_error():
    held = empty(200 * MIB)
    command = [sys.argv[1], "explain", "--json"]
    answer = subprocess.run(
        command, input=oom_of(100 * MIB), text=True, capture_output=True, check=True
    )
    (message,) = json.loads(answer.stdout)["messages"]
    assert (message["requested"], message["allocated"]) == (100 * MIB, held.nbytes), message
    del message["will_not_help"]
    assert "expandable_segments" not in json.dumps(message)


def check_accelerate_retries():
    from accelerate.utils import find_executable_batch_size

    tried = []

    @find_executable_batch_size(starting_batch_size=400)
    def train(batch):
        tried.append(batch)
        empty(batch * MIB)

    train()
    assert tried[-1] <= 256 < tried[-2]


def check_oom_observers_may_use_the_allocator():
    heard = []
    torch._C._cuda_attach_out_of_memory_observer(
        lambda *facts: heard.append(
            (*facts[:3], cuda.memory_allocated(), len(cuda.memory_snapshot()))
        )
    )
    held = empty(10 * MIB)
    oom_of(300 * MIB)
    assert heard == [(0, 300 * MIB, CAPACITY, held.nbytes, 1)]


def check_statistics_and_their_resets():
    cuda.reset_peak_memory_stats()
    cuda.reset_accumulated_memory_stats()
    small, large = empty(1000), empty(5 * MIB)
    empty(20 * MIB)
    stats = cuda.memory_stats()
    assert cuda.memory_allocated() == 1024 + large.nbytes
    assert cuda.max_memory_allocated() == 1024 + 25 * MIB
    assert stats["requested_bytes.small_pool.current"] == small.nbytes
    assert stats["allocated_bytes.large_pool.freed"] == 20 * MIB
    assert [stats[f"allocation.all.{key}"] for key in ("current", "allocated", "freed")] == [
        2,
        3,
        1,
    ]
    assert cuda.memory_reserved() == CAPACITY - cuda.mem_get_info()[0]
    assert cuda.memory_reserved() == stats["reserved_bytes.all.allocated"]
    assert "Allocated memory" in cuda.memory_summary()

    cuda.empty_cache()
    assert cuda.max_memory_reserved() - cuda.memory_reserved() == 20 * MIB
    assert cuda.memory_stats()["reserved_bytes.all.freed"] == 20 * MIB
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_allocated() == cuda.memory_allocated()
    assert cuda.max_memory_reserved() == cuda.memory_reserved()
    cuda.reset_accumulated_memory_stats()
    sums = [
        value
        for key, value in cuda.memory_stats().items()
        if key.endswith((".allocated", ".freed"))
    ]
    assert set(sums) == {0}
    assert "Invalid device" in error_of(torch._C._cuda_memoryStats, 5)


def check_storages_and_torch_accelerator_use_it_too():
    storage = torch.UntypedStorage(3 * MIB, device="cuda")
    storage.resize_(4 * MIB)
    assert cuda.memory_allocated() == 4 * MIB
    if hasattr(torch.accelerator, "memory_allocated"):
        assert torch.accelerator.memory_allocated() == 4 * MIB
        del storage
        torch.accelerator.reset_peak_memory_stats()
        torch.accelerator.empty_cache()
        assert torch.accelerator.max_memory_allocated() == cuda.memory_reserved() == 0


def check_empty_cache_gives_the_memory_back():
    blocks = [empty(40 * MIB) for _ in range(3)]
    del blocks[:2]
    assert cuda.mem_get_info()[0] == CAPACITY - 120 * MIB
    cuda.empty_cache()
    assert cuda.mem_get_info()[0] == CAPACITY - 40 * MIB


def check_memory_fraction():
    cuda.set_per_process_memory_fraction(0.25)
    try:
        assert cuda.get_per_process_memory_fraction() == 0.25
        empty(64 * MIB)
        assert "64.00 MiB allowed; " in oom_of(65 * MIB)
        empty(100 * MIB, "cuda:1")
    finally:
        cuda.set_per_process_memory_fraction(1.0)
    empty(CAPACITY)


def check_memory_snapshot():
    blocks = [empty(size) for size in (30 * MIB, 100, 60 * MIB + 1, 3 * MIB, 60 * MIB, 5 * MIB)]
    del blocks[4], blocks[0]
    blocks += [empty(85 * MIB + 7), empty(MIB, "cuda:1")]
    segments = cuda.memory_snapshot()
    live = {
        (segment["device"], block["address"], block["requested_size"])
        for segment in segments
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }
    assert live == {(block.device.index, block.data_ptr(), block.nbytes) for block in blocks}
    for segment in segments:
        assert segment["total_size"] == sum(block["size"] for block in segment["blocks"])
    first = [segment for segment in segments if segment["device"] == 0]
    assert sum(segment["total_size"] for segment in first) == cuda.memory_reserved()
    assert sum(segment["allocated_size"] for segment in first) == cuda.memory_allocated()
    assert "total_reserved" in cuda._memory_viz.segsum(cuda.memory._snapshot())


def _reuse_after_use_on(stream, declare):
    """Gives the violation, if a block is reused before `stream` has read it."""
    block = fill(empty(200 * MIB), 1)
    cuda.synchronize()
    expect(block, 1, stream)
    if declare:
        block.record_stream(stream)
    del block
    fill(empty(200 * MIB), 2)
    cuda.current_stream().synchronize()
    standin.standin_finish()
    return standin.standin_violation_take()


def check_record_stream():
    assert not _reuse_after_use_on(cuda.Stream(), declare=True)
    assert _reuse_after_use_on(cuda.Stream(), declare=False)


def check_record_stream_leaves_foreign_memory_alone():
    block = empty(MIB)
    torch.from_dlpack(block[512:]).record_stream(cuda.Stream())


def check_copies_between_gpus():
    early = HOST.to("cuda:0")
    assert early.to("cuda:1").to("cuda:0").cpu().equal(HOST)
    gaps = [empty(40 * MIB, "cuda:1") for _ in range(6)][::2]
    stitched = empty(100 * MIB, "cuda:1")[-HOST.nbytes :].view(torch.int32)
    assert stitched.copy_(early).to("cuda:0").cpu().equal(HOST)
    del gaps


def check_record_stream_of_another_gpu():
    HOST.to("cuda:1").to("cuda:0")  # peers from now on
    for stream in cuda.Stream(1), cuda.default_stream(1):
        assert not _reuse_after_use_on(stream, declare=True)
        assert _reuse_after_use_on(stream, declare=False)


def check_raw_blocks():
    stream = cuda.Stream()
    address = cuda.caching_allocator_alloc(3 * MIB, stream=stream)
    assert cuda.memory_allocated() == 3 * MIB
    cuda.caching_allocator_delete(address)
    assert cuda.memory_allocated() == 0
    assert "invalid device pointer" in error_of(cuda.caching_allocator_delete, address)


def _disturb():
    """Writes to all the memory that the heap will give."""
    cuda.empty_cache()
    blocks = []
    try:
        while True:
            blocks.append(fill(empty(2 * MIB), 99))
    except torch.OutOfMemoryError:
        return blocks


def check_a_graph_keeps_its_memory_until_it_goes():
    source, graph = HOST.cuda(), cuda.CUDAGraph()
    with cuda.graph(graph):
        target = source.clone().clone()
    others = _disturb()
    source.copy_(HOST + 1)
    graph.replay()
    assert target.cpu().equal(HOST + 1)
    for block in others:
        expect(block, 99)
    pool = [s for s in cuda.memory_snapshot() if s["segment_pool_id"] == graph.pool()]
    assert target.data_ptr() in (block["address"] for s in pool for block in s["blocks"])
    del graph, others, block, source
    assert target.cpu().equal(HOST + 1)
    del target
    empty(CAPACITY - 2 * MIB)


def check_graphs_share_a_pool():
    source, graphs, targets = HOST.cuda(), [cuda.CUDAGraph() for _ in range(3)], []
    for graph in graphs:
        with cuda.graph(graph, pool=graphs[0].pool() if targets else None):
            targets.append(source.clone())
            expect(fill(empty(150 * MIB), len(targets)), len(targets))
    del graphs[0]
    others = _disturb()
    for graph, target in zip(graphs, targets[1:], strict=True):
        graph.replay()
        assert target.cpu().equal(HOST)
    for block in others:
        expect(block, 99)


def check_streams_join_a_capture():
    source, graph, side, outsider = HOST.cuda(), cuda.CUDAGraph(), cuda.Stream(), cuda.Stream()
    with cuda.graph(graph):
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            half = source.clone().clone()
        with cuda.stream(outsider):
            outside = empty(6 * MIB)
        cuda.current_stream().wait_stream(side)
        target = half.clone()
    pools = {
        block["address"]: segment["segment_pool_id"]
        for segment in cuda.memory_snapshot()
        for block in segment["blocks"]
    }
    assert (pools[half.data_ptr()], pools[outside.data_ptr()]) == (graph.pool(), (0, 0))
    del half
    others = _disturb()
    graph.replay()
    assert target.cpu().equal(HOST)
    for block in others:
        expect(block, 99)


def check_much_may_happen_during_a_capture():
    old, graph = cuda.CUDAGraph(), cuda.CUDAGraph()
    with cuda.graph(old):
        fill(empty(20 * MIB), 1)
    shared = empty(10 * MIB)
    shared.record_stream(cuda.Stream())
    with cuda.graph(graph, capture_error_mode="relaxed"):
        del old, shared
        oom_of(300 * MIB)
        cuda.empty_cache()
        cuda.memory_snapshot()
        expect(fill(empty(30 * MIB), 2), 2)
    graph.replay()
    del graph
    empty(CAPACITY - 2 * MIB)


def check_mem_pools():
    pool, elsewhere = cuda.MemPool(), []
    with cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = empty(8 * MIB)
        thread = threading.Thread(target=lambda: elsewhere.append(empty(6 * MIB)))
        thread.start()
        thread.join()
    pooled = sum(segment["allocated_size"] for segment in pool.snapshot())
    # Earlier versions send every thread's blocks to the pool.
    assert pooled == inside.nbytes + (elsewhere[0].nbytes if torch.__version__ < "2.8" else 0)
    del pool, inside, elsewhere[0]
    empty(CAPACITY - 2 * MIB)


def check_other_threads_reuse_their_memory_while_a_mem_pool_is_in_use():
    pool, weight = cuda.MemPool(), torch.empty(4 * MIB, device="cuda", requires_grad=True)
    with cuda.use_mem_pool(pool):
        for _ in range(30):
            weight.sin().sum().backward()
            weight.grad = None


def _external_stream():
    handle = ctypes.c_void_p()
    assert standin.cudaStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
    return cuda.ExternalStream(handle.value), lambda: standin.cudaStreamDestroy(handle)


def check_external_streams_are_in_order_and_may_be_destroyed():
    stream, destroy = _external_stream()
    expect(fill(empty(200 * MIB), 1), 1)
    with cuda.stream(stream):
        expect(fill(empty(200 * MIB), 2), 2)
    expect(fill(empty(200 * MIB), 3), 3)
    with cuda.stream(stream):
        output = fill(empty(200 * MIB), 4)
        expect(output, 4)
    assert destroy() == 0
    with cuda.graph(graph := cuda.CUDAGraph()):
        del output
        fill(empty(MIB), 5)
    del graph
    expect(fill(empty(200 * MIB), 6), 6)

    stream, destroy = _external_stream()
    address = cuda.caching_allocator_alloc(200 * MIB, stream=stream)
    assert destroy() == 0
    cuda.caching_allocator_delete(address)
    empty(200 * MIB)


def check_a_graph_may_be_captured_on_an_external_stream():
    source, graph, (stream, destroy) = HOST.cuda(), cuda.CUDAGraph(), _external_stream()
    with cuda.graph(graph, stream=stream):
        target = source.clone().clone()
    assert destroy() == 0
    others = _disturb()
    graph.replay()
    assert target.cpu().equal(HOST)
    for block in others:
        expect(block, 99)


def check_lazy_clones():
    source = HOST.cuda()
    clone = torch._lazy_clone(source)
    clone[:1].copy_(HOST[5:6])
    assert source.cpu().equal(HOST)
    assert clone[:2].tolist() == [5, 1]


def check_threads_free_each_others_blocks():
    blocks = []

    def work(seed):
        with cuda.device(seed % 2):
            for i in range(2000):
                blocks.append(empty(1 + (i * seed * 7919) % MIB))
                if len(blocks) > 40:
                    blocks.pop(0)

    before = [cuda.memory_stats(gpu) for gpu in (0, 1)]
    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    blocks.clear()
    for gpu in 0, 1:
        key = "allocation.all.freed"
        assert cuda.memory_stats(gpu)[key] - before[gpu][key] == 4000


def check_forked_workers_may_drop_cuda_tensors():
    held, stop = [HOST.cuda()], threading.Event()

    def allocate():  # so that a lock may be held at the fork
        while not stop.is_set():
            empty(1)

    def start_worker(_):
        held.clear()
        eval(compile("0", "<dies>", "eval"))

    busy = threading.Thread(target=allocate)
    busy.start()
    try:
        loader = torch.utils.data.DataLoader(
            range(8), num_workers=2, worker_init_fn=start_worker, timeout=120
        )
        assert [int(batch) for batch in loader] == list(range(8))
    finally:
        stop.set()
        busy.join()
    assert held[0].cpu().equal(HOST)


def check_the_profiler_sees_allocations():
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        held = empty(3 * MIB)
    (event,) = (event for event in profile.events() if event.name == "aten::empty")
    assert event.device_memory_usage == held.nbytes


def check_the_heap_makes_room_for_a_pool_and_for_a_capture():
    ooms, pool, graph = cuda.memory_stats()["num_ooms"], cuda.MemPool(), cuda.CUDAGraph()
    empty(200 * MIB)
    with cuda.use_mem_pool(pool):
        empty(200 * MIB)
    del pool
    empty(200 * MIB)
    with cuda.stream(cuda.Stream()):
        graph.capture_begin()
        fill(empty(200 * MIB), 1)
        graph.capture_end()
    assert cuda.memory_stats()["num_ooms"] == ooms


# From here on, checks leave memory behind: cuBLAS's workspace, and a failed graph's pool.


def check_cudnn_benchmark():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        layer = torch.nn.Conv2d(8, 8, 3).cuda()
        image = torch.empty(4, 8, 64, 64, device="cuda")
        held = empty(200 * MIB)
        ooms = cuda.memory_stats()["num_ooms"]
        cuda.reset_peak_memory_stats()
        layer(image).sum().backward()
    # The stand-in's algorithms want 0, 16, 32... MiB of workspace, and 48 is the most that fits.
    assert (cuda.max_memory_allocated() - held.nbytes) // (16 * MIB) == 3
    assert cuda.memory_stats()["num_ooms"] == ooms


def check_a_training_step_can_be_captured():
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 8)).cuda()
    batch = torch.empty(64, 256, device="cuda")
    graphed = cuda.make_graphed_callables(model, (batch,))
    others = _disturb()
    del others[:8]
    graphed(batch).sum().backward()
    for block in others:
        expect(block, 99)


def check_memory_is_reused_after_a_failed_capture():
    graph, stream = cuda.CUDAGraph(), cuda.Stream()
    with cuda.stream(stream):
        graph.capture_begin()
        fill(empty(MIB), 1)
        error_of(stream.synchronize)
        error_of(graph.capture_end)
    assert standin.standin_violation_take()
    for _ in range(10):
        empty(100 * MIB)


def check_gaps_are_closed_again_once_expandable_segments_are_allowed():
    for allowed in False, True:
        cuda.memory._set_allocator_settings(f"expandable_segments:{allowed}")
        before, held = cuda.memory_stats()["segment.all.current"], empty(30 * MIB)
        assert cuda.memory_stats()["segment.all.current"] - before == (0 if allowed else 1)
        del held
        cuda.empty_cache()


run_all(globals())

# The end of the interpreter frees a cycle and a global.
cycle = [empty(MIB)]
cycle.append(cycle)
survivor = empty(MIB)
survivor.record_stream(cuda.Stream())
gc.disable()
del cycle
