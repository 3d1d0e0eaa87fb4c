"""What Python adds to sharing tensors with other processes (native/sharing.h)."""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
from collections.abc import Callable
from typing import Any

from . import _hook
from ._base import Error

TOKEN_MARK = b"~unfrag"
SETTERS = ("_cuda_cudaCachingAllocator_set_allocator_settings", "_accelerator_setAllocatorSettings")


class _Token(bytes):
    """Only unfrag's allocator can open it, so it brings that to the process that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (bytes(self),)


def _receive(token: bytes) -> bytes:
    torch = importlib.import_module("torch")
    if not _hook.is_wanted() and not torch.cuda.is_initialized():
        _hook.install({"record": ""}, force=False)
    torch.cuda.init()
    if torch._C._cuda_getAllocatorBackend() != "unfrag":
        raise Error(
            "this tensor comes from a process on unfrag's allocator, and PyTorch's own cannot open "
            "it. Start this process with `unfrag run` too, or call unfrag.install() before it "
            "first uses CUDA."
        )
    return _Token(token)


def _marking_tokens(share: Callable[[Any], tuple[Any, ...]]) -> Callable[[Any], tuple[Any, ...]]:
    @functools.wraps(share)
    def call(storage: Any) -> tuple[Any, ...]:
        device, handle, *rest = share(storage)
        is_ours = handle is not None and handle.startswith(TOKEN_MARK)
        return device, _Token(handle) if is_ours else handle, *rest

    return call


def _heeding(setter: Callable[[str], None], adapter: ctypes.PyDLL) -> Callable[[str], None]:
    @functools.wraps(setter)
    def call(settings: str) -> None:
        # The backend cannot change, and PyTorch asserts that it is the present allocator's name.
        setter(re.sub(r"\bbackend\s*:\s*\w+\s*,?", "", settings).rstrip(", "))
        for value in re.findall(r"expandable_segments\s*:\s*(True|False)", settings):
            adapter.uf_torch_set_expandable(value == "True")

    return call


def watch(torch: Any, adapter: ctypes.PyDLL) -> None:
    adapter.uf_torch_set_expandable.argtypes = [ctypes.c_bool]
    torch.UntypedStorage._share_cuda_ = _marking_tokens(torch.UntypedStorage._share_cuda_)
    for name in SETTERS:
        if hasattr(torch._C, name):
            setattr(torch._C, name, _heeding(getattr(torch._C, name), adapter))
