"""The memory that one instance's compiled code works in, and the collector of its garbage. Python owns all of it."""

from __future__ import annotations

import ctypes
import gc
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from hws import batches
from hws.translator import kinds, routines
from hws.translator.kinds import POINTING, Kind, parts_of
from hws.translator.machine import callable_routine
from hws.translator.nans import Nans
from hws.translator.routines import ROW_BITS

# The first words of the context, which is the block that every call of compiled code gets.
POSITION = 0  # The record at which the code returned.
PAUSE = 1  # Not 0 if the code is to return after this record.
IDENTITY = 2  # The serial number of the latest row or float, which counts down.
NUMBER = 3  # That of the next thing that `Memory` holds.
TAKEN = 4  # The bytes that have been taken so far, freed or not.
ALLOWANCE = 5  # The bytes that a loop may take before it has its garbage collected.
USUAL_DECIMALS = 6  # Not 0 if Python's decimal context leaves short decimals exact.
RESULTS = 7  # What the interpreter has given.
SCRATCH = RESULTS + routines.RESULTS_WORDS  # The heap of what lives until the records sent so far have left.
LASTING = SCRATCH + routines.HEAP_WORDS  # The heap of what attributes lead to.
CALLBACK = SCRATCH + routines.GROW // 8
FIXED_WORDS = LASTING + routines.HEAP_WORDS

_BLOCK_BYTES = 4 << 20
#: Garbage is collected when there may be this much of it, and as much as there is live data.
SLACK_BYTES = 32 << 20
#: What a small thing is counted as: about an exception with its traceback.
_OVERHEAD_BYTES = 1500
_SAMPLES, _MOST_SAMPLED_PARTS = 8, 1000
_MOST_RESULTS = 4096
_ENTRIES, _COUNT, _CAPACITY, _ORIGIN, _INDEX, _MASK = (
    getattr(routines, name) // 8 for name in ("ENTRIES", "COUNT", "CAPACITY", "ORIGIN", "INDEX", "MASK")
)


class Results(list[Any]):
    """A source whose objects may be of any classes."""


class _Lists(dict[int, Any]):
    """The sources that the code has taken an object from. An Arrow array is converted whole, which is far quicker."""

    def __init__(self, sources: dict[int, Any]) -> None:
        self.sources = sources

    def __missing__(self, number: int) -> Any:
        source = self.sources[number]
        return self.setdefault(number, batches.values(source) if hasattr(source, "null_count") else source)


class Memory:
    """All that it holds is numbered in order, so a loop can tell what is newer than itself.

    What a batch brings is passing: it is let go after the batch, unless an attribute may lead to it. All else stays
    until `collect` moves what is live elsewhere.
    """

    def __init__(self, context_words: int = FIXED_WORDS, callback: int = 0, nans: Nans | None = None) -> None:
        self.nans = nans or Nans()
        words = np.zeros(context_words, np.int64)
        #: The words of the attributes follow the fixed ones.
        self.context, self.state, self.address = words.data, words[FIXED_WORDS:], address_of(words)
        self.context[NUMBER], self.context[ALLOWANCE] = 1, SLACK_BYTES
        #: Lists and Arrow arrays, whose items words refer to. None has the number 0, so that 0 refers to nothing.
        self.sources: dict[int, Any] = {}
        #: All that words point into: the blocks of the heaps, and the columns and containers that came from Python.
        self.arrays: dict[int, np.ndarray] = {}
        self.passing: list[int] = []
        self.lists = _Lists(self.sources)
        self.context[RESULTS + routines.LISTS // 8] = id(self.lists)
        #: The number of the source that takes what the interpreter gives, and how many the next one will take.
        self._results, self._room_for_results = 0, 1
        #: All that is neither passing nor scratch, and how much of it was live when that was last known.
        self.lasting_bytes = self.live_bytes = 0
        self._scratch_blocks: list[int] = []
        self._block_in_use = {SCRATCH: 0, LASTING: 0}
        self._next_pause = 2 * _BLOCK_BYTES
        for heap in (SCRATCH, LASTING):
            self.context[heap + routines.GROW // 8] = callback

    def _add(self, table: dict[int, Any], thing: Any, size: int) -> int:
        number = self.context[NUMBER]
        table[number], self.context[NUMBER] = thing, number + 1
        self.context[TAKEN] += size
        self.context[PAUSE] |= self.context[TAKEN] > self._next_pause
        return number

    # The heaps.

    def grow(self, heap_address: int) -> None:
        """A heap that is full has put the size that it needs in place of its end."""
        heap = (heap_address - self.address) // 8
        needed = self.context[heap + routines.END // 8]
        block = np.empty(max(needed + needed // 2, _BLOCK_BYTES), np.uint8)
        self._use(heap, number := self._add(self.arrays, block, size := max(needed, _BLOCK_BYTES)))
        if heap == SCRATCH:
            self._scratch_blocks.append(number)
        else:
            self.lasting_bytes += size

    def _use(self, heap: int, number: int) -> None:
        block, self._block_in_use[heap] = self.arrays[number], number
        # The gap keeps a text that ends just before the block from being taken for one that can grow in it.
        self.context[heap], self.context[heap + 1] = address_of(block) + 8, address_of(block) + len(block)

    def clear_scratch(self) -> None:
        if self._scratch_blocks:
            self.free(self._scratch_blocks[1:])
            self._use(SCRATCH, self._scratch_blocks[0])

    def resume(self) -> None:
        """The code is about to run. It pauses once it has taken a little memory."""
        self.context[PAUSE], self._next_pause = 0, self.context[TAKEN] + _BLOCK_BYTES

    def free(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.sources.pop(number, None)
            self.arrays.pop(number, None)
            self.lists.pop(number, None)
        if self._results not in self.sources:
            self._end_results()
        self._scratch_blocks = [number for number in self._scratch_blocks if number in self.arrays]
        for heap, number in self._block_in_use.items():
            if number not in self.arrays:
                self.context[heap] = self.context[heap + 1] = 0

    # What comes from Python.

    def keep(self, array: np.ndarray) -> int:
        self.passing.append(self._add(self.arrays, array, array.nbytes + _OVERHEAD_BYTES))
        return address_of(array)

    def refer_to(self, source: Sequence[Any]) -> np.ndarray:
        self.passing.append(number := self._add(self.sources, source, _OVERHEAD_BYTES))
        return np.arange(len(source)) + (number << ROW_BITS)

    def objects(self, references: np.ndarray) -> list[Any]:
        found = [None] * len(references)
        order = np.argsort(numbers := references >> ROW_BITS, kind="stable")
        for where in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if found else ():
            number, rows = int(numbers[where[0]]), references[where] & (2**ROW_BITS - 1)
            is_arrow = hasattr(source := self.lists.get(number, self.sources[number]), "null_count")
            items = batches.values(source.take(rows)) if is_arrow else map(source.__getitem__, rows.tolist())
            for position, item in zip(where.tolist(), items, strict=True):
                found[position] = item
        return found

    def begin_results(self) -> None:
        """The size of what the interpreter gives is known only from samples, so a list of large objects is short."""
        if full := self.sources.get(self._results):
            self.context[TAKEN] += (size := _estimate_bytes(full))
            self._room_for_results = min(_BLOCK_BYTES * len(full) // size + 1, 2 * len(full), _MOST_RESULTS)
        self._results = self._add(self.sources, results := Results(), _OVERHEAD_BYTES)
        self.passing.append(self._results)
        first = self._results << ROW_BITS
        for number, word in enumerate((id(results), first, first + self._room_for_results, first), RESULTS):
            self.context[number] = word

    def _end_results(self) -> None:
        self._results = 0
        for offset in (routines.NEXT_RESULT, routines.END_OF_RESULTS, routines.END_OF_KEPT):
            self.context[RESULTS + offset // 8] = 0

    def new_identities(self, count: int) -> np.ndarray:
        self.context[IDENTITY] -= count
        return np.arange(self.context[IDENTITY], self.context[IDENTITY] + count)

    def settle(self, first: int, *, stays: bool) -> int:
        """Ends the passing of those from this place in `passing` on. Gives the bytes that stay."""
        numbers, self.passing[first:] = self.passing[first:], []
        if not stays:
            self.free(numbers)
            return 0
        self._end_results()
        tables = self.sources, self.lists, self.arrays
        held = [table[number] for table in tables for number in numbers if number in table]
        size = sum(map(_estimate_bytes, held)) + _OVERHEAD_BYTES * len(held)
        self.lasting_bytes += size
        return size

    def has_much_garbage(self) -> bool:
        return self.lasting_bytes > 2 * self.live_bytes + SLACK_BYTES

    def collect(self, roots: Iterable[tuple[Kind, np.ndarray]], first_number: int = 0) -> None:
        """Copies what is live to new memory, and lets the old go. The roots' columns of words are changed in place.

        Between records it may move all that the attributes lead to. Within a loop it moves only what has the loop's
        `first_number` or a later one, since the code around the loop holds addresses that it cannot be told of.
        """
        passing, spared = len(self.passing), set(() if first_number else self.passing)
        doomed = [it for it in (*self.sources, *self.arrays) if it >= first_number and it not in spared]
        mover = _Mover(self, doomed)
        for kind, words in roots:
            mover.move(kind, words)
        while mover.waiting:
            mover.move_entries(*mover.waiting.pop())
        self.free(doomed)
        moved = self.settle(passing, stays=True)
        self.passing = [number for number in self.passing if number in self.sources or number in self.arrays]
        if not first_number:
            self.lasting_bytes = self.live_bytes = moved
        self.context[ALLOWANCE] = SLACK_BYTES + moved


class _Mover:
    """The kinds say which words are addresses and references, so nothing is guessed."""

    def __init__(self, heap: Memory, doomed: list[int]) -> None:
        self.heap = heap
        self.doomed = np.array(doomed, np.int64)
        arrays = [heap.arrays[number] for number in doomed if number in heap.arrays]
        spans = sorted((address_of(array), address_of(array) + array.nbytes) for array in arrays)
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
            objects = self.heap.objects(np.array(new))
            objects = Results(it.copy() if isinstance(it, np.void) else it for it in objects)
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

    def move_entries(self, kind: Kind, addresses: np.ndarray) -> None:
        """Only headers point to these. A table keeps its deleted ones, since its index and loops go by their places."""
        headers, (key_kind, item_kind, entry_size) = read_headers(addresses), kind.contents.compiled
        counts, has_index = headers[:, _COUNT], headers[:, _INDEX] != 0
        data = gather(headers[:, _ENTRIES], sizes := entry_size * counts)
        # Each keeps room to grow. Growing at once would make as much garbage as calls for the next collection.
        headers[:, _CAPACITY] = np.minimum(headers[:, _CAPACITY], 2 * counts + 8)
        rooms = entry_size * headers[:, _CAPACITY]
        headers[:, _ENTRIES] = self.heap.keep(np.empty(int(rooms.sum()), np.uint8)) + rooms.cumsum() - rooms
        headers[:, _ORIGIN] = self._objects(headers[:, _ORIGIN])
        index_sizes = 8 * (headers[has_index, _MASK] + 1)
        headers[has_index, _INDEX] = self._copy(headers[has_index, _INDEX], index_sizes)
        _scatter(addresses, np.full(len(addresses), headers.strides[0]), headers)
        words = data.view(np.int64).reshape(int(counts.sum()), entry_size // 8).T
        if kind.family == "list":
            self.move(item_kind, words)
        elif key_kind.has(*POINTING) or item_kind.has(*POINTING):
            in_use, first_of_item = np.flatnonzero(words[0]), 1 + len(key_kind.paths)
            self.move(key_kind, words[1:first_of_item], in_use)
            self.move(item_kind, words[first_of_item:], in_use)
        _scatter(headers[:, _ENTRIES], sizes, data)


def _estimate_bytes(source: Any) -> int:
    if not isinstance(source, list | tuple):
        return int(source.nbytes)
    if not source:
        return 0
    cls = None if type(source) is Results else type(source[0])
    if cls in (list, dict, set, frozenset, Counter, defaultdict):
        return 64 * len(source)  # Their items are counted where they are laid out.
    if cls is np.ndarray:
        return sum(array.nbytes + _OVERHEAD_BYTES for array in source)
    samples = source[:: len(source) // _SAMPLES + 1]
    parts = (part for sample in samples for part in itertools.islice(objects_within([sample]), _MOST_SAMPLED_PARTS))
    sizes = (part.nbytes if isinstance(part, np.ndarray) else sys.getsizeof(part) for part in parts)
    return sum(sizes) * len(source) // len(samples) + 8 * len(source)


def objects_within(roots: Iterable[Any]) -> Iterator[Any]:
    """These objects, and the data that they lead to."""
    waiting, seen = list(roots), set()
    while waiting:
        if id(found := waiting.pop()) not in seen and not isinstance(found, type | ModuleType | FunctionType):
            seen.add(id(found))
            yield found
            waiting += gc.get_referents(found)


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def words_at(address: int, count: int) -> Any:
    return (ctypes.c_int64 * count).from_address(address)


def gather(addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The bytes of these pieces of memory, one after the other."""
    addresses, sizes = np.ascontiguousarray(addresses), np.ascontiguousarray(sizes)
    data = np.empty(int(sizes.sum()), np.uint8)
    callable_routine(routines.gather)(address_of(addresses), address_of(sizes), len(sizes), address_of(data))
    return data


def _scatter(addresses: np.ndarray, sizes: np.ndarray, data: np.ndarray) -> None:
    addresses, sizes = np.ascontiguousarray(addresses), np.ascontiguousarray(sizes)
    callable_routine(routines.scatter)(address_of(addresses), address_of(sizes), len(sizes), address_of(data))


def read_headers(addresses: np.ndarray) -> np.ndarray:
    sizes = np.full(len(addresses), 8 * routines.HEADER_WORDS)
    return gather(addresses, sizes).view(np.int64).reshape(len(addresses), -1)
