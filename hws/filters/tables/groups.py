"""One instance's share of the rows of a grouping: held, shrunk where that helps, and reduced at the end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import columns, keys, pieces
from hws.filters.tables.base import new_store, working_bytes
from hws.filters.tables.reductions import Aggregation, Reduction, count_keys, is_partial

#: The partitions of the store.
_ROWS, _TOTALS = "rows", "totals"
#: What is held is shrunk when it first has this size, and again whenever it has grown severalfold.
_FIRST_SHRINK_BYTES = 64 << 20

Piece = Mapping[str, pieces.Rows]


class Groups:
    def __init__(self, reduction: Reduction, memory: int | None) -> None:
        self.reduction = reduction
        self.memory = memory
        self.shrink_at = min(_FIRST_SHRINK_BYTES, working_bytes(memory) / 2)
        self._empty()

    def add(self, table: pa.Table) -> None:
        self._hold(self.reduction.prepare(table))
        if self.shrink_at <= self.held_bytes <= working_bytes(self.memory) and self._can_shrink():
            before, held = self.held_bytes, self._as_one(self._held())
            # Rows that would hardly shrink stay as they are, or they would be grouped twice.
            if 2 * count_keys(self.reduction, held) < len(held):
                self._empty()
                self._hold(self.reduction.shrink(held, self.memory))
            self.shrink_at = max(self.shrink_at, self.held_bytes * (3 if 2 * self.held_bytes < before else 8))

    def take_over(self, old: Groups, key: keys.Key, owner: hws.Filter) -> None:
        """In a rescale. `key` has the form that the stream is labeled by."""
        for partition, rows in old._held().items():
            self._hold(empty_table(old.schemas[partition]))
            for table in rows.tables(working_bytes(self.memory)):
                self._hold(keys.owned(table, key, owner))

    def results(self) -> Iterator[pa.Table]:
        """At least one, if it has ever got a table. It is empty afterwards."""
        held = self._held()
        hashers = dict.fromkeys(held, partial(keys.hashes_of, key=self.reduction.key))
        for piece in pieces.cut(held, hashers, self.memory) if held else ():
            if sum(rows.nbytes for rows in piece.values()) <= 2 * working_bytes(self.memory):
                yield self.reduction.result(self._as_one(piece), self.memory)
            else:
                yield self._result_of_many(piece)
        self._empty()

    def _empty(self) -> None:
        self.store = new_store(self.memory)
        #: By partition: a schema that all its tables fit.
        self.schemas: dict[str, pa.Schema] = {}
        self.held_bytes = 0

    def _hold(self, table: pa.Table) -> None:
        partition = _TOTALS if is_partial(table.schema) else _ROWS
        self.schemas[partition] = columns.common_schema([self.schemas.get(partition, table.schema), table.schema])
        if len(table):
            self.store.add(table, partition)
            self.held_bytes += table.nbytes

    def _held(self) -> Piece:
        return {partition: pieces.Rows(self.store, partition) for partition in self.schemas}

    def _can_shrink(self) -> bool:
        return _TOTALS in self.schemas or self.reduction.can_shrink(self.schemas[_ROWS])

    def _as_one(self, piece: Piece) -> pa.Table:
        """Where some rows have become totals, the others must too."""
        tables = {
            partition: columns.concatenate([empty_table(self.schemas[partition]), *rows.tables()])
            for partition, rows in piece.items()
        }
        if len(tables) > 1:
            tables[_ROWS] = self.reduction.shrink(tables[_ROWS], self.memory)
        return columns.concatenate(list(tables.values()))

    def _result_of_many(self, piece: Piece) -> pa.Table:
        """For a piece that does not fit in memory, and so has few keys. They may still have many distinct values."""
        assert self.memory is not None
        if not isinstance(self.reduction, Aggregation):
            kept: list[pa.Table] = []
            for table in self._shrunk(piece):
                kept = [self.reduction.shrink(columns.concatenate([*kept, table]))]
            return self.reduction.result(kept[0], self.memory)
        if self._can_shrink():
            of_none = {partition: pieces.Rows(hws.BatchStore(), partition) for partition in piece}
            schema, tables = self.reduction.shrink(self._as_one(of_none)).schema, self._shrunk(piece)
        else:
            schema, tables = self.schemas[_ROWS], piece[_ROWS].tables(working_bytes(self.memory))
        return self.reduction.result_within(self.memory // 2, schema, tables)

    def _shrunk(self, piece: Piece) -> Iterator[pa.Table]:
        for partition, rows in piece.items():
            for table in rows.tables(working_bytes(self.memory)):
                yield self.reduction.shrink(columns.conform(table, self.schemas[partition]))
