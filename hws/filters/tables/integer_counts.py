"""Counts rows by a key that is one integer, with a hash table whose slots hold the key and its count side by side.

A key's place follows the top bits of its hash. Once the table has outgrown the processor's cache, rows gather and are
sorted by those bits, so that they visit it from one end to the other. Its counts come out in that order too.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from hws.filters.compiling import kernel
from hws.filters.tables.aggregates import total_name
from hws.filters.words.instructions import folded_product, load, prefetch, store

_MAX_LOAD = 0.7
#: Keys that come in the table's own order crowd one end long before it is full. It grows at such a run of slots.
_LONGEST_SEARCH = 512
_CACHED_BYTES = 1 << 20
_GATHERED_ROWS = 1 << 22
_RANGES = 512
_LOOK_AHEAD = 16
_MIX = 0x5851F42D4CFF7F2D
_EACH_ONCE = np.empty(0, np.int64)


class IntegerCounts:
    """A slot is empty while its count is 0."""

    def __init__(self, key_schema: pa.Schema, expected: int = 0) -> None:
        self.key_schema = key_schema
        self.slots = np.zeros(2 << max(int(expected / _MAX_LOAD).bit_length(), 12), np.int64)
        self.gathered = np.empty(0, np.int64)
        self.gathered_rows = 0
        #: The keys in the table, and the rows that they stand for.
        self.count = 0
        self.rows = 0

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes

    def add(self, key_table: pa.Table) -> bool:
        """False, with nothing added, if the key's type has changed or a key is null."""
        if key_table.schema != self.key_schema or key_table[0].null_count:
            return False
        for chunk in key_table[0].chunks:
            keys = _as_words(chunk)
            if self.nbytes <= _CACHED_BYTES or len(keys) > _GATHERED_ROWS:
                self._add(keys.copy(), _EACH_ONCE)
                continue
            if self.gathered_rows + len(keys) > len(self.gathered):
                self._add_gathered()
                self.gathered = self.gathered if len(self.gathered) else np.empty(_GATHERED_ROWS, np.int64)
            self.gathered[self.gathered_rows : self.gathered_rows + len(keys)] = keys
            self.gathered_rows += len(keys)
        return True

    def add_counts(self, keys: pa.ChunkedArray, counts: pa.ChunkedArray) -> None:
        for batch in pa.table({"key": keys, "count": counts}).to_batches(_GATHERED_ROWS // 64):
            self._add(_as_words(batch[0]).copy(), _as_words(batch[1]).copy())

    def as_table(self) -> pa.Table:
        """The keys, and then their counts."""
        self._add_gathered()
        keys, counts = np.empty(self.count + 1, np.int64), np.empty(self.count + 1, np.int64)
        _list(self.slots, keys, counts)
        (field,) = self.key_schema
        typed = keys[:-1].astype(str(field.type), copy=False)
        return pa.table({field.name: typed, total_name(0): counts[:-1]})

    def _add_gathered(self) -> None:
        ordered = np.empty(self.gathered_rows, np.int64)
        _sort_by_range(self.gathered[: self.gathered_rows], np.zeros(_RANGES + 1, np.int64), ordered)
        self._add(ordered, _EACH_ONCE)
        self.gathered_rows = 0

    def _add(self, keys: np.ndarray, weights: np.ndarray) -> None:
        self.rows += len(keys)
        while len(keys):
            done, new = _count(self.slots, keys, weights, int(len(self.slots) // 2 * _MAX_LOAD) - self.count)
            keys, weights, self.count = keys[done:], weights[done:], self.count + new
            if len(keys):
                smaller, self.slots = self.slots, np.zeros(2 * len(self.slots), np.int64)
                _move(smaller, self.slots)


def _as_words(column: pa.Array) -> np.ndarray:
    return column.to_numpy().astype(np.int64, copy=False)


@kernel(_nrt=False)
def _place(key: int, size: int) -> int:
    return ((folded_product(folded_product(key, _MIX), _MIX) >> 32) & 0xFFFFFFFF) * size >> 32


@kernel(_nrt=False)
def _sort_by_range(keys: np.ndarray, starts: np.ndarray, ordered: np.ndarray) -> None:
    for row in range(len(keys)):
        following = _place(load(keys, row), _RANGES) + 1
        store(starts, following, load(starts, following) + 1)
    for number in range(_RANGES):
        starts[number + 1] += starts[number]
    for row in range(len(keys)):
        number = _place(load(keys, row), _RANGES)
        at = load(starts, number)
        prefetch(ordered, at + 8)
        store(ordered, at, load(keys, row))
        store(starts, number, at + 1)


@kernel(_nrt=False)
def _count(slots: np.ndarray, keys: np.ndarray, weights: np.ndarray, room: int) -> tuple[int, int]:
    """Stops when the table must grow. Returns how many rows it took, and how many of their keys were new."""
    size, new = len(slots), 0
    for row in range(len(keys)):
        prefetch(slots, 2 * _place(load(keys, min(row + _LOOK_AHEAD, len(keys) - 1)), size >> 1))
        key = load(keys, row)
        at, searched = 2 * _place(key, size >> 1), 0
        while (load(slots, at) != key) & (load(slots, at + 1) != 0):
            at, searched = (at + 2) & (size - 1), searched + 1
        if new == room or searched > _LONGEST_SEARCH:
            return row, new
        count = load(slots, at + 1)
        new += count == 0
        store(slots, at, key)
        store(slots, at + 1, count + (load(weights, row) if len(weights) else 1))
    return len(keys), new


@kernel(_nrt=False)
def _move(old: np.ndarray, slots: np.ndarray) -> None:
    for source in range(0, len(old), 2):
        if load(old, source + 1):
            at = 2 * _place(load(old, source), len(slots) >> 1)
            while load(slots, at + 1):
                at = (at + 2) & (len(slots) - 1)
            store(slots, at, load(old, source))
            store(slots, at + 1, load(old, source + 1))


@kernel(_nrt=False)
def _list(slots: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> None:
    """`keys` and `counts` have one place to spare, which saves a branch for each slot."""
    filled = 0
    for at in range(0, len(slots), 2):
        store(keys, filled, load(slots, at))
        store(counts, filled, load(slots, at + 1))
        filled += load(slots, at + 1) != 0
