"""What this process has seen and assumed, left as saw.json beside its recording."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from .. import _endings
from .._base import PACKAGE, short_path

FOLDER = Path(os.environ["UNFRAG_PLAN"])
OWN_FOLDER = FOLDER / "runs" / str(os.getpid())

# The script may take this many times its limit in all, with compiling and preparing data.
IDLE_FACTOR = 5
TICK_SECONDS = 0.25


class Progress:
    """Counts that only rise."""

    def __init__(self) -> None:
        self.operations = 0  # on the card
        self.work = 0  # those on tensors whose values are unknown, as a model's are
        self.products = 0  # the part of that work that only a forward or backward pass does
        self.backward_work = 0
        self.steps = 0  # of any optimizer


progress = Progress()
saw: dict[str, Any] = {
    "evaluation": False,
    "generation": False,
    "time_limit": False,
    "ranks": 1,
    "loaders": [],
    "unknown_workspaces": [],
}
_guesses: dict[tuple[str, str], None] = {}


def refuse(reason: str) -> NoReturn:
    """The script could catch an exception, and go on unplanned."""
    (FOLDER / "refusal").write_text(reason)
    os._exit(2)


def note_guess(kind: str) -> None:
    """A "shape" or a "branch" at the innermost line outside PyTorch rests on an invented value."""
    inside = (PACKAGE, os.path.dirname(sys.modules["torch"].__file__ or "") + "/")
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(inside):
        frame = frame.f_back
    file = short_path(frame.f_code.co_filename).rpartition("-packages/")[2]
    _guesses[kind, f"{file}:{frame.f_lineno}"] = None


def note_unknown_workspace(name: str) -> None:
    if name not in saw["unknown_workspaces"]:
        saw["unknown_workspaces"].append(name)


_mode_began: tuple[int, int] | None = None  # products and backward work at the latest eval()


def note_mode(training: bool) -> None:
    """An evaluation is a time after eval() with forward passes, and no backward one."""
    global _mode_began  # noqa: PLW0603
    now = progress.products, progress.backward_work
    if _mode_began and now[0] > _mode_began[0] and now[1] == _mode_began[1]:
        saw["evaluation"] = True
    _mode_began = None if training else now


def _write(_: object) -> None:
    note_mode(training=True)
    # A script may make the same loader anew for each evaluation.
    saw["loaders"] = [it for i, it in enumerate(saw["loaders"]) if it not in saw["loaders"][:i]]
    guesses = [{"kind": kind, "site": site} for kind, site in list(_guesses)]
    facts = {"pytorch": sys.modules["torch"].__version__, "saw": saw, "depends_on_values": guesses}
    OWN_FOLDER.mkdir(exist_ok=True)
    text = json.dumps(facts, ensure_ascii=False)
    (OWN_FOLDER / "saw.json").write_text(text, "utf-8", "replace")


def _end_at_limit(seconds: float) -> None:
    """Only time with work on the card counts, or a long compile would leave none for the job."""
    deadline = time.monotonic() + IDLE_FACTOR * seconds
    while seconds > 0 and time.monotonic() < deadline:
        operations = progress.operations
        time.sleep(TICK_SECONDS)
        seconds -= TICK_SECONDS * (progress.operations != operations)
    saw["time_limit"] = True
    os._exit(0)  # _endings closes the recording first


def watch(torch: Any) -> None:
    def on_cuda_start() -> None:
        _endings.watch_exit(_write)
        seconds = float(os.environ["UNFRAG_PLAN_SECONDS"])
        threading.Thread(target=_end_at_limit, args=(seconds,), daemon=True).start()

    def after_step(*_: object) -> None:
        if not torch.compiler.is_compiling():
            progress.steps += 1

    torch.cuda._lazy_call(on_cuda_start)
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(after_step)
