"""Python's operators, indexing and iteration. Each hands over to the module for its operands' kinds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from types import UnionType
from typing import Any

from hws.translator import arrays, comparing, containers, decimals, kinds, numbers, text, times
from hws.translator.containers import List
from hws.translator.emitter import UNKNOWN, Emitter, Function, Label, Step, Value, by_kind, tuple_value, word_by_kind
from hws.translator.ir import Operand, Word
from hws.translator.kinds import MISSING, Refusal

CHANGED_ROW = (
    "a record's dict can be changed only through the one variable that holds it, by keys that are the same for all "
    'records; make a new one, as in {**row, "name": value}'
)
#: Constants are worked out at once only below this, since a power or a shift could take all memory.
_LARGEST_FOLDED = 1024
_END = object()


@by_kind
def binary(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    values, families = [left, right], {left.family, right.family}
    if all(value.family in kinds.NUMBERS or numbers.is_big(value) for value in values):
        are_constants = all(type(value.constant) in (int, float) for value in values)
        if are_constants and (function not in (operator.pow, operator.lshift) or right.constant < _LARGEST_FOLDED):
            with suppress(ArithmeticError, TypeError, ValueError):
                if type(folded := function(left.constant, right.constant)) is not complex:
                    return numbers.folded(emit, folded)
        return numbers.binary(emit, function, left, right)
    if found := times.binary(emit, function, left, right) or decimals.binary(emit, function, left, right):
        return found
    match function, left.family if len(families) == 1 else None:
        case operator.add, "str" | "bytes":
            return text.concatenate(emit, left, right)
        case operator.add, "tuple":
            return tuple_value([*left.items, *right.items])
        case operator.add, "list":
            return extend(emit, extend(emit, containers.new(emit, list), left), right)
        case operator.or_, "row":
            return merged(emit, left, right)
        case operator.or_, _ if all(isinstance(it.constant, type | UnionType | None) for it in values):
            return emit.constant(left.constant | right.constant)
        case operator.mod, _ if left.family in kinds.TEXTS:
            return emit.call(function, values, left.kind)
    for repeated, count in (values, values[::-1]) if function is operator.mul else ():
        if kinds.is_integer(count.kind) and repeated.family in kinds.TEXTS:
            return emit.call(function, values, repeated.kind)
        if count.family in ("int", "bool", "object") and repeated.family == "list":
            return _repeat(emit, repeated, numbers.as_index(emit, count))
    return emit.interpret(function, values, f"the operator {function.__name__.strip('_')}")


def _repeat(emit: Emitter, items: Value, count: Word) -> Value:
    made = containers.new(emit, list)
    emit.for_each(emit.counting(count), lambda _: extend(emit, made, items), "repeat")
    return made


@by_kind
def merged(emit: Emitter, *rows: Value) -> Value:
    """As `{**first, **second}`."""
    if all(row.family == "row" for row in rows):
        return emit.row({name: item for row in rows for name, item in row.fields.items()})
    return emit.interpret(lambda *given: functools.reduce(lambda a, b: {**a, **b}, given, {}), rows, "`**`")


@by_kind
def unary(emit: Emitter, function: Function, value: Value) -> Value:
    if type(value.constant) in (int, float) and not (function is operator.invert and value.kind is kinds.FLOAT):
        return numbers.folded(emit, function(value.constant))
    if value.kind is kinds.DECIMAL and function in (abs, operator.neg):
        return decimals.unary(emit, function, value)
    if value.family not in kinds.NUMBERS:
        return emit.interpret(function, [value], f"the operator {function.__name__}")
    return numbers.unary(emit, function, value)


@by_kind
def update(emit: Emitter, function: Function, old: Value, other: Value) -> Value:
    """`+=` and its like."""
    in_place = getattr(operator, f"i{function.__name__.strip('_')}")
    if old.family == "list" and function is operator.add and other.family not in ("array", "numpy"):
        return extend(emit, old, other)
    if old.family == "array" and other.family in ("array", *kinds.NUMBERS):
        return arrays.update(emit, function, in_place, old, other)
    if old.family in kinds.HELD and not (numbers.is_big(old) or old.kind.is_inline):
        return emit.interpret(in_place, [old, other], "this operator")
    if old.family in ("row", *kinds.CONTAINERS):
        raise Refusal(f"this operator does not compile for {old.kind}; assign a new one, or write a loop")
    return binary(emit, function, old, other)


# Integers under a mask.


class Wrapped(tuple[int, bool]):
    """The class of a pair that stands for an int under a mask: its low 64 bits, and whether they are all of it."""


@by_kind
def wrapped(emit: Emitter, value: Value) -> Value:
    """An operand under a mask. What the interpreter has given is `Wrapped` if it turns out to be an int."""
    if value.kind is not kinds.ANY:
        return value

    def of_int() -> Value:
        low = emit.call(lambda it: (it + 2**63) % 2**64 - 2**63, [value], kinds.INT)
        return tuple_value([low, emit.call(operator.eq, [low, value], kinds.BOOL)], Wrapped)

    return emit.choose(emit.call(lambda it: type(it) is int, [value], kinds.BOOL).word, of_int, lambda: value)


@by_kind
def wrapping(emit: Emitter, function: Function, *values: Value) -> Value:
    """An operator under a mask. Its result is `Wrapped` if its operands are Python's ints."""
    code, is_shift = emit.code, function is operator.lshift

    def low_bits(value: Value) -> Sequence[Word]:
        if value.kind.detail is Wrapped:
            return [item.word for item in value.items]
        if value.family == "int":
            return value.word, numbers.fits_signed(value)
        return [code.word(value.constant), code.word(0)] if type(value.constant) is int else []

    def whole(value: Value) -> Value:
        if value.kind.detail is Wrapped:
            emit.check(value.items[1].word, lambda: 2**64)
        return value.items[0] if value.kind.detail is Wrapped else value

    pairs, are_constants = list(map(low_bits, values)), all(it.constant is not MISSING for it in values)
    if not all(pairs) or are_constants or (is_shift and values[1].kind is not kinds.INT):
        return (binary if len(values) == 2 else unary)(emit, function, *map(whole, values))
    (a, fits), (b, b_fits) = pairs[0], pairs[-1]
    if is_shift:
        emit.check(b >= 0, lambda count: 1 << count, [values[1]])
        word = b.below(64).pick(a << (b & 63), 0)
        fits &= b.below(64) & (word >> (b & 63)).eq(a)
    elif function in (operator.neg, operator.invert):
        word, fits = (a * -1, fits & a.ne(kinds.SMALLEST)) if function is operator.neg else (a ^ -1, fits)
    elif function in (operator.add, operator.sub, operator.mul):
        word, fits = function(a, b), fits & b_fits & code.checked(function.__name__, a, b)[1]
    else:
        word, fits = function(a, b), fits & b_fits
    return tuple_value([emit.integer(word), emit.boolean(fits)], Wrapped)


@by_kind
def masked(emit: Emitter, function: Function, value: Value, mask: int, *, other: Value) -> Value:
    """`value & other` or `value % other`, which keeps the bits of the mask."""
    if value.kind.detail is Wrapped:
        return numbers.masked(value.items[0].word & mask, [mask])
    return binary(emit, function, value, other)


# Indexing.


@word_by_kind
def length(emit: Emitter, value: Value) -> Operand:
    if value.family in kinds.TEXTS:
        return text.length(emit, value)
    if value.family in kinds.CONTAINERS:
        return comparing.size_of(emit, value)
    if value.family in ("tuple", "row", "void"):
        return len(value.items)
    if value.family == "array":
        return arrays.shape_of(value)[0]
    return emit.interpret(len, [value], "len()", kinds.INT).word


@by_kind
def get_item(emit: Emitter, whole: Value, index: Value) -> Value:
    whole = _with_new_fields(emit, whole)
    match whole.family, index.kind.detail is slice:
        case "str" | "bytes", is_slice:
            return text.part(emit, whole, index) if is_slice else text.item(emit, whole, index)
        case "array", _:
            return arrays.get_item(emit, whole, index)
        case "list", True:
            start, count, step = numbers.slice_words(emit, comparing.size_of(emit, whole), index)
            return collect(emit, emit.counting(count, lambda number: List(emit, whole).at(start + number * step)))
        case "list" | "dict", False:
            return containers.wrap(emit, whole).get_item(index)
        case "tuple", True:
            if MISSING in (bounds := [bound.fixed() for bound in index.items]):
                raise Refusal("a slice of a tuple needs bounds that are the same for all records; make it a list first")
            return tuple_value(whole.items[slice(*bounds)])
        case family, _ if family == "row" or (family == "void" and index.kind is kinds.STR):
            return field(emit, whole, index, lambda: emit.fail(operator.getitem, [whole, index]))
        case "tuple" | "void", False:
            index = index if index.fixed() is MISSING else emit.constant(index.fixed())
            word = numbers.as_index(emit, index, operator.getitem, whole)
            position = numbers.position_in(emit, len(whole.items), word, operator.getitem, [whole, index])
            return _select(emit, whole.items, position)
    return emit.interpret(operator.getitem, [whole, index], "indexing")


def _with_new_fields(emit: Emitter, value: Value) -> Value:
    """A row of a structured array makes a new object each time that a field is read."""
    if value.family != "void":
        return value
    return replace(value, items=[emit.number(it.kind, it.word) if it.family == "numpy" else it for it in value.items])


def field(emit: Emitter, row: Value, name: Value, absent: Callable[[], Value]) -> Value:
    _check_hashable(emit, name)
    fields = row.fields
    if (known := name.fixed()) is not MISSING:
        return fields.get(known) or absent()
    is_named = functools.partial(comparing.holds, emit, operator.eq, name)
    return emit.first(fields, lambda key: is_named(emit.constant(key)), fields.get, absent)


def _check_hashable(emit: Emitter, key: Value) -> None:
    """A record's keys are only compared, but Python would hash this one first."""
    if key.kind.has("row", "array", *kinds.CONTAINERS):
        comparing.hash_of(emit, key)


def _select(emit: Emitter, items: Sequence[Value], position: Word) -> Value:
    if not items:
        emit.leave(emit.handlers[-1])  # No position is valid, so this is never reached.
    return emit.first(range(len(items) - 1), position.eq, items.__getitem__, lambda: items[-1])


@by_kind
def set_item(emit: Emitter, whole: Value, index: Value, *, item: Value) -> None:
    if whole.family == "array":
        arrays.set_item(emit, whole, index, item)
    elif whole.family in ("list", "dict") and index.kind.detail is not slice:
        containers.wrap(emit, whole).set_item(index, item)
    else:
        _change(emit, operator.setitem, "assigning to an item", whole, index, item)


@by_kind
def delete_item(emit: Emitter, whole: Value, index: Value) -> None:
    if whole.family == "list" or (whole.family == "dict" and index.kind.detail is not slice):
        containers.wrap(emit, whole).delete_item(index)
    else:
        _change(emit, operator.delitem, "`del`", whole, index)


@by_kind
def _change(emit: Emitter, function: Function, what: str, *values: Value) -> None:
    if values[0].family not in kinds.HELD:
        emit.unsupported(function, values, what)
    emit.interpret(function, values, what, kinds.NONE)


@by_kind
def contains(emit: Emitter, whole: Value, sought: Value) -> Value:
    if whole.family in kinds.TEXTS:
        return emit.boolean(text.contains(emit, whole, sought))
    if whole.family in ("dict", "set"):
        return containers.Table(emit, whole).contains(sought)
    if whole.family == "row":
        _check_hashable(emit, sought)
    if whole.family in ("row", "tuple"):
        return emit.any_of(items_of(emit, whole), lambda item: comparing.is_same_item(emit, item, sought))
    if whole.family not in ("list", "lazy") and not (whole.family == "array" and whole.kind.detail[1] == 1):
        return emit.interpret(operator.contains, [whole, sought], "`in`", kinds.BOOL)
    if whole.kind.label == "iterator" and (found := whole.kind.detail.contains(sought)):
        return found
    step, is_array = steps(emit, whole), whole.family == "array"
    with emit.block() as end:
        with emit.loop("in", [sought] if whole.family == "lazy" else None) as (again, done):
            pair = step(done), sought
            is_found = comparing.holds(emit, operator.eq, *pair) if is_array else comparing.is_same_item(emit, *pair)
            emit.require(is_found, again)
            emit.leave(end, emit.boolean(1))
        emit.leave(end, emit.boolean(0))
    return end.value


# Iteration.


def items_of(emit: Emitter, value: Value) -> Sequence[Value]:
    """What a loop over a tuple or a record gives."""
    return list(map(emit.constant, value.kind.detail)) if value.family == "row" else _with_new_fields(emit, value).items


def steps(emit: Emitter, value: Value) -> Step:
    """Writes the start of a loop over the value."""
    match value.kind.family:
        case "unknown":
            return emit.counting(emit.undecided(), lambda _: UNKNOWN)
        case "union" if any(it.family in ("dict", "set", "void", "lazy") for it in value.items):
            return steps(emit, single(emit, value, iter))
        case "union":  # Each of the others keeps its place in cells alone, so its start need not dominate its steps.
            started: dict[Value, Step] = {}
            emit.each([value], lambda it: started.update({it: steps(emit, it)}))
            return lambda done: emit.each([value], lambda it: started.get(it, emit.leave)(done))
        case "lazy":
            return value.kind.detail.start()
        case "str" | "bytes":
            return text.characters(emit, value)
        case "list" | "dict" | "set":
            return containers.wrap(emit, value).steps()
        case "array":
            return emit.counting(arrays.shape_of(value)[0], functools.partial(arrays.item_at, emit, value))
        case "tuple" | "row" | "void":
            items = items_of(emit, value)
            return emit.counting(emit.code.word(len(items)), functools.partial(_select, emit, items))
        case "static" if type(span := value.constant) is range:
            return emit.counting(emit.code.word(len(span)), lambda at: emit.integer(at * span.step + span.start))
        case family if family not in kinds.HELD:
            emit.unsupported(iter, [value], "a loop")
    iterator, end = emit.code.cell(emit.leave_to_interpreter(iter, [value]).word), emit.constant(_END)

    def by_python(done: Label) -> Value:
        item = emit.leave_to_interpreter(next, [Value(kinds.ANY, [iterator.get()]), end])
        is_end = emit.each([item], lambda it: emit.boolean(emit.are_one_object(it, end) if it.kind is kinds.ANY else 0))
        emit.require(is_end.word.eq(0), done)
        return item

    return by_python


def single(emit: Emitter, value: Value, function: Function) -> Value:
    """The one alternative that is not None. For None, `function` raises."""
    found = emit.each([value], lambda it: emit.fail(function, [it]) if it.kind is kinds.NONE else it)
    if found.family == "union":
        raise Refusal(f"a loop needs one type, and this may be {found.kind}; test it with isinstance() first")
    return found


def collect(emit: Emitter, step: Step) -> Value:
    made = containers.new(emit, list)
    emit.for_each(step, List(emit, made).append, "collect", [made])
    return made


def extend(emit: Emitter, target: Value, items: Value) -> Value:
    family = items.kind.family
    if family == "union":
        return emit.each([items], functools.partial(extend, emit, target))
    # A list may be the target itself, so its length is read once.
    step = emit.counting(length(emit, items), List(emit, items).at) if family == "list" else steps(emit, items)
    emit.for_each(step, List(emit, target).append, "extend", [target] if family == "lazy" else None)
    return target


@by_kind
def unpack(emit: Emitter, value: Value, before: int, after: int | None) -> Value:
    """A tuple of the values of the targets of an assignment. With `after`, one between them is starred."""
    count, by_python = before + (after or 0), _unpacker(before, after)
    if value.family == "tuple" and after is None and len(value.items) == count:
        return tuple_value(value.items)
    if value.family in ("none", *kinds.NUMBERS) or (value.family == "tuple" and after is None):
        emit.fail(by_python, [value])
    if value.family in kinds.HELD and after is None:
        whole = emit.leave_to_interpreter(by_python, [value])
        return tuple_value([get_item(emit, whole, emit.constant(number)) for number in range(count)])
    if value.family not in ("list", "array", "tuple"):
        value = collect(emit, steps(emit, value))
    size = length(emit, value)
    emit.check(size.eq(count) if after is None else size >= count, by_python, [value])
    items = [get_item(emit, value, emit.constant(index)) for index in (*range(before), *range(-(after or 0), 0))]
    if after is not None:
        rest = emit.counting(size - count, lambda number: get_item(emit, value, emit.integer(number + before)))
        items.insert(before, collect(emit, rest))
    return tuple_value(items)


@functools.cache
def _unpacker(before: int, after: int | None) -> Any:
    """A function that unpacks in the same way, and so raises in Python's own words."""
    names = [f"item{number}" for number in range(before)]
    targets = names + ([] if after is None else ["*_"] + ["_"] * after)
    exec(f"def unpack(value): [{', '.join(targets)}] = value; return [{', '.join(names)}]", scope := {})  # type: ignore[var-annotated]
    return scope["unpack"]
