"""`partition_by` writes Hive folders that hws, DuckDB and pyarrow read back."""

import datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import hws
from hws.testing import run_topology

AWKWARD = ["a", "A b", "a/b", "..", "x=y", "50%", "%41", "é😀", "a\nb", "*", "x.crc", "NULL", "007", "a+b", "", None]
ROWS = [{"n": n, "town": AWKWARD[n % len(AWKWARD)], "day": n % 3} for n in range(200)]


def copy(rows, use, ranks=3, by=("town", "day")):
    pq.write_table(pa.Table.from_pylist(rows) if isinstance(rows, list) else rows, "in.parquet", row_group_size=16)
    job = hws.Topology("copy")
    job.filter("same", Same, instances="all")
    job.read("in.parquet", to="same")
    job.write("same", {"path": "out/", "use": use, "partition_by": list(by)})
    run_topology(job, ranks=ranks)


class Same(hws.Filter):
    def process_batch(self, port, batch):
        self.send_batch(batch)


def in_order(rows):
    return sorted(rows, key=lambda row: row["n"])


def listed():
    return sorted(str(path) for path in Path().rglob("*") if path.name != "in.parquet")


@pytest.mark.parametrize("use", ["parquet", "csv", "jsonl"])
def test_any_value_is_read_back(files, use):
    copy(ROWS, use)
    expected = [{**row, "town": row["town"] or ""} for row in ROWS] if use == "csv" else ROWS
    assert in_order(files.read("out", 2)) == in_order(files.read("out", 2, batches=True)) == expected
    assert in_order(duckdb.sql(f"from 'out/*/*/*.{use}'").to_arrow_table().to_pylist()) == ROWS
    dataset = pa.dataset.dataset("out", format="json" if use == "jsonl" else use, partitioning="hive")
    assert in_order(dataset.to_table().to_pylist()) == ROWS


def test_parquet_keeps_the_types_of_partition_columns(files):
    moment = datetime.datetime(2024, 1, 2, 3, 4, 5, 6, datetime.timezone.utc)
    columns = {"day": [moment.date(), None], "at": [moment, moment], "code": ["7", "8"], "up": [True, False]}
    table = pa.table({"n": [0, 1], **columns, "size": pa.array([-0.5, 1e30]), "_small": pa.array([1, 2], pa.int8())})
    copy(table, "parquet", by=table.schema.names[1:])
    assert pa.Table.from_batches(item.data for item in files.items("out")).sort_by("n").equals(table)


def test_a_new_run_replaces_the_parts_of_the_last_and_nothing_else(files):
    copy([{"n": n, "day": n % 4} for n in range(99)], "parquet", by=["day"])
    theirs = ["out/day=3/part-0.parquet", "out/notes.txt", "out/old/day=1/hws-part-0.parquet"]
    for path in map(Path, theirs):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("theirs")
    copy([{"n": 1, "day": 1}], "csv", ranks=2, by=["day"])
    (own,) = Path("out/day=1").iterdir()
    assert own.suffix == ".csv"
    assert listed() == sorted(["out", "out/day=1", str(own), "out/day=3", "out/old", "out/old/day=1", *theirs])


def test_nothing_shows_before_the_commit_and_many_partitions_spill(files):
    rows = [{"n": n, "key": n % 150} for n in range(900)]
    writer = files.writer("out", use="parquet", partition_by="key", limits={"grouping_bytes": 3000})
    writer.start()
    for start in range(0, 900, 100):
        some = rows[start : start + 100]
        writer.send_batch(pa.RecordBatch.from_pylist(some) if start % 200 else some)
    writer.finish()
    assert not Path("out").exists()
    writer.commit()
    assert files.read("out") == sorted(rows, key=lambda row: row["key"])
    assert len(listed()) == 301


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"n": 1}, "no such column"),
        ({"day": 1}, "leaves none"),
        ({"n": 1, "day": [1]}, "cannot name a folder"),
        ({"n": 1, "day": "é" * 50}, "over 255 bytes"),
    ],
)
def test_a_refusal_leaves_nothing(files, row, words):
    for rows in ([row], pa.RecordBatch.from_pylist([row])):
        with pytest.raises(hws.InputError, match=words):
            files.write("out", rows, use="csv", partition_by=["day"])
        assert not listed()


def test_no_rows_keep_their_columns(files):
    empty = pa.Table.from_pylist(ROWS)[:0]
    copy(ROWS, "parquet")
    copy(empty, "parquet")
    assert listed() == ["out", "out/hws-part-0.parquet"]
    assert pq.read_table("out").equals(empty)
