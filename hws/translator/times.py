"""Operations on datetimes, dates and durations that are counts of microseconds. The interpreter does any others."""

from __future__ import annotations

import operator
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

from hws.translator import kinds, numbers
from hws.translator.emitter import Emitter, Value
from hws.translator.ir import Word

_SECOND, _DAY = 10**6, 86_400 * 10**6
#: The fields that are a quotient and then a remainder, each with its two divisors.
_OF_CLOCK = {"hour": (3600 * _SECOND, 24), "minute": (60 * _SECOND, 60), "second": (_SECOND, 60)}
_FIELDS: dict[type, dict[str, tuple[int, int]]] = {
    datetime: {**_OF_CLOCK, "microsecond": (1, _SECOND)},
    timedelta: {"days": (_DAY, 0), "seconds": (_SECOND, 86_400), "microseconds": (1, _SECOND)},
    date: {},
}


def are_alike(left: Value, right: Value) -> bool:
    """Whether they count from the same moment, so that their words can be compared or subtracted."""
    return left.kind.is_time and right.kind.is_time and left.kind.zero == right.kind.zero


def binary(emit: Emitter, function: Callable[..., Any], left: Value, right: Value) -> Value | None:
    if function not in (operator.add, operator.sub) or not (left.kind.is_time and right.kind.is_time):
        return None
    first, second = (right, left) if function is operator.add and left.kind is kinds.DURATION else (left, right)
    if second.kind is kinds.DURATION:
        kind, amount = first.kind, _floor(second.word, _DAY) * _DAY if first.kind.detail is date else second.word
    elif function is operator.sub and are_alike(left, right):
        kind, amount = kinds.DURATION, second.word
    else:
        return None
    word, fits = emit.code.checked(function.__name__, first.word, amount)
    least, most = kinds.time_bounds(kind)
    emit.check(fits & (word >= least) & (word <= most), function, [left, right])
    return Value(kind, [word])


def attribute(emit: Emitter, time: Value, name: str) -> Value | None:
    if name not in _FIELDS[time.kind.detail]:
        return None
    unit, count = _FIELDS[time.kind.detail][name]
    return emit.integer(_rest(_floor(time.word, unit), count) if count else _floor(time.word, unit))


def call_method(emit: Emitter, time: Value, name: str) -> Value | None:
    """Of those that take no arguments."""
    if time.kind is kinds.DURATION:
        seconds = emit.integer(time.word), emit.constant(_SECOND)
        return numbers.binary(emit, operator.truediv, *seconds) if name == "total_seconds" else None
    if name == "weekday":
        return emit.integer(_rest(_floor(time.word, _DAY) + date(1970, 1, 1).weekday(), 7))
    if name == "date" and time.kind.detail is datetime:
        return Value(kinds.time_of(date), [_floor(time.word, _DAY) * _DAY])
    return None


def _floor(word: Word, divisor: int) -> Word:
    return numbers.divide(operator.floordiv, word, word.code.word(divisor))


def _rest(word: Word, divisor: int) -> Word:
    return numbers.divide(operator.mod, word, word.code.word(divisor))
