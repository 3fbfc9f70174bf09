"""A watermark never overtakes a record that was sent before it, or that a filter still has to send."""

import hws
from hws.filters import TumblingWindow
from hws.testing import run_topology

SUMS = {"key": False, "aggregate": "sum"}


class Ticks(hws.Filter):
    def __init__(self, times, delay=0):
        self.times, self.delay = times, delay

    def generate(self):
        for time in self.times:
            self.send({"time": time, "value": 1})
            self.send_watermark(time)
        yield hws.Wait(self.delay)


class GoesIdle(hws.Filter):
    def generate(self):
        self.send_watermark(None)
        yield hws.Wait(2)


class Passes(hws.Filter):
    def process(self, port, record):
        self.send(record)


class NotesWatermarks(Passes):
    def on_watermark(self, time):
        self.send(time)


def test_records_that_a_decoder_holds():
    topology = hws.Topology("held")
    topology.filter("ticks", Ticks, params={"times": list(range(20))})
    topology.filter("window", TumblingWindow, params={"size": 5, "time": "time", "value": "value", **SUMS})
    topology.stream("ticks", "window", decoders=[{"use": "group", "size": 8}, "ungroup"])
    assert [row["value"] for row in run_topology(topology, outputs=["window"]).outputs["window"]] == [5] * 4


def test_windows_that_close_when_their_input_ends():
    topology = hws.Topology("two feeds")
    topology.filter("total", TumblingWindow, params={"size": 10, "time": "start", "value": "value", **SUMS})
    for name, times, delay in [("short", [1, 2], 1), ("long", [1, 100], 2)]:
        topology.filter(name, Ticks, params={"times": times, "delay": delay})
        topology.filter(f"{name}_sum", TumblingWindow, params={"size": 5, "time": "time", "value": "value", **SUMS})
        topology.stream(name, f"{name}_sum")
        topology.stream(f"{name}_sum", "total")
    totals = run_topology(topology, outputs=["total"]).outputs["total"]
    assert [(row["start"], row["value"]) for row in totals] == [(0, 3), (100, 1)]


def test_a_filter_is_idle_when_one_producer_is_and_the_other_has_ended():
    topology = hws.Topology("idle")
    topology.filter("idle", GoesIdle)
    topology.filter("ends", Ticks, params={"times": [1], "delay": 0.5})
    topology.filter("goes_on", Ticks, params={"times": [7], "delay": 1})
    topology.filter("between", Passes)
    topology.filter("last", NotesWatermarks)
    for source, target in [("idle", "between"), ("ends", "between"), ("between", "last"), ("goes_on", "last")]:
        topology.stream(source, target)
    assert 7 in run_topology(topology, outputs=["last"]).outputs["last"]
