"""Python's operators, indexing and iteration. Each hands over to the module for its operands' kinds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import UnionType
from typing import Any

from hws.translator import arrays, comparing, containers, decimals, kinds, numbers, text, times
from hws.translator.containers import List, Table
from hws.translator.emitter import UNKNOWN, Emitter, Label, Value, tuple_value
from hws.translator.encoding import MISSING
from hws.translator.ir import Word
from hws.translator.kinds import Kind, Refusal
from hws.translator.text import Step

Function = Callable[..., Any]

#: Constants are worked out at once only below this, since a power or a shift could take all memory.
_LARGEST_FOLDED = 1024
_END = object()
_ON_ITEMS = (operator.add, operator.sub, operator.mul, operator.truediv)
#: NumPy updates a longer array sooner.
LONGEST_UPDATED = 1 << 14


def binary(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    return emit.each([left, right], functools.partial(_binary, emit, function))


def _binary(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    values, families = [left, right], {left.family, right.family}
    if all(value.family in kinds.NUMBERS or numbers.is_big(value) for value in values):
        is_small = (
            function not in (operator.pow, operator.lshift)
            or right.constant is MISSING
            or right.constant < _LARGEST_FOLDED
        )
        if is_small and all(type(value.constant) in (int, float) for value in values):
            with suppress(ArithmeticError, TypeError, ValueError):
                if type(folded := function(left.constant, right.constant)) is not complex:
                    return emit.constant(folded)
        return numbers.binary(emit, function, left, right)
    if found := times.binary(emit, function, left, right) or decimals.binary(emit, function, left, right):
        return found
    if function is operator.add and len(families) == 1:
        if left.family in kinds.TEXTS:
            is_constant = left.constant is not MISSING and right.constant is not MISSING
            return emit.constant(left.constant + right.constant) if is_constant else text.concatenate(emit, left, right)
        if left.family == "tuple":
            return tuple_value([*left.items, *right.items])
        if left.family == "list":
            return extend(emit, extend(emit, containers.new(emit, list), left), right)
    if function is operator.or_ and families == {"row"}:
        return emit.row(fields_of(left) | fields_of(right))
    if function is operator.or_ and all(isinstance(it.constant, type | UnionType | None) for it in values):
        return emit.constant(left.constant | right.constant)
    if function is operator.mod and left.family in kinds.TEXTS:
        return emit.call(function, values, left.kind)
    if function is operator.mul:
        for repeated, count in (values, values[::-1]):
            if numbers.is_integer(count.kind) and repeated.family in kinds.TEXTS:
                return emit.call(function, values, repeated.kind)
            if count.family in ("int", "bool", "object") and repeated.family == "list":
                return _repeat(emit, repeated, numbers.as_index(emit, count))
    return emit.interpret(function, values, f"the operator {function.__name__.strip('_')}")


def _repeat(emit: Emitter, items: Value, count: Word) -> Value:
    made = containers.new(emit, list)
    run_loop(emit, counting(emit, count, emit.integer), lambda _: extend(emit, made, items), "repeat")
    return made


def unary(emit: Emitter, function: Function, value: Value) -> Value:
    def one(value: Value) -> Value:
        if type(value.constant) in (int, float) and not (function is operator.invert and value.kind is kinds.FLOAT):
            return emit.constant(function(value.constant))
        if value.kind is kinds.DECIMAL and function in (abs, operator.neg):
            return decimals.unary(emit, function, value)
        if value.family not in kinds.NUMBERS:
            return emit.interpret(function, [value], f"the operator {function.__name__}")
        return numbers.unary(emit, function, value)

    return emit.each([value], one)


def wrapping(emit: Emitter, function: Function, *values: Value) -> Value:
    """An operator under a mask. Its result is `Wrapped` if its operands are Python's ints."""
    code = emit.code

    def low_bits(value: Value) -> tuple[Word, Word] | None:
        if value.kind.detail is numbers.Wrapped:
            return value.items[0].word, value.items[1].word
        if type(value.constant) is int and value.kind is not kinds.INT:
            return code.word(value.constant), code.word(0)
        return (
            (value.word, value.word >= 0 if value.kind is kinds.UNSIGNED else code.word(1))
            if value.family == "int"
            else None
        )

    def whole(value: Value) -> Value:
        if value.kind.detail is not numbers.Wrapped:
            return value
        if not any(it.kind is kinds.ANY for it in values):
            emit.check(value.items[1].word, lambda: 2**64)
        return value.items[0]

    pairs = [pair for value in values if (pair := low_bits(value))]
    is_shift = function is operator.lshift
    if (
        len(pairs) < len(values)
        or all(it.constant is not MISSING for it in values)
        or (is_shift and values[1].kind is not kinds.INT)
    ):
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
    return tuple_value([emit.integer(word), emit.boolean(fits)], numbers.Wrapped)


def in_place(function: Function) -> Function:
    return getattr(operator, f"i{function.__name__.strip('_')}")


def update_array(emit: Emitter, function: Function, array: Value, other: Value) -> Value:
    """`+=` and its like, with an array or a number. NumPy does all but the usual case of short, flat arrays."""
    (dtype, _, is_writable), values = array.kind.detail, [array, other]
    by_numpy = functools.partial(emit.ask, in_place(function), values)
    is_flat = all(it.family != "array" or it.kind.detail[1] == 1 for it in values)
    if function in _ON_ITEMS and is_flat and is_writable and dtype.kind != "b":
        result = function(kinds.sample(array.kind), kinds.sample(other.kind)).dtype
        if result == dtype or result.kind == dtype.kind == "f":

            def update(at: Value) -> None:
                items = (arrays.item_at(emit, it, at.word) if it.family == "array" else it for it in values)
                word = binary(emit, function, *items).word
                numbers.store_item(emit.code, array.words[1] + at.word * array.words[3], word, dtype)

            count = arrays.shape_of(array)[0]
            is_usual = (count <= LONGEST_UPDATED) & (arrays.are_apart(array, other) if other.family == "array" else 1)
            emit.choose(
                is_usual, lambda: run_loop(emit, counting(emit, count, emit.integer), update, "update"), by_numpy
            )
            return array
    by_numpy()
    return array


def fields_of(row: Value) -> dict[str, Value]:
    return dict(zip(row.kind.detail, row.items, strict=True))


def length(emit: Emitter, value: Value) -> Value:
    def one(value: Value) -> Word | int:
        if value.family in kinds.TEXTS:
            return text.length(emit, value)
        if value.family in kinds.CONTAINERS:
            return comparing.size_of(emit, value)
        if value.family in ("tuple", "row", "void"):
            return len(value.items)
        if value.family == "array":
            return arrays.shape_of(value)[0]
        return emit.interpret(len, [value], "len()", kinds.INT).word

    return emit.each([value], lambda alternative: emit.integer(one(alternative)))


# Indexing.


def get_item(emit: Emitter, whole: Value, index: Value) -> Value:
    return emit.each([whole, index], functools.partial(_get_item, emit))


def _get_item(emit: Emitter, whole: Value, index: Value) -> Value:
    family, is_slice = whole.family, arrays.is_slice(index)
    if family in kinds.TEXTS:
        return text.part(emit, whole, index) if is_slice else text.item(emit, whole, index)
    if family == "array":
        return arrays.get_item(emit, whole, index)
    if family == "list" and is_slice:
        start, count, step = numbers.slice_words(emit, comparing.size_of(emit, whole), index)
        return collect(emit, counting(emit, count, lambda number: List(emit, whole).at(start + number * step)))
    if family in ("list", "dict") and not is_slice:
        return containers.wrap(emit, whole).get_item(index)
    if family == "tuple" and is_slice:
        bounds = [emit.constant_of(bound) for bound in index.items]
        if any(bound is MISSING for bound in bounds):
            raise Refusal("a slice of a tuple needs bounds that are the same for all records; make it a list first")
        return tuple_value(whole.items[slice(*bounds)])
    if family == "row" or (family == "void" and index.kind is kinds.STR):
        return field(emit, whole, index, lambda: emit.fail(operator.getitem, [whole, index]))
    if family in ("tuple", "void") and not is_slice:
        if (known := emit.constant_of(index)) is not MISSING:
            index = emit.constant(known)
        word = numbers.as_index(emit, index, operator.getitem, whole)
        position, is_inside = numbers.position_in(emit.code.word(len(whole.items)), word)
        emit.check(is_inside, operator.getitem, [whole, index])
        return select(emit, whole.items, position)
    return emit.interpret(
        arrays.get_by_python if index.kind.has("tuple") else operator.getitem, [whole, index], "indexing"
    )


def field(emit: Emitter, row: Value, name: Value, absent: Callable[[], Value]) -> Value:
    fields = fields_of(row)
    if (known := emit.constant_of(name)) is not MISSING:
        return fields.get(known) or absent()

    def case(key: str) -> tuple[Callable[[], Word], Callable[[], Value]]:
        return lambda: comparing.holds(emit, operator.eq, name, emit.constant(key)), lambda: fields[key]

    return emit.first(list(map(case, fields)), absent)


def select(emit: Emitter, items: Sequence[Value], position: Word) -> Value:
    if not items:
        emit.leave(emit.handler)  # No position is valid, so this is never reached.
    cases = [(functools.partial(position.eq, number), lambda it=item: it) for number, item in enumerate(items[:-1])]
    return emit.first(cases, lambda: items[-1])


def set_item(emit: Emitter, whole: Value, index: Value, item: Value) -> None:
    def one(whole: Value, index: Value) -> None:
        if whole.family == "array":
            emit.each([item], lambda alternative: arrays.set_item(emit, whole, index, alternative))
        elif whole.family in ("list", "dict") and not arrays.is_slice(index):
            containers.wrap(emit, whole).set_item(index, item)
        elif whole.family == "row":
            raise Refusal(CHANGED_ROW)
        else:
            assign = arrays.set_by_python if index.kind.has("tuple") else operator.setitem
            _change(emit, assign, [whole, index, item], "assigning to an item")

    if item.kind is not kinds.UNKNOWN:
        emit.each([whole, index], one)


def delete_item(emit: Emitter, whole: Value, index: Value) -> None:
    def one(whole: Value, index: Value) -> None:
        if whole.family == "row":
            raise Refusal(CHANGED_ROW)
        if whole.family == "list" and arrays.is_slice(index):
            List(emit, whole).delete_slice(index)
        elif whole.family in ("list", "dict") and not arrays.is_slice(index):
            containers.wrap(emit, whole).delete_item(index)
        else:
            _change(emit, lambda it, at: operator.delitem(it, arrays.as_python_index(at)), [whole, index], "`del`")

    emit.each([whole, index], one)


def _change(emit: Emitter, function: Function, values: list[Value], what: str) -> None:
    if values[0].family not in kinds.HELD:
        emit.unsupported(function, values, what)
    emit.each(values, lambda *alternatives: emit.interpret(function, alternatives, what, kinds.NONE))


CHANGED_ROW = (
    "a record's dict can be changed only through the one variable that holds it, by keys that are the same for all "
    'records; make a new one, as in {**row, "name": value}'
)


def contains(emit: Emitter, whole: Value, sought: Value) -> Value:
    def one(whole: Value, sought: Value) -> Value:
        if whole.family in kinds.TEXTS:
            return emit.boolean(text.contains(emit, whole, sought))
        if whole.family in ("dict", "set"):
            return Table(emit, whole).contains(sought)
        if whole.family in ("row", "tuple"):
            items = whole.items if whole.family == "tuple" else list(map(emit.constant, whole.kind.detail))
            tests = [functools.partial(comparing.is_same_item, emit, item, sought) for item in items]
            return emit.first([(test, lambda: emit.boolean(1)) for test in tests], lambda: emit.boolean(0))
        if whole.family not in ("list", "lazy") and not (whole.family == "array" and whole.kind.detail[1] == 1):
            return emit.interpret(operator.contains, [whole, sought], "`in`", kinds.BOOL)
        found = emit.label()

        def look(item: Value) -> None:
            is_found = (
                comparing.holds(emit, operator.eq, item, sought)
                if whole.family == "array"
                else comparing.is_same_item(emit, item, sought)
            )
            emit.choose(is_found, lambda: emit.leave(found, emit.boolean(1)))

        run_loop(emit, steps(emit, whole), look, "in")
        emit.jump(found, emit.boolean(0))
        return emit.arrive(found)

    return emit.each([whole, sought], one)


# Iteration.


def lazy(begin: Callable[[], Step]) -> Value:
    """What can only be looped over, such as a range. `begin` writes the start of a loop."""
    return Value(Kind("lazy", "iterator", (), begin))


def counting(emit: Emitter, count: Word, item_at: Callable[[Word], Value]) -> Step:
    counter = emit.code.cell(0)

    def step(done: Label) -> Value:
        emit.require((number := counter.get()) < count, done)
        counter.set(number + 1)
        return item_at(number)

    return step


def steps(emit: Emitter, value: Value) -> Step:
    if value.family == "union":
        started = {}

        def begin(alternative: Value) -> None:
            started[alternative.kind.label] = steps(emit, alternative)

        def step(done: Label) -> Value:
            return emit.each(
                [value], lambda it: started[it.kind.label](done) if it.kind.label in started else emit.leave(done)
            )

        # Each of these keeps its place in cells alone, so its start need not dominate its steps.
        if not any(it.family in ("dict", "set", "void", "lazy") for it in value.items):
            emit.each([value], begin)
            return step
        return steps(emit, single(emit, value, iter, "a loop"))
    family = value.family
    if family == "lazy":
        return value.kind.detail()
    if family in kinds.TEXTS:
        return text.characters(emit, value)
    if family in kinds.CONTAINERS:
        return containers.wrap(emit, value).steps()
    if family == "array":
        return counting(emit, arrays.shape_of(value)[0], functools.partial(arrays.item_at, emit, value))
    if family in ("tuple", "row", "void"):
        items = list(map(emit.constant, value.kind.detail)) if family == "row" else value.items
        return counting(emit, emit.code.word(len(items)), lambda position: select(emit, items, position))
    if family == "unknown":
        return counting(emit, emit.undecided(), lambda _: UNKNOWN)
    if type(value.constant) is range:
        found = value.constant
        return counting(
            emit, emit.code.word(len(found)), lambda number: emit.integer(number * found.step + found.start)
        )
    if family not in kinds.HELD:
        emit.unsupported(iter, [value], "a loop")
    iterator = emit.code.cell(emit.leave_to_interpreter(iter, [value]).word)

    def by_python(done: Label) -> Value:
        item = emit.leave_to_interpreter(next, [Value(kinds.ANY, [iterator.get()]), end := emit.constant(_END)])
        is_end = emit.each(
            [item],
            lambda it: emit.call(operator.is_, [it, end], kinds.BOOL) if it.kind is kinds.ANY else emit.boolean(0),
        )
        emit.require(is_end.word.eq(0), done)
        return item

    return by_python


def single(emit: Emitter, value: Value, function: Function, what: str) -> Value:
    """The one alternative that is not None. For None, `function` raises."""
    found = emit.each([value], lambda it: emit.fail(function, [it]) if it.kind is kinds.NONE else it)
    if found.family == "union":
        raise Refusal(
            f"{what} needs a value of one type, and this may be {found.kind}; test it with isinstance() first"
        )
    return found


def run_loop(
    emit: Emitter, step: Step, body: Callable[[Value], object], purpose: str, using: Sequence[Value] | None = None
) -> None:
    done = emit.label()
    with emit.loop(purpose, using):
        body(step(done))
    emit.arrive(done)


def collect(emit: Emitter, step: Step) -> Value:
    made = List(emit, containers.new(emit, list))
    run_loop(emit, step, made.append, "collect", [made.value])
    return UNKNOWN if made.contents.items.kind is kinds.UNKNOWN else made.value


def extend(emit: Emitter, target: Value, items: Value) -> Value:
    step = steps(emit, items)
    if items.family == "list":  # It may be the target itself.
        step = counting(emit, comparing.size_of(emit, items), List(emit, items).at)
    run_loop(emit, step, List(emit, target).append, "extend", [target] if items.family == "lazy" else None)
    return target


def unpack(emit: Emitter, value: Value, before: int, after: int | None) -> Sequence[Value]:
    """The values of the targets of an assignment. With `after`, one between them is starred."""
    count = before + (after or 0)

    def one(value: Value) -> Value:
        if value.family == "tuple" and after is None and len(value.items) == count:
            return tuple_value(value.items)
        if value.family in ("none", *kinds.NUMBERS) or (value.family == "tuple" and after is None):
            emit.fail(_unpacker(before, after), [value])
        if value.family in kinds.HELD and after is None:
            whole = emit.leave_to_interpreter(_unpacker(before, after), [value])
            return tuple_value([get_item(emit, whole, emit.constant(number)) for number in range(count)])
        if value.family not in ("list", "array", "tuple"):
            value = collect(emit, steps(emit, value))
        size = length(emit, value).word
        emit.check(size.eq(count) if after is None else size >= count, _unpacker(before, after), [value])
        items = [get_item(emit, value, emit.constant(index)) for index in (*range(before), *range(-(after or 0), 0))]
        if after is not None:
            rest = counting(emit, size - count, lambda number: get_item(emit, value, emit.integer(number + before)))
            items.insert(before, collect(emit, rest))
        return tuple_value(items)

    found = emit.each([value], one)
    return [UNKNOWN] * (count + (after is not None)) if found.kind is kinds.UNKNOWN else found.items


@functools.cache
def _unpacker(before: int, after: int | None) -> Function:
    """A function that unpacks in the same way, and so raises in Python's own words."""
    names = [f"item{number}" for number in range(before)]
    targets = names + ([] if after is None else ["*_"] + ["_"] * after)
    exec(f"def unpack(value): [{', '.join(targets)}] = value; return [{', '.join(names)}]", scope := {})  # type: ignore[var-annotated]
    return scope["unpack"]
