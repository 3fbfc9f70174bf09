"""The answer does not depend on which instances share a rank."""

import array
import collections
import random
import re
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest

import hws
from hws.filters import Apply
from hws.objects.copying import own_copy
from hws.testing import run_topology

RECORDS = list(range(200))


def totals(use, ranks, params=None, **stream):
    topology = hws.Topology("shared")
    topology.filter("f", use, instances=4, params=params or {})
    topology.read("in.txt", "f", **stream)
    return run_topology(topology, inputs={"f": RECORDS}, outputs=["f"], ranks=ranks, seed=ranks).outputs["f"]


class Base(hws.Filter):
    seen = []
    count = 0


class ThroughSelf(Base):
    def process(self, port, record):
        self.seen.append(record)

    def finish(self):
        self.send(len(self.seen))


class ThroughTheClass(Base):
    def process(self, port, record):
        Base.seen.append(record)
        type(self).count += 1
        for _ in range(50):  # It blocks, and others run inside this call.
            self.send(0)

    def finish(self):
        assert self.count == len(self.seen)
        self.send(ThroughTheClass.count)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("use", [ThroughSelf, ThroughTheClass])
def test_class_attributes(use, ranks):
    try:
        assert [total for total in totals(use, ranks) if total] == [50] * 4
    finally:
        Base.seen.clear()
        ThroughTheClass.count = 0


def test_class_attributes_of_parts_and_of_one_class_in_two_filters():
    class Once(hws.Decoder):
        seen = set()

        def decode(self, record):
            if record % 2 not in self.seen:
                self.seen.add(record % 2)
                self.deliver(record)

    class Distinct(hws.Filter):
        seen = set()

        def process(self, port, record):
            if record not in self.seen:
                self.seen.add(record)
                self.send(record)

    topology = hws.Topology("chain")
    topology.read("in.txt", topology.filter("a", Distinct, instances=2), decoders=[Once])
    topology.stream("a", topology.filter("b", Distinct))
    assert sorted(run_topology(topology, inputs={"a": RECORDS}, outputs=["b"]).outputs["b"]) == [0, 1, 100, 101]


@dataclass
class Bag:
    items: list = field(default_factory=list)
    lock: object = field(default_factory=threading.Lock)


PARAMS = {
    "set": (set, lambda it, x: it.add(x), len),
    "counter": (collections.Counter, lambda it, x: it.update([x]), len),
    "deque": (collections.deque, lambda it, x: it.append(x), len),
    "array": (lambda: np.zeros(200), lambda it, x: it.put(x, 1), np.sum),
    "typed": (lambda: array.array("i"), lambda it, x: it.append(x), len),
    "bytes": (bytearray, lambda it, x: it.append(x), len),
    "tuple": (lambda: ([],), lambda it, x: it[0].append(x), lambda it: len(it[0])),
    "object": (Bag, lambda it, x: it.items.append(x), lambda it: len(it.items)),
    "method": (lambda: [].append, lambda it, x: it(x), lambda it: len(it.__self__)),
}


class Keeps(hws.Filter):
    def __init__(self, kept, kind):
        self.kept, (_, self.add, self.size) = kept, PARAMS[kind]

    def process(self, port, record):
        self.add(self.kept, record)

    def finish(self):
        self.send(self.size(self.kept))


@pytest.mark.parametrize("kind", PARAMS)
def test_params_of_any_type(kind):
    assert totals(Keeps, 1, {"kept": PARAMS[kind][0](), "kind": kind}) == [50] * 4


def test_a_closure_as_a_param():
    count = 0

    def number(record):
        nonlocal count
        count += 1
        return count

    assert sorted(totals(Apply, 1, {"function": number})) == sorted(list(range(1, 51)) * 4)


def test_a_generator_as_a_param_is_refused_for_several_instances():
    with pytest.raises(hws.TopologyError, match="cannot share the generator"):
        totals(Keeps, 1, {"kept": (number for number in RECORDS), "kind": "set"})


def test_what_has_no_state_of_its_own_is_not_copied():
    table = np.zeros(3)
    table.flags.writeable = False
    same = [table, object(), threading.Lock(), re, Bag, len, PARAMS["set"][1]]
    assert all(copy is original for copy, original in zip(own_copy(same), same, strict=True))
    assert own_copy(random.uniform).__self__ is random.uniform.__self__


GLOBALS = """
import collections, random, hws, numpy as np
import helper
COUNTS = collections.Counter()
N = 0
class Count(hws.Filter):
    def start(self):
        random.seed(self.instance), np.random.seed(self.instance)
        self.drawn = 0
    def process(self, port, line, seen=[]):
        global N
        N += 1
        COUNTS[line] += 1
        seen.append(line), helper.note()
        self.drawn += random.randrange(100) + int(np.random.randint(100))
        self.seen = len(seen)
    def finish(self):
        self.send((self.instance, N, COUNTS.total(), self.seen, helper.Notes.count, self.drawn))
topology = hws.Topology("globals")
topology.read("in.txt", topology.filter("count", Count, instances=3), route="round-robin")
topology.write("count", "out.txt")
"""


def test_globals_and_seeded_generators(job):
    job.write("job.py", GLOBALS)
    job.write("helper.py", "class Notes:\n    count = 0\ndef note():\n    Notes.count += 1")
    job.write("in.txt", "x\n" * 9000)
    expected = []
    for instance in range(3):
        plain, numpy = random.Random(instance), np.random.RandomState(instance)
        drawn = sum(plain.randrange(100) + numpy.randint(100) for _ in range(3000))
        expected.append("\t".join(map(str, [instance, 3000, 3000, 3000, 3000, drawn])))
    for ranks in (None, 2):
        job.run("job.py", ranks=ranks)
        assert sorted(job.lines("out.txt")) == expected
