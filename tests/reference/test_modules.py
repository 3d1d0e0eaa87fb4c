"""Under PyTorch each block has its module's path and its true role, in the backward pass too."""

import json
from pathlib import Path

import pytest

import pytorch
from snapshots import column, query
from timelines import HOSTILE, LIVE

SCRIPT = Path(__file__).parent / "adapter/modules.py"
ROW = 4 * 256  # bytes of a layer's input


class Run:
    def __init__(self, recording, printed):
        self.recording = recording
        self.facts, self.gradients = printed["facts"], printed["gradients"]

    def scopes(self, size):
        return column(self.recording, "SELECT scope FROM blocks WHERE size = ? ORDER BY id", size)


@pytest.fixture(
    scope="module",
    params=[
        *((version, []) for version in pytorch.VERSIONS),
        (pytorch.VERSIONS[-1], ["--observe"]),
    ],
    ids=lambda param: "".join([param[0], *param[1]]),
)
def run(request, tmp_path_factory):
    version, flags = request.param
    recording = tmp_path_factory.mktemp("modules") / "run.db"
    words = [HOSTILE, *([] if flags else ["compile"])]
    result = pytorch.run(SCRIPT, *words, version=version, unfrag=["--record", recording, *flags])
    assert "unfrag: warning" not in result.stderr
    return Run(recording, json.loads(result.stdout))


WHOLE = ["encoder.left", "encoder.right", "decoder.left", "decoder.right"]
NAMES = {
    "a part that runs alone": (1001, ["left", "right"]),
    "then the whole": (1002, WHOLE),
    "then the part again": (1003, WHOLE[2:]),
    "a deep copy": (1004, WHOLE),
    "wrappers": (1005, ["first.left", "first.right", "second"]),
    "an adapter put in later": (
        1006,
        ["encoder.adapter", "encoder.base.left", "encoder.base.right", *WHOLE[2:]],
    ),
    "a bare Sequential": (1007, ["Sequential.0"]),
    "forward() called by name": (1008, ["first", "second"]),
    "odd names": (1009, [HOSTILE, "é\\udcff"]),
    "another thread": (1010, ["left", "right"]),
    "a module of no model": (1011, ["Probe", "Forgetful"] * 3),
}


@pytest.mark.parametrize("case", NAMES)
def test_a_block_has_its_modules_path(run, case):
    size, scopes = NAMES[case]
    assert run.scopes(size) == scopes


def test_a_new_model_is_not_taken_for_a_dead_one(run):
    assert [run.scopes(1100 + i) for i in range(20)] == [[f"run{i}"] for i in range(20)]


def test_the_program_is_not_changed(run):
    assert len(run.facts) >= 3
    assert [fact for fact, holds in run.facts.items() if not holds] == []


def test_gradients_are_the_blocks_of_grad_and_have_their_weights_module(run):
    last_input = "SELECT min(alloc_seq) FROM blocks WHERE size = ?"
    (begin,) = column(run.recording, last_input, 13 * ROW)
    sql = f"SELECT address, scope {LIVE} AND tag = 'gradients'"
    owners = {address: name.rpartition(".")[0] for name, address in run.gradients.items()}
    assert dict(query(run.recording, sql, begin)) == owners
    # Added to, they are made no more. A reentrant checkpoint gives its input a .grad.
    later = "SELECT DISTINCT size FROM blocks WHERE tag = 'gradients' AND alloc_seq > ?"
    assert column(run.recording, later, begin) == [13 * ROW]


def test_the_backward_passs_temporaries_have_a_role_and_a_module(run):
    sql = "SELECT scope FROM blocks WHERE tag = 'backward' AND size = ? ORDER BY id"
    assert column(run.recording, sql, 11 * 384 * 4) == [
        f"layers.{layer}.mlp.{part}" for layer in (2, 1, 0) for part in (2, 1)
    ]


def test_a_checkpoints_second_forward_pass_has_its_modules(run):
    sql = """SELECT scope FROM blocks WHERE size = ? AND scope LIKE '%mlp.0'
        AND tag IS NOT 'backward' AND tag IS NOT 'gradients' ORDER BY id"""
    layers = [f"layers.{layer}.mlp.0" for layer in (0, 1, 2, 2, 1)]
    assert column(run.recording, sql, 11 * 384 * 4) == layers


def test_sql_folds_the_layers(run):
    sql = "SELECT DISTINCT module FROM blocks WHERE scope LIKE 'layers.%' ORDER BY 1"
    assert column(run.recording, sql) == ["layers.*", "layers.*.mlp", "layers.*.norm"]
