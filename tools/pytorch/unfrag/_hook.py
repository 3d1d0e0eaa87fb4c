"""Waits for PyTorch to initialise CUDA, which is the last moment to replace its allocator.

Until then nothing is compiled, opened or said.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from . import _endings, _options
from ._base import Error

if TYPE_CHECKING:
    from ._session import Session

# These skip _cuda_init, and would leave their state in the allocator that is about to go.
EARLY_CALLS = (
    "_cuda_attach_out_of_memory_observer",
    "_cuda_record_memory_history",
    "_cuda_record_memory_history_legacy",
)

_wanted: _options.Options | None = None
_session: Session | None = None
_hooked = False


def current_session() -> Session | None:
    """None in a forked child, which records nothing."""
    return _session if _session and _session.pid == os.getpid() else None


def is_wanted() -> bool:
    return _wanted is not None


def active_session() -> Session:
    session = current_session()
    if session:
        return session
    if _session:
        raise Error("this process is a fork, and only its parent can report")
    if _wanted is None:
        raise Error("call unfrag.install() first, or start the program with `unfrag run`")
    raise Error("nothing has used the GPU yet, so there is nothing to show")


def _start(torch: Any, late: bool) -> Session:
    global _session  # noqa: PLW0603
    from ._session import Session

    assert _wanted is not None
    _session = Session(torch, _wanted, late)
    return _session


def _hook_cuda_init(torch: Any) -> None:
    global _hooked  # noqa: PLW0603
    cuda_init = getattr(torch._C, "_cuda_init", None)
    if _hooked or cuda_init is None:
        return
    _hooked = True
    _endings.watch_exit_calls()

    # PyTorch holds its initialisation lock here: what needs CUDA must go on its queue.
    def init_with_unfrag() -> None:
        from ._destination import is_launcher

        if _session is None and torch._C._cuda_getDeviceCount() > 0 and not is_launcher():
            session = _start(torch, late=False)
            torch.cuda._queued_calls.insert(0, (session.attach, []))
        cuda_init()

    torch._C._cuda_init = init_with_unfrag
    for name in EARLY_CALLS:
        if hasattr(torch._C, name):
            setattr(torch._C, name, _after_cuda_init(torch, getattr(torch._C, name)))


def _after_cuda_init(torch: Any, function: Any) -> Any:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if torch._C._cuda_getDeviceCount() > 0:
            torch.cuda.init()
        return function(*arguments, **keywords)

    return call


def arm_from_environment() -> None:
    """For boot/sitecustomize.py, while torch is being imported."""
    global _wanted  # noqa: PLW0603
    _wanted = _wanted or _options.from_environment()
    _hook_cuda_init(sys.modules["torch"])


def _import_torch() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise Error(f"unfrag.install() needs PyTorch: {error}") from error
    if not hasattr(torch._C, "_cuda_init"):
        raise Error(f"PyTorch {torch.__version__} was built without CUDA")
    return torch


def install(changes: dict[str, Any], force: bool) -> None:
    global _wanted  # noqa: PLW0603
    from . import _destination

    earlier = _wanted or _options.from_environment()
    options = earlier._replace(**changes)
    options.check()
    if _session:
        differing = [name for name in changes if getattr(earlier, name) != changes[name]]
        if differing:
            raise Error(
                f"unfrag is already at work, so {differing[0]} cannot change. Restart Python (in a "
                "notebook, the kernel) and call unfrag.install() first."
            )
        return
    torch = _import_torch()
    late = torch.cuda.is_initialized()
    if late and not options.observe:
        raise Error(
            "CUDA is already in use, so PyTorch's allocator can no longer be replaced. Restart "
            "Python (in a notebook, the kernel) and call unfrag.install() first, or call "
            "unfrag.install(observe=True), which works at any time."
        )
    if options.record and options.record != earlier.record:
        _destination.prepare(options.record, force)
    _wanted = options
    if late:
        _start(torch, late=True).attach()
    else:
        _hook_cuda_init(torch)
