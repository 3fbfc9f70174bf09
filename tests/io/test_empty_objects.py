"""Records that are `{}` are rows of nulls, however many come together, and wherever they lie."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import hws.testing
from hws.io import FileReader

FULL, RUN = [{"a": 1, "b": "x"}] * 3, [{}] * 2100
READERS = {
    "o.csv": lambda path: [
        {"a": int(a) if a else None, "b": b or None} for a, b in [*csv.reader(path.read_text().splitlines())][1:]
    ],
    "o.parquet": lambda path: pq.read_table(path).to_pylist(),
    "o.jsonl": lambda path: list(map(json.loads, path.read_text().splitlines())),
}


@pytest.mark.parametrize("records", [RUN + RUN + FULL, FULL + RUN + RUN], ids=["first", "last"])
@pytest.mark.parametrize("output", READERS)
def test_a_run_of_them_has_the_columns_of_the_others(files, monkeypatch, records, output):
    monkeypatch.setattr(FileReader, "item_bytes", 3000)
    job = hws.Topology("copy")
    flow = job.read(files.write("a.jsonl", records))
    (flow.map(dict).select("*") if output == "o.jsonl" else flow).write(output)
    hws.testing.run_topology(job, ranks=2)
    assert READERS[output](Path(output)) == [{"a": row.get("a"), "b": row.get("b")} for row in records]


def test_they_are_rows_even_if_they_are_all(files):
    files.write("a.jsonl", [{}] * 3)
    assert files.read("a.jsonl", batches=True) == [{}] * 3
    assert files.read("a.jsonl", batches=True, index="n") == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_the_sample_goes_on_until_a_row_has_a_key(files):
    paths = [files.write("a.jsonl", RUN), files.write("b.jsonl", RUN + FULL)]
    rows = files.read(paths, 2, batches=True, limits={"sample_bytes": 1000})
    assert rows == [{"a": None, "b": None}] * 2 * len(RUN) + FULL
