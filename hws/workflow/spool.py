"""A whole relation: `Spool` holds it, on disk if need be, and gives it back sorted. `TableShape` makes it a table."""

from __future__ import annotations

import heapq
import numbers
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from pathlib import PurePath
from pickle import loads
from typing import Any

from hws.batch_store import BatchStore
from hws.workflow.model import Row, WorkflowRun

#: A relation of more than this waits for its consumers on disk.
MEMORY_BYTES = 64 << 20

#: A sort key and a pickled tuple.
Record = tuple[Any, bytes]

_RECORD_OVERHEAD = 200
_CHUNKS_PER_RUN = 256
_key = itemgetter(0)


class Spool:
    """Past `limit` bytes, its records go to disk as one sorted run. Reading merges the runs."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.records: list[Record] = []
        self.size = 0
        self.runs = BatchStore(0)

    def add(self, records: list[Record]) -> None:
        self.records += records
        self.size += sum(len(record[1]) for record in records) + _RECORD_OVERHEAD * len(records)
        if self.size > self.limit:
            run = len(self.runs.partitions())
            for chunk in in_chunks(sorted(self.records, key=_key), self.size // _CHUNKS_PER_RUN):
                self.runs.add_value(chunk, run)
            self.records, self.size = [], 0

    def __iter__(self) -> Iterator[Record]:
        self.records.sort(key=_key)
        runs = [chain.from_iterable(self.runs.read(run)) for run in self.runs.partitions()]
        return heapq.merge(*runs, self.records, key=_key) if runs else iter(self.records)

    def clear(self) -> None:
        self.records, self.size, self.runs = [], 0, BatchStore(0)


def spool_for(run: WorkflowRun, relation: str) -> Spool:
    """Where the relation waits for a consumer that needs all of it."""
    stored = run.definition.stored | {fragment.output: fragment.stored for fragment in run.plan.fragments}
    return Spool(MEMORY_BYTES // 16 if stored.get(relation) == "disk" else MEMORY_BYTES)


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


class TableShape:
    """The columns in the order of their first appearance. With no tuples, they are the `known` ones."""

    def __init__(self, records: Iterable[Record], known: Sequence[str]) -> None:
        self.records = records
        rows = (loads(packed) for _, packed in records)
        forms = {(tuple(row), tuple(map(type, row.values()))): None for row in rows}
        self.is_empty = not forms
        self.types: dict[str, set[type]] = {} if forms else {name: set() for name in known}
        for names, types in forms:
            for name, kind in zip(names, types, strict=True):
                self.types.setdefault(name, set()).add(kind)
        self.is_ragged = any(names != tuple(self.types) for names, _ in forms)

    @property
    def columns(self) -> list[str]:
        return list(self.types)

    def having(self, wanted: type) -> list[str]:
        return [name for name, types in self.types.items() if any(issubclass(kind, wanted) for kind in types)]

    def chunks(self, *, as_table: bool) -> Iterator[list[Row]]:
        """Files become their paths. In a table, missing values are None, and numbers among text become text."""
        to_text = dict.fromkeys(self.having(PurePath), PurePath)
        if as_table:  # One activation may have written 007 to a column, and another 123.
            mixed = set(self.having(numbers.Number)) & {*self.having(str), *to_text}
            to_text |= dict.fromkeys(mixed, PurePath | numbers.Number)  # type: ignore[arg-type]
        for chunk in in_chunks(self.records):
            rows = [loads(packed) for _, packed in chunk]
            if as_table and self.is_ragged:
                rows = [{name: row.get(name) for name in self.types} for row in rows]
            for name, kinds in to_text.items():
                for row in rows:
                    if isinstance(row.get(name), kinds):
                        row[name] = str(row[name])
            yield rows
