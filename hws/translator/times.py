"""Operations on datetimes, dates and durations, as counts of microseconds. The interpreter does any others."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from hws.translator import kinds, numbers, routines
from hws.translator.emitter import Emitter, Function, Value
from hws.translator.ir import Word

_SECOND, _DAY = 10**6, 86_400 * 10**6
_OF_CALENDAR = ("year", "month", "day")
#: The fields that are a quotient and then a remainder, each with its two divisors.
_OF_CLOCK = {"hour": (3600 * _SECOND, 24), "minute": (60 * _SECOND, 60), "second": (_SECOND, 60)}
_FIELDS: dict[type, dict[str, tuple[int, int]]] = {
    datetime: {**_OF_CLOCK, "microsecond": (1, _SECOND)},
    timedelta: {"days": (_DAY, 0), "seconds": (_SECOND, 86_400), "microseconds": (1, _SECOND)},
    date: {},
}


def _are_alike(left: Value, right: Value) -> bool:
    """Whether they count from the same moment, so that their words can be compared or subtracted."""
    return left.kind.is_time and right.kind.is_time and left.kind.zero == right.kind.zero


def _moment(emit: Emitter, time: Value) -> Sequence[Word] | None:
    """The words of `kinds.moment_of`, if it is a time with a zone."""
    if time.kind is kinds.ZONED:
        return time.words[1:]
    if getattr(time.kind.zero, "tzinfo", None):
        return emit.code.word(0), time.word, time.word
    found = type(time.constant) is datetime and kinds.moment_of(time.constant)
    return list(map(emit.code.word, found)) if found else None


def _on_one_scale(emit: Emitter, left: Value, right: Value) -> tuple[Value, Value, Word] | None:
    """The counts that Python compares or subtracts, and whether they are of one zone."""
    if _are_alike(left, right):
        return emit.integer(left.word), emit.integer(right.word), emit.code.word(1)
    if not ((first := _moment(emit, left)) and (second := _moment(emit, right))):
        return None
    is_one_zone = first[0].eq(second[0])
    goes_by_clock = is_one_zone & first[0].ne(0)
    a, b = (emit.integer(goes_by_clock.pick(clock, instant)) for _, instant, clock in (first, second))
    return a, b, is_one_zone


def compare(emit: Emitter, function: Function, left: Value, right: Value) -> Value | None:
    if not (found := _on_one_scale(emit, left, right)):
        return None
    a, b, is_one_zone = found
    usual = numbers.compare(emit, function, a, b)
    if function not in (operator.eq, operator.ne):
        return usual
    # A time in the hour that a clock repeats or skips equals no time of another zone.
    return emit.usually(is_one_zone | a.word.ne(b.word), usual, function, [left, right])


def binary(emit: Emitter, function: Function, left: Value, right: Value) -> Value | None:
    first, second = (right, left) if function is operator.add and left.kind is kinds.DURATION else (left, right)
    if function in (operator.add, operator.sub) and first.kind.is_time and second.kind is kinds.DURATION:
        kind, amount = first.kind, _floor(second.word, _DAY) * _DAY if first.kind.detail is date else second.word
    elif function is operator.sub and (found := _on_one_scale(emit, left, right)):
        kind, first, amount = kinds.DURATION, found[0], found[1].word
    else:
        return None
    word, fits = emit.code.checked(function.__name__, first.word, amount)
    least, most = kinds.time_bounds(kind)
    emit.check(fits & (word >= least) & (word <= most), function, [left, right])
    return Value(kind, [word])


def attribute(emit: Emitter, time: Value, name: str) -> Value | None:
    if not (time.kind.is_time or time.kind is kinds.ZONED):
        return None
    clock = time.words[-1]
    if name in _OF_CALENDAR and time.kind is not kinds.DURATION:
        return emit.integer(emit.code.call(routines.calendar, _floor(clock, _DAY))[_OF_CALENDAR.index(name)])
    if name not in _FIELDS[time.kind.detail]:
        return None
    unit, count = _FIELDS[time.kind.detail][name]
    return emit.integer(_rest(_floor(clock, unit), count) if count else _floor(clock, unit))


def call_method(emit: Emitter, time: Value, name: str) -> Value | None:
    """Of those that take no arguments."""
    if time.kind is kinds.DURATION and name == "total_seconds":
        return numbers.binary(emit, operator.truediv, emit.integer(time.word), emit.constant(_SECOND))
    if time.kind is kinds.DURATION or not (time.kind.is_time or time.kind is kinds.ZONED):
        return None
    if name in ("weekday", "isoweekday"):
        return emit.integer(_rest(_floor(time.words[-1], _DAY) + kinds.EPOCH.weekday(), 7) + (name == "isoweekday"))
    if name == "date" and time.kind.detail is datetime:
        return Value(kinds.time_of(date), [_floor(time.words[-1], _DAY) * _DAY])
    return None


def _floor(word: Word, divisor: int) -> Word:
    return numbers.divide(operator.floordiv, word, word.code.word(divisor))


def _rest(word: Word, divisor: int) -> Word:
    return numbers.divide(operator.mod, word, word.code.word(divisor))
