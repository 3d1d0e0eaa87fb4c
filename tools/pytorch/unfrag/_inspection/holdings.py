"""Sorts the tensors on one GPU by what keeps them alive.

The order of the search is the evidence. Variables come first, so a tensor that is found only
afterwards, through an optimizer, an exception or a notebook's outputs, has no other holder.
"""

from __future__ import annotations

import collections
import gc
import itertools
import math
import re
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import _notebook
from .._steps import Turns
from . import stack
from .idle import idle_models
from .models import count_changes, tree_of, weights_of
from .references import SEQUENCES, UNNAMED, References, Variable, attributes, garbage_around, is_a

OUTPUT_NAME = re.compile(r"_{1,3}|_\d+|_oh|Out")
COMMON_PACKAGES = ("builtins", "collections", "torch")
# It stands for the variable that an optimizer inside another lacks.
WRAPPED = Variable("optimizer", "", -1)
MOST_ADDRESSES = 24
MOST_CYCLE_SEARCHES = 3
# An optimizer that sat out this many of a newer one's steps is not taking turns with it.
STEPS_SAT_OUT = 8
FEWEST_IN_A_COLLECTION = 3


class Block(NamedTuple):
    """A tensor, and the memory that it shares with its views."""

    address: int
    size: int
    tensor: Any


def shape_text(tensor: Any) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def parameters_of(optimizer: Any) -> list[Any]:
    return [it for group in attributes(optimizer).get("param_groups", ()) for it in group["params"]]


class Holding:
    def __init__(self, kind: str, name: str, function: str) -> None:
        self.kind, self.name, self.function = kind, name, function
        self.blocks: list[Block] = []
        self.is_shared = False
        self.form = ""  # of the container: see Census.form_of()
        self.optimizer = ""  # that has state for a model which is idle

    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def to_json(self) -> dict[str, Any]:
        largest = max(self.blocks, key=lambda block: block.size)
        sample = self.blocks[:: -(-len(self.blocks) // MOST_ADDRESSES)]
        return {
            "kind": self.kind,
            "held_by": self.name,
            "function": self.function,
            "bytes": self.size(),
            "tensors": len(self.blocks),
            "shape": shape_text(largest.tensor),
            "shared": self.is_shared,
            "form": self.form,
            "optimizer": self.optimizer,
            "addresses": [block.address for block in (largest, *sample, self.blocks[-1])],
        }


class Census:
    def __init__(self, torch: Any, device: int, deadline: float) -> None:
        self._torch, self._device, self._deadline = torch, device, deadline
        aside = (torch.optim.Optimizer, BaseException, types.TracebackType)
        self.references = References(deadline, aside)
        self.modules: list[Any] = []  # that a variable leads to
        self.optimizers: list[Any] = []  # that are in use
        self.tensors: list[Any] = []  # that a variable leads to
        self._holdings: dict[tuple[str, str, str], Holding] = {}
        self._counted: set[int] = set()

    def block(self, tensor: Any) -> Block | None:
        """None for a tensor that has no memory of its own on this GPU."""
        try:
            storage = self._torch._C.TensorBase.untyped_storage(tensor)
            if storage.device.type != "cuda" or storage.device.index != self._device:
                return None
            address, size = storage.data_ptr(), storage.nbytes()
        except RuntimeError:  # it is sparse, or a wrapper of other tensors
            return None
        return Block(address, size, tensor) if address and size else None

    def tensors_in(self, things: Iterable[Any]) -> list[Any]:
        return [it for it in things if is_a(it, self._torch.Tensor)]

    def size_of(self, tensors: Iterable[Any]) -> int:
        return sum({it.address: it.size for it in map(self.block, tensors) if it}.values())

    def holdings(self, *kinds: str) -> list[Holding]:
        found = [it for it in self._holdings.values() if it.blocks]
        found = [it for it in found if not kinds or it.kind in kinds]
        return sorted(found, key=Holding.size, reverse=True)

    def _count(self, kind: str, name: str, function: str, tensors: Iterable[Any]) -> Holding:
        holding = self._holdings.setdefault((kind, name, function), Holding(kind, name, function))
        for block in map(self.block, tensors):
            if block and block.address not in self._counted:
                self._counted.add(block.address)
                holding.blocks.append(block)
        return holding

    def _count_under(self, kind: str, holder: Any, tensors: Iterable[Any]) -> Holding:
        variable = self.references.holders(holder)[0]
        name = self.references.name(holder) or variable.name
        holding = self._count(kind, name, variable.function, tensors)
        holding.is_shared |= id(holder) in self.references.shared
        return holding

    def _with_gradients(self, things: Iterable[Any]) -> list[Any]:
        tensors = self.tensors_in(things)
        return tensors + _gradients(tensors)

    def collection_of(self, tensor: Any) -> tuple[str, bool]:
        """The outermost container on its path, or else its own name; and whether it is in one."""
        parts = self.references.path(tensor)
        for index, part in enumerate(parts):
            if part == UNNAMED or part[1:-1].isdigit():
                return "".join(parts[:index]), True
        return "".join(parts), False

    def form_of(self, tensor: Any) -> str:
        """How code can reach it in its collection: as an item of a "list", or of a "list_of_views",
        to which several may be added at once; inside an item of a "nested_list"; or anywhere in a
        "dict". Or "", where another kind of object is between."""
        name, chain = self.collection_of(tensor)[0], self.references.holders(tensor)[1:-1]
        way = list(itertools.dropwhile(lambda it: self.references.name(it) != name, chain))
        if not way or not all(is_a(it, (dict, *SEQUENCES)) for it in way):
            return ""
        if is_a(way[0], (list, collections.deque)):
            is_part = tensor.numel() * tensor.itemsize < self.size_of([tensor])
            return "nested_list" if len(way) > 1 else "list_of_views" if is_part else "list"
        return "dict" if is_a(way[0], dict) else ""

    def take(self, moment: stack.Moment, turns: dict[int, Turns]) -> None:
        calls = [it for it in (*moment.calls, *moment.others) if not it.is_in("IPython")]
        outputs = self._follow_variables(calls)
        aside = list(self.references.set_aside)
        self.references.enter_everything()
        if self.references.is_whole:
            aside = self._count_idle_models(calls, aside)
        self._count_models()
        if self.references.is_whole:
            self._count_optimizers(
                [it for it in aside if is_a(it, self._torch.optim.Optimizer)], turns
            )
            self._count_exceptions(
                [it for it in aside if not is_a(it, self._torch.optim.Optimizer)], moment
            )
            for variable, value in outputs:
                found = self.references.follow([(variable, value)])
                self._count("output_history", variable.name, "", self._with_gradients(found))
        else:
            self.optimizers = [it for it in aside if is_a(it, self._torch.optim.Optimizer)]

    def _follow_variables(self, calls: list[stack.Call]) -> list[tuple[Variable, Any]]:
        """Gives a notebook's outputs, which it leaves out."""
        shell = _notebook.shell()
        cells = shell.user_ns if shell else {}
        groups = [call.roots() for call in calls if call.is_users]
        groups += stack.users_globals().values()
        groups += [call.roots() for call in calls if not call.is_users]
        for group in groups:
            found = self.references.follow(
                (variable, value)
                for variable, value in group
                if not (OUTPUT_NAME.fullmatch(variable.name) and cells and not variable.function)
            )
            self.modules += [it for it in found if is_a(it, self._torch.nn.Module)]
            self.tensors += self.tensors_in(found)
        history = dict(cells.get("_oh", {}))
        return [(Variable(f"Out[{number}]", "", 0), value) for number, value in history.items()]

    def _count_idle_models(self, calls: list[stack.Call], aside: list[Any]) -> list[Any]:
        """Gives what is left of `aside` without their optimizers."""
        optimizers = [it for it in aside if is_a(it, self._torch.optim.Optimizer)]
        theirs: set[int] = set()
        inner: set[int] = set()
        for model in idle_models(self._torch, self.modules, calls, self._deadline):
            weights = weights_of(model)
            name, function = self._latest_like(model), self.references.holders(model)[0].function
            holding = self._count("idle_model", name, function, self._with_gradients(weights))
            inner.update(tree_of(model))
            for optimizer in optimizers:
                if not set(map(id, weights)).isdisjoint(map(id, parameters_of(optimizer))):
                    theirs.add(id(optimizer))
                    if state := self.tensors_in(_state_of(optimizer)):
                        holding.optimizer = self._latest_like(optimizer)
                        self._count("idle_model", name, function, state)
        self.modules = [it for it in self.modules if id(it) not in inner]
        return [it for it in aside if id(it) not in theirs]

    def _latest_like(self, thing: Any) -> str:
        """Its name; or, for an item of a list, the name that each has when it has been added."""
        name = self.references.name(thing)
        lists = [it for it in self.references.holders(thing) if type(it) is list]
        start = self.references.name(lists[0]) if lists and name else ""
        return start + "[-1]" + name[len(start) :].partition("]")[2] if start else name

    def _count_models(self) -> None:
        for module in self.modules:
            tables = attributes(module)
            own = [*tables.get("_parameters", {}).values(), *tables.get("_buffers", {}).values()]
            if own := self.tensors_in(own):
                chain = self.references.holders(module)
                model = next(it for it in chain if is_a(it, self._torch.nn.Module))
                self._count_under("parameters", model, own)
                self._count_under("gradients", model, _gradients(own))

    def _count_optimizers(self, optimizers: list[Any], turns: dict[int, Turns]) -> None:
        # A wrapper, such as Accelerate's, has no groups of its own.
        inner = [it for wrapper in optimizers for it in attributes(wrapper).values()]
        for it in inner:
            if is_a(it, self._torch.optim.Optimizer) and it not in self.references:
                self.references.follow([(WRAPPED, it)])
                optimizers.append(it)
        optimizers = [it for it in optimizers if parameters_of(it)]
        has_model = bool(self.holdings("parameters"))
        orphans = {
            id(it)
            for it in optimizers
            if has_model and not any(weight in self.references for weight in parameters_of(it))
        }
        for optimizer in optimizers:
            is_old = id(optimizer) in turns and (
                id(optimizer) in orphans
                or any(_replaces(it, optimizer, turns) for it in optimizers)
            )
            weights = parameters_of(optimizer)
            held = _state_of(optimizer)
            if is_old and id(optimizer) in orphans:
                self._count_under("old_model", optimizer, self._with_gradients(weights + held))
            elif is_old:
                self._count_under("old_optimizer", optimizer, self.tensors_in(held))
            else:
                self.optimizers.append(optimizer)
                self._count_under("parameters", optimizer, weights)
                self._count_under("gradients", optimizer, _gradients(weights))
                self._count_under("optimizer", optimizer, self.tensors_in(held))
        for optimizer in optimizers:
            self.references.enter([optimizer])

    def _count_exceptions(self, errors: list[Any], moment: stack.Moment) -> None:
        for error in sorted(errors, key=lambda it: not is_a(it, BaseException)):
            variable = self.references.holders(error)[0]
            name, found = self._latest_like(error), self.references.enter([error])
            self._count(
                "exception", name or variable.name, variable.function, self.tensors_in(found)
            )
        for variable, error in moment.exceptions:
            found = self.references.follow([(variable, error)])
            self._count("exception", variable.name, "", self.tensors_in(found))

    def count_cache(self, tensors: list[Any]) -> None:
        if tensors and tensors[0] in self.references:
            function = self.references.holders(tensors[0])[0].function
            self._count("kv_cache", self.collection_of(tensors[0])[0], function, tensors)

    def count_the_rest(self, inside_model: set[int]) -> None:
        """`inside_model` has the frames whose variables are the forward pass's own."""
        shapes = {it.tensor.shape for model in self.holdings("parameters") for it in model.blocks}
        for tensor in self.tensors:
            block = self.block(tensor)
            if block is None or block.address in self._counted:
                continue
            chain = self.references.holders(tensor)
            name, is_inside = self.collection_of(tensor)
            kind = "collection" if is_inside and chain[0].frame not in inside_model else "variable"
            # Loading sets a tensor once. An average of the weights is changed at every step.
            if (
                is_a(chain[-2], dict)
                and is_inside
                and tensor.shape in shapes
                and count_changes(tensor) <= 1
            ):
                kind = "weights_copy"
            holding = self._count(kind, name, chain[0].function, [tensor])
            if kind != "variable" and len(holding.blocks) <= FEWEST_IN_A_COLLECTION:
                holding.form = self.form_of(tensor)
        for holding in self.holdings("collection", "weights_copy"):
            if len(holding.blocks) < FEWEST_IN_A_COLLECTION:
                holding.kind = "variable"

    def count_strays(self, calls: list[stack.Call], is_inference: bool) -> None:
        """Looks among the tensors that no variable leads to, for a cycle, or for a container that
        has no name, such as the list that a comprehension is building. In training, checkpointing
        has such containers of its own."""
        tensor = self._torch.Tensor
        strays = [it for it in gc.get_objects() if issubclass(type(it), tensor)]
        strays[:] = [it for it in strays if it not in self.references]
        for _ in range(MOST_CYCLE_SEARCHES if self.references.is_whole else 0):
            alike: dict[Any, list[int]] = collections.defaultdict(list)
            for index, stray in enumerate(strays):
                address, size, _ = self.block(stray) or (0, 0, None)
                if address and address not in self._counted:
                    alike[stray.dtype, stray.dim(), stray.shape[-1:]].append(index)
            if not alike:
                return
            indices = max(alike.values(), key=lambda it: self.size_of(strays[i] for i in it))
            garbage = garbage_around(strays[indices[0]], [strays], self._deadline)
            if garbage:
                self._count_cycle(garbage, [strays[index] for index in indices], calls)
            elif (
                is_inference
                and len(indices) >= FEWEST_IN_A_COLLECTION
                and _is_kept(strays[indices[0]], strays)
            ):
                self._count("collection", "", "", (strays[index] for index in indices))
            for index in reversed(indices):
                del strays[index]

    def count_unnamed_runs(self, turns: dict[int, Turns]) -> None:
        """Earlier models that only a container with no name keeps, as in `[fit(x) for x in xs]`.
        Each shows by its optimizer, which had finished before a like one began."""
        if self.holdings("cycle") or not self.references.is_whole:
            return
        began = {id(it): turns[id(it)].first for it in self.optimizers if id(it) in turns}
        for old in gc.get_objects():
            if id(old) not in turns or old in self.references:
                continue
            if is_a(old, self._torch.optim.Optimizer) and any(
                _shapes(new) == _shapes(old) and began.get(id(new), math.inf) > turns[id(old)].last
                for new in self.optimizers
            ):
                held = self._with_gradients(parameters_of(old) + _state_of(old))
                self._count("old_model", "", "", held)

    def _count_cycle(self, garbage: list[Any], alike: list[Any], calls: list[stack.Call]) -> None:
        kinds = [type(it) for it in garbage]
        own = [it for it in kinds if it.__module__.partition(".")[0] not in COMMON_PACKAGES]
        functions = [it for it in garbage if type(it) is types.FunctionType]
        name = (own or functions or kinds)[-1].__name__
        found = self.references.follow((Variable(name, "", 0), it) for it in garbage)
        holding = self._count("cycle", name, "", [*self._with_gradients(found), *alike])
        # While a loop's variable has the newest, no collection frees it.
        loops = [call for call in calls if call.is_users and call.ahead().is_in_loop]
        holding.is_shared = any(type(it) in own for call in loops for it in call.variables.values())


def _is_kept(tensor: Any, ours: list[Any]) -> bool:
    """Whether a container has it. One that autograd has saved is in none."""
    holders = gc.get_referrers(tensor)
    return any(is_a(it, (dict, *SEQUENCES)) and it is not ours for it in holders)


def _state_of(optimizer: Any) -> list[Any]:
    state = attributes(optimizer).get("state", {})
    return [it for one in state.values() if is_a(one, dict) for it in one.values()]


def _gradients(tensors: list[Any]) -> list[Any]:
    return [it.grad for it in tensors if it.is_leaf and it.grad is not None]


def _replaces(new: Any, old: Any, turns: dict[int, Turns]) -> bool:
    """Whether `old` had finished before `new` began. Two that take turns are both in use."""
    before, after = turns[id(old)], turns.get(id(new))
    if new is old or before.taken < 2 or (after and after.first < before.last):
        return False
    if after:
        return after.taken >= STEPS_SAT_OUT or _shapes(new) == _shapes(old)
    # One that has yet to step shows that it is at work by the gradients or the state that it has.
    at_work = attributes(new).get("state") or _gradients(parameters_of(new))
    return bool(at_work) and _shapes(new) == _shapes(old)


def _shapes(optimizer: Any) -> list[Any]:
    return [it.shape for it in parameters_of(optimizer)]
