"""A store gives back what it was given, from memory, from disk and from a checkpoint."""

import itertools
import os
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.batches import rows
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph


@pytest.mark.parametrize("seed", range(12))
def test_against_lists(seed):
    rng = random.Random(seed)
    store, expected = hws.BatchStore(rng.choice([None, 1, 3000])), {}
    for _ in range(60):
        numbers, partition = [rng.randrange(1000) for _ in range(rng.randrange(30))], rng.choice([0, 1, "other"])
        words = pa.array(map(str, numbers), pa.string())
        batch = rng.choice(
            [
                np.array(numbers, "i4"),
                pa.record_batch({"word": words})[1:],
                pa.record_batch({"word": words.dictionary_encode()}),
            ]
        )
        store.add(batch, partition)
        expected.setdefault(partition, []).extend(rows(batch))
        if isinstance(batch, np.ndarray):
            batch[:] = -1
        if rng.random() < 0.05:
            store.drop(partition)
            del expected[partition]
        if rng.random() < 0.05:
            store = pickle.loads(pickle.dumps(store))
    assert {key: [row for batch in store.read(key) for row in rows(batch)] for key in store.partitions()} == expected
    assert store.rows() == sum(map(len, expected.values()))


@pytest.mark.parametrize("memory", [None, 0, 200])
def test_values_and_copies(memory, tmp_path):
    store, values = hws.BatchStore(memory, str(tmp_path)), [b"raw", None, [1, {"a": 2}], *range(100)]
    for value in values:
        store.add_value(value, "values", rows=2)
    store.add(np.arange(3), "values")
    copy = store.copy()
    store.add_value("later", "values")
    *taken, array, last = store.take("values")
    assert (taken, array.tolist(), last, store.partitions()) == (values, [0, 1, 2], "later", [])
    assert copy.rows() == 2 * len(values) + 3
    assert list(pickle.loads(pickle.dumps(copy)).read("values"))[:-1] == values


class Numbers(hws.Filter):
    resume = "replay"

    def generate(self):
        for first in range(0, 200_000, 5000):
            yield hws.Batch(pa.record_batch({"number": np.arange(first, first + 5000)}))
            yield hws.Wait(0.002)


class Keeps(hws.Filter):
    spills = True

    def start(self):
        self.store = hws.BatchStore(self.memory)

    def process_batch(self, port, batch):
        self.store.add(batch, batch["number"][0].as_py() // 5000 % 2)

    def finish(self):
        assert self.memory < 200_000 < self.store.spilled_bytes
        for partition in (0, 1):
            self.send(sum(int(batch["number"].to_numpy().sum()) for batch in self.store.read(partition)))


def test_a_checkpoint_writes_each_batch_once(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    topology = hws.Topology("kept")
    topology.stream(topology.filter("numbers", Numbers), topology.filter("keeps", Keeps))
    topology.write("keeps", str(tmp_path / "out.txt"))
    graph = make_graph(topology.document, {}, "kept.py")
    saved = tmp_path / "saved"
    settings = Settings(Limits(memory_bytes=1_000_000), True, None, Checkpoints(saved, 0.01), owns_process=False)
    written = {}
    for stops in itertools.count():
        (outcome, *_) = Simulation(1 + stops % 3, seed=stops).run(
            lambda link: Job(link, settings, lambda: link.clock > 0.04).run(lambda _: graph)
        )
        if outcome.status != STOPPED:
            break
        written |= {path.name: path.stat().st_size for path in saved.glob("*batches*")}
    assert outcome.status == DONE, outcome.message
    assert stops >= 2 and 200_000 < sum(written.values()) < 1.05 * 8 * 200_000
    by_batch = np.arange(200_000).reshape(-1, 5000)
    assert (tmp_path / "out.txt").read_text().split() == [str(by_batch[first::2].sum()) for first in (0, 1)]
