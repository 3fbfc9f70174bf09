"""Cycles: running dry, rounds, and loops that multiply."""

import pytest

import hws
from hws.scheduler.plan.file_ends import Relay
from hws.testing import run_topology


class Rounds(hws.Filter):
    """In each round every instance tells all. None may hear of a round before it has ended the last."""

    def start(self):
        self.round, self.heard = 0, 0

    def process(self, port, record):
        assert record == self.round
        self.heard += 1

    def on_cycle_dry(self):
        assert self.heard == self.round * self.instances
        self.round += 1
        if self.round <= 5:
            self.send(self.round, "again")

    def finish(self):
        self.send((self.round, self.heard))


@pytest.mark.parametrize("through_relay", [False, True])
def test_rounds_do_not_overlap(through_relay):
    for seed in range(25):
        topology = hws.Topology("rounds")
        topology.filter("loop", Rounds, instances=4)
        if through_relay:
            topology.filter("relay", Relay, instances=2)
            topology.stream("loop.again", "relay", route="round-robin")
        topology.stream("relay" if through_relay else "loop.again", "loop", route="broadcast")
        assert run_topology(topology, outputs=["loop"], ranks=1 + seed % 6, seed=seed).outputs["loop"] == [(6, 20)] * 4


class Doubles(hws.Filter):
    def start(self):
        self.leaves = 0

    def process(self, port, record):
        for depth in record if isinstance(record, list) else [record]:
            self.leaves += not depth
            for _ in range(2 * bool(depth)):
                self.send(depth - 1, "again")

    def finish(self):
        self.send(self.leaves)


class Hoards(hws.Encoder):
    """Knows nothing of flush()."""

    def __init__(self):
        self.kept = []

    def encode(self, record):
        self.kept.append(record)

    def finish(self):
        self.send(self.kept) if self.kept else None


def doubling(**stream):
    topology = hws.Topology("doubling")
    topology.filter("loop", Doubles, instances=2)
    topology.stream("loop.again", "loop.back", route="round-robin", **stream)
    return topology


def test_a_loop_that_multiplies_spills():
    limits = {"lane_bytes": 2000, "spill_bytes": 4000}
    result = run_topology(doubling(), inputs={"loop": [14]}, outputs=["loop"], ranks=2, limits=limits)
    assert sum(result.outputs["loop"]) == 2**14
    assert result.counters["streams"]["loop.again -> loop.back"]["spilled_bytes"] > 0


def test_an_encoder_that_only_flushes_at_its_finish_loses_nothing():
    result = run_topology(doubling(encoders=[Hoards]), inputs={"loop": [6]}, outputs=["loop"], ranks=2)
    assert sum(result.outputs["loop"]) == 2**6


def test_sending_into_a_cycle_that_has_ended_is_an_error():
    class Late(Doubles):
        def finish(self):
            self.send(0, "again")

    topology = doubling()
    topology.document["filters"]["loop"]["use"] = Late
    with pytest.raises(hws.JobError, match=r"after its cycle had ended(.|\n)*test_cycles.py"):
        run_topology(topology, inputs={"loop": [1]}, ranks=2)


def test_a_stream_can_wait_for_a_cycle_to_end():
    class Afterwards(Doubles):
        def process(self, port, record):
            self.send((record, self.leaves)) if port == "later" else super().process(port, record)

    topology = hws.Topology("afterwards")
    topology.filter("loop", Afterwards)
    topology.stream("loop.again", "loop.back")
    topology.read("replaced", "loop.later", after="back")
    result = run_topology(topology, inputs={"loop": [5], "loop.later": ["now"]}, outputs=["loop"], ranks=2)
    assert result.outputs["loop"] == [("now", 32), 32]


def test_a_wait_that_can_never_end_is_an_error_not_a_hang():
    topology = hws.Topology("knot")
    for name in "ab":
        topology.filter(name, Relay)
    topology.read("replaced", "a.first", after="back")
    topology.stream("a", "b")
    topology.stream("b", "a.back")
    with pytest.raises(hws.JobError, match="after its cycle had ended"):
        run_topology(topology, inputs={"a.first": [1]}, ranks=2)
