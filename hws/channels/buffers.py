"""Memory for large frames, which is used again once the last view of it is gone.

The allocator would give each buffer back to the system, and small pages are slow to fault in and for MPI to pin.
"""

import ctypes
import functools
import mmap
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hws.channels.frames import copy_into

ALIGNMENT = 64
#: Consumers may keep what they got, and every slot in use is looked at for each new one.
_MOST_SLOTS = 96
_SMALLEST = 128 << 10
_BLOCK_BYTES = 64 << 20


class Slots:
    """Hands out ranges of a block. Low addresses go first, since they are still in cache."""

    def __init__(self, size: int, is_released: Callable[[int], bool]) -> None:
        self.size = size
        self.is_released = is_released
        self.used: list[tuple[int, int]] = []

    def take(self, size: int) -> int | None:
        """The offset of a free range, or None."""
        self.used = [slot for slot in self.used if not self.is_released(slot[0])]
        if len(self.used) >= _MOST_SLOTS:
            return None
        size += -size % ALIGNMENT
        offset = 0
        for index, (start, end) in enumerate([*self.used, (self.size, self.size)]):
            if start - offset >= size:
                self.used.insert(index, (offset, offset + size))
                return offset
            offset = end
        return None


@functools.cache
def anchor_type(bits: int) -> Any:
    """For a range of up to 2**bits bytes. Every view made from an anchor keeps it alive, as a weak reference tells."""
    return ctypes.c_ubyte * (1 << bits)


class Buffers:
    """Of one block of huge pages."""

    def __init__(self) -> None:
        anchors: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.anchors, self.slots = anchors, Slots(_BLOCK_BYTES, lambda offset: offset not in anchors)

    @functools.cached_property
    def block(self) -> Any:
        block = mmap.mmap(-1, _BLOCK_BYTES, mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # The system has no huge pages.
            block.madvise(mmap.MADV_HUGEPAGE)
        return ctypes.c_char.from_buffer(block)

    def take(self, size: int) -> memoryview:
        """Its bytes are arbitrary. Every view of it, and every array on one, keeps it from being used again."""
        offset = self.slots.take(size) if size >= _SMALLEST else None
        if offset is None:
            return memoryview(bytearray(size))
        address = ctypes.addressof(self.block) + offset
        anchor = self.anchors[offset] = anchor_type(size.bit_length()).from_address(address)
        anchor.block = self.block  # A consumer may keep its view for longer than the job lasts.
        return memoryview(anchor).cast("B")[:size]

    def join(self, pieces: Sequence[Any], size: int) -> memoryview:
        if not _SMALLEST <= size <= _BLOCK_BYTES:
            return memoryview(bytearray().join(pieces))
        buffer = self.take(size)
        copy_into(buffer, 0, pieces)
        return buffer
