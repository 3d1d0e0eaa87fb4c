"""Inputs for the timeline's tests, and the figures that SQL gives for them."""

import sqlite3
import subprocess
from contextlib import closing

from programs import LOAD, Program, at, forward, stack
from snapshots import MIB, column, query

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;<!--]]>"


def failing_job(path):
    """Five steps, each of which leaves a small block in a large segment; then an OOM."""
    program = Program()
    for step in range(5):
        program.step((4 + step) * MIB)
        program.alloc(2 * MIB, at(31), segment_size=20 * MIB)
    program.forward(9 * MIB, layers=2)
    program.fail(30 * MIB, forward(8))
    return program.save(path)


def hostile_job(path):
    """Its leak, and so its verdict, lies in a function and a file whose names are markup."""
    program = Program()
    frames = stack((f"f{HOSTILE}\x1b[2J", f"<b>{HOSTILE.replace('/', '')}.py", 7))
    for _ in range(8):
        program.step(MIB)
        program.alloc(100 * MIB, frames)
    program.fail(100 * MIB, frames)
    return program.save(path)


def spilling_job(root, build, path, card_mib=20):
    """Three steps of five blocks of 6 MiB."""
    probe, link = path.with_name(".probe"), [f"-L{build}", "-lunfrag", f"-Wl,-rpath,{build}"]
    source = root / "tests/e2e/spill_probe.c"
    subprocess.run(["cc", "-g", f"-I{root}/include", source, *link, "-o", probe], check=True)
    subprocess.run([probe, path, str(card_mib)], check=True)
    return path


def idle_recording(unfrag):
    """Of a heap that was opened and never used."""
    unfrag("import", failing_job(unfrag.cwd / "idle.pickle"), "-o", "idle.db")
    with closing(sqlite3.connect(unfrag.cwd / "idle.db")) as database:
        database.executescript("DELETE FROM event_rows; DELETE FROM oom_facts")
    return unfrag.cwd / "idle.db"


def stitching_rows(steps=4):
    """Each step frees every other block, and asks for one that no hole can hold."""
    for step in range(steps):
        first = 100 * step
        yield from (("alloc", first + i, 40 * MIB + 512 * i, 0) for i in range(10))
        yield from (("free", first + i, "", "") for i in range(0, 10, 2))
        yield "alloc", first + 10, (150 + step) * MIB + 7, 0
        if step + 1 < steps:
            yield from (("free", first + i, "", "") for i in (1, 3, 5, 7, 9, 10))
        yield "step", "", "", ""


def moments(recording):
    """For each of the page's events, from 0, the `seq` after which the state is that event's."""
    (prologue,) = column(recording, "SELECT prologue FROM recording")
    sql = "SELECT seq FROM events WHERE seq > ? AND kind IN ('alloc', 'free', 'step', 'oom')"
    return [prologue, *column(recording, f"{sql} ORDER BY seq", prologue)]


LIVE = "FROM blocks WHERE alloc_seq <= ?1 AND coalesce(free_seq > ?1, 1)"


def totals(recording, seq):
    """Live and reserved bytes."""
    reserved = "SELECT coalesce(sum(reserved_change), 0) FROM pages WHERE seq <= ?1"
    return query(recording, f"SELECT coalesce(sum(size), 0), ({reserved}) {LIVE}", seq)[0]


def labelled_job(unfrag, name, *blocks):
    """A recording of live blocks, each given as its MiB, frames, tag and scope."""
    program = Program(layers=0)
    for mib, frames, *_ in blocks:
        program.alloc(mib * MIB, frames)
    unfrag("import", program.save(unfrag.cwd / f"{name}.pickle"), "-o", name)
    with closing(sqlite3.connect(unfrag.cwd / name)) as database, database:
        rows = database.execute("SELECT seq, context_id FROM event_rows WHERE kind = 1").fetchall()
        for (seq, context), (_, _, *labels) in zip(sorted(rows), blocks, strict=True):
            label = "INSERT INTO labels (text) VALUES (?)"
            ids = [text and database.execute(label, [text]).lastrowid for text in labels]
            copy = "SELECT NULL, device_id, stream, pool, stack_id, ?, ? FROM contexts WHERE id = ?"
            added = database.execute(f"INSERT INTO contexts {copy}", [*ids, context]).lastrowid
            database.execute("UPDATE event_rows SET context_id = ? WHERE seq = ?", [added, seq])
    return unfrag.cwd / name


def layered_job(unfrag, name="layers.db", layers=3, head="head"):
    parts = {"mlp.up": 20, "mlp.down": 10, "attn.qkv": 8}
    return labelled_job(
        unfrag,
        name,
        (50, LOAD, None, None),
        *(
            (mib, forward(8), None, f"model.layers.{layer}.{part}")
            for layer in range(layers)
            for part, mib in parts.items()
        ),
        (4, forward(8), "gradients", "model.layers.0.mlp.up"),
        (2 * layers, forward(9), None, head),
    )
