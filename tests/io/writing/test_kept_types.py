"""A column keeps its type through filters of rows, and parts agree on their columns."""

import copy
import datetime as dt
import random
import uuid
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path

import duckdb
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws import InputError, batches
from hws.filters import Apply
from hws.io.parquet.writer import ParquetWriter
from hws.io.writing.hints import Hints
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing import run_topology
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

NS = pa.timestamp("ns")
FINE = 1730615400 * 10**9 + 1
TABLE = pa.table(
    {
        "small": pa.array([1, None, -3], pa.int8()),
        "huge": pa.array([2**64 - 1, None, 0], pa.uint64()),
        "single": pa.array([0.1, None, float("inf")], pa.float32()),
        "money": pa.array([Decimal("1.10"), None, Decimal(10**30)], pa.decimal128(38, 2)),
        "none": pa.nulls(3, pa.float64()),
        "time": pa.array([FINE, None, -1000], NS),
        "whole": pa.array([1000, None, 0], NS),
        "zoned": pa.array([FINE, FINE - 3600 * 10**9, None], pa.timestamp("ns", "America/New_York")),
        "coarse": pa.array([1, None, 2], pa.timestamp("ms", "+00:00")),
        "far": pa.array([10**15, None, 2], pa.timestamp("ms")),
        "span": pa.array([-1500, None, 1000], pa.duration("ns")),
        "clock": pa.array([1, None, 1000], pa.time64("ns")),
        "coded": pa.array(["a", None, "a"], pa.dictionary(pa.int8(), pa.string())),
        "long": pa.array(["a", None, ""], pa.large_string()),
        "digest": pa.array([b"a\0", None, b"\0b"], pa.binary(2)),
        "list": pa.array([[1, None], None, []], pa.large_list(pa.int16())),
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "map": pa.array([[("a", "b")], None, []], pa.map_(pa.string(), pa.large_string())),
        "counts": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())),
        "nested": pa.array([{"t": [FINE], "n": None}, None, {}], pa.struct({"t": pa.list_(NS), "n": pa.int8()})),
    }
)


class Send(hws.Filter):
    def __init__(self, items):
        self.items = items

    def generate(self):
        for item in self.items if self.instance == 0 else ():
            yield hws.Batch(item) if hasattr(item, "shape") else item


def run(source, path, *functions, ranks=1, instances=1, **options):
    """`source` is a path, the options of a reader, or a list of what a filter sends."""
    topology = hws.Topology("types")
    for number, function in enumerate(functions):
        topology.filter(f"f{number}", Apply, instances=instances, params={"function": function})
        if number:
            topology.stream(f"f{number - 1}", f"f{number}", route="round-robin")
    if isinstance(source, list):
        topology.filter("source", Send, params={"items": source})
        topology.stream("source", "f0", route="round-robin")
    else:
        topology.read(source, "f0")
    topology.write(f"f{len(functions) - 1}", {"path": path, **options})
    run_topology(topology, ranks=ranks)
    return path


def drop(row):
    return None


def stored(table, path="in.parquet", **options):
    pq.write_table(table, path, **options)
    return path


def sorted_rows(table):
    return sorted(map(repr, batches.rows(table)))


@pytest.fixture(autouse=True)
def _folder(files):
    pass


@pytest.mark.parametrize("is_sent", [False, True])
@pytest.mark.parametrize("ranks", [1, 3])
def test_columns_keep_their_types(is_sent, ranks, monkeypatch):
    monkeypatch.setattr(ParquetWriter, "group_bytes", 1)
    source = TABLE.to_batches() if is_sent else stored(TABLE)
    run(source, "out/{instance}.parquet", copy.copy, lambda row: {**row, "new": 1}, ranks=ranks, instances=ranks)
    parts = [pq.read_table(path) for path in Path("out").iterdir()]
    expected = TABLE.append_column("new", pa.array([1] * 3))
    assert [part.schema for part in parts] == [expected.schema] * ranks
    assert sorted_rows(pa.concat_tables(parts)) == sorted_rows(expected)


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="this Arrow has no UUIDs")
class Rows(hws.Filter):
    def process(self, port, record):
        self.send(record)


@pytest.mark.parametrize(("path", "live"), [("a.npy", False), ("a.h5", False), ("a.npy", True)])
def test_the_width_of_numbers_does_not_depend_on_the_ranks(path, live):
    """The writer's rank sees no batch if each filter has a rank of its own."""
    table = pa.table({"n": pa.array([1, -3], pa.int8()), "x": pa.array([0.5, 0.1], pa.float32()), "s": ["a", "b"]})
    for ranks in (1, 3):
        job = hws.Topology("widths")
        job.filter("send", Send, params={"items": [table]})
        for before, name in [("send", "first"), ("first", "second")]:
            job.filter(name, Rows)
            job.stream(before, name)
        job.write("second", {"path": path, "live": live})
        run_topology(job, ranks=ranks)
        with h5py.File(path) if path == "a.h5" else nullcontext(np.load(path)) as found:
            assert [found[name].dtype.itemsize for name in "nx"] == ([8, 8] if live else [1, 4])
            assert [found[name][:].tolist() for name in "nx"] == [table[name].to_pylist() for name in "nx"]


def test_an_extension_type_is_kept():
    table = pa.table({"id": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid())})
    assert pq.read_table(run(stored(table), "out.parquet", copy.copy)) == table


@pytest.mark.parametrize(
    ("kind", "fitting", "other"),
    [
        (pa.int8(), 1, 300),
        (pa.int8(), 1, 0.5),
        (pa.uint64(), 1, -1),
        (pa.float32(), 0.5, 0.1),
        (pa.float32(), 0.5, 1e300),
        (pa.decimal128(38, 2), Decimal("1.10"), Decimal("1.005")),
        (pa.decimal128(3, 2), Decimal("1.10"), Decimal(1000)),
        (pa.timestamp("ms"), dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, microsecond=1)),
        (NS, dt.datetime(2020, 1, 1), dt.datetime(9999, 1, 1)),
        (pa.list_(pa.int8(), 1), [1], [1, 300]),
        (pa.binary(1), b"a", b"ab"),
        (pa.struct({"a": pa.float32()}), {"a": 0.5}, {"a": 0.1}),
    ],
    ids=str,
)
@pytest.mark.parametrize("path", ["out/0.parquet", "out/{instance}.parquet"])
def test_a_value_that_has_outgrown_its_type_widens_it(kind, fitting, other, path, monkeypatch):
    monkeypatch.setattr(ParquetWriter, "group_bytes", 1)
    source = stored(pa.table({"n": range(3), "v": pa.array([fitting] * 3, kind)}))
    run(source, path, lambda row: {**row, "v": other} if row["n"] == 1 else row, ranks=3, instances=3)
    table = pa.concat_tables(map(pq.read_table, Path("out").iterdir()))
    assert table.sort_by("n")["v"].to_pylist() == [fitting, other, fitting]
    assert not pa.types.is_decimal256(table["v"].type)


@pytest.mark.parametrize("group_bytes", [1, 10**6])
@pytest.mark.parametrize("seed", range(4))
def test_the_types_do_not_depend_on_how_rows_are_grouped(files, seed, group_bytes):
    rng = random.Random(seed)
    rows = rng.choices(batches.rows(TABLE), k=9) + batches.rows(TABLE)
    chunks = [rows[start : start + 1 + seed % 2] for start in range(0, len(rows), 1 + seed % 2)]
    context = {"limits": {"group_bytes": group_bytes}, "upstream": lambda: Hints([[TABLE.schema]])}
    table = pq.read_table(files.write("out.parquet", *chunks, **context))
    assert table.schema == TABLE.schema and batches.rows(table) == rows


def test_a_value_of_another_sort_takes_its_own_type():
    source = stored(pa.table({"a": pa.array([1], pa.int8()), "b": ["7"], "c": pa.array([1], pa.float32())}))
    run(source, "out.parquet", lambda row: {"a": 1.0, "b": 7, "c": True})
    assert pq.read_table("out.parquet") == pa.table({"a": [1.0], "b": [7], "c": [True]})


def test_types_come_from_csv_and_hdf5_and_reach_arrays():
    Path("in.csv").write_text("a,b\n1,0.1\n")
    with h5py.File("in.h5", "w") as file:
        file["a"], file["b"] = np.int8([1]), np.float32([0.1])
    for source in ({"path": "in.csv", "types": {"a": "int8", "b": "float32"}, "batches": False}, "in.h5"):
        assert pq.read_schema(run(source, "out.parquet", copy.copy)).types == [pa.int8(), pa.float32()]
        assert np.load(run(source, "out.npy", copy.copy)).dtype == [("a", "i1"), ("b", "f4")]


def schema_of(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return [(name, values.dtype) for name, values in file.items()]
    readers = {".parquet": pq.read_schema, ".npy": lambda path: np.load(path).dtype}
    return readers.get(path.suffix, lambda path: path.read_text().splitlines()[:1])(path)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("extension", ["parquet", "csv", "tsv", "h5", "npy"])
def test_an_empty_part_has_the_schema_of_the_others(extension, live):
    run([1], f"out/{{instance}}.{extension}", lambda n: {"a": n, "b": 0.5}, ranks=2, instances=3, live=live)
    first, *others = map(schema_of, Path("out").iterdir())
    assert len(first) and others == [first, first]


@pytest.mark.parametrize("extension", ["parquet", "csv", "h5", "npy"])
def test_an_output_without_rows_keeps_its_columns(extension):
    source = {"path": stored(pa.table({"a": pa.array([1], pa.int8()), "b": [0.5]})), "index": "row"}
    full, empty = (run(source, f"{it.__name__}.{extension}", it, index="row") for it in (copy.copy, drop))
    assert schema_of(Path(empty)) == schema_of(Path(full))


def test_an_empty_table_keeps_its_schema():
    assert pq.read_schema(run(stored(TABLE[:0]), "out.parquet", copy.copy)) == TABLE.schema


def test_parts_agree_on_a_column_that_one_has_no_value_for():
    run([None, 1.5], "out/{instance}.parquet", lambda value: {"v": value}, ranks=2, instances=2)
    assert duckdb.sql("select sum(v), count(*) from 'out/*.parquet'").fetchall() == [(1.5, 2)]
    assert {pq.read_schema(path).field("v").type for path in Path("out").iterdir()} == {pa.float64()}


class Ticking(hws.Filter):
    """Sends its one batch at once, and then takes its time."""

    resume = "attributes"
    step = 0

    def generate(self):
        while self.step < 20:
            self.step += 1
            yield hws.Batch(TABLE.to_batches()[0]) if self.step == 1 else hws.Wait(0.05)


@pytest.mark.parametrize("encoders", [[], [{"use": "enumerate", "field": "id"}]])
def test_types_and_empty_parts_outlast_a_resume(encoders):
    topology = hws.Topology("resumed")
    topology.filter("source", Ticking)
    topology.filter("copy", Apply, instances=4, params={"function": "copy:copy"})
    topology.stream("source", "copy", route="round-robin", encoders=encoders)
    topology.write("copy", "out/{instance}.parquet")
    graph = make_graph(topology.document, {}, "resumed.py")
    settings = Settings(Limits(), True, None, Checkpoints(Path("saved"), 100), owns_process=False)

    def run_until(moment, ranks):
        jobs = Simulation(ranks, 1, 0).run(
            lambda link: Job(link, settings, lambda: link.clock > moment).run(lambda _: graph)
        )
        return jobs[0].status, [job.message for job in jobs if job.message]

    assert [run_until(0.5, 2), run_until(100, 3)] == [(STOPPED, []), (DONE, [])]
    parts = pa.concat_tables(map(pq.read_table, Path("out").iterdir())).select(TABLE.schema.names)
    assert parts.schema == TABLE.schema and sorted_rows(parts) == sorted_rows(TABLE)


INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False, "row_group_size": 1}


def test_int96_keeps_far_dates_and_nanoseconds(files):
    near, far = dt.datetime(2024, 1, 31, microsecond=1), [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]
    tables = [pa.table({"t": [t, None], "l": [[{"t": t}], []], "fine": pa.array([FINE, -1], NS)}) for t in (near, *far)]
    for number, table in enumerate(tables):
        stored(table, f"{number}.parquet", **INT96)
    assert files.read("*.parquet", 2) == batches.rows(pa.concat_tables(tables))


def test_int96_that_needs_both_is_refused(files):
    stored(pa.table({"t": [dt.datetime(9999, 12, 31)]}), "0.parquet", **INT96)
    stored(pa.table({"t": pa.array([FINE], NS)}), "1.parquet", **INT96)
    with pytest.raises(InputError, match=r'1.parquet: column "t" has times with nanoseconds and times outside'):
        files.read("*.parquet")


@pytest.mark.parametrize("as_rows", [False, True])
def test_any_numpy_value_goes_to_parquet(files, as_rows):
    inner = [("x", ">f8"), ("grid", ">i2", (2, 1)), ("name", "S3")]
    dtype = [("at", inner), ("many", [("t", ">M8[h]")], 1), ("z", ">c8"), ("g", "g"), ("span", "m8[m]")]
    array = np.array([((2.5, [[1], [2]], b"a\0b"), [("2020-01-01T05",)], 1 + 2j, 0.5, 2)], dtype)
    expected = {
        "at": {"x": 2.5, "grid": [[1], [2]], "name": b"a\0b"},
        "many": [{"t": dt.datetime(2020, 1, 1, 5)}],
        "z": {"real": 1, "imag": 2},
        "g": 0.5,
        "span": dt.timedelta(minutes=2),
    }
    files.write("out.parquet", list(array) if as_rows else array)
    assert pq.read_table("out.parquet").to_pylist() == [expected]


@pytest.mark.skipif(np.finfo("g").bits == 64, reason="a long double is a double here")
def test_a_long_double_is_never_rounded(files):
    with pytest.raises(InputError, match=r"out.parquet: .*long double 0.3333.*float64"):
        files.write("out.parquet", np.ones(1, "g") / 3)


def test_numpy_times_never_wrap_round(files):
    with pytest.raises(InputError, match="3000-01-01 is out of the range"):
        files.write("out.parquet", [np.datetime64(1, "ns"), np.datetime64("3000-01-01")])


@pytest.mark.parametrize("values", [[2**63, 1], [1, 2**63]])
def test_unsigned_integers_may_come_in_any_order(files, values):
    files.write("out.parquet", values[:1], values[1:], limits={"group_bytes": 1})
    assert pq.read_table("out.parquet")[0].to_pylist() == values
