"""Filters that do next to nothing, so that what is timed is the engine."""

from collections.abc import Iterator
from typing import Any

import hws


class Pairs(hws.Filter):
    def __init__(self, count: int) -> None:
        self.count = count

    def generate(self) -> Iterator[tuple[str, int]]:
        keys = [f"key{number}" for number in range(1000)]
        for number in range(self.instance, self.count, self.instances):
            yield keys[number % 1000], number


class Totals(hws.Filter):
    def start(self) -> None:
        self.totals: dict[str, int] = {}

    def process(self, port: str, record: tuple[str, int]) -> None:
        key, number = record
        self.totals[key] = self.totals.get(key, 0) + number

    def finish(self) -> None:
        for item in self.totals.items():
            self.send(item)


class Arrays(Pairs):
    def generate(self) -> Iterator[Any]:
        import numpy as np

        array = np.arange(1 << 17, dtype=np.float64)
        for number in range(self.count):
            array[0] = array[-1] = number
            yield array


class Ends(Totals):
    def process(self, port: str, record: Any) -> None:
        super().process(port, ("sum", int(record[0] + record[-1])))
