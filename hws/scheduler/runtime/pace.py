"""How many records to handle between two looks at the clock.

A look costs as much as a quick record, and a slow record must not keep the rank from its other duties.
"""

from collections.abc import Callable

_LONGEST_STRIDE = 64
_LAP_SECONDS = 0.0003


class Pace:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.stride = 1

    def lap(self, since: float) -> float:
        """Adjusts the stride to the time that the last one took, and returns the time."""
        now = self.clock()
        if now - since > _LAP_SECONDS:
            self.stride = 1 if now - since > 8 * _LAP_SECONDS else (self.stride + 1) // 2
        elif self.stride < _LONGEST_STRIDE:
            self.stride *= 2
        return now
