"""The cause that a report names for a PyTorch job, and whether its top fix works when pasted.

With ALL=1, -s prints the table of docs/reference/benchmarks.md.
"""

import importlib.util
import os
import re
import textwrap

import pytest
from cause_cases import INNOCENT, OTHERS, OWN, SHARED, own

import pytorch
from cause_jobs import launch, launch_fixed

EVERY = {**OWN, **OTHERS}
# Each job takes over a second, so only these run without ALL=1.
QUICK = {
    "summed_validation_loss",
    "predictions_in_a_list",
    "replaced_optimizer",
    "first_model_in_a_variable",
    "parents_and_children",
    "saved_exception",
    "one_long_sample",
    "deep_first_pass",
    "teacher_and_average",
}
# One of each kind, for the other ways to run.
FEW = (
    "summed_validation_loss",
    "hook_that_keeps",
    "resumed_from_a_checkpoint",
    "first_model_in_a_variable",
    "parents_and_children",
    "saved_exception",
    "one_long_sample",
    "causal_loss",
    "many_prompts",
    "adam_in_groups",
    "deep_first_pass",
    "too_large_to_move",
)
# Its estimate counts a step's graph twice, which is much of so small a job.
ROUGH = {"state_of_a_recurrent_net"}


def obstacle(job):
    if job.script.is_relative_to(SHARED) and not SHARED.is_dir():
        return "../shared is absent"
    missing = [it for it in job.needs if not importlib.util.find_spec(it)]
    return missing and f"it needs {' and '.join(missing)} on PYTHONPATH"


def cases(jobs):
    def marks(name):
        why_not = obstacle(jobs[name])
        skip = pytest.mark.skipif(bool(why_not), reason=why_not or "")
        return [skip] if name in QUICK else [skip, pytest.mark.check_all]

    return [pytest.param(name, marks=marks(name)) for name in jobs]


def chosen(jobs):
    wanted = jobs if os.environ.get("ALL") else QUICK
    return {name: job for name, job in jobs.items() if name in wanted and not obstacle(job)}


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    jobs = {**chosen({**EVERY, **INNOCENT}), **dict([own("nothing_changes")])}
    return launch(tmp_path_factory.mktemp("failed"), jobs)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory, failed):
    runs = launch_fixed(tmp_path_factory.mktemp("fixed"), chosen(EVERY), failed)
    for name, run in runs.items():
        fix = failed[name].fix
        estimate = f"{fix['peak_live'] / run.peak:.2f}" if fix["peak_live"] else "none"
        print(f"| `{name}` | `{failed[name].cause['kind']}` | {fix['change']} | {estimate} |")
    return runs


def check_cause(job, run):
    assert run.cause.get("kind") == job.kind, run.output
    assert job.held_by in (..., run.cause["held_by"]), run.output
    assert "will not be named" not in run.output


def check_fix(name, failed, fixed):
    # Some scripts catch an OOM by design, and a notebook goes on after one.
    is_meant = EVERY[name].kind == "traceback" or name == "after_many_caught_ooms"
    assert fixed.status == 0 and (is_meant or not fixed.oom), fixed.output
    if estimate := failed.fix["peak_live"]:
        assert name in ROUGH or estimate / fixed.peak == pytest.approx(1, abs=0.15), failed.output
    else:
        assert failed.oom["needed_is"] == "lower_bound" or failed.oom["phase"] == "generation"


@pytest.mark.parametrize("name", cases(EVERY))
def test_the_cause_is_named_live_and_from_the_recording(failed, name):
    run = failed[name]
    check_cause(EVERY[name], run)
    for text in (run.output, run.report()):
        assert run.cause["summary"] in " ".join(text.split())


@pytest.mark.parametrize("name", cases(EVERY))
def test_the_top_fix_finishes_near_its_estimate(failed, fixed, name):
    check_fix(name, failed[name], fixed[name])


@pytest.mark.parametrize("name", cases(INNOCENT))
def test_what_is_in_use_is_no_mistake(failed, name):
    assert failed[name].oom
    assert failed[name].cause.get("kind") in (None, "activations", "outlier_batch")


@pytest.mark.check_all
@pytest.mark.parametrize("observe", [False, True])
def test_each_pytorch_gives_the_same_observed_or_not(tmp_path, version, observe):
    jobs = {name: OWN[name] for name in FEW}
    settings = {"version": version, "options": {"observe": observe}}
    failed = launch(tmp_path / "failed", jobs, **settings)
    for name, job in jobs.items():
        check_cause(job, failed[name])
    if not observe:
        for name, run in launch_fixed(tmp_path / "fixed", jobs, failed, **settings).items():
            check_fix(name, failed[name], run)


@pytest.mark.check_all
@pytest.mark.parametrize("options", [None, {"spill": 4 << 30}], ids=["snapshot", "spill"])
def test_stacks_alone_give_a_cause_or_none(tmp_path, options):
    shown = (
        "validation_of_a_language_model",
        "resumed_from_a_checkpoint",
        "trainer_gathers_logits",
    )
    shown += ("one_long_sample", "many_prompts", "adam_in_groups", "deep_first_pass")
    shown += () if options else ("retry_by_halves", "causal_loss")
    hidden = ("replaced_optimizer", "first_model_in_a_variable", "parents_and_children")
    runs = launch(tmp_path, {name: OWN[name] for name in shown + hidden}, options)
    kinds = {name: run.cause.get("kind") for name, run in runs.items()}
    assert kinds == {**{name: OWN[name].kind for name in shown}, **dict.fromkeys(hidden)}


@pytest.mark.check_all
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("many_prompts", "the cache in host memory"),
        ("resumed_from_a_checkpoint", "let go of the checkpoint"),
        ("blocks_of_many_sizes", "gradient checkpointing"),
        ("blocks_of_many_sizes", "mixed precision"),
    ],
)
def test_a_further_fix_finishes(tmp_path, name, change):
    jobs = dict([own(name)])
    failed = launch(tmp_path / "failed", jobs)
    (failed[name].fix,) = (it for it in failed[name].oom["fixes"] if it["change"] == change)
    fixed = launch_fixed(tmp_path / "fixed", jobs, failed)[name]
    assert fixed.status == 0, fixed.output


@pytest.mark.check_all
def test_the_loss_in_chunks_is_the_same_loss(failed):
    script = f"""
import torch, transformers
torch.manual_seed(0)
sizes = dict(hidden_size=32, intermediate_size=32, num_attention_heads=2, vocab_size=50)
config = transformers.LlamaConfig(num_hidden_layers=1, **sizes)
language_model = transformers.LlamaForCausalLM(config)
ids = torch.randint(50, (2, 400))
batch = dict(input_ids=ids, attention_mask=(ids > 3).long(), labels=ids.masked_fill(ids < 9, -100))
def results():
    losses = [language_model(**batch, **it).loss for it in ({{}}, dict(num_items_in_batch=7))]
    return *losses, *torch.autograd.grad(sum(losses), list(language_model.parameters()))
usual = results()
{textwrap.dedent(failed["causal_loss"].fix["code"])}
assert language_model(**batch).logits is None and language_model(ids).logits is not None
torch.testing.assert_close(results(), usual, rtol=1e-4, atol=1e-4)
"""
    pytorch.run(script)


@pytest.mark.check_all
def test_no_fix_is_impossible_or_already_on(failed):
    def changes(name):
        oom = failed[name].oom
        return " ".join(fix["change"] for fix in oom["fixes"] + oom["will_not_help"])

    assert "a batch of" not in changes("batch_of_one")
    assert "checkpointing" not in changes("many_prompts") + changes("lora_with_one_long_row")
    assert "fused" not in changes("rmsprop_temporaries")
    assert not re.search("accumulate|checkpointing", changes("own_kv_cache"))


@pytest.mark.check_all
def test_autocast_is_seen_from_inside_an_operation(tmp_path):
    (run,) = launch(tmp_path, dict([own("attention_under_autocast")])).values()
    assert run.cause["kind"] == "activations"
    assert "mixed precision" not in run.report()


def test_a_first_pass_is_projected_from_its_layers(failed):
    oom = failed["deep_first_pass"].oom
    assert (oom["phase"], oom["needed_is"]) == ("forward", "estimate")
    assert re.fullmatch(r"blocks\.[45](\.up|\.down)?", oom["cause"]["module"])
    weights, activations = 8 * 32, 8 * (16 + 64 + 64)
    assert oom["needed"] == pytest.approx((weights + activations) << 20, rel=0.15)


def test_the_report_of_a_mistake_fits_one_screen(failed):
    report = failed["replaced_optimizer"].output.partition("unfrag: out of memory")[2]
    assert len(report.splitlines()) <= 36


def test_an_inspection_changes_nothing_and_shows_no_data(failed):
    run = failed["nothing_changes"]
    assert run.status == 0 and "warning" not in run.output, run.output
    assert {"by_secret", "queue"} <= {row["held_by"] for row in run.oom["variables"]}
    assert b"hunter2" not in (run.folder / "run.db").read_bytes()


@pytest.mark.check_all
@pytest.mark.parametrize(
    ("name", "rank"), [("rank_without_set_device", 1), ("load_without_map_location", 0)]
)
def test_a_rank_on_the_wrong_gpu(tmp_path, name, rank):
    jobs = dict([own(name, "wrong_device")])
    failed = launch(tmp_path / "failed", jobs, rank=rank)
    (fixed,) = launch_fixed(tmp_path / "fixed", jobs, failed, rank=rank).values()
    check_cause(*jobs.values(), *failed.values())
    assert fixed.status == 0, fixed.output


@pytest.mark.check_all
def test_a_rank_that_has_used_gpu_0_says_so_at_exit(tmp_path):
    name, job = own("visits_gpu_0")
    ways = {"tensor": ["1.00 MiB went to"], "context": ["its CUDA context on"], "none": []}
    runs = launch(tmp_path, {way: job._replace(arguments=(name, way)) for way in ways}, rank=1)
    said = {way: re.findall(r"warning: (.*?) GPU 0", run.output) for way, run in runs.items()}
    assert said == ways


@pytest.mark.check_all
def test_an_inspection_adds_no_graph_to_torch_compile(tmp_path):
    (run,) = launch(tmp_path, dict([own("at_a_graph_break")])).values()
    assert run.status == 0 and "unfrag: warning" not in run.output, run.output
    assert run.oom["variables"] and not run.cause
