"""Finds the pairs of rows with equal keys. As for records, keys are equal by value, and null and NaN equal nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws.filters.tables import keys, sql
from hws.filters.tables.base import suits_kernel

if TYPE_CHECKING:
    from hws.filters.tables.integer_index import IntegerIndex

#: One key may have more pairs than fit in memory, so they come in lots of this many.
_PAIRS_AT_ONCE = 1 << 17
#: Integers are looked up by their value if that takes no more than this many places for each.
_MOST_PLACES_EACH = 8
_UNITS = ("s", "ms", "us", "ns")


class Index:
    """The keys of one side of a join."""

    def __init__(self, key_columns: Sequence[pa.ChunkedArray], memory: int | None) -> None:
        self.columns, self.memory = key_columns, memory
        self.count = len(key_columns[0])
        #: For dense integers: the least, and by distance from it a row that has the key. Its last place has none.
        self.least = 0
        self.by_value: np.ndarray | None = None
        #: Otherwise: a row for each key.
        self.representatives: np.ndarray | None = None
        #: For other integers, once so many keys have been seen that a kernel is worth loading.
        self.by_hash: IntegerIndex | None = None
        self.keys_seen = self.count
        #: The rows in the order of their representatives, and where each one's begin. None if no key repeats.
        self.groups: tuple[np.ndarray, np.ndarray] | None = None
        distinct = self._index_by_value()
        if distinct is None:
            distinct = len(self._representatives())
        if distinct < self.count:
            own = self._find(key_columns)
            present = np.flatnonzero(own >= 0)
            starts = np.append(0, np.cumsum(np.bincount(own[present], minlength=self.count)))
            self.groups = present[np.argsort(own[present], kind="stable")], starts

    @property
    def is_kept_between_lookups(self) -> bool:
        """False if each lookup costs as much as making the index did."""
        return self.by_value is not None or self.by_hash is not None

    def pairs(self, key_columns: Sequence[pa.ChunkedArray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions among these keys, in ascending order, and the positions of their partners in the index."""
        found = self._find(key_columns)
        for start in range(0, len(found), _PAIRS_AT_ONCE):
            rows = start + np.flatnonzero(found[start : start + _PAIRS_AT_ONCE] >= 0)
            if self.groups is not None:
                yield from _expanded(rows, found[rows], *self.groups)
            elif len(rows):
                yield rows, found[rows]

    def _index_by_value(self) -> int | None:
        """The number of different keys, if they are dense integers."""
        if len(self.columns) > 1 or not _fits_int64(self.columns[0].type):
            return None
        (column,) = self.columns
        least, greatest = pc.min_max(column).as_py().values()
        if least is None or greatest - least > _MOST_PLACES_EACH * self.count or self.count >= 2**31:
            return None
        self.least, self.by_value = least, np.full(greatest - least + 2, -1, np.int32)
        self.by_value[self._places(column)] = np.arange(self.count, dtype=np.int32)
        self.by_value[-1] = -1
        return int(np.count_nonzero(self.by_value >= 0))

    def _places(self, column: pa.ChunkedArray) -> np.ndarray:
        assert self.by_value is not None
        values = _as_int64(column)
        # A key below the least wraps round, to beyond the greatest.
        places = np.minimum((values - self.least).view(np.uint64), len(self.by_value) - 1).view(np.int64)
        if column.null_count:
            places[column.is_null().to_numpy()] = -1
        return places

    def _representatives(self) -> np.ndarray:
        if self.representatives is None:
            table = _numbered(list(map(keys.exact_in_sql, self.columns)))
            query = f"select min(position) from {sql.ROWS} group by {', '.join(table.schema.names[:-1])}"
            self.representatives = sql.run(query, table)[0].to_numpy()
        return self.representatives

    def _find(self, key_columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
        """For each key, the row that represents it, or -1."""
        if self.by_value is not None and _fits_int64(key_columns[0].type):
            return self.by_value.take(self._places(key_columns[0]))
        self.keys_seen += len(key_columns[0])
        are_integers = len(key_columns) == 1 and _fits_int64(key_columns[0].type) and _fits_int64(self.columns[0].type)
        if are_integers and suits_kernel(self.keys_seen, self.memory):
            return self._find_by_hash(key_columns[0])
        found = np.full(len(key_columns[0]), -1)
        pairs = list(map(_comparable, self.columns, key_columns))
        if None in pairs or not self.count:
            return found
        own, others = (_numbered(side) for side in zip(*pairs, strict=True))
        if len(self._representatives()) < self.count:
            own = own.take(self._representatives())
        using = ", ".join(own.schema.names[:-1])
        query = f"select others.position, own.position as partner from {sql.ROWS} others join own using ({using})"
        rows, partners = sql.run(query, others, own=own).columns
        found[rows.to_numpy()] = partners.to_numpy()
        return found

    def _find_by_hash(self, column: pa.ChunkedArray) -> np.ndarray:
        if self.by_hash is None:
            from hws.filters.tables.integer_index import IntegerIndex

            rows = self._representatives()
            rows = rows[self.columns[0].is_valid().to_numpy()[rows]]
            self.by_hash = IntegerIndex(_as_int64(self.columns[0])[rows], rows)
        found = self.by_hash.find(_as_int64(column))
        if column.null_count:
            found[column.is_null().to_numpy()] = -1
        return found


def _as_int64(column: pa.ChunkedArray) -> np.ndarray:
    """With 0 for a null."""
    return (column.fill_null(0) if column.null_count else column).to_numpy().astype(np.int64, copy=False)


def _expanded(
    rows: np.ndarray, representatives: np.ndarray, members: np.ndarray, starts: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each row with every member of its representative's group."""
    firsts = starts[representatives]
    counts = starts[representatives + 1] - firsts
    ends = np.cumsum(counts)
    begins = ends - counts
    for low in range(0, int(counts.sum()), _PAIRS_AT_ONCE):
        high = min(low + _PAIRS_AT_ONCE, ends[-1])
        owners = np.arange(np.searchsorted(ends, low, "right"), np.searchsorted(begins, high))
        owners = np.repeat(owners, np.minimum(ends[owners], high) - np.maximum(begins[owners], low))
        yield rows[owners], members[firsts[owners] + np.arange(low, high) - begins[owners]]


def _numbered(key_columns: Sequence[pa.ChunkedArray]) -> pa.Table:
    named = {f"key{number}": column for number, column in enumerate(key_columns)}
    return pa.table({**named, "position": np.arange(len(key_columns[0]))})


def _fits_int64(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) and kind != pa.uint64()


def _comparable(one: pa.ChunkedArray, other: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray] | None:
    """The two in types that DuckDB compares exactly, or None if their values can never be equal."""
    if _family(one.type) != _family(other.type) or pa.types.is_null(one.type):
        return None
    if pa.types.is_timestamp(one.type) or pa.types.is_duration(one.type):
        unit = min(one.type.unit, other.type.unit, key=_UNITS.index)
        return _ticks(one, unit), _ticks(other, unit)
    return _exact_beside(one, other.type), _exact_beside(other, one.type)


def _family(kind: pa.DataType) -> object:
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        return "number"
    if types.is_timestamp(kind):
        return "timestamp", kind.tz is None
    if types.is_string(kind) or types.is_large_string(kind):
        return "text"
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return "bytes"
    return next((test for test in (types.is_date, types.is_time, types.is_duration) if test(kind)), kind)


def _ticks(times: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    """In a unit that may be coarser, where a time between two ticks equals none."""
    ticks, factor = times.cast(pa.int64()), 1000 ** (_UNITS.index(times.type.unit) - _UNITS.index(unit))
    if factor == 1:
        return ticks
    coarse = pc.divide(ticks, factor)
    return pc.if_else(pc.equal(pc.multiply(coarse, factor), ticks), coarse, None)


def _exact_beside(column: pa.ChunkedArray, other: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int8())
    if not pa.types.is_floating(column.type):
        return column
    column = column.cast(pa.float64())
    if not pa.types.is_integer(other):
        return pc.if_else(pc.is_nan(column), None, column)
    # DuckDB would round the integers to floats.
    low, high = (0.0, 2.0**64) if other == pa.uint64() else (-(2.0**63), 2.0**63)
    is_within = pc.and_(pc.greater_equal(column, low), pc.less(column, high))
    whole = pc.if_else(pc.and_(is_within, pc.equal(pc.floor(column), column)), column, None)
    return whole.cast(pa.uint64() if other == pa.uint64() else pa.int64(), safe=False)
