"""A hash table of totals by key, with linear probing over one array, and its kernels.

A key is a string of bytes, and a slot is three int64 and then the totals, so that a row touches no other memory. A key
of up to 16 bytes lies in the first two. A longer one lies in the heap, and they have its hash and its offset there.
The third, the mark, has the key's number plus one above its length, and is 0 in an empty slot.
"""

from __future__ import annotations

import numpy as np

from hws.filters.compiling import kernel
from hws.filters.words.instructions import folded_product, load, prefetch, store

#: What a total does with each value. As in DuckDB, NaN is the largest number.
COUNT, ADD, MIN, MAX, ADD_FLOAT, MIN_FLOAT, MAX_FLOAT = range(7)
#: By operation: the bits of the value that changes nothing.
NEUTRAL = np.append([0, 0, 2**63 - 1, -(2**63)], np.array([0.0, np.nan, -np.inf]).view(np.int64))

_KEY_WORDS = 3
_LONGEST_INLINE = 16
_MAX_LOAD = 0.6
#: A table grows eightfold until it has this size, and then doubles.
_LARGE_BYTES = 16 << 20
#: Slots are asked for this many at a time, and then visited, so that their cache misses overlap.
_LOOK_AHEAD = 64
_PADDING = np.zeros(_LONGEST_INLINE, np.uint8)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1], np.int64)
_LOW_32_BITS = (1 << 32) - 1
_MIX, _MIX_AGAIN = 0x5851F42D4CFF7F2D, 0x14057B7EF7FF814F


class TotalsTable:
    """Keys are numbered in the order in which they first come."""

    def __init__(self, operations: list[int], expected_keys: int = 0) -> None:
        self.operations = np.array(operations, np.int64)
        self.width = _KEY_WORDS + len(operations)
        self.slots = np.zeros(self.width * (4096 + int(expected_keys / _MAX_LOAD)), np.int64)
        self.count = 0
        self.heap = np.empty(0, np.uint8)
        self.heap_used = 0

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes + self.heap_used

    def add(self, data: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`values` has a row of bits for each total. Returns the positions of the keys that are new."""
        data, offsets = np.concatenate((data[offsets[0] : offsets[-1]], _PADDING)), offsets - offsets[0]
        # Pages that stay untouched cost nothing.
        if len(self.heap) < (needed := self.heap_used + len(data)):
            heap, self.heap = self.heap, np.empty(2 * needed, np.uint8)
            self.heap[: self.heap_used] = heap[: self.heap_used]
        new, scratch = np.empty(len(offsets) - 1, np.int64), np.empty(_KEY_WORDS * _LOOK_AHEAD, np.int64)
        rows = (data, offsets, values, values.view(np.float64))
        done, before = 0, self.count
        while True:
            table = (self.slots, self.slots.view(np.float64), self.heap, self.operations)
            room, rest = int(len(self.slots) // self.width * _MAX_LOAD), new[self.count - before :]
            done, self.count, self.heap_used = _add(table, self.count, room, self.heap_used, rows, done, rest, scratch)
            if done == len(new):
                return new[: self.count - before]
            factor = 8 if self.slots.nbytes < _LARGE_BYTES else 2
            smaller, self.slots = self.slots, np.zeros(factor * len(self.slots), np.int64)
            _move_keys(smaller, self.slots, self.width)

    def totals(self) -> np.ndarray:
        """A row of bits for each total, by the keys' numbers."""
        totals = np.empty((len(self.operations), self.count), np.int64)
        _list_totals(self.slots, totals)
        return totals


@kernel(_nrt=False)
def _add(
    table: tuple[np.ndarray, ...],
    count: int,
    room: int,
    heap_used: int,
    rows: tuple[np.ndarray, ...],
    start: int,
    new: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int, int]:
    """From `start` on, while there is room. Returns where it stopped, the count of keys and the heap in use."""
    slots, float_slots, heap, operations = table
    data, offsets, values, float_values = rows
    width = _KEY_WORDS + len(operations)
    before, size = count, len(slots) // width
    while start < len(offsets) - 1 and count + _LOOK_AHEAD <= room:
        block = min(_LOOK_AHEAD, len(offsets) - 1 - start)
        for step in range(block):
            # An unsigned index spares numba's check for a negative one.
            first = offsets[np.uint64(start + step)]
            length = offsets[np.uint64(start + step + 1)] - first
            if length <= _LONGEST_INLINE:
                head = load(data, first) & load(_LOW_BYTES, min(length, 8))
                tail = load(data, first + 8) & load(_LOW_BYTES, max(length - 8, 0))
            else:
                head, tail = _long_hash(data, first, length), 0
            at = width * _home_slot(head, tail, length, size)
            prefetch(slots, at)
            prefetch(slots, at + width + 2)
            store(scratch, step, at)
            store(scratch, _LOOK_AHEAD + step, head)
            store(scratch, 2 * _LOOK_AHEAD + step, tail)
        for step in range(block):
            first = offsets[np.uint64(start + step)]
            length = offsets[np.uint64(start + step + 1)] - first
            at, head, tail = (
                load(scratch, step),
                load(scratch, _LOOK_AHEAD + step),
                load(scratch, 2 * _LOOK_AHEAD + step),
            )
            mark = load(slots, at + 2)
            while mark != 0:
                if load(slots, at) == head and mark & _LOW_32_BITS == length:
                    if length <= _LONGEST_INLINE:
                        if load(slots, at + 1) == tail:
                            break
                    elif _are_equal(heap, load(slots, at + 1), data, first, length):
                        break
                at = at + width if at + width < len(slots) else 0
                mark = load(slots, at + 2)
            if mark == 0:
                if length > _LONGEST_INLINE:
                    for byte in range(length):
                        heap[heap_used + byte] = data[first + byte]
                    tail, heap_used = heap_used, heap_used + length
                store(new, count - before, start + step)
                count += 1
                store(slots, at, head)
                store(slots, at + 1, tail)
                store(slots, at + 2, count << 32 | length)
                for total in range(len(operations)):
                    store(slots, at + _KEY_WORDS + total, NEUTRAL[operations[total]])
            store(scratch, step, at + _KEY_WORDS)
        for total in range(len(operations)):
            if operations[total] < ADD_FLOAT:
                _apply(operations[total], slots[total:], scratch, values[total, start : start + block])
            else:
                _apply(operations[total], float_slots[total:], scratch, float_values[total, start : start + block])
        start += block
    return start, count, heap_used


@kernel(_nrt=False)
def _apply(operation: int, totals: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    for step in range(len(values)):
        at, value = np.uint64(places[step]), values[step]
        if operation == COUNT:
            totals[at] += 1
        elif operation in (ADD, ADD_FLOAT):
            totals[at] += value
        elif operation in (MIN, MIN_FLOAT):
            if value < totals[at] or totals[at] != totals[at]:
                totals[at] = value
        elif value > totals[at] or value != value:
            totals[at] = value


@kernel(_nrt=False)
def _move_keys(old: np.ndarray, slots: np.ndarray, width: int) -> None:
    """A slot's place follows the top bits of its hash, so both tables are walked in order."""
    size = len(slots) // width
    for source in range(0, len(old), width):
        head, tail, mark = load(old, source), load(old, source + 1), load(old, source + 2)
        if mark != 0:
            length = mark & _LOW_32_BITS
            at = width * _home_slot(head, tail if length <= _LONGEST_INLINE else 0, length, size)
            while load(slots, at + 2) != 0:
                at = at + width if at + width < len(slots) else 0
            for word in range(width):
                store(slots, at + word, load(old, source + word))


@kernel(_nrt=False)
def _list_totals(slots: np.ndarray, totals: np.ndarray) -> None:
    for at in range(0, len(slots), _KEY_WORDS + len(totals)):
        number = (load(slots, at + 2) >> 32) - 1
        if number >= 0:
            for total in range(len(totals)):
                totals[total, number] = load(slots, at + _KEY_WORDS + total)


@kernel(_nrt=False)
def _home_slot(head: int, tail: int, length: int, size: int) -> int:
    mixed = folded_product(folded_product(head + length, _MIX) ^ tail, _MIX_AGAIN)
    return ((mixed >> 32) & _LOW_32_BITS) * size >> 32


@kernel(_nrt=False)
def _long_hash(data: np.ndarray, first: int, length: int) -> int:
    hashed = load(data, first + length - 8)
    for at in range(first, first + length - 8, 8):
        hashed = folded_product(hashed, _MIX) + load(data, at)
    return hashed


@kernel(_nrt=False)
def _are_equal(heap: np.ndarray, offset: int, data: np.ndarray, first: int, length: int) -> bool:
    differences = load(heap, offset + length - 8) ^ load(data, first + length - 8)
    for step in range(0, length - 8, 8):
        differences |= load(heap, offset + step) ^ load(data, first + step)
    return differences == 0
