"""Gathers small batches at a producer, so that a labeled stream does not cut them into crumbs.

A batch of 2,000 rows would reach each of 1,000 consumers as two. The consumer's `Inlet` joins small pieces too.
"""

from collections.abc import Iterator
from typing import Any

from hws import batches
from hws.scheduler.runtime.pending import copy_of

#: What a consumer's piece should weigh.
PIECE_BYTES = 128 << 10


class GatheredBatches:
    def __init__(self, consumers: int, most_bytes: int) -> None:
        self.wanted_bytes = min(consumers * PIECE_BYTES, most_bytes)
        self.batches: list[Any] = []
        self.nbytes = 0

    def is_small(self, batch: Any) -> bool:
        return 2 * batch.nbytes < self.wanted_bytes

    def add(self, batch: Any) -> bool:
        """Keeps a copy, since even an Arrow batch may lie on an array that its sender reuses. True once it is full."""
        self.batches.append(copy_of(batch))
        self.nbytes += batch.nbytes + 1024  # A batch costs something even with no rows.
        return self.nbytes >= self.wanted_bytes

    def restore(self, saved: list[Any]) -> None:
        self.batches, self.nbytes = saved, sum(batch.nbytes for batch in saved)

    def count_rows(self) -> int:
        return sum(map(len, self.batches))

    def take(self) -> Iterator[Any]:
        taken, self.batches, self.nbytes = self.batches, [], 0
        return iter(batches.join(taken))
