"""Verdicts on real PyTorch failures whose cause is known by construction. -s prints the table."""

from collections import Counter

import pytest

import failures

pytestmark = pytest.mark.check_all  # the failures take minutes to make

CAUSES = {"too_large", "fragmentation", "single_request", "other_process", "leak"}


@pytest.fixture(scope="module")
def cases():
    made = failures.from_pytorch()
    assert len(made) >= 30
    assert {case["cause"] for case in made} == CAUSES
    return made


def judge(unfrag, case, *flags):
    return unfrag.json("report", case["snapshot"], *flags)["devices"][0]["ooms"][-1]


@pytest.mark.parametrize("card_given", [True, False])
def test_verdicts(unfrag, cases, card_given):
    table, after_a_step = Counter(), []
    for case in cases:
        oom = judge(unfrag, case, *(("--memory", case["card"]) if card_given else ()))
        right = oom["verdict"] == case["cause"]
        assert right or oom["basis"] != "proved", case["name"]
        assert right or case["cause"] not in ("too_large", "leak", "single_request"), case["name"]
        assert sum(oom["breakdown"].values()) == oom["capacity"]
        assert oom["breakdown"]["unplaced"] == 0
        table[case["cause"], oom["verdict"], oom["basis"]] += 1
        if case["completed_steps"]:
            after_a_step.append(right)
    print(*(f"{count:3} {row}" for row, count in sorted(table.items())), sep="\n")
    print(f"after a completed step: {sum(after_a_step)} right of {len(after_a_step)}")
    # A snapshot alone cannot show a process that was on the card from the start.
    assert sum(after_a_step) >= (0.9 if card_given else 0.85) * len(after_a_step)


def test_a_leak_is_traced_to_the_users_line(unfrag, cases):
    script = failures.JOBS.read_text().splitlines()
    for case in (case for case in cases if case["cause"] == "leak"):
        file, _, line = judge(unfrag, case)["leaks"][0]["site"].rpartition(":")
        assert file.endswith(failures.JOBS.name)
        assert "kept.append(output.logits" in script[int(line) - 1]


def test_roles_are_inferred(unfrag, cases):
    for case in (case for case in cases if case["completed_steps"]):
        roles = {role["role"]: role["bytes"] for role in judge(unfrag, case)["roles"]}
        assert roles["optimizer"] >= 1.99 * roles["parameters"] > 0, case["name"]
