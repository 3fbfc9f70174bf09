"""PageRank as a cycle: each time it runs dry, every share of the last round has arrived.

Names are slow to look up, so they travel once. Each instance tells the owners of its edges' targets which those
are, and from then on sends them bare arrays of shares, in the same order.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.batches import raw_column
from hws.filters import kernel
from hws.keys import hash_columns

BATCH_ROWS = 65_536
NAME = pa.large_string()


@kernel
def pass_on(shares: np.ndarray, sources: np.ndarray, targets: np.ndarray, totals: np.ndarray) -> None:
    for edge in range(len(sources)):
        totals[targets[edge]] += shares[sources[edge]]


@kernel
def add_at(totals: np.ndarray, vertices: np.ndarray, amounts: np.ndarray) -> None:
    for at in range(len(vertices)):
        totals[vertices[at]] += amounts[at]


class Rank(hws.Filter):
    """Owns the vertices whose names are routed to it, and the edges that leave them.

    Ranks are held as multiples of 1/N, so the first round can start before N is known.
    """

    inputs = ("edges", "shares", "census")
    outputs = ("shares", "census", "out")
    partitioned_by = {"edges": "source", "shares": 0}

    def __init__(self, iterations: int, damping: float = 0.85) -> None:
        if iterations < 0:
            raise ValueError(f"iterations must be 0 or more, not {iterations}")
        if not 0 <= damping <= 1:
            raise ValueError(f"damping must be from 0 to 1, not {damping}")
        self.iterations = iterations
        self.damping = damping
        self.round = 0
        #: The names at the two ends of the edges, until they are numbered.
        self.source_names: list[pa.Array] = []
        self.target_names: list[pa.Array] = []
        #: By sender: the names of its targets here in round 0, and after that their shares.
        self.received: dict[int, Any] = {}
        #: For each instance, its number of vertices and the rank of those with no edge out.
        self.census: dict[int, tuple[int, float]] = {}

    def process_batch(self, port: str, edges: pa.RecordBatch) -> None:
        self.source_names.append(names(edges, "source"))
        self.target_names.append(names(edges, "target"))

    def process(self, port: str, record: Any) -> None:
        if port == "shares":
            _, sender, values = record
            self.received[sender] = values
        elif port == "census":
            sender, count, dangling = record
            self.census[sender] = (count, dangling)
        else:
            raise hws.InputError(f"edges come from a table with the columns source and target: {record!r:.80}")

    def on_input_halt(self, port: str) -> None:
        if port != "edges":
            return
        targets, self.edge_targets = numbered(self.target_names)
        self.target_names, self.target_count = [], len(targets)
        owners = hash_columns(pa.record_batch({"vertex": targets}), "vertex") % self.instances
        #: For each owner: a name that is routed to it, and the numbers of its vertices among the targets.
        self.receivers = []
        for owner in np.unique(owners):
            numbers = np.flatnonzero(owners == owner)
            address = targets[numbers[0]].as_py()
            self.receivers.append((address, numbers))
            self.send((address, self.instance, targets.take(numbers)), "shares")

    def on_cycle_dry(self) -> None:
        received, self.received = dict(sorted(self.received.items())), {}
        if self.round == 0:
            self._number_vertices(received)
        elif self.round <= self.iterations and len(self.vertices):
            self._update_ranks(received)
        if self.round < self.iterations:
            self._send_shares()
        if self.round < max(self.iterations, 1):
            self.send((self.instance, len(self.vertices), self.ranks[self.dangling].sum()), "census")
        self.round += 1

    def finish(self) -> None:
        ranks = pa.record_batch({"vertex": self.vertices, "rank": self.ranks / max(self._vertex_count(), 1)})
        for first in range(0, max(len(ranks), 1), BATCH_ROWS):  # An empty batch still gives the header.
            self.send_batch(ranks.slice(first, BATCH_ROWS))

    def _number_vertices(self, targets: dict[int, pa.Array]) -> None:
        """The vertices here are the sources of the edges here, and what any instance has as targets."""
        self.vertices, numbers = numbered([*self.source_names, *targets.values()])
        self.source_names = []
        ends = np.cumsum([len(self.edge_targets), *map(len, targets.values())])
        self.edge_sources, *vertices_of_senders, _ = np.split(numbers, ends)
        self.vertices_of = dict(zip(targets, vertices_of_senders, strict=True))
        self.degrees = np.bincount(self.edge_sources, minlength=len(self.vertices))
        self.dangling = np.flatnonzero(self.degrees == 0)
        self.ranks = np.ones(len(self.vertices))

    def _send_shares(self) -> None:
        totals = np.zeros(self.target_count)
        pass_on(self.ranks / np.maximum(self.degrees, 1), self.edge_sources, self.edge_targets, totals)
        for address, numbers in self.receivers:
            self.send((address, self.instance, totals[numbers]), "shares")

    def _update_ranks(self, shares: dict[int, np.ndarray]) -> None:
        dangling = math.fsum(rank for _, rank in self.census.values())
        totals = np.full(len(self.vertices), dangling / self._vertex_count())
        for sender, amounts in shares.items():
            add_at(totals, self.vertices_of[sender], amounts)
        self.ranks = 1 - self.damping + self.damping * totals

    def _vertex_count(self) -> int:
        return sum(count for count, _ in self.census.values())


def names(edges: pa.RecordBatch, column: str) -> pa.Array:
    values = raw_column(edges, column).cast(NAME)
    blank = pc.equal(values, "").fill_null(True)
    if blank.true_count:
        raise hws.InputError(f"the edge {edges.filter(blank).to_pylist()[0]} has no {column}")
    return values


def numbered(chunks: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct names, and for each of the given ones its place among them."""
    encoded = pa.chunked_array(chunks, NAME).combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy().view(np.uint32)
