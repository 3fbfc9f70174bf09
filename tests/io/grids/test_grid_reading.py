"""NetCDF and Zarr are read as xarray reads them, in pieces."""

import gzip
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr

import hws
from hws.io.formats import format_of
from hws.io.grids import decoding
from hws.migrations import grids as old_grids
from hws.testing import run_topology

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata")

PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 15.0, "_FillValue": -32768}
SMALL = {"item_bytes": 40_000}


def joined(pieces, split="time"):
    return xr.concat(pieces, split, data_vars="minimal", coords="minimal", compat="identical", join="exact")


def copy(read, ranks=1):
    job = hws.Topology("copy")
    job.filter("pass", "hws.scheduler.plan.file_ends:Relay", instances="all")
    job.read(read, "pass")
    return run_topology(job, outputs=["pass"], ranks=ranks).outputs["pass"]


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT", 2, 3])
def test_pieces_make_up_what_xarray_reads(files, sea, kind):
    if kind == 3 and zarr.__version__ < "3":
        pytest.skip("zarr 3 needs Python 3.11")
    Path("in").mkdir()
    paths = [f"in/{number}.{'zarr' if kind in (2, 3) else 'nc'}" for number in (9, 10)]
    for path, days in zip(paths, (slice(31), slice(31, None)), strict=True):
        if kind in (2, 3):
            encoding = {"sst": PACKED | {"chunks": (5, 12, 30)}, "warm": {"chunks": (10, 12, 30)}}
            sea.isel(time=days).drop_vars("crew").to_zarr(path, zarr_format=kind, encoding=encoding)
        else:
            sea.isel(time=days).to_netcdf(path, format=kind, encoding={"sst": PACKED})
    pieces = files.read("in", 3, limits=SMALL)
    assert len(pieces) > 3
    xr.testing.assert_identical(joined(pieces), joined([xr.load_dataset(path) for path in paths]))


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("dtype", "attrs"),
    [
        ("i2", {"scale_factor": np.float32(0.01), "add_offset": np.float32(3), "_FillValue": np.int16(-32768)}),
        ("i2", {"scale_factor": 1 / 3, "missing_value": np.int16(7)}),
        ("i1", {"_Unsigned": "true", "_FillValue": np.int8(-1)}),
        ("i2", {"units": "days since 2000-01-01", "_FillValue": np.int16(9)}),
    ],
)
def test_packed_values_are_those_of_xarray_to_the_bit(files, monkeypatch, kind, dtype, attrs):
    monkeypatch.setattr(decoding, "LEAST_TABLED_VALUES", 1)
    integers = np.arange(1 << 16).astype(dtype).reshape(-1, 64)
    xr.Dataset({"x": (("time", "cell"), integers, attrs)}).to_netcdf("a.nc", format=kind)
    found, expected = joined(files.read("a.nc", 2, steps=512)), xr.load_dataset("a.nc")
    if "missing_value" in attrs:  # With no _FillValue, netCDF's own applies.
        expected.x.values[integers == -32767] = np.nan
    xr.testing.assert_identical(found, expected)
    assert found.x.dtype == expected.x.dtype


def test_cuts_lie_on_chunk_borders_unless_a_chunk_is_too_large(files, sea):
    sea[["sst"]].to_netcdf("a.nc", encoding={"sst": {"chunksizes": (7, 12, 30), "zlib": True}})

    def lengths(instances, **options):
        return [piece.sizes["time"] for piece in files.read("a.nc", instances, **options)]

    assert lengths(4, limits={"item_bytes": 1}) == [7] * 12 + [6]
    for instances in (1, 2, 5):
        assert lengths(instances) == lengths(instances, steps=90) == [90]
        assert lengths(instances, steps=30) == [28, 28, 28, 6]
    assert lengths(1, limits={"most_item_bytes": 12_000}) == [4, 3] * 12 + [4, 2]


def test_split_variables_and_group(files, sea):
    sea.to_netcdf("a.nc", group="ocean")
    pieces = files.read("a.nc", 2, split="lat", steps=6, variables=["sst", "depth"], group="ocean")
    assert [piece.sizes["lat"] for piece in pieces] == [6, 6]
    xr.testing.assert_identical(joined(pieces, "lat"), sea[["sst", "depth"]])
    with pytest.raises(hws.InputError, match="name it with `group`"):
        files.read("a.nc", group="/")


def test_a_checkpoint_of_0_2_0_goes_on_among_the_records_that_it_counted(files, sea):
    sea[["sst"]].to_netcdf("a.nc")
    state = files.position_of_0_2(item=1), False  # The second instance had steps 45 to 64.
    for expected in ([20, 5], [5]):
        reader = files.readers("a.nc", 2, steps=20)[1]
        reader.restore_state(old_grids.records_by_piece(reader, state) if len(expected) > 1 else state)
        items = reader.generate()
        first = next(items)
        state = reader.save_state()
        assert [piece.sizes["time"] for piece in files.rows_of([first, *items])] == expected


def test_a_file_for_each_step(files, sea):
    for day in range(3):
        sea[["sst"]].drop_vars("crew").isel(time=day).to_netcdf(f"{day}.nc")
    xr.testing.assert_equal(joined(files.read("*.nc", 2, split="time")).sst, sea.sst[:3].drop_vars("crew"))


def test_a_dimension_without_a_coordinate_can_be_numbered(files, sea):
    ships = sea[["ships"]].drop_vars("time")
    ships.isel(time=slice(50)).to_netcdf("a.nc")
    ships.isel(time=slice(50, None)).to_netcdf("b.nc")
    xr.testing.assert_identical(joined(files.read("*.nc", 3, numbered=True)), ships.assign_coords(time=range(90)))


def test_a_compressed_file(files, sea):
    sea.to_netcdf("a.nc", encoding={"sst": {"compression": "zstd"}})
    Path("b.nc.gz").write_bytes(gzip.compress(Path("a.nc").read_bytes()))
    xr.testing.assert_identical(joined(files.read("b.nc.gz", 2)), xr.load_dataset("a.nc"))


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"split": "tiem"}, 'no dimension "tiem".*"time"'), ({"variables": "sts"}, 'no variable "sts".*"sst"')],
)
def test_a_wrong_name_is_refused_before_any_work(sea, options, problem):
    sea.to_netcdf("a.nc")
    with pytest.raises(hws.TopologyError, match=f"a.nc: {problem}"):
        copy({"path": "a.nc", **options})


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize("kept", [0, 100, -8])
def test_a_truncated_file_is_named(files, sea, kind, kept):
    sea[["sst"]].drop_vars("crew").to_netcdf("a.nc", format=kind)
    Path("b.nc").write_bytes(Path("a.nc").read_bytes()[:kept])
    with pytest.raises(hws.InputError, match=r"b\.nc: "):
        files.read("*.nc", 2)
    xr.testing.assert_identical(joined(files.read("*.nc", 2, errors="skip")), xr.load_dataset("a.nc"))


def test_a_store_and_a_file_at_a_url(files, sea, tmp_path):
    whole, folder = sea[["sst"]].drop_vars("crew"), f"memory://{tmp_path.name}"
    whole.to_zarr(f"{folder}/a.zarr", encoding={"sst": {"chunks": (9, 12, 30)}})
    whole.to_netcdf("a.nc")
    fsspec.filesystem("memory").put_file("a.nc", f"{folder}/a.nc")
    for name in ("a.zarr", "a.nc"):
        xr.testing.assert_identical(joined(files.read(f"{folder}/{name}", 2)), whole)


def test_a_store_is_known_without_its_extension(sea):
    sea[["depth"]].to_zarr("store")
    assert format_of("store") == format_of("st*") == format_of("new.zarr/") == format_of(".") == "zarr"
    Path("stations.csv").write_text("a\n1\n")
    with pytest.raises(hws.InputError, match="different formats"):
        format_of("st*")


@pytest.mark.parametrize("options", [{"dataset": "ships"}, {"use": "hdf5", "dataset": "ships"}])
def test_netcdf_4_can_be_read_as_hdf5(sea, options):
    sea.to_netcdf("a.nc")
    assert copy({"path": "a.nc", **options}) == sea.ships.values.tolist()


def test_a_missing_library_is_one_line(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(hws.TopologyError, match=r'^[^\n]*"netcdf" needs xarray: pip install "hws\[xarray\]"$'):
        copy("a.nc")
