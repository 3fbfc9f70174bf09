"""An instance's timers, by tag."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterator
from itertools import count

from hws.errors import InputError


class Timers:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        #: When each is due, and its period if it repeats.
        self.pending: dict[Hashable, tuple[float, float | None]] = {}
        #: Also holds timers that were since cancelled or set again.
        self.heap: list[tuple[float, int, Hashable]] = []
        self.order = count()
        self.next_due = math.inf

    def set(self, seconds: float, tag: Hashable, repeat: bool) -> None:
        if not (seconds > 0 if repeat else seconds == seconds):
            raise InputError(f"a timer cannot {'repeat every' if repeat else 'wait'} {seconds} seconds")
        self._schedule(tag, self.clock() + seconds, seconds if repeat else None)

    def cancel(self, tag: Hashable) -> None:
        self.pending.pop(tag, None)

    def cancel_all(self) -> None:
        self.pending.clear()

    def take_due(self, now: float) -> Iterator[Hashable]:
        """A repeating timer keeps its phase, and skips the beats that it missed."""
        while self.heap and self.heap[0][0] <= now:
            due, _, tag = heapq.heappop(self.heap)
            if tag in self.pending and self.pending[tag][0] == due:
                if period := self.pending.pop(tag)[1]:
                    self._schedule(tag, max(now + period - (now - due) % period, math.nextafter(now, math.inf)), period)
                yield tag
        self.next_due = self.heap[0][0] if self.heap else math.inf

    def save(self) -> list[tuple[Hashable, float, float | None]]:
        return [(tag, due - self.clock(), period) for tag, (due, period) in self.pending.items()]

    def restore(self, saved: list[tuple[Hashable, float, float | None]]) -> None:
        self.pending.clear()
        for tag, left, period in saved:
            self._schedule(tag, self.clock() + left, period)

    def _schedule(self, tag: Hashable, due: float, period: float | None) -> None:
        self.pending[tag] = (due, period)
        heapq.heappush(self.heap, (due, next(self.order), tag))
        if len(self.heap) > 2 * len(self.pending) + 64:
            self.heap[:] = sorted((due, next(self.order), tag) for tag, (due, _) in self.pending.items())
        self.next_due = self.heap[0][0]
