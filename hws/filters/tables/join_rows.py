"""A `Join`'s batches and records as tables, and those tables as records again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

import hws
from hws import batches
from hws.filters.tables import columns, sql
from hws.filters.tables.base import TableInput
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


def first_with_key(rows: pa.Table | pa.RecordBatch, key: Fields | Sequence[str]) -> slice:
    """Of the first row whose key has no null, if there is one."""
    has_key = np.ones(len(rows), bool)
    for column in (batches.raw_column(rows, field) for field in listed(key)):
        if column.null_count:
            has_key &= np.asarray(column.is_valid())
    return slice(at := int(has_key.argmax()), at + 1) if has_key.any() else slice(0)


def records_of(table: pa.Table, form: tuple[Any, ...] | None) -> list[Any]:
    if _ROW in table.schema.names:
        assert form
        rows, (dtype, shape) = table[_ROW].combine_chunks(), form
        data = np.frombuffer(rows.buffers()[1], np.uint8)[rows.offset * rows.type.byte_width :]
        return batches.rows(data[: len(rows) * rows.type.byte_width].copy().view(dtype).reshape(len(rows), *shape))
    batch = columns.as_batch(table.select(columns.user_columns(table)))
    marks = {"tuples": batches.as_tuples, "values": batches.as_values}
    return batches.rows(marks[form[1]](batch) if form and form[1] in marks else batch)


class RecordsAsBatches(TableInput, hws.Encoder):
    """For an outer join that merges. Every instance must know both sides' columns, and only batches tell them all."""

    borrows = True

    def __init__(self) -> None:
        self.records = []

    def encode(self, record: Any) -> None:
        self.take_records([snapshot(record)])

    def encode_batch(self, batch: Any) -> None:
        self.send_batch(batch)

    def process_table(self, table: pa.Table) -> None:
        self.send_batch(columns.as_batch(table))

    def flush(self) -> None:
        self.convert_records()

    def finish(self) -> None:
        self.flush()
