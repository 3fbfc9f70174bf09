"""An all-to-all stream on many simulated ranks, with the same number of records from each. Counts, not times."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

import hws
from hws.scheduler.job import Job
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.settings import Settings
from hws.testing.simulation import SimulatedLink, Simulation
from hws.topology.load import make_graph

RANKS_PER_NODE = 32


class Keys(hws.Filter):
    def __init__(self, count: int) -> None:
        self.count = count

    def generate(self) -> Iterator[hws.Batch]:
        step = min(self.count, 1000)
        for first in range(self.instance * self.count, (self.instance + 1) * self.count, step):
            numbers = range(first, first + step)
            yield hws.Batch(pa.record_batch({"number": numbers, "text": ["x" * 40 + str(it) for it in numbers]}))


class Drain(hws.Filter):
    batches = 0

    def process_batch(self, port: str, batch: Any) -> None:
        self.batches += 1


def all_to_all(ranks: int, count: int) -> dict[str, int]:
    """The most of any one rank."""
    topology = hws.Topology("all-to-all")
    topology.filter("keys", Keys, instances="all", params={"count": count})
    topology.filter("drain", Drain, instances="all")
    topology.stream("keys", "drain", route="labeled")
    graph = make_graph(topology.document, {}, "all-to-all")

    def main(link: SimulatedLink) -> dict[str, int]:
        peak = 0

        def look() -> None:
            nonlocal peak
            peak = max(peak, _buffered(job.rank) + sum(len(frame) for _, _, frame in link.arriving))

        class Watched(Job):
            def set_up(self, load: Any) -> None:
                super().set_up(load)
                self.rank.on_each_turn(lambda _: look())

        job = Watched(link, Settings(quiet=True, owns_process=False))
        outcome = job.run(lambda _: graph)
        received = sum(feed.record_count for task in job.rank.tasks for feed in task.feeds)
        figures = {"messages": link.sent["messages"], "vote_rounds": job.rank.voter.rounds, "buffer_bytes": peak}
        figures["batches"] = sum(task.filter.batches for task in job.rank.tasks if isinstance(task.filter, Drain))
        return {**figures, "received": received, "status": outcome.status}

    results = Simulation(ranks, max(1, ranks // RANKS_PER_NODE)).run(main)
    if any(result["status"] for result in results) or sum(result["received"] for result in results) != ranks * count:
        raise AssertionError(f"records were lost on {ranks} ranks")
    return {
        name: max(result[name] for result in results) for name in ("messages", "vote_rounds", "buffer_bytes", "batches")
    }


def _buffered(rank: Rank) -> int:
    exchange = rank.exchange
    pending = sum(outlet.pending.limit - outlet.pending.room + outlet.gathered_bytes for outlet in rank.outlets)
    bundled = sum(len(bundle) for _, bundle in exchange.bundler.open.values())
    return pending + bundled + sum(inlet.inbox.in_memory for inlet in rank.inlets)
