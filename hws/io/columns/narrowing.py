"""Gives an array the type that its values had before they were Python's, if every one of them still fits it exactly.

Only the width changes, never the sort of value: a number does not become text, nor a whole float an integer.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hws.batches import arrow_layouts
from hws.batches.arrow_layouts import is_list, list_like, offsets

#: A test for each sort of value. The types of one sort differ only in their width.
_SORTS = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_duration,
    pa.types.is_time,
    pa.types.is_date,
    lambda kind: kind in (pa.string(), pa.large_string(), pa.string_view()),
    lambda kind: kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind),
)


def decoded(kind: pa.DataType) -> pa.DataType:
    """The type of a dictionary's values, or of runs' values."""
    is_coded = pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)
    return decoded(arrow_layouts.plain_type(kind.value_type)) if is_coded else kind


def storable(kind: pa.DataType) -> pa.DataType:
    """Parquet can store views, but neither a dictionary of them nor run ends. Only top-level views are kept."""
    return kind if kind in (pa.string_view(), pa.binary_view()) else arrow_layouts.plain_type(kind)


def narrowed(array: Any, hint: pa.DataType) -> Any:
    """Of a nested type, each part that fits is taken."""
    if array.type == hint or pa.types.is_null(hint):
        return array
    array, hint = arrow_layouts.plain(array), storable(hint)
    kind = array.type
    if pa.types.is_null(kind):
        return pa.nulls(len(array), hint)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(kind):
        return narrowed(array.dictionary_decode(), hint)
    if pa.types.is_dictionary(hint):
        return _encoded(narrowed(array, hint.value_type), hint)
    if isinstance(hint, pa.BaseExtensionType):
        storage = narrowed(array, hint.storage_type)
        return pa.ExtensionArray.from_storage(hint, storage) if storage.type == hint.storage_type else array
    if isinstance(kind, pa.BaseExtensionType):
        return array
    if pa.types.is_struct(kind) and pa.types.is_struct(hint):
        return _struct(array, hint)
    if pa.types.is_map(hint) and is_list(kind):
        return _pairs_as_map(array, hint)
    if pa.types.is_map(kind) and pa.types.is_map(hint):
        entries = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        keys, items = entries.flatten().flatten()
        parts = narrowed(keys, hint.key_type), narrowed(items, hint.item_type)
        return pa.MapArray.from_arrays(offsets(entries), *parts)
    if is_list(kind) and is_list(hint):
        lists = pa.ListArray.from_arrays(offsets(array), narrowed(array.flatten(), hint.value_type))
        return _cast(lists, list_like(hint, lists.type.value_type))
    if not any(is_sort(kind) and is_sort(hint) for is_sort in _SORTS):
        return array
    if pa.types.is_floating(kind):
        numbers = array.to_numpy(zero_copy_only=False)
        return array.cast(hint) if narrowed_numbers(numbers, hint).dtype == _dtype(hint) else array
    if pa.types.is_timestamp(kind) and {kind.tz, hint.tz} != {"UTC", "+00:00"}:
        hint = pa.timestamp(hint.unit, kind.tz)
    return _cast(array, hint)


def narrowed_numbers(array: np.ndarray, hint: pa.DataType) -> np.ndarray:
    """The same for a NumPy array of integers or floats, with any number of them in a row."""
    while is_list(hint):
        hint = hint.value_type
    is_sort = {"i": pa.types.is_integer, "u": pa.types.is_integer, "f": pa.types.is_floating}.get(array.dtype.kind)
    if not (is_sort and is_sort(hint)):
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(_dtype(hint), copy=False)
    return narrow if np.array_equal(narrow, array, equal_nan=True) else array


def _dtype(kind: pa.DataType) -> np.dtype:
    return pa.array([], kind).to_numpy().dtype


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow refuses a cast that would lose anything, unless it is between floats."""
    try:
        return array.cast(kind)
    except pa.ArrowException:
        return array


def _encoded(array: pa.Array, hint: pa.DataType) -> pa.Array:
    """Rows do not tell in which order the dictionary had its values, so the new one claims none."""
    try:
        return array.dictionary_encode().cast(pa.dictionary(hint.index_type, array.type))
    except pa.ArrowException:
        return array


def _pairs_as_map(array: pa.Array, hint: pa.DataType) -> pa.Array:
    """Without a hint, entries whose key and value are of one type were taken for lists."""
    pairs = array.flatten()
    if not len(pairs):
        return pa.array(array.to_pylist(), hint)
    if not is_list(pairs.type) or pairs.null_count or (pairs.value_lengths().to_numpy() != 2).any():
        return array
    keys, items = pairs.flatten()[::2], pairs.flatten()[1::2]
    if pa.types.is_integer(hint.key_type) and pa.types.is_floating(keys.type):
        keys = _cast(keys, hint.key_type)
    if pa.types.is_integer(hint.item_type) and pa.types.is_floating(items.type):
        items = _cast(items, hint.item_type)
    if keys.null_count:
        return array
    return pa.MapArray.from_arrays(offsets(array), narrowed(keys, hint.key_type), narrowed(items, hint.item_type))


def _struct(array: pa.StructArray, hint: pa.DataType) -> pa.Array:
    hints = {field.name: field.type for field in hint}
    names = [field.name for field in array.type]
    parts = [narrowed(part, hints.get(name, part.type)) for name, part in zip(names, array.flatten(), strict=True)]
    return pa.StructArray.from_arrays(parts, names, mask=array.is_null()) if names else array
