"""Brings records of any kind together by the hashes of their keys, in the order of the input and within a budget.

    input -> a Scatter -> a Gather

A `Scatter` sends each instance of the `Gather` its pieces, with its own number. If it `takes_rows_in_order`, its share
of the input is contiguous, so the `Gather` finds the input's order by that number. It holds the pieces pickled, on
disk if need be. At the end it cuts them into parts that fit in memory, and all the records of a key are in one part.

`MapGroups` is below. `Reduce` and `Sample` work in the same way, and totals that outgrow memory are held like this too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from typing import Any

import numpy as np

import hws
from hws import batches
from hws.filters.functions import FlatMap
from hws.keys import PLAIN, comparable, dict_key, hash_columns, hash_keys
from hws.reducers import Function, find_function
from hws.values import Fields, checked_fields, is_missing, listed, pick_each

#: A list of records, or a batch.
Rows = Any
#: The hash of each row's key, the keys themselves unless the rows show them, and the rows.
Piece = tuple[np.ndarray, list[Any], Rows]
#: What to take of a record: fields, or the result of a function.
Selector = Fields | Function

#: A part's pickles may take this share of the memory. As objects they are several times as large.
_PART_SHARE = 16
_LEAST_PART_BYTES = 256 << 10
_JOINED_BYTES = 8 << 20
_PARTS_OF_A_CUT = 32
_SORTED_AT_ONCE_ROWS = 1 << 17


def checked_selector(option: str, given: Any) -> Selector | None:
    """TOML writes a function as `{ function = "file.py:name" }`, since a column may have any name."""
    if isinstance(given, Mapping) and given.keys() == {"function"}:
        return find_function(given["function"], built_in={})
    return given if given is None or callable(given) else checked_fields(option, given)


def as_records(rows: Rows) -> list[Any]:
    return rows if isinstance(rows, list) else batches.rows(rows)


def selected(rows: Rows, selector: Selector) -> list[Any]:
    if callable(selector):
        return list(map(selector, as_records(rows)))
    if isinstance(rows, list):
        return pick_each(rows, selector)
    columns = [batches.field_values(rows, field) for field in listed(selector)]
    return columns[0] if isinstance(selector, int | str) else list(zip(*columns, strict=True))


def selected_keys(rows: Rows, selector: Selector | None) -> list[Any]:
    """With no selector, all rows have one key."""
    keys = [None] * len(rows) if selector is None else selected(rows, selector)
    return keys if PLAIN.issuperset(map(type, keys)) else list(map(_as_scalar, keys))


def _as_scalar(key: Any) -> Any:
    """xarray gives a single value as an array of no dimensions."""
    if type(key) is tuple:
        return tuple(map(_as_scalar, key))
    key = batches.unmasked(key)
    return np.asarray(key)[()] if getattr(key, "ndim", None) == 0 else key


def taken(rows: Rows, positions: np.ndarray) -> Rows:
    return [rows[at] for at in positions.tolist()] if isinstance(rows, list) else batches.take(rows, positions)


def positions_by_number(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each of these small numbers that occurs, with its positions in rising order."""
    counts = np.bincount(numbers.astype(np.int64, copy=False))
    order = np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable")  # By radix, if they are narrow.
    found = np.flatnonzero(counts)
    return zip(found.tolist(), np.split(order, np.cumsum(counts[found])[:-1]), strict=False)


def scrambled(numbers: np.ndarray, salt: int) -> np.ndarray:
    """For each number, 64 bits that look random. This is the mixing of SplitMix64. Seeded samples rest on it."""
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def new_store(memory: int | None) -> hws.BatchStore:
    return hws.BatchStore(None if memory is None else memory // 8)


def piece_of(hashes: Sequence[int] | np.ndarray, keys: list[Any], rows: Rows) -> Piece:
    return np.asarray(hashes, np.uint32), keys, rows


def parts_of(store: hws.BatchStore, memory: int | None) -> Iterator[Iterator[Piece]]:
    """The pieces that it holds, by the numbers of their partitions. Each part must be read before the next."""
    most_bytes = None if memory is None else max(memory // _PART_SHARE, _LEAST_PART_BYTES)

    def cut(whole: hws.BatchStore, partitions: list[int], depth: int) -> Iterator[Iterator[Piece]]:
        pieces = _in_larger_pieces(
            chain(*map(whole.take_blocks, partitions)), min(most_bytes or _JOINED_BYTES, _JOINED_BYTES)
        )
        # A cut that has left all in one part has most likely met a single key.
        if most_bytes is None or sum(map(whole.nbytes, partitions)) <= most_bytes or depth < 0:
            yield pieces
            return
        parts = new_store(memory)
        for piece in pieces:
            for number, some in _split(piece, scrambled(piece[0], depth) % np.uint64(_PARTS_OF_A_CUT)):
                parts.add_value(some, number)
        numbers = parts.partitions()
        for number in numbers:
            yield from cut(parts, [number], depth + 1 if len(numbers) > 1 else -1)

    return cut(store, sorted(store.partitions()), 0)


def _split(piece: Piece, numbers: np.ndarray) -> Iterator[tuple[int, Piece]]:
    hashes, keys, rows = piece
    for number, positions in positions_by_number(numbers):
        yield number, (hashes[positions], keys and taken(keys, positions), taken(rows, positions))


def _in_larger_pieces(blocks: Iterable[tuple[Iterator[Piece], int]], least_bytes: int) -> Iterator[Piece]:
    waiting: list[Piece] = []
    nbytes = 0
    for pieces, size in blocks:
        waiting += pieces
        if (nbytes := nbytes + size) >= least_bytes:
            yield from _joined(waiting)
            waiting, nbytes = [], 0
    yield from _joined(waiting)


def _joined(pieces: list[Piece]) -> Iterator[Piece]:
    for is_list, alike in groupby(pieces, lambda piece: isinstance(piece[2], list)):
        own_hashes, own_keys, own_rows = zip(*alike, strict=True)
        hashes, keys, start = np.concatenate(own_hashes), list(chain(*own_keys)), 0
        for rows in [list(chain(*own_rows))] if is_list else batches.join(own_rows):
            yield hashes[start : start + len(rows)], keys[start : start + len(rows)], rows
            start += len(rows)


class Scatter(hws.Filter):
    """A subclass writes `take`, which gets lists of records and batches alike."""

    inputs = ("in",)
    outputs = ("out",)
    any_instance = True

    def take(self, rows: Rows) -> None:
        raise NotImplementedError

    def process_records(self, port: str, records: list[Any]) -> None:
        self.take(records)

    def process_batch(self, port: str, batch: Any) -> None:
        self.take(batch)

    def scatter(self, hashes: Sequence[int] | np.ndarray, keys: list[Any], rows: Rows) -> None:
        whole = piece_of(hashes, keys, rows)
        for owner, piece in _split(whole, whole[0] % np.uint32(self.instances)):
            self.send((owner, self.instance, piece))


class ToOwner(hws.Route):
    def pick(self, record: Any) -> int:
        return record[0]


class Gather(hws.Filter):
    """A subclass writes `finish`, and finds its input in `parts_of(self.store, self.memory)`."""

    inputs = ("in",)
    outputs = ("out",)
    spills = True

    def start(self) -> None:
        self.store = new_store(self.memory)

    def process(self, port: str, record: tuple[int, int, Piece]) -> None:
        _, producer, piece = record
        self.store.add_value(piece, producer)


def scatter_stage(use: type[Scatter], **params: Any) -> dict[str, Any]:
    """The `stages()` of a `Gather`."""
    return {"filters": {"scatter": {"use": use, "params": params}}, "streams": [{"from": "scatter", "route": ToOwner}]}


class MapGroups(FlatMap):
    """Calls `function` with all the records of each `key`, as a table or a list, and sends each item of its result.

    A group is in the order of `order_by`, and otherwise in that of the input. It must fit in memory.
    """

    keeps_columns = False
    for_one_result = "return it in a list"

    class Planning(hws.Planning):
        def stages(self) -> dict[str, Any]:
            """Groups come to the filter as records, so a pause or a failure concerns one group at a time."""
            own = self.filter
            stages = scatter_stage(ScatterByKey, key=own.key)
            stages["filters"]["gather"] = {"use": GatherGroups, "params": {"key": own.key, "order_by": own.order_by}}
            stages["streams"][0]["to"] = "gather"
            stages["streams"].append({"from": "gather", "route": "local", "after": list(own.sides)})
            return stages

    def __init__(
        self,
        function: str | Function,
        key: Any,
        order_by: Any = None,
        arguments: Any = (),
        sides: Mapping[str, int | str] | None = None,
    ) -> None:
        super().__init__(function, arguments, sides)
        self.key = checked_selector("key", key)
        self.order_by = checked_selector("order_by", order_by)


class ScatterByKey(Scatter):
    class Planning(hws.Planning):
        sees_order = takes_rows_in_order = True
        takes_tables = keeps_misfits = answers_at_end = True

    def __init__(self, key: Selector | None) -> None:
        self.key = key

    def take(self, rows: Rows) -> None:
        if batches.is_array(rows) and not batches.column_names(rows):
            rows = batches.rows(rows)
        if not len(rows):
            return
        if isinstance(rows, list) or self.key is None or callable(self.key):
            keys = selected_keys(rows, self.key)
            self.scatter(hash_keys(keys), keys if callable(self.key) else [], rows)
        else:
            self.scatter(hash_columns(rows, self.key), [], rows)


class GatherGroups(Gather):
    def __init__(self, key: Selector | None, order_by: Selector | None) -> None:
        self.key = key
        self.order_by = order_by

    def finish(self) -> None:
        for part in parts_of(self.store, self.memory):
            if pieces := list(part):
                rows, keys = _as_one([rows for _, _, rows in pieces]), [key for _, keys, _ in pieces for key in keys]
                del pieces
                for group in self._groups(rows, _numbered(keys) if keys else self._key_numbers(rows)):
                    self.send(_as_collected(group))

    def _groups(self, rows: Rows, numbers: np.ndarray) -> Iterator[Rows]:
        """A table is sorted a few of its groups at a time, which then fit in the processor's cache."""
        fields = [] if self.order_by is None or callable(self.order_by) else listed(self.order_by)
        is_sortable = not (isinstance(rows, list) or callable(self.order_by))
        if not is_sortable or any(batches.raw_column(rows, field).type.num_fields for field in fields):
            yield from (self._in_order(taken(rows, positions)) for _, positions in positions_by_number(numbers))
            return
        from hws.filters.tables import ordering

        sizes = np.bincount(numbers)
        lots = ((np.cumsum(sizes) - sizes) // _SORTED_AT_ONCE_ROWS)[numbers]
        for _, positions in positions_by_number(lots):
            lot, own = taken(rows, positions), numbers[positions]
            found = [own, *_plain_columns(lot, fields)]
            lot, start = taken(lot, ordering.sorting_order(found, [False] * len(found))), 0
            for size in sizes[own.min() : own.max() + 1].tolist():
                yield lot.slice(start, size)
                start += size

    def _key_numbers(self, rows: Rows) -> np.ndarray:
        """Equal for the rows of one key."""
        if isinstance(rows, list) or self.key is None or callable(self.key):
            return _numbered(selected_keys(rows, self.key))
        from hws.filters.tables import ordering

        return ordering.group_numbers(_plain_columns(rows, listed(self.key)))

    def _in_order(self, group: Rows) -> Rows:
        if self.order_by is None:
            return group
        values = list(map(_missing_last, selected_keys(group, self.order_by)))
        try:
            return taken(group, np.array(sorted(range(len(values)), key=values.__getitem__)))
        except (TypeError, ValueError) as error:
            raise hws.InputError(f"a group cannot be ordered: {error}; give order_by values of one type") from None


def _as_one(some: list[Rows]) -> Rows:
    """A table if all are batches, and else a list."""
    if any(isinstance(rows, list) for rows in some):
        return [record for rows in some for record in as_records(rows)]
    import pyarrow as pa

    from hws.io import Unfit, as_table, common_schema, conform

    try:
        tables = [as_table(rows) if batches.is_array(rows) else pa.table(rows) for rows in some]
        schema = tables[0].schema
        for table in tables:
            schema = schema if table.schema == schema else common_schema(schema, table.schema)
        tables = [table if table.schema == schema else conform(table, schema) for table in tables]
    except Unfit as error:
        raise hws.InputError(f"the rows are not those of one table: {error}") from None
    return pa.concat_tables(tables).replace_schema_metadata().combine_chunks()


def _as_collected(group: Rows) -> Rows:
    if isinstance(group, list) and set(map(type, group)) == {dict} and set(map(type, chain(*group))) == {str}:
        from hws.io import Unfit, as_table

        with suppress(Unfit):  # The dicts hold objects that no column can.
            return as_table(group)
    return group


def _numbered(keys: list[Any]) -> np.ndarray:
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in map(dict_key, keys)], np.int64)


def _plain_columns(table: Any, fields: Iterable[int | str]) -> list[Any]:
    from hws.filters.tables import types

    return [types.plain(batches.raw_column(table, field)) for field in fields]


def _missing_last(value: Any) -> Any:
    """As in Arrow and DuckDB: values, then NaN, then None."""
    if isinstance(value, tuple):
        return tuple(map(_missing_last, value))
    value = comparable(value)
    return (1, value is None) if is_missing(value) else (0, value)
