"""A hash table from integers to the rows that have them, for the lookups of a join.

A slot is two int64: the key, and its row plus one, which is 0 in an empty slot.
"""

from __future__ import annotations

import numpy as np

from hws.filters.compiling import kernel
from hws.filters.words.instructions import folded_product, load, prefetch, store

_SLOTS_FOR_EACH_KEY = 3
_MIX = 0x5851F42D4CFF7F2D
#: A key's slot is asked for this many keys early, so that the cache misses overlap.
_LOOK_AHEAD = 16


class IntegerIndex:
    def __init__(self, keys: np.ndarray, rows: np.ndarray) -> None:
        """The keys are int64, and all differ."""
        self._slots = np.zeros(2 * (1 + _SLOTS_FOR_EACH_KEY * len(keys)), np.int64)
        _insert(self._slots, np.array(keys), np.array(rows))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, or -1."""
        found = np.array(keys, np.int64)
        _replace_by_rows(self._slots, found)
        return found


@kernel(_nrt=False)
def _insert(slots: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> None:
    for number in range(len(keys)):
        at = _slot_of(slots, keys[number])
        store(slots, at, keys[number])
        store(slots, at + 1, rows[number] + 1)


@kernel(_nrt=False)
def _replace_by_rows(slots: np.ndarray, keys: np.ndarray) -> None:
    for number in range(len(keys)):
        prefetch(slots, _home_slot(slots, load(keys, min(number + _LOOK_AHEAD, len(keys) - 1))))
        store(keys, number, load(slots, _slot_of(slots, load(keys, number)) + 1) - 1)


@kernel(_nrt=False)
def _slot_of(slots: np.ndarray, key: int) -> int:
    """The one that has the key, or the empty one where it belongs."""
    at = _home_slot(slots, key)
    while load(slots, at + 1) != 0 and load(slots, at) != key:
        at = at + 2 if at + 2 < len(slots) else 0
    return at


@kernel(_nrt=False)
def _home_slot(slots: np.ndarray, key: int) -> int:
    mixed = folded_product(folded_product(key, _MIX), _MIX)
    return 2 * (((mixed >> 32) & 0x7FFFFFFF) * (len(slots) // 2) >> 31)
