"""A table's key columns, which may be computed, and the instance that each row's key belongs to."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws import keys
from hws.filters.tables import columns, sql, types
from hws.values import listed

#: One name, position or expression, or a list of them.
Key = int | str | Sequence[int | str]
#: As a key: all columns.
WHOLE_ROW = "*"
#: A column that tells each row's place in the input, for what depends on the order of rows that were regrouped.
ORDER = f"{sql.OWN}order"
#: A column of partial totals' tables, and of no others. They begin with the key's columns.
PARTIAL = f"{sql.OWN}partial"
#: A place has the number of its producer above these bits.
ROW_BITS = 40


def with_keys(table: pa.Table, key: Key, role: str = "key") -> tuple[pa.Table, list[str]]:
    """The table with a column for each part of the key, and their names. It adds none that it has added before."""
    if key == WHOLE_ROW:
        return table, table.schema.names
    names, parts = [], list(dict.fromkeys(listed(key)))
    present, own = table.schema.names, columns.user_columns(table)
    for number, text in enumerate(listed(key)):
        name = f"{sql.OWN}{role}{number}"
        if isinstance(text, int) and PARTIAL in present:
            name = present[parts.index(text)]
        elif name not in present and (found := sql.find_column(text, own)) is not None:
            name = found
        elif name not in present:
            table = table.append_column(name, evaluate([str(text)], table.select(own))[0])
        names.append(name)
    return table, names


def used_with(key: Key, schema: Any, wanted: set[str] | None) -> dict[str, list[str]]:
    """The `columns_used` of a filter that passes whole rows on."""
    names = columns.as_schema(schema).names
    used = set(names) if wanted is None else {*wanted, *sql.used_columns(listed(key), names)}
    return {"in": [name for name in names if name in used]}


def numbered(table: pa.Table, instance: int, first: int) -> pa.Table:
    """With the column `ORDER`. A stream's order is that of all of instance 0's rows, then instance 1's, and so on."""
    start = (instance << ROW_BITS) + first
    return table.append_column(ORDER, [np.arange(start, start + len(table))])


def evaluate(texts: Sequence[str], table: pa.Table) -> list[pa.ChunkedArray]:
    """The value of each expression in each row."""
    query, used = _query_for(tuple(texts), table.schema)
    result = sql.run(query, table.select(used) if used else pa.table({"none": pa.nulls(len(table))}))
    if len(result) != len(table):
        raise hws.InputError(f"{', '.join(texts)} must have one value for each row; unnest in a Select before")
    return result.columns


@functools.lru_cache(maxsize=1024)
def _query_for(texts: tuple[str, ...], schema: pa.Schema) -> tuple[str, list[str]]:
    names = schema.names
    computed = [text for text in texts if sql.find_column(text, names) is None]
    for text in () if not computed or sql.all_fit(computed, schema) else computed:
        sql.check_row_wise(text, schema)
    for text in computed:
        if sql.has_node(text, "COLLATE"):
            raise hws.InputError(f"in {text!r}: a collation does not travel with a column; use lower() or the like")
    items = [f"{sql.embedded(text, names)} as value{number}" for number, text in enumerate(texts)]
    return f"select {', '.join(items)} from {sql.ROWS}", sql.used_columns(texts, names)


def sort_bytes(key_columns: Sequence[Any], descending: Sequence[bool]) -> pa.Array:
    """For each row, bytes that compare as its key does in DuckDB, with nulls last. Only those of one call compare."""
    coded = _sort_keys(list(map(types.as_sql_key, key_columns)), descending)
    # DuckDB gives a key of under eight bytes as a number.
    return (types.as_ordered_bytes(coded) if pa.types.is_integer(coded.type) else coded).combine_chunks()


def _sort_keys(key_columns: Sequence[Any], descending: Sequence[bool]) -> pa.ChunkedArray:
    table = pa.table({f"key{number}": column for number, column in enumerate(key_columns)})
    # 24 hours equal a day, but their sort keys differ.
    values = [f"normalized_interval({it.name})" if pa.types.is_interval(it.type) else it.name for it in table.schema]
    orders = [f"'{'desc' if is_descending else 'asc'} nulls last'" for is_descending in descending]
    arguments = ", ".join(f"{value}, {order}" for value, order in zip(values, orders, strict=True))
    return sql.run(f"select create_sort_key({arguments}) from {sql.ROWS}", table)[0]


def hashes_by_value(table: pa.Table, names: Sequence[str] | str) -> np.ndarray:
    """Those of a labeled stream. Keys that are equal hash alike whatever their types, as a join needs."""
    return keys.hash_columns(table, names).astype(np.uint32)


def hashes_of(table: pa.Table, key: Key) -> np.ndarray:
    """Where a labeled stream can hash the key, these are its hashes."""
    table, names = with_keys(table, key)
    if not names:
        return np.zeros(len(table), np.uint32)
    parts = (keys.hash_column(_hashable(table[name])) for name in names)
    if key != WHOLE_ROW:
        return (next(parts) if isinstance(key, int | str) else keys.combined_hashes(list(parts))).astype(np.uint32)
    # A null hashes to 0, so neither the order of a record's fields matters here, nor whether it leaves out a None.
    hashes = np.zeros(len(table), np.uint64)
    for part, name in zip(parts, names, strict=True):
        hashes += part * np.uint64(zlib.crc32(name.encode()) | 1)
    return (hashes ^ hashes >> np.uint64(32)).astype(np.uint32)


def _hashable(column: pa.ChunkedArray) -> Any:
    kind, column = column.type, column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    is_coded = pa.types.is_nested(kind) or pa.types.is_interval(kind) or isinstance(kind, pa.BaseExtensionType)
    if kind == types.WIDE_INTEGER or not is_coded:
        return column
    return pc.if_else(column.is_valid(), _sort_keys([column], [False]), None)


def grouped(table: pa.Table, parts: np.ndarray) -> pa.Table:
    """The rows in the order of their parts, which are small numbers. NumPy sorts narrow integers by radix."""
    if (parts[1:] >= parts[:-1]).all():
        return table
    return columns.taken(table, np.argsort(parts.astype(np.min_scalar_type(parts.max())), kind="stable"))


def split(table: pa.Table, parts: np.ndarray) -> Iterator[tuple[int, pa.Table]]:
    """Each part that has rows, with those rows."""
    counts = np.bincount(parts)
    table, ends = grouped(table, parts).combine_chunks(), np.cumsum(counts)
    for part in np.flatnonzero(counts).tolist():
        yield part, table.slice(ends[part] - counts[part], counts[part])


def owned(table: pa.Table, key: Key, owner: hws.Filter) -> pa.Table:
    """The rows whose keys belong to this instance."""
    return table.filter(hashes_of(table, key) % owner.instances == owner.instance)


class SameInstance(hws.Route):
    """As the route "paired". The digest in the checkpoint of a sort has this name."""

    paired = True

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        return [(self.instance, batch)]


class ByTableKey(hws.Route):
    """As the labeled route, for tables whose key may be an expression, a nested column or the whole row."""

    keyed = True

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        if self.consumers == 1 or not len(batch):
            return [(0, batch)]
        assert self.key is not None
        table = pa.table(batch)
        try:
            with_keys(table, self.key)
        except hws.InputError:  # `Shrink` has failed to compute the key too. The consumer's error names the right step.
            return [(0, batch)]
        parts = split(table, hashes_of(table, self.key) % np.uint32(self.consumers))
        return ((consumer, columns.as_batch(rows)) for consumer, rows in parts)
