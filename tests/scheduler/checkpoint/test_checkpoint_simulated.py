"""Random graphs that are stopped or killed at seeded moments, and resumed on other ranks, lose and repeat nothing."""

import os
import random

import pytest
import random_graphs

import hws
from hws.scheduler.job import DONE, FAILED, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 20))
COLLECTED = []


class Collect(hws.Sender):
    """Cannot be undone, so it must not be given anything twice."""

    def send(self, record):
        COLLECTED.append(record)


def run_until(moment, kill, graph, settings, rng):
    def main(link):
        def stop_wanted():
            if kill and link.rank == link.size - 1 and link.clock > moment:
                raise MemoryError
            return not kill and link.rank == 0 and link.clock > moment

        return Job(link, settings, stop_wanted).run(lambda _: graph)

    outcomes = Simulation(rng.randint(1, 5), 2, rng.random()).run(main)
    for outcome in outcomes:
        assert not outcome.message or "MemoryError" in outcome.message, outcome.message
    return outcomes[0].status


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("cycles", [False, True])
def test_resumed_graphs(cycles, busy, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    endings, seeds = [], SEEDS // 5 if busy else SEEDS
    for seed in range(seeds):
        rng = random.Random(seed)
        topology, names, expected = random_graphs.make(seed, cycles=cycles, busy=busy)
        for name in names:
            topology.write(f"{name}.seen", Collect)
        graph = make_graph(topology.document, {}, "random.py")
        limits = Limits(64, rng.choice([1, 600]), spill_bytes=500, wide_instances=rng.choice([1, 32]))
        settings = Settings(limits, True, None, Checkpoints(tmp_path / str(seed), 0.02), owns_process=False)
        COLLECTED.clear()
        moment, status = 0.015, None
        while status != DONE:
            status = run_until(moment * rng.uniform(0.5, 2), rng.random() < 0.4, graph, settings, rng)
            endings.append(status)
            moment *= 1.6
        assert random_graphs.tally(COLLECTED) == expected, seed
        assert not list((tmp_path / str(seed)).iterdir())
    assert min(endings.count(STOPPED), endings.count(FAILED)) >= seeds / 2
