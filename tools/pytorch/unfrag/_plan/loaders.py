"""Shortens each pass over a DataLoader without missing its peak.

A pass gives its first batches until live bytes have settled. It then reads the rest on the CPU, and
gives only the largest. A pass in which live bytes keep growing, or that does no work on the card,
runs whole.
"""

from __future__ import annotations

import contextlib
import copy
import os
import sys
import time
import weakref
from collections.abc import Generator, Iterator, Mapping
from itertools import islice
from typing import Any

from . import findings
from .findings import progress

torch: Any = sys.modules["torch"]

# Steps, or batches of an evaluation. The second has the optimizer's state; two more show growth.
SETTLING_ROUNDS = 4
# A loop that goes this many batches without an optimizer's step may have no optimizer.
MOST_ACCUMULATED = 64
# Reading ends at either. Workers take none of this process's CPU time.
SCAN_CPU_SECONDS, SCAN_SECONDS = 15, 45
# Growth counts if it would add this share of the live bytes by the end of the pass.
NOTABLE_GROWTH = 0.002
ASSUMED_BATCHES = 100_000  # of a loader with no length


def _size_of(batch: Any) -> tuple[int, int]:
    """Its elements, and its longest row: attention grows with the square of that."""
    if isinstance(batch, torch.Tensor):
        return batch.numel(), max(batch.shape[1:], default=0)
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif hasattr(batch, "to_dict") and hasattr(batch, "to"):  # as a batch of graphs has
        batch = list(batch.to_dict().values())
    if isinstance(batch, (list, tuple)):
        sizes = [(0, 0), *map(_size_of, batch)]
        return sum(size[0] for size in sizes), max(size[1] for size in sizes)
    return (len(batch) if isinstance(batch, str) else getattr(batch, "nbytes", 1)), 0


def _live_bytes() -> int:
    return int(
        torch._C._cuda_memoryStats(torch.cuda.current_device())["requested_bytes"]["all"]["current"]
    )


def _is_growing(live: list[int], rounds_left: float) -> bool:
    """Pairs are compared across half of the pass, so that uneven batches hide no growth."""
    half = len(live) // 2
    gain = min(live[-2:]) - max(live[half - 2 : half])
    return gain / (len(live) - half - 1) * rounds_left > NOTABLE_GROWTH * live[-1]


class Data:
    """What is known of one data set, over all the passes over it."""

    def __init__(self, batches: int | None) -> None:
        self.facts: dict[str, Any] = {"batches": batches, "run": 0, "read": 0, "training": False}
        self.largest: list[Any] | None = None  # None until the data has been read
        self.grows = False


class Pass:
    def __init__(self, source: Iterator[Any], data: Data) -> None:
        self._source, self._data = source, data
        self._given, self._per_step = 0, 1
        self._most_given = [0, 0]
        self._batches = self._all()

    def __iter__(self) -> Pass:
        return self

    def __len__(self) -> int:
        return len(self._source)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __next__(self) -> Any:
        batch = next(self._batches)
        self._given += 1
        self._most_given = [*map(max, self._most_given, _size_of(batch))]
        for key in ("run", "read"):
            self._data.facts[key] = max(self._data.facts[key], self._given)
        return batch

    def _note_work(self, training: bool) -> None:
        facts = self._data.facts
        facts["training"] |= training
        findings.saw["evaluation"] |= not training
        if not any(facts is listed for listed in findings.saw["loaders"]):
            findings.saw["loaders"].append(facts)

    def _has_settled(self, live: list[int]) -> bool:
        data = self._data
        if os.environ.get("UNFRAG_PLAN_WHOLE"):
            return False
        if data.largest is not None and not data.grows:
            return True
        if len(live) < SETTLING_ROUNDS:
            return False
        left = ((data.facts["batches"] or ASSUMED_BATCHES) - self._given) / self._per_step
        growing = _is_growing(live, left)
        data.grows |= growing
        return not growing

    def _first(self) -> Generator[Any, None, bool]:
        """Gives whether batches are left. A script may fetch several before it uses any."""
        work, backward_work, steps = progress.work, progress.backward_work, progress.steps
        live: list[int] = []
        round_began = 0
        while True:
            try:
                yield next(self._source)
            except StopIteration:
                self._data.facts["batches"] = self._given
                return False
            if progress.work == work:
                continue
            work, training = progress.work, progress.backward_work != backward_work
            self._note_work(training)
            if (
                training
                and progress.steps == steps
                and self._given - round_began < MOST_ACCUMULATED
            ):
                continue
            self._per_step, round_began, steps = (
                self._given - round_began,
                self._given,
                progress.steps,
            )
            live.append(_live_bytes())
            if self._has_settled(live):
                return True

    def _scan(self, wanted: int) -> list[Any]:
        """Finds the largest batches. Gives `wanted` ordinary ones to put around them."""
        most, read = list(self._most_given), self._given
        largest: dict[int, Any] = {}
        ordinary: list[Any] = []
        deadline = time.monotonic() + SCAN_SECONDS
        cpu_deadline = time.process_time() + SCAN_CPU_SECONDS
        for batch in self._source:
            read += 1
            for measure, size in enumerate(_size_of(batch)):
                if size > most[measure]:
                    most[measure], largest[measure] = size, batch
            if len(ordinary) < wanted:
                ordinary.append(batch)
            if time.monotonic() > deadline or time.process_time() > cpu_deadline:
                break
        else:
            self._data.facts["batches"] = read
        self._data.facts["read"] = read
        self._data.largest = list({id(batch): batch for batch in largest.values()}.values())
        return [batch for batch in ordinary if not any(batch is it for it in largest.values())]

    def _all(self) -> Iterator[Any]:
        if not (yield from self._first()):
            return
        (findings.FOLDER / "shortened").touch()
        wanted = 4 * self._per_step + 2
        ordinary = iter(self._scan(wanted)) if self._data.largest is None else self._source
        for batch in self._data.largest or ():
            # It comes last in its step, when the gradients of the others are there.
            yield from islice(ordinary, -(self._given + 1) % self._per_step)
            yield copy.deepcopy(batch)
            yield from islice(ordinary, 1)  # which may meet what it left behind
        # The pass ends at the same place in a step as a whole one, with or without gradients.
        yield from islice(
            ordinary, ((self._data.facts["batches"] or 0) - self._given) % self._per_step
        )


_known: dict[tuple[int, int | None], Data] = {}


def _data_of(dataset: Any, batches: int | None) -> Data:
    key = id(dataset), batches
    if key not in _known:
        _known[key] = Data(batches)
        with contextlib.suppress(TypeError):  # a list takes no weak reference
            weakref.finalize(dataset, _known.pop, key)  # another may get its id
    return _known[key]


def _shorten(loader_class: Any) -> None:
    iterate = loader_class.__iter__

    def shortened(loader: Any) -> Iterator[Any]:
        source: Iterator[Any] = iterate(loader)
        if type(loader)._unfrag_shortened is not shortened:
            return source
        try:
            batches = len(loader)
        except (TypeError, NotImplementedError):
            batches = None
        return Pass(source, _data_of(loader.dataset, batches))

    loader_class.__iter__ = loader_class._unfrag_shortened = shortened


def install() -> None:
    loader_class = torch.utils.data.DataLoader
    _shorten(loader_class)

    def on_subclass(subclass: Any, /, **keywords: Any) -> None:
        """One that keeps its workers draws each epoch from a pass that must never end."""
        super(loader_class, subclass).__init_subclass__(**keywords)
        own = getattr(vars(subclass).get("__iter__"), "__code__", None)
        if own and "next" in own.co_names and not {"iter", "__iter__"} & set(own.co_names):
            _shorten(subclass)

    loader_class.__init_subclass__ = classmethod(on_subclass)
