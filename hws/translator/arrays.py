"""NumPy arrays, which compiled code reads and writes where they lie. Every index is checked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from hws.translator import kinds, numbers
from hws.translator.emitter import Emitter, Value, tuple_value
from hws.translator.ir import Word
from hws.translator.kinds import Refusal


class Slice(tuple):  # type: ignore[type-arg]
    """The class of a tuple of start, stop and step that stands for a slice."""

    _make = classmethod(lambda cls, bounds: cls(bounds))


def is_slice(value: Value) -> bool:
    return value.family == "tuple" and value.kind.detail is Slice


def as_python_index(index: Any) -> Any:
    if type(index) is tuple:
        return tuple(map(as_python_index, index))
    return slice(*index) if type(index) is Slice else index


def get_by_python(whole: Any, index: Any) -> Any:
    return whole[as_python_index(index)]


def set_by_python(whole: Any, index: Any, item: Any) -> None:
    whole[as_python_index(index)] = item


def shape_of(array: Value) -> Sequence[Word]:
    return array.words[2 : 2 + array.kind.detail[1]]


def _locate(emit: Emitter, array: Value, index: Value) -> Value:
    """The part that an index selects. A single item is an array of no dimensions."""
    dtype, dimensions, is_writable = array.kind.detail
    indexes = index.items if index.family == "tuple" and not is_slice(index) else [index]
    if len(indexes) > dimensions:
        emit.fail(get_by_python, [array, index])
    address, axes = array.words[1], list(zip(shape_of(array), array.words[2 + dimensions :], strict=True))
    kept = []
    for (length, stride), one in zip(axes, indexes, strict=False):
        if is_slice(one):
            position, count, step = numbers.slice_words(emit, length, one)
            kept.append((count, stride * step))
        else:
            position = emit.each([one], functools.partial(_position, emit, array, index, length)).word
        address += position * stride
    kept += axes[len(indexes) :]
    words = [array.word, address, *(length for length, _ in kept), *(stride for _, stride in kept)]
    return Value(kinds.array_of(dtype, len(kept), is_writable), words)


def _position(emit: Emitter, array: Value, index: Value, length: Word, one: Value) -> Value:
    if one.kind is kinds.NONE:
        message = (
            "compiled code cannot index an array with None, which NumPy takes for a new axis; test `is None` first"
        )
        emit.fail(functools.partial(_refuse, message))
    if kinds.is_float(one.kind) or one.family in kinds.TEXTS:
        emit.fail(get_by_python, [array, index])
    if one.family in kinds.HELD:
        one = emit.call(_single_index, [one], kinds.INT)
    if one.kind is kinds.BOOL or not numbers.is_integer(one.kind):
        raise Refusal(f"an index of {one.kind} selects many items of an array; use int(), or write a loop")
    position, is_inside = numbers.position_in(length, numbers.as_index(emit, one))
    emit.check(is_inside, get_by_python, [array, index])
    return emit.integer(position)


def _single_index(index: Any) -> int:
    if isinstance(index, bool) or not isinstance(index, int | np.integer):
        raise Refusal(f"an index of {type(index).__name__} does not select one item of an array; use int()")
    return int(index)


def _refuse(message: str) -> None:
    raise IndexError(message)


def get_item(emit: Emitter, array: Value, index: Value) -> Value:
    part = _locate(emit, array, index)
    dtype, dimensions, _ = part.kind.detail
    return part if dimensions else Value(kinds.NUMPY[dtype], [numbers.load_item(emit.code, part.words[1], dtype)])


def item_at(emit: Emitter, array: Value, position: Word) -> Value:
    """The position is known to be inside."""
    dtype, dimensions, _ = array.kind.detail
    if dimensions > 1:
        return get_item(emit, array, emit.integer(position))
    return Value(kinds.NUMPY[dtype], [numbers.load_item(emit.code, array.words[1] + position * array.words[3], dtype)])


def are_apart(first: Value, second: Value) -> Word:
    """Whether two flat arrays are equally long, and surely share no memory."""
    (_, a, length, a_stride), (_, b, other_length, b_stride) = first.words, second.words
    is_forward = (a_stride > 0) & (b_stride > 0)
    return length.eq(other_length) & is_forward & ((a + length * a_stride <= b) | (b + length * b_stride <= a))


def set_item(emit: Emitter, array: Value, index: Value, item: Value) -> None:
    dtype, _, is_writable = array.kind.detail
    if not is_writable:
        emit.fail(set_by_python, [array, index, item])
    part = _locate(emit, array, index)
    by_python = functools.partial(emit.ask, set_by_python, [array, index, item])
    if (
        item.family == "array"
        and part.kind.detail[1:2] == item.kind.detail[1:2] == (1,)
        and item.kind.detail[0] == dtype
    ):
        is_packed = (
            part.words[3].eq(dtype.itemsize) & item.words[3].eq(dtype.itemsize) & part.words[2].eq(item.words[2])
        )
        move = functools.partial(
            emit.code.call_c, "memmove", part.words[1], item.words[1], part.words[2] * dtype.itemsize
        )
        emit.choose(is_packed, lambda: emit.integer(move()), by_python, is_likely=True)
    elif item.family in kinds.NUMBERS:
        word, fits = numbers.convert(emit.code, item, dtype)
        emit.choose(fits, lambda: _fill(emit, part, word), by_python, is_likely=True)
    elif item.family == "tuple" and part.kind.detail[1] == 1 and all(it.family in kinds.NUMBERS for it in item.items):

        def by_item() -> None:
            for number, one in enumerate(item.items):
                set_item(emit, part, emit.integer(number), one)

        emit.choose(part.words[2].eq(len(item.items)), by_item, by_python, is_likely=True)
    else:
        by_python()


def _fill(emit: Emitter, array: Value, word: Word) -> None:
    dtype, dimensions, is_writable = array.kind.detail
    if not dimensions:
        numbers.store_item(emit.code, array.words[1], word, dtype)
        return
    shape, strides = shape_of(array), array.words[2 + dimensions :]
    with emit.code.counting(shape[0]) as number:
        words = [array.word, array.words[1] + number * strides[0], *shape[1:], *strides[1:]]
        _fill(emit, Value(kinds.array_of(dtype, dimensions - 1, is_writable), words), word)


def attribute(emit: Emitter, array: Value, name: str) -> Value | None:
    if name == "shape":
        return tuple_value(list(map(emit.integer, shape_of(array))))
    if name == "size":
        return emit.integer(functools.reduce(operator.mul, shape_of(array)))
    return emit.constant(array.kind.detail[1]) if name == "ndim" else None
