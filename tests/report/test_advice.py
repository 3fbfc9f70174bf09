"""Jobs run on simulated ranks, whose clocks move by what a filter says that its work costs."""

import json

import pytest

import hws
from hws.report.findings import advise, find
from hws.report.page import render
from hws.report.run import read_run
from hws.scheduler.job import Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

RECORDS = 600


class Stage(hws.Filter):
    def __init__(self, cost):
        self.cost = cost

    def process(self, port, record):
        self._hws_task.context.link.sleep(self.cost)
        if self.outputs:
            self.send(record)


class Source(Stage):
    def __init__(self, cost, keys):
        self.cost, self.keys = cost, keys

    def generate(self):
        for number in range(RECORDS):
            self._hws_task.context.link.sleep(self.cost)
            yield number % self.keys, number


@pytest.fixture
def chain(tmp_path):
    def run(costs, counts, ranks, route="round-robin", source_cost=0.0, keys=RECORDS, **placing):
        topology = hws.Topology("lopsided")
        last = topology.filter("source", Source, params={"cost": source_cost, "keys": keys})
        for name, cost in costs.items():
            topology.filter(name, Stage, params={"cost": cost}, instances=counts.get(name, 1), **placing.get(name, {}))
            topology.stream(last, name, **({"route": route} if route else {}))
            last = name
        graph = make_graph(topology.document, {}, "lopsided")
        settings = Settings(Limits(), quiet=True, run_dir=tmp_path, owns_process=False)
        outcomes = Simulation(ranks).run(lambda link: Job(link, settings).run(lambda _: graph))
        assert [outcome.status for outcome in outcomes] == [0] * ranks, outcomes
        return read_run(tmp_path)

    return run


@pytest.mark.parametrize(
    ("costs", "counts", "ranks", "gain"),
    [
        ({"slow": 0.02, "light": 0.0002}, {}, 2, 1.7),
        ({"light": 0.0005, "slow": 0.02, "last": 0.0005}, {"light": 4, "last": 2}, 8, 4),
        ({"slow": 0.03, "middling": 0.01}, {}, 12, 6),
    ],
)
def test_the_advice_makes_a_lopsided_job_faster(chain, costs, counts, ranks, gain):
    before = chain(costs, counts, ranks)
    advice = advise(before)
    assert find(before, advice)[0].startswith("The bottleneck is “slow”.")
    after = chain(costs, counts | advice.counts, ranks)
    assert after.usages[list(costs)[-1]].total("records_in") == RECORDS
    assert after.counters["seconds"] < before.counters["seconds"] / gain
    assert max(usage.longest for usage in after.usages.values()) <= advice.seconds_after * 1.1


def test_a_costly_source_keeps_a_rank_to_itself(chain):
    assert advise(chain({"slow": 0.02}, {}, 6, source_cost=0.004)).counts == {"slow": 5}


def test_the_advice_heeds_cores_and_beside(chain):
    assert advise(chain({"slow": 0.02}, {}, 7, source_cost=0.001, slow={"cores": 2})).counts == {"slow": 3}
    assert advise(chain({"slow": 0.02}, {}, 6, slow={"beside": "source"})) is None


def test_a_filter_without_a_route_is_told_that_it_needs_one(chain):
    run = chain({"slow": 0.01}, {}, 4, route=None)
    assert advise(run).counts == {"slow": 4}
    assert "instances = 4" in render(run) and "needs a route" in render(run)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"counts": {"slow": 4}}, "other instance counts would not help"),
        ({"counts": {}, "source_cost": 0.05}, "It is a source"),
        ({"counts": {"slow": 3}, "route": "labeled", "keys": 1}, "3.0 times their mean. A few keys"),
        ({"counts": {"slow": 2}, "route": "broadcast"}, "The bottleneck is “slow”"),
    ],
)
def test_no_counts_are_suggested_where_they_would_not_help(chain, options, words):
    run = chain({"slow": 0.01}, ranks=4, **options)
    assert advise(run) is None
    assert words in " ".join(find(run, None))


def test_crowded_ranks_are_pointed_out(chain):
    run = chain({"slow": 0.001}, {}, 2)
    assert "outnumber" not in " ".join(find(run, None))
    run.counters["ranks"][1]["cores"] = 0.25
    assert "only 25% of a core" in " ".join(find(run, None))


@pytest.mark.parametrize("route", [None, "round-robin", "demand", "broadcast"])
def test_what_waits_in_a_queue_is_not_done(tmp_path, route):
    (tmp_path / "in.txt").write_text("a line\n" * RECORDS)
    topology = hws.Topology("queued")
    topology.filter("slow", Stage, params={"cost": 0.04}, instances=2)
    if route:
        topology.filter("quick", Stage, params={"cost": 0})
        topology.stream("quick", "slow", route=route)
    topology.read(tmp_path / "in.txt", "quick" if route else "slow")
    graph, seen = make_graph(topology.document, {}, "queued"), []
    settings = Settings(owns_process=False, on_progress=seen.append)
    ended = Simulation(3).run(lambda link: Job(link, settings).run(lambda _: graph))[0].counters
    assert ended["input_done"] == 1 and len(seen) > 5
    for counters in seen:
        assert counters["input_done"] == pytest.approx(counters["seconds"] / ended["seconds"], abs=0.15)


def test_counters_may_lack_instances_and_name_removed_filters(chain, tmp_path):
    counters = chain({"slow": 0.01, "gone": 0.03, "silent": 0.001}, {"slow": 2}, 6).counters
    topology = json.loads((tmp_path / "topology.json").read_text())
    del topology["filters"]["gone"], counters["filters"]["slow"][1], counters["filters"]["silent"][:]
    topology["streams"] = [stream for stream in topology["streams"] if "gone" not in stream["name"]]
    (tmp_path / "topology.json").write_text(json.dumps(topology))
    (tmp_path / "counters.json").write_text(json.dumps(counters))
    run = read_run(tmp_path)
    assert advise(run) is None
    assert find(run, None)[0].startswith("The bottleneck is “gone”.")
