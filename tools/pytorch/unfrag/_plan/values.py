"""The values of the made-up card's small tensors, kept on the CPU, and values for the rest.

A shadow belongs to a storage, so views share it, and it goes when the storage does.
"""

from __future__ import annotations

import mmap
import sys
import weakref
from typing import Any

torch: Any = sys.modules["torch"]

# Integers and bools are masks, lengths and tokens. Few floats decide anything, and they cost more.
MOST_INTEGERS, MOST_FLOATS = 1 << 24, 1 << 12
# Quantized weights and 8-bit optimizers are integers too. Past this, the oldest large shadows go.
MOST_BYTES, LARGE_BYTES = 256 << 20, 64 << 10
MOST_INVENTED = 1 << 22

storage_id = torch._C._storage_id
random = torch.Generator()
random.manual_seed(0)


def _zeros(size: int) -> Any:
    """Large ones bypass malloc, whose heap they would leave full of holes."""
    if size < LARGE_BYTES:
        return torch.zeros(size, dtype=torch.uint8, device="cpu").untyped_storage()
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()


class Shadow:
    __slots__ = ("guessed", "storage", "watch")

    def __init__(self, tensor: Any, guessed: bool) -> None:
        real, key = tensor.untyped_storage(), storage_id(tensor)
        self.storage = _zeros(real.nbytes())
        self.guessed = guessed
        self.watch = weakref.ref(real, lambda _, forget=known.pop: forget(key, None))  # type: ignore[misc]

    def view(self, tensor: Any) -> Any:
        if tensor.untyped_storage().nbytes() > self.storage.nbytes():  # it has been resized
            old, self.storage = self.storage, _zeros(tensor.untyped_storage().nbytes())
            self.storage[: old.nbytes()].copy_(old)
        empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return empty.set_(self.storage, tensor.storage_offset(), tensor.shape, tensor.stride())


known: dict[int, Shadow] = {}
_large: dict[int, int] = {}  # the bytes of large shadows, oldest first; some have gone
_stock: dict[Any, Any] = {}  # invented floats of each type


def _make_room(key: int, size: int) -> None:
    for gone in [it for it in list(_large) if it == key or it not in known]:
        del _large[gone]
    while sum(_large.values()) + size > MOST_BYTES:
        oldest = next(iter(_large))
        del _large[oldest]
        known.pop(oldest, None)
    _large[key] = size


def is_float(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def can_keep(tensor: Any) -> bool:
    most = MOST_FLOATS if is_float(tensor) else MOST_INTEGERS
    if tensor.numel() > most:
        return False
    return bool(tensor.untyped_storage().nbytes() <= most * tensor.element_size())


def _draw(count: int, dtype: Any) -> Any:
    numbers = torch.empty(count, dtype=torch.float32, device="cpu")
    return numbers.uniform_(0.1, 0.9, generator=random).to(dtype)


def invent(tensor: Any) -> Any:
    """Floats are finite, positive and all different. Integers are valid indices."""
    if not is_float(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    count = tensor.numel()
    if not MOST_FLOATS < count <= MOST_INVENTED:
        return _draw(count, tensor.dtype).view(tensor.shape)
    # Drawing so many anew for each layer would take most of a plan's time.
    if len(_stock.get(tensor.dtype, ())) < 2 * count:
        _stock[tensor.dtype] = _draw(2 * count, tensor.dtype)
    start = int(torch.randint(count, (), generator=random, device="cpu"))
    return _stock[tensor.dtype][start : start + count].view(tensor.shape)


def of(tensor: Any) -> Any:
    shadow = known.get(storage_id(tensor))
    return shadow.view(tensor) if shadow else invent(tensor)


def prepare(tensor: Any, guessed: bool) -> Shadow:
    """For a write to the tensor. What it leaves of an unknown storage is a guess."""
    whole = tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes()
    shadow = known.get(storage_id(tensor))
    if shadow is None:
        if tensor.untyped_storage().nbytes() >= LARGE_BYTES:
            _make_room(storage_id(tensor), tensor.untyped_storage().nbytes())
        shadow = known[storage_id(tensor)] = Shadow(tensor, guessed=True)
    shadow.guessed = guessed or (shadow.guessed and not whole)
    return shadow


def keep(tensor: Any, values: Any, guessed: bool) -> None:
    if can_keep(tensor):
        prepare(tensor, guessed).view(tensor).copy_(values)


def forget(tensor: Any) -> None:
    known.pop(storage_id(tensor), None)
