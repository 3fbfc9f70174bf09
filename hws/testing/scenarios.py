"""Jobs that try a transport against the promises of a stream. Their filters raise if one is broken."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from hws import Filter, Route, Topology

INSTANCES = 3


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
        array = np.empty(20_000)
        for number in range(30):
            array[:] = number
            yield array


class KeepsArrays(Filter):
    def start(self) -> None:
        self.kept: list[np.ndarray] = []

    def process(self, port: str, record: np.ndarray) -> None:
        record += 1
        self.kept.append(record)

    def finish(self) -> None:
        values = sorted(value for array in self.kept for value in np.unique(array))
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
