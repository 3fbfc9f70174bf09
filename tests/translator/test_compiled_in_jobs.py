"""Compiled filters among the other parts of a job: writers, routes, checkpoints, `Apply` and the cache."""

import datetime
import pickle
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.filters import Apply
from hws.testing import run_filter, run_topology
from hws.translator import machine, outbox


def fast(cls):
    return hws.compiled(type(cls.__name__, (cls,), {}))


class Reshape(hws.Filter):
    def __init__(self, form):
        self.form = form

    def process(self, port, row):
        if self.form == "dict":
            self.send({**row, "whole": float(row["n"]), "odd": row["n"] % 2 == 1, "small": np.float32(row["x"])})
        else:
            self.send((row["name"], row["n"] * 1.0))


@pytest.mark.parametrize("form", ["dict", "tuple"])
def test_every_writer_writes_what_it_would_for_the_plain_filter(form, tmp_path):
    rng = random.Random(0)
    columns = {
        "n": pa.array(range(60), pa.int16()),
        "x": [rng.random() * 10 ** rng.randrange(-9, 20) for _ in range(60)],
        "name": [rng.choice([None, "", "é", 'a,"b"']) for _ in range(60)],
        "at": pa.array([datetime.datetime(2020, 1, 1, 0, minute) for minute in range(60)], pa.timestamp("ms")),
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    for name, use in {"plain": Reshape, "fast": fast(Reshape)}.items():
        topology = hws.Topology("writers")
        topology.filter("f", use, params={"form": form})
        topology.read(str(tmp_path / "in.parquet"), "f")
        for extension in ("csv", "jsonl", "txt", "parquet"):
            topology.write("f", str(tmp_path / f"{name}.{extension}"))
        run_topology(topology)
    for extension in ("csv", "jsonl", "txt"):
        assert (tmp_path / f"fast.{extension}").read_text() == (tmp_path / f"plain.{extension}").read_text()
    assert pq.read_table(tmp_path / "fast.parquet") == pq.read_table(tmp_path / "plain.parquet")


class Count(hws.Filter):
    partitioned_by = {"in": 0}

    def start(self):
        self.counts, self.last = Counter(), None

    def process(self, port, record):
        self.counts[record[0]] += record[1]
        self.last = record[0] + "!"

    def finish(self):
        for item in self.counts.items():
            self.send(item)


class Pair(hws.Filter):
    def process(self, port, number):
        self.send((f"k{number % 7}", number))


def test_plain_and_compiled_producers_agree_on_the_keys_places():
    topology = hws.Topology("keys")
    topology.filter("count", fast(Count), instances=3)
    for name, use in {"plain": Pair, "fast": fast(Pair)}.items():
        topology.filter(name, use)
        topology.stream(name, "count")
    inputs = {"plain": range(70), "fast": range(70)}
    found = run_topology(topology, inputs=inputs, outputs=["count"], ranks=3).outputs["count"]
    assert sorted(found) == [(f"k{key}", 2 * sum(range(key, 70, 7))) for key in range(7)]


class BatchSizes(hws.Filter):
    def process_batch(self, port, batch):
        self.send(len(batch))


def test_rows_leave_as_batches():
    topology = hws.Topology("batches")
    topology.filter("f", fast(Reshape), params={"form": "dict"})
    topology.filter("sizes", BatchSizes)
    topology.stream("f", "sizes")
    rows = hws.Batch(pa.record_batch({"n": range(500), "x": [None, 1.0] * 250}))
    assert run_topology(topology, inputs={"f": [rows]}, outputs=["sizes"]).outputs["sizes"] == [500]


class Restarts(Count):
    """Goes through a saved state between its ports, as it would for a checkpoint."""

    partitioned_by = {}

    def on_input_halt(self, port):
        saved = pickle.dumps(self.save_state())
        self.send(sorted(pickle.loads(saved)))
        self.start()
        self.restore_state(pickle.loads(saved))
        self.send(self.last)


def test_the_state_is_saved_and_restored():
    inputs = {"first": [("a", 1), ("b", 2)], "second": [("a", 0.5)]}
    assert run_filter(fast(Restarts), inputs) == run_filter(Restarts, inputs)


class SendsMany(hws.Filter):
    def process(self, port, count):
        for number in range(count):
            self.send(str(number))


def test_a_record_may_send_more_than_a_batch_holds(monkeypatch):
    monkeypatch.setattr(outbox, "_USUAL_WORDS", 40)
    counts = [3, 8, 0, 9, 20, 95, 1]
    assert run_filter(fast(SendsMany), counts) == run_filter(SendsMany, counts)


class FailsLate(hws.Filter):
    def process(self, port, number):
        self.send(number)
        self.send([number])
        for _ in range(number):
            self.send(-number)
        self.send(1 / (number % 3))


def test_what_a_failed_record_sent_is_dropped(monkeypatch):
    monkeypatch.setattr(outbox, "_USUAL_WORDS", 40)
    found = []
    for use in (FailsLate, fast(FailsLate)):
        topology = hws.Topology("failing")
        topology.filter("f", use, on_failure="collect")
        inputs = {"f": [hws.Batch(np.array([1, 3, 2, 30, 31, 0]))]}
        found.append(run_topology(topology, inputs=inputs, outputs=["f", "f.failures"]).outputs["f"])
    assert found[0] == found[1]
    assert [3] not in found[1]


@hws.compiled
def scaled(row, factor, offsets):
    return None if row["x"] < 0 else {"x": row["x"] * factor + offsets[0]}


@hws.compiled
def long_words(line):
    for word in line.split():
        if len(word) > 1:
            yield word


def test_apply_compiles_a_decorated_function():
    params = {"function": scaled, "arguments": {"factor": 2, "offsets": [1]}}
    assert run_filter(Apply, [{"x": 1}, {"x": -1}, {"x": 1.5}], params) == [{"x": 3}, {"x": 4.0}]
    assert run_filter(Apply, ["a bc def", ""], {"function": long_words, "many": True}) == ["bc", "def"]
    with pytest.raises(hws.JobError, match=r"test_compiled_in_jobs.py:\d+: OverflowError"):
        run_filter(Apply, [{"x": 2**62}], params)


FACTOR = 2


class Scales(hws.Filter):
    def process(self, port, number):
        self.send(number * FACTOR)


def test_cached_code_is_used_unless_anything_has_changed(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    compiled, compile_ = [], machine._compile
    monkeypatch.setattr(machine, "_compile", lambda text: compiled.append(text) or compile_(text))
    for factor, count in ((2, 1), (2, 1), (3, 2)):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert run_filter(fast(Scales), [5]) == [5 * factor]
        assert len(compiled) == count
