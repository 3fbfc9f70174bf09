"""The encoder that hws puts on a stream into `GroupBy` or `Distinct`, so that few rows need to travel."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

import hws
from hws.filters.tables import columns
from hws.filters.tables.base import MOST_RECORDS, working_bytes
from hws.filters.tables.reductions import Reduction
from hws.values import snapshot

#: Rows are shrunk once they have the first size. While that gains little, more gather, up to the second.
_LEAST_BYTES, _MOST_BYTES = 4 << 20, 128 << 20
#: How much is left of rows that shrink well, and of those that are not worth shrinking.
_GOOD_RATIO, _POOR_RATIO = 0.1, 0.8
#: After a poor result, this many times as many bytes pass as they are. The keys may then have changed.
_PAUSE = 16


class Shrink(hws.Encoder):
    """Sends only the columns that are needed, and where keys repeat, one row for many. That spreads a hot key, too."""

    borrows = True
    spills = True
    takes_marked_batches = True
    transient = ("reduction",)

    def __init__(self, reduction: type[Reduction], options: dict[str, Any]) -> None:
        self.reduction = reduction(**options)
        self.records: list[Any] = []
        #: Has every field that the records have had.
        self.record_schema: pa.Schema | None = None
        self.waiting = hws.BatchStore()
        self.waiting_bytes = 0
        self.wanted_bytes = _LEAST_BYTES
        self.bytes_to_pass = 0

    def encode(self, record: Any) -> None:
        self.records.append(snapshot(record))
        if len(self.records) >= MOST_RECORDS:
            self._convert_records()

    def encode_batch(self, batch: Any) -> None:
        self._take(columns.as_table(batch))

    def flush(self) -> None:
        self._convert_records()
        self._send_waiting()

    def finish(self) -> None:
        self.flush()

    def _convert_records(self) -> None:
        if self.records:
            table = columns.as_table_like(self.records, self.record_schema)
            self.records, self.record_schema = [], table.schema
            self._take(table)

    def _take(self, table: pa.Table) -> None:
        table = self.reduction.prepare(table)
        if self.bytes_to_pass > 0 or not (len(table) and self.reduction.can_shrink(table.schema)):
            self.bytes_to_pass -= table.nbytes
            self._send(table)
            return
        self.waiting.add(columns.copy(table))
        self.waiting_bytes += table.nbytes
        if self.waiting_bytes >= min(self.wanted_bytes, working_bytes(self.memory)):
            self._send_waiting()

    def _send_waiting(self) -> None:
        if not self.waiting.partitions():
            return
        (table,) = columns.gathered(self.waiting.read())
        shrunk = self.reduction.shrink(table)
        ratio = len(shrunk) / len(table)
        if ratio > _POOR_RATIO and self.waiting_bytes >= min(_MOST_BYTES, working_bytes(self.memory)):
            self.bytes_to_pass = _PAUSE * self.waiting_bytes
        elif ratio > _GOOD_RATIO:
            self.wanted_bytes = min(8 * self.wanted_bytes, _MOST_BYTES)
        self.waiting.drop()
        self.waiting_bytes = 0
        self._send(shrunk)

    def _send(self, table: pa.Table) -> None:
        for batch in columns.as_batches(table):
            self.send_batch(batch)
