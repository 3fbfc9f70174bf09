"""Times and durations as the windows count them: in seconds, and since 1970."""

from __future__ import annotations

import datetime
import math
from contextlib import suppress
from typing import Any

import hws
from hws.values import checked_fields, pick_each

_UTC = datetime.timezone.utc
_LAST_SECOND = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=_UTC).timestamp()


def checked_seconds(option: str, seconds: Any, *, may_be_zero: bool = False) -> float:
    if type(seconds) not in (int, float) or not 0 <= seconds < math.inf or not (seconds or may_be_zero):
        least = "0 or more" if may_be_zero else "more than 0"
        raise hws.InputError(f"{option} must be a number of seconds, {least}, not {seconds!r}")
    return seconds


class TimeField:
    """Reads a field as seconds since 1970, and shows seconds as the kind of time that the field had."""

    def __init__(self, field: int | str) -> None:
        if not isinstance(checked_fields("time", field), int | str):
            raise hws.InputError(f"time must be one field's name or position, not {field!r}")
        self.field = field
        #: True once the field has held a date, and not only numbers.
        self.are_dates = False
        #: UTC if the last date had a zone.
        self.zone: datetime.tzinfo | None = None

    def of(self, records: list[Any]) -> list[float]:
        times = pick_each(records, self.field)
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
        self.are_dates = True
        self.zone = _UTC if time.tzinfo else None
        return time.replace(tzinfo=time.tzinfo or _UTC).timestamp()


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))
    return None
