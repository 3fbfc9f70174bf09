"""Finds the pairs of rows with equal keys. As for records, keys are equal by value, and null and NaN equal nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.filters.tables import columns, sql, types
from hws.filters.tables.base import suits_kernel
from hws.keys import equal_float

if TYPE_CHECKING:
    from hws.filters.tables.integer_index import IntegerIndex

#: One key may have more pairs than fit in memory, so they come in lots of this many.
_PAIRS_AT_ONCE = 1 << 17
#: Integers are looked up by their value if that takes no more than this many places for each.
_MOST_PLACES_EACH = 8
#: A float tells apart all decimals of so many digits.
_FLOAT_DIGITS = 15
_UNITS = ("s", "ms", "us", "ns")


class Index:
    """The keys of one side of a join."""

    def __init__(self, key_columns: Sequence[pa.ChunkedArray], memory: int | None) -> None:
        self.columns, self.memory = list(map(types.storage, key_columns)), memory
        self.count = len(key_columns[0])
        #: For dense integers: the least, and by distance from it a row that has the key. Its last place has none.
        self.least = 0
        self.by_value: np.ndarray | None = None
        #: A row for each key. It is the same row however the key is looked up.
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
        if self.representatives is None and self.by_value is not None:
            self.representatives = self.by_value[self.by_value >= 0]
        if self.representatives is None:
            table = _numbered(list(map(types.as_sql_key, self.columns)))
            query = f"select min(position) from {sql.ROWS} group by {', '.join(table.schema.names[:-1])}"
            self.representatives = sql.run(query, table)[0].to_numpy()
        return self.representatives

    def _find(self, key_columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
        """For each key, the row that represents it, or -1."""
        key_columns = list(map(types.storage, key_columns))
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
        own, others = (_numbered(list(map(types.as_sql_key, side))) for side in zip(*pairs, strict=True))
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
    """The two in types whose values are equal only if theirs are, or None if their values can never be equal."""
    family = _family(one.type)
    if family != _family(other.type) or pa.types.is_null(one.type):
        return None
    if hasattr(one.type, "unit"):
        unit = min(one.type.unit, other.type.unit, key=_UNITS.index)
        return _ticks(one, unit), _ticks(other, unit)
    if family == "number":
        one, other = (it.cast(pa.int8()) if pa.types.is_boolean(it.type) else it for it in (one, other))
        return _exact_beside(one, other.type), _exact_beside(other, one.type)
    if family == "nested" and one.type != other.type:
        sides = [pa.table({"key": side}) for side in (one, other)]
        try:
            schema = columns.common_schema(side.schema for side in sides)
        except hws.InputError as error:
            raise hws.InputError(f"the keys can never be equal: {one.type} and {other.type}") from error
        return columns.conform(sides[0], schema)[0], columns.conform(sides[1], schema)[0]
    return one, other


def _family(kind: pa.DataType) -> object:
    tests = pa.types
    if tests.is_integer(kind) or tests.is_floating(kind) or tests.is_decimal(kind) or tests.is_boolean(kind):
        return "number"
    if tests.is_timestamp(kind):
        return "timestamp", kind.tz is None
    if tests.is_string(kind) or tests.is_large_string(kind):
        return "text"
    if tests.is_binary(kind) or tests.is_large_binary(kind) or tests.is_fixed_size_binary(kind):
        return "bytes"
    if tests.is_nested(kind):
        return "nested"
    return next((test for test in (tests.is_date, tests.is_time, tests.is_duration) if test(kind)), kind)


def _ticks(times: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    """In a unit that may be coarser, where a time between two ticks equals none."""
    ticks = times.cast(pa.int32() if pa.types.is_time32(times.type) else pa.int64())
    factor = 1000 ** (_UNITS.index(times.type.unit) - _UNITS.index(unit))
    if factor == 1:
        return ticks
    coarse = pc.divide(ticks, factor)
    return pc.if_else(pc.equal(pc.multiply(coarse, factor), ticks), coarse, None)


def _exact_beside(column: pa.ChunkedArray, other: pa.DataType) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_decimal(kind) and pa.types.is_floating(other):
        return _as_floats(column)
    if not pa.types.is_floating(kind):
        needs_decimal = pa.types.is_decimal(kind) or pa.types.is_decimal(other)
        return column.cast(types.decimal_for(kind, other)) if needs_decimal else column
    column = column.cast(pa.float64())
    if not pa.types.is_integer(other):
        return pc.if_else(pc.is_nan(column), None, column)
    # DuckDB would round the integers to floats.
    low, high = (0.0, 2.0**64) if other == pa.uint64() else (-(2.0**63), 2.0**63)
    is_within = pc.and_(pc.greater_equal(column, low), pc.less(column, high))
    whole = pc.if_else(pc.and_(is_within, pc.equal(pc.floor(column), column)), column, None)
    return whole.cast(pa.uint64() if other == pa.uint64() else pa.int64(), safe=False)


def _as_floats(decimals: pa.ChunkedArray) -> pa.ChunkedArray:
    """With a null for each that equals no float. Arrow's own cast does not always give the nearest one."""
    if decimals.type.precision <= _FLOAT_DIGITS:
        return decimals.cast(pa.string()).cast(pa.float64())
    coded = decimals.cast(types.decimal_for(decimals.type, decimals.type)).combine_chunks().dictionary_encode()
    return pa.chunked_array(
        [pa.array(map(equal_float, coded.dictionary.to_pylist()), pa.float64()).take(coded.indices)]
    )
