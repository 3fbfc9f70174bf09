"""The two filters of word count."""

from __future__ import annotations

from typing import TYPE_CHECKING

import hws

if TYPE_CHECKING:
    import numpy as np

    from hws.filters.words.table import WordTable

# Enough to spread over hundreds of instances, and for each shard's table to fit in a core's cache.
_SHARDS = 512
_COUNTING_SEED = 0x2545F4914F6CDD1D
_SUMMING_SEED = 0x5851F42D4C957F2D


def _new_table(seed: int) -> WordTable:
    from hws.filters.words.table import WordTable  # Loads LLVM, which an instance with no input never needs.

    return WordTable(seed)


class CountWords(hws.Filter):
    """Counts the words of UTF-8 blocks, and sends `(shard, words, counts)` each time `memory` is full."""

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False

    def __init__(self, memory: int = 64 * 2**20) -> None:
        self.memory = memory
        self.table: WordTable | None = None

    def process(self, port: str, block: np.ndarray | bytes | str) -> None:
        import numpy as np

        if self.table is None:
            self.table = _new_table(_COUNTING_SEED)
        if not isinstance(block, np.ndarray):
            block = np.frombuffer(block.encode() if isinstance(block, str) else block, np.uint8)
        self.table.add(block)
        if self.table.bytes_needed > self.memory:
            self._send_counts(self.table)
            self.table.clear()

    def finish(self) -> None:
        if self.table is not None:
            self._send_counts(self.table)
            self.table = None

    def _send_counts(self, table: WordTable) -> None:
        for shard in table.shards(_SHARDS):
            self.send(shard)


class SumWords(hws.Filter):
    """Adds up what `CountWords` sends. At the end it sends `word<TAB>count` lines, many in each string."""

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False
    partitioned_by = {"in": 0}

    def start(self) -> None:
        self.tables: dict[int, WordTable] = {}

    def process(self, port: str, record: tuple[int, np.ndarray, np.ndarray]) -> None:
        shard, words, counts = record
        if shard not in self.tables:
            self.tables[shard] = _new_table(_SUMMING_SEED)
        self.tables[shard].add(words, counts)

    def finish(self) -> None:
        for shard in sorted(self.tables):
            self.send(self.tables.pop(shard).lines())
