"""The Arrow types that the table filters work with: sums of integers, keys, and the type that holds two others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws import io
from hws.batches import arrow_layouts

#: DuckDB's integer of 128 bits, which a sum of integers is. Arrow has none, so outside the table filters such a
#: column is a decimal whose field has the mark of `batches.as_integers`.
WIDE_INTEGER = pa.opaque(pa.decimal128(38, 0), "integer", "hws")
MOST_SQL_DIGITS, _MOST_DIGITS = 38, 76


def plain(column: Any) -> Any:
    """Without the layouts and types that DuckDB or Arrow's own kernels lack, at any depth."""
    if pa.types.is_primitive(column.type) and not pa.types.is_float16(column.type):  # Most are, in every batch.
        return column
    column = arrow_layouts.decoded(column)
    return column if (kind := _plain_type(column.type)) == column.type else column.cast(kind)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    return pa.float32() if pa.types.is_float16(kind) else arrow_layouts.with_inner_types(kind, _plain_type)


def storage(column: Any) -> Any:
    """The values of an extension type in the ordinary type that holds them."""
    kind = column.type
    if not isinstance(kind, pa.BaseExtensionType):
        return column
    return column.cast(kind.storage_type).cast(pa.bool_()) if kind == pa.bool8() else column.cast(kind.storage_type)


def viewed(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return pa.chunked_array([chunk.view(kind) for chunk in column.chunks], kind)


def common(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The type for a column that has values of both. Raises `io.Unfit` if there is none."""
    pair = (first, second)
    if first == second:
        return first
    if all(pa.types.is_integer(it) or it == WIDE_INTEGER for it in pair):
        is_signed = any(map(pa.types.is_signed_integer, pair))
        if WIDE_INTEGER in pair or (is_signed and pa.uint64() in pair):
            return WIDE_INTEGER
    if pa.null() not in pair:
        first, second = (getattr(it, "storage_type", it) for it in (first, second))
    return io.common_schema(pa.schema({name: first}), pa.schema({name: second})).field(0).type


def decimal_for(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Holds every value of two types of decimals or integers."""
    scale = max(getattr(it, "scale", 0) for it in (one, other))
    whole = max(it.precision - it.scale if pa.types.is_decimal(it) else 20 for it in (one, other))
    digits = min(whole + scale, _MOST_DIGITS)
    return pa.decimal128(digits, scale) if digits <= MOST_SQL_DIGITS else pa.decimal256(digits, scale)


def as_floats(numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    """The nearest ones, which Arrow's own cast does not always give for a decimal."""
    return (numbers.cast(pa.string()) if pa.types.is_decimal(numbers.type) else numbers).cast("f8", safe=False)


def as_sql_key(column: Any) -> Any:
    """In a type that DuckDB compares as the column's own values compare, and gives back unchanged.

    DuckDB would drop a zone and the nanoseconds of some times, turn a UUID into text, and refuse long decimals.
    """
    column = storage(column)
    if pa.types.is_decimal256(column.type):
        return _per_chunk(column, pa.binary(32), lambda words: _with_sign_flipped(words[:, ::-1]))
    return column.cast(pa.int64() if pa.types.is_null(column.type) else _key_type(column.type))


def from_sql_key(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Undoes `as_sql_key`, if the column has been through it."""
    if pa.types.is_null(kind):
        return pa.chunked_array([pa.nulls(len(column))])
    if pa.types.is_decimal256(kind) and column.type != kind:
        return _per_chunk(column.cast(pa.binary(32)), kind, lambda words: _with_sign_flipped(words)[:, ::-1])
    # DuckDB 1.4 gives an inner field of bare nulls a type, and Arrow has no cast that takes it away.
    return column if _holds_null_type(kind) else column.cast(kind)


def _key_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _key_type(kind.storage_type)
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind) or pa.types.is_time64(kind):
        return pa.int64()
    return arrow_layouts.with_inner_types(kind, _key_type)


def _holds_null_type(kind: pa.DataType) -> bool:
    return pa.types.is_null(kind) or any(_holds_null_type(kind.field(at).type) for at in range(kind.num_fields))


def _with_sign_flipped(big_endian: np.ndarray) -> np.ndarray:
    """The bytes of signed numbers then compare as the numbers do."""
    flipped = big_endian.copy()
    flipped[:, 0] ^= 0x80
    return flipped


def _per_chunk(
    column: pa.ChunkedArray, kind: pa.DataType, change: Callable[[np.ndarray], np.ndarray]
) -> pa.ChunkedArray:
    """Changes the bytes of a column of fixed width, which `change` gets with a row for each value."""
    chunks = []
    for chunk in filter(len, column.chunks):
        data = np.frombuffer(chunk.buffers()[1], np.uint8, (chunk.offset + len(chunk)) * kind.byte_width)
        changed = np.ascontiguousarray(change(data.reshape(-1, kind.byte_width)[chunk.offset :]))
        validity = pc.is_valid(chunk).buffers()[1]
        chunks.append(pa.Array.from_buffers(kind, len(chunk), [validity, pa.py_buffer(changed)]))
    return pa.chunked_array(chunks, kind)


def as_ordered_bytes(numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    """For signed integers: bytes that compare as they do."""
    kind = pa.binary(numbers.type.byte_width)
    return _per_chunk(numbers, kind, lambda words: _with_sign_flipped(words[:, ::-1])).cast(pa.binary())
