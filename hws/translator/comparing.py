"""Truth, comparison and hashing, of values of any kind."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from hws.translator import decimals, kinds, numbers, routines, text, times
from hws.translator.emitter import Emitter, Value
from hws.translator.encoding import MISSING
from hws.translator.ir import Word, bits_of
from hws.translator.kinds import BOOL, Refusal
from hws.translator.machine import callable_routine
from hws.translator.memory import address_of, objects_within

_SCATTERING = 0x9E3779B97F4A7C15
_EQUALITIES = (operator.eq, operator.ne)


def truth(emit: Emitter, value: Value) -> Word:
    def one(value: Value) -> Word | bool:
        if value.constant is not MISSING and (value.family != "static" or _never_changes(value.constant)):
            return bool(value.constant)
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
        is_of_known_class = value.family == "object" and value.kind is not kinds.ANY
        if is_of_known_class and not any(hasattr(value.kind.detail, it) for it in ("__bool__", "__len__")):
            return True
        return emit.interpret(bool, [value], "the truth", BOOL).word

    found = emit.each([value], lambda alternative: emit.boolean(one(alternative)))
    return emit.undecided() if found.kind is kinds.UNKNOWN else found.word


def _never_changes(constant: Any) -> bool:
    """Its truth, that is."""
    return isinstance(constant, type | enum.Enum) or not any(hasattr(constant, it) for it in ("__bool__", "__len__"))


def size_of(emit: Emitter, container: Value) -> Word:
    return emit.code.load(container.word + (routines.COUNT if container.family == "list" else routines.LIVE))


def holds(emit: Emitter, function: Callable[..., Any], left: Value, right: Value) -> Word:
    return truth(emit, compare(emit, function, left, right))


def compare(emit: Emitter, function: Callable[..., Any], left: Value, right: Value) -> Value:
    return emit.each([left, right], functools.partial(_compare, emit, function))


def _compare(emit: Emitter, function: Callable[..., Any], left: Value, right: Value) -> Value:
    left, right = (emit.constant(it.constant.value) if _is_plain_member(it.constant) else it for it in (left, right))
    values, families = [left, right], {left.family, right.family}
    for value in values:
        kinds.refuse_view(value.kind)
    if function in _EQUALITIES and all(it.constant is not MISSING and _is_fixed(it) for it in values):
        return emit.constant(function(left.constant, right.constant))
    if all(value.family in kinds.NUMBERS or numbers.is_big(value) for value in values):
        return numbers.compare(emit, function, left, right)
    if found := times.compare(emit, function, left, right) or decimals.compare(emit, function, left, right):
        return found
    if left.family == right.family and left.family in kinds.TEXTS:
        if function in _EQUALITIES:
            return emit.boolean(text.are_equal(emit, left, right) ^ (function is operator.ne))
        return emit.boolean(function(emit.code.call(routines.compare_text, *left.words[:2], *right.words[:2]), 0))
    if families == {"tuple"} or (
        function in _EQUALITIES and left.family == "row" and left.kind.label == right.kind.label
    ):
        return _compare_tuples(emit, function, left, right)
    others = {it.family for it in values if it.family != "static" or not _is_fixed(it)}
    is_plain = not others & {"array", "void", "object", "static", "lazy"}
    if function in _EQUALITIES and is_plain and len(families) == 2 and families != {"row", "dict"}:
        return emit.boolean(function is operator.ne)
    if is_plain and families <= {"row", *kinds.CONTAINERS}:
        has_floats = all(any(map(kinds.is_float, kinds.kinds_within([it.kind]))) for it in values)
        return emit.ask(functools.partial(_compare_copies, function) if has_floats else function, values, BOOL)
    return emit.interpret(function, values, "a comparison")


def _is_fixed(value: Value) -> bool:
    return value.family != "static" or type(value.constant).__eq__ is object.__eq__


def _is_plain_member(constant: Any) -> bool:
    return isinstance(constant, enum.Enum) and isinstance(constant, int | str)


def _compare_tuples(emit: Emitter, function: Callable[..., Any], left: Value, right: Value) -> Value:
    def case(first: Value, second: Value) -> tuple[Callable[[], Word], Callable[[], Value]]:
        def decide() -> Value:
            return (
                emit.boolean(function is operator.ne)
                if function in _EQUALITIES
                else compare(emit, function, first, second)
            )

        return lambda: is_same_item(emit, first, second).eq(0), decide

    by_length = function(len(left.items), len(right.items))
    return emit.first(list(map(case, left.items, right.items)), lambda: emit.boolean(by_length))


def is_same_item(emit: Emitter, left: Value, right: Value) -> Word:
    """As a container finds: they are equal, or one object. That differs from `==` only for NaN."""

    def one(left: Value, right: Value) -> Value:
        if left.kind is right.kind and kinds.is_float(left.kind):
            words = left.word, right.word
            is_old = [word.name in emit.read or word.known is not None for word in words]
            is_new_and_old = any(word.name in emit.brought and is_old[1 - at] for at, word in enumerate(words))
            may_be_one = emit.may_share_nan.get() if is_new_and_old else 1
            emit.check(
                (numbers.is_nan(emit.code, left.word) & left.word.eq(right.word) & may_be_one).eq(0), _refuse_nan
            )
        return compare(emit, operator.eq, left, right)

    return truth(emit, emit.each([left, right], one))


def _compare_copies(function: Callable[..., Any], left: Any, right: Any) -> Any:
    def has_nan(container: Any) -> bool:
        return any(isinstance(it, float | np.floating) and math.isnan(it) for it in objects_within([container]))

    if left is not right and has_nan(left) and has_nan(right):
        _refuse_nan()
    return function(left, right)


def _refuse_nan() -> None:
    raise Refusal("in a container a NaN equals only the same object, which is not known here; put None in its place")


def is_identical(emit: Emitter, left: Value, right: Value) -> Value:
    def one(left: Value, right: Value) -> Value:
        families = {left.family, right.family}
        for own, other in ((left, right), (right, left)):
            if own.kind.is_inline and (other.kind is kinds.ANY or kinds.class_of(other.kind) is own.kind.detail):
                raise Refusal("whether two times or decimals are one object is not known here; compare with ==")
        if kinds.ANY in (left.kind, right.kind) and families <= {"none", "bool", *kinds.HELD}:
            return emit.call(operator.is_, [left, right], BOOL)
        if kinds.ANY in (left.kind, right.kind):
            raise Refusal("`is` compiles for what the interpreter gives only with None or an object; compare with ==")
        if "none" in families or families == {"static"}:
            return emit.boolean(left.constant is right.constant)
        classes = [kinds.class_of(it.kind) for it in (left, right)]
        if "object" in families and families <= {"object", "static"} and not any(map(numbers.is_big, (left, right))):
            if not (issubclass(*classes) or issubclass(*classes[::-1])):
                return emit.boolean(0)
            is_one = left.word.eq(right.word) if families == {"object"} else emit.code.word(0)
            return emit.choose(is_one, lambda: emit.boolean(1), lambda: emit.call(operator.is_, [left, right], BOOL))
        if classes[0] is not classes[1] or families == {"row", "dict"}:
            return emit.boolean(0)
        if len(families) == 1 and left.family in ("bool", "row", *kinds.CONTAINERS):
            return emit.boolean(left.word.eq(right.word))
        raise Refusal(f"whether two values of {left.kind} are one object is an accident of Python; compare with ==")

    return emit.each([left, right], one)


def hash_of(emit: Emitter, value: Value) -> Word:
    """Equal for values that are equal, such as 1, 1.0 and True. It is not Python's own."""
    code = emit.code

    def one(value: Value) -> Word:
        if _is_plain_member(value.constant):
            return one(emit.constant(value.constant.value))
        if isinstance(value.constant, enum.Enum) and _is_fixed(value):
            return code.call(routines.mix, 0, value.kind.tag)
        if value.family in kinds.TEXTS:
            return code.call(routines.hash_text, *value.words[:2])
        if value.family in ("tuple", "none"):
            mixed = code.word(len(value.items))
            for item in value.items:
                mixed = code.call(routines.mix, mixed, hash_of(emit, item))
            return mixed
        if value.family not in kinds.NUMBERS:
            return emit.interpret(_hash_by_python, [value], "a key", kinds.INT).word
        word = value.word
        if kinds.is_float(value.kind):
            whole = code.to_integer(word)
            word = code.compare_floats("oeq", code.to_float(whole), word).pick(whole, word)
        return code.call(routines.mix, 0, word)

    return emit.each([value], lambda alternative: emit.integer(one(alternative))).word


def _hash_by_python(value: Any) -> int:
    """The same hash, of an object that may equal a plain value."""
    mix = callable_routine(routines.mix)
    if isinstance(value, str | bytes):
        data = np.frombuffer(value.encode("utf-8", "surrogatepass") if isinstance(value, str) else value, np.uint8)
        return callable_routine(routines.hash_text)(address_of(data), len(data), 0, 0)
    if value is None or isinstance(value, tuple):
        return functools.reduce(
            lambda mixed, item: mix(mixed, _hash_by_python(item), 0, 0), value or (), len(value or ())
        )
    if isinstance(value, int | np.integer) and kinds.kind_of_scalar(int(value)):
        return mix(0, int(value), 0, 0)
    if isinstance(value, float | Decimal | Fraction | np.floating | np.bool_):
        is_whole = math.isfinite(value) and value == int(value) and kinds.kind_of_scalar(int(value)) is kinds.INT
        return mix(0, int(value) if is_whole else bits_of(float(value)), 0, 0)
    if isinstance(value, enum.Enum):
        return mix(0, kinds.static(value).tag, 0, 0)
    return hash(value) * _SCATTERING % 2**63
