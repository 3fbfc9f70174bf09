"""Tells a real gap in event time from a few wrong times.

A watermark cannot be taken back, so one time far in the future would make all later records late. A time that jumps
ahead is therefore doubted until the records after it bear it out. Doubt only delays windows, and loses nothing.
"""

from __future__ import annotations

import math
import time as wall_clock
from itertools import pairwise

#: This many times ahead, with no record that goes on from the old time, are a real gap.
CONVINCING_COUNT = 100
#: A sparse feed may jump by this many of its usual steps.
_MOST_STEPS = 10
_DAY = 86_400


class Jumps:
    """Judges times that are more than `reach` seconds ahead of the latest. Most methods return the new latest."""

    def __init__(self, reach: float) -> None:
        self.reach = reach
        #: The times ahead that are in doubt.
        self.doubted: list[float] = []
        #: The usual step from one time to the next.
        self.step = 0.0
        #: Up to this time, a jump is only a few usual steps of a sparse feed.
        self.horizon = -math.inf

    def begin(self, times: list[float]) -> float:
        """The earliest of the first times cannot be too far ahead, unless all are."""
        if not _are_plausible(times):
            return -math.inf
        self._learn_step(sorted(times))
        return self._move_to(min(times))

    def add(self, time: float, latest: float) -> float:
        if time <= latest:
            if self.doubted and time >= latest - self.reach:
                self.doubted.pop()
            return latest
        if time - latest <= self.reach or self.is_usual_step(time):
            self.doubted.clear()
            return time
        self.doubted.append(time)
        if len(self.doubted) >= CONVINCING_COUNT or (latest == -math.inf and _are_plausible(self.doubted)):
            return self._believe(latest)
        return latest

    def is_usual_step(self, time: float) -> bool:
        """Whether a sparse feed has just gone on as before. If so, the next step counts from here."""
        if time > self.horizon:
            return False
        self.horizon = time + _MOST_STEPS * self.step
        return True

    def after_waiting(self, latest: float) -> float:
        """Believes the doubted times of a slow feed, which had time to go on from the old time and did not."""
        return self._believe(latest) if _are_plausible(self.doubted) else latest

    def _believe(self, latest: float) -> float:
        """Moves to the earliest of the doubted times, and on through those that are near it."""
        times, self.doubted = sorted(self.doubted), []
        self._learn_step(times if latest == -math.inf else [latest, *times])
        latest = self._move_to(times[0])
        for time in times:
            if time - latest <= self.reach or time <= self.horizon:
                latest = self._move_to(time)
            else:
                self.doubted.append(time)
        return latest

    def _learn_step(self, times: list[float]) -> None:
        if len(times) >= CONVINCING_COUNT:
            # Many records may share each time. The last tenth is left out, since wrong times would be there.
            times = sorted(set(times[: -CONVINCING_COUNT // 10]))
        steps = sorted(later - earlier for earlier, later in pairwise(times))
        self.step = steps[(len(steps) - 1) // 2] if len(steps) > 1 else 0

    def _move_to(self, time: float) -> float:
        self.horizon = time + _MOST_STEPS * self.step
        return time


def _are_plausible(times: list[float]) -> bool:
    """Short of `CONVINCING_COUNT`, it takes two, and a time that can already have been."""
    return len(times) > 1 and min(times) <= wall_clock.time() + _DAY
