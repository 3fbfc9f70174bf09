"""Event time: what a record's time means, and the filter that says how far time has come."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import hws
from hws.filters.windows.jumps import ENOUGH, Jumps
from hws.filters.windows.totals import fields_of
from hws.values import checked_fields

_UTC = datetime.timezone.utc
_LAST_SECOND = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=_UTC).timestamp()
#: How long the first records wait for more to be compared with, and how long a jump waits to be contradicted.
_FIRST_SECONDS, _JUMP_SECONDS = 0.05, 5


def checked_seconds(option: str, seconds: Any, *, may_be_zero: bool = False) -> float:
    if type(seconds) not in (int, float) or not 0 <= seconds < math.inf or not (seconds or may_be_zero):
        least = "0 or more" if may_be_zero else "more than 0"
        raise hws.InputError(f"{option} must be a number of seconds, {least}, not {seconds!r}")
    return seconds


class Times:
    """Reads a field as seconds since 1970, and shows seconds as the kind of time that the field had."""

    def __init__(self, field: int | str) -> None:
        if not isinstance(checked_fields("time", field), int | str):
            raise hws.InputError(f"time must be one field's name or position, not {field!r}")
        self.field = field
        self.are_dates = False
        self.zone: datetime.tzinfo | None = None

    def of(self, records: list[Any]) -> list[float]:
        times = fields_of(records, self.field)
        if set(map(type, times)) <= {int, float} and math.isfinite(sum(times)):
            return times
        return list(map(self._seconds, times))

    def shown(self, seconds: float) -> Any:
        if not self.are_dates:
            return seconds
        # 9999-12-31 often stands for "never", and its window ends after the last date that there is.
        return datetime.datetime.fromtimestamp(min(seconds, _LAST_SECOND), _UTC).replace(tzinfo=self.zone)

    def _seconds(self, given: Any) -> float:
        time = given
        if hasattr(time, "dtype") and not time.shape:
            time = (time.astype("M8[us]") if time.dtype.kind == "M" else time).item()
        if isinstance(time, str):
            time = _parsed(time.strip())
        if type(time) in (int, float) and math.isfinite(time):
            return time
        if not isinstance(time, datetime.date) or time != time:
            raise hws.InputError(
                f"the field {self.field!r} holds {given!r:.80}, which is not a time: a number, a date or ISO 8601 text"
            )
        if not isinstance(time, datetime.datetime):
            time = datetime.datetime.combine(time, datetime.time())
        self.are_dates, self.zone = True, time.tzinfo and _UTC
        return time.replace(tzinfo=time.tzinfo or _UTC).timestamp()


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))
    return None


class Watermarks(hws.Filter):
    """Passes records on, with watermarks that trail the greatest `time` so far by `lateness` seconds.

    A time more than `max_jump` seconds further ahead counts only when later records bear it out.
    After `idle` seconds without a record, the instance stops holding the others back.
    """

    inputs = ("in",)
    outputs = ("out",)

    def __init__(self, time: int | str, lateness: float = 0, idle: float | None = None, max_jump: float = 60) -> None:
        self.times = Times(time)
        self.lateness = checked_seconds("lateness", lateness, may_be_zero=True)
        self.idle = None if idle is None else checked_seconds("idle", idle)
        self.jumps = Jumps(self.lateness + checked_seconds("max_jump", max_jump))
        self.latest = -math.inf
        #: The first records, which wait so that time does not begin at a wrong one.
        self.first: list[Any] = []
        #: The last watermark. None once the instance has said that it is idle.
        self.sent: float | None = -math.inf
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
        if len(self.first) >= ENOUGH:
            self._begin()

    def on_watermark(self, time: float | None) -> None:
        """Its own take the place of those from upstream."""

    def on_timer(self, tag: Any) -> None:
        if tag == "first":
            self._begin()
        elif tag == "jump":
            if (latest := self.jumps.after_waiting(self.latest)) > self.latest:
                self._move_in_doubt(latest)
            if self.sent is not None:
                self._mark(self.latest)
        else:
            if not self.had_records and self.sent is not None:
                self._begin()
                self.sent = None
                self.send_watermark(None)
            self.had_records = False

    def finish(self) -> None:
        self._begin()

    def rescale(self, states: list[dict[str, Any]]) -> None:
        """Time is learnt anew from the next records."""
        for state in states[self.instance :: self.instances]:
            self.process_records("in", state["first"])

    def _begin(self) -> None:
        records, self.first = self.first, []
        if records:
            self.latest = self.jumps.begin(self.times.of(records[:ENOUGH]))
            self._pass_on(records)

    def _pass_on(self, records: list[Any]) -> None:
        if self.sent is None:
            self._mark(self.latest)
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
                self._mark(latest)
            send(record)
        self.latest = latest
        self._mark(latest)

    def _pass_on_in_doubt(self, timed: Iterator[tuple[Any, float]]) -> None:
        """Takes records until no time is in doubt."""
        for record, time in timed:
            if time < self.latest - self.lateness:
                self._mark(self.latest)
            self.send(record)
            self._move_in_doubt(self.jumps.add(time, self.latest))
            if not self.jumps.doubted:
                return

    def _move_in_doubt(self, latest: float) -> None:
        count = len(self.jumps.doubted)
        if count == 2 or (count > 2 and latest > self.latest):
            self.set_timer(_JUMP_SECONDS, "jump")
        self.latest = latest

    def _mark(self, latest: float) -> None:
        if self.sent != latest - self.lateness and latest > -math.inf:
            self.sent = latest - self.lateness
            self.send_watermark(self.sent)
