"""Reports and charts of a job that is still running."""

import fcntl
import os
import pty
import struct
import subprocess
import termios

import pytest

from long_jobs import NFS, SMALLEST_LIMIT, mount, record, running, start, wait_for

HOME = "\x1b[H"


def has_steps(unfrag, env=None):
    return any(device["steps"] for device in unfrag.json("report", "run.db", env=env)["devices"])


@pytest.mark.parametrize(
    ("writer", "reader"), [({}, {}), ({"type": NFS}, {"type": NFS, "locks": "local"})]
)
def test_a_running_job_is_told_from_a_killed_one(unfrag, build, tmp_path, writer, reader):
    env = mount(build, **reader)
    with start(build, tmp_path / "run.db", SMALLEST_LIMIT, 0, env=mount(build, **writer)) as job:
        wait_for(lambda: (tmp_path / "run.db-wal").exists() and has_steps(unfrag, env), job)
        is_running = unfrag.json("report", "run.db", env=env)["running"]
        text = unfrag("report", "run.db", "--at", "now", env=env).stdout
        job.kill()
    assert is_running
    assert " now, step " in text.splitlines()[0]
    assert "The job is still running" in text.splitlines()[1]
    assert "cut short" not in text

    killed = unfrag.json("report", "run.db", "--at", "now", env=env)
    assert (killed["running"], killed["cut_short"]) == (False, True)
    assert killed == unfrag.json("report", "run.db", "--at", "end", env=env)


def test_a_folder_of_running_ranks_has_none_that_was_cut_short(unfrag, build, tmp_path):
    with running(build, tmp_path / "run.db", SMALLEST_LIMIT) as job:
        wait_for(lambda: has_steps(unfrag), job)
        assert record(build, tmp_path / "done.db", SMALLEST_LIMIT, 3) == (0, "")
        ranks = unfrag.json("report", ".")["ranks"]
        assert "never closed" not in unfrag("report", ".").stdout
    assert {rank["file"]: rank["running"] for rank in ranks} == {"run.db": True, "done.db": False}


def test_follow_redraws_within_the_screen_until_the_job_ends(unfrag, build, tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    screen = ""
    with running(build, tmp_path / "run.db", SMALLEST_LIMIT) as job:
        wait_for(lambda: has_steps(unfrag), job)
        command = [build / "unfrag", "timeline", tmp_path / "run.db", "--follow"]
        follower = subprocess.Popen(command, stdout=theirs, env={"TERM": "xterm", "NO_COLOR": "1"})
        os.close(theirs)
        while screen.count(HOME) < 2:
            screen += os.read(ours, 1 << 16).decode()
    with pytest.raises(OSError, match="Input/output"):
        while True:
            screen += os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert follower.wait() == 0
    *live, last = screen.split(HOME)[1:]
    assert len(live) >= 2 and all("still running" in frame for frame in live)
    assert "still running" not in last and "^ peak" in last
    assert all(frame.count("\n") < 24 for frame in [*live, last])


def test_follow_draws_a_finished_run_once(unfrag, build, tmp_path):
    assert record(build, tmp_path / "run.db", SMALLEST_LIMIT, 3) == (0, "")
    chart = unfrag("timeline", "run.db", "--format", "text").stdout
    assert unfrag("timeline", "run.db", "--follow").stdout == chart + "\n"
    for flags in (["-o", "x.txt"], ["--format", "svg"]):
        assert "--follow" in unfrag("timeline", "run.db", "--follow", *flags, code=2).stderr
