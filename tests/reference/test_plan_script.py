"""`unfrag plan COMMAND` with real PyTorch. Each start of it is slow, so each does much."""

import http.server
import json
import os
import struct
import threading
from pathlib import Path

import pytest

import pytorch

MIB = 1 << 20
IDIOMS = Path(__file__).with_name("plan_idioms.py")
QUICK = "small_values threads losses_are_finite guessed_shape guessed_branch loss_scaling "
QUICK += "convolutions nvidia_libraries cuda_graphs checkpoints ranks other_libraries_kernels "
QUICK += "paged_memory many_large_integers loader_that_keeps_its_workers"

# One long batch comes late, in the middle of a step. The evaluation keeps what it computes.
LATE_PEAKS = """
import sys, torch
from torch.utils.data import DataLoader

kept_rows = int(sys.argv[1])
model = torch.nn.Sequential(torch.nn.Linear(512, 4096), torch.nn.Linear(4096, 512)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
rows = [torch.empty(8000 if i == 70 else 100, 512) for i in range(90)]
for epoch in range(2):
    for i, batch in enumerate(DataLoader(rows, batch_size=None)):
        model(batch.cuda()).mean().backward()
        if i % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()
print("training peak", torch.cuda.memory_stats()["requested_bytes.all.peak"])
with torch.no_grad():
    loader = DataLoader([torch.empty(kept_rows, 512)] * 60, batch_size=None)
    kept = [model[0](batch.cuda()) for batch in loader]
print("whole peak", torch.cuda.memory_stats()["requested_bytes.all.peak"])
"""


def run_plan(unfrag, *arguments, version=pytorch.DEFAULT, env=None, code=0):
    environment = {
        "PATH": f"{pytorch.python(version).parent}:{os.environ['PATH']}",
        "UNFRAG_CACHE": pytorch.BUILD / "native-cache",
        "OMP_NUM_THREADS": 1,
        **(env or {}),
    }
    return unfrag("plan", "--unguarded", *arguments, env=environment, code=code)


def plan(unfrag, *arguments, **settings):
    """Gives the answer, and the script's output."""
    result = run_plan(unfrag, "--json", *arguments, **settings)
    return json.loads(result.stdout), result.stderr


def figure(text, label):
    return int(text.partition(label)[2].split()[0])


def check_idioms(output, names):
    assert [name for name in names if f"idiom {name}: ok" not in output] == [], output


def test_idioms(unfrag, version):
    answer, output = plan(unfrag, "python", IDIOMS, *QUICK.split(), version=version)
    check_idioms(output, QUICK.split())
    lines = IDIOMS.read_text().splitlines()
    guesses = [
        (guess["kind"], lines[int(guess["site"].rpartition(":")[2]) - 1].rpartition(" ")[2])
        for guess in answer["depends_on_values"]
    ]
    assert guesses == [("shape", "shape"), ("branch", "branch")]
    assert {"convolution", "rnn"} <= set(answer["saw"]["unknown_workspaces"])
    assert answer["pytorch"].startswith(version)
    assert answer["saw"]["ranks"] == 4


@pytest.mark.check_all
def test_generation_and_compiling(unfrag, version):
    has_triton = any(pytorch.python(version).parents[1].glob("lib/*/site-packages/triton"))
    idioms = ["generation", *["compiled"] * has_triton]
    answer, output = plan(unfrag, "--time=900", "python", IDIOMS, *idioms, version=version)
    check_idioms(output, idioms)
    assert answer["saw"]["generation"]


def test_late_peaks_and_a_card_that_is_too_small(unfrag):
    whole = pytorch.run(LATE_PEAKS, 500, no_bytes=True, capacity="8G", processors=28).stdout
    flags = ("--card=rtx 3060", "--memory=500MiB", "--record=plan.db")
    answer, output = plan(unfrag, *flags, "python", "-c", LATE_PEAKS, 500, code=3)
    assert figure(output, "training peak") == figure(whole, "training peak")
    assert answer["peak_live"] == figure(whole, "whole peak") > figure(whole, "training peak")
    assert sum(answer["peak_by_role"].values()) == answer["peak_live"]
    kept_and_workspaces = pytest.approx(60 * 500 * 4096 * 4, abs=10 * MIB)
    largest = answer["peak_by_module"][0]
    assert (largest["module"], largest["bytes"]) == ("Sequential.*", kept_and_workspaces)
    assert answer["oom"]["site"].startswith("<string>:")

    training, evaluation = answer["saw"]["loaders"]
    assert training["run"] < 20 < training["read"] == training["batches"]
    assert evaluation["run"] == evaluation["batches"]
    assert answer["saw"]["evaluation"]
    assert not answer["fits"]
    assert answer["oom"]["needed"] == answer["peak_live"]
    assert (answer["oom"]["verdict"], answer["oom"]["basis"]) == ("too_large", "proved")
    assert answer["oom"]["cause"]["kind"] in ("outlier_batch", "kept_outputs")
    cards = {card["name"]: card["default"] for card in answer["cards"]}
    assert (cards["RTX-4090"], cards["T4"]) == ("fits", "not_run")
    assert unfrag.json("report", "plan.db")["devices"][0]["peak_live"] == answer["peak_live"]


# It evaluates with autograd on, and needs a little more than 700 MiB.
SUMS_LOSSES = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 4096), torch.nn.Tanh()).cuda().eval()
total = 0
for _ in range(24):
    total += model(torch.empty(2048, 64, device="cuda")).sum()
"""


@pytest.mark.check_all
@pytest.mark.parametrize(("memory", "has_cause"), [("700MiB", True), ("1MiB", False)])
def test_the_report_names_the_card_and_the_cause(unfrag, memory, has_cause):
    command = ("--card=t4", f"--memory={memory}", "python", "-c", SUMS_LOSSES)
    text = run_plan(unfrag, *command, code=3).stdout
    assert "unfrag: out of memory on GPU 0 (T4)" in text
    assert ("VERDICT  too large" in text and "with torch.no_grad():" in text) == has_cause
    assert [it for it in (".db", "unfrag plan", "--memory") if it in text] == []


# It halves its batch until that fits, or gives up. It evaluates with no loader.
CATCHES = """
import os, sys
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
import torch

model = torch.nn.Linear(1024, 1024).cuda()
optimizer, rows = torch.optim.SGD(model.parameters()), 1 << 18
while rows >= int(sys.argv[1]):
    try:
        model(torch.empty(rows, 1024, device="cuda")).sum().backward()
        optimizer.step()
        break
    except torch.OutOfMemoryError:
        rows //= 2
model.eval()(torch.empty(8, 1024, device="cuda"))
"""


@pytest.mark.check_all
@pytest.mark.parametrize(("fewest_rows", "caught"), [(1, 2), (1 << 17, 0)])
def test_a_script_that_catches_its_oom(unfrag, fewest_rows, caught):
    command = ("--memory=1000MiB", "python", "-c", CATCHES, fewest_rows)
    answer, _ = plan(unfrag, *command, code=0 if caught else 3)
    assert (answer["fits"], answer["saw"]["caught_ooms"]) == (bool(caught), caught)
    assert (answer["peak_live"] < 1000 * MIB) == bool(caught)
    assert answer["needs"]["expandable_segments"] > 2048 * MIB
    assert answer["saw"]["evaluation"]


@pytest.mark.check_all
def test_time_with_no_work_on_the_card_does_not_count(unfrag):
    script = (
        "import time, torch; torch.empty(1, device='cuda'); time.sleep(4)\n"
        "torch.empty(1 << 20, device='cuda')"
    )
    answer, _ = plan(unfrag, "--time=3", "python", "-c", script)
    assert (answer["saw"]["time_limit"], answer["peak_live"]) == (False, 4 * MIB)


@pytest.mark.check_all
def test_a_cache_that_grows_without_end_is_given_back(unfrag):
    script = "import torch\nfor i in range(1, 31): torch.empty(i << 28, device='cuda')"
    answer, _ = plan(unfrag, "python", "-c", script)
    assert answer["peak_live"] == 30 << 30 < answer["peak_reserved"] < 80 << 30


@pytest.mark.check_all
def test_an_endless_rank_under_torchrun(unfrag, tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch\ntorch.distributed.init_process_group('nccl')\n"
        "while True: x = torch.empty(1 << 20, device='cuda').sum().item()\n"
    )
    command = ("python", "-m", "torch.distributed.run", "--nproc-per-node=gpu", "job.py")
    answer, _ = plan(unfrag, "--time=2", "--gpus=4", *command)
    assert (answer["saw"]["time_limit"], answer["saw"]["ranks"]) == (True, 4)
    assert answer["peak_live"] // MIB == 4


@pytest.mark.check_all
def test_a_script_that_needs_every_batch(unfrag):
    script = (
        "import torch\nweight = torch.empty(5000, device='cuda')\n"
        "batches = iter(torch.utils.data.DataLoader(range(30)))\n"
        "for _ in range(30): weight * next(batches).cuda()\n"
    )
    answer, output = plan(unfrag, "python", "-c", script)
    assert "running it again, whole" in output
    assert answer["saw"]["loaders"][0]["run"] == 30


@pytest.mark.check_all
def test_the_largest_value(unfrag):
    script = "import torch; torch.empty({} * 100 << 20, dtype=torch.uint8, device='cuda')"
    answer, _ = plan(unfrag, "--memory=1GiB", "--largest=1:64", "python", "-c", script)
    assert (answer["largest"], answer["peak_live"]) == (10, 1000 * MIB)


@pytest.mark.check_all
def test_each_class_of_card_gets_its_own_kernels(unfrag):
    """Before capability 8.0, attention in bf16 makes the whole square of scores."""
    script = (
        "import torch; x = torch.empty(8, 16, 8192, 64, device='cuda', dtype=torch.bfloat16)\n"
        "torch.nn.functional.scaled_dot_product_attention(x, x, x)"
    )
    answer, _ = plan(unfrag, "--all-cards", "python", "-c", script)
    cards = {card["name"]: card["fits"] for card in answer["cards"]}
    assert [cards[name] for name in ("T4", "RTX-3070", "H100", "B200")] == [False, True, True, True]


@pytest.mark.check_all
def test_a_model_from_the_hub_costs_only_its_header(unfrag, tmp_path):
    words, width, sent = 1 << 18, 1024, []
    size = words * width * 4
    config = {"model_type": "gpt2", "vocab_size": words, "n_embd": width, "n_layer": 0}
    tensor = {"dtype": "F32", "shape": [words, width], "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "wte.weight": tensor}).encode()
    header += b" " * (-len(header) % 8)
    files = {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": struct.pack("<Q", len(header)) + header,
    }
    # A mirror may give no sizes, and list files that it lacks.
    siblings = [{"rfilename": name} for name in (*files, "lost.json")]
    about = json.dumps({"id": "a/b", "sha": "c" * 40, "siblings": siblings}).encode()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name, wanted = self.path.rpartition("/")[2], self.headers["Range"]
            if name == "lost.json" or "/resolve/" not in self.path and name != "v2":
                self.send_error(404)
                return
            body = files.get(name, about)[: int(wanted.split("-")[1]) + 1 if wanted else None]
            sent.append((name, bool(wanted)))
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    script = (
        "import resource, transformers\n"
        "transformers.AutoModel.from_pretrained('a/b', revision='v2', dtype='bfloat16').cuda()\n"
        "print('resident', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)"
    )
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": None}
        env = {**hub, "HF_HOME": tmp_path / "hf", "HF_HUB_CACHE": None}
        answer, output = plan(unfrag, "python", "-c", script, env=env)
        server.shutdown()
    assert answer["peak_live"] // MIB == size // 2 // MIB + 2  # and the positions
    assert figure(output, "resident") < size + size // 4
    assert ("model.safetensors", False) not in sent
    assert not list((tmp_path / "hf").rglob("models--*"))
