"""The filter that sorts, and the two stages that hws puts before it.

    input -> Sample -> Spread -> Sort

No row's place is known before the last has come, least of all if the input is in order already. So `Spread` holds the
rows where they are until it has every instance's sample. All instances then cut the keys into the same ranges, each
small enough to sort in memory, and each instance of `Sort` gets a run of neighbouring ranges.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import columns, keys, ordering, pushdown, sql
from hws.filters.tables.base import TableFilter, named_expressions, new_store, working_bytes
from hws.filters.tables.keys import Key

#: Where the middle of a row's range lies among all rows, from 0 to 2**32.
_PLACE = f"{sql.OWN}place"
_PLACE_FIELD = pa.field(_PLACE, pa.uint32())
#: In a sample: about how large the key's whole row is.
_ROW_BYTES = f"{sql.OWN}row_bytes"
#: The size of all samples together. One instance's is not thinned once it is down to the least.
_MOST_SAMPLED_ROWS, _MOST_SAMPLED_BYTES, _LEAST_SAMPLED_ROWS = 131_072, 8 << 20, 256
#: Ranges of this size are sorted within the processor's cache. They get larger before they get too many.
_RANGE_BYTES, _MANY_RANGES, _LARGEST_RANGE_BYTES = 4 << 20, 1024, 128 << 20
#: Each piece of a table costs some time for each column, so a range has at least so much of each.
_COLUMN_BYTES = 64 << 10
_LEAST_RANGES_EACH = 4
_SPREAD_AT_ONCE_BYTES = 16 << 20
_SENT_AT_ONCE_ROWS = 65_536
_MOST_CANDIDATE_TABLES = 64


class _SortStage(TableFilter):
    def __init__(self, key: Key, descending: bool | Sequence[bool] = False, limit: int | None = None) -> None:
        self.key = [text for _, text in named_expressions("key", key, positions=True)]
        if not self.key:
            raise hws.InputError("key is empty; name the columns to sort by")
        self.descending: list[Any] = (
            list(descending) if isinstance(descending, list | tuple) else [descending] * len(self.key)
        )
        if len(self.descending) != len(self.key) or set(map(type, self.descending)) != {bool}:
            raise hws.InputError(f"descending is true or false, or one of those for each key, not {descending!r:.80}")
        if limit is not None and (type(limit) is not int or limit < 0):
            raise hws.InputError(f"limit is a number of rows, not {limit!r:.80}")
        self.limit = limit

    class Planning(TableFilter.Planning):
        def conditions_needed(self, schemas: Mapping[str, Any], met: list[str]) -> dict[str, list[str]]:
            stage = self.filter
            if type(stage) not in (Sample, Spread, Sort) or stage.limit is not None or self.can_fail(schemas["in"]):
                return {}
            return dict.fromkeys(stage.inputs, met)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        return keys.used_with(self.key, schemas["in"], wanted)

    def expressions(self) -> Iterable[int | str]:
        return self.key

    def key_columns(self, table: pa.Table) -> list[pa.ChunkedArray]:
        table, names = keys.with_keys(table, self.key)
        return [table[name] for name in names]

    def first_rows(self, table: pa.Table, limit: int | None) -> np.ndarray:
        """Their positions, in order. Among rows of one key that a limit cuts through, the least whole rows stay."""
        found = self.key_columns(table)
        order = ordering.first_rows(found, self.descending, len(table) if limit is None else limit)
        if limit is not None and len(order) > limit:
            found = [it.take(order) for it in (*found, *table.select(columns.user_columns(table)).columns)]
            order = order[ordering.sorting_order(found, self.descending + [False] * (len(found) - len(self.key)))]
        return order[:limit]

    def in_order(self, table: pa.Table, limit: int | None) -> pa.Table:
        return table.take(self.first_rows(table, limit))


class _FirstRows(NamedTuple):
    """See `fusing.Step`. It keeps the rows that `first_rows` would."""

    key: list[int | str]
    descending: list[bool]
    limit: int

    def as_query(self, source: str, empty: pa.Table) -> tuple[str, pa.Table] | None:
        keys.with_keys(empty, self.key)  # It refuses what no key may be.
        names, orders = empty.schema.names, []
        if pushdown.can_fail(tuple(sql.embedded(text, names) for text in self.key[1:]), empty.schema):
            return None  # DuckDB would compute those parts only for the rows that the first does not rule out.
        for text, is_descending in zip(self.key, self.descending, strict=True):
            # A bare number would be taken for a column's position.
            if sql.find_column(text, names) is not None or sql.parse(str(text))["class"] != "CONSTANT":
                orders.append(f"{sql.embedded(text, names)} {'desc' if is_descending else 'asc'}")
        orders += map(sql.quoted, names)
        return f"select * from {source} order by {' nulls last, '.join(orders)} nulls last limit {self.limit}", empty


class Sample(_SortStage):
    """Passes the rows on with their key's columns, and at the end sends a sample of those to all instances."""

    outputs = ("out", "sample")
    any_instance = True

    class Planning(_SortStage.Planning):
        answers_at_end = True

        def query_step(self, wanted: set[str] | None) -> _FirstRows | None:
            sample = self.filter
            return None if sample.limit is None else _FirstRows(sample.key, sample.descending, sample.limit)

    def output_schema(self, schemas: Mapping[str, Any]) -> pa.Schema:
        table = empty_table(columns.as_schema(schemas["in"]))
        keys.sort_bytes(self.key_columns(table), self.descending)  # It refuses a type that has no order.
        return columns.sent_schema(keys.with_keys(table, self.key)[0].schema)

    def start(self) -> None:
        super().start()
        self.sample: list[pa.Table] = []
        self.sampled_rows = self.sampled_bytes = 0
        #: Each row's chance to be in the sample.
        self.chance = 1.0
        self.generator = np.random.default_rng(self.instance)
        #: One that all its tables fit.
        self.sent_schema: pa.Schema | None = None
        #: With a small limit: the rows that may be among the first.
        self.best: list[pa.Table] = []

    def process_table(self, table: pa.Table) -> None:
        table = keys.with_keys(table, self.key)[0]
        if self.limit is None or self.limit > _SENT_AT_ONCE_ROWS:
            self._pass_on(table)
            return
        self.best.append(table)
        surplus = sum(map(len, self.best)) - 2 * self.limit
        is_large = sum(it.nbytes for it in self.best) > working_bytes(self.memory)
        if surplus > _SENT_AT_ONCE_ROWS or len(self.best) > _MOST_CANDIDATE_TABLES or (surplus > 0 and is_large):
            self.best = [self.in_order(columns.concatenate(self.best), self.limit)]

    def finish_tables(self) -> None:
        if self.best:
            self._pass_on(self.in_order(columns.concatenate(self.best), self.limit))
        # All instances get each sample. One with no rows is needed only to tell a schema that they do not know.
        if self.sample and (self.has_sent or self.instance == 0 or "in" not in self.input_schemas):
            sample = columns.concatenate(self.sample)
            range_limits = working_bytes(self.memory), _COLUMN_BYTES * len(self.sent_schema or ())
            self.send((self.instance, self.sent_schema, sample, self.chance, *range_limits), "sample")

    def _pass_on(self, table: pa.Table) -> None:
        self.sent_schema = columns.common_schema([self.sent_schema or table.schema, table.schema])
        count = self.generator.binomial(len(table), self.chance)
        if count or not self.sample:
            key_columns = table.select(list(dict.fromkeys(keys.with_keys(table, self.key)[1])))
            chosen = key_columns.take(self.generator.choice(len(table), count, replace=False))
            self._add_to_sample(chosen.append_column(_ROW_BYTES, [np.full(count, table.nbytes / max(1, len(table)))]))
        if len(table):
            self.send_table(table)

    def _add_to_sample(self, chosen: pa.Table) -> None:
        self.sample.append(chosen)
        self.sampled_rows += len(chosen)
        self.sampled_bytes += chosen.nbytes
        while self.sampled_rows > _LEAST_SAMPLED_ROWS and (
            self.sampled_rows * self.instances > _MOST_SAMPLED_ROWS
            or self.sampled_bytes * self.instances > _MOST_SAMPLED_BYTES
        ):
            kept = columns.concatenate(self.sample).filter(self.generator.random(self.sampled_rows) < 0.5)
            self.sample, self.sampled_rows, self.sampled_bytes = [kept.combine_chunks()], len(kept), kept.nbytes
            self.chance /= 2


class Spread(_SortStage):
    """Holds the rows, and at the end sends each with the place of its range."""

    inputs = ("in", "sample")
    spills = True

    def output_schema(self, schemas: Mapping[str, Any]) -> pa.Schema:
        return schemas["in"].append(_PLACE_FIELD)

    def start(self) -> None:
        super().start()
        #: Its partitions are numbered, and each is dropped as soon as it has been sent.
        self.store = new_store(self.memory)
        self.partition = 0
        self.samples: list[tuple[int, pa.Schema, pa.Table, float, float, int]] = []

    def process_records(self, port: str, records: list[Any]) -> None:
        self.samples += records

    def process_table(self, table: pa.Table) -> None:
        if len(table):
            self.store.add(table, self.partition)
        size = max(_SPREAD_AT_ONCE_BYTES, 4 * _COLUMN_BYTES * table.num_columns)
        if self.store.nbytes(self.partition) >= min(size, working_bytes(self.memory)):
            self.partition += 1

    def finish_tables(self) -> None:
        if not self.samples:
            return
        self.samples.sort(key=itemgetter(0))
        schema = columns.common_schema(map(itemgetter(1), self.samples))
        names = keys.with_keys(empty_table(schema), self.key)[1]
        bounds = self._bounds(schema, names)
        count = len(bounds) + 1
        places = (((2 * np.arange(count, dtype=np.uint64) + 1) << 31) // count).astype(np.uint32)
        self.send_table(empty_table(schema.append(_PLACE_FIELD)))
        for partition in self.store.partitions():
            (table,) = columns.gathered(self.store.read(partition))
            self.store.drop(partition)
            table = columns.conform(table, schema)
            order, sizes = ordering.in_ranges(
                [table[name] for name in names], self.descending, [bounds[name] for name in names], self.limit is None
            )
            self.send_table(columns.taken(table, order).append_column(_PLACE_FIELD, [np.repeat(places, sizes)]))

    def _bounds(self, schema: pa.Schema, names: list[str]) -> pa.Table:
        """They depend on nothing but the samples, so all instances find the same, even across a resume."""
        # A sample of 0.2.0 has no least size for a range, and an instance may have sent its rows by that rule.
        _, _, samples, chances, range_limits, *least_sizes = zip(*self.samples, strict=False)
        typed = pa.schema([schema.field(name) for name in dict.fromkeys(names)])
        sample = pa.concat_tables([columns.conform(it, typed) for it in samples])
        if not len(sample):
            return sample
        order = ordering.sorting_order([sample[name] for name in names], self.descending)
        weights = [it[_ROW_BYTES].to_numpy() / chance for it, chance in zip(samples, chances, strict=True)]
        ends = np.cumsum(np.concatenate(weights)[order])
        size = max(_RANGE_BYTES, ends[-1] / _MANY_RANGES, *map(max, least_sizes))
        size = min(size, _LARGEST_RANGE_BYTES, *range_limits)
        count = self.instances * max(_LEAST_RANGES_EACH, math.ceil(ends[-1] / size / self.instances))
        return sample.take(order[np.searchsorted(ends, ends[-1] * np.arange(1, count) / count)])


class ByPlace(hws.Route):
    """Gives each consumer an equal run of places. The rows of a batch are in the order of their places."""

    def __init__(self, to_first: bool) -> None:
        self.to_first = to_first

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        if self.to_first or not len(batch):
            return [(0, batch)]
        firsts = (np.arange(self.consumers, dtype=np.uint64) << 32) // self.consumers
        starts = [*np.searchsorted(batch[_PLACE].to_numpy(), firsts.astype(np.uint32)).tolist(), len(batch)]
        # Producers begin at different consumers, so that they do not all wait for the same one.
        turns = ((self.instance + step) % self.consumers for step in range(1, self.consumers + 1))
        return [(to, batch[starts[to] : starts[to + 1]]) for to in turns if starts[to] < starts[to + 1]]


class Sort(_SortStage):
    """Sends the rows in the order of `key`: instance 0 the first of them, instance 1 the next, and so on.

    Nulls come last in either direction, and NaN is the largest number. With `limit`, only so many rows are sent.
    """

    ordered = True
    spills = True

    def stages(self) -> dict[str, Any]:
        params = {"key": self.key, "descending": self.descending, "limit": self.limit}
        return {
            "filters": {"sample": {"use": Sample, "params": params}, "spread": {"use": Spread, "params": params}},
            "streams": [
                {"from": "sample", "to": "spread", "route": {"use": keys.SameInstance}},
                {"from": "sample.sample", "to": "spread.sample", "route": "broadcast"},
                # Only one instance can count the rows up to a limit.
                {"from": "spread", "route": {"use": ByPlace, "to_first": self.limit is not None}},
            ],
        }

    def output_schema(self, schemas: Mapping[str, Any]) -> pa.Schema:
        return pa.schema([field for field in schemas["in"] if not field.name.startswith(sql.OWN)])

    def start(self) -> None:
        super().start()
        #: By place.
        self.store = new_store(self.memory)

    def process_table(self, table: pa.Table) -> None:
        for batch in table.to_batches():
            places, rows = batch[_PLACE].to_numpy(), batch.drop_columns([_PLACE])
            starts = [0, *(np.flatnonzero(places[1:] != places[:-1]) + 1).tolist()] if len(batch) else []
            for start, stop in zip(starts, [*starts[1:], len(batch)], strict=False):
                self.store.add(rows[start:stop], int(places[start]))

    def rescale(self, states: list[Any]) -> None:
        """The rows are still with `Spread`: once that has sent any it has halted, and there is no more rescaling."""

    def finish_tables(self) -> None:
        if self.schema is None:
            return
        names = columns.user_columns(empty_table(self.schema))
        self.send_table(empty_table(self.schema).select(names))
        left = self.limit
        for place in sorted(self.store.partitions()):
            if left == 0:
                break
            (table,) = columns.gathered(self.store.read(place))
            self.store.drop(place)
            order = self.first_rows(table, left)
            rows = table.select(names).combine_chunks()
            for start in range(0, len(order), _SENT_AT_ONCE_ROWS):
                self.send_table(rows.take(order[start : start + _SENT_AT_ONCE_ROWS]))
            left = None if left is None else left - len(order)
