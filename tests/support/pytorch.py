"""Each tested PyTorch over the stand-in (tests/peer/README.md). It needs `make pytorch`."""

import os
import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / os.environ.get("BUILD", "build")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unfrag"

# Each version's environment, and the major version of CUDA that it was built for.
INSTALLS = {
    "2.6": ("torch-2.6", 12),
    "2.7": ("torch-2.7", 12),
    "2.8": ("torch-2.8", 12),
    "2.10": ("reference", 12),
    "2.11": ("torch-2.11", 13),
    "2.16": ("torch-2.16", 13),
}
ORDERS = {"down": 1, "up": 2, "above": 3}  # of addresses: standin_order
DEFAULT = "2.10"
# Each further one is a download of gigabytes, so it is tested only with ALL=1 or if TORCH names it.
USUAL = "2.8 2.10 2.16" if os.environ.get("ALL") else DEFAULT
VERSIONS = tuple(os.environ.get("TORCH", USUAL).split())


def python(version=DEFAULT):
    return CACHE / INSTALLS[version][0] / "bin/python"


def runtime(version=DEFAULT):
    """The last file that is built of the CUDA runtime under that version."""
    return BUILD / f"peer/cuda{INSTALLS[version][1]}/libnvidia-ml.so.1"


def environment(version=DEFAULT, **standin):
    """For a process that sees stand-in GPUs and no toolkit. `standin` sets STANDIN's fields."""
    settings = {"capability": 80, **standin}
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTORCH_", "UNFRAG_", "CUDA_"))
    }
    path = [folder for folder in os.environ["PATH"].split(":") if "/cuda" not in folder]
    return {
        **inherited,
        "CUDA_HOME": "/nonexistent",
        "HF_HUB_OFFLINE": "1",
        "LD_LIBRARY_PATH": str(runtime(version).parent),
        "LD_PRELOAD": "libcuda.so.1 libnvidia-ml.so.1",  # it cannot hold a path with a space
        "OMP_NUM_THREADS": "1",
        "PATH": ":".join([str(python(version).parent), *path]),
        "STANDIN": ",".join(
            f"{name}={value if isinstance(value, str) else int(value)}"
            for name, value in settings.items()
        ),
        "TORCH_CUDNN_V8_API_DISABLED": "1",
        "UNFRAG_CACHE": str(BUILD / "native-cache"),
    }


def run(
    script, *args, version=DEFAULT, unfrag=None, cwd=None, code=0, env=None, timeout=900, **standin
):
    """Runs source text, a file given as a Path, or a list of arguments for Python.

    With `unfrag`, a list of flags, it runs under `unfrag run`. A None in `env` unsets the variable.
    Checks the exit code, unless `code` is None.
    """
    program = ["-c", script] if isinstance(script, str) else script
    program = program if isinstance(program, list) else [program]
    launcher = [] if unfrag is None else [BUILD / "unfrag", "run", *unfrag]
    variables = {**environment(version, **standin), **(env or {})}
    result = subprocess.run(
        [str(word) for word in (*launcher, python(version), *program, *args)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert code in (None, result.returncode), (
        f"exit code {result.returncode}, not {code}\n{result.stdout}\n{result.stderr}"
    )
    return result
