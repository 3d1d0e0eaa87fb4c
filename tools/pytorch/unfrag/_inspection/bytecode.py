"""What a function that is under way will still do, as far as its instructions show."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType

JUMPS = {*dis.hasjrel, *dis.hasjabs}
# A list that is only added to makes no use of its items.
ADDING = ("append", "extend", "add")


def _names(instruction: dis.Instruction, verb: str) -> tuple[str, ...]:
    """The variables that it reads, for LOAD, or sets, for STORE."""
    kind, value = instruction.opname, instruction.argval
    if verb not in kind or not any(it in kind for it in ("_FAST", "_NAME", "_GLOBAL", "_DEREF")):
        return ()
    return value if type(value) is tuple else (value,)


def globals_in(code: CodeType) -> Iterator[str]:
    yield from (it.argval for it in dis.get_instructions(code) if it.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from globals_in(inner)


class Ahead:
    def __init__(self, code: CodeType, offset: int, line: int) -> None:
        self._all = list(dis.get_instructions(code))
        self._offset, self._line = offset, line
        starts = dict(dis.findlinestarts(code))
        self._lines, latest = {}, 0
        for instruction in self._all:
            latest = self._lines[instruction.offset] = starts.get(instruction.offset) or latest
        loops = [
            range(it.argval, it.offset + 1)
            for it in self._all
            if it.opcode in JUMPS and it.argval <= offset <= it.offset
        ]
        self.is_in_loop = bool(loops)
        self._loops_begin = min((it.start for it in loops), default=offset)
        self._loops_end = max((it.stop for it in loops), default=offset)

    def _reads(self, begin: int, end: float) -> set[str]:
        return {
            name
            for it, following in zip(self._all, self._all[1:])
            if begin <= it.offset < end and following.argval not in ADDING
            for name in _names(it, "LOAD")
        }

    def read_in_loops(self) -> set[str]:
        return self._reads(self._loops_begin, self._loops_end)

    def read_later(self) -> set[str]:
        return self._reads(self._loops_end, float("inf"))

    def carried(self) -> set[str]:
        """The variables that each turn of the loops reads, and only then sets."""
        read: set[str] = set()
        first_set: dict[str, bool] = {}
        for it in self._all:
            if self._loops_begin <= it.offset < self._loops_end:
                read.update(_names(it, "LOAD"))
                for name in _names(it, "STORE"):
                    first_set.setdefault(name, name in read)
        return {name for name, was_read in first_set.items() if was_read}

    def being_replaced(self) -> set[str]:
        """The variables that the statement under way is about to set, and has not read."""
        line = [it for it in self._all if self._lines[it.offset] == self._line]
        stored = {name for it in line if it.offset > self._offset for name in _names(it, "STORE")}
        return stored - {name for it in line for name in _names(it, "LOAD")}

    def backward(self) -> tuple[bool, bool]:
        """Whether it asks for gradients at its line or a later one; and whether that is sure to be
        for this pass, with no branch around it and no change of mode before it."""
        rest = [it for it in self._all if self._lines[it.offset] >= self._line]
        names = [it.argval if it.opcode in dis.hasname else "" for it in rest]
        for index, name in enumerate(names):
            if "backward" in name or name == "grad":
                may_be_skipped = any(
                    it.opcode in JUMPS and "_IF_" in it.opname and it.argval > rest[index].offset
                    for it in rest[:index]
                    if it.offset > self._offset
                )
                return True, not may_be_skipped and "train" not in names[:index]
        return False, False
