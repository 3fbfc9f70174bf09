"""Shrinks rows at their producer, so that few need to travel to a `GroupBy` or a `Distinct`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import columns, keys, reductions
from hws.filters.tables.base import TableInput, working_bytes
from hws.filters.tables.reductions import Aggregation, Reduction, count_keys, is_partial
from hws.values import snapshot

if TYPE_CHECKING:
    from hws.filters.tables.hash_totals import HashTotals

#: Rows are shrunk once they have the first size. While that would gain little, more gather, up to the second.
_LEAST_BYTES, _MOST_BYTES = 32 << 20, 256 << 20
#: How many keys there are for each row, where rows shrink well, and where they are not worth shrinking.
_GOOD_RATIO, _POOR_RATIO = 0.05, 0.8
#: Where they are not, this many times as many bytes pass as they are. The keys may then have changed.
_PAUSE = 16


class Shrinker:
    """Takes a stream of tables, and gives fewer rows where keys repeat. Where they hardly do, rows pass as they are.

    So do rows on which an expression fails. The consumer then raises the error, under its own name and line.
    """

    def __init__(self, reduction: Reduction, memory: int | None) -> None:
        self.reduction = reduction
        self.memory = memory
        #: Rows in the partition 0, and partial totals in 1.
        self.waiting = hws.BatchStore()
        self.waiting_bytes = 0
        self.wanted_bytes = _LEAST_BYTES
        self.bytes_to_pass = 0
        #: With many keys: takes the rows in place of `waiting`.
        self.running: HashTotals | None = None
        #: One that `running` has had, with no rows.
        self.running_source: pa.Table | None = None

    def add(self, table: pa.Table) -> Iterator[pa.Table]:
        try:
            table = self.reduction.prepare(table)
        except hws.InputError:
            yield table
            return
        is_large = is_partial(table.schema) and len(table) > reductions.SAMPLED_ROWS
        if is_large or self.bytes_to_pass > 0 or not (len(table) and self.reduction.can_shrink(table.schema)):
            self.bytes_to_pass -= table.nbytes
            yield table
        elif is_partial(table.schema) or not self._add_to_running(table):
            if not is_partial(table.schema):
                yield from self._take_running()
            self.waiting.add(columns.copy(table), int(is_partial(table.schema)))
            self.waiting_bytes += table.nbytes
            if self.waiting_bytes >= min(self.wanted_bytes, working_bytes(self.memory)):
                yield from self._shrink_waiting(may_wait=True)

    def flush(self) -> Iterator[pa.Table]:
        yield from self._shrink_waiting(may_wait=False)
        yield from self._take_running()

    def _shrink_waiting(self, may_wait: bool) -> Iterator[pa.Table]:
        most = min(_MOST_BYTES, working_bytes(self.memory))
        for partition in self.waiting.partitions():
            (table,) = columns.gathered(self.waiting.read(partition))
            growth = max(1, most / self.waiting_bytes) if may_wait else 1
            try:
                shrunk = self._shrunk(table, growth)
            except hws.InputError:
                shrunk = table
            if shrunk is None:
                return
            self.waiting.drop(partition)
            if may_wait and len(shrunk) > _POOR_RATIO * len(table):
                self.bytes_to_pass = _PAUSE * table.nbytes
            if len(shrunk):
                yield shrunk
        self.waiting_bytes = 0

    def _shrunk(self, table: pa.Table, growth: float) -> pa.Table | None:
        """None if more rows should gather first. There is room for `growth` times as many."""
        if len(table) > reductions.SAMPLED_ROWS:
            key_count = count_keys(self.reduction, table)
            if (ratio := key_count / len(table)) / growth > _POOR_RATIO:
                return table
            if not (self.running or is_partial(table.schema)) and isinstance(self.reduction, Aggregation):
                most_bytes = min(4 * _MOST_BYTES, working_bytes(self.memory))
                self.running = self.reduction.new_kernel(table, key_count, self.memory, most_bytes)
                self.running_source = empty_table(table.schema)
                if self._add_to_running(table):
                    return self.running_source
            if ratio > _GOOD_RATIO and growth > 1:
                self.wanted_bytes = min(2 * self.waiting_bytes, _MOST_BYTES)
                return None
        is_shrunk = is_partial(table.schema) and table[0].num_chunks == 1
        return table if is_shrunk else self.reduction.shrink(table)

    def _add_to_running(self, table: pa.Table) -> bool:
        """Returns whether it took the rows."""
        if not self.running:
            return False
        assert isinstance(self.reduction, Aggregation)
        try:
            return self.running.add(self.reduction.for_kernel(table))
        except hws.InputError:
            return False

    def _take_running(self) -> Iterator[pa.Table]:
        if self.running:
            assert isinstance(self.reduction, Aggregation)
            running, self.running = self.running, None
            yield self.reduction.as_partial(self.running_source, running.as_table())


class Shrink(TableInput, hws.Encoder):
    """Sends only the columns that are needed, and where keys repeat, one row for many. That spreads a hot key, too."""

    borrows = True
    spills = True
    rows_numbered = 0

    def __init__(self, reduction: Reduction) -> None:
        self.shrinker = Shrinker(reduction, self.memory)
        self.records = []

    def expressions(self) -> Iterable[int | str]:
        return self.shrinker.reduction.expressions()

    def encode(self, record: Any) -> None:
        self.take_records([snapshot(record)])

    def encode_batch(self, batch: Any) -> None:
        if columns.is_names_alone(batch):
            self.send_batch(batch)
        else:
            self.take_batch(batch)

    def flush(self) -> None:
        self.convert_records()
        self._send(self.shrinker.flush())

    def finish(self) -> None:
        self.flush()

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        self.shrinker.memory = self.memory
        self.schema = vars(self).pop("record_schema", self.schema)  # Its name in 0.2.0.

    def process_table(self, table: pa.Table) -> None:
        if self.shrinker.reduction.needs_order:
            table = keys.numbered(table, self.instance, self.rows_numbered)
            self.rows_numbered += len(table)
        self._send(self.shrinker.add(table))

    def _send(self, tables: Iterator[pa.Table]) -> None:
        for table in tables:
            for batch in columns.as_batches(table, self.is_open):
                self.send_batch(batch)
