"""What holds for every writer: staging, parts and order."""

import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hws import InputError
from hws.io.writing.ordering import RowOrder

NAMES = ["a.txt", "a.csv", "a.jsonl.gz", "a.parquet", "a.h5", "a.h5.gz", "a.npy"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("steps", range(4))
def test_a_failed_run_leaves_the_earlier_output_and_nothing_else(files, name, steps):
    Path(name).write_text("earlier")
    writer = files.writer(name)
    for step in [writer.start, lambda: writer.send({"a": 1}), writer.finish][:steps]:
        step()
        assert [it for it in os.listdir() if not it.startswith(".")] == [name]
    writer.discard()
    assert os.listdir() == [name] and Path(name).read_text() == "earlier"


def test_links_permissions_and_missing_folders(files):
    files.write("new/deep/a.txt", ["first"])
    os.chmod("new/deep/a.txt", 0o640)
    os.symlink("new/deep/a.txt", "link.txt")
    files.write("link.txt", ["second"])
    assert Path("link.txt").is_symlink() and Path("new/deep/a.txt").read_text() == "second\n"
    assert stat.S_IMODE(os.stat("link.txt").st_mode) == 0o640


@pytest.mark.parametrize(
    ("path", "message"),
    [("folder", "is a folder"), ("new/", "is a folder"), ("file/a.txt", "cannot be written"), ("x" * 300, "long")],
)
def test_a_target_that_cannot_be_written_is_refused_before_any_work(files, path, message):
    os.mkdir("folder")
    Path("file").touch()
    with pytest.raises(InputError, match=message):
        files.writer(path).files()


@pytest.mark.parametrize("name", ["a.txt", "a.npy"])
def test_a_pipe_is_written_directly(files, name):
    expected = Path(files.write(f"plain-{name}", [1, 2])).read_bytes()
    os.mkfifo(name)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path(name).read_bytes)
        files.write(name, [1, 2])
    assert received.result() == expected and Path(name).is_fifo()


def test_devices_are_written_directly(files, capfd):
    files.write("/dev/stdout", ["hello"])
    assert capfd.readouterr().out == "hello\n"
    assert files.writer("/dev/null").files() == []
    with pytest.raises(InputError, match="/dev/full: cannot be written: No space"):
        files.write("/dev/full", ["hello"])


def test_parts_of_an_earlier_run_with_more_instances_are_removed(files):
    for number in (0, 1, 2, 3, 2024):
        Path(f"{number}.txt").write_text("old\n")
    writers = [files.writer("{instance}.txt", instance=number, instances=2) for number in range(2)]
    assert not writers[0].gather and files.writer("one.txt").gather
    assert writers[0].files() == ["0.txt", "1.txt", "2.txt", "3.txt"]
    for writer in writers:
        writer.start()
        writer.send(f"new {writer.instance}")
        writer.finish()
        writer.commit()
    assert files.read(".") == ["new 0", "new 1", "old"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.h5", "a.npy"])
@pytest.mark.parametrize("kinds", [[0], [1], [2], [0, 1, 2]])
def test_index_orders_rows_of_any_kind(files, monkeypatch, name, kinds):
    monkeypatch.setattr(RowOrder, "held_bytes", 1500)
    monkeypatch.setattr(RowOrder, "page_bytes", 700)
    chance = random.Random(1)
    chunks = []
    for numbers in np.array_split(chance.sample(range(200), 200), 20):
        dicts = [{"n": n, "a": -n, "b": f"s{n}"} for n in numbers.tolist()]
        array = np.array([tuple(row.values()) for row in dicts], [("n", "i8"), ("a", "i8"), ("b", "O")])
        chunks.append([dicts, pa.RecordBatch.from_pylist(dicts), array][chance.choice(kinds)])
    rows = files.read(files.write(name, *chunks, index="n"))
    assert [(row["a"], row["b"]) for row in rows] == [(-n, f"s{n}") for n in range(200)]
    assert len(rows[0]) == 2


def test_index_takes_a_position_in_tuples(files):
    assert Path(files.write("a.txt", [(1, "b", 2), (0, "a", 1)], index=0)).read_text() == "a\t1\nb\t2\n"
    for record, message in [((-1, "a"), "from 0 up"), ((0.5, "a"), "whole numbers"), ("a", "no column 0")]:
        with pytest.raises(InputError, match=message):
            files.write("a.txt", [record], index=0)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_rows_without_columns_make_an_empty_table(files, name):
    files.write(name, np.empty((3, 0)))
    assert files.read(name) == []
