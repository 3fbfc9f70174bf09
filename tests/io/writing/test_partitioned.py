"""`partition_by` writes Hive folders that hws, DuckDB and pyarrow read back."""

import datetime
import os
import threading
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import hws
from hws.io.writing import partitioned
from hws.io.writing.grouping import RowGroups
from hws.io.writing.hints import Hints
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
    assert in_order(files.read("out", 2)) == in_order(files.read("out", 2, batches=True)) == ROWS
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
    theirs = ["out/day=3/_SUCCESS", "out/notes.txt", "out/old/day=1/hws-part-0.parquet"]
    for path in map(Path, theirs):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("theirs")
    copy([{"n": 1, "day": 1}], "csv", ranks=2, by=["day"])
    (own,) = Path("out/day=1").iterdir()
    assert own.suffix == ".csv"
    assert listed() == sorted(["out", "out/day=1", str(own), "out/day=3", "out/old", "out/old/day=1", *theirs])


def test_nothing_shows_before_the_commit_and_many_partitions_spill(files, monkeypatch):
    monkeypatch.setattr(RowGroups, "held_bytes", 3000)
    rows = [{"n": n, "key": n % 150} for n in range(900)]
    writer = files.writer("out", use="parquet", partition_by="key")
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


@pytest.mark.parametrize("theirs", ["day=1/data_0.parquet", "day=7/000000_0", "part-0.snappy.parquet", "2023/a.pq"])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_folder_with_other_data_is_refused(files, theirs, is_late):
    path = Path("out", theirs)
    writer = files.writer("out", use="parquet", partition_by="day")
    if is_late:
        writer.files()
        writer.start()
        writer.send({"n": 1, "day": 1})
        writer.finish()
    path.parent.mkdir(parents=True)
    path.write_text("theirs")
    with pytest.raises(hws.InputError, match=f"{path}: this file is not from an earlier run"):
        writer.commit() if is_late else writer.files()
    writer.discard()
    assert [it for it in Path().rglob("*") if it.is_file()] == [path]


def finished_writers(files, path, tag, instances):
    writers = [
        files.writer(path, use="jsonl", partition_by="k", instance=number, instances=instances)
        for number in range(instances)
    ]
    for number, writer in enumerate(writers):
        writer.upstream = Hints  # As in a job, it then waits to hear of the other instances.
        writer.start()
        writer.send_records([{"tag": tag, "k": key} for key in (f"{tag}{number}", "both")])
        writer.finish()
    return writers


def settle(writers):
    facts = [writer.written_schema() for writer in writers]
    for writer in writers:
        writer.settle(facts)


@pytest.mark.parametrize("scheme", ["", "memory:/"])
@pytest.mark.parametrize("later_instances", [1, 2])
def test_of_two_jobs_the_later_waits_and_wins_whole(files, monkeypatch, tmp_path, scheme, later_instances):
    path, is_waiting = f"{scheme}{tmp_path}/out", threading.Event()
    monkeypatch.setattr(partitioned, "notify", lambda message: is_waiting.set())
    first, later = finished_writers(files, path, "a", 3), finished_writers(files, path, "b", later_instances)

    def conclude_later():
        settle(later)
        for writer in later:
            writer.commit()

    settle(first)
    first[0].commit()
    thread = threading.Thread(target=conclude_later, daemon=True)
    thread.start()
    assert is_waiting.wait(60)
    for writer in first[1:]:
        writer.commit()
    thread.join(60)
    assert [row["tag"] for row in files.read(path, use="jsonl")] == ["b"] * 2 * later_instances
    assert not list(Path().rglob(".*"))


def test_only_a_job_that_may_be_alive_keeps_the_folder(files, monkeypatch):
    monkeypatch.setattr(partitioned, "PATIENCE_SECONDS", 0)
    settle(finished_writers(files, "out", "a", 2))
    with pytest.raises(hws.InputError, match=r"out/.hws-commit.*another job is writing"):
        settle(finished_writers(files, "out", "b", 2))
    for ticket in Path("out").glob(".hws-commit.*"):  # As from an earlier process that had this one's id.
        ticket.rename(str(ticket).replace(f"-{os.getpid()}-", f"-{os.getpid()}-9"))
    files.write("out", [{"tag": "c", "k": 1}], use="jsonl", partition_by="k")
    assert files.read("out") == [{"tag": "c", "k": 1}]
    assert not list(Path("out").glob(".hws-commit.*"))
