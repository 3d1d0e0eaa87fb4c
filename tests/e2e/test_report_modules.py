"""Holders by module, the lines beneath a line that holds everything, and roles."""

import re

import pytest

from programs import HOME, LOAD, SCRIPT, TORCH, Program, at, forward, stack
from snapshots import MIB
from timelines import HOSTILE, labelled_job, layered_job

PACKAGES = f"{HOME}/.venv/lib/python3.12/site-packages"
LLAMA = f"{PACKAGES}/transformers/models/llama/modeling_llama.py"


def moment(unfrag, path):
    return unfrag.json("report", path)["devices"][0]["at"]


def test_holders_group_by_module_with_the_layers_folded(unfrag):
    path = layered_job(unfrag)
    rows = moment(unfrag, path)["modules"]
    assert [(it["module"], it["role"], it["bytes"] // MIB, it["blocks"]) for it in rows] == [
        ("model.layers.*.mlp", "activations", 90, 6),
        ("model.layers.*.attn", "activations", 24, 3),
        ("head", "activations", 6, 1),
        ("model.layers.*.mlp", "gradients", 4, 1),
    ]
    text = unfrag("report", path).stdout
    assert re.search(r"\nModules .*\n  model\.layers\.\*\.mlp +90.0 MiB +6  activations\n", text)


def test_diff_compares_modules(unfrag, tmp_path):
    paths = layered_job(unfrag, "3.db", 3), layered_job(unfrag, "5.db", 5)
    (found,) = unfrag.json("diff", *paths)["devices"]
    assert [
        (it["module"], it["change"] // MIB, it["blocks_change"]) for it in found["modules"]
    ] == [
        ("model.layers.*.mlp", 60, 4),
        ("model.layers.*.attn", 16, 2),
        ("head", 4, 0),
    ]
    assert "Modules that shrank" in unfrag("diff", *paths[::-1]).stdout
    snapshot = Program().save(tmp_path / "s.pickle")
    assert unfrag.json("diff", snapshot, paths[0])["devices"][0]["modules"] == []


def test_a_modules_name_stays_text(unfrag):
    name = "é\x1b[2J\r\u202e|<b>`"
    paths = layered_job(unfrag, "a.db", 1, name), layered_job(unfrag, "b.db", 2, name)
    for words in ["report", paths[0]], ["diff", *paths]:
        for form in [], ["--markdown"], ["--json"]:
            text = unfrag(*words, *form).stdout
            assert "<b>" in text
            assert not re.search(r"[\x00-\x09\x0b-\x1f\u202e]|\\u00", text)
        for table in re.findall(r"(?:^\|.*\n)+", unfrag(*words, "--markdown").stdout, re.MULTILINE):
            assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
    trace = unfrag("timeline", layered_job(unfrag, head=HOSTILE), "--format=csv", "-o", "-").stdout
    assert re.fullmatch(r"[a-z0-9,\n]+", trace)


def under_trainer(line):
    linear = ("forward", f"{TORCH}/nn/modules/linear.py", 125)
    trainer = ("train", f"{PACKAGES}/transformers/trainer.py", 2000)
    return stack(linear, ("forward", LLAMA, line), trainer) + at(25)


@pytest.mark.parametrize(("elsewhere", "is_opened"), [(39, True), (41, False)])
def test_a_line_that_holds_most_is_opened_into_the_librarys(unfrag, tmp_path, elsewhere, is_opened):
    program = Program(layers=1, weight=500 * MIB)
    for line, mib in (150, 10), (150, 20), (70, 10):
        program.alloc(mib * MIB, under_trainer(line))
    program.alloc(elsewhere * MIB, forward(8))
    path = program.save(tmp_path / "s.pickle")
    opened, text = moment(unfrag, path)["opened"], unfrag("report", path).stdout
    assert (opened is not None) == ("Beneath" in text) == is_opened
    if is_opened:
        assert opened["site"] == f"{SCRIPT}:25"
        rows = [(it["site"], it["bytes"] // MIB, it["blocks"]) for it in opened["holders"]]
        assert rows == [(f"{LLAMA}:150", 30, 2), (f"{LLAMA}:70", 10, 1)]
        assert re.search(r"Beneath .*train.py:25 .*\n .*modeling_llama.py:150 +forward", text)


NODE = stack(("MmBackward0", "<autograd>", 0)) + forward(8)
ROLES = [
    (
        stack(("update", f"{PACKAGES}/transformers/cache_utils.py", 1)) + forward(8),
        None,
        "kv_cache",
    ),
    (stack(("get_peft_model", f"{PACKAGES}/peft/mapping_func.py", 1)) + at(3), None, "parameters"),
    (LOAD, "mine", "mine"),
    (stack(("foreach_reduce", f"{TORCH}/distributed/fsdp/a.py", 1)), None, "gradients"),
    (NODE, None, "gradients"),
    (NODE, "gradients", "gradients"),
    (NODE, "backward", "backward"),
    (stack(("step", f"{TORCH}/optim/adam.py", 1)) + NODE, "backward", "optimizer"),
    (
        stack(("foreach_reduce", f"{TORCH}/distributed/fsdp/a.py", 1)) + NODE,
        "backward",
        "gradients",
    ),
]


def test_roles(unfrag):
    blocks = [(1 << i, frames, tag, None) for i, (frames, tag, _) in enumerate(ROLES)]
    expected = {}
    for (mib, *_), (*_, role) in zip(blocks, ROLES, strict=True):
        expected[role] = expected.get(role, 0) + mib * MIB
    roles = moment(unfrag, labelled_job(unfrag, "roles.db", *blocks))["roles"]
    assert {it["role"]: it["bytes"] for it in roles} == expected
