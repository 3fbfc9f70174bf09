"""Five small steps on a stream of dicts: as five filters on one rank, or as one that does them all."""

from collections.abc import Iterator
from typing import Any

import hws

Reading = dict[str, Any]


class Readings(hws.Filter):
    def __init__(self, count: int) -> None:
        self.count = count

    def generate(self) -> Iterator[Reading]:
        for number in range(self.instance, self.count, self.instances):
            yield {"sensor": number & 63, "level": number % 1000}


class Calibrate(hws.Filter):
    def process(self, port: str, reading: Reading) -> None:
        self.send({"sensor": reading["sensor"], "level": reading["level"] * 0.5 + 3})


class Cut(hws.Filter):
    def process(self, port: str, reading: Reading) -> None:
        if reading["level"] > 10:
            self.send(reading)


class Name(hws.Filter):
    def process(self, port: str, reading: Reading) -> None:
        self.send((f"s{reading['sensor']}", reading["level"]))


class Round(hws.Filter):
    def process(self, port: str, pair: tuple[str, float]) -> None:
        self.send((pair[0].upper(), round(pair[1])))


class Total(hws.Filter):
    def start(self) -> None:
        self.totals: dict[str, int] = {}

    def process(self, port: str, pair: tuple[str, int]) -> None:
        self.totals[pair[0]] = self.totals.get(pair[0], 0) + pair[1]

    def finish(self) -> None:
        for total in self.totals.items():
            self.send(total)


class Fused(Total):
    def process(self, port: str, reading: Any) -> None:
        reading = {"sensor": reading["sensor"], "level": reading["level"] * 0.5 + 3}
        if reading["level"] > 10:
            pair = (f"s{reading['sensor']}", reading["level"])
            pair = (pair[0].upper(), round(pair[1]))
            self.totals[pair[0]] = self.totals.get(pair[0], 0) + pair[1]


def make(name: str, steps: list[type[hws.Filter]]) -> hws.Topology:
    topology = hws.Topology(name, params={"count": 1000})
    last = topology.filter("readings", Readings, instances="all", params={"count": "${count}"})
    for step in steps:
        topology.stream(last, last := topology.filter(step.__name__, step, instances="all"), route="local")
    topology.write(last, "totals.txt")
    return topology


topology = make("chain", [Calibrate, Cut, Name, Round, Total])
