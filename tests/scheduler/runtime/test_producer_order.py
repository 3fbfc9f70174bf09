"""The consumer of an ordered filter gets instance 0's records, then instance 1's, and so on."""

import os

import pytest

import hws
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph


class Ranges(hws.Filter):
    ordered = True
    resume = "replay"

    def generate(self):
        for number in range(200 * self.instance, 200 * (self.instance + 1)):
            yield number
            if number % 20 == 0:
                yield hws.Wait(0.01 / (1 + self.instance))


class Keeps(hws.Filter):
    def start(self):
        self.numbers = []

    def process(self, port, number):
        self.numbers.append(number)

    def finish(self):
        self.send(str(self.numbers == list(range(1000))))


@pytest.mark.parametrize("wide_instances", [1, 32])
@pytest.mark.parametrize("seed", range(3))
def test_across_stops(seed, wide_instances, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    topology = hws.Topology("ordered")
    topology.stream(topology.filter("ranges", Ranges, instances=5), topology.filter("keeps", Keeps))
    topology.write("keeps", str(tmp_path / "out.txt"))
    graph = make_graph(topology.document, {}, "ordered.py")
    limits = Limits(frame_bytes=64, lane_bytes=300, spill_bytes=500, wide_instances=wide_instances)
    settings = Settings(limits, True, None, Checkpoints(tmp_path / "saved"), owns_process=False)
    for stops in range(50):
        simulation = Simulation(1 + (seed + stops) % 4, seed=seed)
        outcome = simulation.run(lambda link: Job(link, settings, lambda: link.clock > 0.06).run(lambda _: graph))[0]
        if outcome.status != STOPPED:
            break
    assert (outcome.status, outcome.message) == (DONE, None) and stops
    assert (tmp_path / "out.txt").read_text() == "True\n"
