"""Puts shadows.run() before every aten kernel, in every thread.

It uses a spare dispatch key just above the backends. Unlike a TorchDispatchMode, that is invisible
to autograd and to torch.compile, so PyTorch allocates just as it would alone. All of this is
private API, so install() tries it before the script relies on it.
"""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from typing import Any

from . import shadows

torch: Any = sys.modules["torch"]

KEY_NAME = "CustomRNGKeyId"
# They change no value, or would lose their tensor's identity on the way through Python.
LEFT_ALONE = ("_unsafe_view", "set_", "record_stream", "is_pinned")
COMPOSITE = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)
DEVICES = ("CUDA", "CPU")

_key = torch._C._parse_dispatch_key(KEY_NAME)
_libraries: list[Any] = []  # a registration lasts as long as its library
_passed_over: set[str] = set()


def _kernel_for(op: Any) -> Any:
    keys, without = torch._C.DispatchKeySet(_key), torch._C._ExcludeDispatchKeyGuard
    set_compiler = torch._C._dynamo.eval_frame.set_eval_frame

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        compiler = set_compiler(None)
        try:
            with without(keys), torch._C.DisableTorchFunction():
                return shadows.run(op, arguments, keywords)
        finally:
            set_compiler(compiler)

    return kernel


def _step_aside(full_name: str) -> None:
    """A composite kernel answers for our key too, and would hide the device's own."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, full_name)
    if full_name in _passed_over or not torch._C._dispatch_has_kernel(full_name):
        return
    if any(map(has, COMPOSITE)) and any(map(has, DEVICES)):
        _passed_over.add(full_name)
        space, _, name = full_name.partition("::")
        _libraries.append(torch.library.Library(space, "IMPL"))
        _libraries[-1].impl(name, torch.library.fallthrough_kernel, KEY_NAME)


def _watch_later_kernels() -> None:
    """Such as those of bitsandbytes, whose default ones need far more memory than CUDA's."""
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, op_name: Any, *arguments: Any, **keywords: Any) -> None:
        register(library, op_name, *arguments, **keywords)
        name = op_name if isinstance(op_name, str) else op_name.name()
        if library.ns != "aten":
            _step_aside(name if "::" in name else f"{library.ns}::{name}")

    torch.library.Library.impl = impl


def _register() -> None:
    """One by one, since a single Python fallback breaks nn.Parameter and DTensor."""
    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend((everything, aten))
    everything.fallback(torch.library.fallthrough_kernel, KEY_NAME)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, name = full_name.partition("::")
        packet, _, overload = name.partition(".")
        if packet in LEFT_ALONE:
            continue
        if space != "aten" or has_kernel(full_name, "CompositeImplicitAutograd"):
            _step_aside(full_name)
            continue
        op = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
        if op is not None and not op.is_view and torch.Tag.inplace_view not in op.tags:
            aten.impl(name, _kernel_for(op), KEY_NAME)


def _enter_this_thread() -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(_key, True)
    # Otherwise torch.tensor(..., device="cuda") copies with our key switched off.
    torch._C._set_only_lift_cpu_tensors(True)


def _check() -> None:
    seen, run = [], shadows.run

    def spy(op: Any, arguments: Any, keywords: Any) -> Any:
        seen.append(op)
        return run(op, arguments, keywords)

    shadows.run = spy
    try:
        total = (torch.ones(2, device="cpu") + 1).sum().item()
    finally:
        shadows.run = run
    wanted = {torch.ops.aten.add.Tensor, torch.ops.aten._local_scalar_dense.default}
    if total != 4 or not wanted <= set(seen):
        raise RuntimeError(f"kernels on the dispatch key {KEY_NAME} are not called")


def install() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _register()
    _watch_later_kernels()
    _enter_this_thread()
    _check()
    thread: Any = threading.Thread
    bootstrap = thread._bootstrap_inner

    def bootstrap_with_key(self: Any) -> None:
        _enter_this_thread()
        bootstrap(self)

    thread._bootstrap_inner = bootstrap_with_key
