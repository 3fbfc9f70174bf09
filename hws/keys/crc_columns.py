"""`zlib.crc32` of every string in a column at once.

A CRC is linear: that of a string is the CRC of as many zeros, XOR one term for each byte, which depends only on the
byte and on its distance from the end. So strings are read from their ends, eight bytes at a time, and each pair of
bytes is looked up in a table for its distance.
"""

import functools
from zlib import crc32

import numpy as np

#: Past this length, a call of zlib for each string is quicker.
_LONGEST = 64
#: Rows at a time, so that the temporary arrays stay in the processor's cache.
_ROWS = 1 << 14
#: By how many of a word's bytes belong to the string: those are its last ones.
_MASKS = np.array([(1 << 64) - (1 << 8 * (8 - count)) for count in range(9)], np.uint64)
_OF_ZEROS = np.array([crc32(bytes(length)) for length in range(_LONGEST + 1)], np.uint32)


def of_ranges(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The CRC of `data[start:end]` for each pair. The ranges must be in ascending order."""
    found = np.empty(len(starts), np.uint32)
    for first in range(0, len(starts), _ROWS):
        rows = slice(first, first + _ROWS)
        found[rows] = _of_some(data, starts[rows].astype(np.intp), ends[rows].astype(np.intp))
    return found


def _of_some(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    is_long = ends - starts > _LONGEST
    lengths = np.where(is_long, 0, ends - starts)
    found = _OF_ZEROS[lengths]
    if longest := int(lengths.max()):
        # With zeros in front, a word may begin before the first string.
        padded = np.concatenate([np.zeros(_LONGEST + 8, np.uint8), data[starts[0] : ends[-1]]])
        words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        last_words = ends - starts[0] + _LONGEST
        for distance in range(0, longest, 8):
            masked = words[last_words - distance] & _MASKS[np.clip(lengths - distance, 0, 8)]
            pairs = masked.astype("<u8", copy=False).view("<u2").reshape(-1, 4)
            for pair in range(min(4, (longest - distance + 1) // 2)):
                found ^= _terms(distance + 2 * pair).take(pairs[:, 3 - pair])
    if is_long.any():
        view = data.data
        ranges = zip(starts[is_long].tolist(), ends[is_long].tolist(), strict=True)
        found[is_long] = [crc32(view[start:end]) for start, end in ranges]
    return found


@functools.cache
def _terms(distance: int) -> np.ndarray:
    """For each little-endian pair of bytes that has this many bytes after it."""
    later, earlier = (
        np.array([crc32(bytes([byte]) + bytes(after)) ^ crc32(bytes(after + 1)) for byte in range(256)], np.uint32)
        for after in (distance, distance + 1)
    )
    return (later[:, None] ^ earlier).ravel()
