"""Sorts rows by their keys' bytes, and finds the range that each falls in.

Numbers compare far faster than bytes do, so the first eight bytes in which the keys differ decide wherever they can.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: By a count of bytes, the mask that keeps so many at the front of a number.
_FRONT_MASKS = np.array([(1 << 64) - (1 << 64 - 8 * count) for count in range(9)], np.uint64)


def sorting_order(keys: pa.Array) -> np.ndarray:
    """The positions of the keys, least first. Equal keys keep their order."""
    if len(keys) < 2:
        return np.arange(len(keys))
    # Sorting numbers is faster than finding their order, so each carries its position in its last bits.
    bits = np.uint64(len(keys).bit_length())
    packed = _fronts(keys) >> bits << bits | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    fronts = packed >> bits
    order = (packed - (fronts << bits)).view(np.int64)
    same = fronts[1:] == fronts[:-1]
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        order[tied] = order[tied][pc.sort_indices(keys.take(order[tied])).to_numpy()]
    return order


def ranges_of(bounds_and_keys: pa.Array, bound_count: int, spreads_ties: bool) -> np.ndarray:
    """For each key, how many of the sorted bounds it follows.

    A key that equals some bounds may lie in any range that they touch. With `spreads_ties` its rows are dealt to
    those in turn, which is what spreads a hot key.
    """
    bounds, keys = bounds_and_keys[:bound_count], bounds_and_keys[bound_count:]
    if not (len(keys) and len(bounds)):
        return np.zeros(len(keys), np.int64)
    fronts = _fronts(bounds_and_keys)
    bound_fronts, key_fronts = fronts[: len(bounds)], fronts[len(bounds) :]
    ranges = np.searchsorted(bound_fronts, key_fronts)
    tied = np.flatnonzero(bound_fronts.take(ranges, mode="clip") == key_fronts)
    if len(tied):
        coded = pa.concat_arrays([bounds, keys.take(tied)]).dictionary_encode()
        ranks = np.argsort(sorting_order(coded.dictionary))[coded.indices.to_numpy()]
        first, last = (np.searchsorted(ranks[: len(bounds)], ranks[len(bounds) :], side) for side in ("left", "right"))
        # Rows that repeat with a period would otherwise all get the same turn.
        turns = tied.astype(np.uint32) * np.uint32(0x9E3779B1)
        ranges[tied] = first + (turns * (last - first + 1) >> 32) if spreads_ties else first
    return ranges


def _fronts(keys: pa.Array) -> np.ndarray:
    """Of each key, as a number: the eight bytes after those that all have in common."""
    least, greatest = pc.min_max(keys).as_py().values()
    pairs = enumerate(zip(least, greatest, strict=False))
    common = next((at for at, (one, other) in pairs if one != other), len(least))
    _, offset_buffer, data = keys.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(keys) + 1, 4 * keys.offset)
    padded = np.concatenate([np.frombuffer(data or b"", np.uint8), np.zeros(8, np.uint8)])
    from_each_byte = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))
    starts = offsets[:-1] + common
    return from_each_byte[starts].astype(np.uint64) & _FRONT_MASKS[np.minimum(offsets[1:] - starts, 8)]
