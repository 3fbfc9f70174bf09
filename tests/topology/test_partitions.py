"""Streams into a filter that declares `partitioned_by` give the whole answer, or are refused."""

from collections import Counter, namedtuple
from dataclasses import replace

import pyarrow as pa
import pytest
import tomli
from launching import EXAMPLES

import hws
from hws.filters import CountWindow, Histogram, Join, SumByKey, SumWords, TopK, TumblingWindow
from hws.objects import references
from hws.scheduler.plan.file_ends import Relay
from hws.testing import run_topology
from hws.topology.blame import Faults
from hws.topology.check import check_graph
from hws.topology.load import extend, make_graph
from hws.topology.parse import Fragment
from hws.topology.partitions import check_keys_can_move

SALES = [{"shop": n % 11, "town": f"t{n % 4}", "sold": n} for n in range(90)]
TABLES = [hws.Batch(pa.RecordBatch.from_pylist(SALES[first::5])) for first in range(5)]
Sale = namedtuple("Sale", SALES[0])
BY_TOWN = {"key": "town", "value": "sold"}
BY_BOTH = {"key": ["shop", "town"], "value": "sold"}
LABELED = {"route": "labeled"}


class ByLastLetter(hws.Route):
    def pick(self, record):
        return ord(record[self.key or "town"][-1]) % self.consumers


class Doubled(hws.Decoder):
    def decode(self, record):
        self.deliver({**record, "sold": record["sold"] * 2})


class OneTown(hws.Decoder):
    def decode(self, record):
        self.deliver({**record, "town": "all"})


def single(use, params, stream, *, through=False, **keys):
    topology = hws.Topology("test")
    topology.filter("it", use, params=params, **{"instances": "all", **keys})
    if through:
        topology.filter("first", Relay, instances=2)
        topology.stream("first", "it", **stream)
    topology.read("in.csv", "first" if through else "it", **({} if through else stream))
    return topology


def run(use, params, stream, records=SALES, ranks=3, *, through=False, **keys):
    topology, port = single(use, params, stream, through=through, **keys), "first" if through else "it"
    return run_topology(topology, inputs={port: records}, outputs=["it"], ranks=ranks).outputs["it"]


def graph_of(topology):
    references.look_in(EXAMPLES)
    return make_graph(topology.document, {}, "test")


def totals(rows, *fields):
    found = Counter()
    for row in rows:
        found[tuple(row[field] for field in fields)] += row["sold"]
    return sorted((*key, total) for key, total in found.items())


def flat(rows):
    return sorted(tuple(row.values()) for row in rows)


@pytest.mark.parametrize("through", [False, True])
@pytest.mark.parametrize(
    ("params", "stream", "records"),
    [
        (BY_TOWN, {}, SALES),
        (BY_TOWN, {}, TABLES),
        (BY_TOWN, LABELED, SALES),
        (BY_TOWN, {**LABELED, "key": ["town"]}, SALES),
        (BY_TOWN, {**LABELED, "key": 1}, TABLES),
        (BY_TOWN, {**LABELED, "key": -2}, [Sale(**row) for row in SALES]),
        (BY_TOWN, {"route": ByLastLetter, "key": "town"}, SALES),
        (BY_TOWN, {"decoders": [{"use": "fields", "fields": ["town", "sold"]}]}, TABLES),
        (BY_BOTH, {}, TABLES),
        (BY_BOTH, {**LABELED, "key": "town"}, SALES),
        (BY_BOTH, {**LABELED, "key": 1}, TABLES),
    ],
)
def test_each_key_has_one_total(params, stream, records, through):
    fields = ["town"] if params is BY_TOWN else params["key"]
    assert flat(run(SumByKey, params, stream, records, through=through)) == totals(SALES, *fields)


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        ({"route": "round-robin"}, 'same "town"'),
        ({"route": "local"}, 'same "town"'),
        ({"route": "demand"}, "partial = true"),
        ({"route": "broadcast"}, "answer for the same records"),
        ({"route": ByLastLetter}, 'the "key" that it goes by'),
        ({**LABELED, "key": "shop"}, 'labeled by "shop"'),
        ({**LABELED, "key": ["town", "shop"]}, "labeled by"),
        ({**LABELED, "encoders": ["json"], "decoders": ["json"]}, "only text"),
        ({"encoders": ["group"], "decoders": ["ungroup"]}, "several keys"),
    ],
)
def test_other_routes_are_refused_on_one_rank_too(stream, message):
    with pytest.raises(hws.TopologyError, match=message):
        run(SumByKey, BY_TOWN, stream, ranks=1)
    assert flat(run(SumByKey, BY_TOWN, stream, instances=1)) == totals(SALES, "town")


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_position_that_is_another_column_fails(ranks):
    with pytest.raises(hws.JobError, match=r"labeled by the field 'shop'.*by 'town'"):
        run(SumByKey, BY_TOWN, {**LABELED, "key": 0}, TABLES, ranks)


def test_keys_are_followed_through_decoders():
    rows, picked = [tuple(row.values()) for row in SALES], {"decoders": [{"use": "fields", "fields": [1, 2]}]}
    assert sorted(run(SumByKey, {}, picked, rows)) == totals(SALES, "town")
    with pytest.raises(hws.TopologyError, match="labeled by field 0"):
        run(SumByKey, {}, {**picked, **LABELED, "key": 0}, rows)
    doubled = [(town, 2 * total) for town, total in totals(SALES, "town")]
    assert flat(run(SumByKey, BY_TOWN, {"decoders": [Doubled]})) == doubled
    with pytest.raises(hws.JobError, match="another key than"):
        run(SumByKey, BY_TOWN, {**LABELED, "key": "town", "decoders": [OneTown]})


@pytest.mark.parametrize("stream", [{}, {"route": "round-robin"}])
def test_partial_totals_on_request(stream):
    parts = run(SumByKey, BY_TOWN, stream, partial=True)
    assert len(parts) == 12 and totals(parts, "town") == totals(SALES, "town")


def test_one_instance_takes_keys_that_no_route_could():
    assert run(SumByKey, {}, {}, [(frozenset("a"), 1)] * 2, through=True, instances=1) == [(frozenset("a"), 2)]


def test_windows():
    counted = run(CountWindow, {"size": 90, "key": False, "aggregate": "count"}, {})
    assert flat(counted) == [(None, 90, 90)]
    timed = run(TumblingWindow, {"size": 100, "time": "sold", "aggregate": "sum", **BY_TOWN}, {}, TABLES)
    assert flat(timed) == [(town, 0, 100, total) for town, total in totals(SALES, "town")]
    with pytest.raises(hws.TopologyError, match="all its records"):
        run(CountWindow, {"size": 9, "key": False}, {**LABELED, "key": "town"})
    with pytest.raises(hws.TopologyError, match="same field 0"):
        run(SumWords, {}, {"route": "local"})


def test_results_to_be_merged_are_not_written_as_they_are():
    assert run(TopK, {"k": 2, "key": "sold"}, {}) == SALES[:-3:-1]
    assert flat(run(Histogram, {"bins": [0, 90], "field": "sold"}, {}, TABLES)) == [(0, 90, 90)]
    with pytest.raises(hws.TopologyError, match="partial = true"):
        run(TopK, {"k": 2, "key": "sold"}, {"route": "round-robin"})


def joined(how, left, right, instances="all"):
    topology = hws.Topology("test")
    params = {"key": ["shop", "town"], "right_key": ["number", "place"], "how": how}
    topology.filter("join", Join, instances=instances, params=params)
    topology.read("left.csv", "join.left", **left)
    topology.read("right.csv", "join.right", **right)
    shops = [{"number": n, "place": f"t{n % 3}"} for n in range(14)]
    result = run_topology(topology, inputs={"join.left": SALES, "join.right": shops}, outputs=["join"], ranks=3)
    return sorted(map(repr, result.outputs["join"]))


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize(
    ("left", "right", "right_for"),
    [
        ({}, {}, "inner left right outer"),
        ({**LABELED, "key": "town"}, {}, "inner left right outer"),
        ({**LABELED, "key": ["town", "shop"]}, {**LABELED, "key": ["place", "number"]}, "inner left right outer"),
        ({}, {"route": "broadcast"}, "inner left"),
        ({"route": "broadcast"}, {"route": "demand"}, "inner right"),
        ({"route": "broadcast"}, {"route": "broadcast"}, ""),
        ({**LABELED, "key": "town"}, {**LABELED, "key": "number"}, ""),
        ({**LABELED, "key": "town"}, {**LABELED, "key": ["place"]}, ""),
        ({**LABELED, "key": ["town", "shop"]}, {**LABELED, "key": ["number", "place"]}, ""),
        ({"route": ByLastLetter, "key": "town"}, {**LABELED, "key": "place"}, ""),
    ],
)
def test_a_join_is_whole_or_refused(how, left, right, right_for):
    if how in right_for.split():
        assert joined(how, left, right) == joined(how, {}, {}, instances=1)
    else:
        with pytest.raises(hws.TopologyError, match="partial = true"):
            joined(how, left, right)


@pytest.mark.parametrize(
    ("routes", "expected"),
    [
        ((None, None, None), ["Broadcast", None, "Labeled"]),
        ((None, "broadcast", None), [None, "Broadcast", "Labeled"]),
        (("broadcast", None, "local"), ["Broadcast", None, "Local"]),
        ((None, "broadcast", "local"), None),
        (("broadcast", "broadcast", "labeled"), None),
        (("round-robin", "round-robin", "labeled"), None),
    ],
)
def test_the_layouts_of_knn(routes, expected):
    document = tomli.loads((EXAMPLES / "knn/topology.toml").read_text())
    for stream, route in zip(document["streams"], routes, strict=False):
        stream.pop("route", None)
        stream.update({"route": route} if route else {})
    if expected:
        streams = make_graph(document, {}, "test").streams[:3]
        assert [stream.route and stream.route.cls.__name__ for stream in streams] == expected
    else:
        with pytest.raises(hws.TopologyError, match="partial = true"):
            make_graph(document, {}, "test")


def test_own_classes_declare_it():
    class Towns(hws.Filter):
        partitioned_by = {"in": "town"}

        def process(self, port, record):
            self.send((record["town"], self.instance))

    class ByTown(SumByKey):
        def __init__(self):
            super().__init__("town", "sold")

    assert len(set(run(Towns, {}, {}, through=True))) == 4
    assert flat(run(ByTown, {}, {})) == totals(SALES, "town")
    for declared, message in [("town", "is a dict"), ({"inn": 0}, 'did you mean "in"'), ({"in": 1.5}, "name or pos")]:
        with pytest.raises(hws.TopologyError, match=message):
            run(type("Bad", (Towns,), {"partitioned_by": declared, "inputs": ("in",)}), {}, {})


def test_streams_that_come_later_are_labeled_alike():
    topology = single(SumByKey, BY_BOTH, {**LABELED, "key": "town"}, through=True)
    topology.document["streams"].append({"subscribe": "sale", "to": "it"})
    graph = graph_of(topology)
    more = {"filters": {"more": {"use": Relay, "carries": {"out": "sale"}}}, "streams": [{"from": "more", "to": "it"}]}
    for streams in (more["streams"], []):
        added = extend(graph, Fragment("more", {**more, "streams": streams}, suffix=" (1)")).out_of("more")
        assert [(stream.key, stream.as_written().route) for stream in added] == [("town", None)]
    more["streams"][0] |= {**LABELED, "key": "shop"}
    with pytest.raises(hws.TopologyError, match="differs from"):
        extend(graph, Fragment("more", more, suffix=" (1)"))


@pytest.mark.parametrize(
    ("stream", "refused"), [({}, False), ({"route": "round-robin"}, True), ({**LABELED, "key": "town"}, True)]
)
def test_a_rescale_from_one_instance(stream, refused):
    graph = graph_of(single(CountWindow, {"size": 2, "key": ["shop", "town"]}, stream, through=True, instances=1))
    spec = replace(graph.filters["it"], instances=3)
    graph = replace(graph, filters={**graph.filters, "it": spec})
    check_graph(graph, faults := Faults(), running=graph.filters)
    with faults:
        check_keys_can_move(graph, spec)
    assert bool(faults.found) == refused
