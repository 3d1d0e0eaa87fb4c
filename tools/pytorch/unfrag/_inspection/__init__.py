"""Looks into the program at an OOM, for the evidence that names its cause.

It only gathers. The report's judge decides, so a recording gives the same answer afterwards.

Invariants:
 1. It takes no device memory, reads no tensor's values and runs none of the program's code.
 2. When it returns it holds nothing of the program's, and no collection has run meanwhile.
"""

from __future__ import annotations

import gc
import json
import os
import shlex
import sys
import threading
import time
from typing import Any

from .. import _notebook
from .._destination import Rank, count_ranks
from .._steps import Turns
from . import stack
from .activity import Activity
from .holdings import Census

# The searches stop then, which leaves the rest of two seconds for naming what they found.
SEARCH_SECONDS = 1.5
MOST_HOLDINGS = 12
LONGEST_COMMAND = 2000
# Inspections may take this long in all, and this share of the time since CUDA was first used. Past
# that, only an OOM that goes uncaught gets one.
FIRST_SECONDS = 4
SHARE_OF_THE_RUN = 0.02
# A leak is measured at the ends of steps, so its holder may have a little more or less.
LEAK_MATCH = 0.25


class Inspector:
    def __init__(self, torch: Any, rank: Rank | None, turns: dict[int, Turns]) -> None:
        self._torch, self._rank, self._turns = torch, rank, turns
        self._began, self._spent = time.monotonic(), 0.0
        self._latest: dict[int, tuple[object, str | None]] = {}
        self._put_off: dict[int, stack.Modes] = {}

    def _modes(self) -> stack.Modes:
        torch = self._torch
        # Autocast is off inside an operation that it has cast, so the open blocks are counted too.
        torch.autocast_increment_nesting()
        is_in_block = torch.autocast_decrement_nesting() > 0
        return stack.Modes(torch.is_grad_enabled(), is_in_block or torch.is_autocast_enabled())

    def _has_time(self) -> bool:
        return self._spent < FIRST_SECONDS + (time.monotonic() - self._began) * SHARE_OF_THE_RUN

    def _look(
        self, device: int, modes: stack.Modes, error: BaseException | None = None
    ) -> dict[str, Any]:
        start = time.monotonic()
        was_collecting = gc.isenabled()
        gc.disable()
        # At a graph break torch.compile is listening, and would compile the search.
        set_compiler = self._torch._C._dynamo.eval_frame.set_eval_frame
        compiler = set_compiler(None)
        try:
            with self._torch._C.DisableTorchFunction():
                return _gather(self._torch, device, self._rank, self._turns, modes, error)
        finally:
            set_compiler(compiler)
            self._spent += time.monotonic() - start
            if was_collecting:
                gc.enable()

    def describe(self, device: int, figures: object) -> str | None:
        """The JSON that uf_oom_describe() takes. An OOM with the `figures` of the one before needs
        none, since that one's serves, unless it went to another thread's OOM."""
        before, text = self._latest.get(device, (None, None))
        if before == figures:
            return None if threading.current_thread() is threading.main_thread() else text
        self._put_off.pop(device, None)
        text = _to_text(self._look(device, self._modes())) if self._has_time() else None
        if text is None:
            self._put_off[device] = self._modes()
        self._latest[device] = figures, text
        return text

    def describe_late(self, device: int, error: BaseException) -> str | None:
        """For the latest OOM, if there was no time for it, from the error that it raised."""
        modes = self._put_off.pop(device, None)
        return _to_text(self._look(device, modes, error)) if modes else None

    def holder_of(self, device: int, size: int) -> str:
        """The one variable that holds about this many bytes besides the model's, or else ""."""
        holdings = self._look(device, self._modes())["holdings"] if self._has_time() else []
        names = [
            holding["held_by"]
            for holding in holdings
            if holding["kind"] in ("collection", "variable") and holding["tensors"] > 1
            if abs(holding["bytes"] - size) <= size * LEAK_MATCH
        ]
        return str(names[0]) if len(names) == 1 else ""


def _to_text(found: dict[str, Any]) -> str:
    return json.dumps(found, separators=(",", ":"))


def _command(rank: Rank | None) -> str:
    """What starts the job. A rank's own command does not, nor does a notebook's."""
    words = getattr(sys, "orig_argv", ["python", *sys.argv])
    typed = os.environ.get("_UNFRAG_COMMAND", "")
    if rank and shlex.split(typed)[1:] in ([], words[1:]):
        return ""
    text = typed or shlex.join([os.path.basename(words[0]), *words[1:]])
    is_usable = sys.argv[:1] != ["-c"] and text.isprintable() and len(text) <= LONGEST_COMMAND
    return text if is_usable and not _notebook.shell() else ""


def _gather(
    torch: Any,
    device: int,
    rank: Rank | None,
    turns: dict[int, Turns],
    modes: stack.Modes,
    error: BaseException | None,
) -> dict[str, Any]:
    deadline = time.monotonic() + SEARCH_SECONDS
    moment = stack.Moment(modes, error)
    census = Census(torch, device, deadline)
    census.take(moment, turns)
    activity = Activity(torch, moment, census, deadline)
    census.count_cache(activity.cache)
    census.count_the_rest(activity.inside_model)
    activity.describe()
    census.count_strays(moment.calls, activity.values["phase"] in ("evaluation", "generation"))
    census.count_unnamed_runs(turns)
    activity.facts["has_stepped"] = any(id(it) in turns for it in census.optimizers)
    activity.facts["after_an_error"] = moment.is_after_an_error
    if rank and rank.local_rank is not None and torch.cuda.device_count() > 1:
        activity.facts["has_own_gpu"] = True
        activity.facts["on_anothers_gpu"] = (
            device == 0 < rank.local_rank < torch.cuda.device_count()
        )
    holdings = census.holdings()
    return {
        "facts": [name for name, holds in activity.facts.items() if holds],
        **{name: value for name, value in activity.values.items() if value},
        "command": _command(rank),
        "ranks": count_ranks(rank, torch.cuda.device_count()),
        "seen_bytes": sum(holding.size() for holding in holdings),
        "holdings": [holding.to_json() for holding in holdings[:MOST_HOLDINGS]],
    }
