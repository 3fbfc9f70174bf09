"""Holds records, in memory up to a limit and then on disk, and gives them back sorted."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from hws.support.spill import SpillFile

#: A relation of more than this waits for its consumers on disk.
MEMORY_BYTES = 64 << 20

#: A sort key and a pickled tuple.
Record = tuple[Any, bytes]

_RECORD_OVERHEAD = 200
_CHUNKS_PER_RUN = 256
_key = itemgetter(0)


class Spool:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.records: list[Record] = []
        self.size = 0
        self.file: SpillFile | None = None
        #: For each sorted run in the file, the offsets of its chunks.
        self.runs: list[list[int]] = []

    def add(self, records: list[Record]) -> None:
        self.records += records
        self.size += sum(len(record[1]) for record in records) + _RECORD_OVERHEAD * len(records)
        if self.size > self.limit:
            self._spill()

    def __iter__(self) -> Iterator[Record]:
        self.records.sort(key=_key)
        return heapq.merge(*map(self._read, self.runs), self.records, key=_key) if self.runs else iter(self.records)

    def clear(self) -> None:
        if self.file:
            self.file.close()
        self.records, self.size, self.file, self.runs = [], 0, None, []

    def _spill(self) -> None:
        self.file = self.file or SpillFile()
        self.records.sort(key=_key)
        step = len(self.records) // _CHUNKS_PER_RUN + 1
        starts = range(0, len(self.records), step)
        self.runs.append([self.file.append_value(self.records[start : start + step]) for start in starts])
        self.records, self.size = [], 0

    def _read(self, offsets: list[int]) -> Iterator[Record]:
        assert self.file
        for offset in offsets:
            yield from self.file.read_value(offset)


def in_chunks(records: Iterable[Record], size: int = 4 << 20) -> Iterator[list[Record]]:
    chunk, room = [], size
    for record in records:
        chunk.append(record)
        room -= len(record[1]) + _RECORD_OVERHEAD
        if room <= 0:
            yield chunk
            chunk, room = [], size
    if chunk:
        yield chunk
