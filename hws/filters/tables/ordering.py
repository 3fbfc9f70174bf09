"""Sorts rows as DuckDB does, with nulls last, and cuts them into ranges.

Plain numbers sort many times faster than keys of several columns or of bytes do. So as much of each key as fits is
packed into one number, which decides wherever it can.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.filters.tables import keys, types

#: By a count of bytes, the mask that keeps so many at the front of a number.
_FRONT_MASKS = np.array([(1 << 64) - (1 << 64 - 8 * count) for count in range(9)], np.uint64)


def sorting_order(key_columns: Sequence[Any], descending: Sequence[bool] = (False,)) -> np.ndarray:
    """The positions of the rows, in the order of their keys. Equal keys keep their order."""
    count = len(key_columns[0])
    if count < 2:
        return np.arange(count)
    found = [_comparable(pa.array(it) if isinstance(it, np.ndarray) else it) for it in key_columns]
    # Sorting numbers is faster than finding their order, so each carries its position in its last bits.
    packed, last_bits = np.zeros(count, np.uint64), count.bit_length()
    room, is_decided = 64 - last_bits, True
    for numbers, is_whole in _as_numbers(found, descending):
        bits = int(numbers.max()).bit_length()
        kept = min(bits, room)
        room -= kept
        if kept:
            numbers >>= np.uint64(bits - kept)
            numbers <<= np.uint64(room + last_bits)
            packed |= numbers
        if not (is_decided := is_whole and kept == bits):
            break
    packed |= np.arange(count, dtype=np.uint64)
    packed.sort()
    order = packed.view(np.int64) & (1 << last_bits) - 1
    if not is_decided:
        packed >>= np.uint64(last_bits)
        _settle_ties(order, packed, pa.table(found, list(map(str, range(len(found))))), descending)
    return order


def _settle_ties(order: np.ndarray, fronts: np.ndarray, table: pa.Table, descending: Sequence[bool]) -> None:
    """Sorts each run of equal `fronts` in which the keys differ."""
    same = fronts[1:] == fronts[:-1]
    if not same.any():
        return
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    rows, continues = table.take(order[tied]), same[tied[:-1]]
    differs = np.zeros(len(continues), bool)
    for column in rows.columns:
        either = pc.xor(column[1:].is_null(), column[:-1].is_null())
        differs |= pc.coalesce(pc.not_equal(column[1:], column[:-1]), either).to_numpy()
    runs = np.cumsum(np.append(False, ~continues))
    is_unsettled = (np.bincount(runs[1:][differs & continues], minlength=runs[-1] + 1) > 0)[runs]
    directions = [(str(at), "descending" if it else "ascending") for at, it in enumerate(descending)]
    tied = tied[is_unsettled]
    order[tied] = order[tied][pc.sort_indices(rows.filter(is_unsettled), directions).to_numpy()]


def first_rows(key_columns: Sequence[Any], descending: Sequence[bool], count: int) -> np.ndarray:
    """As `sorting_order`, for only the first `count` rows and all that tie with the last of them."""
    order, stop = sorting_order(key_columns, descending), count
    while 0 < stop < len(order):  # Ties are few as a rule, so it looks at ever more of the following rows.
        tied = group_numbers([column.take(order[stop - 1 : 2 * stop]) for column in key_columns]) == 0
        stop += int(tied.sum()) - 1
        if not tied.all():
            break
    return order[:stop]


def group_numbers(key_columns: Sequence[Any]) -> np.ndarray:
    """Small numbers, which are equal for the rows of one key. They count up from 0 as new keys come."""
    each = (_coded(_comparable(column)).indices.to_numpy() for column in key_columns)
    numbers = next(each)
    for other in each:
        numbers = _coded(pa.array(numbers.astype(np.int64) << 32 | other)).indices.to_numpy()
    return numbers


def _coded(column: pa.Array) -> pa.DictionaryArray:
    return column.dictionary_encode(null_encoding="encode")


def is_plain(kind: pa.DataType) -> bool:
    """Whether such a column is sorted without DuckDB."""
    tests = (pa.types.is_integer, pa.types.is_timestamp, pa.types.is_date, pa.types.is_duration)
    return kind in (pa.float32(), pa.float64(), pa.string(), pa.binary()) or any(test(kind) for test in tests)


def _comparable(column: Any) -> pa.Array:
    """As integers or bytes, which Arrow compares as DuckDB does the values."""
    if pa.types.is_decimal128((plain := types.storage(column)).type):
        with suppress(pa.ArrowInvalid):  # Its digits are too many for an integer.
            return _whole(plain).view(pa.decimal128(38, 0)).cast(pa.int64())
    if not is_plain(kind := column.type):
        coded = keys.sort_bytes(pa.table({"key": column}).columns, [False])
        return pc.if_else(_whole(column.is_valid()), coded, None) if column.null_count else coded
    column = _whole(column)
    if kind in (pa.string(), pa.binary()):
        return column.view(pa.binary())
    if not pa.types.is_floating(kind):
        return column if pa.types.is_integer(kind) else column.view(f"int{kind.bit_width}")
    values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    # NaN is above all numbers, and the two zeros are equal.
    bits = np.minimum(values.view(np.int64) & 2**63 - 1, np.array(np.inf).view(np.int64) + 1)
    mask = column.is_null().to_numpy(zero_copy_only=False) if column.null_count else None
    return pa.array(np.where(values < 0, -bits, bits), mask=mask)


def _whole(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _as_numbers(found: list[pa.Array], descending: Sequence[bool]) -> Iterator[tuple[np.ndarray, bool]]:
    """New arrays of numbers from 0 up, which sort as the keys do. False marks one with only their fronts."""
    for at, (column, is_descending) in enumerate(zip(found, descending, strict=True)):
        if column.null_count == len(column):
            continue
        if column.null_count:
            yield column.is_null().to_numpy(zero_copy_only=False).astype(np.uint64), True
            column = column.fill_null(pc.min(column))
        is_whole = column.type != pa.binary() or at + 1 < len(found)
        if column.type != pa.binary():
            values = column.to_numpy()
        elif is_whole:  # Text before another key has few values, as a rule.
            coded = _coded(column)
            values = np.argsort(sorting_order([coded.dictionary]))[coded.indices.to_numpy()]
        else:
            values = _fronts(column)
        ends = (values.max(), values) if is_descending else (values, values.min())
        yield np.subtract(*ends, dtype=np.uint64, casting="unsafe"), is_whole


def in_ranges(
    key_columns: Sequence[Any], descending: Sequence[bool], bounds: Sequence[Any], spreads_ties: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' `sorting_order`, and how many fall in each of the ranges that the sorted `bounds` part.

    A key that equals some bounds may lie in any range that they touch. With `spreads_ties` its rows are shared among
    those, which is what spreads a hot key.
    """
    count, rows = len(bounds[0]), len(key_columns[0])
    # Ties keep their order, so a bound's first copy comes before the rows that equal it, and its second after them.
    pairs = zip(bounds, key_columns, strict=True)
    found = [pa.chunked_array([*it.chunks, *own.chunks, *it.chunks], own.type) for it, own in pairs]
    order = sorting_order(found, descending) - count
    is_row = (order >= 0) & (order < rows)
    copies = np.flatnonzero(~is_row)
    rows_before = copies - np.arange(len(copies))
    low, cuts = rows_before[order[copies] < 0], rows_before[order[copies] >= 0]
    if spreads_ties:
        first, stop = (np.searchsorted(low + cuts, low + cuts, side) for side in ("left", "right"))
        cuts = low + (cuts - low) * (np.arange(count) - first + 1) // (stop - first + 1)
    return order[is_row], np.diff(cuts, prepend=0, append=rows)


def _fronts(rows: pa.Array) -> np.ndarray:
    """Of each key, as a number: the eight bytes after those that all have in common."""
    least, greatest = pc.min_max(rows).as_py().values()
    pairs = enumerate(zip(least, greatest, strict=False))
    common = next((at for at, (one, other) in pairs if one != other), len(least))
    _, offset_buffer, data = rows.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(rows) + 1, 4 * rows.offset)
    padded = np.concatenate([np.frombuffer(data or b"", np.uint8), np.zeros(8, np.uint8)])
    from_each_byte = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))
    starts = offsets[:-1] + common
    return from_each_byte[starts].astype(np.uint64) & _FRONT_MASKS[np.minimum(offsets[1:] - starts, 8)]
