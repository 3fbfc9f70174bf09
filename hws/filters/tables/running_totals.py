"""Counts, sums, minima and maxima of plain numbers by key, kept up to date batch by batch.

With many keys this is several times faster than DuckDB, which begins with an empty hash table for each query.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.filters.tables import keys, totals_table
from hws.filters.tables.aggregates import Total, total_name
from hws.filters.tables.totals_table import TotalsTable

#: For each function: what it does to integers, and to floats.
_OPERATIONS = {
    "sum": (totals_table.ADD, totals_table.ADD_FLOAT),
    "min": (totals_table.MIN, totals_table.MIN_FLOAT),
    "max": (totals_table.MAX, totals_table.MAX_FLOAT),
}
_ROWS_AT_ONCE = 1 << 17


def can_keep(totals: Sequence[Total], key_types: Sequence[pa.DataType], types: Sequence[pa.DataType]) -> bool:
    def is_plain(total: Total) -> bool:
        if total.function == "count" or total.argument is None:
            return True
        kind = types[total.argument]
        is_number = pa.types.is_floating(kind) or (pa.types.is_integer(kind) and kind != pa.uint64())
        return is_number and total.function in _OPERATIONS

    return bool(key_types) and not any(map(pa.types.is_nested, key_types)) and all(map(is_plain, totals))


class RunningTotals:
    """For rows that are like its first: of the same types, and with nulls only if those had any."""

    def __init__(
        self, totals: Sequence[Total], key_table: pa.Table, arguments: Sequence[pa.ChunkedArray], expected_keys: int = 0
    ) -> None:
        self.totals = [(function, at) for function, at in totals]
        self.types = [*key_table.schema.types, *(argument.type for argument in arguments)]
        self.key_count = key_table.num_columns
        self.takes_keys_as_they_are = _is_own_bytes(key_table)
        self.counts_nulls = any(argument.null_count for argument in arguments)
        #: What the table keeps. With no nulls, each count is that of the rows.
        counted = [("count", at) for at in (None, *(range(len(arguments)) if self.counts_nulls else ()))]
        self.kept = counted + [total for total in self.totals if total[0] != "count"]
        self.table = TotalsTable([self._operation(*total) for total in self.kept], expected_keys)
        #: The rows in which each key first came.
        self.keys: list[pa.Table] = []
        self.key_bytes = 0
        self.rows = 0
        #: No sum of integers is further from 0.
        self.largest_sum = 0

    @property
    def count(self) -> int:
        return self.table.count

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self.key_bytes

    def add(self, key_table: pa.Table, arguments: Sequence[pa.ChunkedArray]) -> bool:
        """False, with nothing added, if the rows are not like the first, or if a sum of integers might overflow."""
        is_alike = (
            [*key_table.schema.types, *(argument.type for argument in arguments)] == self.types
            and (_is_own_bytes(key_table) or not self.takes_keys_as_they_are)
            and (self.counts_nulls or not any(argument.null_count for argument in arguments))
        )
        if not is_alike or (largest_sum := self.largest_sum + self._largest_sum_of(arguments)) >= 2**63:
            return False
        self.largest_sum = largest_sum
        self.rows += len(key_table)
        for start in range(0, len(key_table), _ROWS_AT_ONCE):
            some = key_table.slice(start, _ROWS_AT_ONCE)
            values = self._values(len(some), [argument.slice(start, _ROWS_AT_ONCE) for argument in arguments])
            if len(new := self.table.add(*_key_bytes(some, self.takes_keys_as_they_are), values)):
                self.keys.append(some.take(new))
                self.key_bytes += self.keys[-1].nbytes
        return True

    def as_table(self) -> pa.Table:
        """The key's columns, and then the totals."""
        table, found = (
            pa.concat_tables(self.keys).combine_chunks(),
            dict(zip(self.kept, self.table.totals(), strict=True)),
        )
        for number, (function, at) in enumerate(self.totals):
            present = found["count", at if self.counts_nulls else None]
            if function == "count":
                column = pa.array(present)
            else:
                values = found[function, at].view(np.float64 if self._is_float(at) else np.int64)
                column = pa.array(values, mask=None if present.all() else present == 0)
                column = column if function == "sum" else column.cast(self._type_of(at))
            table = table.append_column(total_name(number), column)
        return table

    def _type_of(self, at: int | None) -> pa.DataType:
        assert at is not None
        return self.types[self.key_count + at]

    def _is_float(self, at: int | None) -> bool:
        return pa.types.is_floating(self._type_of(at))

    def _operation(self, function: str, at: int | None) -> int:
        if function == "count":
            return totals_table.COUNT if at is None else totals_table.ADD
        return _OPERATIONS[function][self._is_float(at)]

    def _largest_sum_of(self, arguments: Sequence[pa.ChunkedArray]) -> int:
        summed = [
            arguments[at] for name, at in self.kept if name == "sum" and at is not None and not self._is_float(at)
        ]
        return max((len(it) * abs(end or 0) for it in summed for end in pc.min_max(it).as_py().values()), default=0)

    def _values(self, count: int, arguments: Sequence[pa.ChunkedArray]) -> np.ndarray:
        """A row of bits for each total, in which a null is the value that changes nothing."""
        values = np.empty((len(self.kept), count), np.int64)
        for row, (function, at), operation in zip(values, self.kept, self.table.operations, strict=True):
            if at is None:
                continue
            argument = arguments[at]
            if function == "count":
                row[:] = argument.is_valid().to_numpy()
                continue
            filled = argument.fill_null(0) if argument.null_count else argument
            row.view(np.float64 if self._is_float(at) else np.int64)[:] = filled.to_numpy()
            if argument.null_count:
                row[argument.is_null().to_numpy()] = totals_table.NEUTRAL[operation]
        return values


def _is_own_bytes(key_table: pa.Table) -> bool:
    """Whether the key is one column whose bytes in memory can be numbered as they are."""
    kind, has_nulls = key_table[0].type, key_table[0].null_count > 0
    is_plain = pa.types.is_string(kind) or pa.types.is_binary(kind) or pa.types.is_integer(kind)
    return key_table.num_columns == 1 and is_plain and not has_nulls


def _key_bytes(table: pa.Table, as_they_are: bool) -> tuple[np.ndarray, np.ndarray]:
    """Bytes that differ if the keys do, and the offsets between the rows."""
    if not as_they_are:
        return _ranges(keys.coded_bytes(table.columns, [False] * table.num_columns))
    if pa.types.is_integer(table[0].type):
        values = table[0].to_numpy()
        return values.view(np.uint8), np.arange(len(values) + 1, dtype=np.int32) * values.itemsize
    return _ranges(table[0].chunk(0) if table[0].num_chunks == 1 else table[0].combine_chunks())


def _ranges(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = column.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
