"""JSON Lines, Parquet and .npy."""

import datetime
import json
import os
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws import InputError

TINY = {"item_bytes": 100, "sample_bytes": 40, "held_bytes": 1, "group_bytes": 1}


def save_json(*values):
    Path("a.jsonl").write_text("".join(f"{json.dumps(value)}\n" for value in values))
    return "a.jsonl"


def test_json_values_are_records_as_they_are(files):
    values = [{"a": "007", "b": [1, {"c": None}]}, 2**70, "2024-01-31", None, [1]]
    Path("a.jsonl").write_text("\ufeff" + "\r\n \r\n".join(map(json.dumps, values)))
    assert files.read("a.jsonl", 4) == values
    assert [row["n"] for row in files.read("a.jsonl", 4, index="n")] == [0, 1, 2, 3, 4]


def test_json_objects_make_batches_of_one_schema(files):
    save_json({"a": 1, "day": "2024-01-31"}, {"a": 0.5, "s": {"x": 1}}, {"s": {"y": "z"}})
    items = files.items("a.jsonl", 3, batches=True)
    assert len({item.data.schema for item in items}) == 1
    assert files.rows_of(items)[:2] == [
        {"a": 1.0, "day": "2024-01-31", "s": None},
        {"a": 0.5, "day": None, "s": {"x": 1, "y": None}},
    ]
    (item,) = files.items("a.jsonl", columns=["A"], types="string")
    assert item == hws.Records([{"A": "1"}, {"A": "0.5"}, {"A": None}])


@pytest.mark.parametrize("late", [{"a": 0.5}, {"a": "x"}, {"a": True}, {"b": 1}, {"s": {"y": 1}}])
def test_a_late_json_misfit_is_located(files, late):
    save_json(*[{"a": 1, "s": {"x": 1}}] * 50, late)
    with pytest.raises(InputError, match=r"a.jsonl, line 51: .*`types`"):
        files.read("a.jsonl", 2, batches=True, limits=TINY)


def test_a_json_misfit_in_the_sample_is_located(files):
    save_json({"a": 1.5}, {"a": 2}, {"a": "n/a"}, {"a": 3})
    with pytest.raises(InputError, match=r'a.jsonl, line 3: .*"a".*of type string'):
        files.readers("a.jsonl", batches=True)


def test_types_admits_a_late_json_key(files):
    save_json(*[{"a": 1}] * 50, {"a": 2.0, "b": "7"})
    assert files.read("a.jsonl", types={"a": "int", "b": "int"}, limits=TINY)[-1] == {"a": 2, "b": 7}


def test_broken_json_is_located(files):
    Path("a.jsonl").write_text('{"a": 1}\n\n' * 20 + '{"a": \n')
    with pytest.raises(InputError, match=r"a.jsonl, line 41: .* not one whole JSON value"):
        files.read("a.jsonl", 3, limits=TINY)


def test_json_is_written_from_any_rows(files):
    record = {"v": np.arange(2), "n": np.int8(1), "day": datetime.date(2024, 1, 31), "é": (1, None)}
    files.write("a.jsonl", [record], np.array([(1, 0.5)], "i4,f4"), pa.record_batch({"a": ["x\n"]}), np.eye(1))
    assert list(map(json.loads, Path("a.jsonl").read_text("utf-8").splitlines())) == [
        {"v": [0, 1], "n": 1, "day": "2024-01-31", "é": [1, None]},
        {"f0": 1, "f1": 0.5},
        {"a": "x\n"},
        [1.0],
    ]
    with pytest.raises(InputError, match=r"a.jsonl: JSON has no way to write set"):
        files.write("a.jsonl", [{1}])


@pytest.mark.parametrize("group_rows", [7, 1000])
@pytest.mark.parametrize("instances", [1, 4, 150])
def test_parquet_rows_are_shared_out_once(files, group_rows, instances):
    table = pa.table({"id": range(100), "tags": [[str(n)] for n in range(100)]})
    pq.write_table(table, "a.parquet", row_group_size=group_rows)
    shares = [files.rows_of(r.generate()) for r in files.readers("a.parquet", instances, index="n", limits=TINY)]
    assert [row for share in shares for row in share] == [{**row, "n": row["id"]} for row in table.to_pylist()]
    assert max(map(len, shares)) <= 100 / instances + 8


def test_a_folder_of_parquet_parts_is_one_table(files):
    first = pa.table({"a": pa.array([1], pa.int8()), "b": pa.array(["x"]).dictionary_encode()})
    pq.write_table(first, "1.parquet")
    pq.write_table(pa.table({"B": ["y"], "a": [0.5]}), "2.parquet")
    files.write("3.parquet")
    pq.write_metadata(first.schema, "_common_metadata")
    Path("_SUCCESS").touch()
    assert files.read(".", 2) == [{"a": 1.0, "b": "x"}, {"a": 0.5, "b": "y"}]
    assert files.read(".", columns=["a"], types="string") == [{"a": "1"}, {"a": "0.5"}]
    with pytest.raises(InputError, match=r'2.parquet: a value of column "a" does not fit in int64'):
        files.read(".", types={"a": "int"})


def test_folders_of_partitions_give_their_columns_back(files):
    rows = [
        {"a": 1, "year": 2023, "zip": "007"},
        {"a": 2, "year": 2024, "zip": "1 2"},
        {"a": 3, "year": None, "zip": "5"},
    ]
    pq.write_to_dataset(pa.Table.from_pylist(rows), "k=5", partition_cols=["year", "zip"])
    assert files.read("k=5", 2) == rows
    assert files.read("k=5", columns=["year"]) == [{"year": row["year"]} for row in rows]


def test_truncated_parquet_is_named(files):
    os.truncate(files.write("a.parquet", [{"a": 1}]), 50)
    with pytest.raises(InputError, match=r"a.parquet: cannot be read as Parquet"):
        files.readers("a.parquet")


@pytest.mark.parametrize("limits", [None, TINY])
def test_parquet_columns_widen(files, limits):
    chunks = [{"a": 1, "b": None}], np.array([(2,)], [("a", ">i2")]), [{"a": 0.5, "b": "x", "c": [1]}]
    assert pq.read_table(files.write("a.parquet", *chunks, limits=limits)).to_pydict() == {
        "a": [1, 2, 0.5],
        "b": [None, None, "x"],
        "c": [None, None, [1]],
    }


@pytest.mark.parametrize(
    "values",
    [
        (2**53 + 1, 0.5),
        (0.5, 2**53 + 1),
        (1, "a"),
        (0.5, True),
        ("a", b"a"),
        (-1, 10**38),
        (datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 12)),
        ([datetime.date(2024, 1, 1)], [datetime.datetime(2024, 1, 1, 12)]),
    ],
)
def test_parquet_refuses_to_change_a_value(files, values):
    rows = [{"a": value} for value in values]
    for chunks in ([rows], [rows[:1], rows[1:]]):
        with pytest.raises(InputError, match=r'a.parquet: .*column "a"'):
            files.write("a.parquet", *chunks, limits=TINY)
    assert os.listdir() == []


def test_empty_parquet_opens_elsewhere(files):
    assert duckdb.read_parquet(files.write("a.parquet")).fetchall() == []
    files.write("b.parquet", np.empty(0, [("x", "f4", 2)]))
    assert pq.read_schema("b.parquet").field("x").type.value_type == pa.float32()


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize(
    "array",
    [
        np.arange(120.0).reshape(20, 3, 2),
        np.asfortranarray(np.arange(120, dtype=">i4").reshape(20, 3, 2)),
        np.array([f"s{n}" for n in range(20)]),
        np.array([(n, [n, 1]) for n in range(20)], [("温", ">i2"), ("v", "f4", 2)]),
        np.arange(20).astype("M8[s]"),
    ],
)
def test_npy_is_read_by_slices_and_written_back(files, array):
    np.save("a.npy", array)
    slices = [item.data for item in files.items("a.npy", 3, limits=TINY)]
    assert len(slices) >= 3 and all(part.dtype.isnative and part.flags.c_contiguous for part in slices)
    assert np.array_equal(np.load(files.write("b.npy", *slices, limits=TINY)), array)
    numbered = [item.data for item in files.items("a.npy", 3, index="n")]
    assert numbered[0].dtype.names == (*(array.dtype.names or ["values"]), "n")
    assert np.array_equal(np.load(files.write("c.npy", *numbered[::-1], index="n")), array)


def test_npy_that_cannot_be_trusted_is_refused(files):
    np.save("objects.npy", np.array([{}], object))
    np.save("cut.npy", np.arange(100))
    Path("two.npy").write_bytes(Path("cut.npy").read_bytes() * 2)
    os.truncate("cut.npy", 500)
    Path("text.npy").write_text("1,2,3,4,5,6")
    causes = {"objects": "pickled", "cut": "truncated", "two": "more than one", "text": "cannot be read as"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.npy: .*{cause}"):
            files.readers(f"{name}.npy")


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([["a"], ["longer"], [""]], ["a", "longer", ""]),
        ([np.ones((2, 2), "i1"), [(0.5, 300)]], [[1, 1], [1, 1], [0.5, 300]]),
        ([[{"a": 1, "s": "x"}], [{"s": "yz", "a": 0.5}]], [(1, "x"), (0.5, "yz")]),
        ([], []),
    ],
)
def test_npy_widens_what_it_has_written(files, chunks, expected):
    assert np.load(files.write("a.npy", *chunks, limits=TINY)).tolist() == expected
