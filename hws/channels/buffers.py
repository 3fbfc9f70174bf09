"""Buffers for large frames, used again once nothing refers to them.

The allocator gives such blocks back to the system, and faulting new pages in costs more than filling them.
"""

from hws.channels import frames
from hws.channels.frames import Pieces

_SMALLEST, _LARGEST = 128 << 10, 16 << 20
_MOST_KEPT_BYTES = 48 << 20


class Buffers:
    def __init__(self) -> None:
        self.blocks: list[bytearray] = []

    def take(self, size: int) -> memoryview:
        """Its bytes are arbitrary. Every view of it, and every array on one, keeps it from being used again."""
        if not _SMALLEST <= size <= _LARGEST:
            return memoryview(bytearray(size))
        found = next(
            (block for block in self.blocks if size <= len(block) <= size + size // 4 and _is_free(block)), None
        )
        if found is None:
            found = bytearray(size + size // 16)
            self.blocks.append(found)
            while sum(map(len, self.blocks)) > _MOST_KEPT_BYTES:
                del self.blocks[0]
        return memoryview(found)[:size]

    def join(self, pieces: Pieces, size: int) -> memoryview:
        if not _SMALLEST <= size <= _LARGEST:
            return memoryview(frames.join(pieces))
        buffer = self.take(size)
        frames.copy_into(buffer, 0, pieces)
        return buffer


def _is_free(block: bytearray) -> bool:
    """A bytearray refuses to change its size while there is any view of it. One byte does not move it."""
    try:
        block.append(block.pop())
    except BufferError:
        return False
    return True
