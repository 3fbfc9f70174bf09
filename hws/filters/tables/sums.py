"""Sums of batches by key, for `SumByKey` and `combine`, whose results are the same as those of the batches' records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws import batches
from hws.filters.tables import columns
from hws.filters.tables.aggregates import total_name
from hws.filters.tables.reductions import Aggregation, is_partial
from hws.filters.tables.shrink import Shrinker

#: Ten billion decimals of this many digits can be summed in DuckDB's 38.
_MOST_DIGITS = 28
_KEY_TYPES = (
    *(pa.types.is_integer, pa.types.is_boolean, pa.types.is_floating, pa.types.is_decimal128, pa.types.is_null),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_binary, pa.types.is_large_binary),
    *(pa.types.is_date, pa.types.is_timestamp, pa.types.is_duration),
)


def key_names(count: int) -> list[str]:
    return [f"key{number}" for number in range(count)]


def reduction(key_count: int) -> Aggregation:
    return Aggregation(key_names(key_count), [None] * key_count, {"value": "sum(value)"})


def summable(batch: Any, fields: Sequence[int | str]) -> pa.Table | None:
    """The fields, which are the key's and then the value. None if only its records can be summed exactly."""
    found = [batches.raw_column(batch, field) for field in fields]
    if batches.is_array(batch):
        is_plain = all(it.ndim == 1 and it.dtype.kind in "biufSU" and it.dtype != np.longdouble for it in found)
        if not is_plain or type(batch) is not np.ndarray:
            return None
        found = [columns.as_table(column)[0] for column in found]
    table = columns.as_table(pa.table(found, names=[*key_names(len(fields) - 1), "value"]))
    values = _widened(table["value"])
    if values is None or not all(any(test(kind) for test in _KEY_TYPES) for kind in table.schema.types[:-1]):
        return None
    return table.set_column(len(fields) - 1, "value", values)


def _widened(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """In the type of their sums."""
    kind = values.type
    if pa.types.is_floating(kind):
        return values.cast(pa.float64())
    if pa.types.is_decimal128(kind) and 0 < kind.scale <= _MOST_DIGITS:
        extremes = pc.min_max(values).as_py().values()
        fits = all(it is None or it.adjusted() < _MOST_DIGITS - kind.scale for it in extremes)
        return values.cast(pa.decimal128(38, kind.scale)) if fits else None
    return _as_int64(values) if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None


def _as_int64(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def as_results(sums: pa.Table) -> tuple[pa.Table, list[tuple[Any, ...]]]:
    """The rows whose sums have a type in Arrow, and as tuples those whose integers have outgrown 64 bits."""
    *key_columns, values = sums.columns
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.cast(values.type.storage_type)
        sums = sums.set_column(len(key_columns), "value", values)
    if values.type != pa.decimal128(38, 0):
        return sums, []
    if (narrow := _as_int64(values)) is not None:
        return sums.set_column(len(key_columns), "value", narrow), []
    is_huge = pc.greater_equal(pc.abs(values), pa.scalar(2**63, values.type)).fill_null(False)
    huge = batches.rows(batches.as_tuples(columns.as_batch(sums.filter(is_huge))))
    return as_results(sums.filter(pc.invert(is_huge)))[0], [(*row[:-1], int(row[-1])) for row in huge]


class PartialSums:
    """Takes batches, and gives fewer rows with the same sums, as `as_results` does."""

    def __init__(self, key_count: int, memory: int | None) -> None:
        self.shrinker = Shrinker(reduction(key_count), memory)
        #: That of the first table. Keys and values of other types would be changed by a cast to it.
        self.schema: pa.Schema | None = None

    def takes(self, table: pa.Table) -> bool:
        self.schema = self.schema or table.schema
        return table.schema == self.schema

    def add(self, table: pa.Table) -> Iterator[tuple[pa.Table, list[tuple[Any, ...]]]]:
        return map(self._as_results, self.shrinker.add(table))

    def flush(self) -> Iterator[tuple[pa.Table, list[tuple[Any, ...]]]]:
        return map(self._as_results, self.shrinker.flush())

    def _as_results(self, table: pa.Table) -> tuple[pa.Table, list[tuple[Any, ...]]]:
        assert self.schema
        if is_partial(table.schema):
            table = table.select([*self.schema.names[:-1], total_name(0)]).rename_columns(self.schema.names)
        return as_results(table)
