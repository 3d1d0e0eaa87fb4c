"""Recording and reading on the file systems of clusters."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from long_jobs import NFS, SMALLEST_LIMIT, mount, record, running, start, wait_for

# As any SQLite client opens a file. Seeing no lock, it truncates the shared index.
CLIENT = """
import os, sqlite3, sys
try:
    sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True).execute("SELECT * FROM notes")
except sqlite3.Error:
    pass
os._exit(0)
"""


def steps_in(unfrag, name, env=None):
    devices = unfrag.json("report", name, env=env)["devices"]
    return devices[0]["steps"] if devices else 0


@pytest.mark.parametrize("locks", ["ENOSYS", "ENOLCK"])
@pytest.mark.parametrize("kind", [None, NFS])
def test_recording_and_import_work_where_locks_fail(unfrag, build, tmp_path, locks, kind):
    env = mount(build, locks=locks, type=kind)
    assert record(build, tmp_path / "run.db", SMALLEST_LIMIT, 300, env=env) == (0, "")
    unfrag("import", "run.db", "-o", "copy.db", env=env)
    assert steps_in(unfrag, "copy.db", env) == 300
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.db", "run.db"]
    assert not unfrag.json("report", "run.db")["cut_short"]


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ({}, {}),
        ({}, {"locks": "local"}),
        ({"type": NFS}, {}),
        ({"type": NFS}, {"locks": "local"}),
        ({"locks": "ENOSYS"}, {"locks": "ENOSYS"}),
    ],
)
def test_a_live_recording_is_read_without_harm(unfrag, build, tmp_path, writer, reader):
    with running(build, tmp_path / "run.db", SMALLEST_LIMIT, env=mount(build, **writer)) as job:
        seen = []

        def has_gone_far():
            seen.append(steps_in(unfrag, "run.db", mount(build, **reader)))
            assert (tmp_path / "run.db-wal").exists()
            return len(seen) > 3 and seen[-1] > 400

        wait_for(has_gone_far, job)
    assert seen == sorted(seen)
    assert steps_in(unfrag, "run.db") >= seen[-1]
    assert unfrag.json("report", "run.db")["devices"][0]["omissions"]


def test_a_reader_that_sees_no_lock_writes_to_no_file(unfrag, build, tmp_path):
    """A killed job's files are all that a live one's look like from another machine."""
    with pytest.raises(AssertionError), running(build, tmp_path / "run.db", "none") as job:
        wait_for(lambda: steps_in(unfrag, "run.db"), job)
        job.kill()

    def files():
        return {p.name: (p.stat().st_mtime_ns, p.read_bytes()) for p in tmp_path.iterdir()}

    before = files()
    assert sorted(before) == ["run.db", "run.db-shm", "run.db-wal"]
    assert steps_in(unfrag, "run.db", mount(build, locks="local")) > 0
    assert files() == before


def test_a_job_on_a_network_drive_maps_no_file_that_a_client_could_truncate(build, tmp_path):
    path = tmp_path / "run.db"
    with running(build, path, "none", env=mount(build, type=NFS)) as job:
        for _ in range(3):
            client = [sys.executable, "-c", CLIENT, path]
            subprocess.run(client, env=mount(build, locks="local"), check=True)
        assert str(tmp_path) not in Path(f"/proc/{job.pid}/maps").read_text()


# It closes its connection, which is when SQLite tidies a log away.
TIDY_CLIENT = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=0)
try:
    database.execute(sys.argv[2]).fetchall()
except sqlite3.Error:
    pass
database.close()
"""
QUERIES = [
    "SELECT count(*) FROM events",
    "CREATE INDEX mine ON event_rows (size)",
    "PRAGMA wal_checkpoint(TRUNCATE)",
    "PRAGMA journal_mode = DELETE",
]


def run_clients(build, path):
    for query in QUERIES:
        client = [sys.executable, "-c", TIDY_CLIENT, path, query]
        subprocess.run(client, env=mount(build, locks="local"), check=True)


@pytest.mark.parametrize("writer", [{"type": NFS}, {"locks": "ENOSYS"}])
def test_a_client_that_sees_no_lock_cannot_spoil_a_live_recording(unfrag, build, tmp_path, writer):
    path = tmp_path / "run.db"
    with running(build, path, "none", env=mount(build, **writer)) as job:
        wait_for(lambda: steps_in(unfrag, "run.db"), job)
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        before = [file.read_bytes() for file in (path, tmp_path / "run.db-wal")]
        run_clients(build, path)
        after = [file.read_bytes() for file in tmp_path.glob("run.db*") if file.is_file()]
        job.send_signal(signal.SIGCONT)
    assert sorted(after) == sorted(before)
    assert list(tmp_path.iterdir()) == [path]
    assert not unfrag.json("report", "run.db")["cut_short"]


def test_a_killed_job_on_a_network_drive_can_be_read_and_replaced(unfrag, build, tmp_path):
    path = tmp_path / "run.db"
    with start(build, path, "none", 0, env=mount(build, type=NFS)) as job:
        wait_for(lambda: (tmp_path / "run.db-wal").exists() and steps_in(unfrag, "run.db"), job)
        job.kill()
    with closing(sqlite3.connect(path)) as database:
        (steps,) = database.execute("SELECT count(*) FROM steps").fetchone()
    assert steps == steps_in(unfrag, "run.db") > 0
    unfrag("import", "run.db", "-o", "copy.db")
    unfrag("import", "copy.db", "-o", "run.db", "--force")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["copy.db", "run.db"]
