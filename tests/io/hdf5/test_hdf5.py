import datetime
import errno
import os
import random

import h5py
import numpy as np
import pyarrow as pa
import pytest

from hws import InputError, batches
from hws.io.writing import output
from hws.io.writing.ordering import RowOrder

TINY = {"item_bytes": 300, "held_bytes": 1}


def save(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, data in datasets.items():
            file[name] = data
    return path


def load(path):
    with h5py.File(path) as file:
        return {name: (d.asstr() if d.dtype.kind == "O" else d)[()].tolist() for name, d in file.items()}


def joined(items):
    return np.concatenate([item.data for item in items])


@pytest.mark.parametrize("instances", [1, 3, 120])
def test_slices_cover_every_row_once_with_its_number(files, instances):
    points = np.arange(200, dtype=">f4").reshape(100, 2)
    labels = [f"é{n}" for n in range(100)]
    save("a.h5", points=points[:70], labels=labels[:70])
    save("b.h5", points=points[:0], labels=np.empty(0))
    save("c.h5", points=points[70:], labels=np.array([label.encode() for label in labels[70:]]))
    plain = joined(files.items("*.h5", instances, dataset="points", limits=TINY))
    assert plain.dtype == np.float32 and np.array_equal(plain, points)
    rows = joined(files.items("*.h5", instances, datasets=["points", "labels"], index="n", limits=TINY))
    assert np.array_equal(rows["points"], points)
    assert rows["labels"].tolist() == labels and rows["n"].tolist() == list(range(100))


def test_unnamed_datasets_are_the_top_level_arrays(files):
    assert files.read(save("one.h5", x=[1, 2], version=3)) == [1, 2]
    assert joined(files.items("one.h5", index="n")).dtype.names == ("x", "n")
    assert joined(files.items(save("two.h5", x=[1, 2], y=[3, 4]))).tolist() == [(1, 3), (2, 4)]
    assert files.read("two.h5", dataset="Y") == [3, 4]


def test_compound_rows_keep_their_fields(files):
    save("a.h5", table=np.array([(1, b"x"), (2, b"yz")], [("id", ">i2"), ("tag", "S2")]))
    assert joined(files.items("a.h5", index="n")).tolist() == [(1, "x", 0), (2, "yz", 1)]


def test_files_are_widened_to_one_type(files):
    save("a.h5", x=np.array([1], "i1"))
    save("b.h5", x=[0.5])
    assert [item.data.dtype for item in files.items("*.h5")] == [np.float64] * 2
    save("c.h5", x=[[1, 2]])
    with pytest.raises(InputError, match=r"c.h5.*a.h5.*shape"):
        files.readers("*.h5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "pionts"}, 'a.h5: no dataset "pionts"; did you mean "points"'),
        ({}, '"labels" has 1, "points" has 2'),
        ({"dataset": "group"}, "no rows"),
    ],
)
def test_wrong_datasets_are_refused_before_any_work(files, options, message):
    save("a.h5", points=[1, 2], labels=[1], **{"group/x": [1]})
    with pytest.raises(InputError, match=message):
        files.readers("a.h5", **options)


def test_a_truncated_file_is_named(files):
    os.truncate(save("a.h5", x=np.arange(10_000)), 5000)
    with pytest.raises(InputError, match=r"a.h5: cannot be read as HDF5.*truncated"):
        files.readers("a.h5")


@pytest.mark.parametrize(
    ("chunks", "options", "expected"),
    [
        ([np.eye(2), np.ones((1, 2))], {"dataset": "m"}, {"m": [[1, 0], [0, 1], [1, 1]]}),
        ([[1, 2], [2.5]], {}, {"data": [1, 2, 2.5]}),
        ([np.array([1], "i1"), np.array([300])], {}, {"data": [1, 300]}),
        ([np.array(["a"]), ["longer é"]], {}, {"data": ["a", "longer é"]}),
        ([[(1, 2), (3, 4)]], {}, {"data": [[1, 2], [3, 4]]}),
        ([[("a", 2)]], {}, {"column0": ["a"], "column1": [2]}),
        ([[(1, 2)]], {"columns": ["x", "y"]}, {"x": [1], "y": [2]}),
        ([[{"a": 1, "v": [1, 2]}], [{"v": np.ones(2), "a": 2}]], {}, {"a": [1, 2], "v": [[1, 2], [1, 1]]}),
        ([pa.record_batch({"s": ["x"], "v": [[1.5, 2]]})], {}, {"s": ["x"], "v": [[1.5, 2]]}),
        ([[datetime.date(2024, 1, 31)]], {}, {"data": ["2024-01-31"]}),
        ([[2**64 - 1, 1]], {}, {"data": [2**64 - 1, 1]}),
        ([[(1, "b"), (0, "a")]], {"index": 0}, {"data": ["a", "b"]}),
        ([np.empty(0), ["a"]], {}, {"data": ["a"]}),
        ([], {}, {"data": []}),
    ],
)
@pytest.mark.parametrize("limits", [None, TINY])
def test_what_the_writer_makes_of_rows(files, chunks, options, expected, limits):
    assert load(files.write("out.h5", *chunks, limits=limits, **options)) == expected


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([[2**53 + 1], [0.5]], "9007199254740993 would be rounded"),
        ([[0.5], [2**53 + 1]], "9007199254740993 would be rounded"),
        ([[0.5, 2**53 + 1]], "9007199254740993 would be rounded"),
        ([[2**70]], "64 bits"),
        ([[1], ["a"]], "text"),
        ([[1, "a"]], "int and str"),
        ([["a"], ["a\0b"]], "NUL"),
        ([np.ones((1, 2)), np.ones((1, 3))], "shape"),
        ([[{"a": 1}], [{"b": 1}]], "columns"),
    ],
)
@pytest.mark.parametrize("limits", [None, TINY])
def test_a_value_that_does_not_fit_is_refused(files, chunks, message, limits):
    with pytest.raises(InputError, match=f"out.h5: .*{message}"):
        files.write("out.h5", *chunks, limits=limits)
    assert os.listdir() == []


def test_a_batch_without_rows_still_makes_its_datasets(files):
    files.write("out.h5", np.empty(0, [("n", "i8"), ("labels", "O"), ("p", "f4", 3)]), index="n")
    with h5py.File("out.h5") as file:
        assert list(file) == ["labels", "p"] and h5py.check_string_dtype(file["labels"].dtype)
        assert (file["p"].shape, file["p"].dtype) == ((0, 3), np.float32)


@pytest.mark.parametrize("seed", range(8))
def test_index_puts_rows_in_place(files, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(RowOrder, "held_bytes", chance.choice([1, 2000, 10**6]))
    monkeypatch.setattr(RowOrder, "page_bytes", chance.choice([1, 500]))
    rows = np.array([(n, f"l{n}") for n in range(300)], [("n", "i4"), ("labels", "O")])
    runs = np.array_split(rows[chance.sample(range(300), 300)] if seed % 2 else rows, 17)
    chance.shuffle(runs)
    assert load(files.write("out.h5", *runs, index="n")) == {"labels": rows["labels"].tolist()}
    with pytest.raises(InputError, match="more than one row came with the index 7"):
        files.write("out.h5", *runs, rows[7:8], index="n")
    with pytest.raises(InputError, match="no row came with the index 150"):
        files.write("out.h5", *[run[run["n"] != 150] for run in runs], index="n")


def test_name_makes_a_dataset_of_each_record(files):
    files.write("a.h5", [(("A", "B"), np.arange(3)), ("c", np.eye(2, dtype="f4")), (7, "text")], name=0)
    files.write("b.h5", [{"id": "x", "wave": [1, 2]}], pa.record_batch({"id": ["y"], "a": [1], "b": [2]}), name="id")
    with h5py.File("a.h5") as a, h5py.File("b.h5") as b:
        assert a["A/B"][:].tolist() == [0, 1, 2] and a["c"].dtype == np.float32 and a["7"][()] == b"text"
        assert b["x"][:].tolist() == [1, 2] and b["y/b"][()] == 2
    with pytest.raises(InputError, match='more than one record or column is named "a"'):
        files.write("c.h5", [("a", 1), ("a", 2)], name=0)


@pytest.mark.parametrize("path", ["a.h5", "a.npy"])
@pytest.mark.parametrize("limits", [None, TINY])
def test_any_column_name_comes_back_in_its_place(files, path, limits):
    names = ["z", "m/s", "m_s", "m\0s", "", ".", "_", "..", "/", "f3", "é\xa0水\u200b", "\udc80", "'shape': (", "\\"]
    rows = [dict.fromkeys(names, 1), {name: n + 0.5 * (n % 2) or 0 for n, name in enumerate(names)}]
    table = joined_as_they_are(files.items(files.write(path, rows[:1], rows[1:], limits=limits)))
    assert table.dtype.names == tuple(names) and table.tolist() == [tuple(row.values()) for row in rows]
    if path == "a.h5":
        assert [files.read(path, dataset=name) for name in ("m/s", ".")] == [[1, 1.5], [1, 5.5]]


def joined_as_they_are(items):
    return np.concatenate([item.data for item in items], dtype=items[0].data.dtype)


@pytest.mark.parametrize("path", ["b.h5", "b.npy"])
def test_unusual_types_are_copied(files, path):
    inner = np.dtype([("tag", "S2"), ("at", ">f4")])
    colour = h5py.enum_dtype({"red": 1}, "u1")
    dtype = [("on", "?"), ("colour", colour), ("long", np.longdouble), ("one", inner), ("two", inner, 2)]
    save("a.h5", t=np.array([(True, 1, 0.5, (b"a", 1), [(b"b", 2), (b"c", 3)])] * 2, dtype))
    files.write(path, *[item.data for item in files.items("a.h5", limits={"item_bytes": 1})], limits=TINY)
    row = files.read(path)[1]
    assert [row[name].tolist() for name in row.dtype.names] == [True, 1, 0.5, ("a", 1), [("b", 2), ("c", 3)]]


@pytest.mark.parametrize("item", ["<i4", ">f8"])
@pytest.mark.parametrize("limits", [None, TINY])
def test_arrays_of_any_length_are_copied(files, item, limits):
    rows = [[1, 2], [3, 4], [], [5]]
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("v", (4,), h5py.vlen_dtype(np.dtype(item)))
        for number, row in enumerate(rows):
            dataset[number] = np.array(row, item)
    for options in ({}, {"index": "n"}):
        parts = [item.data for item in files.items("a.h5", 2, **options)]
        files.write("b.h5", *parts, limits=limits, **options)
        assert [row.tolist() for row in files.read("b.h5")] == rows
    with pytest.raises(InputError, match=r"b.npy: .*differ in length"):
        files.write("b.npy", *parts)


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.duration("ns")])
def test_rows_keep_their_nanoseconds_in_an_array(files, kind):
    table = pa.record_batch({"t": pa.array([1001, None, 2000], kind)})
    written = np.load(files.write("a.npy", batches.rows(table)))["t"]
    np.testing.assert_array_equal(written, table["t"].to_numpy(zero_copy_only=False), strict=True)


def test_booleans_are_read_as_pytables_writes_them(files):
    bits = h5py.h5t.STD_B8LE.copy()
    row = h5py.h5t.create(h5py.h5t.COMPOUND, 1)
    row.insert(b"ok", 0, bits)
    with h5py.File("a.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"t", row, h5py.h5s.create_simple((3,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([1, 0, 1], "u1"), row)
    assert joined(files.items("a.h5", 2))["ok"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("name", [None, 0])
def test_a_full_disk_is_an_error_at_any_stage(files, monkeypatch, name):
    chunks = [[(f"n{n}", "text" * 50, n + 0.5 * (n > 5))] for n in range(4, 8)]
    write, writes = output._EarlySyncedFile.write, []

    def limited(*arguments):
        writes.append(1)
        if len(writes) > allowed:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(*arguments)

    monkeypatch.setattr(output._EarlySyncedFile, "write", limited)
    allowed = 10**6
    os.remove(files.write("out.h5", *chunks, name=name, limits=TINY))
    assert writes
    for allowed in range(len(writes)):  # noqa: B007
        writes.clear()
        with pytest.raises(InputError, match=r"out.h5: cannot be written: No space"):
            files.write("out.h5", *chunks, name=name, limits=TINY)
        assert os.listdir() == []
