"""Counts, sums, minima and maxima of plain numbers by key, kept up to date batch by batch.

With many keys this is several times faster than DuckDB, which begins with an empty hash table for each query.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hws.filters.tables import keys
from hws.filters.tables.aggregates import Decomposition, Total, total_name
from hws.filters.tables.key_numbers import KeyNumbers

_INT64 = np.iinfo(np.int64)
#: For each function, what does it to integers and to floats, each with the value that changes nothing.
#: As in DuckDB, NaN is the largest number.
_OPERATIONS: dict[str, tuple[tuple[np.ufunc, Any], tuple[np.ufunc, Any]]] = {
    "sum": ((np.add, 0), (np.add, 0.0)),
    "min": ((np.minimum, _INT64.max), (np.fmin, np.nan)),
    "max": ((np.maximum, _INT64.min), (np.maximum, -np.inf)),
}


def can_keep(parts: Decomposition, key_types: Sequence[pa.DataType], types: Sequence[pa.DataType]) -> bool:
    def is_plain(total: Total) -> bool:
        if total.function == "count" or total.argument is None:
            return True
        kind = types[total.argument]
        is_number = pa.types.is_floating(kind) or (pa.types.is_integer(kind) and kind != pa.uint64())
        return is_number and total.function in _OPERATIONS

    has_plain_key = bool(key_types) and not any(map(pa.types.is_nested, key_types))
    return has_plain_key and not parts.distinct and all(map(is_plain, parts.totals))


class RunningTotals:
    def __init__(self, totals: Sequence[Total], types: Sequence[pa.DataType], key_table: pa.Table) -> None:
        self.totals = [tuple(total) for total in totals]
        self.types = list(types)
        self.key_schema = key_table.schema
        self.takes_keys_as_they_are = _is_own_bytes(key_table)
        self.numbers = KeyNumbers()
        #: The rows in which each key first came.
        self.keys: list[pa.Table] = []
        self.key_bytes = 0
        self.rows = 0
        #: By key's number: its rows, the nulls of each argument that has had any, and each total that is no count.
        self.arrays: dict[tuple[str, int | None], np.ndarray] = {}
        #: No sum of integers is further from 0.
        self.largest_sum = 0

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.key_bytes + sum(array.nbytes for array in self.arrays.values())

    def add(self, key_table: pa.Table, arguments: Sequence[pa.ChunkedArray]) -> bool:
        """False, with nothing added, if the types have changed, a first null key has come, or a sum might overflow."""
        is_alike = key_table.schema == self.key_schema and [it.type for it in arguments] == self.types
        if not is_alike or (self.takes_keys_as_they_are and not _is_own_bytes(key_table)):
            return False
        values = {
            (function, at): _as_numbers(arguments[at], self._operation(function, at)[1])
            for function, at in self.totals
            if function != "count"
        }
        summed = [it for (function, _), it in values.items() if function == "sum" and it.dtype.kind == "i"]
        growth = len(key_table) * max((max(int(it.max()), -int(it.min())) for it in summed), default=0)
        if self.largest_sum + growth > _INT64.max:
            return False
        self.largest_sum += growth
        self.rows += len(key_table)
        numbers, new = self.numbers.number(*_key_bytes(key_table, self.takes_keys_as_they_are))
        if len(new):
            self.keys.append(key_table.take(new))
            self.key_bytes += self.keys[-1].nbytes
        np.add.at(self._array("rows", None, 0), numbers, 1)
        for at, argument in enumerate(arguments):
            if argument.null_count:
                np.add.at(self._array("nulls", at, 0), numbers[argument.is_null().to_numpy()], 1)
        with np.errstate(all="ignore"):
            for (function, at), own in values.items():
                operation, neutral = self._operation(function, at)
                operation.at(self._array(function, at, neutral), numbers, own)
        return True

    def table(self) -> pa.Table:
        """The key's columns, and then the totals."""
        table, count = pa.concat_tables(self.keys).combine_chunks(), self.numbers.count
        for number, (function, at) in enumerate(self.totals):
            present = self.arrays["rows", None][:count]
            if ("nulls", at) in self.arrays:
                present = present - self._array("nulls", at, 0)[:count]
            if function == "count":
                column = pa.array(present)
            else:
                column = pa.array(self.arrays[function, at][:count], mask=None if present.all() else present == 0)
                column = column if function == "sum" else column.cast(self.types[at])
            table = table.append_column(total_name(number), column)
        return table

    def _operation(self, function: str, at: int) -> tuple[np.ufunc, Any]:
        return _OPERATIONS[function][pa.types.is_floating(self.types[at])]

    def _array(self, name: str, at: int | None, neutral: Any) -> np.ndarray:
        """With a place for each key so far."""
        array = self.arrays.get((name, at), np.full(0, neutral))
        if len(array) < self.numbers.count:
            array = np.append(array, np.full(2 * self.numbers.count - len(array), neutral))
            self.arrays[name, at] = array
        return array


def _as_numbers(column: pa.ChunkedArray, neutral: Any) -> np.ndarray:
    column = column.cast(pa.float64() if isinstance(neutral, float) else pa.int64())
    return (column.fill_null(neutral) if column.null_count else column).to_numpy()


def _is_own_bytes(key_table: pa.Table) -> bool:
    """Whether the key is one column whose bytes in memory can be numbered as they are."""
    kind, has_nulls = key_table[0].type, key_table[0].null_count > 0
    is_plain = pa.types.is_string(kind) or pa.types.is_binary(kind) or pa.types.is_integer(kind)
    return key_table.num_columns == 1 and is_plain and not has_nulls


def _key_bytes(table: pa.Table, as_they_are: bool) -> tuple[np.ndarray, np.ndarray]:
    """Bytes that differ if the keys do, and the offsets between the rows."""
    if not as_they_are:
        return _ranges(keys.sort_bytes(table.columns, [False] * table.num_columns))
    if pa.types.is_integer(table[0].type):
        values = table[0].to_numpy()
        return values.view(np.uint8), np.arange(len(values) + 1) * values.itemsize
    return _ranges(table[0].chunk(0) if table[0].num_chunks == 1 else table[0].combine_chunks())


def _ranges(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = column.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
