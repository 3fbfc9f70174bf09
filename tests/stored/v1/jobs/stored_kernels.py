"""The filters that keep the arrays of compiled kernels: word count, `combine` with many keys, and kNN."""

from collections import Counter

import numpy as np
from halfway import STORING, Numbers

import hws
from hws.filters import Compare
from hws.filters.knn import Block


def points(rows, dimensions):
    """Scattered, and the same on every machine."""
    steps = np.array([7919, 104729, 1299709, 15485863, 32452843])[:dimensions]
    return (rows[:, None] ** 2 * steps % 1009).astype(float)


class Inputs(Numbers):
    def emit(self, n):
        self.send(f"w{n % 11} a-word-of-over-fifteen-bytes-{n % 3} é{n % 2}\n", "text")
        if n == 0:
            # So many keys start combine's kernel. The watermark then empties its table, to keep the checkpoint small.
            for key in range(100_001):
                self.send((f"many {key}", 1), "pairs")
            self.send_watermark(0, "pairs")
        for key in range(20):
            self.send((f"few{key} {n % 2}", n), "pairs")
        if n % 50 == 49:
            rows = np.arange(n - 49, n + 1)
            self.send(Block("train", 1, rows, points(rows, 2), rows % 3), "train")
            rows = np.arange(2 * n - 98, 2 * n + 2)
            self.send(Block("samples", 1, rows, points(rows + 1000, 2)), "whole")
            self.send(Block("samples", 1, rows, points(rows + 1000, 5)), "whole_5")
            self.send(Block("samples", 2, rows, points(rows + 1000, 2)), "shares")


class ByFirstWord(hws.Filter):
    def start(self):
        self.totals = Counter()

    def process(self, port, pair):
        self.totals[pair[0].split()[0]] += pair[1]

    def finish(self):
        self.send(dict(self.totals))


class Eager(Compare):
    """Searches after every 256 samples."""

    search_values = 1


class DelaysOneShare(hws.Filter):
    """Leaves Merge with the neighbours from one share at the checkpoint."""

    def start(self):
        self.delayed = []

    def process(self, port, record):
        self.delayed.append(record)
        if not (STORING and record[1].share):
            self.send(self.delayed.pop())

    def finish(self):
        for record in self.delayed:
            self.send(record)


topology = hws.Topology("kernels")
topology.filter("inputs", Inputs)

topology.filter("count", "hws.filters:CountWords")
topology.filter("count_little", "hws.filters:CountWords", params={"memory": 800})
topology.filter("sum", "hws.filters:SumWords", instances=2)
for name in ("count", "count_little"):
    topology.stream("inputs.text", name)
    topology.stream(name, "sum", route="labeled")
topology.write("sum", "out/words.txt")

topology.filter("combined", ByFirstWord)
topology.stream("inputs.pairs", "combined", encoders=["combine"])
topology.write("combined", "out/combined.jsonl")


def add_knn(name, use, instances):
    topology.filter(name, use, instances=instances, params={"k": 5})
    topology.filter(f"{name}_merge", "hws.filters:Merge", instances=instances)
    topology.write(f"{name}_merge", {"path": f"out/{name}.npy", "index": "row"})


def training(path):
    return {"use": "hws.filters:Points", "path": path, "labeled": True}


add_knn("split", Eager, 2)
topology.read(training("in/train-2.npy"), "split.train")
topology.stream("inputs.whole", "split.samples", route="broadcast", after="train")
topology.filter("delays", DelaysOneShare)
topology.stream("split", "delays")
topology.stream("delays", "split_merge", route="labeled")

add_knn("replicated", Eager, 2)
topology.read(training("in/train-2.npy"), "replicated.train", route="broadcast")
topology.stream("inputs.shares", "replicated.samples", route="round-robin", after="train")
topology.stream("replicated", "replicated_merge", route="local")

add_knn("tree", Eager, 1)
topology.read(training("in/train-5.npy"), "tree.train")
topology.stream("inputs.whole_5", "tree.samples", after="train")
topology.stream("tree", "tree_merge")

add_knn("untrained", Compare, 1)
topology.stream("inputs.train", "untrained.train")
topology.stream("inputs.whole", "untrained.samples", after="train")
topology.stream("untrained", "untrained_merge")
