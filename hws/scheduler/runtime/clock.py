"""An instance's uses of the clock: its timers, how often to look, and where its time goes."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from typing import Any

from hws.channels.link import Link
from hws.errors import InputError

_LAP_SECONDS = 0.0003


class Timers:
    """An instance's timers, by tag."""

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


class Pace:
    """How many records to handle between two looks at the clock.

    A look costs as much as a quick record, and a slow record must not keep the rank from its other duties.
    """

    def __init__(self, link: Link) -> None:
        self.clock, self.longest_stride = link.now, link.longest_stride
        self.stride = 1

    def lap(self, since: float) -> float:
        """Adjusts the stride to the time that the last one took, and returns the time."""
        now = self.clock()
        if now - since > _LAP_SECONDS:
            self.stride = 1 if now - since > 8 * _LAP_SECONDS else (self.stride + 1) // 2
        elif self.stride < self.longest_stride:
            self.stride *= 2
        return now


class Stopwatch:
    """While an instance is blocked, others run, and their time is not its own."""

    def __init__(self, clock: Callable[[], float], profiler: Any) -> None:
        self.clock = clock
        self.profiler = profiler
        self.working = 0.0
        self.blocked = 0.0
        self.born = self.mark = clock()
        self.blocked_since: float | None = None
        self.last_active = self.born
        self.is_running = False

    def start(self) -> float:
        if self.profiler:
            self.profiler.enable()
        self.mark, self.is_running = self.clock(), True
        if self.blocked_since is not None:
            self.blocked, self.blocked_since = self.blocked + self.mark - self.blocked_since, None
        return self.mark

    def stop(self, worked: bool) -> None:
        self.is_running = False
        if worked:
            self.last_active = self.clock()
            self.working += self.last_active - self.mark
        if self.profiler:
            self.profiler.disable()

    def block(self) -> None:
        """Until the next `start`."""
        self.stop(True)
        self.blocked_since = self.last_active

    def read(self, *, halted: bool) -> dict[str, float]:
        now = self.last_active if halted else self.clock()
        blocked = self.blocked + (0.0 if self.blocked_since is None else now - self.blocked_since)
        spent = {"working": self.working, "blocked": blocked, "waiting": now - self.born - self.working - blocked}
        return {f"{name}_seconds": round(max(0.0, seconds), 4) for name, seconds in spent.items()}
