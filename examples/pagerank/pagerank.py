"""PageRank as a cycle: each time it runs dry, every share of the last round has arrived."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.batches import raw_column

BATCH_ROWS = 65_536
NAME = pa.large_string()


class Rank(hws.Filter):
    """Owns the vertices whose names are routed to it, and the edges that leave them.

    Ranks are held as multiples of 1/N, so the first round can start before N is known.
    """

    inputs = ("edges", "shares", "census")
    outputs = ("shares", "census", "out")
    partitioned_by = {"edges": "source", "shares": "vertex"}

    def __init__(self, iterations: int, damping: float = 0.85) -> None:
        if iterations < 0:
            raise ValueError(f"iterations must be 0 or more, not {iterations}")
        if not 0 <= damping <= 1:
            raise ValueError(f"damping must be from 0 to 1, not {damping}")
        self.iterations = iterations
        self.damping = damping
        self.round = 0
        self.edges: list[tuple[pa.Array, pa.Array]] = []
        self.shares: list[pa.RecordBatch] = []
        #: For each instance, its number of vertices and the rank of those with no edge out.
        self.census: dict[int, tuple[int, float]] = {}

    def process_batch(self, port: str, batch: pa.RecordBatch) -> None:
        if port == "shares":
            self.shares.append(batch)
        else:
            self.edges.append((names(batch, "source"), names(batch, "target")))

    def process(self, port: str, record: Any) -> None:
        if port != "census":
            raise hws.InputError(f"edges come from a table with the columns source and target: {record!r:.80}")
        instance, count, dangling = record
        self.census[instance] = (count, dangling)

    def on_input_halt(self, port: str) -> None:
        if port != "edges":
            return
        self.sources = joined(sources for sources, _ in self.edges)
        targets = joined(targets for _, targets in self.edges)
        self.edges = []
        self.targets = pc.unique(targets)
        self.edge_targets = positions(targets, self.targets)
        # A vertex may be a target only. A share of nothing tells its owner that it exists.
        self._send_columns("shares", vertex=self.targets, share=np.zeros(len(self.targets)))

    def on_cycle_dry(self) -> None:
        receivers = joined(batch["vertex"] for batch in self.shares)
        amounts = np.concatenate([np.empty(0), *(batch["share"].to_numpy() for batch in self.shares)])
        self.shares = []
        if self.round == 0:
            self._number_vertices(receivers)
        elif self.round <= self.iterations and len(self.vertices):
            received = np.bincount(positions(receivers, self.vertices), amounts, len(self.vertices))
            dangling = math.fsum(rank for _, rank in self.census.values())
            self.ranks = 1 - self.damping + self.damping * (received + dangling / self._vertex_count())
        if self.round < self.iterations:
            each = (self.ranks / np.maximum(self.degrees, 1))[self.edge_sources]
            self._send_columns("shares", vertex=self.targets, share=np.bincount(self.edge_targets, each))
        if self.round < max(self.iterations, 1):
            self.send((self.instance, len(self.vertices), self.ranks[self.degrees == 0].sum()), "census")
        self.round += 1

    def finish(self) -> None:
        if self._vertex_count():
            self._send_columns("out", vertex=self.vertices, rank=self.ranks / self._vertex_count())
        else:
            self.send_batch(pa.record_batch({"vertex": self.vertices, "rank": self.ranks}))  # The header.

    def _number_vertices(self, receivers: pa.ChunkedArray) -> None:
        self.vertices = pc.unique(joined([*self.sources.chunks, *receivers.chunks]))
        self.edge_sources = positions(self.sources, self.vertices)
        self.sources = joined([])
        self.degrees = np.bincount(self.edge_sources, minlength=len(self.vertices))
        self.ranks = np.ones(len(self.vertices))

    def _vertex_count(self) -> int:
        return sum(count for count, _ in self.census.values())

    def _send_columns(self, port: str, **columns: Any) -> None:
        batch = pa.record_batch(columns)
        for first in range(0, len(batch), BATCH_ROWS):
            self.send_batch(batch.slice(first, BATCH_ROWS), port)


def names(edges: pa.RecordBatch, column: str) -> pa.Array:
    values = raw_column(edges, column).cast(NAME)
    blank = pc.equal(values, "").fill_null(True)
    if blank.true_count:
        raise hws.InputError(f"the edge {edges.filter(blank).to_pylist()[0]} has no {column}")
    return values


def joined(chunks: Iterable[pa.Array]) -> pa.ChunkedArray:
    return pa.chunked_array(list(chunks), NAME)


def positions(values: pa.ChunkedArray, among: pa.Array) -> np.ndarray:
    return pc.index_in(values, among).to_numpy()
