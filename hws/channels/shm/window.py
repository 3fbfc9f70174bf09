"""The window that a node's ranks share. A producer copies a frame into a slot of its own part, and the one
consumer uses it in place for as long as it keeps any view of it.

A slot's first byte says that it is leased. `Sync` is a memory fence, and stands on both sides of each hand-over:
after writing and before the descriptor leaves, after it comes and before reading; then after the last use and
before clearing the byte, after seeing it clear and before writing again.
"""

from __future__ import annotations

import os
import weakref
from collections import deque
from typing import Any

from mpi4py import MPI

from hws.channels.buffers import ALIGNMENT, Slots, anchor_type
from hws.channels.frames import Pieces, copy_into

_SMALLEST_PART = 64 << 10
_PAGE = 4096


def free_bytes() -> int | None:
    """The room where MPI keeps windows, or None on a system that has no /dev/shm."""
    try:
        status = os.statvfs("/dev/shm")
    except OSError:
        return None
    return status.f_bavail * status.f_frsize


def part_size(wanted: int, ranks: int) -> int:
    """MPI grants a window larger than /dev/shm and crashes when it is touched, and it needs room there itself."""
    free = free_bytes()
    size = wanted if free is None else min(wanted, free // (4 * ranks))
    return size - size % _PAGE if size >= min(wanted, _SMALLEST_PART) else 0


class Window:
    def __init__(self, node: MPI.Intracomm, size: int) -> None:
        self.window = MPI.Win.Allocate_shared(size, comm=node)
        self.parts: list[Any] = [self.window.Shared_query(rank)[0] for rank in range(node.size)]
        self.own = own = memoryview(self.parts[node.rank])
        self.touched = 0
        self.headroom = node.size * size
        self.window.Lock_all(MPI.MODE_NOCHECK)
        self.slots = Slots(size, lambda offset: not own[offset])
        self.leases: dict[int, tuple[Any, int, int]] = {}
        #: Filled by weak references, which may fire at any time and in any thread.
        self.expired: deque[Any] = deque()

    def put(self, pieces: Pieces, size: int) -> int | None:
        """Copies a frame into a slot, and returns its offset; or None if there is no room."""
        offset = self.slots.take(ALIGNMENT + size)
        if offset is None:
            return None
        start = offset + ALIGNMENT
        if start + size > self.touched:
            # Pages are only taken when touched, and others may have filled /dev/shm since the start.
            if (free := free_bytes()) is not None and free < self.headroom:
                self.slots.used = [slot for slot in self.slots.used if slot[0] != offset]
                return None
            self.touched = start + size
        self.window.Sync()
        self.own[offset] = 1
        copy_into(self.own, start, pieces)
        self.window.Sync()
        return offset

    def lease(self, owner: int, offset: int, size: int) -> memoryview:
        """The frame in another rank's slot. Every view made from it keeps `anchor`, and so the lease, alive."""
        self.window.Sync()
        anchor = anchor_type(size.bit_length()).from_address(self.parts[owner].address + offset + ALIGNMENT)
        watcher = weakref.ref(anchor, self.expired.append)
        self.leases[id(watcher)] = (watcher, owner, offset)
        return memoryview(anchor).cast("B")[:size]

    def release_expired(self) -> None:
        for _ in range(len(self.expired)):
            _, owner, offset = self.leases.pop(id(self.expired.popleft()))
            self.window.Sync()
            self.parts[owner][offset] = 0

    def close(self) -> None:
        """It stays mapped, since records may still lie in it."""
        self.window.Unlock_all()

    def is_in_use(self) -> bool:
        return any(watcher() is not None for watcher, _, _ in self.leases.values())

    def free(self) -> None:
        """Collective, once it is in use on no rank."""
        self.own.release()
        self.window.Free()
