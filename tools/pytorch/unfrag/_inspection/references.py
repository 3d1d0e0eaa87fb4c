"""Follows Python's references from the program's variables, and names what they lead to.

It runs none of the program's code: no property, no `__getattr__` and no `__iter__`.
"""

from __future__ import annotations

import collections
import gc
import inspect
import sys
import time
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

# Past these lies the whole interpreter, or nothing.
NOT_ENTERED = (type, types.ModuleType, types.CodeType, types.BuiltinFunctionType)
# A notebook's machinery refers to every variable and output.
SHELL_PACKAGES = ("IPython", "ipykernel", "traitlets")
SEQUENCES = (list, tuple, collections.deque)
# A module keeps in these what reads as its attributes.
MODULE_TABLES = ("._modules", "._parameters", "._buffers")
UNNAMED = "[...]"
LONGEST_KEY = 40
# Of a container with more items, such as a data set, only both ends are followed.
MOST_ITEMS = 50_000
# A cycle is looked for among this many of an object's holders.
MOST_HOLDERS = 200


class Variable(NamedTuple):
    name: str
    function: str  # "" for a global
    frame: int  # the id() of its frame, or 0


def is_a(thing: object, kind: Any) -> bool:
    """isinstance() would ask a proxy for its `__class__`."""
    return issubclass(type(thing), kind)


def attributes(thing: object) -> dict[str, Any]:
    for kind in type(thing).__mro__:
        slot: Any = vars(kind).get("__dict__")
        if is_a(slot, (types.GetSetDescriptorType, types.MemberDescriptorType)):
            found = slot.__get__(thing)
            return found if is_a(found, dict) else {}
    return {}


def variables(frame: types.FrameType) -> dict[str, Any]:
    """Before Python 3.13, reading f_locals leaves a copy in the frame, which would keep each
    variable's value alive after its `del`."""
    code, held = frame.f_code, frame.f_locals
    copy = dict(held) if type(held) is dict or code.co_flags & inspect.CO_OPTIMIZED else {}
    # Three references are the frame's, ours and the argument. A fourth is the program's locals().
    if type(held) is dict and code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(held) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            held.pop(name, None)
    return copy


def _key_text(key: object) -> str:
    """Only a key that is written in source code is shown. Python interns those, and no data."""
    if type(key) is int and 0 <= key < MOST_ITEMS:
        return f"[{key}]"
    is_word = type(key) is str and key.isidentifier() and 1 < len(key) <= LONGEST_KEY
    return f"['{key}']" if is_word and sys.intern("".join(list(str(key)))) is key else UNNAMED


def _children(thing: Any) -> list[Any]:
    kind = type(thing)
    if kind is types.FunctionType:
        return [*(thing.__closure__ or ()), *(thing.__defaults__ or ())]
    if kind is types.FrameType:
        return list(variables(thing).values()) if thing.f_code.co_name != "<module>" else []
    children = gc.get_referents(thing)
    if len(children) > MOST_ITEMS:
        del children[MOST_ITEMS // 2 : -MOST_ITEMS // 2]
    return children


class References:
    """A tree of shortest paths. What an earlier call of follow() reached keeps its path."""

    def __init__(self, deadline: float, set_aside: Any = ()) -> None:
        self.is_whole = True  # false once time has run out
        self.set_aside: list[Any] = []  # reached, but not entered
        self.shared: set[int] = set()  # of those, the ones with several holders
        self._deadline, self._set_aside = deadline, set_aside
        self._holder: dict[int, Any] = {}
        self._reached: list[Any] = []  # so that no id() is used twice
        self._labels: dict[int, dict[int, str]] = {}
        self._enters: dict[type, bool] = {}

    def __contains__(self, thing: object) -> bool:
        return id(thing) in self._holder

    def _is_entered(self, kind: type) -> bool:
        if kind not in self._enters:
            package = str(vars(kind).get("__module__", "")).partition(".")[0]
            self._enters[kind] = not issubclass(kind, NOT_ENTERED) and package not in SHELL_PACKAGES
        return self._enters[kind]

    def _take(self, thing: Any, holder: Any, found: list[Any]) -> None:
        if id(thing) in self._holder:
            # A global is met twice: in its module, and in the frame that runs the module.
            first = self._holder[id(thing)]
            is_same = type(first) is type(holder) is Variable and first[:2] == holder[:2]
            if is_a(thing, self._set_aside) and not is_same:
                self.shared.add(id(thing))
        elif self._is_entered(type(thing)):
            self._holder[id(thing)] = holder
            self._reached.append(thing)
            (self.set_aside if is_a(thing, self._set_aside) else found).append(thing)

    def follow(self, roots: Iterable[tuple[Variable, Any]]) -> list[Any]:
        """Gives the objects that were not reached before."""
        found: list[Any] = []
        for variable, value in roots:
            self._take(value, variable, found)
        return self.enter(found)

    def enter(self, found: list[Any]) -> list[Any]:
        for thing in found:
            if time.monotonic() > self._deadline:
                self.is_whole = False
                break
            for child in filter(gc.is_tracked, _children(thing)):
                self._take(child, thing, found)
        return found

    def pass_over(self, things: Iterable[Any]) -> None:
        """No search will go through these."""
        self._holder.update((id(it), Variable("", "", 0)) for it in things)

    def enter_everything(self) -> None:
        self._set_aside = ()

    def holders(self, thing: object) -> list[Any]:
        """From its variable down to the object itself."""
        chain = [thing]
        while type(chain[-1]) is not Variable:
            chain.append(self._holder[id(chain[-1])])
        return chain[::-1]

    def _labels_of(self, holder: Any, owner: Any, label: str) -> dict[int, str]:
        if is_a(holder, dict):
            items = list(dict.items(holder))[:MOST_ITEMS]
            if label in MODULE_TABLES or attributes(owner) is holder:
                return {id(v): f"[{k}]" if str(k).isdigit() else f".{k}" for k, v in items}
            return {id(value): _key_text(key) for key, value in items}
        for kind in SEQUENCES:
            if is_a(holder, kind):
                places = zip(range(MOST_ITEMS), kind.__iter__(holder))
                return {id(item): f"[{index}]" for index, item in places}
        named = attributes(holder)
        return {id(named): "", **{id(value): f".{name}" for name, value in named.items()}}

    def path(self, thing: object) -> list[str]:
        """The parts of an expression for it, such as ["self", ".state", "['model']"]."""
        chain = self.holders(thing)
        parts = [chain[0].name]
        for owner, holder, child in zip(chain, chain[1:], chain[2:]):
            if id(holder) not in self._labels:
                self._labels[id(holder)] = self._labels_of(holder, owner, parts[-1])
            parts.append(self._labels[id(holder)].get(id(child), UNNAMED))
        return [part for part in parts if part and part not in MODULE_TABLES]

    def name(self, thing: object) -> str:
        """An expression that can be pasted, or "" where there is none."""
        parts = self.path(thing) if thing in self else [UNNAMED]
        return "" if UNNAMED in parts else "".join(parts)


def garbage_around(thing: object, ours: list[Any], deadline: float) -> list[Any]:
    """The objects that hold `thing`, if nothing but each other holds them. Else none.

    `ours` are the caller's own containers of `thing`. As in Python's collector, the proof is that
    the holders' references to each other account for the whole of their reference counts.
    """
    holders: list[Any] = [object()]  # the first shows what our own references add to a count
    known = {id(thing), id(holders), *map(id, ours)}
    latest: tuple[Any, ...] = (thing,)
    while latest:
        if len(holders) > MOST_HOLDERS or time.monotonic() > deadline:
            return []
        new = [it for it in gc.get_referrers(*latest) if id(it) not in known and it is not latest]
        if any(is_a(it, NOT_ENTERED) for it in new):
            return []
        known.update(map(id, new))
        holders += new
        latest = tuple(new)
        del new
    inner = collections.Counter(map(id, gc.get_referents(thing, *holders)))
    outer = {sys.getrefcount(it) - inner[id(it)] for it in holders}
    return holders[1:] if len(outer) == 1 else []
