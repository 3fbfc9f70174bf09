"""Arrow's views and run ends in the ordinary layouts, which have the same values.

Polars and others write these layouts, and most of Arrow's own kernels lack them: `take`, `filter` and many casts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

_WITHOUT_VIEWS = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary()}


def with_inner_types(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A struct, map or list type with `change` applied to the type of each of its fields. Any other stays as it is."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(change(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(change(kind.key_type), kind.item_field.with_type(change(kind.item_type)), kind.keys_sorted)
    return list_like(kind, kind.value_field.with_type(change(kind.value_type))) if is_list(kind) else kind


def is_list(kind: pa.DataType) -> bool:
    """Views of lists do not count."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def list_like(model: pa.DataType, items: pa.DataType | pa.Field) -> pa.DataType:
    if pa.types.is_fixed_size_list(model):
        return pa.list_(items, model.list_size)
    return pa.large_list(items) if pa.types.is_large_list(model) else pa.list_(items)


def offsets(lists: Any) -> pa.Array:
    """Into the flattened items. A null stands for a list that is missing."""
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy())
    missing = np.append(lists.is_null().to_numpy(zero_copy_only=False), False)
    return pa.array(np.append(0, ends), pa.int32(), mask=missing)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type that `plain` gives."""
    if pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, plain_type(kind.value_type), kind.ordered)
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return plain_type(pa.list_(kind.value_field))
    if isinstance(kind, pa.BaseExtensionType):
        return kind if (storage := plain_type(kind.storage_type)) == kind.storage_type else storage
    return with_inner_types(kind, plain_type) if kind.num_fields else _WITHOUT_VIEWS.get(kind.id, kind)


def plain(column: Any) -> Any:
    """With no views or run ends at any depth. Arrow's own cast cannot do this, and spoils views of lists."""
    kind, wanted = column.type, plain_type(column.type)
    if kind == wanted:
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(list(map(plain, column.chunks)), wanted)
    if isinstance(kind, pa.BaseExtensionType):
        return plain(column.storage)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(column.offset, column.offset + len(column))
        return plain(column.values).take(np.searchsorted(column.run_ends.to_numpy(), rows, "right"))
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(column.indices, plain(column.dictionary), ordered=kind.ordered)
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(map(plain, column.flatten()), fields=list(wanted), mask=column.is_null())
    if is_list(wanted):
        return pa.ListArray.from_arrays(offsets(column), plain(column.flatten())).cast(wanted)
    return column.cast(wanted)


def decoded(column: Any) -> Any:
    """As `plain`, and a dictionary gives way to its values."""
    column = plain(column)
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def take(column: Any, positions: Any) -> Any:
    """In the column's own type, where Arrow can cast to that."""
    try:
        return column.take(positions)
    except pa.ArrowNotImplementedError:
        taken = plain(column).take(positions)
    return _cast_or(taken, column.type, taken)


def compacted(table: Any) -> Any:
    """A slice of views still holds all the text of the column that it was cut from. This holds only its own."""
    for number, field in enumerate(table.schema):
        if plain_type(field.type) != field.type:
            table = table.set_column(number, field, _cast_or(plain(table[number]), field.type, table[number]))
    return table


def _cast_or(column: Any, kind: pa.DataType, otherwise: Any) -> Any:
    try:
        return column.cast(kind)
    except pa.ArrowNotImplementedError:
        return otherwise


def empty_table(schema: pa.Schema) -> pa.Table:
    """The schema's own method of this name fails for unions, tensors and dictionaries of views."""
    return pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)


def measurable(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow crashes on the `nbytes` of a union that was stored with no values, but not on that of a copy."""
    return pa.concat_batches([batch]) if any(map(_has_union, batch.schema.types)) else batch


def _has_union(kind: pa.DataType) -> bool:
    return bool(kind.num_fields) and (
        pa.types.is_union(kind) or any(_has_union(kind.field(at).type) for at in range(kind.num_fields))
    )
