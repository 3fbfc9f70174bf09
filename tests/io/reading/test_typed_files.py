"""Parquet and Arrow files of other tools: columns that only some have, pandas' index, and partitions."""

import glob
import os
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import hws
from hws.testing import run_topology

FORMATS = pytest.mark.parametrize("extension", ["parquet", "arrow"])


def save(path, table, rows=None):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    table = pa.table(table)
    if path.endswith(".parquet"):
        pq.write_table(table, path, row_group_size=rows)
    elif path.endswith(".arrow"):
        pa.feather.write_feather(table, path, chunksize=rows)
    else:
        duckdb.from_arrow(table).query("rows", f"copy rows to '{path}'")


@FORMATS
@pytest.mark.parametrize("instances", [1, 3])
def test_a_column_that_a_file_lacks_is_null(files, extension, instances):
    tables = [{"x": [1, 2], "s": [{"a": 1}, None]}, {"y": [5], "X": [0.5], "s": [{"b": "t", "a": 2}]}, {"z": [[7]]}]
    tables.append({"x": pa.array([], pa.string()), "late": pa.array([], pa.date32())})
    for number, table in enumerate(tables):
        save(f"t/{number}.{extension}", table)
    files.write(f"t/9.{extension}")
    assert pa.Table.from_batches(item.data for item in files.items("t", instances)).to_pydict() == {
        "x": [1, 2, 0.5, None],
        "s": [{"a": 1, "b": None}, None, {"a": 2, "b": "t"}, None],
        "y": [None, None, 5, None],
        "z": [None, None, None, [7]],
        "late": [None] * 4,
    }
    only_y = [{"y": value} for value in (None, None, 5, None)]
    assert files.read("t", instances, columns=["y"]) == files.read("t", instances, used_columns=["y"]) == only_y
    assert files.read("t", instances, columns=["Y"], types={"y": "string"}, index="n")[2] == {"Y": "5", "n": 2}
    with pytest.raises(hws.InputError, match='no column "w"'):
        files.read("t", columns=["w"])


@FORMATS
def test_letter_case_counts_once_it_tells_two_columns_apart(files, extension):
    for number, table in enumerate([{"t": [1]}, {"T": [2]}, {"T": [3], "t": [4]}]):
        save(f"t/{number}.{extension}", table)
    assert files.read("t") == [{"t": 1, "T": None}, {"t": None, "T": 2}, {"t": 4, "T": 3}]


@FORMATS
def test_a_file_that_lacks_a_column_is_not_damaged(files, extension):
    save(f"t/0.{extension}", {"x": [1]})
    save(f"t/1.{extension}", {"x": [2], "y": [5]})
    Path(f"t/2.{extension}").write_text("damaged")
    found = files.read("t", columns=["x", "y"], types={"y": "int"}, errors="skip")
    assert found == [{"x": 1, "y": None}, {"x": 2, "y": 5}]


@pytest.mark.parametrize("condition", ["y > 5", "y is null", "y != 5", "x > 1 and y = 7", "coalesce(y, 9) > 6"])
def test_conditions_on_a_gained_column_are_duckdbs(files, condition):
    polars = pytest.importorskip("polars")
    os.mkdir("t")
    polars.DataFrame({"x": [1, 2], "s": ["a", "b"]}).write_parquet("t/0.parquet")
    save("t/1.parquet", {"y": [5, 7, None], "x": [3, 4, 5], "s": ["c", "d", "e"]}, rows=1)
    duckdb.sql("copy (select 6::tinyint x, 'f' s) to 't/2.parquet'")
    job = hws.Topology("gained")
    job.read("t").where(condition).write("out.parquet")
    run_topology(job, ranks=2)
    expected = duckdb.sql(f"from read_parquet('t/*', union_by_name = true) where {condition} order by x")
    assert pq.read_table("out.parquet").sort_by("x").to_pylist() == expected.to_arrow_table().to_pylist()


@FORMATS
@pytest.mark.parametrize("instances", [1, 4])
def test_a_named_index_is_a_column(files, extension, instances):
    pandas = pytest.importorskip("pandas")
    indices = [pandas.RangeIndex(2040, 2000, -2, name="year"), pandas.Index([1, 5, 6], name="year")]
    frames = [pandas.DataFrame({"v": range(len(index))}, index) for index in indices]
    for number, frame in enumerate(frames):
        save(f"t/{number}.{extension}", frame, rows=7)
    expected = pandas.concat(frames).reset_index().to_dict("records")
    assert files.read("t", instances, limits={"item_bytes": 8}) == expected
    assert files.read("t", instances, columns=["year"]) == [{"year": row["year"]} for row in expected]
    if extension == "parquet":
        assert files.read("t", instances, skip_unless=[["v", ">", 13]]) == expected[14:20]
    save(f"unnamed.{extension}", frames[0].rename_axis(None))
    save(f"slice.{extension}", pa.table(frames[0])[5:])
    assert list(files.read(f"unnamed.{extension}")[0]) == list(files.read(f"slice.{extension}")[0]) == ["v"]


@pytest.mark.parametrize("extension", ["parquet", "arrow", "csv", "jsonl"])
def test_a_list_keeps_its_partition_columns(files, extension):
    rows = [{"v": 1, "site": site, "year": year} for site in "ab" for year in (2023, 2024)]
    for row in rows:
        save(f"run=1/t/site={row['site']}/year={row['year']}/part.{extension}", {"v": [1]})
    for pattern, count in [("*", 4), ("*/*", 4), ("*/*/*", 4), ("site=a/*/*", 2), ("site=a/year=2023/*", 1)]:
        assert files.read(sorted(glob.glob(f"run=1/t/{pattern}")), 2, use=extension) == rows[:count]
    assert files.read("run=1/t/site=a") == [{"v": 1, "year": 2023}, {"v": 1, "year": 2024}]


@pytest.mark.parametrize(
    "values",
    [
        {"7": 7, "NULL": None},
        {"7": 7, "null": None},
        {"7": 7, "%3CNA%3E": None},
        {"NULL": None, "None": "None", "a": "a"},
        {"NULL": "NULL", "__HIVE_DEFAULT_PARTITION__": None},
    ],
)
def test_other_spellings_of_null(files, values):
    for text in values:
        save(f"t/k={text}/data_0.parquet", {"text": [text]})
    assert {row["text"]: row["k"] for row in files.read("t")} == values


def test_an_empty_batch_with_a_union_is_read(files):
    column = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])])
    batch = pa.record_batch({"u": column})
    with pa.ipc.new_file("a.arrow", batch.schema) as file:
        file.write_batch(batch[:0])
        file.write_batch(batch)
    assert files.read("a.arrow", 3) == [{"u": 1}, {"u": "b"}]
    save("b.arrow", {"lists": pa.ListArray.from_arrays([0, 0], column)})
    assert files.read("b.arrow") == [{"lists": []}]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_a_position_of_0_2_is_refused_only_if_a_column_is_new(files, extension):
    save(f"t/year=1/a.{extension}", {"v": [1]})

    def resume(path, **options):
        (reader,) = files.readers(path, use=extension, **options)
        reader.restore_state((files.position_of_0_2(), False))
        return files.rows_of(reader.generate())

    with pytest.raises(hws.InputError, match='t/year=1: its rows now have the column "year"'):
        resume(["t/year=1"])
    assert resume("t") == resume(["t"]) == [{"v": 1, "year": 1}]
    assert resume(["t/year=1"], columns=["v"]) == [{"v": 1}]


def test_a_footer_that_was_kept_is_not_used_for_another_file_of_the_name(files, monkeypatch):
    monkeypatch.setattr("hws.io.parquet.reader._KEPT_FROM_NS", -(10**18))
    monkeypatch.setattr("hws.io.parquet.reader._KEPT_FROM_BYTES", 0)
    for name, rows in {"x": 3, "y": 50}.items():
        save("a.parquet", pa.table({name: range(rows)}))
        assert files.read("a.parquet", 2) == [{name: n} for n in range(rows)]
