"""Buffers for large frames, from one block of huge pages that is used again and again.

The allocator would give each back to the system, and small pages are slow to fault in and for MPI to pin.
"""

import ctypes
import mmap
import weakref
from contextlib import suppress
from typing import Any

from hws.channels import frames
from hws.channels.frames import Pieces
from hws.channels.slots import Slots, anchor_at

_SMALLEST = 128 << 10
_BLOCK_BYTES = 64 << 20


class Buffers:
    def __init__(self) -> None:
        self.anchors: dict[int, Any] = {}
        self.slots = Slots(_BLOCK_BYTES, lambda offset: self.anchors[offset]() is None)
        self.block: Any = None

    def take(self, size: int) -> memoryview:
        """Its bytes are arbitrary. Every view of it, and every array on one, keeps it from being used again."""
        offset = self.slots.take(size) if size >= _SMALLEST else None
        if offset is None:
            return memoryview(bytearray(size))
        if self.block is None:
            self.block = _new_block()
        anchor = anchor_at(ctypes.addressof(self.block) + offset, size)
        anchor.block = self.block  # A consumer may keep its view for longer than the job lasts.
        self.anchors[offset] = weakref.ref(anchor)
        if len(self.anchors) > 1000:
            self.anchors = {start: self.anchors[start] for start, _ in self.slots.used}
        return memoryview(anchor).cast("B")[:size]

    def join(self, pieces: Pieces, size: int) -> memoryview:
        if not _SMALLEST <= size <= _BLOCK_BYTES:
            return memoryview(frames.join(pieces))
        buffer = self.take(size)
        frames.copy_into(buffer, 0, pieces)
        return buffer


def _new_block() -> Any:
    block = mmap.mmap(-1, _BLOCK_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # The system has no huge pages.
        block.madvise(mmap.MADV_HUGEPAGE)
    return ctypes.c_char.from_buffer(block)
