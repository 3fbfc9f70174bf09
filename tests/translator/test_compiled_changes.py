"""Compiled code follows globals that other code changes, records of many shapes, and times of every unit."""

import itertools
import random
from collections import Counter

import pyarrow as pa
import pytest

import hws
from hws.testing import run_filter, run_topology
from hws.translator import kinds, knowledge

LIMIT, TABLE, COUNTS = 0, {}, Counter()


def fast(cls):
    return hws.compiled(type(cls.__name__, (cls,), {}))


class Reads(hws.Filter):
    def start(self):
        self.seen, self.counts = [], COUNTS

    def process(self, port, number):
        self.seen.append((LIMIT, TABLE["a"][0]))


class Counts(Reads):
    def process(self, port, number):
        self.counts["a"] += 1


def seen_by(cls, monkeypatch):
    monkeypatch.setitem(TABLE, "a", [0])
    (filter_ := cls()).start()
    for number in range(1, 6):
        filter_.process_records("in", [number]) if cls is not Reads else filter_.process("in", number)
        monkeypatch.setitem(globals(), "LIMIT", number // 2)
        TABLE["a"][0] = number % 3
    monkeypatch.setitem(globals(), "LIMIT", 0)
    return filter_.save_state()["seen"]


def test_a_changed_global_is_read_again(monkeypatch):
    assert seen_by(fast(Reads), monkeypatch) == seen_by(Reads, monkeypatch) == [(0, 0), (0, 1), (1, 2), (1, 0), (2, 1)]


def test_a_missed_change_of_a_large_global_is_refused(monkeypatch):
    monkeypatch.setattr(knowledge, "MOST_CHECKED_OFTEN", 1)
    with pytest.raises(hws.InputError, match="other code has changed a large dict"):
        seen_by(fast(Reads), monkeypatch)


def test_a_global_is_shared_under_an_attributes_name(monkeypatch):
    monkeypatch.setitem(COUNTS, "a", 0)
    (filter_ := fast(Counts)()).start()
    for _ in range(3):
        filter_.process_records("in", [1])
        COUNTS["a"] += 10
    assert COUNTS["a"] == 33


class Tags(hws.Filter):
    def process(self, port, row):
        out = {"total": row.get("a", 0) + sum(1 for key in row if key > "c")}
        for bit, key in ((1, "p"), (2, "q")):
            if row["n"] & bit:
                row[key] = max(row["n"] - 7.5, 0)
        if "b" in row:
            out["b"] = row.pop("b")
        self.send({**row, **out})
        self.send(dict(row, z=len(row)))


class Nests(hws.Filter):
    def process(self, port, row):
        out = {}
        for bit, key in ((1, "p"), (2, "q")):
            if row["n"] & bit:
                out = {**out, key: bit}
        out["list"] = [row["n"]]
        self.send(out)


class Clips(hws.Filter):
    def process(self, port, row):
        self.send({"it's": max(row["n"] - 7.5, 0), "pair": (row["n"], {"text": "x" * row["n"]})})


@pytest.mark.parametrize("cls", [Tags, Nests, Clips])
def test_records_of_many_shapes(cls, monkeypatch):
    monkeypatch.setattr(kinds, "MOST_SHAPES", 2)

    def records():
        rng = random.Random(1)
        rows = [{"n": n % 16, **dict.fromkeys(rng.sample("abcdefgh", 3), n)} for n in range(300)]
        return [hws.Batch(pa.record_batch({"n": [3, 9]})), *rows, hws.Batch(pa.record_batch({"n": [5]}))]

    assert repr(run_filter(fast(cls), records())) == repr(run_filter(cls, records()))


@pytest.mark.parametrize("options", [{}, {"on_failure": "collect"}, {"on_failure": "collect", "isolate": True}])
def test_mixed_numbers_leave_in_several_frames(options):
    job = hws.Topology("clips")
    job.filter("f", fast(Clips), **options)
    rows = [{"n": n % 16} for n in range(500)]
    inputs = {"f": [hws.Batch(pa.RecordBatch.from_pylist(rows))]}
    ports = ["f.out", "f.failures"] if options else ["f.out"]
    found = run_topology(job, inputs=inputs, outputs=ports, limits={"frame_bytes": 1024}).outputs["f.out"]
    assert repr(found) == repr(run_filter(Clips, rows))


class Steps(hws.Filter):
    def start(self):
        self.last = {}

    def process(self, port, row):
        at = row["at"]
        if at is not None:
            self.send({"at": at, "step": at - self.last.setdefault(row["type"], at)})
            self.last[row["type"]] = at

    def finish(self):
        self.send(self.last)


def test_columns_of_times():
    clocks = [pa.timestamp(*it) for it in itertools.product(("s", "ns"), (None, "UTC", "+00:00", "Europe/Paris"))]
    columns = [pa.array([-(10**9), None, 0, 86_400_000], it) for it in (*clocks, pa.duration("ms"), pa.duration("ns"))]
    columns += [pa.array([1001, 5], pa.timestamp("ns")), pa.array([-1, None, 20_000], pa.date32())]
    columns += [pa.array([-86_400_000, 0], pa.date64())]
    inputs = [hws.Batch(pa.record_batch({"at": it, "type": [str(it.type)] * len(it)})) for it in columns]
    for some in (inputs[:4], inputs[4:8], inputs[8:]):
        assert repr(run_filter(fast(Steps), some)) == repr(run_filter(Steps, some))
