"""Unedited training scripts (jobs/) under `unfrag run`, on a tight device. -s prints the figures.

A job's peak of live bytes comes from PyTorch's own allocator, on a device with room to spare.
"""

import functools
import re
import socket
from pathlib import Path

import pytest

import pytorch

JOBS = Path(__file__).with_name("jobs")
MIB, GIB = 1 << 20, 1 << 30
STEPS = 30
TIGHT = ["--record", "run.db", "--headroom", "0"]
WORKLOADS = [
    *(("gpt2", version) for version in pytorch.VERSIONS),
    pytest.param("bart_prefix", pytorch.DEFAULT, marks=pytest.mark.check_all),
    pytest.param("masked", pytorch.DEFAULT, marks=pytest.mark.check_all),
]
# Under the stock allocator these die before their longest batch. The same first steps could begin
# a job that is too large, so the report can vouch only for the step that failed.
DIE_EARLY = {"gpt2", "masked"}
MEASURE = """
import runpy, sys, torch
runpy.run_path(sys.argv[1])
print(torch.cuda.memory_stats()["requested_bytes.all.peak"])
"""


@functools.cache
def peak_live(job, version=pytorch.DEFAULT):
    roomy = pytorch.run(MEASURE, JOBS / f"{job}.py", version=version, capacity="256G", no_bytes=1)
    return int(roomy.stdout.split()[-1])


def tight_device(job, version):
    return int(1.01 * peak_live(job, version)) + 32 * MIB


def run(job, *args, **options):
    result = pytorch.run(JOBS / f"{job}.py", *args, no_bytes=True, **options)
    assert not re.search("unfrag: warning: (?!leak at)", result.stderr)
    return result


def steps_done(result):
    return len(re.findall(r"^step \d+:", result.stdout, re.MULTILINE))


def recorded(unfrag):
    (device,) = unfrag.json("report", "run.db")["devices"]
    return device


def site_of(job, text):
    lines = (JOBS / f"{job}.py").read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return f"{job}.py:{number}"


@pytest.mark.parametrize(("job", "version"), WORKLOADS)
def test_it_finishes_on_a_tight_device(unfrag, job, version):
    peak, capacity = peak_live(job, version), tight_device(job, version)
    result = run(job, version=version, unfrag=TIGHT, cwd=unfrag.cwd, capacity=capacity)
    device = recorded(unfrag)
    print(f"\n{job} on {version}: peak live {peak / MIB:.0f} MiB, device {capacity / MIB:.0f} MiB")
    assert "unfrag: replacing" in result.stderr
    assert steps_done(result) == device["steps"] == STEPS
    assert device["peak_live"] == pytest.approx(peak, rel=1e-4)
    assert (device["ooms"], device["leaks"]) == ([], [])


@pytest.mark.parametrize(("job", "version"), WORKLOADS)
def test_the_stock_allocator_fails_there_and_observe_says_why(unfrag, job, version):
    device = {"version": version, "capacity": tight_device(job, version), "cwd": unfrag.cwd}
    observed = run(job, unfrag=["--observe", "--record", "run.db"], code=1, **device)
    assert "unfrag: observing" in observed.stderr
    assert "torch.OutOfMemoryError: CUDA out of memory" in observed.stderr
    oom = recorded(unfrag)["ooms"][-1]
    print(f"\n{job} on {version}: stock fails in step {oom['step']}: {oom['verdict']}")
    assert oom["step"] == steps_done(observed) + 1
    assert oom["site"].endswith(site_of(job, "loss = model("))
    assert oom["needed"] < device["capacity"]
    assert any(fix["change"].startswith("unfrag run") for fix in oom["fixes"])
    unsettled = job in DIE_EARLY and oom["summary"].startswith("fragmentation stopped this step")
    assert oom["verdict"] == "fragmentation" or unsettled, observed.stderr
    assert oom["summary"] in " ".join(observed.stderr.split())


@pytest.mark.check_all
@pytest.mark.parametrize("job", ["gpt2", "bart_prefix", "masked"])
def test_pytorch_alone_on_that_device(job):
    device = {"capacity": tight_device(job, pytorch.DEFAULT), "code": None}
    stock = run(job, **device)
    expandable = run(job, env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, **device)
    print(f"\n{job}: {steps_done(stock)} steps, {steps_done(expandable)} with expandable segments")
    assert "torch.OutOfMemoryError" in stock.stderr
    assert steps_done(expandable) == STEPS or "torch.OutOfMemoryError" in expandable.stderr
    assert steps_done(expandable) > steps_done(stock)


def test_a_loss_that_is_kept_is_too_slow_a_leak_for_a_line(unfrag):
    result = run("keeps_loss", unfrag=TIGHT, cwd=unfrag.cwd, capacity=4 * GIB)
    assert "leak at" not in result.stderr
    assert recorded(unfrag)["leaks"] == []


@pytest.mark.parametrize("mode", [[], ["--observe"]], ids=["replace", "observe"])
def test_a_loss_that_keeps_its_graph_runs_out_as_a_leak(unfrag, mode):
    flags = [*mode, "--record", "run.db"]
    result = run("keeps_loss", "--validate", unfrag=flags, cwd=unfrag.cwd, capacity="5G", code=1)
    site = site_of("keeps_loss", "model(held_out")
    assert "VERDICT  leak" in result.stderr
    assert site in result.stderr.partition("VERDICT")[2]
    oom = recorded(unfrag)["ooms"][-1]
    assert oom["verdict"] == "leak"
    assert oom["leaks"][0]["site"].endswith(site)


@pytest.mark.check_all
def test_a_job_that_is_too_large_finishes_under_spill_and_reports_its_peak(unfrag):
    peak = peak_live("gpt2", pytorch.DEFAULT)
    device = {"capacity": int(0.7 * peak), "cwd": unfrag.cwd}
    failed = run("gpt2", unfrag=["--no-record"], code=1, **device)
    assert "VERDICT  too large" in failed.stderr

    result = run("gpt2", unfrag=["--record", "run.db", "--spill", "16GiB"], **device)
    assert steps_done(result) == STEPS
    assert "SPILLED" in result.stderr
    said = float(re.search(r"30 steps, peak ([\d.]+) GiB", result.stderr)[1]) * GIB
    reported = recorded(unfrag)["peak_live"]
    print(f"\nunder --spill: {reported} bytes, against {peak}")
    assert (said, reported) == pytest.approx((peak, peak), rel=0.01)


def test_the_rank_that_runs_out_is_named(unfrag):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = pytorch.run(
        [*torchrun, f"--master-port={port}", JOBS / "two_ranks.py"],
        unfrag=["--record", "runs", "--headroom", "0"],
        env={"GLOO_SOCKET_IFNAME": "lo"},
        cwd=unfrag.cwd,
        code=1,
        devices=2,
        capacity=256 * MIB,
    )
    assert re.search("unfrag: rank 1: out of memory on GPU 1.*, step 6", result.stderr), (
        result.stderr
    )
    assert "unfrag: rank 0: out of memory" not in result.stderr
    assert len(list((unfrag.cwd / "runs").glob("*-rank[01].db"))) == 2
    report = unfrag.json("report", "runs")
    assert (report["singled_out"]["rank"], report["singled_out"]["reason"]) == (1, "out_of_memory")
    assert [rank["ran_out"] for rank in report["ranks"]] == [False, True]
    assert "rank 1 ran out of memory, in step 6" in unfrag("report", "runs").stdout
