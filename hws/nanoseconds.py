"""Times with nanoseconds, which Python's own types would cut to microseconds.

A value is of one of the classes here only if it has a part finer than a microsecond. Each behaves as the type that it
extends, and mixes with it. The attributes `nanosecond` and `nanoseconds` are named as in pandas, whose values the
functions here therefore take too.
"""

from __future__ import annotations

import datetime
import operator
import sys
from collections.abc import Callable
from typing import Any

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)


def extend(value: Any, nanoseconds: int) -> Any:
    """A plain datetime, time or timedelta, with 0 to 999 nanoseconds more."""
    if not nanoseconds:
        return value
    if isinstance(value, datetime.timedelta):
        return Timedelta(value, nanoseconds)
    extended = _copy(value, Datetime if isinstance(value, datetime.datetime) else Time)
    extended.nanosecond = nanoseconds
    return extended


def split(value: Any) -> tuple[Any, int]:
    """The reverse of `extend`."""
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds), getattr(value, "nanoseconds", 0)
    plain = datetime.datetime if isinstance(value, datetime.datetime) else datetime.time
    return _copy(value, plain), getattr(value, "nanosecond", 0)


def count(value: Any) -> int:
    """The nanoseconds in a timedelta, from midnight to a time, or from 1970 to a datetime (in UTC if it has a zone)."""
    plain, rest = split(value)
    if isinstance(plain, datetime.time):
        plain = datetime.datetime.combine(_EPOCH, plain)
    if isinstance(plain, datetime.datetime):
        plain = plain.replace(tzinfo=None) - _EPOCH - (plain.utcoffset() or datetime.timedelta())
    return plain // _MICROSECOND * 1000 + rest


def duration(nanoseconds: int) -> Any:
    microseconds, rest = divmod(nanoseconds, 1000)
    return extend(microseconds * _MICROSECOND, rest)


def from_numpy(value: Any) -> Any:
    """The Python value that equals a datetime64 or timedelta64, or the value itself if there is none. NaT is None."""
    if sys.modules["numpy"].datetime_data(value.dtype) != ("ns", 1):
        item = value.item()
        return value if isinstance(item, int) else item
    if (ticks := value.item()) is None:
        return None
    return duration(ticks) if value.dtype.kind == "m" else _shifted(_EPOCH, ticks)


def to_numpy(value: Any) -> Any:
    """A datetime or timedelta as a datetime64 in UTC or a timedelta64, which counts nanoseconds only if it has some."""
    import numpy as np

    ticks = count(value)
    kind: Any = np.timedelta64 if isinstance(value, datetime.timedelta) else np.datetime64
    return kind(ticks, "ns") if ticks % 1000 else kind(ticks // 1000, "us")


def _copy(value: Any, cls: Any) -> Any:
    day = (value.year, value.month, value.day) if isinstance(value, datetime.datetime) else ()
    return cls(*day, value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold)


def _shifted(moment: datetime.datetime, nanoseconds: int) -> Any:
    plain, rest = split(moment)
    microseconds, rest = divmod(rest + nanoseconds, 1000)
    return extend(plain + microseconds * _MICROSECOND, rest)


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        mine = split(self)
        return compare(mine, split(other)) if isinstance(other, type(mine[0])) else NotImplemented

    return method


class _Extended:
    """Compares, hashes and pickles as the pair of a plain value and its nanoseconds."""

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __hash__(self) -> int:
        plain, rest = split(self)
        return hash((plain, rest) if rest else plain)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return extend, split(self)

    def __repr__(self) -> str:
        plain, rest = split(self)
        return f"hws.nanoseconds.extend({plain!r}, {rest})"


class _WithTimeOfDay(_Extended):
    """What a datetime and a time share."""

    nanosecond = 0

    def replace(self, *fields: Any, nanosecond: int | None = None, **named: Any) -> Any:
        """Setting `microsecond` sets the whole fraction of the second, so that `microsecond=0` rounds down."""
        plain, rest = split(self)
        if nanosecond is None:
            nanosecond = 0 if "microsecond" in named else rest
        return extend(plain.replace(*fields, **named), nanosecond)

    __replace__ = replace

    def _with_digits(self, text: str) -> str:
        """Puts the nanoseconds after the microseconds of an ISO 8601 text, which a zone may follow."""
        end = text.rindex(":", 0, text.index(":") + 4) + len(":00.000000")
        return f"{text[:end]}{self.nanosecond:03}{text[end:]}"


class Datetime(_WithTimeOfDay, datetime.datetime):  # type: ignore[misc]
    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if timespec in ("auto", "nanoseconds"):
            return self._with_digits(super().isoformat(sep, "microseconds"))
        return super().isoformat(sep, timespec)

    def astimezone(self, tz: datetime.tzinfo | None = None) -> Any:
        return extend(split(self)[0].astimezone(tz), self.nanosecond)

    def time(self) -> Any:
        return extend(super().time(), self.nanosecond)

    def timetz(self) -> Any:
        return extend(super().timetz(), self.nanosecond)

    def __add__(self, other: Any) -> Any:
        return _shifted(self, count(other)) if isinstance(other, datetime.timedelta) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, datetime.timedelta):
            return _shifted(self, -count(other))
        if not isinstance(other, datetime.datetime):
            return NotImplemented
        plain, rest = split(other)
        return duration(count(split(self)[0] - plain) + self.nanosecond - rest)

    def __rsub__(self, other: Any) -> Any:
        return -(self - other) if isinstance(other, datetime.datetime) else NotImplemented


class Time(_WithTimeOfDay, datetime.time):  # type: ignore[misc]
    def isoformat(self, timespec: str = "auto") -> str:
        if timespec in ("auto", "nanoseconds"):
            return self._with_digits(super().isoformat("microseconds"))
        return super().isoformat(timespec)


class Timedelta(_Extended):
    """A timedelta to `isinstance`, but no subclass: a plain datetime would add one of those without its nanoseconds."""

    __class__ = datetime.timedelta  # type: ignore[assignment]

    def __init__(self, plain: datetime.timedelta, nanoseconds: int) -> None:
        self.days, self.seconds, self.microseconds = plain.days, plain.seconds, plain.microseconds
        self.nanoseconds = nanoseconds

    def total_seconds(self) -> float:
        return count(self) / 10**9

    def __str__(self) -> str:
        return f"{split(self)[0]}{'' if self.microseconds else '.000000'}{self.nanoseconds:03}"

    def __neg__(self) -> Any:
        return duration(-count(self))

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return duration(abs(count(self)))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, datetime.datetime):
            return _shifted(other, count(self))
        return duration(count(self) + count(other)) if isinstance(other, datetime.timedelta) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, datetime.timedelta) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return (-self).__add__(other)

    def __mul__(self, other: Any) -> Any:
        return self._scaled(*other.as_integer_ratio()) if isinstance(other, int | float) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, datetime.timedelta):
            return count(self) / count(other)
        return self._scaled(*other.as_integer_ratio()[::-1]) if isinstance(other, int | float) else NotImplemented

    def __rtruediv__(self, other: Any) -> Any:
        return count(other) / count(self) if isinstance(other, datetime.timedelta) else NotImplemented

    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, datetime.timedelta):
            return count(self) // count(other)
        return duration(count(self) // other) if isinstance(other, int) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return count(other) // count(self) if isinstance(other, datetime.timedelta) else NotImplemented

    def __mod__(self, other: Any) -> Any:
        return duration(count(self) % count(other)) if isinstance(other, datetime.timedelta) else NotImplemented

    def __rmod__(self, other: Any) -> Any:
        return duration(count(other) % count(self)) if isinstance(other, datetime.timedelta) else NotImplemented

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def _scaled(self, numerator: int, denominator: int) -> Any:
        from fractions import Fraction

        return duration(round(Fraction(count(self) * numerator, denominator)))
