"""What PyTorch's allocator promises beyond plain tensors. Every check holds under that allocator
and under ours. One GPU of 256 MiB. The arguments are the unfrag command and a library that has
pool_allocate and pool_free."""

import ctypes
import gc
import inspect
import json
import pickle
import subprocess
import sys

import torch
from checks import MIB, empty, error_of, expect, fill, run_all, standin
from torch import cuda, multiprocessing

HOST = torch.arange(MIB, dtype=torch.int32)


def stat(name):
    return cuda.memory_stats()[name]


def takes(function, parameter):
    return parameter in inspect.signature(function).parameters


def captured(function):
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        return graph, function()


def can_export(tensor):
    """As vLLM's all-reduce asks."""
    handle = ctypes.create_string_buffer(64)
    code = standin.cudaIpcGetMemHandle(handle, ctypes.c_void_p(tensor.data_ptr()))
    standin.cudaGetLastError()
    return code == 0


# ---- Statistics ----


def check_a_block_is_active_until_other_streams_have_finished():
    block = empty(8 * MIB)
    block.record_stream(cuda.Stream())
    del block
    assert cuda.memory_allocated() == 0
    assert stat("active_bytes.all.current") == stat("requested_bytes.all.current") == 8 * MIB
    states = [block["state"] for segment in cuda.memory_snapshot() for block in segment["blocks"]]
    assert states.count("active_pending_free") == 1
    cuda.empty_cache()
    assert stat("active_bytes.all.current") == stat("active.all.current") == 0


def check_the_snapshot_adds_up_to_the_statistics():
    held = [empty(size) for size in (100, MIB, 3 * MIB, 300_000, MIB + 1, 30 * MIB, 7)]
    held += captured(lambda: (fill(empty(512), 1), empty(5 * MIB)))
    del held[2]
    segments = cuda.memory_snapshot()
    for pool in "small", "large":
        for figure, field in (
            ("reserved", "total"),
            ("allocated", "allocated"),
            ("active", "active"),
            ("requested", "requested"),
        ):
            total = sum(s[f"{field}_size"] for s in segments if s["segment_type"] == pool)
            assert total == stat(f"{figure}_bytes.{pool}_pool.current"), (pool, figure)


def check_a_peak_counts_pools_and_plain_tensors_together():
    pool = cuda.MemPool()
    cuda.reset_peak_memory_stats()
    empty(50 * MIB)
    with cuda.use_mem_pool(pool):
        inside = empty(40 * MIB)
    empty(20 * MIB)
    del inside
    empty(30 * MIB)
    assert cuda.max_memory_allocated() == 60 * MIB


def check_empty_cache_counts_as_one_wait_for_all_streams():
    before = stat("num_sync_all_streams")
    cuda.empty_cache()
    assert stat("num_sync_all_streams") == before + 1


def check_caching_can_be_turned_off():
    old = empty(MIB)
    cuda.memory.caching_allocator_enable(False)
    try:
        new = HOST.cuda()
        assert cuda.memory_allocated() == old.nbytes
        del old
    finally:
        cuda.memory.caching_allocator_enable(True)
    assert new.cpu().equal(HOST)


# ---- History ----


def allocate_for_history(size):
    return empty(size)


def functions_of(record):
    return [frame["name"] for frame in record["frames"]]


def check_history_has_each_event_with_its_stack():
    early = empty(3 * MIB)
    cuda.memory._record_memory_history(stacks="python")
    try:
        del early
        kept, pool = allocate_for_history(5 * MIB), cuda.MemPool()
        with cuda.use_mem_pool(pool):
            allocate_for_history(6 * MIB)
        allocate_for_history(70 * MIB).record_stream(cuda.Stream())
        cuda.empty_cache()
        error_of(empty, 300 * MIB, kind=torch.OutOfMemoryError)
        cuda.memory._dump_snapshot("snapshot.pickle")
    finally:
        cuda.memory._record_memory_history(None)
    with open("snapshot.pickle", "rb") as file:
        snapshot = pickle.load(file)
    trace = snapshot["device_traces"][0]
    events = [event for event in trace if event["action"].startswith(("alloc", "free", "oom"))]
    assert [(e["action"], e["size"] // MIB) for e in events if e["size"] >= MIB] == [
        *(("free_requested", 3), ("free_completed", 3), ("alloc", 5)),
        *(("alloc", 6), ("free_requested", 6), ("free_completed", 6)),
        *(("alloc", 70), ("free_requested", 70), ("free_completed", 70), ("oom", 300)),
    ]
    assert all("allocate_for_history" in functions_of(e) for e in events if e["action"] == "alloc")
    assert any("empty_cache" in functions_of(e) for e in trace if "segment" in e["action"])
    times = [event["time_us"] for event in trace]
    assert times == sorted(times)
    blocks = {b["address"]: b for segment in snapshot["segments"] for b in segment["blocks"]}
    assert "allocate_for_history" in functions_of(blocks[kept.data_ptr()])

    # PyTorch's viewer undoes the trace, and needs each block to lie in a segment.
    segments = [(segment["address"], segment["total_size"]) for segment in snapshot["segments"]]
    for event in reversed(trace):
        if event["action"] in ("segment_free", "segment_unmap"):
            segments.append((event["addr"], event["size"]))
        elif event["action"] == "free_completed":
            assert any(0 <= event["addr"] - address < size for address, size in segments)
    command = [sys.argv[1], "report", "--json", "snapshot.pickle"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["devices"][0]["ooms"][0]["request"] == 300 * MIB


def check_history_keeps_only_the_latest_and_can_be_turned_off():
    cuda.memory._record_memory_history(stacks="python", max_entries=5)
    for size in range(1, 9):
        empty(size)
    trace = cuda.memory._snapshot()["device_traces"][0]
    cuda.memory._record_memory_history(None)
    assert [event["size"] for event in trace if event["action"] == "alloc"] == [8]
    assert not torch._C._cuda_isHistoryEnabled()
    assert not cuda.memory._snapshot()["device_traces"][0]


# ---- Private pools ----


def check_a_mem_pool_neither_waits_nor_grows():
    pool, side = cuda.MemPool(), cuda.Stream()
    cuda.reset_peak_memory_stats()
    waits = standin.standin_calls(b"cuCtxSynchronize")
    for _ in range(30):
        with cuda.use_mem_pool(pool):
            block = empty(20 * MIB)
            if torch.__version__ >= "2.16":  # earlier ones keep such blocks, as in a capture
                block.record_stream(side)
            del block
        side.synchronize()
    assert standin.standin_calls(b"cuCtxSynchronize") == waits
    assert cuda.max_memory_reserved() == 20 * MIB


def check_record_stream_protects_a_pools_block():
    pool, side = cuda.MemPool(), cuda.Stream()
    with cuda.use_mem_pool(pool):
        block = fill(empty(20 * MIB), 1)
        cuda.synchronize()
        expect(block, 1, side)
        block.record_stream(side)
        del block
        fill(empty(20 * MIB), 2)
    cuda.current_stream().synchronize()


def check_a_mem_pool_with_its_own_allocator():
    own = cuda.memory.CUDAPluggableAllocator(sys.argv[2], "pool_allocate", "pool_free")
    held = ctypes.c_size_t.in_dll(ctypes.CDLL(sys.argv[2]), "pool_bytes")
    pool = cuda.MemPool(own.allocator())
    outside = empty(30 * MIB)
    with cuda.use_mem_pool(pool):
        inside = empty(40 * MIB)
    assert [segment["address"] for segment in pool.snapshot()] == [inside.data_ptr()]
    assert held.value == inside.nbytes
    assert cuda.memory_allocated() == inside.nbytes + outside.nbytes
    del inside, pool
    assert held.value == 0


def check_a_mem_pool_that_lends_or_does_not_split():
    if takes(cuda.MemPool, "use_on_oom"):
        pool = cuda.MemPool(use_on_oom=True)
        with cuda.use_mem_pool(pool):
            address = empty(200 * MIB).data_ptr()
        assert empty(150 * MIB).data_ptr() == address
        del pool
    if takes(cuda.MemPool, "no_split"):
        pool = cuda.MemPool(no_split=True)
        with cuda.use_mem_pool(pool):
            held = [empty(2 * MIB) for _ in range(3)]
        assert len(pool.snapshot()) == len(held)
        del held


def check_a_dead_graphs_memory_serves_plain_tensors():
    ooms = stat("num_ooms")
    captured(lambda: fill(empty(200 * MIB), 1))
    empty(200 * MIB)
    assert stat("num_ooms") == ooms


def check_the_fraction_covers_pools_and_plain_tensors_together():
    pool = cuda.MemPool()
    cuda.set_per_process_memory_fraction(0.5)
    try:
        held = [empty(60 * MIB)]
        with cuda.use_mem_pool(pool):
            held.append(empty(40 * MIB))
            assert "128.00 MiB allowed" in error_of(empty, 40 * MIB, kind=torch.OutOfMemoryError)
        error_of(empty, 40 * MIB, kind=torch.OutOfMemoryError)
    finally:
        cuda.set_per_process_memory_fraction(1.0)
    with cuda.use_mem_pool(pool):
        empty(100 * MIB)
    held.clear()


def check_a_graphs_buffers_can_be_exported():
    _, buffer = captured(lambda: fill(empty(MIB), 1))
    assert can_export(buffer)


def check_graph_trees():
    """What mode="reduce-overhead" puts around the compiled code. Copies move real bytes here."""
    from torch._inductor import cudagraph_trees

    def tree(static_inputs):
        options = {"is_backward": False, "is_inference": True, "stack_traces": [None]}
        return cudagraph_trees.cudagraphify_impl(
            lambda inputs: [inputs.pop().clone().clone()],
            [source],
            static_inputs,
            device_index=0,
            **options,
        )

    source = HOST.cuda()
    first, branches = tree([0]), [tree([]), tree([])]
    for turn in range(8):  # a second branch makes it restore the pool's state
        torch.compiler.cudagraph_mark_step_begin()
        (middle,) = first([source.copy_(HOST + turn)])
        (last,) = branches[turn // 4]([middle])
        assert last.cpu().equal(HOST + turn)
    assert cudagraph_trees.get_container(0).tree_manager.debug_checkpointing_counter > 0
    del first, branches, middle, last
    cudagraph_trees.reset_cudagraph_trees()


# ---- Other processes ----


def add_one(tensors, done):
    for tensor in iter(tensors.get, None):
        tensor.copy_(tensor.cpu() + 1)
        cuda.synchronize()
        del tensor
        done.put(cuda.get_allocator_backend())


def check_tensors_are_shared_with_another_process():
    context = multiprocessing.get_context("spawn")
    tensors, done = context.Queue(), context.Queue()
    worker = context.Process(target=add_one, args=(tensors, done), daemon=True)
    worker.start()
    for size in 8 * MIB, 160 * MIB:
        whole = empty(size).view(torch.int32)
        part = whole[-len(HOST) :]
        with cuda.stream(cuda.Stream()):
            part.copy_(HOST.pin_memory(), non_blocking=True)
            cuda.default_stream().wait_stream(cuda.current_stream())
        address, exported, graph = part.data_ptr(), torch.from_dlpack(part), cuda.CUDAGraph()
        with cuda.graph(graph):
            copied = part.clone()
        for turn in 1, 2:
            tensors.put(part)
            assert done.get(timeout=120) == cuda.get_allocator_backend()
            assert part.data_ptr() == address
            graph.replay()
            for seen in whole[-len(HOST) :], exported, copied:
                assert seen.cpu().equal(HOST + turn)
        del seen, exported, copied, graph
        assert cuda.memory_allocated() == size
        del whole, part
    tensors.put(None)
    worker.join()
    gc.collect()
    empty(250 * MIB)


def check_turning_expandable_segments_off_gives_memory_that_can_be_exported():
    cuda.memory._set_allocator_settings("backend:native,expandable_segments:False")
    assert can_export(empty(MIB))


if __name__ == "__main__":
    run_all(globals())
