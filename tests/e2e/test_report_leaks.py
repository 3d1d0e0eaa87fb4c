"""Leaks, and the steps that they are measured in."""

import gzip
import random

import pytest

import traces
from programs import MODEL, SCRIPT, Program, at
from snapshots import MIB

TRACES = traces.shipped() + [trace for trace in traces.further() if trace.recorded]


def device(unfrag, path, *flags):
    return unfrag.json("report", path, *flags)["devices"][0]


@pytest.mark.parametrize("trace", TRACES, ids=lambda trace: trace.name)
def test_only_the_leaking_trace_leaks_with_or_without_its_marks(unfrag, tmp_path, trace):
    text = gzip.decompress(trace.path.read_bytes()).decode()
    (tmp_path / "bare.csv").write_text(text.replace("step,,,\n", ""))
    marked, bare = device(unfrag, trace.path), device(unfrag, "bare.csv")
    assert (marked["steps"], marked["steps_inferred"]) == (text.count("step,"), False)
    if trace.name == "synthetic-pinned":
        for found in (marked, bare):
            (leak,) = found["leaks"]
            assert leak["bytes_per_step"] == pytest.approx(0.6 * MIB, rel=0.05)
    else:
        assert marked["leaks"] == bare["leaks"] == []
    if trace.recorded and "generate" not in trace.name:
        assert bare["steps_inferred"]
        assert abs(bare["steps"] - marked["steps"]) <= 1


class Keeper:
    """What a training loop holds from one step to the next."""

    def __init__(self, program):
        self.program, self.kept, self.random = program, [], random.Random(1)

    def keep(self, size):
        self.kept.append(self.program.alloc(size, at(31)))

    def drop(self, leaving=0):
        while len(self.kept) > leaving:
            self.program.free(self.kept.pop(0))


def every_step(keeper, _):
    keeper.keep(8192)


def a_scalar(keeper, _):
    keeper.keep(4)


def many_scalars(keeper, _):
    for _ in range(20):
        keeper.keep(4)


def every_fifth_step(keeper, step):
    if step % 5 == 0:
        keeper.keep(5 * MIB)


def from_late_on(keeper, step):
    if step > 40:
        keeper.keep(MIB)


def by_concatenation(keeper, step):
    keeper.keep(step * MIB)
    keeper.drop(leaving=1)


def warm_up(keeper, step):
    if step <= 8:
        keeper.keep(MIB)


def sliding_window(keeper, _):
    keeper.keep(MIB)
    keeper.drop(leaving=10)


def cleared_each_epoch(keeper, step):
    if step % 16 == 0:
        keeper.drop()
    keeper.keep(MIB)


def last_output(keeper, _):
    keeper.keep(keeper.random.randint(1, 99) * MIB)
    keeper.drop(leaving=1)


def one_long_batch(keeper, step):
    keeper.keep(500 * MIB if step == 60 else MIB)
    keeper.drop(leaving=1)


def a_change_of_phase(keeper, step):
    if step == 2:
        keeper.keep(MIB)
    if step in (40, 41, 42):
        keeper.keep(500 * MIB)


def run(habit, path, **options):
    program = Program(**options)
    keeper = Keeper(program)
    for step in range(1, 61):
        habit(keeper, step)
        program.step(keeper.random.randint(2, 9) * MIB)
    return program.save(path)


@pytest.mark.parametrize("marks_steps", [True, False])
@pytest.mark.parametrize(
    ("habit", "rate"),
    [
        (every_step, 8192),
        (many_scalars, 80),
        (a_scalar, None),
        (every_fifth_step, MIB),
        (from_late_on, MIB),
        (by_concatenation, MIB),
        (warm_up, None),
        (sliding_window, None),
        (cleared_each_epoch, None),
        (last_output, None),
        (one_long_batch, None),
        (a_change_of_phase, None),
    ],
)
def test_what_is_a_leak(unfrag, tmp_path, habit, rate, marks_steps):
    found = device(unfrag, run(habit, tmp_path / "s.pickle", marks_steps=marks_steps))
    assert found["steps"] in (59, 60) or (habit is cleared_each_epoch and not marks_steps)
    leaks = [(leak["site"], leak["bytes_per_step"]) for leak in found["leaks"]]
    assert leaks == ([(f"{SCRIPT}:31", pytest.approx(rate, rel=0.05))] if rate else [])


@pytest.mark.parametrize("leaks", [False, True])
def test_a_queue_that_was_full_before_the_history_began_is_no_leak(unfrag, tmp_path, leaks):
    program = Program()
    queue = [program.alloc(MIB, []) for _ in range(100)]
    program.events.clear()
    for _ in range(20):
        program.free(queue.pop(0))
        queue.append(program.alloc(MIB, at(31)))
        if leaks:
            program.alloc(8192, at(32))
        program.step(MIB)
    found = device(unfrag, program.save(tmp_path / "s.pickle"))
    assert found["truncated"]
    assert [leak["site"] for leak in found["leaks"]] == ([f"{SCRIPT}:32"] if leaks else [])


def test_steps_until_the_card_is_full(unfrag, tmp_path):
    path = run(from_late_on, tmp_path / "s.pickle")
    assert device(unfrag, path)["steps_until_full"] is None
    found = device(unfrag, path, "--memory", "1GiB")
    assert found["steps_until_full"] == (1024 * MIB - found["peak_live"]) // MIB
    assert f"in about {found['steps_until_full']} more steps" in (
        unfrag("report", path, "--memory", "1GiB").stdout
    )


def test_a_slow_leak_matters_where_little_room_is_left(unfrag, tmp_path):
    program = Program(weight=6 * 1024 * MIB)
    for _ in range(12):
        program.alloc(16384, at(31))
        program.step(MIB)
    path = program.save(tmp_path / "s.pickle")
    assert not device(unfrag, path, "--memory", "141GiB")["leaks"]
    assert device(unfrag, path, "--memory", "100GiB")["leaks"]


@pytest.mark.parametrize("evaluates", [False, True])
def test_a_batch_that_grows_a_little_each_step_is_no_leak(unfrag, tmp_path, evaluates):
    program = Program(weight=100 * MIB)
    keeper = Keeper(program)
    for step in range(1, 41):
        size = MIB + step * 65536
        keeper.keep(size)
        keeper.drop(leaving=1)
        if evaluates and step % 7 == 0:
            program.free(program.alloc(200 * MIB, at(40)))
        program.step(size)
    assert device(unfrag, program.save(tmp_path / "s.pickle"))["leaks"] == []


def test_a_loop_with_no_optimizer_has_steps_too(unfrag, tmp_path):
    program = Program(marks_steps=False)
    for _ in range(10):
        *temporaries, _ = program.forward(MIB)
        for address in temporaries:
            program.free(address)
    (leak,) = device(unfrag, program.save(tmp_path / "s.pickle"))["leaks"]
    assert (leak["site"], leak["bytes_per_step"]) == (f"{MODEL}:9", MIB)


def test_the_layers_of_one_forward_pass_are_not_steps(unfrag, tmp_path):
    program = Program(marks_steps=False, layers=48)
    program.forward(MIB)
    with_stacks = program.save(tmp_path / "s.pickle")
    rows = [
        ("alloc", event["addr"], event["size"], 0)
        if event["action"] == "alloc"
        else ("free", event["addr"], "", "")
        for event in program.events
        if event["action"] in ("alloc", "free_completed")
    ]
    weights = [("alloc", number, 4096, 0) for number in range(1, 4 * 48)]
    for path in (with_stacks, traces.write(tmp_path / "t.csv", *weights, *rows)):
        found = device(unfrag, path)
        assert (found["steps"], found["leaks"]) == (0, [])
