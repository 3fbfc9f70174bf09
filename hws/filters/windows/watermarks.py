"""The filter that says how far event time has come."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import hws
from hws.filters.windows.jumps import CONVINCING_COUNT, Jumps
from hws.filters.windows.times import TimeField, checked_seconds

#: How long the first records wait for more to be compared with.
_FIRST_SECONDS = 0.05
#: How long a jump ahead waits for a record that contradicts it.
_JUMP_SECONDS = 5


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
        timed = zip(records, self.times.of(records), strict=True)
        if self.jumps.doubted:
            self._pass_on_in_doubt(timed)
        send, latest, lateness, reach = self.send, self.latest, self.lateness, self.jumps.reach
        for record, time in timed:
            if time > latest:
                if time - latest > reach and not self.jumps.is_usual_step(time):
                    self.latest = latest
                    self._pass_on_in_doubt(chain([(record, time)], timed))
                    latest = self.latest
                    continue
                latest = time
            elif time < latest - lateness:  # Whether it is late must not depend on how records were framed.
                self._send_watermark_for(latest)
            send(record)
        self.latest = latest
        self._send_watermark_for(latest)

    def _pass_on_in_doubt(self, timed: Iterator[tuple[Any, float]]) -> None:
        """Takes records until no time is in doubt."""
        for record, time in timed:
            if time < self.latest - self.lateness:
                self._send_watermark_for(self.latest)
            self.send(record)
            self._set_latest_in_doubt(self.jumps.add(time, self.latest))
            if not self.jumps.doubted:
                return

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
