"""What `unfrag run` says and records, for each way in which a PyTorch program can go and end."""

import json
import re
import signal

import pytest

import pytorch
from long_jobs import mount
from sessions import LEAKING_LINE, TRAINING, notes, query, said

CARD = {"capacity": 512 << 20, "no_bytes": True}


def run(folder, source, *flags, code=0, **options):
    (folder / "train.py").write_text(source)
    flags = ["--record", "run.db", *flags, *(["--headroom=0"] * ("--observe" not in flags))]
    return pytorch.run(folder / "train.py", unfrag=flags, cwd=folder, code=code, **CARD, **options)


def test_torch_without_cuda_costs_nothing(tmp_path):
    script = """
import sys, torch
torch.optim.SGD([torch.ones(2, requires_grad=True)], lr=1).step()
assert torch.cuda.is_available() and torch.cuda.device_count() == 1
assert "unfrag._hook" in sys.modules and "unfrag._session" not in sys.modules
assert "libunfrag" not in open("/proc/self/maps").read()
"""
    result = pytorch.run(script, unfrag=[], cwd=tmp_path, env={"UNFRAG_CACHE": tmp_path / "cache"})
    assert (result.stderr, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize("flags", [[], ["--observe"]])
def test_a_run_that_finishes(tmp_path, unfrag, version, flags):
    source = TRAINING + "train(6); print(torch.cuda.memory_stats()['requested_bytes.all.peak'])"
    result = run(tmp_path, source, *flags, version=version)
    (device,) = unfrag.json("report", "run.db")["devices"]
    assert (device["steps"], device["steps_inferred"]) == (6, False)
    assert device["peak_live"] == int(result.stdout)
    assert said(result) == [
        f"{'observing' if flags else 'replacing'} PyTorch's allocator, recording to run.db",
        f"6 steps, peak {round(device['peak_live'] / 2**20)} MiB. For more: unfrag report run.db",
    ]
    assert notes(tmp_path / "run.db").items() >= {"complete": 1, "outcome": "finished"}.items()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.db", "train.py"]

    weights = 4 * (2 * 1024 * 2048 + 2048 + 1024)
    roles = {row["role"]: row["bytes"] for row in device["at"]["roles"]}
    assert (roles["parameters"], roles["optimizer"] // weights) in ((weights, 2), (weights, 3))
    assert roles["gradients"] >= weights // 2
    assert roles["activations"] >= 4 * 2048 * 1024


def test_a_long_run_leaves_a_small_disk_to_its_checkpoint(tmp_path, unfrag, build):
    source = """
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(20))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(300):
    model(torch.ones(8, 64, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
    free = 16 << 20
    result = run(tmp_path, source, env=mount(build, pytorch.environment(), free=free))
    assert len(said(result)) == 2 and said(result)[1].startswith("300 steps")
    assert (tmp_path / "run.db").stat().st_size <= free / 20
    (device,) = unfrag.json("report", "run.db")["devices"]
    assert (device["steps"], device["leaks"], bool(device["omissions"])) == (300, [], True)


def test_a_leak_is_named_at_the_end(tmp_path):
    result = run(tmp_path, TRAINING + "def main(): train(12, keep=[])\nmain()")
    assert said(result)[-2].startswith(f"leak at train.py:{LEAKING_LINE}: 8.00 MiB more each step")


def test_a_leak_that_starts_late_gets_its_warning_before_the_oom(tmp_path):
    source = f"""{TRAINING}
weight = torch.nn.Parameter(torch.empty(8, device="cuda"))
optimizer, keep = torch.optim.SGD([weight]), []
for step in range(250):
    if step > 130:
        keep.append(torch.empty({CARD["capacity"] // 100}, dtype=torch.uint8, device="cuda"))
    optimizer.step()
"""
    warning, failure = said(run(tmp_path, source, code=1))[1:3]
    assert warning.startswith("warning: leak") and failure.startswith("no room")


def test_spill_is_loud_and_the_peak_is_the_runs(tmp_path):
    source = f"""{TRAINING}
train(2, batch=32768)
print(torch.cuda.memory_stats()["requested_bytes.all.peak"])
torch.cuda.reset_peak_memory_stats()
train(1)
"""
    result = run(tmp_path, source, "--spill=2G")
    assert int(result.stdout) > CARD["capacity"]
    assert "SPILLING" in said(result)[1]
    assert "spilled to host memory" in said(result)[2]
    peak = re.match(r"3 steps, peak ([\d.]+) (.)iB, SPILLED to host memory", said(result)[-1])
    unit = {"M": 2**20, "G": 2**30}[peak[2]]
    assert float(peak[1]) * unit == pytest.approx(int(result.stdout), rel=0.005)


def test_an_uncaught_oom(tmp_path, version):
    result = run(tmp_path, TRAINING + "train(99, keep=[])", code=1, version=version)
    assert result.stderr.count("VERDICT") == 1
    assert result.stderr.index("torch.OutOfMemoryError") < result.stderr.index("VERDICT  leak")
    warning = rf"warning: leak at train.py:{LEAKING_LINE}: .* ([\d.]+) MiB so far, held by `keep`; "
    failure = r"no room for .* \(GPU 0, step (\d+), train.py:\d+\)$"
    so_far, left = re.match(rf"{warning}.* about (\d+) more", said(result)[1]).groups()
    step = re.match(failure, said(result)[2])[1]
    assert abs(float(so_far) / 8 + int(left) - int(step)) <= 3
    assert said(result)[-1].endswith(", 1 OOM. For more: unfrag report run.db")
    assert notes(tmp_path / "run.db").items() >= {"complete": 1, "outcome": "failed"}.items()


ENDINGS = """
import logging, multiprocessing, os, sys, threading, torch
torch.optim.SGD([torch.ones(1)], lr=1)  # it imports much, so once for all

def scenario(name):
    os.dup2(os.open(name + ".err", os.O_WRONLY | os.O_CREAT), 2)
    os.environ["RANK"], os.environ["WORLD_SIZE"] = str(NAMES.index(name)), "99"
    first, _, then = SCENARIOS[name].rpartition("# before CUDA starts")
    exec(first + "\\n" + TRAINING + then, globals())

for name in NAMES:
    child = multiprocessing.get_context("fork").Process(target=scenario, args=(name,))
    child.start()
    child.join()
    open(name + ".code", "w").write(str(child.exitcode))
"""
SCENARIOS = {
    "raises": "train(2); too_much()",
    "logs_and_exits": """
train(2)
try: too_much()
except RuntimeError: logging.exception("failed"); sys.exit(7)
""",
    "logs_and_returns": """
try: too_much()
except RuntimeError: pass
""",
    "cleans_up_and_leaves": """
train(2)
try: too_much()
except RuntimeError: torch.empty(1, device="cuda"); os._exit(9)
""",
    "in_a_thread": """
thread = threading.Thread(target=too_much); thread.start(); thread.join()
print("went on", file=sys.stderr); train(1)
""",
    "retries": """
try: too_much()
except torch.OutOfMemoryError: train(2)
""",
    "retries_without_steps": """
try: too_much()
except torch.OutOfMemoryError: torch.empty(1, device="cuda")
""",
    "retries_often": """
held = torch.cuda.memory_allocated()
def fail_holding_memory(): local = torch.empty(1 << 20, device="cuda"); too_much()
import gc; gc.disable()
for _ in range(50):
    try: fail_holding_memory()
    except torch.OutOfMemoryError: pass
assert torch.cuda.memory_allocated() == held
train(1)
""",
    "accelerate": """
from accelerate import find_executable_batch_size
@find_executable_batch_size(starting_batch_size=20000)
def attempt(batch): train(3, batch); return batch
assert attempt() < 20000
""",
    "forks_workers": """
train(1)
assert len(list(torch.utils.data.DataLoader(range(4), num_workers=2))) == 4
if (pid := os.fork()) == 0: os._exit(5)
assert os.waitpid(pid, 0)[1] == 5 << 8
train(1)
""",
    "wraps_optimizers": """
class Lookahead(torch.optim.Optimizer):
    def __init__(self, inner): super().__init__(inner.param_groups, {}); self.inner = inner
    def step(self): self.inner.step()
class Child(torch.optim.AdamW):
    def step(self): super().step()
optimizer = Lookahead(Child(model.parameters()))
second = torch.optim.SGD(model[0].parameters(), lr=1)
for _ in range(5): train(1); second.step()
""",
    "steps_by_hand": """
import unfrag
for _ in range(3): train(1); unfrag.step(); train(1)
""",
    "compiles_its_step": """
compiled = torch.compile(lambda: optimizer.step(), backend="eager")
from torch._dynamo.utils import counters
train(2); model(torch.empty(8, 1024, device="cuda")).sum().backward(); compiled()
assert counters["stats"]["unique_graphs"] and "unfrag" not in str(counters["graph_break"])
""",
    "pins_first": """
torch.ones(1).pin_memory()  # before CUDA starts
assert torch.cuda.get_allocator_backend() == "unfrag"
""",
    "asks_for_history_first": """
torch.cuda.memory._record_memory_history(stacks="python")  # before CUDA starts
torch.empty(12345, dtype=torch.uint8, device="cuda")
assert torch.cuda.get_allocator_backend() == "unfrag"
assert 12345 in (event["size"] for event in torch.cuda.memory._snapshot()["device_traces"][0])
""",
    "listens_first": """
heard = []
torch._C._cuda_attach_out_of_memory_observer(lambda *_: heard.append(1))  # before CUDA starts
try: too_much()
except torch.OutOfMemoryError: train(len(heard))
""",
}


class Ending:
    def __init__(self, folder, name):
        rank = list(SCENARIOS).index(name)
        self.code = int((folder / f"{name}.code").read_text())
        self.stderr = (folder / f"{name}.err").read_text()
        self.lines = [line.removeprefix(f"rank {rank}: ") for line in said(self)]
        (self.recording,) = (folder / "run.db").glob(f"*-rank{rank}.*")
        self.notes = notes(self.recording)
        self.steps = query(self.recording, "SELECT count(*) FROM steps")[0][0]
        self.ooms = query(self.recording, "SELECT count(*) FROM ooms")[0][0]
        assert (self.notes["complete"], self.notes["rank"]) == (1, str(rank))
        assert "unfrag: warning" not in self.stderr


@pytest.fixture(scope="module")
def ending(tmp_path_factory):
    """Each scenario is a child of one import of torch, and so leaves by os._exit()."""
    folder = tmp_path_factory.mktemp("endings")
    values = (
        f"NAMES, SCENARIOS, TRAINING = {list(SCENARIOS)}, {json.dumps(SCENARIOS)}, {TRAINING!r}"
    )
    assert said(run(folder, values + ENDINGS)) == []
    assert len(list((folder / "run.db").iterdir())) == len(SCENARIOS)
    return lambda name: Ending(folder, name)


@pytest.mark.parametrize(
    ("name", "code"),
    [("raises", 1), ("logs_and_exits", 7), ("logs_and_returns", 0), ("cleans_up_and_leaves", 9)],
)
def test_an_oom_that_ends_the_program_prints_the_report(ending, name, code):
    end = ending(name)
    assert (end.code, end.notes["outcome"]) == (code, "failed")
    assert end.stderr.count("VERDICT  ") == 1


def test_an_oom_that_ends_a_thread_prints_the_report_at_once(ending):
    end = ending("in_a_thread")
    assert end.stderr.count("VERDICT") == 1
    assert end.stderr.index("VERDICT") < end.stderr.index("went on")


@pytest.mark.parametrize(
    "name", ["retries", "retries_without_steps", "accelerate", "listens_first"]
)
def test_an_oom_that_is_retried_prints_one_line(ending, name):
    end = ending(name)
    assert (end.code, end.notes["outcome"]) == (0, "finished"), end.stderr
    assert end.ooms > 0
    assert [line.split()[:2] for line in end.lines[1:-1]] == [["no", "room"]] * end.ooms
    assert "VERDICT" not in end.stderr


def test_many_retries_soon_go_quiet_and_hold_no_tensor(ending):
    end = ending("retries_often")
    assert (end.code, end.ooms, len(end.lines)) == (0, 50, 12), end.stderr
    assert "further OOMs get no line" in end.lines[-2]
    assert "50 OOMs" in end.lines[-1]


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("forks_workers", 2),
        ("wraps_optimizers", 5),
        ("steps_by_hand", 3),
        ("pins_first", 0),
        ("asks_for_history_first", 0),
        ("compiles_its_step", 2),
    ],
)
def test_steps_and_nothing_more(ending, name, steps):
    end = ending(name)
    assert (end.code, end.steps, len(end.lines)) == (0, steps, 2), end.stderr


def test_a_script_that_catches_the_oom_and_exits(tmp_path):
    source = "import logging, sys\n" + TRAINING + SCENARIOS["logs_and_exits"]
    result = pytorch.run(
        source, unfrag=["--no-record"], cwd=tmp_path, code=7, capacity=2 << 30, no_bytes=True
    )
    assert result.stderr.count("VERDICT") == 1
    assert said(result)[-1].endswith("1 OOM")
    assert list(tmp_path.iterdir()) == []


REAL_EXITS = {
    "sys.exit(3)": (3, "failed", 1),
    "sys.exit(0)": (0, "finished", 0),
    "raise KeyError": (1, "failed", 0),
    "raise KeyboardInterrupt": (-signal.SIGINT, None, 0),
}


def test_exits_after_an_oom_that_was_got_past(tmp_path):
    """Forks that end as a script does, through atexit."""
    source = f"""
import os, sys, torch
for rank, last_words in enumerate({list(REAL_EXITS)}):
    if (pid := os.fork()) == 0:
        os.environ.update(RANK=str(rank), WORLD_SIZE="9")
        try: torch.empty(1 << 30, device="cuda")
        except torch.OutOfMemoryError: torch.empty(1 << 20, device="cuda")
        exec(last_words)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""
    result = run(tmp_path, source)
    files = sorted((tmp_path / "run.db").iterdir())
    assert list(REAL_EXITS.values()) == [
        (int(code), notes(file).get("outcome"), result.stderr.count(f"rank {rank}: out of memory"))
        for rank, (code, file) in enumerate(zip(result.stdout.split(), files, strict=True))
    ]


def test_spawned_processes_are_ranks(tmp_path):
    source = """
import torch
def work(index): torch.empty(1 << 20, device="cuda")
if __name__ == "__main__": torch.multiprocessing.spawn(work, nprocs=2)
"""
    result = run(tmp_path, source)
    files = sorted((tmp_path / "run.db").iterdir())
    assert [(notes(file)["rank"], notes(file)["complete"]) for file in files] == [
        ("0", 1),
        ("1", 1),
    ]
    assert sum("replacing" in line for line in said(result)) == 1


def test_a_launcher_that_looks_at_the_cards_leaves_the_path_to_its_ranks(tmp_path):
    (tmp_path / "torchrun").write_text("""
import os, subprocess, sys, torch
torch.cuda.get_device_name()
for rank, size in enumerate((0, 1)):
    env = dict(os.environ, RANK=str(rank), WORLD_SIZE="2")
    source = f"import torch; torch.empty({size}, device='cuda')"
    subprocess.run([sys.executable, "-c", source], env=env)
""")
    result = pytorch.run(tmp_path / "torchrun", unfrag=["--record=job"], cwd=tmp_path)
    assert [notes(file)["rank"] for file in (tmp_path / "job").iterdir()] == ["1"]
    assert [line for line in said(result) if "replacing" not in line] == [
        "rank 0: no GPU memory was used",
        "rank 1: peak 4 B. For more: unfrag report job",
    ]
