"""Tells the adapter the paths of a model's modules, when it meets one that has none.

It sets no hook, changes no module, runs none of the program's code and keeps nothing alive.
native/module_names.h is the other half.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from ._base import Error
from ._inspection.references import attributes, is_a, variables

NAMER = ctypes.CFUNCTYPE(None, ctypes.c_uint64)


def _children(module: Any) -> dict[str, Any]:
    table = attributes(module).get("_modules", {})
    return {name: child for name, child in list(table.items()) if child is not None}


def _only_wraps(module: Any, children: dict[str, Any], path: str) -> bool:
    """As DDP and peft wrap a model, and torch.compile and FSDP any part of one."""
    if len(children) != 1:
        return False
    ((name, child),) = children.items()
    if path or name.startswith("_"):
        return name.startswith("_")
    is_model = not all(map(str.isdigit, _children(child)))
    return is_model and not attributes(module).get("_parameters")


def paths(root: Any, prefix: str = "") -> Iterator[tuple[Any, str]]:
    """As named_modules(), without the wrappers, so that a model's names survive its wrapping."""
    seen, queue = {id(root)}, [(root, prefix)]
    for module, path in queue:
        yield module, path
        children = _children(module)
        wraps = _only_wraps(module, children, path)
        for name, child in children.items():
            if id(child) not in seen:
                seen.add(id(child))
                # A bare number would say nothing.
                parent = path or (type(module).__name__ if name.isdigit() else "")
                queue.append((child, path if wraps else f"{parent}.{name}" if parent else name))


class ModuleNames:
    def __init__(self, torch: Any, adapter: ctypes.PyDLL) -> None:
        self._kind, self._adapter = torch.nn.Module, adapter
        self._named: dict[int, tuple[weakref.ref[Any], str]] = {}  # by id()
        self._lock = threading.Lock()
        self._code = torch.nn.Module._wrapped_call_impl.__code__
        self._namer = NAMER(self._name_running)
        adapter.uf_torch_watch_modules.argtypes = [ctypes.py_object, NAMER]
        adapter.uf_torch_watch_modules.restype = ctypes.c_bool
        adapter.uf_torch_name_module.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
        adapter.uf_torch_forget_module.argtypes = [ctypes.c_void_p, ctypes.py_object]

        # The adapter calls back for as long as the process lives.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

        def watch(code: CodeType) -> bool:
            return bool(adapter.uf_torch_watch_modules(code, self._namer))

        # The adapter reads `self` from that method's frames, where a cell would stand in its place.
        if "self" in self._code.co_cellvars or not watch(self._code):
            raise Error("this Python's frames do not show which module is running")

    def _running(self, thread: int) -> list[Any]:
        """Outermost first. Any method counts, since `generate` or a step may call the parts."""
        found = []
        frame: FrameType | None = sys._current_frames().get(thread)
        while frame:
            if frame.f_code.co_varnames[:1] == ("self",):
                found.append(variables(frame).get("self"))
            frame = frame.f_back
        return [it for it in found[::-1] if is_a(it, self._kind)]

    def _name_running(self, thread: int) -> None:
        # Another thread may change the model meanwhile. The adapter then asks again.
        with self._lock, contextlib.suppress(Exception):
            self._named = {key: it for key, it in self._named.items() if it[0]() is not None}
            seen = set()
            for root in self._running(thread):
                if id(root) not in seen:
                    for module, path in paths(root, self._path_of(root) or ""):
                        seen.add(id(module))
                        self._name(module, path)

    def _path_of(self, module: Any) -> str | None:
        known = self._named.get(id(module))
        return known[1] if known and known[0]() is module else None

    def _name(self, module: Any, path: str) -> None:
        if self._path_of(module) == path:
            return
        # The callback has no Python frame, which torch.compile would look at.
        forget = functools.partial(self._adapter.uf_torch_forget_module, id(module))
        self._named[id(module)] = (weakref.ref(module, forget), path)
        name = path or type(module).__name__
        self._adapter.uf_torch_name_module(id(module), name.encode(errors="backslashreplace"))
