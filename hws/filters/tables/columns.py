"""Records and batches of any kind as Arrow tables, and tables of differing types as one."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws import batches, io
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import sql, types
from hws.keys import OPEN, is_open

_MOST_ROWS_SENT = 1 << 17


def as_table(rows: Any) -> pa.Table:
    """Takes a batch or a list of records. Columns without names become column0, column1 and so on."""
    if not batches.is_table(rows):
        with _refusing_misfits():
            rows = io.as_table(rows)
    names = rows.schema.names
    if len(set(names)) < len(names):
        raise hws.InputError(f"two columns have the same name: {names!r:.200}")
    found = (
        column.cast(types.WIDE_INTEGER) if batches.holds_integers(field) else types.plain(column)
        for field, column in zip(rows.schema, rows.columns, strict=True)
    )
    return pa.table(list(found), names=names)


def as_table_like(records: list[Any], earlier: pa.Schema | None) -> pa.Table:
    """These records may lack a field that earlier ones had, or have only None in it."""
    table = as_table(records)
    return table if earlier is None else conform(table, common_schema([earlier, table.schema]))


def user_columns(table: pa.Table) -> list[str]:
    return [name for name in table.schema.names if not name.startswith(sql.OWN)]


def names_alone(names: Iterable[str]) -> pa.RecordBatch:
    """What a filter sends if no instance ever got a row or a schema: the names of its columns, in an open batch."""
    return pa.record_batch({name: pa.nulls(0) for name in list(names) or [f"{sql.OWN}none"]}, metadata={OPEN: b""})


def is_names_alone(batch: Any) -> bool:
    return is_open(batch) and not len(batch) and set(batch.schema.types) == {pa.null()}


def with_nulls_for(table: pa.Table, expressions: Iterable[int | str]) -> pa.Table:
    """With a column of nulls for each that the expressions name and the table lacks."""
    for text in expressions:
        if isinstance(text, str) and sql.find_column(text, table.schema.names) is None:
            with suppress(hws.InputError):  # Whoever evaluates it says what is wrong.
                for name in sql.columns_named(text):
                    if sql.find_column(name, table.schema.names) is None:
                        kept = table.select([]) if batches.has_no_fields(table) else table
                        table = kept.append_column(name, pa.nulls(len(table)))
    return table


@functools.lru_cache(maxsize=1024)
def _as_plain(schema: pa.Schema, serialized: bytes) -> pa.Schema:
    """Schemas are equal whatever their marks of integers and of arrays, so the cache goes by their bytes too."""
    return as_table(empty_table(schema)).schema


def as_schema(described: Any) -> pa.Schema:
    """The schema that `as_table` gives to the rows of an Arrow schema or a NumPy dtype."""
    if isinstance(described, pa.Schema):
        return _as_plain(described, described.serialize().to_pybytes())
    import numpy as np

    return as_table(np.empty(0, described)).schema


def no_rows(described: Any) -> pa.Table:
    return empty_table(as_schema(described))


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Has all their columns, each in a type that is wide enough."""
    first, *others = schemas
    if not (others := [*dict.fromkeys(it for it in others if it != first)]):  # Comparing is far quicker than hashing.
        return first
    found = dict(zip(first.names, first.types, strict=True))
    with _refusing_misfits():
        for field in (field for schema in others for field in schema):
            found[field.name] = types.common(field.name, found.get(field.name, field.type), field.type)
    return pa.schema(batches.with_fields(found))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    with _refusing_misfits():
        if table.schema == schema:
            return table
        # Arrow casts one extension type to no other type than its storage.
        wanted = dict(zip(schema.names, schema.types, strict=True))
        for at, field in enumerate(table.schema):
            if isinstance(field.type, pa.BaseExtensionType) and field.type != wanted.get(field.name, field.type):
                table = table.set_column(at, field.name, types.storage(table[at]))
        return io.conform(table, schema)


def concatenate(tables: list[pa.Table]) -> pa.Table:
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables([conform(table, schema) for table in tables])


def in_common_type(name: str, *given: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """An error calls them by the name."""
    tables = [pa.table({name: column}) for column in given]
    schema = common_schema(table.schema for table in tables)
    return [conform(table, schema)[0] for table in tables]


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


def as_batches(table: pa.Table, as_open: bool = False) -> list[pa.RecordBatch]:
    """To be sent. At least one, so that a table with no rows still shows its schema."""
    table = _as_sent(table).replace_schema_metadata({OPEN: b""} if as_open else None)
    return table.to_batches(_MOST_ROWS_SENT) if len(table) else [as_batch(table)]


def as_batch(table: pa.Table) -> pa.RecordBatch:
    """To be sent."""
    table = _as_sent(table if len(table) else empty_table(table.schema))
    found = [it.chunk(0) if it.num_chunks == 1 else it.combine_chunks() for it in table.columns]
    return pa.record_batch(found, schema=table.schema)


def sent_schema(schema: pa.Schema) -> pa.Schema:
    return _as_sent(empty_table(schema)).schema


def _as_sent(table: pa.Table) -> pa.Table:
    for at, field in enumerate(table.schema):
        if field.type == types.WIDE_INTEGER:
            decimals = types.storage(table[at])
            table = table.set_column(at, batches.as_integers(field.with_type(decimals.type)), decimals)
    return table


def taken(table: pa.Table, positions: Any) -> pa.Table:
    """The positions are known to be in the table, so Arrow need not check them for each column."""
    return pc.take(table, positions, boundscheck=False)


def copy(table: pa.Table) -> pa.RecordBatch:
    """In memory of its own. A producer's columns may be views of arrays that it goes on to change."""
    return pa.record_batch([pa.concat_arrays(column.chunks) for column in table.columns], names=table.schema.names)


@contextmanager
def _refusing_misfits() -> Iterator[None]:
    try:
        yield
    except io.Unfit as error:
        raise hws.InputError(f"the rows are not those of one table: {error}") from None
