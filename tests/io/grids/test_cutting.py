"""`whole`, `tiles`, `overlap` and `rechunk`: what the pieces are, what may be done with them, and what is refused."""

import operator
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from scipy import ndimage

import hws
from hws.commands import check
from hws.io.grids import cutting, shuffle
from hws.io.grids.decoding import Decoder
from hws.io.grids.netcdf_library import netCDF4
from hws.report.summary import summarise
from hws.testing import run_topology

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata")

IMAGE = np.random.default_rng(0).random((23, 17))
TILED = {"tiles": {"y": 12, "x": 9}, "overlap": {"y": 1, "x": 1}}


@pytest.fixture
def days(files):
    """Three files, stored a day to a chunk, whose names are not in the order of their times."""
    values = np.random.default_rng(0).random((12, 4, 6))
    whole = xr.Dataset({"v": (("time", "lat", "lon"), values)}, {"time": np.arange(12), "lat": [3.1, 2.1, 1.1, 0.1]})
    for name, first in zip("bca", (0, 4, 8), strict=True):
        part = whole.isel(time=slice(first, first + 4))
        part.to_netcdf(f"{name}.nc", encoding={"v": {"chunksizes": (1, 4, 6)}}, unlimited_dims="time")
    return whole


def run(build, path="*.nc", ranks=2, limits=None, **options):
    """The records that the flow gives, and the job's counters."""
    job, records = hws.Topology("cut"), []

    class Keep(hws.Sender):
        gather = True
        send = staticmethod(records.append)

    build(job.read(path, **options)).write(Keep)
    return records, run_topology(job, ranks=ranks, limits=limits).counters


def written(function, path="*.nc", output="o.zarr", **options):
    run(lambda flow: flow.map(function).write(output), path, **options)
    return xr.load_dataset(output["path"] if isinstance(output, dict) else output)


@pytest.mark.parametrize("ranks", [1, 3])
def test_pieces_are_the_same_on_any_ranks(days, ranks):
    pieces, _ = run(lambda flow: flow, overlap={"time": 2}, ranks=ranks)
    assert [piece.time.values.tolist() for piece in pieces] == [list(range(*it)) for it in ((0, 6), (2, 10), (6, 12))]
    xr.testing.assert_identical(xr.concat(map(hws.core, pieces), "time"), days)
    xr.testing.assert_identical(hws.core(pieces[1].v), days.v[4:8])
    pieces, _ = run(
        lambda flow: flow.rechunk(whole="time", tiles={"lat": 3}), ranks=ranks, limits={"wide_instances": 1}
    )
    for piece, rows in zip(pieces, (slice(3), slice(3, 4)), strict=True):
        xr.testing.assert_identical(piece, days.isel(lat=rows))


@pytest.mark.parametrize(
    ("options", "ranks", "most"),
    [({"tiles": {"lat": 1, "lon": 2}}, 3, 1), ({"tiles": {"time": 1}, "overlap": {"time": 3}}, 1, 1)],
)
def test_each_chunk_is_unpacked_once(days, monkeypatch, options, ranks, most):
    read, unpacked = Decoder.read, Counter()

    def counting(self, steps):
        part = read(self, steps)
        unpacked["days"] += len(part) if part.ndim == 3 else 0
        return part

    monkeypatch.setattr(Decoder, "read", counting)
    monkeypatch.setattr(cutting, "PORTION_BYTES", 400)
    pieces, counters = run(lambda flow: flow.map(lambda piece: 1), ranks=ranks, **options)
    assert len(pieces) == unpacked["days"] == 12
    # Six portions, and the grid.
    assert sum(it["records"] for name, it in counters["streams"].items() if name.endswith("pieces-0.in")) <= 7 * ranks


def test_the_summary_and_check_say_how_the_input_is_cut(days, capsys):
    text = "2 pieces of up to 0.0 MB (time 12, lat 3, lon 6), shuffled; a function sees only a part of lat (overlap 1)"
    assert text in summarise(run(lambda flow: flow, tiles={"lat": 2}, overlap={"lat": 1})[1], None)
    Path("job.toml").write_text('streams = [{ read = "*.nc", write = "o.zarr" }]')
    check.main(["job.toml"])
    assert "3 files, each by itself, uncut; a function sees only a part of time" in capsys.readouterr().out


class Differences(hws.Filter):
    def process(self, port, piece):
        self.send(piece.diff("time"))


@pytest.mark.parametrize("keys", [{}, {"retries": 1}])
def test_any_filter_keeps_the_place(days, keys):
    run(
        lambda flow: flow.through(Differences, **keys).map(lambda d: d.rename(time="day")).write("o.nc"),
        overlap={"time": 1},
    )
    xr.testing.assert_identical(xr.load_dataset("o.nc"), days.diff("time").rename(time="day"))


def test_own_parts_count_each_value_once(days):
    def totals(flow):
        pairs = flow.map(lambda piece: ("all", piece * 2)).map(lambda pair: hws.core(pair[1] / 2).v.sum())
        return pairs.reduce(operator.add)

    [total], _ = run(totals, tiles={"time": 5, "lon": 4}, overlap={"time": 2, "lon": 1})
    assert total.item() == pytest.approx(days.v.sum().item())


def test_pieces_meet_in_groups(days):
    def bands(flow):
        return flow.map_groups(
            lambda group: [xr.concat(map(hws.core, group), "time").max("time")], key=lambda d: d.lat.item(0)
        )

    run(lambda flow: bands(flow).write("o.nc"), tiles={"time": 5, "lat": 2}, overlap={"time": 1})
    xr.testing.assert_equal(xr.load_dataset("o.nc"), days.max("time"))


def test_a_dimension_with_no_coordinate_may_lose_steps_but_no_piece(days):
    days.drop_vars("time").to_netcdf("bare.nc4")
    xr.testing.assert_equal(
        written(lambda d: d.coarsen(time=2).sum(), "bare.nc4", steps=4), days.drop_vars("time").coarsen(time=2).sum()
    )
    with pytest.raises(hws.JobError, match=r"gap: no piece has step 0 of bare\.nc4"):
        run(lambda flow: flow.filter(lambda d: d.v[0, 0, 0] != days.v[0, 0, 0]).write("o.zarr"), "bare.nc4", steps=4)


def test_files_for_each_step_or_each_variable(days):
    for day in range(3):
        for name in "uv":
            days.isel(time=day).rename(v=name).to_netcdf(f"{name}{day}.nc4")
    [piece], _ = run(lambda flow: flow, "*.nc4", whole="time")
    xr.testing.assert_identical(piece, days.assign(u=days.v).isel(time=slice(3)))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"whole": "tiem"}, 'no dimension "tiem".*"time"'),
        ({"tiles": {"lat": 0}}, "`tiles` must give a number of steps"),
        ({"overlap": 3}, "`overlap` must give a number of steps"),
        ({"whole": "lat", "tiles": {"lat": 2}}, "both `whole` and in `tiles`"),
        ({"whole": ["time", "lat", "lon"], "limits": {"memory_bytes": 5000}}, "fewer dimensions in `whole`, or raise"),
    ],
)
def test_options_that_cannot_be_met_are_refused_before_any_work(days, options, problem):
    with pytest.raises(hws.TopologyError, match=problem):
        run(lambda flow: flow, **options)


@pytest.mark.parametrize(
    ("function", "options", "problem"),
    [
        (lambda d: d.mean("time"), {}, 'needs all of "time".* whole = "time"'),
        (lambda d: d.coarsen(time=2).mean(), {"overlap": {"time": 2}}, r"call hws.core\(piece\)"),
    ],
)
def test_results_that_have_no_place_are_refused(days, function, options, problem):
    with pytest.raises(hws.JobError, match=problem):
        written(function, **options)


@pytest.mark.parametrize("options", [{}, {"whole": "time"}])
def test_grids_that_differ_in_the_last_digit_are_named(days, options):
    xr.load_dataset("c.nc").assign_coords(lat=days.lat.astype("f4")).to_netcdf("c.nc")
    with pytest.raises((hws.JobError, hws.TopologyError), match=r'last digits of "lat": .* c\.nc has 3\.0999'):
        written(lambda d: d, **options)


def test_files_that_differ_in_what_they_share_are_refused(days):
    for name in "abc":
        xr.load_dataset(f"{name}.nc").assign(mask=("lat", [0, 1, 1, int(name == "c")])).to_netcdf(f"{name}.nc")
    with pytest.raises(hws.TopologyError, match=r'several files have "mask".*`drop_variables`'):
        run(lambda flow: flow, whole="time")


@pytest.mark.parametrize("options", [{}, {"tiles": {"lat": 3}}])
def test_an_unlimited_dimension_stays_so(days, options):
    xr.testing.assert_equal(written(lambda d: d * 2, output="o.nc4", **options), days * 2)
    with netCDF4.Dataset("o.nc4") as file:
        assert [name for name, it in file.dimensions.items() if it.isunlimited()] == ["time"]


def test_what_a_file_says_of_itself_survives_a_cut(sea):
    xr.DataTree.from_dict({"/": sea, "/more": sea[["ships"]].reset_coords(drop=True)}).to_netcdf("a.nc")
    run(lambda flow: flow.rechunk(tiles={"time": 60}).write("o.nc"), "a.nc", tiles={"lat": 7}, overlap={"lat": 1})
    with xr.open_datatree("o.nc") as found, xr.open_datatree("a.nc") as expected:
        xr.testing.assert_identical(found, expected)


@pytest.mark.parametrize(("path", "compression"), [("o.zarr", "zstd"), ("o.zarr", "none"), ("o.nc4", "gzip")])
def test_the_writer_makes_the_chunks_that_are_asked_for(days, path, compression):
    found = written(lambda d: d, output={"path": path, "chunks": {"time": -1, "lat": 3}, "compression": compression})
    xr.testing.assert_identical(found, days)
    assert list(found.v.encoding["preferred_chunks"].values()) == [12, 3, 6]
    packing = found.v.encoding.get("zlib") or found.v.encoding.get("compressors") or found.v.encoding.get("compressor")
    assert {"zstd": "zstd", "gzip": "true", "none": "none"}[compression] in str(packing).lower()


def _save_ome(path):
    image = zarr.open_group("image.ome.zarr", mode="w")
    levels = [{"path": "0"}, {"path": "1"}]
    image.attrs["multiscales"] = [{"axes": [{"name": "row"}, {"name": "column"}], "datasets": levels}]
    for name, values in ("0", np.zeros((46, 34))), ("1", IMAGE):
        zarr.save_array(f"image.ome.zarr/{name}", values)


def _save_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/image", data=IMAGE, chunks=(5, 5), compression="gzip")


BY_NAME = {"tiles": {"row": 12, "column": 9}, "overlap": {"row": 1, "column": 1}}
PLAIN = {
    "a.zarr": (lambda path: zarr.save_array(path, IMAGE), TILED),
    "image.ome.zarr": (_save_ome, BY_NAME | {"level": 1}),
    "image.ome.zarr/1": (_save_ome, BY_NAME),
    "a.h5": (_save_hdf5, TILED),
    "a.npy": (lambda path: np.save(path, np.asfortranarray(IMAGE)), BY_NAME | {"dims": ["row", "column"]}),
    "a.tif": (lambda path: tifffile.imwrite(path, IMAGE, tile=(16, 16), compression="zlib"), TILED),
}


@pytest.mark.parametrize("path", PLAIN)
def test_plain_arrays_are_tiled(files, path):
    save, options = PLAIN[path]
    save(path)
    [found] = written(lambda tile: ndimage.maximum_filter(tile, 3), path, "o.nc", **options).values()
    np.testing.assert_array_equal(found, ndimage.maximum_filter(IMAGE, 3))


def test_a_numpy_array_of_a_tile_has_a_core(files):
    np.save("a.npy", IMAGE)
    np.testing.assert_array_equal(written(lambda tile: hws.core(tile.values + 1), "a.npy", **TILED)["data"], IMAGE + 1)


def test_files_of_plain_arrays_are_stacked_along_a_new_dimension(files):
    for number in (9, 10):
        np.save(f"{number}.npy", IMAGE * number)
    [stack], _ = run(lambda flow: flow, "*.npy", split="z", whole="z")
    assert stack.dims == ("z", "y", "x")
    np.testing.assert_array_equal(stack, [IMAGE * 9, IMAGE * 10])


def test_tiles_may_give_tables(files):
    def peaks(tile):
        is_peak = hws.core(tile == ndimage.maximum_filter(tile, 3))
        return is_peak.to_dataframe("is_peak").query("is_peak").reset_index()

    np.save("a.npy", IMAGE)
    rows, _ = run(lambda flow: flow.flat_map(peaks), "a.npy", **TILED)
    expected = np.argwhere(ndimage.maximum_filter(IMAGE, 3) == IMAGE).tolist()
    assert sorted([row["y"], row["x"]] for row in rows) == expected


def test_an_unknown_dimension_is_told_of_with_the_first_piece(files, capsys):
    files.writer("o.zarr", chunks={"tiem": -1}).send(xr.Dataset({"v": ("time", [1, 2])}))
    describe = shuffle.Describe(["tiem"])
    describe.send = lambda record: None
    describe.process("in", xr.Dataset({"v": ("time", [1, 2])}))
    assert capsys.readouterr().err.count('no dimension "tiem"') == 2
