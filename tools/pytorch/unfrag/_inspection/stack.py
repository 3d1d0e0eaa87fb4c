"""The calls that are under way in the thread that ran out of memory."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Collection
from types import FrameType
from typing import Any, NamedTuple

from .. import _notebook
from .._base import PACKAGE, is_users_file
from .bytecode import Ahead
from .references import Variable, attributes, is_a, variables

Root = tuple[Variable, Any]


def roots_in(names: dict[str, Any], function: str = "", frame: int = 0) -> list[Root]:
    """The attributes of a class that is defined there count as variables too."""
    named = [
        (name, value)
        for name, value in list(names.items())
        if type(name) is str and name.isidentifier() and not name.startswith("__")
    ]
    named += [
        (f"{name}.{attribute}", it)
        for name, value in named
        if type(value) is type and vars(value).get("__module__") == names.get("__name__", "")
        for attribute, it in vars(value).items()
        if not attribute.startswith("__")
    ]
    return [(Variable(name, function, frame), value) for name, value in named]


def users_globals() -> dict[int, list[Root]]:
    """Those of each of the user's modules, by the id() of its dictionary."""
    cells = getattr(_notebook.shell(), "user_ns", None)
    return {
        id(names): roots_in(names)
        for names in map(attributes, list(sys.modules.values()))
        if names is cells or is_users_file(str(names.get("__file__") or "<frozen "))
    }


class Modes(NamedTuple):
    """What `with` blocks set, and so what is gone once an error has left them."""

    autograd: bool
    autocast: bool


class Call:
    def __init__(self, frame: FrameType, offset: int, line: int) -> None:
        self.frame = frame
        self._place = offset, line
        self._ahead: Ahead | None = None
        self.file, self.function = frame.f_code.co_filename, frame.f_code.co_name
        self.is_function = self.function != "<module>"
        self.variables = variables(frame)
        self.is_users = is_users_file(self.file)
        self.owner = self.variables.get("self")

    def is_in(self, package: str) -> bool:
        return f"{self.frame.f_globals.get('__name__')}.".startswith(f"{package}.")

    def roots(self, without: Collection[str] = ()) -> list[Root]:
        found = roots_in(self.variables, self.function * self.is_function, id(self.frame))
        return [it for it in found if it[0].name not in without]

    def ahead(self) -> Ahead:
        self._ahead = self._ahead or Ahead(self.frame.f_code, *self._place)
        return self._ahead


def _calls_in(frame: FrameType | None) -> list[Call]:
    frames = [it for it, _ in traceback.walk_stack(frame)] if frame else []
    return [
        Call(it, it.f_lasti, it.f_lineno or 0)
        for it in frames[::-1]
        if not it.f_code.co_filename.startswith(PACKAGE)
    ]


def calls_ended_by(error: BaseException) -> list[Call]:
    found, place = [], error.__traceback__
    while place:
        found.append(Call(place.tb_frame, place.tb_lasti, place.tb_lineno or 0))
        place = place.tb_next
    return [it for it in found if not it.file.startswith(PACKAGE)]


def calls() -> tuple[list[Call], list[Call]]:
    """This thread's calls, outermost first, and those of the other threads.

    Autograd's thread works for the one that waits in `backward()`, whose calls come first. A
    library's pool, such as the one that loads a model, works for the main thread.
    """
    frames = sys._current_frames()
    # Ours must go: a frame that held itself would keep the failed step's tensors alive.
    own = _calls_in(frames.pop(threading.get_ident()))
    others = []
    is_in_pool = any(it.is_in("concurrent") for it in own) and not any(it.is_users for it in own)
    for thread, frame in frames.items():
        theirs = _calls_in(frame)
        waits = bool(theirs) and theirs[-1].is_in("torch.autograd")
        waits = waits and not any(call.is_in("torch.autograd.graph") for call in own)
        if waits or (is_in_pool and thread == threading.main_thread().ident):
            own = theirs + own
        else:
            others += theirs
    return own, others


def _handled() -> list[Any]:
    """The exceptions whose `except` blocks are running."""
    found = getattr(sys, "_current_exceptions", lambda: {0: sys.exc_info()})().values()
    return [it[1] if is_a(it, tuple) else it for it in found]


class Moment:
    """The calls, and the thread's settings, at an OOM. Given the `error` that it has raised since,
    the calls are those of its traceback."""

    def __init__(self, modes: Modes, error: BaseException | None = None) -> None:
        self.modes = modes
        self.calls, self.others = (calls_ended_by(error), []) if error else calls()
        handled = [error.__context__] if error else _handled()
        self.exceptions = [
            (Variable("sys.exc_info()", "", 0), it) for it in handled if it is not None
        ]
        self.is_after_an_error = False
        # A prompt or a notebook keeps the last that it printed.
        if (last := vars(sys).get("last_value")) is not None and not error:
            self.is_after_an_error = not self.exceptions
            self.exceptions.append((Variable("sys.last_value", "", 0), last))
