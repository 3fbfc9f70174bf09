"""`cache()` on real ranks. One pool serves all of these tests."""

import dataclasses
import gc
import os
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.launching import ending
from hws.support import returns

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 1))


@pytest.fixture(scope="module")
def opened():
    with hws.pool(ranks=2, quiet=True) as pool:
        yield pool


@pytest.fixture
def pool(opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gc.collect()
    return opened


def test_records_are_computed_once_and_cannot_be_changed(pool):
    @dataclasses.dataclass
    class Event:
        marks: list

    events = hws.Topology().items(range(5)).map(lambda n: Event([n, os.urandom(4)])).cache()
    first = events.collect()
    assert [it.marks[0] for it in first] == [0, 1, 2, 3, 4] and type(first[0]) is Event
    events.map(lambda event: event.marks.clear()).collect()
    assert events.head(2) == first[:2] and events.collect() == first
    assert "test_caches.py" in repr(pool) and [it.records for it in pool.caches] == [5]
    events.uncache()
    assert not pool.caches and events.collect() != first


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_arrays_stay_as_they_were_in_memory_and_on_disk(pool, memory):
    def double(batch):
        batch *= 2
        return batch

    numbers = hws.Topology().items(np.arange(300_000)).cache()
    for _ in range(2):
        sums = numbers.map_batches(double).map_batches(lambda it: [int(it.sum())]).collect(memory=memory)
        assert sum(sums) == 299_999 * 300_000
    (held,) = pool.caches
    assert held.bytes_in_memory < 1e6 < held.bytes_on_disk if memory else held.bytes_on_disk == 0


def test_a_cache_goes_with_the_last_flow_that_reads_it(pool):
    def add_step(number):
        Path(f"call-{os.urandom(8).hex()}").touch()
        return number + step

    numbers = hws.Topology().items(range(4))
    for step in range(3):  # noqa: B007 (add_step reads it)
        numbers = numbers.map(add_step).cache()
        assert numbers.count() == 4 and len(pool.caches) == 1
    assert len(list(Path().glob("call-*"))) == 12
    later = numbers.map(str)
    del numbers
    assert later.collect() == ["3", "4", "5", "6"] and len(list(Path().glob("call-*"))) == 12
    del later
    assert not pool.caches


def test_changed_files_and_params_are_read_again(pool):
    Path("a1.txt").write_text("one\n")
    Path("b1.txt").write_text("bee\n")
    lines = hws.Topology(params={"name": "a"}).read("${name}*.txt").cache().map(str.upper).cache()
    assert lines.collect() == ["ONE"]
    before = os.stat("a1.txt")
    Path("a1.txt").write_text("two\n")
    os.utime("a1.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert lines.collect() == ["TWO"]
    Path("a2.txt").write_text("more\n")
    assert lines.collect() == ["TWO", "MORE"]
    assert lines.collect(params={"name": "b"}) == ["BEE"]
    os.remove("b1.txt")
    with pytest.raises(hws.TopologyError, match="no file"):
        lines.collect(params={"name": "b"})


def test_caches_that_are_made_together_draw_their_own_numbers(pool):
    one, other = (hws.Topology().items(range(4)).map(lambda _: random.random()).cache() for _ in range(2))
    assert len({*one.collect(), *other.collect(), *one.collect()}) == 8


STEPS = [
    lambda flow, _: flow.where("n % 3 > 0"),
    lambda flow, _: flow.where("n < 0"),
    lambda flow, _: flow.map(lambda row: row),
    lambda flow, _: flow.map(lambda row: row, instances=3),
    lambda flow, _: flow.filter(lambda row: row["n"] % 5, instances=1),
    lambda flow, _: flow.sort("k", "n"),
    lambda flow, _: flow.limit(70),
    lambda flow, source: flow.join(source.select("n"), on="n").sort("n"),
]


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_caches_change_no_answer(pool, seed):
    rng = random.Random(seed)
    table = pa.table({"n": pa.array(range(100), pa.int16()), "k": [rng.choice("abc") for _ in range(100)]})
    pq.write_table(table, "in.parquet", row_group_size=16)
    plain = plain_source = hws.Topology().read("in.parquet")
    cached = cached_source = hws.Topology().read("in.parquet")
    for step in rng.choices(STEPS, k=3):
        plain, cached = step(plain, plain_source), step(cached, cached_source)
        cached = cached.cache() if rng.random() < 0.6 else cached
    assert cached.collect() == plain.collect()


@pytest.mark.parametrize("least_mapped", [1, 1 << 30])
def test_large_results_outlast_the_ranks_files_and_may_be_changed(pool, monkeypatch, least_mapped):
    monkeypatch.setattr(ending, "LEAST_MAPPED_BYTES", least_mapped)
    arrays = hws.Topology().items(range(4)).map(lambda n: {"a": np.full((7, 9999), n).T}).map(lambda it: [it]).collect()
    table = hws.Topology().items(pa.table({"n": range(99_999)})).collect()
    arrays[1][0]["a"] += 4
    assert [it["a"].sum() / (7 * 9999) for [it] in arrays] == [0, 5, 2, 3]
    assert table["n"].to_pylist() == list(range(99_999))


def test_a_result_that_cannot_be_sent_fails_the_job(pool):
    with pytest.raises(hws.JobError, match="cannot be sent to its caller"):
        hws.Topology().items(range(4)).map(lambda n: returns.hand_back(lambda: n) if n else n).collect()
