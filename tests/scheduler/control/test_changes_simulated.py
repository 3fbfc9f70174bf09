"""A job that is changed at seeded moments, and stopped or killed meanwhile, loses, doubles and misplaces nothing."""

import json
import math
import os
import random
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow as pa
import pytest

import hws
from hws.scheduler.job import DONE, FAILED, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 6))
KEYS, WINDOW = 5, 16
KEYLESS = ["round-robin", "demand", "local"]
PARTS = [
    "",
    'codecs = ["lz4"]',
    'encoders = [{ use = "group", size = 3 }]\ndecoders = ["ungroup"]',
]

#: Each simulated rank is a thread, and has its `link` here.
this_rank = threading.local()
#: How many records each instance of the source has sent, as far as this run knows.
sent = {}


class Source(hws.Filter):
    endless = True
    resume = "attributes"
    count = 0

    def generate(self):
        while True:
            numbers = range(self.count, self.count + 4)
            rows = [{"key": number % KEYS, "source": self.instance, "number": number} for number in numbers]
            if self.count % 3:
                for row in rows:
                    self.send(row)
            else:
                self.send_batch(pa.RecordBatch.from_pylist(rows))
            sent[self.instance] = self.count = numbers.stop
            self.send_watermark(self.count)
            yield hws.Wait(0.03)

    def finish(self):
        self.send([self.instance, self.count], "counts")


class Passes(hws.Filter):
    """It is slow now and then, so that changes meet full queues."""

    def process(self, port, row):
        if row["number"] % 8 == 0:
            this_rank.link.sleep(0.02)
        self.send(row)


class Keeps(hws.Filter):
    """Sends all that it got at the end."""

    def start(self):
        self.rows = []

    def process(self, port, row):
        self.rows.append(row)

    def finish(self):
        for row in self.rows:
            self.send(row)


class KeepsOwnKeys(Keeps):
    """It holds its first producer now and then, so that frames of old instances outlast a rescale of those."""

    def process(self, port, row):
        super().process(port, row)
        if len(self.rows) % 10 == 1:
            self.hold(0)
            self.set_timer(0.2)

    def on_timer(self, tag):
        self.release(0)

    def rescale(self, states):
        self.rows = [row for state in states for row in state["rows"] if self.owns(row["key"])]

    def finish(self):
        assert all(self.owns(row["key"]) for row in self.rows), "a key is at the wrong instance"
        super().finish()


class GoesRound(hws.Filter):
    def process(self, port, row):
        self.send(row, "out" if port == "again" else "again")


class FailsOnLastInstance(Keeps):
    def __init__(self):
        if self.instance == 2:
            raise ValueError("no room here")


def make_topology(rng):
    """Each filter's output is all the rows of the source. Only `window` sums them."""
    topology = hws.Topology("changing")
    topology.filter("source", Source, instances=rng.randint(1, 2))
    topology.write("source.counts", "counts.jsonl")
    window = {"size": WINDOW, "time": "number", "key": "key", "aggregate": "sum", "value": "number"}
    for name, use, source, keys in [
        ("passes", Passes, "source", {"route": rng.choice(KEYLESS)}),
        ("keeps", Keeps, "passes", {"route": rng.choice(KEYLESS)}),
        ("keyed", KeepsOwnKeys, "passes", {"route": "labeled", "key": "key"}),
        ("window", "hws.filters:TumblingWindow", "passes", {"route": "labeled", "key": "key"}),
        ("fixed", Keeps, "source", {"route": "labeled", "key": "key"}),
        ("round", GoesRound, "source", {"route": "round-robin"}),
    ]:
        topology.filter(name, use, instances=rng.randint(1, 3), params=window if name == "window" else {})
        topology.stream(source, name, **keys)
        topology.write(name, f"{name}.jsonl")
    topology.stream("round.again", "round.again", route="round-robin")
    return topology


@dataclass
class Change:
    verb: str
    arguments: dict = field(default_factory=dict)
    #: Words of the refusal that is due.
    refusal: str | None = None
    #: Words of the refusal that is due if a run that was killed had made the change.
    if_made: str | None = None
    asked: int = 0
    #: For each instance of the source, bounds on how many records it had sent when the change was made.
    earliest: dict = field(default_factory=dict)
    latest: dict = field(default_factory=dict)


def addition(name, text, **keys):
    return Change("add", {"file": os.path.abspath(f"{name}.toml"), "text": text, "overrides": {}}, **keys)


def tap(name, rng, use="Keeps"):
    return f"""
        [filters.{name}]
        use = "{__name__}:{use}"
        instances = {3 if use == "FailsOnLastInstance" else rng.randint(1, 3)}
        [[streams]]
        from = "source"
        to = "{name}"
        route = "{rng.choice(KEYLESS)}"
        {rng.choice(PARTS)}
        [[streams]]
        from = "{name}"
        write = "{name}.jsonl"
        """


def refused_change(rng):
    cycle = '[[streams]]\nfrom = "keeps"\nto = "passes"\nroute = "local"'
    return rng.choice(
        [
            Change("remove", {"name": "nobody"}, 'no filter "nobody"'),
            Change("remove", {"name": "round"}, "cycle"),
            Change("rescale", {"name": "round", "instances": "2"}, "cycle"),
            Change("rescale", {"name": "source", "instances": "3"}, "it is a source"),
            Change("rescale", {"name": "passes", "instances": "0"}, "instances"),
            addition("cycle", cycle, refusal="cycle"),
            addition("twin", tap("keyed", rng), refusal="already has"),
            addition("broken", tap("broken", rng, "FailsOnLastInstance"), refusal="no room here"),
        ]
    )


def make_changes(rng):
    """The changes, and for each filter that may be removed, those that begin and end its input."""
    changes, lives = [], {"fixed": [None, None]}
    for number in range(6):
        present = [name for name, (_, removal) in lives.items() if not removal]
        verb = rng.choice(["add", "remove", "rescale", "rescale", "refused"])
        if verb == "add":
            name = f"tap{number}"
            change = addition(name, tap(name, rng, rng.choice(["Keeps", "Passes"])), if_made="already has")
            lives[name] = [change, None]
        elif verb == "remove" and present:
            name = rng.choice(present)
            change = lives[name][1] = Change("remove", {"name": name}, if_made="no filter")
        elif verb == "rescale":
            name = rng.choice(["passes", "passes", "keeps", "keyed", "window", *present])
            refusal = "no rescale(states)" if name == "fixed" else None
            change = Change("rescale", {"name": name, "instances": str(rng.randint(1, 4))}, refusal)
        else:
            change = refused_change(rng)
        changes.append(change)
    return [*changes, Change("stop")], lives


class Operator:
    """Asks for the changes one by one, through the files that `hws ctl` uses. It asks a resumed job again."""

    def __init__(self, changes, run_dir):
        self.changes, self.run_dir = list(changes), run_dir
        self.requests = 0
        self.answer = None

    def on_turn(self):
        change = self.changes[0]
        if self.answer is None and sent:
            self.ask(change)
        elif self.answer and self.answer.exists() and change.verb != "stop":
            problem, self.answer = json.loads(self.answer.read_text()), None
            if problem != "the job is stopping":
                self.check(self.changes.pop(0), problem)

    def ask(self, change):
        self.requests += 1
        change.asked += 1
        for source in range(2):
            change.earliest[source] = min(change.earliest.get(source, math.inf), sent.get(source, 0))
        request = {"verb": change.verb, "arguments": change.arguments}
        (self.run_dir / f"hws-control/{self.requests}.request").write_text(json.dumps(request))
        self.answer = self.run_dir / f".{self.requests}.answer"

    def check(self, change, problem):
        change.latest = dict(sent)
        if change.refusal:
            assert change.refusal in (problem or ""), (change, problem)
        elif problem:
            assert change.asked > 1 and change.if_made and change.if_made in problem, (change, problem)


def run_until(moment, kill, graph, settings, operator, rng):
    """Returns the job's status."""

    def main(link):
        this_rank.link, receive = link, link.receive

        def on_turn():
            assert link.clock < 60, "the job does not end"
            if link.rank == 0:
                operator.on_turn()
            if kill and link.rank == link.size - 1 and link.clock > moment:
                raise MemoryError
            return receive()

        link.receive = on_turn
        return Job(link, settings, lambda: not kill and link.rank == 0 and link.clock > moment).run(lambda _: graph)

    sent.clear()
    operator.answer = None
    outcomes = Simulation(rng.randint(1, 4), 2, rng.random()).run(main)
    for outcome in outcomes:
        assert not outcome.message or "MemoryError" in outcome.message, outcome.message
    return outcomes[0].status


def read(name):
    with open(f"{name}.jsonl") as file:
        return [json.loads(line) for line in file]


def numbers_by_source(name):
    numbers = defaultdict(list)
    for row in read(name):
        numbers[row["source"]].append(row["number"])
    return defaultdict(list, {source: sorted(own) for source, own in numbers.items()})


def check_outputs(lives):
    counts = dict(read("counts"))
    assert all(counts.values())
    for name in ("passes", "keeps", "keyed", "round"):
        assert numbers_by_source(name) == {source: list(range(count)) for source, count in counts.items()}, name
    sums = Counter()
    for count in counts.values():
        for number in range(count):
            sums[number % KEYS, number - number % WINDOW] += number
    assert sorted(((row["key"], row["start"]), row["value"]) for row in read("window")) == sorted(sums.items())
    for name, (added, removed) in lives.items():
        for source, count in counts.items():
            first = bounds(added, source, count) if added else (0, 0)
            last = bounds(removed, source, count) if removed else (count, count)
            if numbers := numbers_by_source(name)[source]:
                start, stop = numbers[0], numbers[-1] + 1
                assert numbers == list(range(start, stop)), name
                assert first[0] <= start <= first[1] and last[0] <= stop <= last[1], name
            else:
                assert last[0] <= first[1], name


def bounds(change, source, count):
    return change.earliest[source], change.latest.get(source, count)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("checkpoints", [False, True])
def test_changes(checkpoints, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    rng = random.Random(seed)
    graph = make_graph(make_topology(rng).document, {}, "changing.py")
    changes, lives = make_changes(rng)
    operator = Operator(changes, tmp_path / "run")
    limits = Limits(64, rng.choice([1, 600, 5000]), spill_bytes=500, wide_instances=rng.choice([1, 32]))
    saved = Checkpoints(tmp_path / "saved", 0.2) if checkpoints else None
    settings = Settings(limits, True, operator.run_dir, saved, owns_process=False)
    moment, endings = 0.2 if checkpoints else math.inf, []
    while DONE not in endings:
        endings.append(run_until(moment * rng.uniform(0.5, 2), rng.random() < 0.5, graph, settings, operator, rng))
        moment *= 1.3
    assert operator.changes == changes[-1:]
    assert bool({STOPPED, FAILED} & set(endings)) == checkpoints
    check_outputs(lives)
    final = json.loads((operator.run_dir / "topology.json").read_text())["filters"]
    assert {name for name in lives if name in final} == {name for name, (_, removal) in lives.items() if not removal}
    rescaled = {
        it.arguments["name"]: it.arguments["instances"] for it in changes if it.verb == "rescale" and not it.refusal
    }
    for name in rescaled.keys() & final.keys():
        assert len(final[name]["ranks"]) == int(rescaled[name])
