"""Finds the words of UTF-8 text exactly where `str.split()` does, 64 bytes at a time."""

from __future__ import annotations

import numpy as np

from hws.filters.compiling import kernel
from hws.filters.words.instructions import WINDOW, bytes_between, count_ones, load, trailing_zeros

#: Kernels read whole windows, so a text must end with this many spaces.
PADDING = 2 * WINDOW
#: `find_edges` gives at most this many words: enough to hide the wait for memory, and few enough to cache.
MOST_WORDS = 256

_ASCII_SPACES = (0x09, 0x0D, 0x1C, 0x20)
_FIRST_BYTES_OF_WIDE_SPACES = (0xC2, 0xC2, 0xE1, 0xE3)
_UNROLLED = 8


@kernel(_nrt=False)
def find_edges(text: np.ndarray, start: int, edges: np.ndarray) -> int:
    """Fills `edges` with the start and end of each next word, and returns how many words: 0 at the end."""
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
