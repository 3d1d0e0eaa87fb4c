"""What a tensor costs under `unfrag run`, beside PyTorch's own allocator and history.

    pytorch_adapter.py [VERSION]

Each set-up is a process over the stand-in driver, and they take turns. A figure is the least CPU
time of its rounds: of the calling thread, and of the process, which has a recording's writer too.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytorch

ROUNDS = 25
PAIRS = 10_000
DEPTHS = 3, 60
CLOCKS = "thread", "process"
EVENTS = 10_000_000

WORKER = r"""
import json, re, sys, time, torch

gpu, sizes = torch.device("cuda"), [1 << bits for bits in range(4, 24, 2)]
held = [torch.empty(size, device=gpu) for size in sizes * 50]

def settle():
    if unfrag := sys.modules.get("unfrag"):
        engine = unfrag._hook.active_session()._engine
        if engine.file:
            engine.readable_file()

def tensors(count):
    for size in sizes * (count // len(sizes)):
        torch.empty(size, device=gpu)

def ooms(count):
    for _ in range(count):
        try:
            torch.empty(1 << 40, device=gpu)
        except torch.OutOfMemoryError:
            torch.empty(1, device=gpu)

def below(frames, work, count):
    return below(frames - 1, work, count) if frames else work(count)

def timed(work, count, depth, history):
    if history:
        torch.cuda.memory._record_memory_history(stacks=history, max_entries=100_000)
    clocks = time.thread_time_ns, time.process_time_ns
    starts = [clock() for clock in clocks]
    below(depth - 3, globals()[work], count)
    settle()
    spent = [(clock() - start) / count for clock, start in zip(clocks, starts)]
    torch.cuda.memory._record_memory_history(None)
    return spent

def memory_after(events):
    weight = torch.empty(16, device=gpu, requires_grad=True)
    def so_far():
        return 2 * torch.cuda.memory_stats()["allocation.all.allocated"]
    goal = so_far() + events
    while so_far() < goal:
        tensors(10_000)
        sum(weight.sin() for _ in range(500)).sum().backward()
    return int(re.search(r"RssAnon:\s*(\d+)", open("/proc/self/status").read())[1]) << 10

for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(globals()[name](*arguments), flush=True)
"""


def start(stack, version, flags, worker=WORKER, capacity="16G"):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    errors = Path(folder, "errors")
    launcher = [] if flags is None else [pytorch.BUILD / "unfrag", "run", *flags]
    process = subprocess.Popen(
        [*launcher, pytorch.python(version), "-c", worker],
        env=pytorch.environment(version, capacity=capacity, no_bytes=True),
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stack.enter_context(errors.open("w")),
        text=True,
    )
    stack.enter_context(process)

    def ask(*request):
        print(json.dumps(request), file=process.stdin, flush=True)
        answer = process.stdout.readline()
        said = errors.read_text()
        assert answer and "unfrag: warning" not in said, said
        return json.loads(answer)

    return ask


def least(setups, work, count, depth):
    rounds = [
        {name: ask("timed", work, count, depth, history) for name, (ask, history) in setups.items()}
        for _ in range(ROUNDS)
    ]
    return [
        {name: min(each[name][clock] for each in rounds) for name in setups}
        for clock in range(len(CLOCKS))
    ]


def main(version=pytorch.DEFAULT):
    with ExitStack() as stack:
        stock, plain, recording, observing = (
            start(stack, version, flags) for flags in (None, ["--no-record"], [], ["--observe"])
        )
        setups = {
            "PyTorch": (stock, None),
            "PyTorch, history with Python stacks": (stock, "python"),
            "PyTorch, history by default": (stock, "all"),
            "unfrag run --no-record": (plain, None),
            "unfrag run": (recording, None),
            "unfrag run --observe": (observing, None),
        }
        columns = [ns for depth in DEPTHS for ns in least(setups, "tensors", PAIRS, depth)]
        print(f"PyTorch {version}: torch.empty and free, in ns and as a ratio to the first row")
        titles = (f"{depth} frames, {clock}" for depth in DEPTHS for clock in CLOCKS)
        print(f"{'':36}" + "".join(f"{title:>20}" for title in titles))
        for name in setups:
            cells = (f"{ns[name]:14.0f} {ns[name] / ns['PyTorch']:5.2f}" for ns in columns)
            print(f"{name:36}{''.join(cells)}")

        without_history = {name: setup for name, setup in setups.items() if not setup[1]}
        _, retries = least(without_history, "ooms", 20, DEPTHS[0])
        print("\nAn OOM that is caught, in microseconds")
        for name, ns in retries.items():
            print(f"{name:36}{ns / 1000:14.0f}")

        early, late = (recording("memory_after", EVENTS // 10 * part) for part in (2, 8))
        print(f"\nRecording: {early / 2**20:.1f} MiB of host memory after {EVENTS // 5:,} events,")
        print(f"and {late / 2**20:.1f} MiB after {EVENTS:,}")


if __name__ == "__main__":
    main(*sys.argv[1:])
