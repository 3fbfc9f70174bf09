"""Numbers the different keys of many batches, with a hash table that lasts from one batch to the next.

A key is a string of bytes, and a slot is three int64. A key of up to 16 bytes lies in the first two, so finding it
touches no other memory. A longer one lies in the heap, and they have its hash and its offset there. The third has the
key's number plus one above its length, and is 0 in an empty slot.
"""

from __future__ import annotations

import numpy as np

from hws.filters.compiling import kernel
from hws.filters.words.instructions import folded_product, load, prefetch, store

_SLOT = 3
_LONGEST_INLINE = 16
_MAX_LOAD = 0.6
#: Slots are asked for this many at a time, and then visited, so that their cache misses overlap.
_LOOK_AHEAD = 64
_PADDING = np.zeros(_LONGEST_INLINE, np.uint8)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1], np.int64)
_LOW_32_BITS = (1 << 32) - 1
_MIX, _MIX_AGAIN = 0x5851F42D4CFF7F2D, 0x14057B7EF7FF814F


class KeyNumbers:
    def __init__(self) -> None:
        self.slots = np.zeros(_SLOT << 12, np.int64)
        self.count = 0
        self.heap = np.empty(0, np.uint8)
        self.heap_used = 0

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes + self.heap_used

    def number(self, data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each key's number, and the positions of the keys that are new, in the order of their numbers."""
        data = np.concatenate((data[offsets[0] : offsets[-1]], _PADDING))
        offsets = (offsets - offsets[0]).astype(np.int64)
        # Pages that stay untouched cost nothing.
        if len(self.heap) < (needed := self.heap_used + len(data)):
            heap, self.heap = self.heap, np.empty(2 * needed, np.uint8)
            self.heap[: self.heap_used] = heap[: self.heap_used]
        numbers, new = np.empty(len(offsets) - 1, np.int64), np.empty(len(offsets) - 1, np.int64)
        scratch = np.empty(_SLOT * _LOOK_AHEAD, np.int64)
        done, before = 0, self.count
        while True:
            room, rest = int(len(self.slots) // _SLOT * _MAX_LOAD), new[self.count - before :]
            done, self.count, self.heap_used = _number_keys(
                self.slots, self.count, room, self.heap, self.heap_used, data, offsets, done, numbers, rest, scratch
            )
            if done == len(numbers):
                return numbers, new[: self.count - before]
            factor = 8 if self.slots.nbytes < 8 << 20 else 2
            smaller, self.slots = self.slots, np.zeros(factor * len(self.slots), np.int64)
            _move_keys(smaller, self.slots)


@kernel(_nrt=False)
def _number_keys(
    slots: np.ndarray,
    count: int,
    room: int,
    heap: np.ndarray,
    heap_used: int,
    data: np.ndarray,
    offsets: np.ndarray,
    start: int,
    numbers: np.ndarray,
    new: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int, int]:
    """From `start` on, while there is room. Returns where it stopped, the count of keys and the heap in use."""
    before, size = count, len(slots) // _SLOT
    while start < len(numbers) and count + _LOOK_AHEAD <= room:
        stop = min(start + _LOOK_AHEAD, len(numbers))
        for row in range(start, stop):
            first = load(offsets, row)
            length = load(offsets, row + 1) - first
            if length <= _LONGEST_INLINE:
                head = load(data, first) & load(_LOW_BYTES, min(length, 8))
                tail = load(data, first + 8) & load(_LOW_BYTES, max(length - 8, 0))
            else:
                head, tail = _long_hash(data, first, length), 0
            at = _SLOT * _home_slot(head, tail, length, size)
            prefetch(slots, at)
            prefetch(slots, at + 2)
            store(scratch, _SLOT * (row - start), head)
            store(scratch, _SLOT * (row - start) + 1, tail)
            store(scratch, _SLOT * (row - start) + 2, at)
        for row in range(start, stop):
            first = load(offsets, row)
            length = load(offsets, row + 1) - first
            head, tail = load(scratch, _SLOT * (row - start)), load(scratch, _SLOT * (row - start) + 1)
            at = load(scratch, _SLOT * (row - start) + 2)
            mark = load(slots, at + 2)
            while mark != 0:
                if load(slots, at) == head and mark & _LOW_32_BITS == length:
                    if length <= _LONGEST_INLINE:
                        if load(slots, at + 1) == tail:
                            break
                    elif _are_equal(heap, load(slots, at + 1), data, first, length):
                        break
                at = at + _SLOT if at + _SLOT < len(slots) else 0
                mark = load(slots, at + 2)
            if mark == 0:
                if length > _LONGEST_INLINE:
                    for step in range(length):
                        heap[heap_used + step] = data[first + step]
                    tail, heap_used = heap_used, heap_used + length
                store(new, count - before, row)
                count += 1
                mark = count << 32 | length
                store(slots, at, head)
                store(slots, at + 1, tail)
                store(slots, at + 2, mark)
            store(numbers, row, (mark >> 32) - 1)
        start = stop
    return start, count, heap_used


@kernel(_nrt=False)
def _move_keys(old: np.ndarray, slots: np.ndarray) -> None:
    """A slot's place follows the top bits of its hash, so both tables are walked in order."""
    for source in range(0, len(old), _SLOT):
        head, tail, mark = load(old, source), load(old, source + 1), load(old, source + 2)
        if mark != 0:
            length = mark & _LOW_32_BITS
            at = _SLOT * _home_slot(head, tail if length <= _LONGEST_INLINE else 0, length, len(slots) // _SLOT)
            while load(slots, at + 2) != 0:
                at = at + _SLOT if at + _SLOT < len(slots) else 0
            store(slots, at, head)
            store(slots, at + 1, tail)
            store(slots, at + 2, mark)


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
