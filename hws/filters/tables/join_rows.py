"""What a `Join`'s batches are as tables, and what it makes of the pairs of those: merged tables, or records again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import hws
from hws import batches
from hws.filters.tables import columns, sql, types
from hws.filters.tables.base import MOST_RECORDS
from hws.filters.tables.join_conditions import merged_names
from hws.filters.tables.joining import without_rounds
from hws.values import Fields, listed, snapshot

#: The bytes of each row of an array.
_ROW = f"{sql.OWN}row"


def form_of(batch: Any) -> tuple[Any, ...]:
    """What `records_of` needs. Unless rows are merged, a side's batches must agree in it, or records would change."""
    return (batch.dtype, batch.shape[1:]) if batches.is_array(batch) else (batch.schema, batches.row_form(batch))


def as_keyed_table(batch: Any, key: Fields, merge: bool) -> tuple[pa.Table, list[str]] | None:
    """With the names of its key's columns. None if its rows have to be joined as records."""
    found = [batches.raw_column(batch, field) for field in listed(key)]
    names = batches.column_names(batch)
    if batches.is_array(batch) and (type(batch) is not np.ndarray or (batch.dtype.hasobject and not merge)):
        return None
    if merge and (batches.row_form(batch) or not names):
        return None
    if batches.is_array(batch) and not merge:
        names = [f"key{number}" for number in range(len(found))]
        if any(
            column.ndim > 1 or column.dtype.kind not in "biufSUM" or column.dtype == np.longdouble for column in found
        ):
            return None
        table = pa.table([columns.as_table(column)[0] for column in found], names=names)
        rows = pa.py_buffer(batch.tobytes())
        width = batch.dtype.itemsize * int(np.prod(batch.shape[1:]))
        return table.append_column(_ROW, pa.Array.from_buffers(pa.binary(width), len(batch), [None, rows])), names
    table = columns.as_table(batch)
    return table, key_names(table, key)


def key_names(table: pa.Table, key: Fields) -> list[str]:
    for field in listed(key):
        batches.raw_column(table, field)  # Raises if there is none.
    return [field if isinstance(field, str) else table.schema.names[field] for field in listed(key)]


def first_key(table: pa.Table, names: Sequence[str]) -> tuple[Any, ...] | None:
    """The first that has no null."""
    present = pa.table([table[name] for name in names], names=list(map(str, range(len(names)))))
    if any(column.null_count for column in present.columns):
        present = present.drop_null()
    return tuple(batches.values(column[:1])[0] for column in present.columns) if len(present) else None


def records_of(table: pa.Table, form: tuple[Any, ...] | None) -> list[Any]:
    batch = columns.as_batch(without_rounds(table))
    if _ROW in batch.schema.names:
        assert form
        rows, (dtype, shape) = batch[_ROW], form
        data = np.frombuffer(rows.buffers()[1], np.uint8)[rows.offset * rows.type.byte_width :]
        return batches.rows(data[: len(rows) * rows.type.byte_width].copy().view(dtype).reshape(len(rows), *shape))
    marks = {"tuples": batches.as_tuples, "values": batches.as_values}
    return batches.rows(marks[form[1]](batch) if form and form[1] in marks else batch)


def merged(
    left_rows: pa.Table | None,
    right_rows: pa.Table | None,
    schemas: Mapping[str, pa.Schema],
    key_names: Mapping[str, Sequence[str]],
    kept_unmatched: Sequence[str],
) -> pa.Table:
    """As with SQL's USING, the key's columns appear once. A side that is None has nulls, in the types of its schema."""
    count = next(len(rows) for rows in (left_rows, right_rows) if rows is not None)
    left, right = _columns(left_rows, schemas.get("left"), count), _columns(right_rows, schemas.get("right"), count)
    if "right" in kept_unmatched and right:
        for name, right_name in zip(key_names["left"], key_names["right"], strict=True):
            left[name] = _merged_key(name, left.get(name, pa.nulls(count)), right[right_name], left_rows is None)
    names = merged_names(list(left), list(right), key_names["right"])
    return pa.table(left | {new: right[old] for old, new in names.items()})


def _merged_key(name: str, left: Any, right: Any, takes_right: bool) -> Any:
    """In a type for both sides' keys. As in SQL, that of an integer and a float is a float."""
    sides = [pa.table({name: column}) for column in (left, right)]
    kinds = {left.type, right.type} - {pa.null()}
    if len(kinds) > 1 and any(map(pa.types.is_floating, kinds)):
        numbers = types.storage(sides[takes_right][0])
        return (numbers.cast(pa.string()) if pa.types.is_decimal(numbers.type) else numbers).cast("f8", safe=False)
    return columns.conform(sides[takes_right], columns.common_schema(side.schema for side in sides))[0]


def _columns(table: pa.Table | None, schema: pa.Schema | None, count: int) -> dict[str, Any]:
    if table is None:
        return {field.name: pa.nulls(count, field.type) for field in schema or ()}
    return dict(zip(table.schema.names, table.columns, strict=True))


class RecordsAsBatches(hws.Encoder):
    """For an outer join that merges. Every instance must know both sides' columns, and only batches tell them all."""

    borrows = True

    def __init__(self) -> None:
        self.records: list[Any] = []
        self.schema: pa.Schema | None = None

    def encode(self, record: Any) -> None:
        self.records.append(snapshot(record))
        if len(self.records) >= MOST_RECORDS:
            self.flush()

    def encode_batch(self, batch: Any) -> None:
        self.send_batch(batch)

    def flush(self) -> None:
        if self.records:
            table = columns.as_table_like(self.records, self.schema)
            self.records, self.schema = [], table.schema
            self.send_batch(columns.as_batch(table))

    def finish(self) -> None:
        self.flush()
