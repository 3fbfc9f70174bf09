"""Sums of batches by key, for `SumByKey` and `combine`, whose results are the same as those of the batches' records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws import batches
from hws.filters.tables import columns
from hws.filters.tables.aggregates import narrowed_sums, total_name
from hws.filters.tables.groups import Groups
from hws.filters.tables.reductions import Aggregation, is_partial

#: Ten billion decimals of this many digits can be summed in DuckDB's 38.
_MOST_DIGITS = 28
_KEY_TYPES = (
    *(pa.types.is_integer, pa.types.is_boolean, pa.types.is_floating, pa.types.is_decimal128, pa.types.is_null),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_binary, pa.types.is_large_binary),
    *(pa.types.is_date, pa.types.is_timestamp, pa.types.is_duration),
)


class Sums(Groups):
    """Of the last of so many fields, by those before it. A producer uses only its `shrinker`."""

    def __init__(self, field_count: int, memory: int | None, is_at_producer: bool) -> None:
        key = [f"key{number}" for number in range(field_count - 1)]
        super().__init__(Aggregation(key, [None] * len(key), {"value": "sum(value)"}), memory)
        self.names = [*key, "value"]
        self.shrinker.is_at_producer = is_at_producer
        #: That of its first table. Keys and values of other types would be changed by a cast to it.
        self.schema: pa.Schema | None = None

    def table_of(self, batch: Any, fields: Iterable[int | str]) -> pa.Table | None:
        """None if only the batch's records can be summed exactly."""
        found = [batches.raw_column(batch, field) for field in fields]
        if batches.is_array(batch):
            is_plain = all(it.ndim == 1 and it.dtype.kind in "biufSU" and it.dtype != np.longdouble for it in found)
            if not is_plain or type(batch) is not np.ndarray:
                return None
            found = [columns.as_table(column)[0] for column in found]
        *keys, values = columns.as_table(pa.table(found, names=self.names)).columns
        if (values := _widened(values)) is None or not all(any(test(it.type) for test in _KEY_TYPES) for it in keys):
            return None
        table = pa.table([*keys, values], names=self.names)
        self.schema = self.schema or table.schema
        return table if table.schema == self.schema else None

    def as_batches(self, tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
        """For its `results`, and what its `shrinker` gives. Sums beyond 64 bits are marked `batches.as_integers`."""
        for table in tables:
            values = narrowed_sums(table[total_name(0) if is_partial(table.schema) else "value"])
            yield from columns.as_batches(table.select(self.names[:-1]).append_column("value", values))


def _widened(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """In the type of their sums."""
    kind = values.type
    if pa.types.is_floating(kind):
        return values.cast(pa.float64())
    if pa.types.is_decimal128(kind) and 0 < kind.scale <= _MOST_DIGITS:
        extremes = pc.min_max(values).as_py().values()
        fits = all(it is None or it.adjusted() < _MOST_DIGITS - kind.scale for it in extremes)
        return values.cast(pa.decimal128(38, kind.scale)) if fits else None
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.int64()) if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None
    return None
