"""Has DuckDB find the rows of two tables that belong together.

It sees only the keys and what a condition names, and answers with positions, so all other columns keep their types.
As for records, keys are equal by value, and null and NaN equal nothing.

Integer keys that lie close together have a way of their own, an array with a place for each. It gives the partners if
a side's keys do not repeat, and otherwise spares DuckDB the rows that have none. With DuckDB's hash table alone, a job
that joins 20 million rows to 5 million takes over half as long again.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.filters.record_join import OTHER_SIDE
from hws.filters.tables import columns, join_conditions, keys, ordering, sql, types
from hws.keys import equal_float

#: One key may have more pairs than fit in memory, so they come in lots of this many.
_PAIRS_AT_ONCE = 1 << 17
#: The array for integer keys may take so many bytes for each row of the two tables.
_MOST_BYTES_EACH = 32
#: The types of the keys and times that an as-of join sorts by itself.
_MERGED = (pa.types.is_integer, pa.types.is_floating, pa.types.is_date32, pa.types.is_string)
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

    def numbers_of(self, others: pa.ChunkedArray) -> np.ndarray | None:
        """Counting from 1. None if the keys do not suit an array."""
        if not (self.range and (asked := _range_of(others))):
            return None
        (low, high), least, greatest = self.range, max(self.range[0], asked[0]), min(self.range[1], asked[1])
        if least <= greatest and not self.least <= least <= greatest < self.least + len(self.numbers) - 1:
            most = _MOST_BYTES_EACH * (len(self.keys) + len(others)) // self.numbers.itemsize
            if greatest - least >= most:
                return None
            self.least = low if high - low < most else least
            self._fill(min(most, high + 1 - self.least))
        return np.concatenate([self.numbers.take(places) for places in self._places(others)])

    def pairs(self, own: str, others: pa.ChunkedArray) -> dict[str, np.ndarray] | None:
        """`own` is its side. None if a row may have several partners."""
        if self.has_repeats or (numbers := self.numbers_of(others)) is None or self.has_repeats:
            return None
        rows = np.flatnonzero(numbers > 0)
        return {OTHER_SIDE[own]: rows, own: np.subtract(numbers[rows], 1, dtype=np.int64)}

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


def pairs(tables: Tables, key_names: KeyNames, where: str | None) -> Pairs:
    """By side, the positions of the rows that have equal keys and meet the condition."""
    if not (seen := _as_seen(tables, key_names, where)):
        return
    (views, condition), width = seen, len(key_names["left"])
    for own in sorted(views, key=lambda side: len(views[side])):
        arrays, other = [KeyArray(views[own][at]) for at in range(width)], OTHER_SIDE[own]
        if width == 1 and not where and (found := arrays[0].pairs(own, views[other][0])):
            yield {side: views[side][f"{side}_row"].to_numpy()[rows] for side, rows in found.items()}
            return
        views[other] = _narrowed(views[other], arrays)
    small, large = sorted(views, key=lambda side: len(views[side]))
    for left, right in _answer(f"select left_row, right_row from {large}_rows join {small}_rows on {condition}", views):
        yield {"left": left, "right": right}


def with_partner(tables: Tables, key_names: KeyNames, where: str | None) -> np.ndarray:
    """Whether each left row has one. No pairs are made, so this is quick however often a key repeats."""
    found = np.zeros(len(tables["left"]), bool)
    if seen := _as_seen(tables, key_names, where):
        (views, condition), width = seen, len(key_names["left"])
        is_bare = width == 1 and not where
        if is_bare and (numbers := KeyArray(views["right"][0]).numbers_of(views["left"][0])) is not None:
            return numbers > 0
        if width and len(views["right"]) > 4 * len(views["left"]):  # Then only its partners are hashed.
            query = f"select right_row from right_rows semi join left_rows on {condition}"
            views["right"] = taken(views["right"], _positions(query, views))
        found[_positions(f"select left_row from left_rows semi join right_rows on {condition}", views)] = True
    return found


def _narrowed(view: pa.Table, arrays: Sequence[KeyArray]) -> pa.Table:
    """Without the rows that a part of the key shows to have no partner, if those are most."""
    for at, array in enumerate(arrays):
        if (numbers := array.numbers_of(view[at])) is not None and 2 * np.count_nonzero(numbers) < len(view):
            view = taken(view, np.flatnonzero(numbers > 0))
    return view


def latest_pairs(tables: Tables, key_names: KeyNames, times: Mapping[str, str]) -> Pairs:
    """Each left row with the right row of its key that is the latest at or before its time."""
    if seen := _as_seen(tables, key_names, None):
        views, condition = seen
        for side, column in zip(OTHER_SIDE, ordered_alike(*(tables[it][times[it]] for it in OTHER_SIDE)), strict=True):
            views[side] = views[side].append_column(f"{side}_time", column)
        if len(losers := _losers_of_ties(views["right"], tables["right"])):
            views["right"] = views["right"].filter(np.isin(views["right"]["right_row"], losers, invert=True))
        partners = np.full(len(views["left"]), -1)
        views = {side: view.drop_null() for side, view in views.items()}  # DuckDB 1.4 may match two null times.
        joined = f"left_rows asof join right_rows on {condition} and left_time >= right_time"
        for left, right in _merged(views) or _answer(f"select left_row, right_row from {joined}", views):
            partners[left] = right
        # Rows are taken far sooner in their own order, which is mostly that of their times.
        yield {"left": (rows := np.flatnonzero(partners >= 0)), "right": partners[rows]}


def _merged(views: Tables) -> list[list[np.ndarray]] | None:
    """Sorts both sides together by key and time, in half the time of DuckDB's join. None unless their types suit."""
    left, right = (views[side].drop_columns([f"{side}_row"]) for side in OTHER_SIDE)
    if left.schema.types != right.schema.types or not all(any(test(it.type) for test in _MERGED) for it in left):
        return None
    both = pa.concat_tables([right, left.rename_columns(right.schema.names)])
    order = ordering.sorting_order(both.columns, [False] * both.num_columns)
    # Of equal rows the right one comes first, so the last right row before a left one is its partner, if any is.
    is_left, latest = order >= len(right), np.empty(len(left), int)
    latest[order[is_left] - len(right)] = np.append(-1, order[~is_left])[np.cumsum(~is_left)[is_left]]
    rows = np.flatnonzero(latest >= 0)
    for own, other in zip(left.columns[:-1], right.columns, strict=False):
        rows = rows[pc.equal(own.take(rows), other.take(latest[rows])).to_numpy()]
    return [[views["left"]["left_row"].to_numpy()[rows], views["right"]["right_row"].to_numpy()[latest[rows]]]]


def last_times(table: pa.Table, key_names: Sequence[str], time: str) -> pa.Table:
    """A row of each key that has the key's greatest time."""
    view = {f"key{at}": types.as_sql_key(table[name]) for at, name in enumerate(key_names)}
    query = f"select arg_max(place, moment) from right_rows where moment is not null group by ({', '.join(view)})"
    view |= {"moment": ordered_alike(table[time], table[time])[0], "place": np.arange(len(table))}
    return taken(table, _positions(f"{query} having count(*) > 0", {"right": pa.table(view)}))


def _losers_of_ties(view: pa.Table, table: pa.Table) -> np.ndarray:
    """Of the rows with one key and time, all but the greatest whole row. That does not depend on how they came."""
    group = ", ".join(name for name in view.schema.names if name != "right_row")
    lots = _answer(f"select hash({group}) from right_rows", {"right": view})
    hashes = np.concatenate([hashes for (hashes,) in lots])
    in_order = np.sort(hashes)
    rows = np.flatnonzero(np.isin(hashes, in_order[1:][in_order[1:] == in_order[:-1]]))
    if not len(rows):
        return rows
    whole = table.select(columns.user_columns(table)).take(rows)
    ranked = view.take(rows).append_column("whole", keys.sort_bytes(whole.columns, [False] * whole.num_columns))
    query = f"select right_row from right_rows qualify row_number() over (partition by {group} order by whole desc) > 1"
    return _positions(query, {"right": ranked})


def ordered_alike(left: pa.ChunkedArray, right: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """The two sides' times in one type, with a null for each NaN."""
    sides = [types.storage(left), types.storage(right)]
    if any(pa.types.is_timestamp(it.type) and not it.type.tz for it in sides):
        sides = [it.cast(pa.timestamp("ms")) if pa.types.is_date(it.type) else it for it in sides]
    families = {_family(it.type) for it in sides if not pa.types.is_null(it.type)}
    if len(families) > 1 or "nested" in families:
        problem = f"the times cannot be compared: {left.type} on the left, and {right.type} on the right"
        raise hws.InputError(f"{problem}; convert them to one type of times or numbers in a select before the join")
    if any(pa.types.is_floating(it.type) for it in sides):
        floats = [(it.cast(pa.string()) if pa.types.is_decimal(it.type) else it).cast("f8", safe=False) for it in sides]
        return [pc.if_else(pc.is_nan(it), None, it) for it in floats]
    tables = [pa.table({"time": it}) for it in sides]
    schema = columns.common_schema(it.schema for it in tables)
    return [types.as_sql_key(columns.conform(it, schema)[0]) for it in tables]


def taken(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow would join the table's chunks first, which copies all of it. These positions ascend, which spares that."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] != rows[:-1]).all():
        return table.slice(rows[0], len(rows))
    parts, start = [], 0
    for batch in table.to_batches():
        low, high = np.searchsorted(rows, [start, start + len(batch)])
        parts += [pc.take(batch, rows[low:high] - start, boundscheck=False)] if low < high else []
        start += len(batch)
    found = pa.Table.from_batches(parts, table.schema)
    return found if len(rows) > len(parts) * _PAIRS_AT_ONCE // 4 else found.combine_chunks()


def _as_seen(tables: Tables, key_names: KeyNames, where: str | None) -> tuple[dict[str, pa.Table], str] | None:
    """What DuckDB is to see of each side, and the condition on those columns. None if no rows can match."""
    if not all(map(len, tables.values())):
        return None
    views: dict[str, dict[str, Any]] = {side: {} for side in OTHER_SIDE}
    tests = []
    for at, names in enumerate(zip(key_names["left"], key_names["right"], strict=True)):
        alike = _comparable(*(types.storage(tables[side][name]) for side, name in zip(OTHER_SIDE, names, strict=True)))
        if alike is None:
            return None
        views["left"][f"left_key{at}"], views["right"][f"right_key{at}"] = map(types.as_sql_key, alike)
        tests.append(f"left_key{at} = right_key{at}")
    if where:
        schemas = tuple(tables[side].select(columns.user_columns(tables[side])).schema for side in OTHER_SIDE)
        condition, used = join_conditions.on_sides(where, schemas, tuple(key_names["right"]))
        tests.append(f"({condition})")
        for alias, (side, name) in used.items():
            views[side][alias] = tables[side][name]
    numbered = {side: pa.table({**views[side], f"{side}_row": _numbers(len(tables[side]))}) for side in views}
    return numbered, " and ".join(tests or ["true"])


def _numbers(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def _positions(query: str, views: Tables) -> np.ndarray:
    """Those of a query of one column, in ascending order."""
    return np.sort(np.concatenate([np.empty(0, int), *(rows for (rows,) in _answer(query, views))]), kind="stable")


def _answer(query: str, views: Tables) -> Iterator[list[np.ndarray]]:
    for batch in sql.run_as_written(query, {f"{side}_rows": view for side, view in views.items()}, _PAIRS_AT_ONCE):
        yield [column.to_numpy() for column in batch.columns]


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
