"""Verdicts, on failures whose cause is known by construction."""

import sqlite3
from contextlib import closing
from itertools import product, takewhile

import pytest

import traces
from programs import ADAM, BACKWARD, MODEL, SCRIPT, Program, at, forward, stack
from snapshots import MIB

RECORDED = [trace for trace in traces.shipped() + traces.further() if trace.recorded]
MODEL_BYTES = 96 * MIB  # a Program's weights and Adam's state


def last_oom(unfrag, path, *flags):
    oom = unfrag.json("report", path, *flags)["devices"][0]["ooms"][-1]
    assert sum(oom["breakdown"].values()) == oom["capacity"]
    assert sum(role["bytes"] for role in oom["roles"]) == oom["live"]
    return oom


@pytest.fixture
def judge(unfrag, tmp_path):
    return lambda program, *flags: last_oom(unfrag, program.save(tmp_path / "s.pickle"), *flags)


def stuck(lengths, size, gap, **options):
    """Completes a step for each length, then fails in its second layer beside a pinned gap."""
    program = Program(**options)
    for length in lengths:
        program.step(length)
    program.alloc(MIB, at(30), segment_size=MIB + gap)
    program.forward(size, layers=1)
    program.fail(size, forward(7))
    return program


def changes(oom, key):
    return " ".join(fix["change"] for fix in oom[key])


@pytest.mark.parametrize("marks_steps", [True, False])
def test_the_rest_of_the_step_decides_between_fragmentation_and_too_large(judge, marks_steps):
    size, needed = 40 * MIB, MODEL_BYTES + MIB + 10 * 40 * MIB
    roomy = judge(stuck([size] * 3, size, 320 * MIB, marks_steps=marks_steps))
    assert (roomy["verdict"], roomy["basis"], roomy["step"]) == ("fragmentation", "likely", 4)
    assert (roomy["needed"], roomy["needed_is"]) == (needed, "estimate")
    assert "expandable_segments" in changes(roomy, "fixes")
    assert "empty_cache" in changes(roomy, "will_not_help")

    # The request alone would fit in this gap too.
    tight = judge(stuck([20 * MIB] * 3, size, 200 * MIB, marks_steps=marks_steps))
    assert (tight["verdict"], tight["basis"], tight["needed"]) == ("too_large", "likely", needed)
    assert "expandable_segments" in changes(tight, "will_not_help")
    assert (roomy["cause"], tight["cause"]["kind"]) == (None, "outlier_batch")
    cure, *peaks = [fix["peak_live"] for fix in tight["fixes"]]
    assert cure == MODEL_BYTES + 10 * 20 * MIB
    assert peaks and peaks == sorted(peaks) and peaks[-1] < tight["capacity"]
    assert not any(fix["exact"] for fix in tight["fixes"])


def test_with_no_completed_step_a_request_that_would_fit_proves_nothing(judge):
    oom = judge(stuck([], 40 * MIB, 2000 * MIB))
    assert (oom["verdict"], oom["needed_is"]) == ("cannot_tell", "lower_bound")
    assert "no step was completed" in oom["reason"]


def test_a_step_that_just_fits_says_little_while_batches_keep_getting_longer(judge):
    unit = 1 << 16
    lengths = [301 * unit, 457 * unit]

    def verdict(lengths, length):
        return judge(stuck(lengths, length * unit, 7 * length * unit + 30 * MIB))["verdict"]

    assert verdict(lengths, 601) == "cannot_tell"
    assert verdict([*lengths, 601 * unit], 601) == "fragmentation"  # the longest came up twice
    assert verdict(lengths, 512) == "fragmentation"  # cut to a round length


def test_a_snapshot_proves_nothing_until_it_is_given_the_card(judge):
    program = Program()
    program.step(4 * MIB)
    program.alloc(300 * MIB, forward(5))
    program.fail(100 * MIB, forward(7))
    unknown = judge(program)
    assert (unknown["verdict"], unknown["basis"], unknown["total"]) == ("too_large", "likely", None)
    assert "--memory" in unknown["reason"]
    alone = judge(program, "--memory", "440MiB")
    assert (alone["verdict"], alone["basis"]) == ("too_large", "proved")
    shared = judge(program, "--memory", "2GiB")
    assert (shared["verdict"], shared["outside"]) == (
        "other_process",
        2048 * MIB - shared["reserved"],
    )


def test_one_huge_request(judge):
    program = Program()
    program.fail(1 << 62, at(40), device_free=900 * MIB)
    oom = judge(program, "--memory", "1GiB")
    assert (oom["verdict"], oom["basis"], oom["request"]) == ("single_request", "proved", 1 << 62)
    assert oom["site"] == f"{SCRIPT}:40"


def test_a_leak_outranks_too_large(judge):
    program = Program()
    for _ in range(6):
        program.alloc(30 * MIB, at(31))
        program.step(10 * MIB)
    program.forward(10 * MIB, layers=3)
    program.fail(10 * MIB, forward(7))
    oom = judge(program, "--memory", "350MiB")
    assert oom["verdict"] == "leak"
    assert (oom["leaks"][0]["site"], oom["leaks"][0]["bytes_per_step"]) == (
        f"{SCRIPT}:31",
        30 * MIB,
    )
    assert "train.py:31" in oom["fixes"][0]["change"]


def test_a_leak_outranks_another_process(judge):
    """Either would let this step finish, but a leak goes on to fill any card."""
    program = Program()
    for _ in range(6):
        program.alloc(30 * MIB, at(31))
        program.step(10 * MIB)
    program.forward(10 * MIB, layers=3)
    program.fail(10 * MIB, forward(7))
    oom = judge(program, "--memory", "2GiB")
    assert oom["outside"] > oom["needed"]
    assert oom["verdict"] == "leak"


def test_a_nearly_full_card_settles_nothing_where_the_job_may_be_at_its_peak(judge):
    def verdict(has_state):
        program = Program(weight=100 * MIB)
        program.alloc(800 * MIB, ADAM if has_state else forward(5))
        program.alloc(MIB, at(30), segment_size=31 * MIB)
        program.fail(20 * MIB, forward(7))
        return judge(program)

    assert verdict(has_state=True)["verdict"] == "cannot_tell"
    assert "may be its peak" in verdict(has_state=True)["summary"]
    assert verdict(has_state=False)["verdict"] == "too_large"


def in_first_pass(layers_done, spare):
    """Twelve layers that keep 20 MiB each. It fails beside a gap, with this much to spare."""
    program = Program(layers=12)
    program.alloc(MIB, at(30), segment_size=11 * MIB + spare)
    program.alloc(MIB, forward(5))
    for _ in range(layers_done):
        temporary = program.alloc(10 * MIB, forward(7))
        program.alloc(12 * MIB, forward(8))
        program.alloc(8 * MIB, forward(9))
        program.free(temporary)
    return program


@pytest.mark.parametrize(("layers_done", "verdict"), [(9, "too_large"), (12, "cannot_tell")])
def test_a_full_card_in_the_first_pass_is_too_small_only_if_layers_are_left(
    judge, layers_done, verdict
):
    program = in_first_pass(layers_done, spare=4 * MIB)
    program.fail(10 * MIB, forward(7) if layers_done < 12 else at(21))
    oom = judge(program)
    assert 0.97 < oom["needed"] / oom["capacity"] < 1
    assert oom["verdict"] == verdict
    assert ("keeps 20.0 MiB a turn" in oom["reason"]) == (verdict == "too_large")


@pytest.mark.parametrize(("adapter", "verdict"), [(False, "too_large"), (True, "cannot_tell")])
def test_a_first_backward_pass_has_the_optimizers_state_to_come(judge, adapter, verdict):
    program = in_first_pass(12, spare=4 * MIB)
    layer = stack(("forward", "/env/site-packages/peft/tuners/lora/layer.py", 9))
    program.alloc(MIB, layer * adapter + forward(10))
    program.fail(10 * MIB, BACKWARD)
    oom = judge(program)
    assert oom["verdict"] == verdict
    assert ("Adam adds 192 MiB" in oom["reason"]) != adapter


def test_a_lower_bound_can_rule_a_fix_out_but_never_in(unfrag, judge):
    program = Program(layers=12)
    program.forward(40 * MIB, layers=9)
    program.fail(100 * MIB, forward(7))
    oom = judge(program)
    assert oom["needed_is"] == "lower_bound"
    assert oom["fixes"] and all(fix["peak_live"] is None for fix in oom["fixes"])
    text = unfrag("report", "s.pickle").stdout
    assert "may not be enough" in text and "Fixes" not in text


def test_checkpointing_that_saves_nothing_is_no_fix(judge):
    program = Program(layers=1)
    for _ in range(3):
        program.free(program.alloc(400 * MIB, forward(5)))
        program.step(MIB)
    program.alloc(MIB, at(30), segment_size=500 * MIB)
    program.fail(400 * MIB, forward(5))
    oom = judge(program)
    assert oom["verdict"] == "fragmentation"
    assert "checkpointing" not in changes(oom, "fixes")


def test_growth_over_too_few_steps_is_not_called_proved_too_large(judge):
    program = Program()
    for _ in range(2):
        program.alloc(300 * MIB, at(31))
        program.step(10 * MIB)
    program.fail(10 * MIB, forward(5))
    oom = judge(program, "--memory", "700MiB")
    assert (oom["verdict"], oom["basis"]) == ("too_large", "likely")


def test_adams_state_is_counted_before_it_is_made(judge):
    program = Program(weight=100 * MIB)
    for weight in program.weights:
        program.alloc(weight, BACKWARD)
    program.alloc(MIB, at(30), segment_size=300 * MIB)
    program.fail(100 * MIB, ADAM)
    oom = judge(program)
    assert (oom["verdict"], oom["needed"], oom["role"]) == ("too_large", 1601 * MIB, "optimizer")
    assert "a smaller batch" in changes(oom, "will_not_help")


def test_a_cap_that_the_file_does_not_give_is_named(judge):
    program = Program()
    program.fail(64 * MIB, forward(5), device_free=8000 * MIB)
    oom = judge(program)
    assert oom["verdict"] == "too_large"
    assert "set_per_process_memory_fraction" in oom["reason"]
    assert judge(program, "--memory", "80MiB")["verdict"] == "single_request"
    program = Program()
    program.alloc(MIB, at(30), segment_size=20 * MIB)
    program.fail(64 * MIB, forward(5), device_free=8000 * MIB)
    assert judge(program)["verdict"] == "cannot_tell"


def test_the_pin_is_named(judge):
    oom = judge(stuck([40 * MIB] * 2, 40 * MIB, 320 * MIB))
    assert oom["gaps"]["pins"] == [
        {"site": f"{SCRIPT}:30", "gap_bytes": 320 * MIB, "bytes": MIB, "blocks": 1}
    ]
    assert oom["site"] == f"{MODEL}:7"


def test_every_oom_of_a_retry_loop_is_listed(unfrag, tmp_path):
    program = Program()
    for attempt in range(40):
        program.fail((10 + attempt) * MIB, forward(5))
    path = program.save(tmp_path / "s.pickle")
    ooms = unfrag.json("report", path)["devices"][0]["ooms"]
    assert [oom["request"] for oom in ooms] == [(10 + attempt) * MIB for attempt in range(40)]
    assert all(oom.keys() == ooms[0].keys() for oom in ooms)
    assert "--at oom:20" in ooms[19]["reason"]
    assert unfrag.json("report", path, "--at", "oom:20")["devices"][0]["ooms"][19]["holders"]


@pytest.mark.parametrize(
    ("request_size", "shape"),
    [
        (4 * 50257 * 3000, "logits, fp32 [3000, 50257]"),
        (2 * 50257 * 3001, "logits, 16-bit [3001, 50257]"),
        (4 * (8 * 50257) ** 2, None),  # a broadcast: nothing live has that many tokens
        (123 * MIB, None),
    ],
)
def test_a_shape_is_guessed_only_on_evidence(judge, request_size, shape):
    def guess(*parameters):
        program = Program()
        for size in parameters:
            program.alloc(size, at(10))
        program.fail(-(-request_size // 512) * 512, forward(5))
        return judge(program)["shape"]

    assert guess(4 * 50257 * 768, 4 * 768, 4 * 768 * 768) == shape
    assert guess() is None


def without_plan(unfrag, recording):
    """What the history up to the OOM says on its own."""
    with closing(sqlite3.connect(unfrag.cwd / recording)) as database, database:
        database.execute("DELETE FROM plans")
    return last_oom(unfrag, recording)


def replay(unfrag, trace, factor):
    memory = int(trace.pytorch[traces.DEFAULT]["peak_live"] * factor)
    flags = "--policy", "caching", "--memory", memory, "--record", "run.db", "--force"
    return unfrag.json("replay", trace.path, *flags, code=3)["oom"]


def test_recorded_jobs_that_are_too_large_are_not_called_fragmentation(unfrag):
    verdicts = []
    for trace in RECORDED:
        for factor in (0.6, 0.7, 0.8, 0.9, 0.95):
            whole = replay(unfrag, trace, factor)
            assert (whole["verdict"], whole["basis"]) == ("too_large", "proved")
            verdicts.append(without_plan(unfrag, "run.db")["verdict"])
    print({verdict: verdicts.count(verdict) for verdict in set(verdicts)})
    assert set(verdicts) <= {"too_large", "cannot_tell"}
    assert verdicts.count("too_large") >= 0.7 * len(verdicts)


@pytest.mark.parametrize("name", ["gpt2-124m-fixed", "gpt2-distill-var"])
def test_a_job_that_fails_at_its_peak_in_its_only_step_is_not_called_too_large(unfrag, name):
    rows = traces.rows_of(traces.SHIPPED / f"{name}.csv.gz")
    path = traces.write(unfrag.cwd / "t.csv", *takewhile(lambda row: row[0] != "step", rows))
    memory = int(unfrag.json("report", path)["devices"][0]["peak_live"] * 1.004)
    flags = "--policy", "caching", "--memory", memory, "--record", "run.db"
    assert unfrag.json("replay", path, *flags, code=3)["oom"]["verdict"] == "fragmentation"
    assert without_plan(unfrag, "run.db")["verdict"] == "cannot_tell"


@pytest.mark.parametrize("trace", [t for t in traces.shipped() if t.recorded], ids=lambda t: t.name)
def test_recorded_jobs_that_fit_are(unfrag, trace):
    whole = replay(unfrag, trace, 1.01)
    assert (whole["verdict"], whole["basis"]) == ("fragmentation", "proved")
    alone = without_plan(unfrag, "run.db")
    assert (alone["verdict"], alone["basis"]) == ("fragmentation", "likely")
    assert 0.95 * whole["needed"] < alone["needed"] < 1.01 * whole["needed"]


@pytest.mark.parametrize(
    ("policy", "factor"),
    [*product(["caching", "stitch"], [0.5, 0.8, 0.95]), ("caching", 1.02), ("caching", 1.04)],
)
def test_the_trainers_verdict_is_proved_by_its_plan(unfrag, root, policy, factor):
    job = "train", "--device", "dry", "--data", root / "LICENSE", "--model", "gpt2"
    job += "--from-scratch", "--lines", "--batch", 16, "--steps", 12
    needed = unfrag.json(*job)["peak_live"]
    flags = "--policy", policy, "--memory", int(needed * factor), "--record", "run.db"
    live = unfrag.json(*job, *flags, code=3)["oom"]
    cause = "too_large" if factor < 1 else "fragmentation"
    assert (live["verdict"], live["basis"], live["needed"]) == (cause, "proved", needed)
    assert all(fix["exact"] for fix in live["fixes"])
    assert {**last_oom(unfrag, "run.db"), "time_ns": None} == {**live, "time_ns": None}
    alone = without_plan(unfrag, "run.db")
    assert alone["verdict"] in (cause, "cannot_tell")
