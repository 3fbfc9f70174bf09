"""Where each stored result lies, as one file. The first rank makes it, so that no other reads what it does not use.

The file has the number of buckets, where each begins, and then the entries in the order of their keys.
"""

from __future__ import annotations

import os
import struct
import weakref
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from hws.workflow.fingerprints import files

#: A key, whether hws 0.1 stored the result, the number of its segment, and its offset there.
Entry = tuple[bytes, bool, int, int]

_ENTRY = struct.Struct(">32s?IQ")
_NUMBER, _BOUNDS = struct.Struct(">Q"), struct.Struct(">QQ")
_ENTRIES_A_BUCKET = 4


def encode(entries: Iterable[Entry]) -> bytes:
    packed = sorted(_ENTRY.pack(*entry) for entry in entries)
    sizes = [0] * (1 + len(packed) // _ENTRIES_A_BUCKET)
    for entry in packed:
        sizes[_bucket(entry, len(sizes))] += len(entry)
    bounds = accumulate(sizes, initial=_NUMBER.size * (len(sizes) + 2))
    return b"".join([_NUMBER.pack(len(sizes)), *map(_NUMBER.pack, bounds), *packed])


class Index:
    def __init__(self, source: Path | bytes) -> None:
        """Takes the file, or else its content."""
        self._content = source if isinstance(source, bytes) else b""
        if isinstance(source, Path):
            self._descriptor = files.open_unwatched(os.fspath(source), os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
        (self._buckets,) = _NUMBER.unpack(self._read(0, _NUMBER.size))

    def find(self, key: bytes) -> list[Entry]:
        """Oldest first."""
        try:
            start, stop = _BOUNDS.unpack(self._read(_NUMBER.size * (1 + _bucket(key, self._buckets)), _BOUNDS.size))
            return [entry for entry in _ENTRY.iter_unpack(self._read(start, stop - start)) if entry[0] == key]
        except OSError:  # A run on another node has removed the file. The result is then made again.
            return []

    def _read(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size] if self._content else os.pread(self._descriptor, size, offset)


def _bucket(key: bytes, buckets: int) -> int:
    """Keys are digests, so they spread evenly."""
    return int.from_bytes(key[:4], "big") * buckets >> 32
