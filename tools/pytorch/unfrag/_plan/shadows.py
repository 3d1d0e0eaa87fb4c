"""Runs one aten operation on the made-up card, and again on the CPU if its tensors are small.

The card's run allocates what a real one would. The CPU's gives masks, lengths and tokens their true
values. Where an unknown float decides an integer or a bool, it is invented, the result is marked as
guessed, and the mark spreads. A guess that sets a shape or reaches Python is noted with its line.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from . import findings, libraries, values, weights
from .findings import progress
from .values import is_float, known, storage_id

torch: Any = sys.modules["torch"]
aten, Tensor = torch.ops.aten, torch.Tensor
tree_map = torch.utils._pytree.tree_map

# An index among more choices than this is a token. Those that end a text lie near either end.
FEWEST_TOKENS = 1024

PLAIN = (Tensor, torch.nn.Parameter)
READS = {"_local_scalar_dense", "equal", "allclose"}
COPIES = {"_to_copy", "copy_"}
SHAPED_BY_VALUES = {
    "nonzero",
    "_unique",
    "_unique2",
    "unique_dim",
    "unique_consecutive",
    "bincount",
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
OVERWRITES = {"copy_", "fill_", "zero_", "random_", "uniform_", "normal_", "bernoulli_"}
PRODUCTS = {"mm", "addmm", "bmm", "convolution", "_scaled_mm"}
# Their integer results are for the backward pass alone.
DECIDE_NOTHING = ("dropout", "attention", "pool", "batch_norm", "embedding_bag")

_random_state = values.random.get_state()


class Traits(NamedTuple):
    name: str
    written: tuple[tuple[int, str], ...]  # the position and name of each such argument
    ignores_first: bool  # the values of its first argument do not matter
    may_decide: bool
    is_random: bool


@functools.cache
def _traits_of(op: Any) -> Traits:
    name = op.overloadpacket.__name__
    arguments = enumerate(op._schema.arguments)
    return Traits(
        name,
        tuple((i, it.name) for i, it in arguments if it.alias_info and it.alias_info.is_write),
        name in OVERWRITES or name.endswith("_like") or name.startswith("new_"),
        not any(word in name for word in DECIDE_NOTHING),
        torch.Tag.nondeterministic_seeded in op.tags,
    )


def _tensors_in(items: Iterable[Any]) -> list[Any]:
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            found += _tensors_in(item)
    return found


def _on_card(tensors: list[Any]) -> list[Any]:
    return [it for it in tensors if it.is_cuda and type(it) in PLAIN and it.layout is torch.strided]


@contextlib.contextmanager
def _cards_randomness() -> Iterator[None]:
    """What the card draws must not move the script's own generator."""
    global _random_state  # noqa: PLW0603
    scripts = torch.get_rng_state()
    torch.set_rng_state(_random_state)
    try:
        yield
    finally:
        _random_state = torch.get_rng_state()
        torch.set_rng_state(scripts)


def _for_cpu(item: Any, made: dict[int, Any]) -> Any:
    """No closure: its cycle would have the collector run sooner, and so hide the script's own."""
    if isinstance(item, Tensor) and item.is_cuda:
        if id(item) not in made:
            made[id(item)] = values.of(item)
        return made[id(item)]
    if isinstance(item, (list, tuple)):
        return [_for_cpu(part, made) for part in item]
    if isinstance(item, torch.device):
        return torch.device("cpu")
    return None if isinstance(item, torch.Generator) else item


def _on_cpu(op: Any, arguments: Any, keywords: Any) -> Any:
    positional, named = _for_cpu((arguments, tuple(keywords.values())), {})
    with _cards_randomness() if _traits_of(op).is_random else contextlib.nullcontext():
        return op(*positional, **dict(zip(keywords, named)))


class Call:
    """An operation with its arguments, and what is known of their values."""

    def __init__(self, op: Any, arguments: Any, keywords: Any, on_card: list[Any]) -> None:
        self.op, self.arguments, self.keywords = op, arguments, keywords
        self.traits = traits = _traits_of(op)
        self.inputs = on_card
        if traits.ignores_first or (keywords and traits.written):
            outputs = [keywords.get(name) for _, name in traits.written]
            read = [it for it in keywords.values() if not any(it is out for out in outputs)]
            self.inputs = _on_card(_tensors_in((arguments[traits.ignores_first :], read)))
        self.unknown, self.guessed = [], False
        for tensor in self.inputs:
            shadow = known.get(storage_id(tensor))
            if shadow:
                self.guessed |= shadow.guessed
            elif tensor.numel():
                self.unknown.append(tensor)
                self.guessed = True

    def on_cpu(self) -> Any:
        return _on_cpu(self.op, self.arguments, self.keywords)

    def can_invent(self) -> bool:
        return all(tensor.numel() <= values.MOST_INVENTED for tensor in self.unknown)


# ---- Operations that would read the card's bytes ----


def _note_read(call: Call, is_number: bool) -> None:
    if call.guessed and not is_number:
        findings.note_guess("branch")


def _read(call: Call) -> Any:
    answer = call.on_cpu() if call.can_invent() else False
    _note_read(call, isinstance(answer, (float, complex)))
    return answer


def _read_back(call: Call, target: Any) -> None:
    source = call.inputs[0]
    _note_read(call, is_float(source))
    if call.can_invent():
        if target.is_pinned():  # the card's own copy is still to come
            torch.cuda.current_stream(source.device).synchronize()
        target.copy_(values.of(source))


def _shape_by_values(call: Call) -> Any:
    """This misses the operation's own scratch memory."""
    first = call.inputs[0]
    if call.guessed:
        findings.note_guess("shape")
    if call.unknown and call.traits.name == "nonzero":  # the most that it could be
        return torch.empty(first.numel(), first.dim(), dtype=torch.int64, device=first.device)

    def upload(result: Any) -> Any:
        tensor = torch.empty_like(result, device=first.device)
        values.keep(tensor, result, call.guessed)
        return tensor

    return tree_map(upload, call.on_cpu())


def _is_mask(index: Any) -> bool:
    return index is not None and index.is_cuda and index.dtype in (torch.bool, torch.uint8)


def _without_masks(indices: Any) -> list[Any]:
    return [
        part
        for index in indices
        for part in (
            run(aten.nonzero.default, (index,), {}).unbind(1) if _is_mask(index) else [index]
        )
    ]


# ---- Values for the results ----


def _assumed_answer(call: Call) -> bool | None:
    """For a test of whether unknown floats are finite. A plan assumes that they are."""
    name, arguments = call.traits.name, call.arguments
    if name in ("isnan", "isinf"):
        return False
    if name in ("eq", "ne") and arguments[0] is arguments[1]:
        return name == "eq"
    if name in ("eq", "ne") and isinstance(arguments[1], float) and math.isinf(arguments[1]):
        return name == "ne"
    return None


def _pick_index(call: Call, result: Any) -> None:
    source, rest = call.arguments[0], call.arguments[1:]
    dimension = -1 if call.traits.name == "multinomial" else (*rest, None)[0]
    count = source.numel() if dimension is None or not source.dim() else source.shape[dimension]
    margin = count // 4 if count > FEWEST_TOKENS else 0
    picks = torch.randint(
        margin, count - margin, result.shape, generator=values.random, device="cpu"
    )
    values.keep(result, picks, guessed=True)


def _compute(call: Call, results: list[Any]) -> None:
    if call.traits.written:
        for tensor in _on_card(results):
            values.prepare(tensor, call.guessed)
        call.on_cpu()
        return
    for tensor, result in zip(results, _tensors_in([call.on_cpu()])):
        if tensor.is_cuda:
            values.keep(tensor, result, call.guessed)


def _give_values(call: Call, results: list[Any], on_card: list[Any]) -> bool:
    name = call.traits.name
    if call.unknown and (not call.traits.may_decide or all(map(is_float, on_card))):
        return False
    if "empty" in name or not any(map(values.can_keep, on_card)):
        return False
    if call.traits.written and not all(map(values.can_keep, on_card)):
        return False
    assumed = _assumed_answer(call) if call.unknown else None
    if assumed is not None:
        values.keep(on_card[0], torch.tensor(assumed, device="cpu"), guessed=False)
    elif call.unknown and name in ("all", "any"):  # mostly assertions
        values.keep(on_card[0], torch.tensor(name == "all", device="cpu"), guessed=True)
    elif call.unknown and name in ("argmax", "argmin", "multinomial"):
        _pick_index(call, on_card[0])
    elif call.can_invent():
        try:
            _compute(call, results)
        except (RuntimeError, IndexError, TypeError, ValueError):  # as where the CPU has no kernel
            return False
    else:
        return False
    return True


def _follow(call: Call, result: Any) -> None:
    arguments, traits = call.arguments, call.traits
    written = [
        arguments[i] if i < len(arguments) else call.keywords.get(n) for i, n in traits.written
    ]
    results = _tensors_in(written or [result])
    if traits.name in COPIES and call.inputs and results[0].is_cpu:
        _read_back(call, results[0])
        return
    if traits.name == "_amp_foreach_non_finite_check_and_unscale_":
        results.pop()  # found_inf stays 0, so the step is taken
    on_card = _on_card(results)
    if on_card and not _give_values(call, results, on_card) and written:
        for tensor in on_card:
            values.forget(tensor)


def _count_progress(name: str) -> None:
    progress.work += 1
    progress.products += name in PRODUCTS
    if torch._C._current_graph_task_id() != -1:
        progress.backward_work += 1


def run(op: Any, arguments: Any, keywords: Any) -> Any:
    name = _traits_of(op).name
    tensors = _tensors_in((arguments, tuple(keywords.values())) if keywords else arguments)
    if name in weights.TOUCHING:
        spared = weights.spare(name, arguments, keywords)
        if spared is not None:
            return spared
    on_card = _on_card(tensors)
    if not on_card and getattr(keywords.get("device"), "type", None) != "cuda":
        return op(*arguments, **keywords)
    progress.operations += 1

    if name == "masked_select" and not keywords:
        source, mask = torch.broadcast_tensors(*arguments)
        return run(aten.index.Tensor, (source, [mask]), {})
    # Writing one value through a mask needs no indices.
    masked = name in INDEXING and any(map(_is_mask, arguments[1]))
    if masked and (name == "index" or arguments[2].numel() != 1):
        return run(op, (arguments[0], _without_masks(arguments[1]), *arguments[2:]), keywords)

    call = Call(op, arguments, keywords, on_card)
    if name in READS:
        return _read(call)
    sized_by_values = name in SHAPED_BY_VALUES or op is aten.repeat_interleave.Tensor
    if sized_by_values and call.inputs and not call.traits.written:
        return _shape_by_values(call)
    if call.unknown:
        _count_progress(name)
    result = libraries.run(op, name, arguments, keywords)
    _follow(call, result)
    return result
