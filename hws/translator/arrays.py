"""NumPy arrays, which compiled code reads and writes where they lie. Every index is checked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from hws.translator import kinds, numbers
from hws.translator.emitter import Emitter, Function, Value, by_kind, tuple_value, word_by_kind
from hws.translator.ir import Word
from hws.translator.kinds import Refusal

#: NumPy updates a longer array sooner.
LONGEST_UPDATED = 1 << 14
_ON_ITEMS = (operator.add, operator.sub, operator.mul, operator.truediv)


def shape_of(array: Value) -> Sequence[Word]:
    return array.words[2 : 2 + array.kind.detail[1]]


def _axes(array: Value) -> list[tuple[Word, Word]]:
    """The length and the stride of each."""
    return list(zip(shape_of(array), array.words[2 + array.kind.detail[1] :], strict=True))


def _part(array: Value, address: Word, axes: list[tuple[Word, Word]]) -> Value:
    """A single item is an array of no dimensions."""
    dtype, _, is_writable = array.kind.detail
    words = [array.word, address, *(length for length, _ in axes), *(stride for _, stride in axes)]
    return Value(kinds.array_of(dtype, len(axes), is_writable), words)


def _part_at(array: Value, position: Word) -> Value:
    (_, stride), *inner = _axes(array)
    return _part(array, array.words[1] + position * stride, inner)


def _locate(emit: Emitter, array: Value, index: Value) -> Value:
    indexes = index.items if index.family == "tuple" and index.kind.detail is not slice else [index]
    address, axes, kept = array.words[1], _axes(array), []
    if len(indexes) > len(axes):
        emit.fail(operator.getitem, [array, index])
    for (length, stride), one in zip(axes, indexes, strict=False):
        if one.kind.detail is slice:
            position, count, step = numbers.slice_words(emit, length, one)
            kept.append((count, stride * step))
        else:
            position = _position(emit, one, length, [array, index])
        address += position * stride
    return _part(array, address, kept + axes[len(indexes) :])


@word_by_kind
def _position(emit: Emitter, index: Value, length: Word, operands: list[Value]) -> Word:
    if index.kind is kinds.NONE:
        problem = "compiled code cannot index an array with None, which NumPy takes for a new axis"
        emit.fail(kinds.NewAxisError(f"{problem}; test `is None` first"))
    if kinds.is_float(index.kind) or index.family in kinds.TEXTS:
        emit.fail(operator.getitem, operands)
    if index.family in kinds.HELD:
        index = emit.call(_single_index, [index], kinds.INT)
    if index.kind is kinds.BOOL or not kinds.is_integer(index.kind):
        raise Refusal(f"an index of {index.kind} selects many items of an array; use int(), or write a loop")
    return numbers.position_in(emit, length, numbers.as_index(emit, index), operator.getitem, operands)


def _single_index(index: Any) -> int:
    if isinstance(index, bool) or not isinstance(index, int | np.integer):
        raise Refusal(f"an index of {type(index).__name__} does not select one item of an array; use int()")
    return int(index)


def _read(emit: Emitter, part: Value) -> Value:
    dtype, dimensions, _ = part.kind.detail
    return part if dimensions else numbers.load_item(emit, part.words[1], dtype)


def get_item(emit: Emitter, array: Value, index: Value) -> Value:
    return _read(emit, _locate(emit, array, index))


def item_at(emit: Emitter, array: Value, position: Word) -> Value:
    """The position is known to be inside."""
    return _read(emit, _part_at(array, position))


@by_kind
def set_item(emit: Emitter, array: Value, index: Value, item: Value) -> None:
    dtype, _, is_writable = array.kind.detail
    if not is_writable:
        emit.fail(operator.setitem, [array, index, item])
    part, by_numpy = _locate(emit, array, index), functools.partial(emit.ask, operator.setitem, [array, index, item])
    is_flat = part.kind.detail[1] == 1
    if is_flat and item.family == "array" and item.kind.detail[:2] == (dtype, 1):
        (_, target, length, stride), (_, source, own_length, own_stride) = part.words, item.words

        def move() -> None:
            emit.code.call_c("memmove", target, source, length * dtype.itemsize)

        emit.choose(stride.eq(dtype.itemsize) & own_stride.eq(stride) & length.eq(own_length), move, by_numpy, True)
    elif item.family in kinds.NUMBERS:
        word, fits = numbers.convert(emit.code, item, dtype)
        emit.choose(fits, lambda: _fill(emit, part, word), by_numpy, is_likely=True)
    elif is_flat and item.family == "tuple" and all(it.family in kinds.NUMBERS for it in item.items):

        def by_item() -> None:
            for number, one in enumerate(item.items):
                set_item(emit, part, emit.integer(number), one)

        emit.choose(part.words[2].eq(len(item.items)), by_item, by_numpy, is_likely=True)
    else:
        by_numpy()


def _fill(emit: Emitter, array: Value, word: Word) -> None:
    if shape := shape_of(array):
        parts = emit.counting(shape[0], functools.partial(_part_at, array))
        emit.for_each(parts, lambda part: _fill(emit, part, word), f"fill {len(shape)}")
    else:
        numbers.store_item(emit.code, array.words[1], word, array.kind.detail[0])


def update(emit: Emitter, function: Function, in_place: Function, array: Value, other: Value) -> Value:
    """`+=` and its like, with an array or a number. NumPy does all but the usual case of short, flat arrays."""
    (dtype, _, is_writable), values = array.kind.detail, [array, other]
    is_flat, is_usual = all(it.family != "array" or it.kind.detail[1] == 1 for it in values), emit.code.word(0)
    if function in _ON_ITEMS and is_flat and is_writable and dtype.kind != "b" and not emit.knowledge.is_numpy_strict:
        result = function(kinds.sample(array.kind), kinds.sample(other.kind)).dtype
        if result == dtype or result.kind == dtype.kind == "f":
            are_apart = _are_apart(array, other) if other.family == "array" else 1
            is_usual = (array.words[2] <= LONGEST_UPDATED) & are_apart

    def update_item(at: Value) -> None:
        items = (item_at(emit, it, at.word) if it.family == "array" else it for it in values)
        _fill(emit, _part_at(array, at.word), numbers.binary(emit, function, *items).word)

    by_item = functools.partial(emit.for_each, emit.counting(array.words[2]), update_item, "update")
    emit.choose(is_usual, by_item, lambda: emit.ask(in_place, values))
    return array


def _are_apart(first: Value, second: Value) -> Word:
    """Whether two flat arrays are equally long, and surely share no memory."""
    (_, a, length, a_stride), (_, b, other_length, b_stride) = first.words, second.words
    is_forward = (a_stride > 0) & (b_stride > 0)
    return length.eq(other_length) & is_forward & ((a + length * a_stride <= b) | (b + length * b_stride <= a))


def attribute(emit: Emitter, array: Value, name: str) -> Value | None:
    match array.family, name:
        case "array", "shape":
            return tuple_value(list(map(emit.integer, shape_of(array))))
        case "array", "size":
            return emit.integer(functools.reduce(operator.mul, shape_of(array)))
        case "array", "ndim":
            return emit.constant(array.kind.detail[1])
    return None
