"""Arrow arrays as Python values, with nothing lost.

Arrow's own `to_pylist` does that for all but times and NumPy's arrays. It refuses nanoseconds, cuts them, or gives the
types of pandas if that happens to be installed; it refuses years past 9999, which here become NumPy's datetime64; and
it gives lists for the columns that `hws.batches.array_columns` describes.
"""

from __future__ import annotations

import copyreg
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hws import nanoseconds
from hws.batches import array_columns, arrow_layouts


def make_interval(months: int, days: int, nanos: int) -> Any:
    return pa.MonthDayNano((months, days, nanos))


# SQL gives the difference of two times in this type, which pickle cannot find by its name.
copyreg.pickle(pa.MonthDayNano, lambda interval: (make_interval, tuple(interval)))


def rows(table: Any) -> list[dict[str, Any]]:
    special = [number for number, kind in enumerate(table.schema.types) if _is_special(kind)]
    try:
        return _rows(table, special)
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
    if not _is_special(array.type):
        try:
            return array.to_pylist()
        except OverflowError:
            pass
    array = arrow_layouts.decoded(array)
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values(chunk)]
    if isinstance(kind, pa.BaseExtensionType):
        return values(array.storage)
    if mark := array_columns.mark_of(kind):
        return _arrays(array, mark)
    if pa.types.is_struct(kind):
        return _structs(array)
    if pa.types.is_map(kind):
        entries = _lists(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        return [pairs and [tuple(pair.values()) for pair in pairs] for pairs in entries]
    if hasattr(array, "value_lengths"):
        return _lists(array)
    if pa.types.is_temporal(kind):
        return _fine_times(array) if _is_special(kind) else _far_times(array)
    return array.to_pylist()


def _is_special(kind: pa.DataType) -> bool:
    """Whether it has nanoseconds or NumPy's arrays, at any depth."""
    if isinstance(kind, pa.BaseExtensionType):
        return _is_special(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _is_special(kind.value_type)
    if not kind.num_fields:
        return getattr(kind, "unit", None) == "ns"
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return array_columns.mark_of(kind) is not None or any(map(_is_special, inner))


def _structs(array: pa.StructArray) -> list[Any]:
    dicts = rows(pa.RecordBatch.from_arrays(array.flatten(), [field.name for field in array.type]))
    return [row if is_valid else None for row, is_valid in zip(dicts, array.is_valid().to_pylist(), strict=True)]


def _lists(array: Any) -> list[Any]:
    items = iter(values(array.flatten()))
    return [None if size is None else list(itertools.islice(items, size)) for size in array.value_lengths().to_pylist()]


def _arrays(lists: Any, mark: str) -> list[Any]:
    """Each is a copy, which can be changed and does not keep the others alive."""
    if (items := _as_array(lists.flatten(), mark)) is None:
        if len(lists) == 1:  # No array has this shape. It is a list that shared its column with arrays.
            return _lists(lists)
        return [array for at in range(len(lists)) for array in _arrays(lists[at : at + 1], mark)]
    sizes = lists.value_lengths().to_pylist()
    ends = itertools.accumulate(size or 0 for size in sizes)
    return [None if size is None else items[end - size : end].copy() for size, end in zip(sizes, ends, strict=True)]


def _as_array(items: pa.Array, mark: str) -> Any:
    """With a row for each item. None if the items differ in shape."""
    kind = items.type
    if mark == array_columns.OBJECTS:
        return np.fromiter(values(items), object, len(items))
    if arrow_layouts.is_list(kind):
        sizes = items.value_lengths().unique().to_pylist() or [getattr(kind, "list_size", 0)]
        if len(sizes) > 1 or items.null_count:
            return None
        inner = _as_array(items.flatten(), array_columns.mark_of(kind) or mark)
        return None if inner is None else inner.reshape(len(items), sizes[0], *inner.shape[1:])
    if pa.types.is_struct(kind):
        return _as_structured(dict(zip(kind.names, (_as_array(it, mark) for it in items.flatten()), strict=True)))
    if kind in (pa.string(), pa.binary()):
        data = np.array(items.fill_null("").to_pylist(), str if kind == pa.string() else bytes)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        data = items.fill_null(pa.scalar(0).cast(kind)).to_numpy(zero_copy_only=False)
    else:
        data = items.to_numpy(zero_copy_only=False)
    if mark == array_columns.MASKED or (items.null_count and data.dtype.kind not in "mM"):  # Else a null was NaT.
        return np.ma.array(data, mask=items.is_null().to_numpy(zero_copy_only=False))
    return data


def _as_structured(fields: dict[str, Any]) -> Any:
    """A table has complex numbers as structs too."""
    if not fields or any(field is None for field in fields.values()):
        return None
    library: Any = np.ma if any(map(np.ma.isMaskedArray, fields.values())) else np
    first = next(iter(fields.values()))
    dtype = np.dtype([(name, field.dtype, field.shape[1:]) for name, field in fields.items()])
    array = library.zeros(len(first), dtype)
    for name, field in fields.items():
        array[name] = field
    if dtype not in ([("real", "f4"), ("imag", "f4")], [("real", "f8"), ("imag", "f8")]):
        return array
    numbers = np.asarray(array).view(f"c{dtype.itemsize}")
    return numbers if library is np else np.ma.array(numbers, mask=np.ma.getmaskarray(first))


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
