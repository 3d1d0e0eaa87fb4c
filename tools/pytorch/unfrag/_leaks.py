"""When to look for a leak while the program runs, and which leaks get a warning."""

from __future__ import annotations

from ._engine import Usage

# The step whose end first has all that lasts, and the first at which a leak can be told.
BASELINE_STEP = 2
FIRST_SEARCH_STEP = 5
FIRST_ROUTINE_STEP = 16
# Growth brings a search forward if it is this part of the room that is left, and of the GPU.
SHARE_OF_ROOM = 1 / 4
SHARE_OF_GPU = 1 / 256
# A leak gets a warning while the job runs if it will fill the GPU within this many steps.
WARNING_STEPS = 100_000


def is_urgent(usage: Usage) -> bool:
    return bool(usage.leaks) and usage.steps_left is not None and usage.steps_left <= WARNING_STEPS


class Lookout:
    """A search takes a report, so it runs only when the number of steps has doubled, or growth has
    used up a good part of the room. The second finds a leak that is fast or starts late."""

    def __init__(self) -> None:
        self._live_at_last_search: dict[int, int] = {}

    def is_due(self, step: int, device: int, live: int, peak: int, capacity: int) -> bool:
        if step < BASELINE_STEP:
            return False
        growth = live - self._live_at_last_search.setdefault(device, live)
        is_routine = step >= FIRST_ROUTINE_STEP and step & (step - 1) == 0
        is_fast = growth >= max((capacity - peak) * SHARE_OF_ROOM, capacity * SHARE_OF_GPU)
        if step < FIRST_SEARCH_STEP or not (is_routine or is_fast):
            return False
        self._live_at_last_search[device] = live
        return growth > 0
