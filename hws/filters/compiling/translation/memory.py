"""The memory that one instance's compiled code works in. Python owns all of it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from hws.filters.compiling.translation import routines
from hws.filters.compiling.translation.machine import callable_routine

# The first words of the context, which is the block that every call of compiled code gets.
POSITION = 0  # The record at which the code returned.
PAUSE = 1  # Not 0 if the code is to return after this record.
SCRATCH = 2  # The heap of what lives until the records sent so far have left.
LASTING = SCRATCH + routines.HEAP_WORDS  # The heap of what attributes lead to.
CALLBACK = SCRATCH + routines.GROW // 8
FIXED_WORDS = LASTING + routines.HEAP_WORDS

_BLOCK_BYTES = 4 << 20
#: A reference to a Python object is the number of its source, and then its place there in this many bits.
ROW_BITS = 32


class Memory:
    """Nothing in the lasting heap is freed. When it has grown too far, the state moves to a new `Memory`."""

    def __init__(self, context_words: int, callback: int) -> None:
        self.context = np.zeros(context_words, np.int64)
        self.address = address_of(self.context)
        #: Lists and Arrow arrays, whose items words refer to. The first is empty, so that 0 refers to nothing.
        self.sources: list[Any] = [()]
        #: Whatever else words point into.
        self.kept: list[Any] = []
        self.lasting_bytes = 0
        self._blocks: dict[int, list[np.ndarray]] = {SCRATCH: [], LASTING: []}
        for heap in self._blocks:
            self.context[heap + routines.GROW // 8] = callback

    def grow(self, heap_address: int) -> None:
        """A heap that is full has put the size that it needs in place of its end."""
        heap = (heap_address - self.address) // 8
        blocks, needed = self._blocks[heap], int(self.context[heap + routines.END // 8])
        self.context[PAUSE] |= bool(blocks)
        blocks.append(np.empty(max(needed + needed // 2, _BLOCK_BYTES), np.uint8))
        self.lasting_bytes += max(needed, _BLOCK_BYTES) * (heap == LASTING)
        self._use(heap, blocks[-1])

    def clear_scratch(self) -> None:
        if blocks := self._blocks[SCRATCH]:
            del blocks[1:]
            self._use(SCRATCH, blocks[0])

    def _use(self, heap: int, block: np.ndarray) -> None:
        # The gap keeps a text that ends just before the block from being taken for one that can grow in it.
        self.context[heap : heap + 2] = address_of(block) + 8, address_of(block) + len(block)

    def keep(self, array: np.ndarray) -> int:
        self.kept.append(array)
        return address_of(array)

    def refer_to(self, source: Sequence[Any]) -> np.ndarray:
        self.sources.append(source)
        return np.arange(len(source)) + ((len(self.sources) - 1) << ROW_BITS)

    def mark(self) -> tuple[int, int]:
        return len(self.sources), len(self.kept)

    def bytes_since(self, mark: tuple[int, int]) -> int:
        """About how much has been referred to or kept since then."""
        sources = sum(getattr(source, "nbytes", 64 * len(source)) for source in self.sources[mark[0] :])
        return sources + sum(array.nbytes + 200 for array in self.kept[mark[1] :])

    def forget_since(self, mark: tuple[int, int]) -> None:
        del self.sources[mark[0] :], self.kept[mark[1] :]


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


def flag_ascii(addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    flags = np.empty(len(sizes), np.int64)
    callable_routine(routines.flag_ascii)(address_of(addresses), address_of(sizes), len(sizes), address_of(flags))
    return flags
