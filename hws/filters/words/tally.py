"""Sums integers by string in the word table, whose lookups overlap their cache misses as a dict's cannot.

The table splits text at spaces, so within a key their bytes are swapped for ones that UTF-8 never uses.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hws.filters.words.table import WordTable

_SEPARATOR = "\x1f"
#: The other spaces of ASCII, and the first bytes of those beyond it.
_SPLITTING = b"\t\n\v\f\r\x1c\x1d\x1e \xc2\xe1\xe2\xe3"
_NEVER_IN_UTF8 = bytes([0xC0, 0xC1, *range(0xF5, 0x100)])
_HIDE = bytes.maketrans(_SPLITTING, _NEVER_IN_UTF8)
_REVEAL = bytes.maketrans(_NEVER_IN_UTF8 + b" ", _SPLITTING + _SEPARATOR.encode())

_SEED = 0x6A09E667F3BCC909
_SHARDS = 256
#: Sums are int64, so the product of these two limits must fit in one.
_LARGEST_VALUE = 2**31
_MOST_VALUES = 2**32 - 1


class StringSums:
    """A sum for each string, for the `combine` encoder."""

    def __init__(self) -> None:
        self.table = WordTable(_SEED)
        self.added = 0

    def is_full(self, memory: int) -> bool:
        return self.table.bytes_needed > memory or self.added > _MOST_VALUES // 2

    def add(self, keys: list[str], values: list[int]) -> list[tuple[str, int]]:
        """Adds each value to its key's sum, and returns the pairs that the table cannot hold."""
        if not keys:
            return []
        text = _SEPARATOR.join(keys).encode("utf-8", "surrogatepass").translate(_HIDE)
        # Values are often all 1, and then only one needs converting.
        distinct = values[:1] if values.count(values[0]) == len(values) else values
        has_plain_keys = all(keys) and text.count(_SEPARATOR.encode()) == len(keys) - 1
        if not has_plain_keys or max(max(distinct), -min(distinct)) > _LARGEST_VALUE:
            pairs = list(zip(keys, values, strict=True))
            fitting = list(filter(_fits, pairs))
            self.add([key for key, _ in fitting], [value for _, value in fitting])
            return [pair for pair in pairs if not _fits(pair)]
        self.table.add(np.frombuffer(text, np.uint8), np.full(len(keys), distinct, np.int64))
        self.added += len(keys)
        return []

    def take(self) -> Iterator[tuple[str, int]]:
        """The totals, which it then forgets."""
        table, self.table, self.added = self.table, WordTable(_SEED), 0
        for _, text, sums in table.shards(_SHARDS) if table.words else ():
            keys = text[:-1].tobytes().translate(_REVEAL).decode("utf-8", "surrogatepass").split(_SEPARATOR)
            yield from zip(keys, sums.tolist(), strict=True)


def _fits(pair: tuple[str, int]) -> bool:
    key, value = pair
    return bool(key) and _SEPARATOR not in key and abs(value) <= _LARGEST_VALUE
