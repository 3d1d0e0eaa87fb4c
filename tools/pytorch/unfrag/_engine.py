"""What a session needs of whatever watches PyTorch's memory: _native.py, or _snapshots.py."""

from __future__ import annotations

from typing import NamedTuple, Protocol


class Leak(NamedTuple):
    site: str
    bytes_per_step: int
    bytes: int


class Usage(NamedTuple):
    """One GPU over the whole run."""

    device: int
    peak_live: int
    spilled: bool
    leaks: list[Leak]
    steps_left: int | None = None  # until the leaks fill it


class Engine(Protocol):
    file: str | None  # the recording, once there is one

    def attach(self) -> None:
        """Called once CUDA is initialised."""

    def step(self, by_hand: bool) -> None: ...

    def live(self, device: int) -> int: ...

    def allocations(self, device: int) -> int:
        """A count that changes with each allocation that succeeds."""

    def report(self, device: int | None, now: bool, color: bool) -> str:
        """On the latest OOM or the spill, unless `now`. None stands for every GPU in use."""

    def readable_file(self) -> str:
        """The run so far, for the command."""

    def usage(self) -> list[Usage]: ...

    def close(self, outcome: str | None) -> None:
        """Completes the recording. The program may go on allocating."""
