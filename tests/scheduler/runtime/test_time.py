"""Waiting sources, timers and watermarks, on the simulated clock."""

import pytest

import hws
from hws.scheduler.plan.file_ends import Relay
from hws.testing import run_filter, run_topology


def test_timers_fire_in_order_and_keep_a_lone_filter_alive():
    class Ticks(hws.Filter):
        def start(self):
            self.set_timer(1, "tick", repeat=True)
            self.set_timer(0.5, "cancelled")
            self.cancel_timer("cancelled")
            self.set_timer(0.1, "end")
            self.set_timer(3.5, "end")

        def on_timer(self, tag):
            self.send(tag)
            if tag == "end":
                self.cancel_timer("tick")

    assert run_filter(Ticks) == ["tick", "tick", "tick", "end"]


def test_a_timer_does_not_outlive_the_inputs():
    class Forever(Relay):
        def start(self):
            self.set_timer(1000, repeat=True)

    assert run_filter(Forever, [1, 2]) == [1, 2]


def test_a_waiting_source_lets_others_on_its_rank_run():
    class Slow(hws.Filter):
        def generate(self):
            yield "first"
            yield hws.Wait(5)
            yield "last"

    topology = hws.Topology("waits")
    topology.filter("slow", Slow)
    topology.filter("both", Relay)
    topology.stream("slow", "both")
    records = run_topology(topology, inputs={"both": range(1000)}, outputs=["both"]).outputs["both"]
    assert len(records) == 1002 and records[-1] == "last"


class Stamped(hws.Filter):
    """Instance 0 is idle, and the others go at different speeds."""

    def generate(self):
        if self.instance == 0:
            self.send_watermark(None)
            yield hws.Wait(3)
            return
        for time in range(40 * self.instance):
            yield time, self.instance
            self.send_watermark(time + 1)
            yield hws.Wait(0.002 * self.instance)


class NeverLate(hws.Filter):
    def start(self):
        self.marks = [0]

    def process(self, port, record):
        assert record[0] >= self.marks[-1]

    def on_watermark(self, time):
        assert time > self.marks[-1]
        self.marks.append(time)

    def finish(self):
        self.send((len(self.marks), self.marks[-1]))


@pytest.mark.parametrize("route", ["labeled", "round-robin", "demand"])
def test_no_record_is_behind_its_watermark(route):
    for seed in range(3):
        topology = hws.Topology("marks")
        topology.filter("source", Stamped, instances=3)
        topology.filter("between", Relay, instances=2)
        topology.filter("last", NeverLate, instances=2)
        topology.stream("source", "between", route=route, encoders=["combine"] * (route == "labeled"))
        topology.stream("between", "last", route="labeled", codecs=["lz4"])
        for count, last in run_topology(topology, outputs=["last"], ranks=1 + 2 * seed, seed=seed).outputs["last"]:
            assert count > 40 and last == 80
