"""The C++ under the Python package (tools/pytorch/unfrag/native), under each PyTorch."""

import ast
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import pytorch

MIB = 1 << 20
SCRIPTS = Path(__file__).parent / "adapter"
COMMAND = pytorch.BUILD / "unfrag"
REPLACING, CONTRACT, STACKS, OBSERVING = (
    SCRIPTS / f"{name}.py" for name in ("replacing", "contract", "stacks", "observing")
)


def line_of(script, comment):
    lines = script.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"  # {comment}"))
    return number


def query(recording, sql, *values):
    with closing(sqlite3.connect(recording)) as database:
        return database.execute(sql, values).fetchall()


# ---- In PyTorch's allocator's place ----


def checks_in(script):
    return [
        node.name
        for node in ast.parse(script.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
    ]


@pytest.fixture(scope="module", params=pytorch.VERSIONS)
def replaced(request, tmp_path_factory):
    return pytorch.run(
        REPLACING,
        COMMAND,
        version=request.param,
        unfrag=["--headroom=0", "--record=run.db"],
        cwd=tmp_path_factory.mktemp("replacing"),
        capacity=256 * MIB,
        devices=2,
        frozen=True,
        tolerate=True,
    )


@pytest.mark.parametrize("check", checks_in(REPLACING))
def test_replacing(replaced, check):
    failure = json.loads(replaced.stdout)[check]
    assert not failure, failure


def test_blocks_are_freed_quietly_as_the_interpreter_ends(replaced):
    assert "For more: unfrag report" in replaced.stderr.splitlines()[-1]
    assert "could not be freed" not in replaced.stderr


@pytest.fixture(
    scope="module",
    params=[
        (pytorch.VERSIONS[-1], None),
        *((each, ["--record=runs/"]) for each in pytorch.VERSIONS),
    ],
    ids=lambda param: f"{param[0]}-{'unfrag' if param[1] else 'alone'}",
)
def contract(request, tmp_path_factory):
    (version, flags), folder = request.param, tmp_path_factory.mktemp("contract")
    library = folder / "pool.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, SCRIPTS / "pool_allocator.c"], check=True
    )
    standin = {"capacity": 256 * MIB, "frozen": True, "tolerate": True}
    result = pytorch.run(
        CONTRACT, COMMAND, library, version=version, unfrag=flags, cwd=folder, **standin
    )
    assert "unfrag: warning" not in result.stderr
    assert "no longer observing" not in result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("check", checks_in(CONTRACT))
def test_contract(contract, check):
    assert not contract[check], contract[check]


def test_a_pools_blocks_and_its_failure_are_recorded(unfrag, tmp_path):
    script = """
import torch
def block(mib): return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
for _ in range(3):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        block(150).zero_()
weights, pool = block(100), torch.cuda.MemPool()
with torch.cuda.use_mem_pool(pool):
    block(120)
    kept = block(20)
    block(110)
"""
    flags = ["--record=run.db", "--headroom=0"]
    result = pytorch.run(script, unfrag=flags, cwd=tmp_path, capacity=256 * MIB, code=1)
    assert "no room for 110 MiB beside 120 MiB" in result.stderr
    recording = tmp_path / "run.db"
    sql = """SELECT size >> 20, pool > 0, line FROM blocks JOIN stack_frames USING (stack_id)
        WHERE size >= 1 << 20 AND depth = 1 ORDER BY id"""
    assert query(recording, sql) == [*[(150, 1, 6)] * 3, (100, 0, 7), (120, 1, 9), (20, 1, 10)]
    (oom,) = unfrag.json("report", recording)["devices"][0]["ooms"]
    assert oom["breakdown"]["private_pools"] == 100 * MIB
    unfrag("replay", recording, "--memory=256MiB")


def test_nccls_hook_gets_memory_that_it_can_register():
    script = """
import torch
block = torch.empty(1 << 20, device="cuda")
print([segment["is_expandable"] for segment in torch.cuda.memory_snapshot()])
"""
    hook = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
    result = pytorch.run(script, unfrag=["--no-record"], env={hook: "1"})
    assert result.stdout == "[False]\n"
    assert f"{hook} is set, so PyTorch's allocator serves" in result.stderr
    assert "peak 4.00 MiB" in result.stderr


SHARES = """
import torch, unfrag
def add_one(tensors, starts_early):
    if starts_early:
        torch.cuda.init()
    try:
        tensor = tensors.get()
        tensor.copy_(tensor.cpu() + 1)
    except unfrag.Error as error:
        print(error)
if __name__ == "__main__":
    unfrag.install(record=False)
    context = torch.multiprocessing.get_context("spawn")
    before, tensor, tensors = torch.ones(9).cuda(), torch.ones(2).cuda(), context.Queue()
    for starts_early in False, True:
        worker = context.Process(target=add_one, args=(tensors, starts_early))
        worker.start()
        tensors.put(tensor)
        worker.join()
        print(tensor.tolist(), before.cpu().sum().item(), flush=True)
"""


@pytest.mark.parametrize("no_vmm", [False, pytest.param(True, marks=pytest.mark.check_all)])
def test_a_receiver_that_has_not_installed_unfrag_gets_it_or_is_told_to(tmp_path, no_vmm):
    (script := tmp_path / "shares.py").write_text(SHARES)
    result = pytorch.run(script, env={"PYTHONPATH": pytorch.BUILD / "python"}, no_vmm=no_vmm)
    first, *later = result.stdout.splitlines()
    assert first == "[2.0, 2.0] 9.0"
    if no_vmm:  # CUDA's own handle, which any process can open
        assert later == ["[3.0, 3.0] 9.0"]
    else:
        assert "Start this process with `unfrag run` too" in later[0]


def test_another_packages_copy_of_the_runtime_compiles_nothing(tmp_path):
    """torchvision loads one."""
    (runtime,) = pytorch.python().parents[1].glob("lib/*/*/nvidia/cuda_runtime/lib/libcudart.so*")
    copy = shutil.copy(runtime, tmp_path / "libcudart.0123abcd.so.12")
    script = f"""
import ctypes, torch
from unfrag import _toolchain
before = _toolchain.Target(torch).key
ctypes.CDLL({str(copy)!r})
assert _toolchain.Target(torch).key == before
torch.empty(1, device="cuda")
"""
    assert "replacing PyTorch's allocator" in pytorch.run(script, unfrag=["--no-record"]).stderr


def test_gpus_that_are_not_peers_and_a_fraction_from_the_environment():
    script = """
import torch
host = torch.arange(1 << 20).pin_memory()
print(host.to("cuda:0").to("cuda:1").cpu().equal(host), torch.cuda.get_allocator_backend())
torch.empty(129 << 20, dtype=torch.uint8, device="cuda")
"""
    settings = "per_process_memory_fraction:0.5,max_split_size_mb:64,backend:native"
    result = pytorch.run(
        script,
        unfrag=["--no-record"],
        env={"PYTORCH_CUDA_ALLOC_CONF": settings},
        capacity=256 * MIB,
        devices=2,
        no_peers=True,
        code=1,
    )
    assert result.stdout == "True unfrag\n"
    assert "128.00 MiB allowed; " in result.stderr
    assert "max_split_size_mb in PYTORCH_CUDA_ALLOC_CONF has no effect" in result.stderr


def test_explain_does_not_take_headroom_for_free_memory(unfrag):
    script = "import torch; held = [torch.empty(5 << 20, device='cuda') for _ in range(99)]"
    result = pytorch.run(script, unfrag=["--no-record", "--headroom=100MiB"], no_bytes=True, code=1)
    (error,) = (line for line in result.stderr.splitlines() if "CUDA out of memory." in line)
    assert "leaves a further 100.00 MiB" in error
    (message,) = unfrag.json("explain", stdin=error)["messages"]
    assert (message["verdict"], message["free"]) == ("too_large", 4 * MIB)


def test_spilled_blocks_are_tensors_like_any_other():
    script = """
import torch
host = torch.arange(6 << 20)
blocks = [host.cuda() for _ in range(2)]
blocks[1].record_stream(torch.cuda.Stream())
print(blocks[1].cpu().equal(host), torch.cuda.memory_allocated() >> 20)
print(sum(segment["allocated_size"] for segment in torch.cuda.memory_snapshot()) >> 20)
host.cuda()
"""
    flags = ["--no-record", "--headroom=0", "--spill=64MiB"]
    result = pytorch.run(script, unfrag=flags, capacity=64 * MIB, code=1)
    assert result.stdout == "True 96\n96\n"
    assert "48.00 MiB is allocated by PyTorch" in result.stderr
    assert "A further 48.00 MiB has spilled" in result.stderr


# ---- Beside it ----


@pytest.mark.parametrize(
    ("version", "config"),
    [
        ("2.8", "expandable_segments:True"),
        ("2.10", "max_split_size_mb:64"),
        ("2.10", "expandable_segments:True"),
        ("2.16", "expandable_segments:False"),
        ("2.16", "expandable_segments:True"),
    ],
)
def test_an_observer_that_joins_late_has_pytorchs_figures(version, config, tmp_path):
    recording = tmp_path / "run.db"
    result = pytorch.run(
        OBSERVING,
        recording,
        version=version,
        env={"PYTORCH_CUDA_ALLOC_CONF": config, "PYTHONPATH": pytorch.BUILD / "python"},
        capacity=256 * MIB,
        devices=2,
    )
    facts = json.loads(result.stdout)
    assert facts.pop("backend") == "native"
    assert "warning" not in result.stderr
    assert query(recording, "SELECT request, live, reserved, device_free FROM ooms") == [
        (100 * MIB, *facts.values())
    ]
    lines = "SELECT line FROM ooms JOIN stack_frames USING (stack_id) WHERE file = ?"
    assert query(recording, lines, str(OBSERVING)) == [(line_of(OBSERVING, "fails"),)]
    assert query(recording, "SELECT size FROM blocks WHERE device = 1") == [(7 * MIB,)]
    device = "SELECT policy, user_limit, max_split_size FROM devices WHERE device = 0"
    assert query(recording, device) == [
        (
            "pytorch_expandable" if "True" in config else "pytorch",
            128 * MIB,
            64 * MIB if "split" in config else None,
        )
    ]


# ---- Stacks, either way ----


class Stacks:
    def __init__(self, recording):
        self.recording = recording

    def frames(self, stack):
        sql = "SELECT file, line, function FROM stack_frames WHERE stack_id = ? ORDER BY depth"
        return query(self.recording, sql, stack)

    def of(self, size, column="stack_id"):
        rows = query(
            self.recording, f"SELECT {column} FROM blocks WHERE size = ? ORDER BY id", size
        )
        return [self.frames(stack) for (stack,) in rows]

    def paths(self, size, column="stack_id"):
        """Of each block, from the innermost: the script's commented lines, and autograd's nodes."""
        lines = STACKS.read_text().splitlines()
        return [
            [
                function if file == "<autograd>" else lines[line - 1].partition("  # ")[2]
                for file, line, function in frames
                if file in ("<autograd>", str(STACKS))
            ]
            for frames in self.of(size, column)
        ]


@pytest.fixture(
    scope="module",
    params=[
        *((version, []) for version in pytorch.VERSIONS),
        (pytorch.VERSIONS[-1], ["--observe"]),
    ],
    ids=lambda param: "".join([param[0], *param[1]]),
)
def stacks(request, tmp_path_factory):
    version, flags = request.param
    recording = tmp_path_factory.mktemp("stacks") / "run.db"
    result = pytorch.run(STACKS, version=version, unfrag=["--record", recording, *flags])
    assert "warning" not in result.stderr
    return Stacks(recording)


def test_a_stack_has_each_python_frame(stacks):
    calls = ("empty", "empty"), ("outer", "outer"), ("top", "<module>")
    assert stacks.of(1001) == [[(str(STACKS), line_of(STACKS, at), name) for at, name in calls]]
    assert stacks.paths(1001, "free_stack_id") == [["del"]]
    assert stacks.paths(1002) == [["empty", "thread"]]


def test_new_code_is_not_taken_for_dead_code(stacks):
    for i in range(20):
        assert stacks.of(2000 + i)[0][1] == (f"<made {i:02}>", i + 1, "<module>")


@pytest.mark.parametrize(
    ("size", "caller"),
    [(3000, "plain"), (3100, "one thread"), (3200, "dead thread"), (3300, "checkpoint")],
)
def test_a_backward_allocation_has_its_forward_line(stacks, size, caller):
    paths = stacks.paths(size)
    assert ["ExpBackward0", "exp", caller] in paths
    assert ["SinBackward0", "sin", caller] in paths
    assert all(path[-1] == caller for path in paths)


def test_a_checkpoints_second_forward_pass_has_its_own_lines_too(stacks):
    assert ["sin", "ExpBackward0", "exp", "checkpoint"] in stacks.paths(3300)
    paths = stacks.paths(3400)
    assert ["exp", "PyNode", "sin", "reentrant"] in paths
    assert ["ExpBackward0", "exp", "PyNode", "sin", "reentrant"] in paths


def test_a_forgotten_node_has_no_line_rather_than_a_wrong_one(stacks):
    assert stacks.paths(3700)[2:] == [["SinBackward0"]] * 2


def test_a_gradient_that_is_copied_has_the_line_that_used_its_parameter(stacks):
    assert stacks.paths(3500)[1:] == [["AccumulateGrad", "accumulate"]]


def test_a_custom_functions_backward_has_both_its_lines(stacks):
    assert stacks.paths(3601) == [["empty", "custom backward", "PyNode", "", "custom"]]


def test_reports_find_roles_and_lines_in_them(stacks, unfrag):
    (oom,) = unfrag.json("report", stacks.recording)["devices"][0]["ooms"]
    assert (oom["site"], oom["role"]) == (f"{STACKS}:{line_of(STACKS, 'fails')}", "backward")
    holders = {(holder["site"], holder["role"]) for holder in oom["holders"]}
    for role in "parameters", "activations", "optimizer", "other":
        assert (f"{STACKS}:{line_of(STACKS, role)}", role) in holders
