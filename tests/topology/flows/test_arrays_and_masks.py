"""NumPy's arrays and their masks, through table steps and into files, against what NumPy has before them."""

import datetime
import gzip
import json
import os
from functools import partial
from pathlib import Path

import astropy.units
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from astropy.utils.masked import Masked

import hws
from hws import batches
from hws.io import Unfit, as_table, common_schema, conform
from hws.pools import collecting
from hws.testing import run_filter, run_topology

pytestmark = pytest.mark.usefixtures("simulated")

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 1))
RECORD = np.dtype([("a", "i2"), ("b", "f4", (2,))])
DTYPES = [
    "?",
    "i1",
    "u1",
    ">i4",
    "u8",
    "f2",
    "f4",
    "f8",
    "c8",
    "c16",
    "M8[D]",
    "M8[ns]",
    "m8[ms]",
    "U",
    "S",
    "O",
    RECORD,
]


def random_array(rng, dtype, shape, is_masked=False):
    array = rng.integers(0, 100, shape).astype(dtype)
    if array.dtype.kind in "fmM" and array.size:
        array.flat[0] = np.nan if array.dtype.kind == "f" else "NaT" if not is_masked else 0
    if array.dtype.kind == "c":
        array += 2j
    return np.ma.array(array, mask=rng.random(shape) < 0.4) if is_masked else array


def random_arrays(rng, dtype, count):
    """Of one shape, or ragged in the first dimension, or in all."""
    shape, ragged = rng.integers(1, 4, rng.integers(1, 4)), rng.integers(3)
    is_masked = dtype != "O" and rng.random() < 0.4
    arrays = []
    for _ in range(count):
        own = [shape, [rng.integers(4), *shape[1:]], rng.integers(1, 4, len(shape))][ragged]
        arrays.append(None if rng.random() < 0.1 else random_array(rng, dtype, tuple(own), is_masked))
    return arrays


def described(array):
    """All that is to be kept. The width of text is that of the longest, and bytes come in the machine's order."""
    if not isinstance(array, np.ndarray):
        return array
    dtype = array.dtype.kind if array.dtype.kind in "SUO" else array.dtype.newbyteorder("=")
    fields = [array[name] for name in array.dtype.names] if array.dtype.names else [array]
    return type(array), dtype, array.shape, [repr(field.tolist()) for field in fields]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arrays_come_back_from_a_table_as_they_were(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for _ in range(20 * SEEDS):
        arrays = random_arrays(rng, dtype, 6)
        table = as_table([{"z": array, "inner": {"all": [array]}} for array in arrays])
        rows = batches.rows(table.slice(1))
        assert [described(row["z"]) for row in rows] == list(map(described, arrays[1:]))
        assert [described(row["inner"]["all"][0]) for row in rows] == list(map(described, arrays[1:]))
        assert all(row["z"].flags.writeable for row in rows if row["z"] is not None)


def test_lists_stay_lists_and_arrays_of_no_dimensions_are_numbers():
    records = [{"a": [1, 2], "b": np.array(1.5), "c": np.ma.masked}, {"a": [], "b": np.ma.masked, "c": "x"}]
    assert batches.rows(as_table(records)) == [{"a": [1, 2], "b": 1.5, "c": None}, {"a": [], "b": None, "c": "x"}]


def test_integers_beyond_64_bits_come_back_as_integers():
    rows = batches.rows(as_table([{"n": 2**70}, {"n": None}, {"n": -1}]))
    assert [repr(row["n"]) for row in rows] == [str(2**70), "None", "-1"]


@pytest.mark.parametrize("number", [3, np.int32(3), np.True_])
def test_a_number_among_dates_is_not_taken_for_days(number):
    with pytest.raises(Unfit, match=r"some are .*date"):
        as_table([{"n": datetime.date(2024, 1, 1)}, {"n": number}])


@pytest.mark.parametrize("values", [[3, np.float16(1.5)], [np.uint8(200), np.int8(-1)]])
def test_numbers_of_two_types_keep_their_values(values):
    assert as_table([{"n": value} for value in values])["n"].to_pylist() == values


@pytest.mark.parametrize("kind", ["i1", "u1", "i4", "i8", "u8"])
def test_any_integer_fits_beside_decimals(kind):
    table = pa.table({"n": np.array([np.iinfo(kind).max], kind)})
    schema = common_schema(table.schema, pa.schema({"n": pa.decimal128(4, 2)}))
    assert conform(table, schema).to_pylist() == table.to_pylist()


def test_an_array_of_arrays_that_differ_in_length():
    ragged = np.array([np.arange(2, dtype="i1"), np.arange(3, dtype="i1")], object)
    [row] = batches.rows(as_table([{"z": ragged}]))
    assert row["z"].dtype == object and list(map(described, row["z"])) == list(map(described, ragged))


#: Table steps widen float16, and SQL turns durations into intervals.
COLUMNS = {f"z{at}": dtype for at, dtype in enumerate(DTYPES) if dtype not in ("f2", "m8[ms]")}
STEPS = {
    "where": lambda flow, job: flow.where("k % 7 < 100"),
    "select": lambda flow, job: flow.select("*", twice="2 * k"),
    "sort": lambda flow, job: flow.sort("k", descending=True),
    "distinct": lambda flow, job: flow.distinct("k"),
    "join": lambda flow, job: flow.join(job.items(pa.table({"k": range(0, 60, 2), "n": range(30)})), "k", "left"),
    "map_batches": lambda flow, job: flow.map_batches(lambda batch: batch),
    "whole rows": lambda flow, job: flow.distinct(),
    "group_by": lambda flow, job: flow.group_by("k", **{name: f"first({name})" for name in ["tags", *COLUMNS]}),
}


@pytest.mark.parametrize("seed", range(2 * SEEDS))
@pytest.mark.parametrize("step", STEPS)
def test_arrays_stay_arrays_through_table_steps(step, seed, monkeypatch):
    monkeypatch.setattr(collecting, "run", partial(collecting.run, limits={"memory_bytes": 100_000 * (seed % 2)}))
    rng = np.random.default_rng([seed, list(STEPS).index(step)])
    columns = {name: random_arrays(rng, dtype, 40) for name, dtype in COLUMNS.items()}
    records = [{"k": k, "tags": [k], **{name: it[k] for name, it in columns.items()}} for k in range(40)]
    job = hws.Topology()
    flow = STEPS[step](job.items(records), job).map(lambda row: (row["k"], row))
    got = dict(flow.collect(ranks=1 + seed % 3))
    assert len(got) == len(records)
    for record in records:
        assert {name: described(got[record["k"]][name]) for name in record} == {
            name: described(value) for name, value in record.items()
        }


def test_the_fields_of_a_structured_batch_stay_arrays_with_their_masks():
    batch = np.ma.array(np.ones(3, RECORD))
    batch["a"][0] = batch["b"][1, 1] = np.ma.masked
    flow = hws.Topology().items(batch).where("a is not null").map(lambda row: (row["b"] * 2).tolist())
    assert flow.collect() == [[2, None], [2, 2]]


def test_sql_sees_an_array_as_a_list_with_nulls():
    flow = hws.Topology().items([{"z": np.ma.array([1.0, -999, 3], mask=[0, 1, 0])}])
    assert flow.select(s="list_sum(z)", n="len(z)").collect().to_pylist() == [{"s": 4, "n": 3}]


def test_only_what_sql_computes_from_an_array_is_an_array():
    flow = hws.Topology().items([{"k": 1, "x": 0.5, "z": np.ones(2), "tags": [0.5]}])
    grouped = flow.group_by("k", a="list(x)", b="first(z)", c="first(tags)")
    merged = flow.group_by("k", a="max(tags)", b="max(z)", c="any_value(tags)")
    for step in (grouped, merged, flow.select(a="[x]", b="z[1:1]", c="tags[1:1]")):
        assert step.map(lambda row: [type(row[name]) for name in "abc"]).collect() == [[list, np.ndarray, list]]


def test_a_dict_of_columns_keeps_arrays_and_masks():
    columns = {"image": np.ones((2, 2, 3), "u1"), "n": np.ma.array([1, 2], mask=[1, 0])}
    flow = hws.Topology().items([0]).map_batches(lambda _: columns).map(lambda row: (row["image"].shape, row["n"]))
    assert flow.collect() == [((2, 3), None), ((2, 3), 2)]


def read_back(path):
    """The column "v", with None for what is missing."""
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            values = file["v"][:]
    elif path.endswith((".npy", ".npz")):
        values = np.load(path)["v"]
    elif path.endswith(".jsonl"):
        return [json.loads(line)["v"] for line in Path(path).read_text().splitlines()]
    elif path.endswith(".csv"):
        cells = [line.partition(",")[2].strip('"') for line in Path(path).read_text().splitlines()[1:]]
        return [json.loads(cell or "null") for cell in cells]
    else:
        return (pq.read_table(path) if path.endswith(".parquet") else pa.ipc.open_file(path).read_all())[
            "v"
        ].to_pylist()
    return np.ma.masked_invalid(values).tolist()


FORMS = {
    "dicts": lambda job, batch: job.items([{name: batch[name][at] for name in batch.dtype.names} for at in range(140)]),
    "rows": lambda job, batch: job.items(list(batch)),
    "batches": lambda job, batch: job.items([batch[:70], batch[70:100], batch[100:]]).flat_map(lambda part: part),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "shape", "index"), [("i2", (), None), ("f4", (), "i"), ("i4", (2,), None)])
def test_no_writer_takes_what_is_masked_for_data(form, dtype, shape, index):
    numbers = ["k", index] if index else ["k"]
    batch = np.ma.array(np.zeros(140, [*((name, "i8") for name in numbers), ("v", dtype, shape)]))
    for name in numbers:
        batch[name] = range(140)
    batch["v"] = random_array(np.random.default_rng(0), "i2", (140, *shape), is_masked=True)
    batch["v"][:70] = 7
    job = hws.Topology()
    flow = FORMS[form](job, batch)
    paths = [f"out.{end}" for end in ("h5", "npy", "npz", "parquet", "arrow", "jsonl", "csv")]
    for path in paths:
        flow.write(path, index=index)
    run_topology(job, ranks=2 if index else 1)
    assert {path: read_back(path) for path in paths} == dict.fromkeys(paths, batch["v"].tolist())
    if form != "rows":
        assert flow.collect()["v"].to_pylist() == batch["v"].tolist()


def test_producers_that_gather_batches_for_one_file_keep_their_masks():
    job = hws.Topology()
    job.items([np.ma.array([1, 2], mask=[0, 1])] * 4).flat_map(lambda batch: batch).write("a.jsonl.gz")
    run_topology(job, ranks=2)
    assert gzip.decompress(Path("a.jsonl.gz").read_bytes()).split() == [b"1", b"null"] * 4


def test_masked_times_are_nat_and_masked_text_is_refused_by_array_formats():
    times = np.ma.array(np.array([1, 2], "M8[s]"), mask=[0, 1])
    for items in (times, list(times)):
        job = hws.Topology()
        job.items(items).write("times.npy")
        run_topology(job)
        assert np.load("times.npy").tolist() == times.tolist()
    job = hws.Topology()
    job.items(np.ma.array(["a", "b"], mask=[0, 1])).write("text.npy")
    with pytest.raises(hws.JobError, match=r"text\.npy: masked text values"):
        run_topology(job)


@pytest.mark.parametrize(
    ("value", "message"),
    [([1, 2] * astropy.units.km, "unit"), (Masked([1, 2], mask=[0, 1]), "mask"), (xr.DataArray([1]), "DataArray")],
    ids=["unit", "mask", "labels"],
)
@pytest.mark.parametrize("path", ["a.parquet", "a.h5", "a.jsonl"])
def test_an_array_that_has_more_than_a_file_holds_is_refused(value, message, path):
    job = hws.Topology()
    job.items([{"z": value}]).write(path)
    with pytest.raises(hws.JobError, match=f"{path}: .*{message}"):
        run_topology(job)


def test_arrays_of_several_types_get_one_that_holds_them():
    rows = batches.rows(as_table([{"z": np.array([200], "u1")}, {"z": np.ma.array([-1, 0], "i1", mask=[0, 1])}]))
    assert [row["z"].tolist() for row in rows] == [[200], [-1, None]]


@pytest.mark.parametrize("count", [2, 100])
def test_whole_decimals_are_written_as_integers(count):
    job = hws.Topology()
    job.items(pa.table({"v": pa.array([7] * count, pa.decimal128(38, 0))})).write("a.jsonl").write("a.h5")
    run_topology(job)
    assert read_back("a.jsonl") == read_back("a.h5") == [7] * count


def test_files_have_ordinary_lists():
    job = hws.Topology()
    job.items([{"z": np.ones((1, 2))}]).where("true").write("out.arrow")
    run_topology(job)
    assert str(pa.ipc.open_file("out.arrow").schema[0].type) == "list<item: fixed_size_list<item: double>[2]>"


def test_what_is_masked_is_in_no_bin_and_never_ranks():
    values = np.ma.array([1, -999, 3], mask=[0, 1, 0])
    for records in ([values], list(values)):
        bins = run_filter("hws.filters:Histogram", records, {"bins": [0, 2, 4]})
        assert [row["count"] for row in bins] == [1, 1]
    assert run_filter("hws.filters:TopK", list(values), {"k": 3, "smallest": True}) == [1, 3]
