"""The tests that every transport must pass. The filters of their jobs raise if a promise of streams is broken."""

import inspect
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hws import Filter, JobError, Route, Topology
from hws.testing.running import run_topology

_LIMITS = {"frame_bytes": 512, "lane_bytes": 4096, "lost_seconds": 5}
INSTANCES = 3


class TransportSuite:
    """Subclass it under a name that pytest collects, and set `transport`."""

    #: A `Transport` class, or what a topology would name it by.
    transport: Any
    options: Mapping[str, Any] = {}
    #: Such as ["mpiexec", "-n", "3"]. With none, three ranks are simulated in this process.
    launcher: Sequence[str] = ()
    timeout = 120.0

    def test_records_arrive_once_and_in_order(self) -> None:
        self.run("order")

    def test_an_empty_stream_ends(self) -> None:
        self.run("nothing")

    def test_large_frames_cross_in_both_directions(self) -> None:
        self.run("large")

    def test_codecs_stack_on_it(self) -> None:
        self.run("codec")

    def test_a_slow_consumer_slows_its_producers(self) -> None:
        self.run("backpressure")

    def test_consumers_own_what_they_get(self) -> None:
        self.run("copies")

    def test_a_halted_consumer_blocks_nobody(self) -> None:
        self.run("halt")

    def test_a_cycle_runs_dry(self) -> None:
        self.run("cycle")

    def test_a_failure_ends_the_job(self) -> None:
        try:
            self.run("failure")
        except JobError as error:
            if "ZeroDivisionError: on purpose" not in str(error):
                raise
        else:
            raise AssertionError("the job succeeded though its consumer raised")

    def run(self, scenario: str) -> None:
        use = self.transport
        if self.launcher and isinstance(use, type):
            use = f"{inspect.getfile(use)}:{use.__qualname__}"
        transport = {"use": use, **self.options} if self.options else use
        if not self.launcher:
            run_topology(build(scenario, transport), ranks=3, limits=_LIMITS)
            return
        with tempfile.TemporaryDirectory(dir=".", prefix=".hws-suite-") as folder:
            file = Path(folder, "scenario.py")
            file.write_text(f"from {__name__} import build\ntopology = build({scenario!r}, {transport!r})\n")
            limits = [f"--limit={name}={value}" for name, value in _LIMITS.items()]
            self._launch([*self.launcher, sys.executable, "-m", "hws", str(file), "--run-dir", folder, *limits])

    def _launch(self, command: list[str]) -> None:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            try:
                errors = process.communicate(timeout=self.timeout)[1]
            finally:
                process.terminate()  # Unlike a kill, this lets the launcher end its ranks.
        if process.returncode:
            raise JobError(errors)


def _require(condition: object, promise: str) -> None:
    if not condition:
        raise AssertionError(promise)


class Numbers(Filter):
    def __init__(self, count: int, padding: int = 0) -> None:
        self.count, self.padding = count, padding

    def generate(self) -> Iterator[Any]:
        for number in range(self.count):
            yield self.instance, number, time.time(), bytes([number % 251]) * self.padding


class InOrder(Filter):
    def __init__(self, count: int, padding: int = 0) -> None:
        self.count, self.padding = count, padding
        self.seen: defaultdict[int, int] = defaultdict(int)

    def process(self, port: str, record: Any) -> None:
        producer, number, _, padding = record
        _require(number == self.seen[producer], "every record arrives once, and in order")
        _require(padding == bytes([number % 251]) * self.padding, "a record arrives whole")
        self.seen[producer] += 1

    def finish(self) -> None:
        _require([self.seen[producer] for producer in range(INSTANCES)] == [self.count] * INSTANCES, "all arrive")


class SlowConsumer(InOrder):
    """No record can have been made before those far ahead of it were handled."""

    def start(self) -> None:
        self.handled: defaultdict[int, list[float]] = defaultdict(list)

    def process(self, port: str, record: Any) -> None:
        super().process(port, record)
        handled = self.handled[record[0]]
        _require(len(handled) < 20 or record[2] >= handled[-20], "a slow consumer slows its producers")
        time.sleep(0.001)
        handled.append(time.time())


class Halts(Filter):
    def process(self, port: str, record: Any) -> None:
        self.halt()


class Fails(Filter):
    def process(self, port: str, record: Any) -> None:
        raise ZeroDivisionError("on purpose")


class ReusesArray(Filter):
    def generate(self) -> Iterator[Any]:
        import numpy as np

        array = np.empty(20_000)
        for number in range(30):
            array[:] = number
            yield array


class KeepsArrays(Filter):
    def start(self) -> None:
        self.kept: list[Any] = []

    def process(self, port: str, record: Any) -> None:
        record += 1
        self.kept.append(record)

    def finish(self) -> None:
        values = sorted(value for array in self.kept for value in set(array.tolist()))
        _require(values == sorted(list(range(1, 31)) * INSTANCES), "a consumer has its own copy of what was sent")


class CountsDown(Filter):
    def start(self) -> None:
        self.seen = 0
        self.send(40)

    def process(self, port: str, record: int) -> None:
        self.seen += 1
        if record > 1:
            self.send(record - 1)

    def finish(self) -> None:
        _require(self.seen == 40, "a cycle ends only when it is dry")


class NextInstance(Route):
    def pick(self, record: Any) -> int:
        return (self.instance + 1) % self.consumers


#: For each: the producer and the consumer with their params, and the stream's other keys.
_PAIRS: dict[str, tuple[Any, ...]] = {
    "order": (Numbers, {"count": 2000}, InOrder, {"count": 2000}, {}),
    "nothing": (Numbers, {"count": 0}, InOrder, {"count": 0}, {}),
    "large": (Numbers, {"count": 2, "padding": 9 << 20}, InOrder, {"count": 2, "padding": 9 << 20}, {}),
    "codec": (Numbers, {"count": 99, "padding": 99}, InOrder, {"count": 99, "padding": 99}, {"codecs": ["lz4"]}),
    "backpressure": (Numbers, {"count": 60, "padding": 999}, SlowConsumer, {"count": 60, "padding": 999}, {}),
    "copies": (ReusesArray, {}, KeepsArrays, {}, {}),
    "halt": (Numbers, {"count": 2000}, Halts, {}, {}),
    "failure": (Numbers, {"count": 2000}, Fails, {}, {}),
}


def build(scenario: str, transport: Any) -> Topology:
    topology = Topology(scenario)
    if scenario == "cycle":
        topology.filter("ring", CountsDown, instances=INSTANCES)
        topology.stream("ring", "ring", route=NextInstance, transport=transport)
        return topology
    producer, producer_params, consumer, consumer_params, keys = _PAIRS[scenario]
    topology.filter("producer", producer, instances=INSTANCES, params=producer_params)
    topology.filter("consumer", consumer, instances=2, params=consumer_params)
    topology.stream("producer", "consumer", route="broadcast", transport=transport, **keys)
    return topology
