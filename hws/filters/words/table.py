"""A hash table of word counts, with linear probing over one array, and the kernels that work on it.

A slot is three int64: head, tail and count. A word of up to 15 bytes lies in head and tail, with its length
in the last byte, so finding it touches no other memory. A longer word lies in the `heap`, after its length:
its head is a hash of its bytes, and its tail is negative, the complement of its offset. An empty tail is 0.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hws.filters.compiling import kernel
from hws.filters.words.instructions import (
    WINDOW,
    bytes_between,
    count_ones,
    folded_product,
    load,
    prefetch,
    store,
    trailing_zeros,
)

#: Kernels read whole windows, so a text must end with this many spaces.
PADDING = 2 * WINDOW
#: `_find_edges` gives at most this many words: enough to hide the wait for memory, and few enough to cache.
MOST_WORDS = 256

_ASCII_SPACES = (0x09, 0x0D, 0x1C, 0x20)
_FIRST_BYTES_OF_WIDE_SPACES = (0xC2, 0xC2, 0xE1, 0xE3)
_UNROLLED = 8

SLOT = 3
LONGEST_INLINE = 15
#: The int64 that `_add_words` needs to work in: two edges and a slot's worth for each word.
SCRATCH = (2 + SLOT) * MOST_WORDS

# A factor of 0 would erase the other. These constants hold the byte 0xFF, so no UTF-8 can cancel them.
_MIX = 0x2D358DCCAAFF78A5
_MIX_AGAIN = 0x4B33A62ED4FFD4A3
_SPREAD = 0x61C8864680B583EB
_LONG = -1
_LOOK_AHEAD = 32
_LOW_BYTES = np.array([(1 << 8 * n) - 1 for n in range(8)] + [-1], np.int64)
_HEAD_MASKS = _LOW_BYTES[np.minimum(np.arange(LONGEST_INLINE + 1), 8)]
_TAIL_MASKS = _LOW_BYTES[np.maximum(np.arange(LONGEST_INLINE + 1) - 8, 0)]

#: The table doubles when this share of its slots is in use.
_MAX_LOAD = 5 / 8
_SPACES = np.full(PADDING, ord(" "), np.uint8)
_EACH_ONCE = np.empty(0, np.int64)
_TAB_DIGITS_NEWLINE = 21


class WordTable:
    """`seed` is a large odd number, and tables with the same seed agree on each word's shard.

    A table that is filled from another's shard needs another seed, or its words would crowd a few slots.
    """

    def __init__(self, seed: int, size: int = 4 * MOST_WORDS) -> None:
        self.seed = seed
        self.slots = np.zeros(SLOT * size, np.int64)
        self.words = 0
        self.heap = np.empty(0, np.uint8)
        self.heap_used = 0

    @property
    def size(self) -> int:
        return len(self.slots) // SLOT

    @property
    def bytes_needed(self) -> int:
        """The memory that the words take, with the table as full as it gets."""
        return int(self.words / _MAX_LOAD) * SLOT * self.slots.itemsize + self.heap_used

    def add(self, text: np.ndarray, weights: np.ndarray = _EACH_ONCE) -> None:
        """Counts each word of the UTF-8 text once, or as often as its weight says."""
        text = np.concatenate((text, _SPACES), dtype=np.uint8, casting="no")
        # A long word takes at most half as much again in the heap. Pages that stay untouched cost nothing.
        if len(self.heap) < (needed := self.heap_used + 2 * len(text)):
            heap, self.heap = self.heap, np.empty(2 * needed, np.uint8)
            self.heap[: self.heap_used] = heap[: self.heap_used]
        scratch = np.empty(SCRATCH, np.int64)
        start = 0
        while True:
            capacity = int(self.size * _MAX_LOAD)
            start, seen, room, self.heap_used = _add_words(
                self.slots, self.seed, capacity - self.words, self.heap, self.heap_used, text, start, weights, scratch
            )
            self.words = capacity - room
            if start < 0:
                return
            weights = weights[seen:]
            smaller, self.slots = self.slots, np.zeros(2 * len(self.slots), np.int64)
            _move_words(smaller, self.seed, self.slots)

    def shards(self, count: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each shard that has words: its number, its words as text, and their counts, valid until the next.

        `count` is a power of two, and no more than the table's size.
        """
        text = np.empty((LONGEST_INLINE + 1) * self.words + self.heap_used, np.uint8)
        counts = np.empty(self.words, np.int64)
        width = self.size // count
        for shard in range(count):
            low = shard * width
            length, words = _list_words(self.slots, self.seed, self.heap, low, low + width, text, counts)
            if words:
                yield shard, text[:length], counts[:words]

    def lines(self) -> str:
        """`word<TAB>count` for each word, with newlines between."""
        for _, text, counts in self.shards(1):
            lines = np.empty(len(text) + _TAB_DIGITS_NEWLINE * len(counts), np.uint8)
            return str(lines[: _format_lines(text, counts, lines) - 1].data, "utf-8")
        return ""

    def clear(self) -> None:
        self.slots.fill(0)
        self.words = self.heap_used = 0


@kernel(_nrt=False)
def _find_edges(text: np.ndarray, start: int, edges: np.ndarray) -> int:
    """Fills `edges` with the start and end of each next word, as `str.split()` finds them. Returns how many words."""
    found = 0
    after_space = 1
    overhang = 0  # The bytes of a wide space that began in the window before.
    while start <= len(text) - PADDING and found <= 2 * MOST_WORDS - WINDOW - _UNROLLED:
        spaces = bytes_between(text, start, _ASCII_SPACES) | overhang
        maybe_wide = bytes_between(text, start, _FIRST_BYTES_OF_WIDE_SPACES)
        overhang = 0
        while maybe_wide:
            at = trailing_zeros(maybe_wide)
            covered = _wide_space(load(text, start + at))
            spaces |= covered << at
            overhang |= (covered >> 1) >> (WINDOW - 1 - at)
            maybe_wide &= maybe_wide - 1
        changes = spaces ^ (spaces << 1 | after_space)
        after_space = (spaces >> (WINDOW - 1)) & 1
        # Writing a few edges too many is cheaper than a loop whose end the processor cannot predict.
        end = found + count_ones(changes)
        while changes:
            for _ in range(_UNROLLED):
                edges[np.uint64(found)] = start + trailing_zeros(changes)
                changes &= changes - 1
                found += 1
        found = end
        start += WINDOW
    return found // 2


@kernel(_nrt=False)
def _wide_space(ahead: int) -> int:
    """One bit for each byte of the space beyond ASCII that these bytes begin with, if they do."""
    two = (ahead & 0xFF) << 8 | (ahead >> 8) & 0xFF
    three = two << 8 | (ahead >> 16) & 0xFF
    if two == 0xC285 or two == 0xC2A0:
        return 0b11
    if 0xE28080 <= three <= 0xE2808A or 0xE280A8 <= three <= 0xE280A9:
        return 0b111
    return 0b111 * ((three == 0xE19A80) | (three == 0xE280AF) | (three == 0xE2819F) | (three == 0xE38080))


@kernel(_nrt=False)
def _add_words(
    slots: np.ndarray,
    seed: int,
    room: int,
    heap: np.ndarray,
    heap_used: int,
    text: np.ndarray,
    start: int,
    weights: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int, int, int]:
    """Counts the words from `start` on, each as 1 if `weights` is empty, while there is `room` for new ones.

    Returns where it stopped (-1 at the end of the text), the words seen, the room left and the heap in use.
    """
    size = len(slots) // SLOT
    keys = 2 * MOST_WORDS
    seen = 0
    while room >= MOST_WORDS:
        words = _find_edges(text, start, scratch)
        if words == 0:
            return -1, seen, room, heap_used
        # A word's slot is asked for some steps before it is visited, so that the work hides the cache misses.
        for ahead in range(words + _LOOK_AHEAD):
            if ahead < words:
                first = load(scratch, 2 * ahead)
                length = load(scratch, 2 * ahead + 1) - first
                if length <= LONGEST_INLINE:
                    head = load(text, first) & load(_HEAD_MASKS, length)
                    tail = load(text, first + 8) & load(_TAIL_MASKS, length) | length << 56
                else:
                    head, tail = _long_hash(text, first, length), _LONG
                at = SLOT * _home_slot(head, tail, seed, size)
                prefetch(slots, at)
                prefetch(slots, at + 2)
                store(scratch, keys + SLOT * ahead, head)
                store(scratch, keys + SLOT * ahead + 1, tail)
                store(scratch, keys + SLOT * ahead + 2, at)
            word = ahead - _LOOK_AHEAD
            if word < 0:
                continue
            head = load(scratch, keys + SLOT * word)
            tail = load(scratch, keys + SLOT * word + 1)
            at = load(scratch, keys + SLOT * word + 2)
            # A long word never matches here: no offset in the heap is 0, so no stored tail is _LONG.
            while (load(slots, at) ^ head) | (load(slots, at + 1) ^ tail):
                stored_tail = load(slots, at + 1)
                first = load(scratch, 2 * word)
                length = load(scratch, 2 * word + 1) - first
                if stored_tail == 0:
                    if tail == _LONG:
                        store(heap, heap_used, length)
                        _copy(text, first, length, heap, heap_used + 8)
                        tail = ~(heap_used + 8)
                        heap_used += 8 + length
                    store(slots, at, head)
                    store(slots, at + 1, tail)
                    room -= 1
                    break
                if (
                    (stored_tail & tail) < 0
                    and load(slots, at) == head
                    and _same(text, first, length, heap, ~stored_tail)
                ):
                    break
                at = at + SLOT if at + SLOT < len(slots) else 0
            weight = load(weights, seen + word) if len(weights) else 1
            store(slots, at + 2, load(slots, at + 2) + weight)
        seen += words
        start = load(scratch, 2 * words - 1)
    return start, seen, room, heap_used


@kernel(_nrt=False)
def _move_words(slots: np.ndarray, seed: int, larger: np.ndarray) -> None:
    for old in range(0, len(slots), SLOT):
        if slots[old + 1]:
            at = SLOT * _home_slot(slots[old], max(slots[old + 1], _LONG), seed, len(larger) // SLOT)
            while load(larger, at + 1):
                at = at + SLOT if at + SLOT < len(larger) else 0
            for field in range(SLOT):
                store(larger, at + field, load(slots, old + field))


@kernel(_nrt=False)
def _list_words(
    slots: np.ndarray, seed: int, heap: np.ndarray, low: int, high: int, text: np.ndarray, counts: np.ndarray
) -> tuple[int, int]:
    """Writes out the words whose home slot is in `range(low, high)`, a space after each, and their counts.

    Returns how many bytes and how many words that is.
    """
    size = len(slots) // SLOT
    end = words = 0
    for slot in range(low, low + size):
        prefetch(heap, max(0, ~load(slots, SLOT * ((slot + _LOOK_AHEAD) & (size - 1)) + 1)))
        at = SLOT * (slot & (size - 1))
        head, tail = load(slots, at), load(slots, at + 1)
        if tail == 0 and slot >= high:
            break
        if tail == 0 or not low <= _home_slot(head, max(tail, _LONG), seed, size) < high:
            continue
        if tail > 0:
            store(text, end, head)
            store(text, end + 8, tail)
            end += tail >> 56
        else:
            length = load(heap, ~tail - 8)
            _copy(heap, ~tail, length, text, end)
            end += length
        text[end] = 0x20
        end += 1
        counts[words] = load(slots, at + 2)
        words += 1
    return end, words


@kernel(_nrt=False)
def _format_lines(text: np.ndarray, counts: np.ndarray, lines: np.ndarray) -> int:
    """Turns what `_list_words` wrote into `word<TAB>count` lines, and returns their length."""
    end = word = 0
    for byte in text:
        if byte != 0x20:
            lines[np.uint64(end)] = byte
            end += 1
            continue
        count = rest = counts[word]
        word += 1
        lines[end] = 0x09
        while rest:
            rest //= 10
            end += 1
        at = end
        while count:
            lines[at] = 0x30 + count % 10
            count //= 10
            at -= 1
        lines[end + 1] = 0x0A
        end += 2
    return end


@kernel(_nrt=False)
def _home_slot(head: int, tail: int, seed: int, size: int) -> int:
    """The top bits of the hash, so that a word keeps its place in proportion whatever the table's size."""
    mixed = folded_product(head ^ _MIX, tail ^ _MIX_AGAIN) * seed
    return (mixed >> (64 - trailing_zeros(size))) & (size - 1)


@kernel(_nrt=False)
def _long_hash(text: np.ndarray, first: int, length: int) -> int:
    mixed = length
    last = first + length - 16
    for at in range(first, last + 16, 16):
        pair = min(at, last)
        mixed = folded_product(load(text, pair) ^ _MIX, load(text, pair + 8) ^ _MIX_AGAIN) + mixed * _SPREAD
    return mixed


@kernel(_nrt=False)
def _same(text: np.ndarray, first: int, length: int, heap: np.ndarray, offset: int) -> bool:
    if load(heap, offset - 8) != length:
        return False
    differences = load(text, first + length - 8) ^ load(heap, offset + length - 8)
    at = 0
    while at < length - 8 and not differences:
        differences = load(text, first + at) ^ load(heap, offset + at)
        at += 8
    return differences == 0


@kernel(_nrt=False)
def _copy(source: np.ndarray, first: int, length: int, target: np.ndarray, offset: int) -> None:
    """Copies `length` bytes, which must be eight or more."""
    at = 0
    while at < length:
        step = min(at, length - 8)
        store(target, offset + step, load(source, first + step))
        at += 8
