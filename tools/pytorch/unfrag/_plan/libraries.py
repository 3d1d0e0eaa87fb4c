"""What the made-up card cannot run as it is, and what the plan needs to know of other libraries."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

from . import findings, imports, values

torch: Any = sys.modules["torch"]
tree_map = torch.utils._pytree.tree_map

# Operations of cuDNN, cuFFT and cuSOLVER, whose workspaces only a real card could tell.
BY_SHAPE = ("convolution", "_scaled_dot_product_cudnn", "_fft_", "linalg_", "_linalg_")
OWN_KERNELS = ("linalg_vector_norm", "linalg_cross", "_linalg_check_errors", "linalg__powsum")

_take_refusal = ctypes.CDLL(None).standin_refusal_take
_take_refusal.restype = ctypes.c_char_p


def _by_shape(op: Any, name: str, arguments: Any, keywords: Any) -> Any:
    """Allocates the results, whose sizes come from the operation's meta function."""
    originals: dict[int, Any] = {}

    def to_meta(item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        meta = torch.empty_strided(item.shape, item.stride(), dtype=item.dtype, device="meta")
        originals[id(meta)] = item
        return meta

    def to_card(item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        if id(item) in originals:
            return originals[id(item)].resize_(item.shape)
        return torch.empty_strided(item.shape, item.stride(), dtype=item.dtype, device=device)

    metas = tree_map(to_meta, (arguments, keywords))
    device = next(tensor.device for tensor in originals.values() if tensor.is_cuda)
    results = tree_map(to_card, op(*metas[0], **metas[1]))
    findings.note_unknown_workspace(name.strip("_").removesuffix("_backward"))
    return results


def run(op: Any, name: str, arguments: Any, keywords: Any) -> Any:
    if name.startswith(BY_SHAPE) and name not in OWN_KERNELS:
        return _by_shape(op, name, arguments, keywords)
    try:
        return op(*arguments, **keywords)
    except RuntimeError as error:
        refused = _take_refusal()
        if not refused:
            raise
        try:
            return _by_shape(op, name, arguments, keywords)
        except RuntimeError:
            raise RuntimeError(f"unfrag's made-up card lacks {refused.decode()}") from error


def _before(owner: Any, name: str, action: Any) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        action(*arguments, **keywords)
        return function(*arguments, **keywords)

    setattr(owner, name, call)


def _without_cudnn(owner: Any, name: str) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        enabled = torch._C._get_cudnn_enabled()
        if enabled and torch.cuda.is_initialized():
            findings.note_unknown_workspace("rnn")
        torch._C._set_cudnn_enabled(False)
        try:
            return function(*arguments, **keywords)
        finally:
            torch._C._set_cudnn_enabled(enabled)

    setattr(owner, name, call)


def _forget_floats(*arguments: Any, **keywords: Any) -> None:
    """A Triton kernel writes behind the shadows, as into a loss that began as zeros."""
    for item in (*arguments, *keywords.values()):
        if type(item) is torch.Tensor and item.is_cuda and values.is_float(item):
            values.forget(item)


def _evaluate_each_epoch(_: Any, settings: Any, state: Any, control: Any, **__: Any) -> None:
    """A shortened epoch may never reach Trainer's eval_steps."""
    strategy = getattr(settings, "eval_strategy", None) or settings.evaluation_strategy
    control.should_evaluate |= strategy == "steps"


def _note_generation(*_: Any, **__: Any) -> None:
    findings.saw["generation"] = True


def _note_mode(_: Any, mode: bool = True) -> None:
    if not torch.compiler.is_compiling():
        findings.note_mode(mode)


def install() -> None:
    _before(torch.nn.Module, "train", _note_mode)
    _without_cudnn(torch.nn.RNNBase, "flatten_parameters")
    for kind in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU):
        _without_cudnn(kind, "forward")
    imports.after("triton.runtime.jit", lambda it: _before(it.JITFunction, "run", _forget_floats))
    imports.after(
        "transformers.trainer_callback",
        lambda it: _before(it.DefaultFlowCallback, "on_epoch_end", _evaluate_each_epoch),
    )
    imports.after(
        "transformers.generation.utils",
        lambda it: _before(it.GenerationMixin, "generate", _note_generation),
    )
