"""Has DuckDB find the rows of two tables that belong together.

It sees only the keys and what a condition names, and answers with positions, so all other columns keep their types.
As for records, keys are equal by value, and null and NaN equal nothing.

Integer keys that lie close together have a way of their own, an array with a place for each. It gives the partners if
a side's keys do not repeat. With DuckDB's hash table alone, a job that joins 20 million rows to 5 million takes over
half as long again.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.filters.record_join import OTHER_SIDE
from hws.filters.tables import columns, join_conditions, sql, types
from hws.keys import equal_float

#: One key may have more pairs than fit in memory, so they come in lots of this many.
_PAIRS_AT_ONCE = 1 << 17
#: The array for integer keys may take so many bytes for each row of the two tables.
_MOST_BYTES_EACH = 32
#: A float tells apart all decimals of so many digits.
_FLOAT_DIGITS = 15
_UNITS = ("s", "ms", "us", "ns")

#: Both are by side.
Tables = Mapping[str, pa.Table]
KeyNames = Mapping[str, Sequence[str]]
Pairs = Iterator[dict[str, np.ndarray]]


class KeyArray:
    """Has a place for each integer in a stretch of a column's range, with the number of a row that holds it, or 0.

    The stretch is made anew when other keys are asked for. If those come in order, it is a small part of the range.
    """

    def __init__(self, keys: pa.ChunkedArray) -> None:
        self.keys = keys
        self.range = _range_of(keys)
        self.least = 0
        #: The last place is for all keys outside the stretch.
        self.numbers = np.zeros(1, np.min_scalar_type(len(keys)))
        # Keys that repeat mostly do so side by side, which is soon seen.
        first = keys.slice(0, _PAIRS_AT_ONCE).to_numpy() if self.range else self.numbers
        self.has_repeats = bool((first[1:] == first[:-1]).any())
        #: Whether it has answered the last question.
        self.serves = bool(self.range)

    def numbers_of(self, others: pa.ChunkedArray) -> np.ndarray | None:
        """Counting from 1. None if the keys do not suit an array."""
        self.serves = False
        if not (self.range and (asked := _range_of(others))):
            return None
        (low, high), least, greatest = self.range, max(self.range[0], asked[0]), min(self.range[1], asked[1])
        if least <= greatest and not self.least <= least <= greatest < self.least + len(self.numbers) - 1:
            most = _MOST_BYTES_EACH * (len(self.keys) + len(others)) // self.numbers.itemsize
            if greatest - least >= most:
                return None
            self.least = low if high - low < most else least
            self._fill(min(most, high + 1 - self.least))
        self.serves = True
        return np.concatenate([self.numbers.take(places) for places in self._places(others)])

    def pairs(self, own: str, others: pa.ChunkedArray) -> dict[str, np.ndarray] | None:
        """`own` is its side. None if a row may have several partners."""
        if self.has_repeats or (numbers := self.numbers_of(others)) is None or self.has_repeats:
            self.serves = False
            return None
        rows = _numbers(len(numbers)) if numbers.all() else np.flatnonzero(numbers > 0)
        return {OTHER_SIDE[own]: rows, own: (numbers if len(rows) == len(numbers) else numbers[rows]) - 1}

    def _fill(self, span: int) -> None:
        self.numbers, start, count = np.zeros(span + 1, self.numbers.dtype), 1, 0
        for places in self._places(self.keys):
            self.numbers[places] = np.arange(start, start + len(places))
            start, count = start + len(places), count + int(np.count_nonzero(places < span))
        self.numbers[span] = 0
        self.has_repeats |= int(np.count_nonzero(self.numbers)) < count

    def _places(self, keys: pa.ChunkedArray) -> Iterator[np.ndarray]:
        """In lots that stay in the processor's cache. A key below the least wraps round to beyond the greatest."""
        for lot in pa.table({"key": keys}).to_batches(_PAIRS_AT_ONCE):
            places = np.subtract(lot[0].to_numpy(), self.least, dtype=np.int64).view(np.uint64)
            yield np.minimum(places, len(self.numbers) - 1, out=places).view(np.int64)


def _range_of(keys: pa.ChunkedArray) -> tuple[int, ...] | None:
    is_suited = pa.types.is_integer(keys.type) and keys.type != pa.uint64() and len(keys) and not keys.null_count
    return tuple(pc.min_max(keys).as_py().values()) if is_suited else None


def pairs(tables: Tables, key_names: KeyNames, where: str | None, kept: Mapping[str, KeyArray]) -> Pairs:
    """By side, the positions of the rows that have equal keys and meet `where`. A side may have a `kept` array."""
    small, large = sorted(tables, key=lambda side: len(tables[side]))
    if len(key_names["left"]) == 1 and not where:
        key = {side: table[key_names[side][0]] for side, table in tables.items()}
        for own in dict.fromkeys([*kept, small, large]):
            if found := (kept.get(own) or KeyArray(key[own])).pairs(own, key[OTHER_SIDE[own]]):
                yield found
                return
    if seen := _as_seen(tables, key_names, where):
        query = f"select left_row, right_row from {large}_rows join {small}_rows on {seen[1]}"
        yield from ({"left": left, "right": right} for left, right in _answer(query, seen[0]))


def with_partner(tables: Tables, key_names: KeyNames, where: str | None, kept: Mapping[str, KeyArray]) -> np.ndarray:
    """Whether each left row has one. Unless `where` can fail, no pairs are made, however often a key repeats."""
    if key_names["left"] and where and all(map(len, tables.values())) and _condition(tables, key_names, where).others:
        # DuckDB would stop at a row's first partner, so the order of the rows would decide whether it fails.
        found = np.zeros(len(tables["left"]), bool)
        for rows in pairs(tables, key_names, where, kept):
            found[rows["left"]] = True
        return found
    if len(key_names["left"]) == 1 and not where:
        left, right = (tables[side][key_names[side][0]] for side in OTHER_SIDE)
        if (numbers := (kept.get("right") or KeyArray(right)).numbers_of(left)) is not None:
            return numbers > 0
    if not (seen := _as_seen(tables, key_names, where)):
        return np.zeros(len(tables["left"]), bool)
    views, condition = seen
    if key_names["left"] and len(views["right"]) > 4 * len(views["left"]):  # Then only its partners are hashed.
        views["right"] = _with_partners("right", tables, views, condition)
    return _has_partner("left", tables, views, condition)


def key_views(tables: Tables, key_names: KeyNames) -> dict[str, pa.Table]:
    """By side, the numbers of its rows, and its keys in types that compare alike. Nothing if no rows can match."""
    views = {side: {f"{side}_row": _numbers(len(tables[side]))} for side in OTHER_SIDE}
    for at, names in enumerate(zip(key_names["left"], key_names["right"], strict=True)):
        alike = _comparable(*(types.storage(tables[side][name]) for side, name in zip(OTHER_SIDE, names, strict=True)))
        if alike is None:
            return {}
        views["left"][f"left_key{at}"], views["right"][f"right_key{at}"] = map(types.as_sql_key, alike)
    return {side: pa.table(view) for side, view in views.items()} if all(map(len, tables.values())) else {}


def _as_seen(tables: Tables, key_names: KeyNames, where: str | None) -> tuple[dict[str, pa.Table], str] | None:
    """What DuckDB is to see of each side, and the condition on those columns. None if no rows can match."""
    if not (views := key_views(tables, key_names)):
        return None
    tests = [f"left_key{at} = right_key{at}" for at in range(len(key_names["left"]))]
    if where:
        sources, safe, others = _condition(tables, key_names, where)
        for alias, (side, name) in sources.items():
            views[side] = views[side].append_column(alias, tables[side][name])
        # DuckDB would compute the others for rows with no partner too, which reach it only at some sizes.
        if tests and others:
            views = {side: _with_partners(side, tables, views, " and ".join(tests + safe)) for side in views}
        tests += safe + others
    return views, " and ".join(tests or ["true"])


def _condition(tables: Tables, key_names: KeyNames, where: str) -> join_conditions.Condition:
    left, right = (tables[side].select(columns.user_columns(tables[side])).schema for side in OTHER_SIDE)
    return join_conditions.on_sides(where, left, right, tuple(key_names["right"]))


def _numbers(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def _has_partner(side: str, tables: Tables, views: Tables, condition: str) -> np.ndarray:
    """For each row of the side's table, of which its view may have only some."""
    found = np.zeros(len(tables[side]), bool)
    query = f"select {side}_row from {side}_rows semi join {OTHER_SIDE[side]}_rows on {condition}"
    for (rows,) in _answer(query, views):
        found[rows] = True
    return found


def _with_partners(side: str, tables: Tables, views: Tables, condition: str) -> pa.Table:
    return views[side].filter(_has_partner(side, tables, views, condition)[views[side][f"{side}_row"].to_numpy()])


def _answer(query: str, views: Tables) -> Iterator[list[np.ndarray]]:
    for batch in sql.run_as_written(query, {f"{side}_rows": view for side, view in views.items()}, _PAIRS_AT_ONCE):
        yield [column.to_numpy() for column in batch.columns]


def _comparable(one: pa.ChunkedArray, other: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray] | None:
    """The two in types whose values are equal only if theirs are, or None if their values can never be equal."""
    if family(one.type) != family(other.type) or pa.types.is_null(one.type):
        return None
    if hasattr(one.type, "unit"):
        unit = min(one.type.unit, other.type.unit, key=_UNITS.index)
        return _ticks(one, unit), _ticks(other, unit)
    if family(one.type) == "number":
        one, other = (it.cast(pa.int8()) if pa.types.is_boolean(it.type) else it for it in (one, other))
        return _exact_beside(one, other.type), _exact_beside(other, one.type)
    if pa.types.is_nested(one.type):
        try:
            one, other = columns.in_common_type("key", one, other)
        except hws.InputError as error:
            raise hws.InputError(f"the keys can never be equal: {one.type} and {other.type}") from error
    return one, other


def family(kind: pa.DataType) -> object:
    """Values of different families are never equal."""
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
    """With a null for each that equals no float."""
    if decimals.type.precision <= _FLOAT_DIGITS:
        return types.as_floats(decimals)
    coded = decimals.cast(types.decimal_for(decimals.type, decimals.type)).combine_chunks().dictionary_encode()
    return pa.chunked_array(
        [pa.array(map(equal_float, coded.dictionary.to_pylist()), pa.float64()).take(coded.indices)]
    )
