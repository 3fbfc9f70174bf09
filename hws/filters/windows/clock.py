"""Event time: what a record's time means, and the filter that says how far time has come."""

from __future__ import annotations

import datetime
import math
from contextlib import suppress
from typing import Any

import hws
from hws.channels.values import checked_fields
from hws.filters.windows.totals import fields_of

_UTC = datetime.timezone.utc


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
        return datetime.datetime.fromtimestamp(seconds, _UTC).replace(tzinfo=self.zone) if self.are_dates else seconds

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

    After `idle` seconds without a record, the instance stops holding the others back.
    """

    inputs = ("in",)
    outputs = ("out",)

    def __init__(self, time: int | str, lateness: float = 0, idle: float | None = None) -> None:
        self.times = Times(time)
        self.lateness = checked_seconds("lateness", lateness, may_be_zero=True)
        self.idle = None if idle is None else checked_seconds("idle", idle)
        self.latest = -math.inf
        #: The last watermark. None once the instance has said that it is idle.
        self.sent: float | None = -math.inf
        self.had_records = False

    def start(self) -> None:
        if self.idle:
            self.set_timer(self.idle, repeat=True)

    def process_records(self, port: str, records: list[Any]) -> None:
        if self.sent is None and self.latest > -math.inf:
            self._mark(self.latest)
        send, latest, lateness = self.send, self.latest, self.lateness
        for record, time in zip(records, self.times.of(records), strict=True):
            if time > latest:
                latest = time
            elif time < latest - lateness:  # Whether it is late must not depend on how records were framed.
                self._mark(latest)
            send(record)
        self.latest, self.had_records = latest, True
        self._mark(latest)

    def on_watermark(self, time: float | None) -> None:
        """Its own take the place of those from upstream."""

    def on_timer(self, tag: Any) -> None:
        if not self.had_records and self.sent is not None:
            self.sent = None
            self.send_watermark(None)
        self.had_records = False

    def rescale(self, states: list[dict[str, Any]]) -> None:
        """Time is learnt anew from the next records."""

    def _mark(self, latest: float) -> None:
        if self.sent != latest - self.lateness:
            self.sent = latest - self.lateness
            self.send_watermark(self.sent)
