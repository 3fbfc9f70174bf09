"""Arrow arrays as Python values, with nothing lost.

Arrow's own `to_pylist` does that for all but times. It refuses nanoseconds, cuts them, or gives the types of pandas if
that happens to be installed; and it refuses years past 9999, which here become NumPy's datetime64.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hws import nanoseconds


def rows(table: Any) -> list[dict[str, Any]]:
    fine = [number for number, kind in enumerate(table.schema.types) if _has_nanoseconds(kind)]
    try:
        return _rows(table, fine)
    except OverflowError:
        return _rows(table, range(table.num_columns))


def _rows(table: Any, converted: Sequence[int]) -> list[dict[str, Any]]:
    """Arrow builds the dicts, as it is much quicker at it, and the `converted` columns are then filled in."""
    rest = table
    for number in converted:
        rest = rest.set_column(number, table.field(number).name, pa.nulls(len(table)))
    dicts = rest.to_pylist()
    for number in converted:
        name = table.field(number).name
        for row, value in zip(dicts, values(table.column(number)), strict=True):
            row[name] = value
    return dicts


def values(array: Any) -> list[Any]:
    if not _has_nanoseconds(array.type):
        try:
            return array.to_pylist()
        except OverflowError:
            pass
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values(chunk)]
    if isinstance(kind, pa.BaseExtensionType):
        return values(array.storage)
    if pa.types.is_dictionary(kind):
        return values(array.dictionary_decode())
    if pa.types.is_struct(kind):
        return _structs(array)
    if pa.types.is_map(kind):
        entries = _lists(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        return [pairs and [tuple(pair.values()) for pair in pairs] for pairs in entries]
    if hasattr(array, "value_lengths"):
        return _lists(array)
    if pa.types.is_temporal(kind):
        return _fine_times(array) if _has_nanoseconds(kind) else _far_times(array)
    return array.to_pylist()


def _has_nanoseconds(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_nanoseconds(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _has_nanoseconds(kind.value_type)
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return getattr(kind, "unit", None) == "ns" or any(map(_has_nanoseconds, inner))


def _structs(array: pa.StructArray) -> list[Any]:
    dicts = rows(pa.RecordBatch.from_arrays(array.flatten(), [field.name for field in array.type]))
    return [row if is_valid else None for row, is_valid in zip(dicts, array.is_valid().to_pylist(), strict=True)]


def _lists(array: Any) -> list[Any]:
    items = iter(values(array.flatten()))
    return [None if size is None else list(itertools.islice(items, size)) for size in array.value_lengths().to_pylist()]


def _fine_times(array: pa.Array) -> list[Any]:
    kind = array.type
    if pa.types.is_timestamp(kind):
        coarse = pa.timestamp("us", kind.tz)
    else:
        coarse = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    microseconds, rests = np.divmod(array.view(pa.int64()).fill_null(0).to_numpy(), 1000)
    plain = pa.array(microseconds, mask=array.is_null().to_numpy(zero_copy_only=False)).view(coarse).to_pylist()
    return list(map(nanoseconds.extend, plain, rests.tolist())) if rests.any() else plain


def _far_times(array: pa.Array) -> list[Any]:
    found = []
    for scalar, time in zip(array, array.to_numpy(zero_copy_only=False), strict=True):
        try:
            found.append(scalar.as_py())
        except OverflowError:
            found.append(time)
    return found
