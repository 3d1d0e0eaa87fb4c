"""Runs many jobs under unfrag for the price of one start of PyTorch, each in a fork.

Usage: launch.py JOBS.json. Each job has `script`, `arguments`, `folder`, `capacity`, `path`, from
which it imports, and `options`, which are those of unfrag.install(). Its folder gets run.db,
output.txt and status.txt. With options of null it runs alone, and dumps a snapshot there instead.
"""

import ctypes
import gc
import json
import os
import runpy
import sys
from pathlib import Path

import torch._dynamo  # an optimizer's first step imports it
import unfrag


def run(job):
    os.chdir(job["folder"])
    output = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    ctypes.CDLL("libcuda.so.1").standin_set(b"capacity", ctypes.c_uint64(job["capacity"]))
    sys.argv = [job["script"], *job["arguments"]]
    sys.orig_argv = ["python", *sys.argv]
    sys.path[:0] = job["path"]
    if job["options"] is None:
        torch.cuda.memory._record_memory_history(stacks="python")
        torch._C._cuda_attach_out_of_memory_observer(
            lambda *_: torch.cuda.memory._dump_snapshot("run.pickle")
        )
    else:
        unfrag.install(record="run.db", force=True, **job["options"])
    try:
        runpy.run_path(job["script"], run_name="__main__")
    except SystemExit as ending:
        return ending.code or 0
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 1
    finally:
        print("peak", torch.cuda.max_memory_allocated(), flush=True)
    return 0


jobs = json.loads(Path(sys.argv[1]).read_text())
sources = "".join(Path(job["script"]).read_text() for job in jobs)
if any(word in sources for word in ("transformers", "qwen", "llama")):
    from transformers import LlamaForCausalLM, Trainer  # noqa: F401
gc.freeze()  # or each collection in a child would copy all of PyTorch's objects

for job in jobs:
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        Path(job["folder"], "status.txt").write_text(str(status))
    else:
        status = run(job)
        os._exit(status)  # which saves taking the interpreter apart
