"""The code of a script on the ranks, and what comes back from them."""

import dataclasses
import threading

import pytest

import hws
from hws.shipping.parcels import pack
from hws.support import returns


def test_a_scripts_definitions_work_on_any_number_of_ranks(job, script):
    job.write("elsewhere/helper.py", "def triple(x): return 3 * x")
    job.write("data/offset.txt", "100")
    done = script.run(
        """
        import collections, dataclasses, enum, functools, inspect, random, threading
        from random import random as draw
        sys.path.append(os.path.abspath("elsewhere"))
        import helper
        os.chdir("data")
        print("top level")

        class Side(enum.Enum):
            LEFT = 1

        Pair = collections.namedtuple("Pair", "side value")
        LOCK = threading.Lock()

        @functools.cache
        def offset():
            return int(open("offset.txt").read())

        @functools.singledispatch
        def describe(value):
            return "other"

        describe.register(int, lambda value: "int")

        @dataclasses.dataclass
        class Box:
            content: object

            @functools.cached_property
            def kind(self):
                return describe(self.content.value)

        def main(ranks):
            @dataclasses.dataclass(frozen=True, slots=True)
            class Local:
                value: int

            calls = 0

            def count():
                nonlocal calls
                calls += 1

            def work(record):
                before = calls
                count()
                with LOCK:
                    pair = Pair(Side.LEFT, helper.triple(record.value) + offset())
                assert calls == before + 1 and "def work" in inspect.getsource(work)
                print("on a rank")
                return Box(pair), Box(pair).kind, record, draw(), os.getpid()

            boxes, kinds, records, drawn, processes = zip(*through(work, map(Local, range(4)), ranks=ranks))
            assert sorted(boxes, key=lambda box: box.content.value) == [Box((Side.LEFT, 100 + 3 * n)) for n in range(4)]
            assert type(boxes[0].content) is Pair and set(kinds) == {"int"} and len(set(drawn)) == 4
            assert set(records) == set(map(Local, range(4))) and Local.__qualname__ == "main.<locals>.Local"
            assert len(set(processes)) == ranks and (os.getpid() in processes) == (ranks == 1)

        main(2)
        main(1)
        """
    )
    assert done.stdout.count("top level") == 1 and done.stdout.count("on a rank") == 8


def test_kernels_are_made_again_on_the_ranks(script):
    script.run(
        """
        from hws.filters import kernel
        FACTOR = 2

        @kernel
        def scaled(x):
            return FACTOR * x

        assert sorted(through(lambda x: scaled(x), [1, 2], ranks=2)) == [2, 4]
        assert "numba" not in sys.modules
        """
    )


def test_a_compiled_filter_is_compiled_on_the_ranks_as_its_globals_are_then(script):
    script.run(
        """
        class Keep(hws.Filter):
            def process(self, port, record):
                returns.hand_back(record)

        @hws.compiled
        class Gate(hws.Filter):
            def process(self, port, number):
                if number > LEAST:
                    self.send(2 * number)

        topology = topology_of(range(6), Gate)
        topology.stream("last", topology.filter("keep", Keep))
        for LEAST, expected in ((3, [8, 10]), (4, [10])):
            assert sorted(hws.run(topology, ranks=2).returned) == expected
        """
    )


def test_instances_that_share_the_callers_process_have_globals_of_their_own(script):
    script.run(
        """
        seen = []

        class Count(hws.Filter):
            def process(self, port, record):
                seen.append(record)
            def finish(self):
                returns.hand_back(len(seen))

        assert hws.run(topology_of(range(6), Count, instances=2), ranks=1).returned == [3, 3]
        """
    )


def test_a_module_that_cannot_be_imported_by_name_is_shipped_too(tmp_path, monkeypatch):
    @dataclasses.dataclass
    class Point:
        x: int

    class Make(hws.Filter):
        def generate(self):
            yield Point(self.instance)

    class Keep(hws.Filter):
        def process(self, port, record):
            returns.hand_back(record)

    monkeypatch.chdir(tmp_path)
    topology = hws.Topology("points")
    topology.stream(topology.filter("make", Make, instances="all"), topology.filter("keep", Keep))
    assert sorted(hws.run(topology, ranks=2).returned, key=lambda point: point.x) == [Point(0), Point(1)]


def test_what_cannot_be_sent_is_named():
    storage = threading.local()

    def look_up(record):
        return storage.value

    with pytest.raises(hws.TopologyError, match=r'test_shipped_code.py:\d+: look_up uses "storage", .*start\(\)'):
        pack({"function": look_up})
