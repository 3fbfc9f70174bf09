# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs
"""A dict of 1,000 live keys that all rows pass through: `python window.py ROWS plain|compiled`."""

import sys

import numpy as np

import hws
from hws.testing import run_topology

_BATCH = 100_000


class Numbers(hws.Filter):
    def generate(self):
        for start in range(0, int(sys.argv[1]), _BATCH):
            yield hws.Batch(np.arange(start, start + _BATCH))


class Window(hws.Filter):
    def start(self):
        self.open = {}

    def process(self, port, number):
        self.open[number] = f"job {number}"
        self.open.pop(number - 1000, None)

    def finish(self):
        self.send(list(self.open.values()))


if __name__ == "__main__":
    job = hws.Topology("window")
    job.filter("numbers", Numbers)
    job.filter("window", hws.compiled(Window) if sys.argv[2] == "compiled" else Window)
    job.stream("numbers", "window")
    with open("answer.txt", "w") as file:
        print(run_topology(job, outputs=["window"]).outputs["window"], file=file)
