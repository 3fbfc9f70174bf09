"""Which rank runs each instance.

Counted instances get ranks of their own while ranks last. They are dealt in slices: the first tenth of every
filter, then the second tenth, and so on. Ranks are taken node by node, so neighbours in the graph share nodes.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from hws.topology.model import FilterSpec, Graph


@dataclass
class Placement:
    #: For each filter, the rank of each instance.
    ranks: dict[str, list[int]] = field(default_factory=dict)
    #: For a rank whose instance asked for several cores, the ranks that were kept free for it.
    borrowed: dict[int, list[int]] = field(default_factory=dict)


def count_instances(spec: FilterSpec, nodes: Sequence[int]) -> int:
    if isinstance(spec.instances, int):
        return spec.instances
    if spec.instances == "nodes":
        return len(set(nodes))
    share = 100 if spec.instances == "all" else float(spec.instances[:-1])
    return max(1, int(len(nodes) * share / 100) // spec.cores)


def place(graph: Graph, order: Sequence[str], nodes: Sequence[int], earlier: Placement | None = None) -> Placement:
    """The filters that `earlier` has placed stay where they are."""
    loads, earlier = _RankLoads(nodes), earlier or Placement()
    loads.borrowed |= earlier.borrowed
    specs = [graph.filters[name] for name in order]
    counts = {spec.name: count_instances(spec, nodes) for spec in specs}
    ranks: dict[str, list[int]] = {spec.name: [] for spec in specs}
    counted = []
    for spec in specs:
        if spec.name in earlier.ranks or spec.place == "first":
            ranks[spec.name] = earlier.ranks.get(spec.name, [0])
            for rank in () if spec.hidden or spec.instances == "all" else ranks[spec.name]:
                loads.take(rank)
        elif spec.instances == "all" and spec.cores == 1:
            ranks[spec.name] = list(range(len(nodes)))
        elif spec.beside is None:
            counted += [(spec, index) for index in range(counts[spec.name])]
    # Those that are hard to fit go first.
    counted.sort(key=lambda pair: (pair[0].instances != "nodes", -pair[0].cores, pair[1] / counts[pair[0].name]))
    for spec, _ in counted:
        ranks[spec.name].append(loads.assign(spec))
    while followers := [spec for spec in specs if not ranks[spec.name]]:
        for spec in followers:
            leaders, count = ranks[spec.beside or ""], counts[spec.name]
            if leaders:
                ranks[spec.name] = [leaders[index * len(leaders) // count] for index in range(count)]
    return Placement(ranks, loads.borrowed)


class _RankLoads:
    def __init__(self, nodes: Sequence[int]) -> None:
        self.nodes = nodes
        self.load = [0] * len(nodes)
        self.free = Counter(nodes)
        self.on_rank: Counter[tuple[str, int]] = Counter()
        self.on_node: Counter[tuple[str, int]] = Counter()
        self.borrowed: dict[int, list[int]] = {}
        self.ranks_of: defaultdict[int, list[int]] = defaultdict(list)
        for rank, node in enumerate(nodes):
            self.ranks_of[node].append(rank)
        #: By filter, a heap of each rank with the cost that it had when it was last looked at.
        self.candidates: dict[str, list[tuple[tuple[int, ...], int]]] = {}

    def assign(self, spec: FilterSpec) -> int:
        rank = self._cheapest(spec)
        node = self.nodes[rank]
        self.on_rank[spec.name, rank] += 1
        self.on_node[spec.name, node] += 1
        self.take(rank)
        if spec.cores > 1:
            spare = [other for other in self.ranks_of[node] if not self.load[other]]
            for other in spare[: spec.cores - 1]:
                self.borrowed.setdefault(rank, []).append(other)
                self.take(other)
        return rank

    def _cheapest(self, spec: FilterSpec) -> int:
        """Costs only ever rise, so the top of the heap is the cheapest once its cost is up to date."""
        heap = self.candidates.get(spec.name) or sorted((self._cost(spec, it), it) for it in range(len(self.nodes)))
        if spec.instances != 1:
            self.candidates[spec.name] = heap
        while (cost := self._cost(spec, heap[0][1])) != heap[0][0]:
            heapq.heapreplace(heap, (cost, heap[0][1]))
        return heap[0][1]

    def _cost(self, spec: FilterSpec, rank: int) -> tuple[int, ...]:
        node = self.nodes[rank]
        siblings = self.on_node[spec.name, node]
        return (
            siblings if spec.instances == "nodes" else 0,
            self.on_rank[spec.name, rank],
            self.load[rank],
            max(0, spec.cores - self.free[node]),
            siblings if spec.place == "spread" else 0,
            node,
        )

    def take(self, rank: int) -> None:
        self.free[self.nodes[rank]] -= not self.load[rank]
        self.load[rank] += 1
