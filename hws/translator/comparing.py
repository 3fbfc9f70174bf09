"""Truth, comparison and hashing, of values of any kind."""

from __future__ import annotations

import enum
import functools
import math
import operator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from hws.translator import decimals, kinds, memory, numbers, routines, text, times
from hws.translator.emitter import Emitter, Function, Value, by_kind, tuple_value, word_by_kind
from hws.translator.ir import Operand, Word, bits_of
from hws.translator.kinds import ANY, BOOL, MISSING, Refusal
from hws.translator.machine import callable_routine
from hws.translator.nans import Nans

_SCATTERING = 0x9E3779B97F4A7C15
_EQUALITIES = (operator.eq, operator.ne)


@word_by_kind
def truth(emit: Emitter, value: Value) -> Operand:
    constant = value.constant
    if constant is not MISSING and (value.family != "static" or isinstance(constant, type | enum.Enum)):
        return bool(constant)
    if value.family in kinds.NUMBERS:
        return numbers.truth(emit.code, value)
    if value.family in kinds.TEXTS:
        return value.words[1].ne(0)
    if value.family in kinds.CONTAINERS:
        return size_of(emit, value).ne(0)
    if value.kind is kinds.DECIMAL:
        return (value.word >> kinds.PLACES_BITS).ne(0)
    if value.family in ("tuple", "row"):
        return bool(value.items)
    is_of_known_class = value.family in kinds.HELD and value.kind is not ANY
    if is_of_known_class and not any(hasattr(kinds.class_of(value.kind), it) for it in ("__bool__", "__len__")):
        return True
    return emit.interpret(bool, [value], "the truth", BOOL).word


def size_of(emit: Emitter, container: Value) -> Word:
    return emit.code.load(container.word + (routines.COUNT if container.family == "list" else routines.LIVE))


def holds(emit: Emitter, function: Function, left: Value, right: Value) -> Word:
    return truth(emit, compare(emit, function, left, right))


@by_kind
def compare(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    left, right = values = [_as_plain(emit, left), _as_plain(emit, right)]
    families, is_equality = {left.family, right.family}, function in _EQUALITIES
    for value in values:
        kinds.refuse_view(value.kind)
    if is_equality and all(it.constant is not MISSING and _is_fixed(it) for it in values):
        return emit.constant(function(left.constant, right.constant))
    if all(value.family in kinds.NUMBERS or numbers.is_big(value) for value in values):
        return numbers.compare(emit, function, left, right)
    if found := times.compare(emit, function, left, right) or decimals.compare(emit, function, left, right):
        return found
    if left.kind is right.kind and left.family in kinds.TEXTS:
        if is_equality:
            return emit.boolean(text.are_equal(emit, left, right) ^ (function is operator.ne))
        return emit.boolean(function(emit.code.call(routines.compare_text, *left.words[:2], *right.words[:2]), 0))
    if families == {"tuple"} or (is_equality and left.family == "row" and left.kind.label == right.kind.label):
        return emit.first(
            zip(left.items, right.items, strict=False),
            lambda pair: is_same_item(emit, *pair).eq(0),
            lambda pair: emit.boolean(function is operator.ne) if is_equality else compare(emit, function, *pair),
            lambda: emit.boolean(function(len(left.items), len(right.items))),
        )
    is_plain = all(it.family not in ("array", "void", "object", "lazy") and _is_fixed(it) for it in values)
    is_by_item = "numpy" in families and not families.isdisjoint(("tuple", "list"))  # NumPy gives an array.
    if is_equality and is_plain and len(families) == 2 and families != {"row", "dict"} and not is_by_item:
        return emit.boolean(function is operator.ne)
    if families <= {"row", *kinds.CONTAINERS}:
        return emit.ask(function, values, BOOL)
    return emit.interpret(function, values, "a comparison")


def _is_fixed(value: Value) -> bool:
    return value.family != "static" or type(value.constant).__eq__ is object.__eq__


def _as_plain(emit: Emitter, value: Value) -> Value:
    """The member of an enumeration that is an int or a text too is compared and hashed as that."""
    is_both = isinstance(value.constant, enum.Enum) and isinstance(value.constant, int | str)
    return emit.constant(value.constant.value) if is_both else value


@word_by_kind
def is_same_item(emit: Emitter, left: Value, right: Value) -> Word:
    """As a container finds: they are equal, or one object. That differs from `==` only for what holds a NaN."""
    is_object = any(it.kind is ANY or (it.kind.detail is Decimal and not it.kind.is_inline) for it in (left, right))
    if is_object and kinds.can_pass(left.kind, is_item=True) and kinds.can_pass(right.kind):
        return emit.leave_to_interpreter(operator.contains, [tuple_value([left]), right], BOOL).word
    is_equal = holds(emit, operator.eq, left, right)
    if left.kind is right.kind and kinds.is_float(left.kind):
        return is_equal | (emit.code.is_nan(left.word) & left.words[1].eq(right.words[1]))
    return is_equal


@word_by_kind
def is_ordered(emit: Emitter, value: Value) -> Operand:
    """Whether it surely has one place among its like, so that every way to sort them gives the same order."""
    if value.family == "tuple":
        return functools.reduce(operator.and_, (is_ordered(emit, item) for item in value.items), emit.code.word(1))
    if kinds.is_float(value.kind):
        return emit.code.is_nan(value.word).eq(0)
    return value.family in (*kinds.NUMBERS, *kinds.TEXTS) or value.kind.is_inline


@by_kind
def is_identical(emit: Emitter, left: Value, right: Value) -> Value:
    families, has_any = {left.family, right.family}, ANY in (left.kind, right.kind)
    for own, other in ((left, right), (right, left)):
        if own.kind.is_inline and (other.kind is ANY or kinds.class_of(other.kind) is own.kind.detail):
            raise Refusal("whether two times or decimals are one object is not known here; compare with ==")
    if has_any and not families <= {"none", "bool", *kinds.HELD}:
        raise Refusal("`is` compiles for what the interpreter gives only with None or an object; compare with ==")
    if has_any:
        return emit.boolean(emit.are_one_object(left, right))
    if "none" in families or families == {"static"}:
        return emit.boolean(left.constant is right.constant)
    first, second = kinds.class_of(left.kind), kinds.class_of(right.kind)
    if families <= {*kinds.HELD} and not any(map(numbers.is_big, (left, right))):
        are_related = issubclass(first, second) or issubclass(second, first)
        return emit.boolean(emit.are_one_object(left, right) if are_related else 0)
    if first is not second or families == {"row", "dict"}:
        return emit.boolean(0)
    if len(families) == 1 and left.family in ("bool", "row", *kinds.CONTAINERS):
        return emit.boolean(left.word.eq(right.word))
    raise Refusal(f"whether two values of {left.kind} are one object is an accident of Python; compare with ==")


@word_by_kind
def hash_of(emit: Emitter, value: Value) -> Word:
    """Equal for values that are equal, such as 1, 1.0 and True. It is not Python's own."""
    code, value = emit.code, _as_plain(emit, value)
    if isinstance(value.constant, enum.Enum) and _is_fixed(value):
        return code.call(routines.mix, 0, value.kind.tag)
    if value.family in kinds.TEXTS:
        return code.call(routines.hash_text, *value.words[:2])
    if value.family in ("tuple", "none"):
        hashes = (hash_of(emit, item) for item in value.items)
        return functools.reduce(functools.partial(code.call, routines.mix), hashes, code.word(len(value.items)))
    if value.family not in kinds.NUMBERS:
        return emit.interpret(functools.partial(_hash_by_python, emit.knowledge.nans), [value], "a key", kinds.INT).word
    word = value.word
    if kinds.is_float(value.kind):
        whole = code.to_integer(word)
        word = (code.compare_floats("oeq", code.to_float(whole), word) & word.ne(bits_of(2.0**63))).pick(whole, word)
        word = code.is_nan(value.word).pick(value.words[1], word)
    elif kinds.is_unsigned_word(value.kind):
        word = (word < 0).pick(numbers.as_float(code, value), word)
    return code.call(routines.mix, 0, word)


def _hash_by_python(nans: Nans, value: Any) -> int:
    """The same hash, of an object that may equal a plain value."""
    mix = callable_routine(routines.mix)
    if isinstance(value, str | bytes):
        data = np.frombuffer(value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value, np.uint8)
        return callable_routine(routines.hash_text)(memory.address_of(data), len(data))
    if value is None or isinstance(value, tuple):
        return functools.reduce(mix, (_hash_by_python(nans, item) for item in value or ()), len(value or ()))
    if kinds.is_nan(value):
        return mix(0, nans.identity_of(value))
    if isinstance(value, int | float | Decimal | Fraction | np.integer | np.floating | np.bool_):
        with suppress(ArithmeticError, ValueError):  # It is infinite, a NaN, or too large for a float.
            is_word = value == int(value) and kinds.SMALLEST <= int(value) <= kinds.LARGEST
            return mix(0, int(value) if is_word else bits_of(float(value)))
        if value in (math.inf, -math.inf):
            return mix(0, bits_of(float(value)))
    return mix(0, kinds.static(value).tag) if isinstance(value, enum.Enum) else hash(value) * _SCATTERING % 2**63
