"""What a plan of a large script costs, and how far plans are from real GPUs.

usage: plan.py UNFRAG [WORD]      only the jobs whose command has that word

The jobs with a real GPU's figures are other people's, and lie beside the checkout.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pytorch

HERE = Path(__file__).resolve().parent
JOBS = HERE.parents[2] / "shared/plan/jobs"

VERSION = "2.11"

# The card or the memory, the job, and the real GPU's live and reserved bytes: at the peak, or where
# it ran out.
REAL = [
    ("A100-80GB", "cross_entropy.py", 1_048_584_196, 1_050_673_152),
    ("A100-80GB", "cross_entropy.py liger", 262_163_464, 264_241_152),
    ("A100-80GB", "cs336_medium.py infer 128", 1_736_962_048, 1_763_704_832),
    ("A100-80GB", "cs336_medium.py infer 256", 1_793_775_616, 1_864_368_128),
    ("A100-80GB", "cs336_medium.py infer 512 bf16", 1_949_343_744, 1_981_808_640),
    ("A100-80GB", "cs336_medium.py infer 1024", 2_877_435_904, 3_204_448_256),
    ("A100-80GB", "cs336_medium.py train 128", 7_013_335_044, 7_235_174_400),
    ("A100-80GB", "cs336_medium.py train 256", 9_103_544_320, 9_265_217_536),
    ("A100-80GB", "cs336_medium.py train 512 bf16", 12_426_629_128, 12_660_506_624),
    ("A100-80GB", "cs336_medium.py train 1024 bf16", 24_207_167_496, 25_178_406_912),
    ("A100-80GB", "gpt_bf16_compiled.py 8 50257", None, 6_335_496_192),
    ("A100-80GB", "gpt_bf16_compiled.py 8 50304 compile", None, 6_325_010_432),
    ("A100-80GB", "gpt_bf16_compiled.py 32 50304 compile", None, 24_167_579_648),
    ("T4", "t4_models.py gpt2 4", 2_705_153_536, 3_042_967_552),
    ("T4", "t4_models.py gpt2 8", 5_736_883_712, 6_092_226_560),
    ("T4", "t4_models.py bert 8", 3_185_408_000, 3_491_758_080),
    ("T4", "t4_models.py resnet50 32", 1_839_903_232, 2_000_683_008),
    (41_102_213_120, "llama8b_fsdp_oom.py cudnn", 36_227_688_704, 37_073_453_056),
    (12_382_765_056, "qwen7b_load_oom.py", 12_176_232_284, 12_286_825_595),
]
CAPABILITIES = {"T4": 75, "A100-80GB": 80, "H100": 90}

# The T4's live bytes are PyTorch's count of allocated ones, which includes its rounding.
RUN_AND_TELL = """
import runpy, sys, torch
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
print("allocated", torch.cuda.max_memory_allocated())
"""


def plan(unfrag, flags, *command):
    settings = {"UNFRAG_CACHE": str(pytorch.BUILD / "native-cache"), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [
                unfrag,
                "plan",
                "--json",
                "--time=900",
                *flags.split(),
                pytorch.python(VERSION),
                *command,
            ],
            cwd=folder,
            env={**os.environ, **settings},
            capture_output=True,
            text=True,
            check=False,
        )
    if result.returncode not in (0, 3):
        sys.exit(result.stderr)
    return {**json.loads(result.stdout), "said": result.stderr}


def tracked(card, *command):
    """The peak by PyTorch's own estimator, or None if the job does not run under it."""
    with tempfile.TemporaryDirectory() as folder:
        result = pytorch.run(
            HERE / "memtracker.py",
            *command,
            version=VERSION,
            cwd=folder,
            code=None,
            no_bytes=True,
            capacity="80G",
            capability=CAPABILITIES[card],
        )
    return None if result.returncode else int(result.stdout.rpartition("tracked ")[2])


def error(ours, real):
    if not real:
        return ""
    return f"{ours / real - 1:+.2%}" if ours else "fails"


def compare(unfrag, card, job, live, reserved):
    name, *arguments = job.split()
    command = JOBS / name, *arguments
    flags = f"--card={card}" if card in CAPABILITIES else f"--memory={card}"
    answer = plan(unfrag, flags, "-c", RUN_AND_TELL, *command)
    if card == "T4":
        answer["peak_live"] = int(answer["said"].rpartition("allocated ")[2].split()[0])
    ours = answer["oom"] or {"live": answer["peak_live"], "reserved": answer["peak_reserved"]}
    cells = [job, error(ours["live"], live), error(ours["reserved"], reserved)]
    if answer["oom"]:
        cells += ["", "", str(ours["request"])]
    else:
        peer = tracked(card, *command)
        cells += [error(peer, live), error(peer, reserved), ""]
    print(f"| {' | '.join(cells)} |", flush=True)


def main(unfrag, word=""):
    unfrag = Path(unfrag).resolve()
    if word in "lora":
        plan(unfrag, "", "-c", "import torch; torch.ones(1).cuda()")  # compiles the adapter
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        answer = plan(unfrag, "", HERE / "plan_lora_job.py")
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"Llama-3-8B with LoRA: {sum(used[:2]) - sum(before[:2]):.0f} s of CPU and "
            f"{used.ru_maxrss / (1 << 20):.2f} GiB of RAM, for a peak of "
            f"{answer['peak_live'] / (1 << 30):.2f} GiB\n{answer['saw']}\n"
        )
    if not JOBS.is_dir():
        print("skipped: the real GPUs' jobs are absent")
        return
    print("| Job | Live | Reserved | MemTracker, live | MemTracker, reserved | Failed request |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in REAL:
        if word in case[1]:
            compare(unfrag, *case)


if __name__ == "__main__":
    main(*sys.argv[1:])
