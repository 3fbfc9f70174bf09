"""What a file says of its values survives reading and writing: ranges, marks, times, groups and empty dimensions."""

import numpy as np
import pytest
import xarray as xr

import hws
from hws.io.grids.netcdf_library import netCDF4
from hws.testing import run_topology

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata", "ignore:Unable to decode time axis")

NAN = np.nan


def save(path, values, dtype="f8", name="x", **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(values))
        variable = file.createVariable(name, dtype, "time")
        variable[:] = values
        variable.setncatts(attrs)
    return path


def masked(*values):
    return np.ma.array([value or 0 for value in values], mask=[value is None for value in values])


def write(path, *pieces):
    topology = hws.Topology("write")
    topology.items(list(pieces)).write(path)
    run_topology(topology, ranks=2)
    return path


@pytest.mark.parametrize(
    ("stored", "dtype", "attrs", "values"),
    [
        (masked(1, None), "f4", {}, np.array([1, NAN], "f4")),
        (masked(1, None), "i4", {}, np.array([1, NAN])),
        ([1, 2], "i4", {"valid_min": 0}, np.array([1, 2], "i4")),
        ([9, 10], "u2", {"scale_factor": 0.5, "valid_range": np.array([10, 99], "u2")}, np.array([NAN, 5])),
        ([9, 10], "i2", {"scale_factor": 0.5, "valid_max": 4.5}, np.array([4.5, NAN])),
        (masked(1, None), "f8", {"units": "days since 2000-01-01"}, np.array(["2000-01-02", "NaT"], "M8[ns]")),
        (masked(1, None), "i4", {"units": "days since 2000-01-01"}, np.array(["2000-01-02", "NaT"], "M8[ns]")),
        ([0.5], "f8", {"units": "months since 1955-01-01"}, np.array([0.5])),
    ],
)
def test_values_are_what_the_file_says(files, stored, dtype, attrs, values):
    [record] = files.read(save("a.nc", stored, dtype, **attrs))
    np.testing.assert_array_equal(record.x.values, values, strict=True)
    assert not any(name.startswith("valid") for name in record.x.attrs)


def test_a_range_hides_no_coordinate(files):
    [record] = files.read(save("a.nc", [0, 270], name="time", valid_range=[-180.0, 180.0]))
    assert record.time.values.tolist() == [0, 270]


@pytest.mark.parametrize(
    ("stored", "dtype", "attrs", "options", "problem"),
    [
        (masked(2**53 + 1, None), "i8", {}, {}, "rounded.*mask_and_scale = false"),
        (masked(1, None), "f8", {"units": "days since 2000-01-01", "calendar": "noleap"}, {}, "decode_times"),
        ([1], "f8", {"units": "months since 2000-01-01"}, {"decode_times": True}, '"x" cannot be decoded'),
    ],
)
def test_what_cannot_be_decoded_is_refused(files, stored, dtype, attrs, options, problem):
    with pytest.raises(hws.InputError, match=f"a.nc: .*{problem}"):
        files.read(save("a.nc", stored, dtype, **attrs), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"decode_times": False},
        {"decode_times": {"time": False, "time_bnds": False}},
        {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)},
        {"mask_and_scale": False},
        {"decode_coords": False},
        {"decode_coords": "all", "drop_variables": "ships"},
    ],
)
def test_the_options_of_xarray_are_passed_on(files, sea, options):
    sea.to_netcdf("a.nc", encoding={"sst": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}})
    [record] = files.read("a.nc", **options)
    xr.testing.assert_equal(record, xr.load_dataset("a.nc", **options))
    expected = xr.load_dataset("a.nc", drop_variables=options.get("drop_variables"))
    for path in ("o.nc", "o.zarr"):
        xr.testing.assert_equal(xr.load_dataset(write(path, record)).reset_coords(), expected.reset_coords())


def test_a_range_of_packed_numbers_is_not_written_with_what_xarray_has_unpacked(files):
    save("a.nc", [14000], "u2", scale_factor=0.02, valid_range=np.array([7500, 65535], "u2"))
    with netCDF4.Dataset(write("o.nc", xr.load_dataset("a.nc"))) as file:
        assert file["x"][:].tolist() == [280]


def test_times_of_two_types_make_one_axis_but_two_calendars_do_not(files):
    def piece(year, **options):
        times = xr.date_range(f"{year}-01-01", periods=2, freq="YS", **options)
        return xr.Dataset({"seen": ("time", np.array(times))}, {"time": times})

    late = piece(2262, use_cftime=True)
    whole = xr.load_dataset(write("o.nc", late, piece(2260, unit="ns")))
    assert whole.time.dt.year.values.tolist() == whole.seen.dt.year.values.tolist() == [2260, 2261, 2262, 2263]
    with pytest.raises(hws.JobError, match='calendar "noleap" in one piece, and "standard"'):
        write("o.nc", late, piece(2260, use_cftime=True, calendar="noleap"))


@pytest.mark.parametrize("path", ["o.nc", "o.zarr"])
def test_empty_dimensions_are_kept_and_empty_pieces_add_nothing(files, sea, path):
    profiles = xr.Dataset({"temp": ("profile", [1.5, 2.5]), "history": (("entry", "profile"), np.zeros((0, 2)))})
    xr.testing.assert_identical(xr.load_dataset(write(path, profiles)), profiles)
    with pytest.raises(hws.JobError, match=r'overlap.*"temp"'):
        write(path, profiles, profiles)
    whole = sea[["sst", "depth"]].drop_vars("crew")
    nothing = whole.isel(time=slice(0))
    xr.testing.assert_equal(xr.load_dataset(write(path, nothing, whole, nothing)), whole)
    early, late = whole[["sst"]].isel(time=slice(9), lat=slice(0)), whole[["sst"]].isel(time=slice(9, None))
    xr.testing.assert_equal(xr.load_dataset(write(path, early, late)), late)
    xr.testing.assert_equal(xr.load_dataset(write(path, nothing, nothing)), nothing)


@pytest.mark.parametrize("source", ["a.nc", "a.zarr"])
def test_groups_come_by_their_paths_and_are_written_as_groups(files, sea, source):
    swath = xr.Dataset({"no2": (("time", "scan"), np.ones((2, 3)))}, {"scan": [7, 8, 9], "angle": ("scan", [1, 2, 3])})
    groups = {
        "/": xr.Dataset(coords={"time": [0, 1]}, attrs={"title": "top"}),
        "/PRODUCT": swath.assign_attrs(level="two"),
        "/PRODUCT/DETAIL": xr.Dataset({"error": ("scan", [0.1, 0.2, 0.3])}),
        "/METADATA": xr.Dataset(attrs={"orbit": 12}),
    }
    tree = xr.DataTree.from_dict(groups)
    (tree.to_netcdf if source == "a.nc" else tree.to_zarr)(source)
    records = files.read(source, 2, steps=1, split="PRODUCT/scan")
    assert [record["PRODUCT/DETAIL/error"].item() for record in records] == [0.1, 0.2, 0.3]
    assert records[0]["PRODUCT/no2"].dims == ("time", "PRODUCT/scan") and records[0].attrs["METADATA/"] == {"orbit": 12}
    for path in ("o.nc", "o.zarr"):
        with xr.open_datatree(write(path, *records), engine="zarr" if path == "o.zarr" else None) as written:
            xr.testing.assert_identical(written, tree)
    assert list(files.read(source, variables="PRODUCT/no2")[0]) == ["PRODUCT/no2"]
    with pytest.raises(hws.JobError, match='"no2" cannot refer to the dimension "PRODUCT/scan"'):
        write("o.nc", records[0]["PRODUCT/no2"].rename("no2"))


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ({"units": "day since 2000-1-1T00:00:00Z", "calendar": "gregorian"}, None),
        ({"units": "days since 2010-01-01"}, 'units "days since 2010-01-01", and in a.nc "days since 2000-01-01"'),
        ({"units": "hours since 2000-01-01"}, 'units "hours since'),
        ({"units": "days since 2000-01-01", "calendar": "noleap"}, 'calendar "noleap"'),
    ],
)
def test_rows_of_different_epochs_are_refused(files, second, problem):
    save("a.nc", [0], units="days since 2000-01-01")
    save("b.nc", [1], **second)
    assert files.read("*.nc", use="hdf5", raw=True) == [0, 1]
    if problem:
        with pytest.raises(hws.InputError, match=f'b.nc: "x" has the {problem}'):
            files.read("*.nc", use="hdf5", errors="skip")
    else:
        assert files.read("*.nc", use="hdf5") == [0, 1]


def test_bounds_read_as_rows_have_the_epoch_of_their_times(files):
    for year in (2000, 2010):
        time = ("time", [0], {"units": f"days since {year}-01-01", "bounds": "ends"})
        xr.Dataset({"ends": (("time", "two"), [[0, 1]])}, {"time": time}).to_netcdf(f"{year}.nc")
    with pytest.raises(hws.InputError, match='"ends" has the units "days since 2010'):
        files.read("*.nc", use="hdf5", dataset="ends")


@pytest.mark.filterwarnings("ignore:The data type .* does not have a Zarr V3 specification")
@pytest.mark.parametrize("path", ["o.nc", "o.zarr"])
def test_a_classic_file_of_profiles_with_text_and_an_empty_history(files, path):
    with netCDF4.Dataset("a.nc", "w", format="NETCDF3_CLASSIC") as file:
        for dim, length in {"entry": 0, "profile": 2, "four": 4}.items():
            file.createDimension(dim, length)
        file.createVariable("kind", "S1", "four", fill_value=b" ")[:] = list("Argo")
        file.createVariable("float", "S1", ("profile", "four"), fill_value=b" ")[:] = [list("12  "), list("3456")]
        file.createVariable("quality", "S1", "profile", fill_value=b" ")[:] = list("AB")
        file.createVariable("editor", "S1", ("entry", "profile", "four"), fill_value=b" ")
        file.createVariable("edited", "f8", ("entry", "profile")).units = "days since 1950-01-01 00:00:00 UTC"
        file.createVariable("temp", "f4", "profile", fill_value=99999)[:] = masked(3, None)
    found, expected = xr.load_dataset(write(path, *files.read("a.nc", 3))), xr.load_dataset("a.nc")
    xr.testing.assert_equal(found, expected)
