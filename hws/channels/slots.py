"""Hands out ranges of a block of memory, and notices when the last view of one is gone."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

ALIGNMENT = 64
#: Consumers may keep what they got, and every slot in use is looked at for each new one.
_MOST_SLOTS = 96


class Slots:
    """Low addresses go first, since they are still in cache."""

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

    def give_back(self, offset: int) -> None:
        self.used = [slot for slot in self.used if slot[0] != offset]


def anchor_at(address: int, size: int) -> Any:
    """An object for at least these bytes. Every view made from it keeps it alive, which a weak reference can tell."""
    return _anchor_type(size.bit_length()).from_address(address)


@functools.cache
def _anchor_type(bits: int) -> Any:
    return ctypes.c_ubyte * (1 << bits)
