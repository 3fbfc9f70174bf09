"""A script that calls `hws.run`, with a compiled filter, globals that the job changes, and random generators."""

import random
import sys
from collections import Counter

import numpy as np
from halfway import Numbers

import hws

seen = []
own_generator = np.random.default_rng(3)


def remember(n):
    seen.append(n)
    return [n, len(seen), sum(seen)]


class Draws(hws.Filter):
    calls = 0

    def start(self):
        random.seed(1)
        np.random.seed(2)
        self.generator = random.Random(4)

    def process(self, port, n):
        Draws.calls += 1
        self.send([Draws.calls, random.random(), np.random.rand(), self.generator.random()])


def draw(n):
    return own_generator.random()


@hws.compiled
class Tallies(hws.Filter):
    def start(self):
        self.total = 0
        self.by_remainder = np.zeros(7, np.int64)
        self.words = Counter()
        self.hundreds = []

    def process(self, port, n):
        self.total += n
        self.by_remainder[n % 7] += n
        self.words[f"w{n % 3}"] += 1
        if n % 100 == 0:
            self.hundreds.append(n)

    def finish(self):
        self.send([self.total, self.by_remainder.tolist(), self.words, self.hundreds])


class Isolated(hws.Filter):
    total = 0

    def process(self, port, n):
        self.total += n + 0 // (n % 250)

    def finish(self):
        self.send(self.total)


job = hws.Topology("script")
numbers = job.stream(job.filter("numbers", Numbers))
numbers.map(remember, instances=1).write("out/globals.jsonl")
numbers.map(draw, instances=1).write("out/own_generator.jsonl")
numbers.through(Draws, instances=1).write("out/draws.jsonl")
numbers.through(Tallies, instances=1).write("out/compiled.jsonl")
isolated = numbers.through(Isolated, instances=1, isolate=True, on_failure="collect").write("out/isolated.jsonl")
isolated.failures.map(lambda failure: failure["record"]).write("out/failures.jsonl")
# A script's functions are known by their bytecode, which another Python spells otherwise.
hws.run(job, ranks=2, checkpoint="saved", run_dir="run", accept_changed_code=sys.version_info[:2] != (3, 11))
