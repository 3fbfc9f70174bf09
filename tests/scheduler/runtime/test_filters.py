"""What a filter can count on, on simulated ranks."""

import collections

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.scheduler.plan.file_ends import Relay
from hws.testing import run_filter, run_part, run_topology


class Count(hws.Filter):
    def __init__(self, count):
        self.count = count

    def generate(self):
        yield from range(self.instance, self.count, self.instances)


class Tag(hws.Filter):
    def process(self, port, record):
        self.send((self.instance, record))


class Events(hws.Filter):
    def start(self):
        self.send("start")

    def process(self, port, record):
        self.send((port, record))
        if record == "enough":
            self.halt()

    def on_input_halt(self, port):
        self.send(f"{port} halted")

    def on_inputs_halt(self):
        self.send("all halted")

    def finish(self):
        self.send("finish")


def pair(producer, consumer, instances=1, params=None, **stream):
    topology = hws.Topology("pair")
    topology.filter("near", producer, params=params or {})
    topology.filter("far", consumer, instances=instances)
    topology.stream("near", "far", **stream)
    return topology


def test_events_come_in_order():
    expected = ["start", ("a", 1), ("a", 2), "a halted", ("b", 3), "b halted", "all halted", "finish"]
    assert run_filter(Events, {"a": [1, 2], "b": [3]}) == expected


def test_halt_drops_the_rest_and_still_finishes():
    assert run_filter(Events, [hws.Records([1, "enough", 2]), 3]) == ["start", ("in", 1), ("in", "enough"), "finish"]


def test_an_endless_source_can_halt_itself():
    class Endless(hws.Filter):
        def generate(self):
            number = 0
            while True:
                number += 1
                if number == 500:
                    self.halt()
                yield number

    assert run_filter(Endless) == list(range(1, 501))


def test_a_filter_knows_its_place_and_may_reuse_the_names():
    class Knows(hws.Filter):
        def __init__(self):
            self.born = (self.name, self.instance, self.instances)
            self.log = []

        def process(self, port, record):
            self.send((*self.born, self.inputs, self.outputs, self.log))

    result = run_topology(pair(Count, Knows, 2, {"count": 1}, route="broadcast"), outputs=["far"], ranks=2)
    assert sorted(result.outputs["far"]) == [("far", index, 2, ("in",), ("out",), []) for index in range(2)]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("make", "spoil"),
    [
        (lambda: [1, 2], list.clear),
        (lambda: {"a": 1}, dict.clear),
        (lambda: {"a": [1]}, lambda record: record["a"].clear()),
        (lambda: ("key", (1, [2])), lambda record: record[1][1].clear()),
        (lambda: bytearray(b"x" * 50_000), lambda record: record.__setitem__(0, 0)),
        (lambda: collections.Counter("aab"), dict.clear),
        (lambda: np.arange(5), lambda record: record.fill(0)),
        (lambda: np.arange(50_000), lambda record: record.fill(0)),
        (lambda: np.arange(50_000).reshape(100, -1).T[::2], lambda record: record.fill(0)),
    ],
)
@pytest.mark.parametrize("route", ["broadcast", "demand"])
def test_each_consumer_gets_the_value_as_it_was_sent(make, spoil, ranks, route):
    class Spoils(hws.Filter):
        def start(self):
            for _ in range(3):
                record = make()
                self.send(record)
                spoil(record)

    class Compares(hws.Filter):
        def process(self, port, record):
            self.send(type(record) is type(make()) and bool(np.all(record == make())))
            spoil(record)

    result = run_topology(pair(Spoils, Compares, 3, route=route), outputs=["far"], ranks=ranks)
    assert result.outputs["far"] == [True] * (9 if route == "broadcast" else 3)


def test_records_and_batches_keep_their_order_and_rows_are_plain():
    table = pa.record_batch({"word": ["a", "b"]})
    sent = [1, hws.Batch(np.array([2, 3], np.uint8)), "x" * 100_000, hws.Batch(table), hws.Records([4, 5])]

    class Mixed(hws.Filter):
        def generate(self):
            yield from sent

    rows = [row for _, row in run_topology(pair(Mixed, Tag), outputs=["far"], ranks=2).outputs["far"]]
    assert rows == [1, 2, 3, "x" * 100_000, {"word": "a"}, {"word": "b"}, 4, 5]
    assert type(rows[1]) is int


def test_a_slice_of_a_table_travels_without_the_rest():
    table = pa.record_batch({"x": np.arange(1_000_000)})

    class Slices(hws.Filter):
        def start(self):
            self.send_batch(table[:10])
            self.send(("label", table[10:20]))

    result = run_topology(pair(Slices, Tag), outputs=["far"], ranks=2)
    assert result.outputs["far"][-1][1][1] == table[10:20]
    assert result.counters["streams"]["near.out -> far.in"]["bytes"] < 2000


def test_small_records_are_batched():
    result = run_topology(pair(Count, Tag, params={"count": 20_000}), outputs=["far"], ranks=2, seed=1)
    stream = result.counters["streams"]["near.out -> far.in"]
    assert stream["records"] == 20_000 and stream["transports"]["shm"] < 50


def test_round_robin_is_even_across_frames():
    topology = pair(Count, Tag, 3, {"count": 100}, route="round-robin")
    tagged = run_topology(topology, outputs=["far"], ranks=2, limits={"frame_bytes": 20}).outputs["far"]
    assert sorted(tagged) == sorted((number % 3, number) for number in range(100))


def test_local_prefers_the_rank_and_then_the_node():
    topology = hws.Topology("local")
    topology.filter("near", Count, instances="all", params={"count": 40})
    topology.filter("rank", Tag, instances="all")
    topology.filter("node", Tag, instances="nodes")
    for name in ("rank", "node"):
        topology.stream("near", name, route="local")
    outputs = run_topology(topology, outputs=["rank", "node"], ranks=4, nodes=2).outputs
    assert sorted(outputs["rank"]) == sorted((number % 4, number) for number in range(40))
    assert sorted(outputs["node"]) == sorted((number % 4 // 2, number) for number in range(40))


def test_demand_passes_over_a_consumer_that_has_halted():
    class Quits(Tag):
        def start(self):
            if self.instance == 0:
                self.halt()

    tagged = run_topology(pair(Count, Quits, 2, {"count": 500}, route="demand"), outputs=["far"], ranks=3)
    assert len(tagged.outputs["far"]) == 499


def test_a_read_can_be_routed_by_key():
    topology = hws.Topology("routed")
    topology.filter("far", Tag, instances=3)
    topology.read("replaced.txt", "far", route="labeled")
    tagged = run_topology(topology, inputs={"far": [(n % 7, n) for n in range(70)]}, outputs=["far"]).outputs["far"]
    assert len(tagged) == 70 and len({(key, instance) for instance, (key, _) in tagged}) == 7


def test_a_held_stream_spills_instead_of_blocking():
    topology = hws.Topology("diamond")
    topology.filter("near", Count, params={"count": 5000})
    topology.filter("far", Events)
    topology.stream("near", "far.second", after="first")
    topology.stream("near", "far.first")
    limits = {"lane_bytes": 300, "spill_bytes": 1000, "segment_bytes": 5000}
    result = run_topology(topology, outputs=["far"], ranks=2, limits=limits)
    records = [record for record in result.outputs["far"] if isinstance(record, tuple)]
    assert records == [(port, number) for port in ("first", "second") for number in range(5000)]
    assert result.counters["streams"]["near.out -> far.second"]["spilled_bytes"] > 10_000


def test_hold_slows_a_producer_and_gives_way_rather_than_hang():
    class Holds(hws.Filter):
        def start(self):
            self.hold(0)

        def process(self, port, record):
            self.send(record)

    topology = hws.Topology("hold")
    topology.filter("near", Count, instances=2, params={"count": 200})
    topology.filter("far", Holds)
    topology.stream("near", "far")
    records = run_topology(topology, outputs=["far"], ranks=3, limits={"lane_bytes": 200}).outputs["far"]
    assert records == [*range(1, 200, 2), *range(0, 200, 2)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda self: self.send(1, "ouy"), 'no stream leaves the port "ouy"; did you mean "out"'),
        (lambda self: self.send(lambda: 0), "pickle|local object"),
        (lambda self: self.send_batch([1, 2]), "a batch is a NumPy array"),
    ],
)
def test_a_wrong_send_names_the_line(body, message):
    class Wrong(hws.Filter):
        start = body

    with pytest.raises(hws.JobError, match=message) as caught:
        run_filter(Wrong)
    assert 'filter "tested", instance 0' in str(caught.value) and "test_filters.py:" in str(caught.value)


@pytest.mark.parametrize("culprit", ["consumer", "route"])
def test_an_except_clause_cannot_hide_lost_records(culprit):
    class Swallows(hws.Filter):
        def start(self):
            for number in range(1000):
                try:  # noqa: SIM105
                    self.send({"n": number})
                except BaseException:
                    pass

    class Fails(hws.Filter):
        def process(self, port, record):
            raise KeyError("mine")

    topology = pair(
        Swallows, Fails if culprit == "consumer" else Relay, route="labeled", key="n" if culprit == "consumer" else "m"
    )
    with pytest.raises(hws.JobError, match='"far".*KeyError' if culprit == "consumer" else "has no field 'm'"):
        run_topology(topology, outputs=["far"], limits={"lane_bytes": 100})


def test_a_long_chain_blocks_all_the_way_down():
    topology = hws.Topology("chain")
    for index in range(120):
        topology.filter(f"f{index}", Relay)
        if index:
            topology.stream(f"f{index - 1}", f"f{index}")
    result = run_topology(topology, inputs={"f0": [hws.Records([1, 2, 3])]}, outputs=["f119"], limits={"lane_bytes": 1})
    assert result.outputs["f119"] == [1, 2, 3]


def test_run_part_takes_each_kind_of_part():
    class Twice(hws.Encoder):
        def __init__(self, times):
            self.times = times

        def encode(self, record):
            self.send(record * self.times)

    class Parity(hws.Route):
        def pick(self, record):
            return [0, 1] if record == 0 else record % self.consumers

    class Letters(hws.Deliverer):
        def generate(self):
            yield from "ab"

    assert run_part(Twice, [1, 2], times=2) == [2, 4]
    assert run_part(Parity, range(4)) == [[0, 2], [0, 1, 3]]
    assert run_part(Letters) == ["a", "b"]


def test_a_filter_that_halts_with_its_inputs_first_sends_what_it_generates():
    class Both(hws.Filter):
        def generate(self):
            yield from range(20_000)

        def process(self, port, record):
            pass

        def on_inputs_halt(self):
            self.halt()

    topology = hws.Topology("both")
    topology.filter("both", Both)
    assert run_topology(topology, inputs={"both": [1]}, outputs=["both"]).outputs["both"] == list(range(20_000))


def test_a_busy_port_does_not_hide_the_end_of_another():
    class Counts(hws.Filter):
        seen = 0

        def process(self, port, record):
            self.seen += 1

        def on_input_halt(self, port):
            self.send((port, self.seen < 20_000))

    topology = hws.Topology("ends")
    topology.filter("counts", Counts)
    inputs = {"counts.short": [1], "counts.long": range(20_000)}
    sent = run_topology(topology, inputs=inputs, outputs=["counts"]).outputs["counts"]
    assert sent == [("short", True), ("long", False)]
