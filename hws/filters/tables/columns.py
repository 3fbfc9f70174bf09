"""Records and batches of any kind as Arrow tables, and tables of differing types as one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws import batches, io
from hws.filters.tables import sql

_MOST_ROWS_SENT = 1 << 17
#: If a mask keeps more than this share of the rows, copying them in runs is quicker than by their positions.
_DENSE_SHARE = 0.9


def as_table(rows: Any) -> pa.Table:
    """Takes a batch or a list of records. Columns without names become column0, column1 and so on."""
    if not batches.is_table(rows):
        with _refusing_misfits():
            return io.as_table(rows)
    names = rows.schema.names
    if len(set(names)) < len(names):
        raise hws.InputError(f"two columns have the same name: {names!r:.200}")
    return pa.table(list(map(_plain, rows.columns)), names=names)


def as_table_like(records: list[Any], earlier: pa.Schema | None) -> pa.Table:
    """These records may lack a field that earlier ones had, or have only None in it."""
    table = as_table(records)
    return table if earlier is None else conform(table, common_schema([earlier, table.schema]))


def of_nulls(expressions: Iterable[str]) -> pa.Table:
    """A table with no rows, and with columns of no type for the expressions to find."""
    names = {name for text in expressions for name in sql.names_in(text) or ()}
    return pa.table({name: pa.nulls(0) for name in names or ["column0"]})


def as_schema(described: Any) -> pa.Schema:
    """The schema that `as_table` gives to the rows of an Arrow schema or a NumPy dtype."""
    if isinstance(described, pa.Schema):
        return as_table(described.empty_table()).schema
    import numpy as np

    return as_table(np.empty(0, described)).schema


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Has all their columns, each in a type that is wide enough."""
    with _refusing_misfits():
        return reduce(io.common_schema, dict.fromkeys(schemas))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    with _refusing_misfits():
        return table if table.schema == schema else io.conform(table, schema)


def concatenate(tables: list[pa.Table]) -> pa.Table:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables([conform(table, schema) for table in tables])


def gathered(pieces: Iterable[Any], size: float = math.inf) -> Iterator[pa.Table]:
    """Joins batches into tables of about `size` bytes."""
    waiting, nbytes = [], 0
    for piece in pieces:
        waiting.append(pa.table(piece))
        if (nbytes := nbytes + piece.nbytes) >= size:
            yield concatenate(waiting)
            waiting, nbytes = [], 0
    if waiting:
        yield concatenate(waiting)


def as_batches(table: pa.Table) -> list[pa.RecordBatch]:
    """At least one, so that a table with no rows still shows its schema."""
    return table.to_batches(_MOST_ROWS_SENT) if len(table) else [pa.RecordBatch.from_pylist([], table.schema)]


def as_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch(
        [it.chunk(0) if it.num_chunks == 1 else it.combine_chunks() for it in table.columns], names=table.schema.names
    )


def filtered(table: pa.Table, mask: pa.ChunkedArray) -> pa.Table:
    """The mask has no nulls."""
    kept = sum(chunk.true_count for chunk in mask.chunks)
    if kept == len(table):
        return table
    if kept > _DENSE_SHARE * len(table):
        return pa.Table.from_arrays([column.filter(mask) for column in table.columns], schema=table.schema)
    return table.filter(mask)


def taken(table: pa.Table, positions: Any) -> pa.Table:
    """The positions are known to be in the table, so Arrow need not check them for each column."""
    return pc.take(table, positions, boundscheck=False)


def copy(table: pa.Table) -> pa.RecordBatch:
    """In memory of its own. A producer's columns may be views of arrays that it goes on to change."""
    return pa.record_batch([pa.concat_arrays(column.chunks) for column in table.columns], names=table.schema.names)


def _plain(column: Any) -> Any:
    """Decodes the layouts and types that DuckDB or Arrow's own kernels lack."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if pa.types.is_string_view(kind):
        return column.cast(pa.string())
    if pa.types.is_binary_view(kind):
        return column.cast(pa.binary())
    return column.cast(pa.float32()) if pa.types.is_float16(kind) else column


@contextmanager
def _refusing_misfits() -> Iterator[None]:
    try:
        yield
    except io.Unfit as error:
        raise hws.InputError(f"the rows are not those of one table: {error}") from None
