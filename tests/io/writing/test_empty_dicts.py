"""A run of `{}` is rows of nulls, wherever it falls."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import hws
from hws.io.writing import strategy
from hws.testing import run_topology

NAMES = ["a.csv", "a.tsv", "a.parquet", "a.arrow", "a.h5", "a.npy", "a.npz"]
FULL, EMPTY = [{"a": 1.5, "b": 2}] * 3, [{}] * 7


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(strategy, "NULL_ROWS", 5)
    monkeypatch.setattr("hws.io.csv.writer._HEADER_ROWS", 2)


def pairs(rows):
    named = ([row[name] for name in "ab"] for row in rows)
    return [tuple(None if value != value else value for value in values) for values in named]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, {"live": True}, {"columns": ["a", "b"]}])
def test_before_between_and_after_other_rows(files, name, options):
    chunks = [EMPTY, EMPTY, FULL, EMPTY, FULL, EMPTY]
    files.write(name, *chunks, limits={"held_bytes": 1, "group_bytes": 1}, **options)
    assert pairs(files.read(name)) == [(row.get("a"), row.get("b")) for chunk in chunks for row in chunk]


def test_each_file_that_rolls_has_the_columns(files):
    files.write("out/a.parquet", EMPTY, FULL + EMPTY, roll_bytes=1)
    assert {tuple(pq.read_schema(path).names) for path in Path("out").iterdir()} == {("a", "b")}
    assert pairs(files.read("out")) == [(None, None)] * 7 + [(1.5, 2)] * 3 + [(None, None)] * 7


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_those_that_wait_outlast_a_resume(files, name):
    first, second = (files.writer(name, live=True) for _ in range(2))
    first.start()
    first.send_records(EMPTY)
    saved = pickle.dumps(first.save_state())
    first.discard()
    second.resuming = True
    second.start()
    second.restore_state(pickle.loads(saved))
    second.send_records(FULL)
    second.finish()
    assert pairs(files.read(name)) == [(None, None)] * 7 + [(1.5, 2)] * 3


def test_dicts_that_lack_a_column_of_an_array_have_missing_values(files):
    day = datetime.date(2024, 1, 31)
    files.write("a.npy", [{"n": 1, "day": day}], [{}], [{"n": 2}], [{"day": day}], limits={"held_bytes": 1})
    found = np.load("a.npy")
    assert found["day"].tolist() == [day, None, None, day]
    assert np.array_equal(found["n"], [1, np.nan, 2, np.nan], equal_nan=True)


def test_a_key_that_is_no_text_is_not_taken_for_missing(files):
    files.write("a.npy", [{1: 5}], [{}], [{1: 6}], limits={"held_bytes": 1})
    assert np.array_equal(np.load("a.npy")["1"], [5, np.nan, 6], equal_nan=True)


class Uneven(hws.Filter):
    def generate(self):
        yield from FULL if self.instance else EMPTY


@pytest.mark.parametrize("name", NAMES)
def test_a_part_that_has_no_others_takes_the_columns_of_the_other_parts(files, name):
    job = hws.Topology("uneven")
    job.write(job.filter("uneven", Uneven, instances=2), "{instance}" + name)
    run_topology(job, ranks=2)
    assert pairs(files.read(f"*{name}")) == [(None, None)] * 7 + [(1.5, 2)] * 3
    assert len(files.read(f"0{name}")) == 7


@pytest.mark.parametrize("name", ["a.h5", "a.npy", "a.npz"])
def test_an_array_needs_a_column(files, name):
    with pytest.raises(hws.InputError, match="the rows have no columns"):
        files.write(name, EMPTY)


def with_ones(batch):
    return batch.append_column("x", [1] * len(batch))


@pytest.mark.parametrize(
    "step",
    [
        lambda job, empty: empty.select("*", x="1"),
        lambda job, empty: empty.select("*", x="min(1) over ()"),
        lambda job, empty: empty.join(job.items([{"x": 1}]), how="cross"),
        lambda job, empty: job.items([{"x": 1}]).join(empty, how="cross"),
        lambda job, empty: empty.map_batches(with_ones),
        lambda job, empty: job.read("parquet"),
        lambda job, empty: job.read("csv"),
    ],
)
def test_the_column_that_stands_in_gives_way_to_any_other(files, step):
    files.write("parquet/x=1/a.parquet", EMPTY)
    files.write("csv/x=1/a.csv", EMPTY)
    job = hws.Topology("empty")
    step(job, job.items(EMPTY)).map(list).write("names.jsonl")
    run_topology(job, ranks=2)
    assert files.read("names.jsonl") == [["x"]] * 7


def test_a_file_of_nothing_else_adds_no_column_to_other_files(files):
    files.write("a.parquet", EMPTY)
    files.write("b.parquet", FULL)
    assert files.read("*.parquet") == [{"a": None, "b": None}] * 7 + FULL
