"""Frees the garbage of compiled code: it copies what is live to new memory, and lets the old memory go.

The kinds say which words are addresses and references, so nothing is guessed. Between records it may move all that the
attributes lead to. Within a loop it moves only what is newer than the loop, since the code around the loop holds
addresses that it cannot be told of. The entries of a container can always move, as only its header points to them.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from hws.translator import kinds, memory, routines
from hws.translator.decoding import Decoder, parts_of
from hws.translator.kinds import Kind
from hws.translator.memory import Memory, address_of, gather, scatter
from hws.translator.routines import ROW_BITS

#: Values of these families have words that point or refer to something.
POINTING = (*kinds.TEXTS, *kinds.CONTAINERS, "object", "array", "void", "row")

_ENTRIES, _COUNT, _CAPACITY, _ORIGIN, _INDEX, _MASK = (
    getattr(routines, name) // 8 for name in ("ENTRIES", "COUNT", "CAPACITY", "ORIGIN", "INDEX", "MASK")
)


def collect(heap: Memory, roots: Iterable[tuple[Kind, np.ndarray]], first_number: int | None = None) -> None:
    """Each root is a kind and its columns of words, which are changed in place.

    Within a loop, `first_number` is that of the first thing that `heap` has held since the loop began.
    """
    is_whole, passing = first_number is None, len(heap.passing)
    spared = set(heap.passing) if is_whole else ()
    doomed = [it for it in (*heap.sources, *heap.arrays) if it >= (first_number or 0) and it not in spared]
    mover = _Mover(heap, doomed)
    for kind, words in roots:
        mover.move(kind, words)
    mover.finish()
    heap.free(doomed)
    moved = heap.settle(passing, stays=True)
    heap.passing = [number for number in heap.passing if number in heap.sources or number in heap.arrays]
    if is_whole:
        heap.lasting_bytes = heap.live_bytes = moved
    heap.context[memory.ALLOWANCE] = memory.SLACK_BYTES + moved


class _Mover:
    def __init__(self, heap: Memory, doomed: list[int]) -> None:
        self.heap = heap
        self.doomed = np.array(doomed, np.int64)
        spans = sorted(_span(heap.arrays[number]) for number in doomed if number in heap.arrays)
        self.starts, ends = np.array([(0, 0), *spans], np.int64).T
        self.ends = np.maximum.accumulate(ends)  # Columns of one batch may overlap.
        #: The new address of each header, and the new reference for each old one, so that one object stays one.
        self.headers: dict[int, int] = {}
        self.references: dict[int, int] = {}
        #: Containers whose entries are still to be moved.
        self.waiting: list[tuple[Kind, np.ndarray]] = []

    def _is_doomed(self, addresses: np.ndarray) -> np.ndarray:
        return addresses < self.ends[np.searchsorted(self.starts, addresses, "right") - 1]

    def _copy(self, addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Gives the new address of each piece."""
        return self.heap.keep(gather(addresses, sizes)) + sizes.cumsum() - sizes

    def move(self, kind: Kind, words: np.ndarray, where: np.ndarray | slice = slice(None)) -> None:
        """`where` selects the values that are of this kind."""
        if not kind.has(*POINTING) or not words[0, where].size:
            return
        if kind.family in kinds.TEXTS:
            words[0, where] = self._texts(words[0, where], words[1, where])
        elif kind.family in kinds.CONTAINERS:
            words[0, where] = self._containers(kind, words[0, where])
        elif kind.family in POINTING and not kind.is_inline:
            words[0, where] = self._objects(words[0, where])
        for item, inner in parts_of(kind, words):
            if kind.family != "union":
                self.move(item, inner, where)
            elif item.has(*POINTING):
                self.move(item, inner, np.arange(words.shape[1])[where][words[0, where] == item.tag])

    def _texts(self, addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        moving, addresses = self._is_doomed(addresses), addresses.copy()
        starts, which = np.unique(addresses[moving], return_inverse=True)
        np.maximum.at(longest := np.zeros(len(starts), np.int64), which, sizes[moving])
        addresses[moving] = self._copy(starts, longest)[which]
        return addresses

    def _objects(self, references: np.ndarray) -> np.ndarray:
        """Each is taken out of its source, which may be a whole column."""
        if not references.any():
            return references
        moving, references = np.isin(references >> ROW_BITS, self.doomed), references.copy()
        old = references[moving].tolist()
        if new := [reference for reference in dict.fromkeys(old) if reference not in self.references]:
            objects = Decoder(self.heap).objects(np.array(new))
            objects = memory.Results(it.copy() if isinstance(it, np.void) else it for it in objects)
            self.references.update(zip(new, self.heap.refer_to(objects).tolist(), strict=True))
        references[moving] = list(map(self.references.__getitem__, old))
        return references

    def _containers(self, kind: Kind, addresses: np.ndarray) -> list[int]:
        listed = addresses.tolist()
        if old := [address for address in dict.fromkeys(listed) if address not in self.headers]:
            moving = self._is_doomed(new := np.array(old))
            new[moving] = self._copy(new[moving], np.full(moving.sum(), 8 * routines.HEADER_WORDS))
            self.headers.update(zip(old, new.tolist(), strict=True))
            self.waiting.append((kind, new))
        return list(map(self.headers.__getitem__, listed))

    def finish(self) -> None:
        while self.waiting:
            self._entries(*self.waiting.pop())

    def _entries(self, kind: Kind, addresses: np.ndarray) -> None:
        """A table keeps its deleted entries, since its index and a loop over it go by their places."""
        header_sizes = np.full(len(addresses), 8 * routines.HEADER_WORDS)
        headers = gather(addresses, header_sizes).view(np.int64).reshape(len(addresses), -1)
        (key_kind, item_kind), width = kind.contents.compiled, kind.contents.entry_words(kind.contents.compiled)
        counts, has_index = headers[:, _COUNT], headers[:, _INDEX] != 0
        data = gather(headers[:, _ENTRIES], sizes := 8 * width * counts)
        # Each keeps room to grow. Growing at once would make as much garbage as calls for the next collection.
        headers[:, _CAPACITY] = np.minimum(headers[:, _CAPACITY], 2 * counts + 8)
        rooms = 8 * width * headers[:, _CAPACITY]
        headers[:, _ENTRIES] = self.heap.keep(np.empty(int(rooms.sum()), np.uint8)) + rooms.cumsum() - rooms
        headers[:, _ORIGIN] = self._objects(headers[:, _ORIGIN])
        index_sizes = 8 * (headers[has_index, _MASK] + 1)
        headers[has_index, _INDEX] = self._copy(headers[has_index, _INDEX], index_sizes)
        scatter(addresses, header_sizes, headers)
        words = data.view(np.int64).reshape(int(counts.sum()), width).T
        if kind.family == "list":
            self.move(item_kind, words)
        elif key_kind.has(*POINTING) or item_kind.has(*POINTING):
            in_use, first_of_item = np.flatnonzero(words[0]), 1 + len(key_kind.paths)
            self.move(key_kind, words[1:first_of_item], in_use)
            self.move(item_kind, words[first_of_item:], in_use)
        scatter(headers[:, _ENTRIES], sizes, data)


def _span(array: np.ndarray) -> tuple[int, int]:
    return address_of(array), address_of(array) + array.nbytes
