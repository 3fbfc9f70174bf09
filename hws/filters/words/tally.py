"""Sums integers by string in the word table, whose lookups overlap their cache misses as a dict's cannot.

The table splits text at spaces, so within a key their bytes are swapped for ones that UTF-8 never uses.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from hws.filters.compiling import kernel
from hws.filters.words.instructions import load, store
from hws.filters.words.table import WordTable

_SEPARATOR = "\x1f"
_SEPARATOR_BYTE = ord(_SEPARATOR)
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

    #: All its keys came in Arrow arrays, so Arrow can hold them. It cannot hold a lone surrogate.
    has_only_columns = False

    def __init__(self) -> None:
        self.table = WordTable(_SEED)
        self.added = 0

    def is_full(self, memory: int) -> bool:
        return self.table.bytes_needed > memory or self.added > _MOST_VALUES // 2

    def add(self, keys: list[str], values: list[int]) -> list[tuple[str, int]]:
        """Adds each value to its key's sum, and returns the pairs that the table cannot hold."""
        if not keys:
            return []
        self.has_only_columns = False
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

    def add_columns(self, keys: Any, values: Any) -> list[tuple[str, int]]:
        """The same for Arrow arrays of strings and of int64, with no nulls."""
        _, offsets, data = keys.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(keys) + 1, 4 * keys.offset)
        weights = np.frombuffer(values.buffers()[1], np.int64, len(values), 8 * values.offset)
        text = np.empty(bounds[-1] - bounds[0] + len(keys), np.uint8)
        is_small = weights.min() >= -_LARGEST_VALUE and weights.max() <= _LARGEST_VALUE
        hidden = np.frombuffer(
            bytes(memoryview(data or b"")[bounds[0] : bounds[-1]]).translate(_HIDE) + bytes(8), np.uint8
        )
        if not is_small or (hidden == _SEPARATOR_BYTE).any() or not _join(hidden, bounds - bounds[0], text):
            return self.add(keys.to_pylist(), values.to_pylist())
        self.has_only_columns |= not self.added
        self.table.add(text, weights.copy())
        self.added += len(keys)
        return []

    def take_batches(self) -> Iterator[Any]:
        """As `take`, but as Arrow batches."""
        import pyarrow as pa

        table, self.table, self.added = self.table, WordTable(_SEED), 0
        for _, text, sums in table.shards(_SHARDS // 16) if table.words else ():
            ends = np.flatnonzero(text == ord(" "))
            offsets = np.append(0, ends - np.arange(len(ends)))
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text.tobytes().translate(_REVEAL, b" "))]
            keys = pa.Array.from_buffers(pa.large_string(), len(ends), buffers)
            counts = pa.Array.from_buffers(pa.int64(), len(ends), [None, pa.py_buffer(sums.copy())])
            yield pa.RecordBatch.from_arrays([keys, counts], ["key", "value"])

    def take(self) -> Iterator[tuple[str, int]]:
        """The totals, which it then forgets."""
        table, self.table, self.added = self.table, WordTable(_SEED), 0
        for _, text, sums in table.shards(_SHARDS) if table.words else ():
            keys = text[:-1].tobytes().translate(_REVEAL).decode("utf-8", "surrogatepass").split(_SEPARATOR)
            yield from zip(keys, sums.tolist(), strict=True)


@kernel(_nrt=False)
def _join(data: np.ndarray, bounds: np.ndarray, text: np.ndarray) -> bool:
    """Writes each key and a separator, eight bytes at a time while there is room. False if a key is empty."""
    has_empty = False
    for number in range(len(bounds) - 1):
        at, end = np.int64(bounds[number]), np.int64(bounds[number + 1])
        has_empty |= at == end
        while at < end and at + number + 8 <= len(text):
            store(text, at + number, load(data, at))
            at += 8
        for last in range(at, end):
            text[last + number] = data[last]
        text[end + number] = _SEPARATOR_BYTE
    return not has_empty


def _fits(pair: tuple[str, int]) -> bool:
    key, value = pair
    return bool(key) and _SEPARATOR not in key and abs(value) <= _LARGEST_VALUE
