"""Arithmetic on decimals that fit in one word, as `kinds.pack_decimal` lays them out.

Sums, differences and products of those are exact, so they depend on Python's decimal context only if that is an odd
one. The interpreter does all else, and whatever no longer fits.
"""

from __future__ import annotations

import decimal
import functools
import operator
import struct

from hws.translator import kinds, memory, numbers
from hws.translator.emitter import Emitter, Function, Value
from hws.translator.ir import Code, Word
from hws.translator.kinds import DECIMAL, DECIMAL_DIGITS, FLOAT, INT, MOST_PLACES, PLACES_BITS

_POWERS_OF_TEN = b"".join(struct.pack("q", 10**places) for places in range(MOST_PLACES + 1))


def is_context_usual() -> bool:
    """It rounds no such decimal, gives no negative zero for a sum, and lets a decimal be compared with a float."""
    context = decimal.getcontext()
    is_wide = context.prec >= DECIMAL_DIGITS and min(-context.Emin, context.Emax - context.prec) > MOST_PLACES
    return is_wide and context.rounding != decimal.ROUND_FLOOR and not context.traps[decimal.FloatOperation]


def _has_usual_context(emit: Emitter) -> Word:
    return emit.code.load(emit.context + 8 * memory.USUAL_DECIMALS)


def _are_with(other: kinds.Kind, left: Value, right: Value) -> bool:
    return DECIMAL in (left.kind, right.kind) and {left.kind, right.kind} <= {DECIMAL, other}


def _parts(value: Value) -> tuple[Word, Word]:
    """The digits of a decimal or an int, as an int, and how many of them follow the point."""
    if value.kind is INT:
        return value.word, value.word.code.word(0)
    return value.word >> PLACES_BITS, value.word & (2**PLACES_BITS - 1)


def _power_of_ten(code: Code, places: Word) -> Word:
    return code.load(code.data(_POWERS_OF_TEN) + places * 8)


def _aligned(code: Code, left: Value, right: Value) -> tuple[Word, Word, Word, Word]:
    """The digits of both for the same places, those places, and whether the digits fit."""
    (a, a_places), (b, b_places) = _parts(left), _parts(right)
    places = (a_places > b_places).pick(a_places, b_places)
    a, a_fits = code.checked("mul", a, _power_of_ten(code, places - a_places))
    b, b_fits = code.checked("mul", b, _power_of_ten(code, places - b_places))
    return a, b, places, a_fits & b_fits


def _result(emit: Emitter, digits: Word, places: Word, fits: Word, function: Function, values: list[Value]) -> Value:
    limit = 10**DECIMAL_DIGITS - 1
    is_usual = fits & (digits + limit).below(2 * limit + 1) & (places <= MOST_PLACES) & _has_usual_context(emit)
    by_python = functools.partial(emit.leave_to_interpreter, function, values)
    return emit.choose(is_usual, lambda: Value(DECIMAL, [digits << PLACES_BITS | places]), by_python, is_likely=True)


def binary(emit: Emitter, function: Function, left: Value, right: Value) -> Value | None:
    if function not in (operator.add, operator.sub, operator.mul) or not _are_with(INT, left, right):
        return None
    if function is operator.mul:
        (a, a_places), (b, b_places) = _parts(left), _parts(right)
        digits, fits = emit.code.checked("mul", a, b)
        is_negative_zero = digits.eq(0) & ((a | b) < 0)
        return _result(emit, digits, a_places + b_places, fits & is_negative_zero.eq(0), function, [left, right])
    a, b, places, are_aligned = _aligned(emit.code, left, right)
    digits, fits = emit.code.checked(function.__name__, a, b)
    return _result(emit, digits, places, fits & are_aligned, function, [left, right])


def unary(emit: Emitter, function: Function, value: Value) -> Value:
    """`-` and `abs`."""
    digits, places = _parts(value)
    digits = (digits < 0).pick(digits * -1, digits) if function is abs else digits * -1
    return _result(emit, digits, places, emit.code.word(1), function, [value])


def compare(emit: Emitter, function: Function, left: Value, right: Value) -> Value | None:
    if _are_with(INT, left, right):
        a, b, _, is_sure = _aligned(emit.code, left, right)
        usual = numbers.compare(emit, function, emit.integer(a), emit.integer(b))
    elif _are_with(FLOAT, left, right):
        # Rounding keeps the order of two numbers, unless it makes them equal.
        first, second = (it if it.kind is FLOAT else to_float(emit, it) for it in (left, right))
        is_sure = emit.code.compare_floats("one", first.word, second.word) & _has_usual_context(emit)
        usual = numbers.compare(emit, function, first, second)
    else:
        return None
    return emit.usually(is_sure, usual, function, [left, right])


def to_float(emit: Emitter, value: Value) -> Value:
    code, (digits, places) = emit.code, _parts(value)
    quotient = code.floating("fdiv", code.to_float(digits), code.to_float(_power_of_ten(code, places)))
    return emit.usually(numbers.is_exact(digits), emit.number(FLOAT, quotient), float, [value])
