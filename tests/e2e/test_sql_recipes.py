"""Every recipe of docs/reference/sql.md, on a job whose answers are known."""

import re
from pathlib import Path

import pytest

from programs import MODEL, SCRIPT, TORCH
from snapshots import MIB, query
from timelines import failing_job

PAGE = (Path(__file__).resolve().parents[2] / "docs/reference/sql.md").read_text()
RECIPES = dict(re.findall(r"^## (.*?)\n.*?^```sql\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))

# The job has 32 MiB of weights, as much of gradients, twice as much of Adam's state from the end of
# its first step, and 2 MiB more after each. Step n's activations are 10 blocks of 3 + n MiB.
STEP_PEAKS = {n: 96 + 2 * (n - 1) + 10 * (3 + n) for n in range(2, 6)}
ANSWERS = {
    "The peak of live bytes": (lambda rows: (rows[0][1], rows[0][3]), (184 * MIB, 5)),
    "The peak of each step": (
        lambda rows: {step: peak // MIB for _, step, peak in rows if step in STEP_PEAKS},
        STEP_PEAKS,
    ),
    "Reserved bytes through the run": (lambda rows: rows[-1][3], (96 + 100 + 45) * MIB),
    "Each OOM": (list, [(0, 6, 30 * MIB, 151 * MIB, 90 * MIB, 0)]),
    "Your lines that held memory at the last OOM": (
        set,
        {
            (SCRIPT, 23, 8, 64 * MIB),
            (SCRIPT, 10, 4, 32 * MIB),
            (SCRIPT, 31, 5, 10 * MIB),
            (MODEL, 5, 1, 9 * MIB),
            (MODEL, 8, 2, 18 * MIB),
            (MODEL, 9, 2, 18 * MIB),
        },
    ),
    "Tags and scopes at the last OOM": (list, [(None, None, 151 * MIB)]),
    "Modules at the last OOM": (lambda rows: [row[::3] for row in rows], [(None, 151 * MIB)]),
    "Lines that leak": (list, [(SCRIPT, 31, 5, 10 * MIB)]),
    "The stack of the largest block": (
        lambda rows: (rows[0], rows[-1]),
        (("forward", f"{TORCH}/nn/modules/linear.py", 125), ("main", SCRIPT, 20)),
    ),
    "All that a function allocates": (list, [(5 * 13 + 7, (13 * 30 + 7 * 9) * MIB, 9 * MIB)]),
    "Steps that called the driver": (lambda rows: rows[2], (0, 3, 35, 20 * MIB, 0)),
    "Bytes by stream": (list, [(0, 0, 109, (96 + 160 + 10 + 453) * MIB)]),
}


@pytest.fixture(scope="module")
def recording(module_unfrag):
    module_unfrag("import", failing_job(module_unfrag.cwd / "job.pickle"), "-o", "job.db")
    return module_unfrag.cwd / "job.db"


@pytest.mark.parametrize("title", sorted(RECIPES.keys() | ANSWERS.keys()))
def test_recipe(recording, title):
    pick, expected = ANSWERS[title]
    assert pick(query(recording, RECIPES[title])) == expected
