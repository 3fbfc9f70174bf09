"""A table of word counts: it owns the arrays that the kernels work on, and keeps them large enough."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hws.filters.words import slots
from hws.filters.words.splitting import MOST_WORDS, PADDING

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
        self.slots = np.zeros(slots.SLOT * size, np.int64)
        self.words = 0
        self.heap = np.empty(0, np.uint8)
        self.heap_used = 0

    @property
    def size(self) -> int:
        return len(self.slots) // slots.SLOT

    @property
    def bytes_needed(self) -> int:
        """The memory that the words take, with the table as full as it gets."""
        return int(self.words / _MAX_LOAD) * slots.SLOT * self.slots.itemsize + self.heap_used

    def add(self, text: np.ndarray, weights: np.ndarray = _EACH_ONCE) -> None:
        """Counts each word of the UTF-8 text once, or as often as its weight says."""
        text = np.concatenate((text, _SPACES), dtype=np.uint8, casting="no")
        # A long word takes at most half as much again in the heap. Pages that stay untouched cost nothing.
        if len(self.heap) < (needed := self.heap_used + 2 * len(text)):
            heap, self.heap = self.heap, np.empty(2 * needed, np.uint8)
            self.heap[: self.heap_used] = heap[: self.heap_used]
        scratch = np.empty(slots.SCRATCH, np.int64)
        start = 0
        while True:
            capacity = int(self.size * _MAX_LOAD)
            start, seen, room, self.heap_used = slots.add_words(
                self.slots,
                self.seed,
                capacity - self.words,
                self.heap,
                self.heap_used,
                text,
                start,
                weights,
                scratch,
            )
            self.words = capacity - room
            if start < 0:
                return
            weights = weights[seen:]
            smaller, self.slots = self.slots, np.zeros(2 * len(self.slots), np.int64)
            slots.move_words(smaller, self.seed, self.slots)

    def shards(self, count: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each shard that has words: its number, its words as text, and their counts, valid until the next.

        `count` is a power of two, and no more than the table's size.
        """
        text = np.empty((slots.LONGEST_INLINE + 1) * self.words + self.heap_used, np.uint8)
        counts = np.empty(self.words, np.int64)
        width = self.size // count
        for shard in range(count):
            low = shard * width
            length, words = slots.list_words(self.slots, self.seed, self.heap, low, low + width, text, counts)
            if words:
                yield shard, text[:length], counts[:words]

    def lines(self) -> str:
        """`word<TAB>count` for each word, with newlines between."""
        for _, text, counts in self.shards(1):
            lines = np.empty(len(text) + _TAB_DIGITS_NEWLINE * len(counts), np.uint8)
            return str(lines[: slots.format_lines(text, counts, lines) - 1].data, "utf-8")
        return ""

    def clear(self) -> None:
        self.slots.fill(0)
        self.words = self.heap_used = 0
