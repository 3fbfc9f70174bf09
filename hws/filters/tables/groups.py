"""Totals of tables by key: rows are shrunk on their way, where keys repeat, and what is left is held until the end.

    producer: Shrinker -> stream -> consumer: Groups, which is a Shrinker and a store

`GroupBy` and `Distinct` are made of these two, and so are the sums of batches in `SumByKey` and `combine`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import columns, keys, pieces, reductions
from hws.filters.tables.base import new_store, working_bytes
from hws.filters.tables.reductions import Aggregation, Reduction, count_keys, is_partial

if TYPE_CHECKING:
    from hws.filters.tables.hash_totals import HashTotals

#: The partitions of the stores.
ROWS, TOTALS = "rows", "totals"
#: Rows are shrunk once they have the first size. While that would gain little, more gather, up to the second.
_LEAST_BYTES, _MOST_BYTES = 32 << 20, 256 << 20
#: Each step takes some time for each column of a table, so tables with less than this of each are joined.
_COLUMN_BYTES = 32 << 10
#: How many keys there are for each row, where rows shrink well, and where they are not worth shrinking.
_GOOD_RATIO, _POOR_RATIO = 0.05, 0.8
#: Where they are not, this many times as many bytes pass as they are. The keys may then have changed.
_PAUSE = 16

Piece = Mapping[str, pieces.Rows]


def _partition_of(table: pa.Table) -> str:
    return TOTALS if is_partial(table.schema) else ROWS


class Shrinker:
    """Takes a stream of tables, and gives fewer rows where keys repeat. Where they hardly do, rows pass as they are.

    At a producer, so do rows on which an expression fails. The consumer then raises the error, under its own name.
    """

    def __init__(self, reduction: Reduction, memory: int | None, is_at_producer: bool = True) -> None:
        self.reduction = reduction
        self.memory = memory
        self.is_at_producer = is_at_producer
        self.waiting = hws.BatchStore()
        self.wanted_bytes = _LEAST_BYTES
        self.bytes_to_pass = 0
        #: With many keys, it takes the rows in place of `waiting`.
        self.kernel: HashTotals | None = None

    def add(self, table: pa.Table) -> Iterator[pa.Table]:
        is_prepared = False
        with self._passing_errors_on():
            table, is_prepared = self.reduction.prepare(table), True
        # A producer's many totals are those of one query, so they have been merged.
        is_merged = self.is_at_producer and is_partial(table.schema) and len(table) > reductions.SAMPLED_ROWS
        is_paused = self.bytes_to_pass > 0 and table.nbytes >= _COLUMN_BYTES * table.num_columns
        if is_merged or is_paused or not (is_prepared and len(table) and self.reduction.can_shrink(table.schema)):
            self.bytes_to_pass -= table.nbytes
            yield table
        elif self.kernel and not is_partial(table.schema) and self._add_to_kernel(table):
            lots, self.kernel.lots = self.kernel.lots, []
            yield from lots
        else:
            yield from () if is_partial(table.schema) else self._finish_kernel()
            self.waiting.add(columns.copy(table) if self.is_at_producer else table, _partition_of(table))
            wanted = max(self.wanted_bytes, 2 * _COLUMN_BYTES * table.num_columns)
            if self.waiting.nbytes() >= min(wanted, working_bytes(self.memory)):
                yield from self._shrink_waiting(may_wait=True)

    def flush(self) -> Iterator[pa.Table]:
        """A consumer is about to merge all anyway, so it gets what waits as it is."""
        if self.is_at_producer:
            yield from self._shrink_waiting(may_wait=False)
        for partition in self.waiting.partitions():
            yield from map(pa.table, self.waiting.take(partition))
        yield from self._finish_kernel()

    def _passing_errors_on(self) -> suppress:
        return suppress(*([hws.InputError] if self.is_at_producer else []))

    def _shrink_waiting(self, may_wait: bool) -> Iterator[pa.Table]:
        for partition in self.waiting.partitions():
            (table,) = columns.gathered(self.waiting.read(partition))
            growth = min(_MOST_BYTES, working_bytes(self.memory)) / max(1, self.waiting.nbytes()) if may_wait else 1
            shrunk: pa.Table | None = table
            with self._passing_errors_on():
                shrunk = self._shrunk(table, max(1, growth))
            if shrunk is None:
                self.wanted_bytes = min(2 * self.waiting.nbytes(), _MOST_BYTES)
                return
            self.waiting.drop(partition)
            if may_wait and len(shrunk) > _POOR_RATIO * len(table):
                self.bytes_to_pass = _PAUSE * table.nbytes
            if len(shrunk):
                is_in_slivers = shrunk.nbytes < _COLUMN_BYTES * shrunk.num_columns * shrunk[0].num_chunks
                yield shrunk.combine_chunks() if is_in_slivers else shrunk

    def _shrunk(self, table: pa.Table, growth: float) -> pa.Table | None:
        """None if more rows should gather first. There is room for `growth` times as many."""
        if len(table) > reductions.SAMPLED_ROWS:
            key_count = count_keys(self.reduction, table)
            if (ratio := key_count / len(table)) / growth > _POOR_RATIO:
                return table
            if not (self.kernel or is_partial(table.schema)) and isinstance(self.reduction, Aggregation):
                most_bytes = min(4 * _MOST_BYTES, working_bytes(self.memory))
                self.kernel = self.reduction.new_kernel(table, key_count, self.memory, most_bytes)
                if self.kernel and self._add_to_kernel(table):
                    return table[:0]
            if ratio > _GOOD_RATIO and growth > 1:
                return None
        is_shrunk = is_partial(table.schema) and table[0].num_chunks == 1
        return table if is_shrunk else self.reduction.shrink(table, self.memory)

    def _add_to_kernel(self, table: pa.Table) -> bool:
        """Returns whether it took the rows."""
        assert self.kernel and isinstance(self.reduction, Aggregation)
        with suppress(hws.InputError):  # The query has a better message.
            return self.kernel.add(self.reduction.for_kernel(table))
        return False

    def _finish_kernel(self) -> list[pa.Table]:
        kernel, self.kernel = self.kernel, None
        return kernel.finish() if kernel else []


class Groups:
    """One instance's share of the rows."""

    def __init__(self, reduction: Reduction, memory: int | None) -> None:
        self.reduction = reduction
        self.shrinker = Shrinker(reduction, memory, is_at_producer=False)
        self.store = new_store(memory)
        #: By partition: a schema that all its tables fit.
        self.schemas: dict[str, pa.Schema] = {}

    def add(self, table: pa.Table) -> None:
        for shrunk in self.shrinker.add(table):
            self.hold(shrunk)

    def held(self) -> Piece:
        for table in self.shrinker.flush():
            self.hold(table)
        return {partition: pieces.Rows(self.store, partition) for partition in self.schemas}

    def take_over(self, old: Groups, key: keys.Key, owner: hws.Filter) -> None:
        """In a rescale. `key` has the form that the stream is labeled by."""
        for partition, rows in old.held().items():
            self.hold(empty_table(old.schemas[partition]))
            for table in rows.tables(working_bytes(self.shrinker.memory)):
                self.hold(keys.owned(table, key, owner))

    def results(self) -> Iterator[pa.Table]:
        """At least one, if it has ever got a table. It is empty afterwards."""
        held, memory = self.held(), self.shrinker.memory
        hashers = dict.fromkeys(held, partial(keys.hashes_of, key=self.reduction.key))
        for piece in pieces.cut(held, hashers, memory) if held else ():
            if memory is None or sum(rows.nbytes for rows in piece.values()) <= 2 * working_bytes(memory):
                yield self.reduction.result(self._as_one(piece), memory)
            else:
                yield self._result_of_many(piece, memory)
        self.store, self.schemas = new_store(memory), {}

    def hold(self, table: pa.Table) -> None:
        partition = _partition_of(table)
        self.schemas[partition] = columns.common_schema([self.schemas.get(partition, table.schema), table.schema])
        if len(table):
            self.store.add(table, partition)

    def _as_one(self, piece: Piece) -> pa.Table:
        """Where some rows have become totals, the others must too."""
        tables = {
            partition: columns.concatenate([empty_table(self.schemas[partition]), *rows.tables()])
            for partition, rows in piece.items()
        }
        if len(tables) > 1:
            tables[ROWS] = self.reduction.shrink(tables[ROWS], self.shrinker.memory)
        return columns.concatenate(list(tables.values()))

    def _result_of_many(self, piece: Piece, memory: int) -> pa.Table:
        """For a piece that does not fit in memory, and so has few keys. They may still have many distinct values."""
        reduction = self.reduction
        tables: Iterator[pa.Table] = (
            columns.conform(table, self.schemas[partition])
            for partition, rows in piece.items()
            for table in rows.tables(working_bytes(memory))
        )
        if not isinstance(reduction, Aggregation):
            kept = empty_table(self.schemas[ROWS])
            for table in tables:
                kept = reduction.shrink(pa.concat_tables([kept, table]))
            return reduction.result(kept, memory)
        empty = self._as_one({partition: pieces.Rows(hws.BatchStore(), partition) for partition in piece})
        if reduction.can_shrink(empty.schema):
            empty, tables = reduction.shrink(empty), map(reduction.shrink, tables)
        return reduction.result_within(memory // 2, empty.schema, tables)
