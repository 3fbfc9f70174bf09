"""The filter that says how far event time has come, and how it tells a real gap from a few wrong times.

A watermark cannot be taken back, so one time far in the future would make all later records late. A time that jumps
ahead is therefore doubted until the records after it bear it out. Doubt only delays windows, and loses nothing.
"""

from __future__ import annotations

import math
import time as wall_clock
from itertools import pairwise
from typing import Any

import hws
from hws.filters.windows.times import TimeField, checked_seconds

#: How long the first records wait for more to be compared with.
_FIRST_SECONDS = 0.05
#: How long a jump ahead waits for a record that contradicts it.
_JUMP_SECONDS = 5
#: This many times ahead, with no record that goes on from the old time, are a real gap.
CONVINCING_COUNT = 100
#: A sparse feed may jump by this many of its usual steps.
_MOST_STEPS = 10
_DAY = 86_400


class Watermarks(hws.Filter):
    """Passes records on, with watermarks that trail the greatest `time` so far by `lateness` seconds.

    A time more than `max_jump` seconds further ahead counts only when later records bear it out.
    After `idle` seconds without a record, the instance stops holding the others back.
    """

    inputs = ("in",)
    outputs = ("out",)

    def __init__(self, time: int | str, lateness: float = 0, idle: float | None = None, max_jump: float = 60) -> None:
        self.times = TimeField(time)
        self.lateness = checked_seconds("lateness", lateness, may_be_zero=True)
        self.idle = None if idle is None else checked_seconds("idle", idle)
        self.jumps = Jumps(self.lateness + checked_seconds("max_jump", max_jump))
        #: The greatest time that is believed.
        self.latest = -math.inf
        #: The first records, which wait so that time does not begin at a wrong one.
        self.first: list[Any] = []
        #: The last watermark. None once the instance has said that it is idle.
        self.sent: float | None = -math.inf
        #: True if a record has come since the idle timer last fired.
        self.had_records = False

    def start(self) -> None:
        if self.idle:
            self.set_timer(self.idle, repeat=True)

    def process_records(self, port: str, records: list[Any]) -> None:
        self.had_records = True
        if self.latest > -math.inf or self.jumps.doubted:
            self._pass_on(records)
            return
        if records and not self.first:
            self.set_timer(_FIRST_SECONDS, "first")
        self.first += records
        if len(self.first) >= CONVINCING_COUNT:
            self._pass_on_first()

    def on_watermark(self, time: float | None) -> None:
        """Watermarks from upstream are dropped, since this filter makes its own."""

    def on_timer(self, tag: Any) -> None:
        if tag == "first":
            self._pass_on_first()
        elif tag == "jump":
            if (latest := self.jumps.after_waiting(self.latest)) > self.latest:
                self._set_latest_in_doubt(latest)
            if self.sent is not None:
                self._send_watermark_for(self.latest)
        else:
            if not self.had_records and self.sent is not None:
                self._pass_on_first()
                self.sent = None
                self.send_watermark(None)
            self.had_records = False

    def finish(self) -> None:
        self._pass_on_first()

    def rescale(self, states: list[dict[str, Any]]) -> None:
        """Time is learnt anew from the next records."""
        for state in states[self.instance :: self.instances]:
            self.process_records("in", state["first"])

    def _pass_on_first(self) -> None:
        records, self.first = self.first, []
        if records:
            self.latest = self.jumps.begin(self.times.of(records[:CONVINCING_COUNT]))
            self._pass_on(records)

    def _pass_on(self, records: list[Any]) -> None:
        if self.sent is None:
            self._send_watermark_for(self.latest)
        send, jumps = self.send, self.jumps
        for record, time in zip(records, self.times.of(records), strict=True):
            if time < self.latest - self.lateness:  # Whether it is late must not depend on how records were framed.
                self._send_watermark_for(self.latest)
            send(record)
            if jumps.doubted or time - self.latest > jumps.reach:
                self._set_latest_in_doubt(jumps.add(time, self.latest))
            elif time > self.latest:
                self.latest = time
        self._send_watermark_for(self.latest)

    def _set_latest_in_doubt(self, latest: float) -> None:
        """Sets the latest time. The wait for a contradiction starts at two doubted times, and anew at each move."""
        count = len(self.jumps.doubted)
        if count == 2 or (count > 2 and latest > self.latest):
            self.set_timer(_JUMP_SECONDS, "jump")
        self.latest = latest

    def _send_watermark_for(self, latest: float) -> None:
        if self.sent != latest - self.lateness and latest > -math.inf:
            self.sent = latest - self.lateness
            self.send_watermark(self.sent)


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
        if time - latest <= self.reach or time <= self.horizon:
            self.doubted.clear()
            return time if time - latest <= self.reach else self._move_to(time)
        self.doubted.append(time)
        if len(self.doubted) >= CONVINCING_COUNT or (latest == -math.inf and _are_plausible(self.doubted)):
            return self._believe(latest)
        return latest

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
