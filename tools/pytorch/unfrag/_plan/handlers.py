"""Tells whether the script might catch the OOM that a real card would have raised by now.

If so, and the job does not fit, the command runs it again on a card that does fill.
"""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
import threading
import warnings
from types import FrameType
from typing import Any

from .findings import FOLDER

torch: Any = sys.modules["torch"]

# Names that do not count: an OOM is none of Python's other errors.
_UNRELATED = {
    name
    for name, kind in vars(sys.modules["builtins"]).items()
    if isinstance(kind, type) and not issubclass(RuntimeError, kind)
}

watching = "UNFRAG_PLAN_WATCH_HANDLERS" in os.environ


def _may_go_on(handler: ast.ExceptHandler) -> bool:
    kinds = getattr(handler.type, "elts", [handler.type])
    if all(getattr(kind, "id", None) in _UNRELATED for kind in kinds):
        return False
    leaves = any(isinstance(it, (ast.Return, ast.Continue, ast.Break)) for it in ast.walk(handler))
    return leaves or not isinstance(handler.body[-1], ast.Raise)


def _source_of(file: str) -> str:
    words = getattr(sys, "orig_argv", [])
    if file == "<string>" and "-c" in words[:-1]:
        return str(words[words.index("-c") + 1])
    return "".join(linecache.getlines(file))


@functools.cache
def _guarded_lines(file: str) -> set[int]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tree = ast.parse(_source_of(file))
        except (SyntaxError, ValueError):
            return set()
    return {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Try) and any(map(_may_go_on, node.handlers))
        for line in range(node.lineno, node.handlers[0].lineno)
    }


def _is_guarded(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_lineno in _guarded_lines(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False


def look() -> None:
    """For shadows.run(), after an operation on the card."""
    global watching  # noqa: PLW0603
    if torch._C._cudart.cudaMemGetInfo(torch._C._cuda_getDevice())[0]:
        return
    frame: FrameType | None = sys._getframe(2)
    if torch._C._current_graph_task_id() != -1:  # the backward pass has a thread of its own
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if _is_guarded(frame):
        watching = False
        (FOLDER / "handler").touch()
