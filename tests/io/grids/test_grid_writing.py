"""Pieces that come in any order, to any instance, make the Dataset that they were cut from."""

import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import hws
from hws.io.grids import spool
from hws.testing import run_topology

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata")


def write(target, pieces, ranks=2):
    job = hws.Topology("write")
    job.filter("pass", "hws.scheduler.plan.file_ends:Relay", instances="all")
    job.write("pass", target)
    run_topology(job, inputs={"pass": random.Random(1).sample(pieces, len(pieces))}, ranks=ranks)
    path = target["path"] if isinstance(target, dict) else target
    assert not list(Path().glob(".*"))
    return xr.load_dataset(path)


def months(sea):
    return [piece for _, piece in sea.groupby("time.month")]


CUTS = {
    "whole": lambda sea: [sea],
    "months": months,
    "bands": lambda sea: [sea.isel(lat=slice(at, at + 5)) for at in (0, 5, 10)],
    "tiles": lambda sea: [piece.isel(lon=part) for piece in months(sea) for part in (slice(7), slice(7, None))],
    "weekdays": lambda sea: [piece for _, piece in sea.groupby("time.dayofweek")],
    "variables": lambda sea: [piece[names] for piece in months(sea) for names in (["sst", "crs"], list(sea)[1:])],
    "transposed": lambda sea: [*months(sea)[:2], months(sea)[2].transpose("lon", "nv", "lat", "time")],
}


@pytest.fixture
def steps_are_chunks(monkeypatch):
    monkeypatch.setattr(spool, "LEAST_CHUNK_BYTES", 2000)
    monkeypatch.setattr("hws.io.grids.mosaic.LEAST_CHUNK_BYTES", 2000)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("path", ["o.nc", "o.zarr"])
def test_any_cut_gives_the_whole(sea, cut, path):
    xr.testing.assert_identical(write(path, CUTS[cut](sea)), sea)


@pytest.mark.parametrize(("cut", "options"), [("months", {}), ("weekdays", {"zarr_format": 2}), ("bands", {})])
def test_slabs_that_are_chunks(sea, steps_are_chunks, cut, options):
    whole = write({"path": "o.zarr", **options}, CUTS[cut](sea), ranks=3)
    xr.testing.assert_identical(whole, sea)
    assert whole.sst.encoding["chunks"][0] == (90 if cut == "bands" else 1)


def test_values_are_not_packed_again_and_types_widen(files, sea):
    sea[["sst"]].to_netcdf("a.nc", encoding={"sst": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -1}})
    first, second = (piece.sst for piece in files.read("a.nc", 2, steps=45))
    second.values *= 1000.5
    first = first.astype(np.float32)
    np.testing.assert_array_equal(write("o.nc", [first, second]).sst, np.concatenate([first, second]), strict=True)


def test_another_calendar(files):
    times = xr.date_range("2001-01-01", periods=70, calendar="360_day", use_cftime=True)
    whole = xr.Dataset({"rain": ("time", np.arange(70.0))}, {"time": times})
    xr.testing.assert_identical(write("o.zarr", months(whole)), whole)
    with pytest.raises(hws.JobError, match=r"gap.*2001-01-30.*2001-03-01"):
        write("o.zarr", months(whole)[::2])


def test_uneven_coordinates_have_no_gaps(files):
    whole = xr.Dataset({"wind": ("level", np.arange(6))}, {"level": [1000, 925, 850, 700, 300, 250]})
    xr.testing.assert_identical(write("o.nc", [whole.isel(level=slice(4)), whole.isel(level=slice(4, 6))]), whole)


FAULTS = {
    "gap: .* between time = 2001-01-31 12:00:00 and 2001-03-01": lambda sea: months(sea)[::2],
    "gap: .* between time = 2001-01-02 12:00:00 and 2001-01-04": lambda sea: [sea.isel(time=[at]) for at in (0, 1, 3)],
    'gap: no piece has "sst" at time = 2001-01-01 12:00:00, lat = 55.0, lon = 0': lambda sea: CUTS["tiles"](sea)[1:],
    'overlap: .*"sst" at time = 2001-02-01': lambda sea: [*months(sea), months(sea)[1]],
    'overlap: .*"sst" at time = 2001-01-31': lambda sea: [sea.isel(time=slice(31)), sea.isel(time=slice(30, 90))],
    'overlap: .*"depth"': lambda sea: [piece.assign(depth=sea.depth + at) for at, piece in enumerate(months(sea))],
    "overlap: .*`expand_dims`": lambda sea: [sea.sst.isel(time=day) for day in range(2)],
    'length along "time".*`assign_coords`': lambda sea: [piece.drop_vars("time") for piece in months(sea)],
    'units "K" in one piece': lambda sea: [sea.sst[:9].assign_attrs(units="K"), sea.sst[9:]],
    'flag_meanings "a" in one': lambda sea: [
        it.ships.assign_attrs(flag_meanings=m) for it, m in zip(months(sea), "abb", strict=True)
    ],
    'scale_factor "2" in one': lambda sea: [sea.ships[:9].assign_attrs(scale_factor=2), sea.ships[9:]],
    "several types: .*rounded": lambda sea: [sea.ships[:9] + 2**53, sea.ships[9:] / 2],
    "takes xarray Datasets": lambda sea: [{"sst": 1}],
    "needs a name": lambda sea: [xr.DataArray([1])],
}


@pytest.mark.parametrize("problem", FAULTS)
def test_what_does_not_fit_is_refused_and_leaves_nothing(sea, problem):
    with pytest.raises(hws.JobError, match=f"o.zarr: .*{problem}"):
        write("o.zarr", FAULTS[problem](sea))
    assert os.listdir() == []


def test_gaps_can_be_allowed(sea):
    whole = write({"path": "o.nc", "gaps": "allow"}, months(sea)[::2])
    xr.testing.assert_identical(whole, sea.sel(time=sea.time.dt.month != 2))


def test_only_a_store_is_replaced(sea):
    write("o.zarr", [sea.depth])
    assert list(write("o.zarr", [sea.ships])) == ["ships"]
    assert not write("o.zarr", []).variables
    Path("thesis.zarr").mkdir()
    Path("thesis.zarr/chapter.tex").touch()
    with pytest.raises(hws.TopologyError, match="no Zarr store, so it is not replaced"):
        write("thesis.zarr", [sea.depth])


def test_a_resume_goes_on_in_place(files, sea, steps_are_chunks):
    january, february, march = months(sea)
    stopped = files.writer("o.zarr")
    stopped.send(march)
    state = pickle.dumps(stopped.save_state())
    stopped.send(january)
    stopped.discard()
    assert len(state) < march.sst.nbytes / 2 and not os.path.exists("o.zarr")
    written = {path.stat().st_ino for path in Path().glob(".*/*")}

    resumed = files.writer("o.zarr")
    resumed.restore_state(pickle.loads(state))
    resumed.send_records([february, january])
    resumed.settle([resumed.written_schema()])
    resumed.commit()
    resumed.clean_up()
    xr.testing.assert_identical(xr.load_dataset("o.zarr"), sea)
    assert os.listdir() == ["o.zarr"]
    assert len(written & {path.stat().st_ino for path in Path("o.zarr/sst").iterdir()}) >= 31


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.tsv", "a.jsonl", "a.parquet", "a.h5"])
def test_a_dataset_is_not_written_as_its_summary(sea, name):
    with pytest.raises(hws.JobError, match=r"an xarray Dataset.*to_dataframe"):
        write(name, [sea])
    assert not os.path.exists(name)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.tsv"])
@pytest.mark.parametrize("convert", [xr.DataArray.to_dataset, xr.DataArray.to_dataframe])
def test_nor_is_a_table_inside_a_record(files, name, convert):
    with pytest.raises(hws.JobError):
        write(name, [("key", convert(xr.DataArray(np.arange(5000), name="n")))])
    assert not os.path.exists(name)


def test_the_remedy_gives_the_rows(files):
    topology = hws.Topology("rows")
    pieces = topology.items([xr.Dataset({"count": ("obs", [4, 5])})])
    pieces.flat_map(lambda piece: piece.to_dataframe().reset_index()).write("a.csv")
    run_topology(topology)
    assert Path("a.csv").read_text().split() == ["obs,count", "0,4", "1,5"]
