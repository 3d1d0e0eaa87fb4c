"""One process from its first use of CUDA to its end: what is set up, and all that is said.

Nothing here may raise into the program. An OOM gets one line when it happens, since nobody can
know yet whether it will be caught. It gets the report when its exception goes uncaught, or when
the program ends with no allocation after it, or exits with an error before another step.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import _destination, _endings, _inspection, _leaks, _notebook
from ._base import (
    count_text,
    is_users_file,
    line,
    run_command,
    short_path,
    size_text,
    wants_color,
    write,
)
from ._engine import Engine, Leak, Usage
from ._native import NativeEngine
from ._options import Options
from ._snapshots import SnapshotEngine
from ._steps import Steps

PLANNING = bool(os.environ.get("UNFRAG_PLAN"))  # the command then does the talking
MOST_OOM_LINES = 10
MOST_LEAK_LINES = 3
OUTCOMES = {True: "failed", False: "finished", None: None}


class Failure(NamedTuple):
    """An OOM, and how far the program had come."""

    device: int
    steps: int
    allocations: int


def _users_line() -> str | None:
    """The innermost one outside installed packages. Autograd's thread has none of its own."""
    frames = sys._current_frames()
    # Ours must go: a frame that held itself would keep the failed step's tensors alive.
    own, main = frames.pop(threading.get_ident()).f_back, threading.main_thread().ident or 0
    for frame in (own, frames.get(main)):
        for caller, number in traceback.walk_stack(frame) if frame else ():
            file = caller.f_code.co_filename
            if is_users_file(file):
                return f"{short_path(file)}:{number}"
    return None


def _oom_behind(error: BaseException | None) -> BaseException | None:
    seen = set()
    while error is not None and id(error) not in seen:
        if type(error).__name__ == "OutOfMemoryError":
            return error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


class Session:
    def __init__(self, torch: Any, options: Options, late: bool) -> None:
        self.pid = os.getpid()
        self.steps = Steps(self._on_step)
        self._torch, self._options, self._late = torch, options, late
        self._rank = _destination.find_rank()
        self._lock = threading.RLock()
        self._ooms = 0
        self._lookout = _leaks.Lookout()
        self._has_warned = False
        self._inspector = _inspection.Inspector(torch, self._rank, self.steps.turns)
        self._failure: Failure | None = None  # the latest
        self._explained: Failure | None = None
        self._failed = self._finished = False
        self._temporary: str | None = None
        self._path = options.record or ""
        if options.record is None:
            with self._guard("nothing is recorded"):
                self._temporary = tempfile.mkdtemp(prefix="unfrag-")
                self._path = os.path.join(self._temporary, "run.db")
        self._engine: Engine
        self._obstacle: str | None = None  # why the adapter is not in use
        try:
            self._engine = NativeEngine(torch, options, self._path, self._rank)
        except Exception as error:
            self._fall_back(error)

    # ---- Speaking ----

    def _line(self, text: str) -> str:
        text = _notebook.name_cells(text)
        return line(f"rank {self._rank.rank}: {text}" if self._rank else text)

    def _say(self, text: str) -> None:
        write(self._line(text))

    @contextlib.contextmanager
    def _guard(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._say(f"warning: {consequence}: {error}")

    def _recording(self) -> str | None:
        return self._engine.file and _destination.name_for_report(self._path, self._engine.file)

    def _report(self, device: int | None, now: bool, color: bool = False) -> str:
        text = _notebook.name_cells(self._engine.report(device, now, color))
        rank = f"rank {self._rank.rank}: " if self._rank else ""
        return text.replace("unfrag: ", f"unfrag: {rank}", 1)

    # ---- Starting ----

    def _fall_back(self, reason: Exception) -> None:
        self._engine = SnapshotEngine(self._torch, self._path, self._rank)
        self._obstacle = str(reason)

    def _attach_engine(self) -> bool:
        """Gives whether any way of watching works, and says what is lost."""
        try:
            self._engine.attach()
        except Exception as error:
            if self._obstacle is None:
                self._fall_back(error)
                return self._attach_engine()
            works = False
            lost = "so unfrag does nothing in this process"
        else:
            works = True
            lost = (
                "so PyTorch keeps its own allocator, and reports come from its own history, which "
                "is slower and holds only the latest events"
            )
        if self._obstacle is not None:
            ignored = [f"--{name} has NO effect" for name in self._options.sizes_given()]
            write("".join(self._line(f"warning: {it}") for it in (self._obstacle, lost, *ignored)))
        return works

    def attach(self) -> None:
        if not self._attach_engine():
            self._keep_or_discard(unused=True)
            return
        with self._guard("an OOM will print no report"):
            self._torch._C._cuda_attach_out_of_memory_observer(self._on_oom)
        with self._guard("steps are not marked"):
            self.steps.watch(self._torch)
        _endings.watch_errors(self._on_error)
        _endings.watch_exit(self._on_exit)
        if self._obstacle is None and not (self._rank and self._rank.local_rank) and not PLANNING:
            doing = "observing" if self._options.observe else "replacing"
            where = None if self._temporary else self._recording()
            write(line(f"{doing} PyTorch's allocator{f', recording to {where}' if where else ''}"))

    # ---- While the program runs ----

    def _on_step(self, by_hand: bool) -> None:
        if os.getpid() != self.pid:
            return
        self._engine.step(by_hand)
        if not self._has_warned:
            self._has_warned = True  # it stays so if the watch fails, which is said only once
            with self._guard("leaks are not watched"):
                self._has_warned = self._warn_of_leak()

    def _warn_of_leak(self) -> bool:
        fills = self._engine.fills() if isinstance(self._engine, NativeEngine) else []
        due = [self._lookout.is_due(self.steps.count, *fill) for fill in fills]
        urgent = list(filter(_leaks.is_urgent, self._engine.usage())) if any(due) else []
        for usage in urgent:
            left = count_text(usage.steps_left or 1, "more step")
            text = self._leak_text(usage.device, usage.leaks[0])
            self._say(f"warning: {text}; at this rate GPU {usage.device} is full in about {left}")
        return bool(urgent)

    def _leak_text(self, device: int, leak: Leak) -> str:
        holder = ""
        with self._guard("the holder of a leak is not named"):
            holder = self._inspector.holder_of(device, leak.bytes)
        return (
            f"leak at {short_path(leak.site)}: {size_text(leak.bytes_per_step)} more each step, "
            f"{size_text(leak.bytes)} so far{f', held by `{holder}`' if holder else ''}"
        )

    def _on_oom(self, device: int, request: int, total: int, free: int) -> None:
        with self._guard("cannot note an OOM"):
            self._ooms += 1
            self._failure = Failure(device, self.steps.count, self._engine.allocations(device))
            if isinstance(self._engine, SnapshotEngine):
                self._engine.card_size = total
            else:
                self._describe(device, request)
            if self._ooms > MOST_OOM_LINES:
                return
            step = self.steps.count and f"step {self.steps.count + 1}"
            where = ", ".join(filter(None, (f"GPU {device}", step or None, _users_line())))
            self._say(
                f"no room for {size_text(request)} beside {size_text(self._engine.live(device))} "
                f"({where}){'; further OOMs get no line' if self._ooms == MOST_OOM_LINES else ''}"
            )

    def _describe(self, device: int, request: int) -> None:
        with self._guard("the cause of an OOM will not be named"):
            figures = (self.steps.count, request, self._engine.live(device))
            description = self._inspector.describe(device, figures)
            if description and isinstance(self._engine, NativeEngine):
                self._engine.describe_oom(device, description)

    def _is_stuck(self) -> bool:
        """Whether the program has got nowhere since its latest OOM."""
        failure = self._failure
        return failure is not None and failure[1:] == (
            self.steps.count,
            self._engine.allocations(failure.device),
        )

    def _explain(self, error: BaseException | None) -> None:
        failure = self._failure
        if failure is None or failure is self._explained:
            return
        self._explained = failure
        if (oom := _oom_behind(error)) and isinstance(self._engine, NativeEngine):
            with self._guard("the cause of an OOM will not be named"):
                if description := self._inspector.describe_late(failure.device, oom):
                    self._engine.describe_oom(failure.device, description)
        write(f"\n{self._report(failure.device, False, wants_color())}\n")

    def _on_error(self, error: BaseException | None, fatal: bool) -> None:
        if os.getpid() != self.pid:
            return
        with self._lock, self._guard("no report"):
            self._failed |= fatal and not isinstance(error, KeyboardInterrupt)
            if _oom_behind(error) or (fatal and self._is_stuck()):
                self._explain(error)

    def report(self, now: bool) -> str:
        with self._lock:
            failure = self._failure
            if now or failure is None or failure.steps != self.steps.count:
                return self._report(None, now or failure is not None)
            return self._report(failure.device, False)

    def timeline(self, steps: str | int | None) -> str:
        flags = [] if steps is None else [f"--steps={steps}"]
        with self._lock:
            file = self._engine.readable_file()
            return run_command("timeline", file, "--format=html", "--output=-", *flags)

    # ---- Ending ----

    def _on_exit(self, ending: _endings.Ending) -> None:
        with self._lock:
            if self._finished:
                return
            self._finished = True
            usages: list[Usage] = []
            unused = False
            with self._guard("no report"):
                if self._is_stuck() or self._may_have_given_up(ending):
                    self._failed = True
                    self._explain(ending.error)
                usages = self._engine.usage()
                unused = not self._ooms and not any(usage.peak_live for usage in usages)
                if not PLANNING:
                    self._tell_findings(usages)
            with self._guard("at exit"):
                self._engine.close(OUTCOMES[self._failed or ending.failed])
            kept = self._keep_or_discard(unused)
            if not PLANNING:
                self._say("no GPU memory was used" if unused else self._closing_line(usages, kept))

    def _keep_or_discard(self, unused: bool) -> str | None:
        """A temporary recording stays only where a script has died of an OOM."""
        file = self._engine.file
        if self._temporary and not (file and self._is_explained() and not _notebook.shell()):
            shutil.rmtree(self._temporary, ignore_errors=True)
            return None
        if unused and file:
            with contextlib.suppress(OSError):
                os.unlink(file)
        return self._recording()

    def _may_have_given_up(self, ending: _endings.Ending) -> bool:
        """Whether it failed in the step of an OOM, and no other exception is to blame."""
        if not ending.failed or self._failure is None or self._failure.steps != self.steps.count:
            return False
        return ending.error is None or _oom_behind(ending.error) is not None

    def _is_explained(self) -> bool:
        """Whether the run ends on an OOM whose report was printed."""
        return self._explained is not None and self._explained.steps == self.steps.count

    def _tell_of_gpu_0(self, usages: list[Usage]) -> None:
        """A rank that works on its own GPU has no business on GPU 0, where another rank works."""
        own = self._rank and self._rank.local_rank
        peaks = {usage.device: usage.peak_live for usage in usages}
        if not own or not peaks.get(own) or len(peaks.keys() - {0}) > 1:
            return
        if peaks.get(0):
            self._say(
                f"warning: {size_text(peaks[0])} went to GPU 0, which is another rank's: "
                'call torch.cuda.set_device() first, and load with map_location="cpu"'
            )
        elif self._torch._C._cuda_hasPrimaryContext(0):
            self._say(
                "warning: its CUDA context on GPU 0 takes memory from another rank: "
                "call torch.cuda.set_device() before any other use of CUDA"
            )

    def _tell_findings(self, usages: list[Usage]) -> None:
        if self._is_explained():
            return
        self._tell_of_gpu_0(usages)
        for usage in usages:
            if usage.spilled:
                write(f"\n{self._report(usage.device, self._ooms > 0, wants_color())}\n")
                continue
            for leak in usage.leaks[:MOST_LEAK_LINES]:
                self._say(self._leak_text(usage.device, leak))

    def _closing_line(self, usages: list[Usage], recording: str | None) -> str:
        parts = [count_text(self.steps.count, "step")] if self.steps.count else []
        if usages:
            top = max(usages, key=lambda usage: usage.peak_live)
            gpu = f" on GPU {top.device}" if len(usages) > 1 else ""
            parts.append(f"peak {size_text(top.peak_live)}{gpu}")
        if any(usage.spilled for usage in usages):
            parts.append("SPILLED to host memory")
        if self._ooms:
            parts.append(count_text(self._ooms, "OOM"))
        text = ", ".join(parts) or "done"
        if not recording:
            return text
        name = shlex.quote(f"./{recording}" if recording.startswith("-") else recording)
        return f"{text}. For more: unfrag report {name}"
