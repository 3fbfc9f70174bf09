"""Writes a table of numbers and text, about 100 bytes a row, and stops itself once at each of the given steps."""

import os
import signal
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

import hws

ROWS = 100_000


class Table(hws.Filter):
    resume = "attributes"

    def __init__(self, steps: int, stops: int) -> None:
        self.steps, self.stops, self.step = steps, stops, 0

    def generate(self) -> Iterator[hws.Batch]:
        stop_steps = {self.steps * (number + 1) // (self.stops + 1) for number in range(self.stops)}
        while self.step < self.steps:
            self.step += 1
            if self.instance == 0 and self.step in stop_steps:
                os.kill(os.getpid(), signal.SIGTERM)
            random = np.random.default_rng([self.instance, self.step])
            letters = random.integers(ord("a"), ord("z") + 1, (ROWS, 64), np.uint8)
            text = pa.array(letters.view("S64").ravel(), pa.binary()).cast(pa.string())
            ids = ((self.step - 1) * self.instances + self.instance) * ROWS + np.arange(ROWS)
            yield hws.Batch(pa.record_batch({"id": ids, "x": random.random(ROWS), "y": ids % 99_991, "text": text}))


topology = hws.Topology("table", params={"steps": 1, "stops": 0, "output": "table.csv"})
topology.filter("table", Table, instances=2, params={"steps": "${steps}", "stops": "${stops}"})
topology.write("table", "${output}")
