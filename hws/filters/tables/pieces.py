"""Cuts stored rows that do not fit in memory into pieces that do, with all the rows of a key in one piece."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import hws
from hws.filters.tables import columns, keys
from hws.filters.tables.base import new_store, working_bytes

#: More parts than this would be written in slivers, so they are cut again instead.
_MOST_PARTS = 256
#: One for each time that the rows are cut. The hashes at one instance have their remainder in common.
_FACTORS = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F)

Hasher = Callable[[pa.Table], np.ndarray]


@dataclass
class Rows:
    """One partition of a store."""

    store: hws.BatchStore
    partition: Hashable

    @property
    def nbytes(self) -> int:
        return self.store.nbytes(self.partition)

    @property
    def count(self) -> int:
        return self.store.rows(self.partition)

    def tables(self, size: float = math.inf) -> Iterator[pa.Table]:
        return columns.gathered(self.store.read(self.partition), size)


def cut(
    sides: Mapping[str, Rows], hashers: Mapping[str, Hasher], memory: int | None, depth: int = 0
) -> Iterator[Mapping[str, Rows]]:
    """All sides are cut alike. A piece is still too large only if a few keys have most of its rows."""
    total, size = sum(rows.nbytes for rows in sides.values()), working_bytes(memory)
    if total <= size or depth == len(_FACTORS):
        yield sides
        return
    count = min(_MOST_PARTS, math.ceil(1.25 * total / size))
    store = new_store(memory)
    for side, rows in sides.items():
        for table in rows.tables(size):
            mixed = hashers[side](table) * np.uint32(_FACTORS[depth])
            for part, batch in keys.split(table, (mixed >> 16) * np.uint32(count) >> 16):
                store.add(batch, (side, part))
    if store.spilled_bytes:
        store.spill()  # The next depth needs the memory.
    for part in range(count):
        piece = {side: Rows(store, (side, part)) for side in sides}
        nbytes = sum(rows.nbytes for rows in piece.values())
        if nbytes > 0.9 * total:
            yield piece
        elif any(rows.count for rows in piece.values()):
            yield from cut(piece, hashers, memory, depth + 1)
        for side in sides:
            store.drop((side, part))
