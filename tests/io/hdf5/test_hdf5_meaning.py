"""What an HDF5 file says of its data: packing, missing values, dimensions, links, and pandas' layouts."""

import gzip
import os
import pickle
import random
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest

from hws import InputError
from hws.io.hdf5 import chunks as hdf5_chunks

NAN = np.nan
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable.         3"


def save(path, values, name="x", **attributes):
    with h5py.File(path, "a") as file:
        file[name] = values
        if attributes:
            file[name].attrs.update(attributes)
    return path


def array(files, path, instances=1, **options):
    return np.concatenate([item.data for item in files.items(path, instances, **options)])


@pytest.mark.parametrize(
    ("stored", "dtype", "attributes", "values", "result"),
    [
        ([2, -9], ">i2", {"scale_factor": 0.5, "add_offset": 10.0, "_FillValue": np.int16(-9)}, [11, NAN], "f8"),
        ([2, 4], "i2", {"scale_factor": np.array([0.25], "f4")}, [0.5, 1], "f4"),
        ([2, 4], "i2", {"scale_factor": "0.5"}, [1, 2], "f8"),
        ([2, 4], "i2", {"scale_factor": 1.0, "add_offset": 0.0}, [2, 4], "i2"),
        ([200], "u1", {"scale_factor": np.uint8(2)}, [400], "f4"),
        ([-2, 3], "i1", {"_Unsigned": "true"}, [254, 3], "u1"),
        ([-2, -1], "i1", {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [254, NAN], "f8"),
        ([-2, -1], "i1", {"_Unsigned": "true", "missing_value": 255}, [254, NAN], "f8"),
        ([1, 1e20], "f4", {"missing_value": 1e20}, [1, NAN], "f4"),
        ([1, -8, -9], "i4", {"missing_value": [-8, -9]}, [1, NAN, NAN], "f8"),
        ([2**62 + 1], "i8", {"_FillValue": -1}, [2**62 + 1], "i8"),
        ([0, 255], "u1", {"missing_value": -1, "_FillValue": NAN}, [0, 255], "u1"),
        ([-1, 0, 5, 6], "i2", {"valid_range": [0, 5], "scale_factor": 2.0}, [NAN, 0, 10, NAN], "f8"),
        ([2, 3], "i2", {"valid_max": 5.0, "scale_factor": 2.0}, [4, NAN], "f8"),
        ([-1, 0], "f8", {"valid_min": 0}, [NAN, 0], "f8"),
        ([1, 9.969209968386869e36], "f4", {"_Netcdf4Coordinates": 0}, [1, NAN], "f4"),
        ([1, -32767], "i2", {"_Netcdf4Coordinates": 0}, [1, NAN], "f8"),
        ([1, -32767], "i2", {}, [1, -32767], "i2"),
    ],
)
def test_numbers_are_what_the_attributes_say(files, stored, dtype, attributes, values, result):
    save("netcdf.h5", np.array(stored, dtype), **attributes)
    np.testing.assert_array_equal(array(files, "netcdf.h5", 2), np.array(values, result), strict=True)
    assert np.array_equal(array(files, "netcdf.h5", raw=True), np.array(stored, dtype))


def test_each_file_has_its_own_packing(files):
    save("a.h5", [1], scale_factor=0.5)
    save("b.h5", [1], add_offset=7)
    assert files.read("*.h5") == [0.5, 8]


def test_integers_too_many_to_scan_go_by_their_attributes(files):
    limits = {"scan_bytes": 0}
    assert array(files, save("a.h5", [1, 2], _FillValue=-1), limits=limits).dtype == float
    assert array(files, save("b.h5", [1, 2], _Netcdf4Dimid=0), limits=limits).dtype == int
    with pytest.raises(InputError, match=r'c.h5: "x" has integers that were never written'):
        files.read(save("c.h5", np.array([-32767], "i2"), _Netcdf4Dimid=0), limits=limits)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"scale_factor": [1, 2]}, "scale_factor"), ({"_FillValue": 0}, "rounded"), ({"valid_range": [2, 1]}, "empty")],
)
def test_numbers_in_doubt_are_refused(files, attributes, message):
    with pytest.raises(InputError, match=f"a.h5: .*{message}.*raw = true"):
        files.read(save("a.h5", [0, 2**53 + 1], **attributes))


def test_only_the_coordinates_of_the_rows_are_columns(files):
    with h5py.File("netcdf.h5", "w") as file:
        file.update(sst=np.ones((3, 3, 3)), time=[1, 2, 3], lat=[4, 5, 6], edges=np.ones((3, 2)), lon=np.zeros(3))
        file["lat"].attrs["bounds"] = "edges"
        for axis, name in enumerate(["time", "lat", "lon"]):
            file[name].make_scale(BARE_DIMENSION if name == "lon" else name)
            file["sst"].dims[axis].attach_scale(file[name])
        file["edges"].dims[0].attach_scale(file["lat"])
    assert array(files, "netcdf.h5").dtype.names == ("sst", "time")
    assert files.read("netcdf.h5", dataset="lat") == [4, 5, 6]
    with pytest.raises(InputError, match='"lon" is a netCDF dimension'):
        files.read("netcdf.h5", dataset="lon")
    with h5py.File("netcdf.h5", "a") as file:
        file["weight"] = [7, 8, 9]
        file["weight"].dims[0].attach_scale(file["lat"])
    with pytest.raises(InputError, match=r"different dimensions.*`datasets`"):
        files.read("netcdf.h5")


def test_a_variable_may_have_the_name_of_a_dimension(files):
    save("netcdf.h5", np.zeros(3), "k", NAME=BARE_DIMENSION)
    save("netcdf.h5", [1, 2], "_nc4_non_coord_k", _Netcdf4Coordinates=0)
    assert files.read("netcdf.h5", dataset="k") == [1, 2] and array(files, "netcdf.h5", index="n").dtype.names == (
        "k",
        "n",
    )


def virtual(path, *parts, rows=2):
    layout = h5py.VirtualLayout((rows * len(parts),), "i8")
    for number, part in enumerate(parts):
        layout[number * rows : (number + 1) * rows] = h5py.VirtualSource(part, "x", (9,))[:rows]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("v", layout, fillvalue=-1)
    return path


def test_the_sources_of_a_virtual_dataset_are_inputs(files):
    os.mkdir("data")
    parts = [save("data/a.h5", [1, 2]), save("data/b%.h5", [3, 4])]
    os.symlink(virtual("data/all.h5", "a.h5", "/moved/b%%.h5"), "link.h5")
    for path in ("data/all.h5", "link.h5"):
        assert files.read(path, 2) == [1, 2, 3, 4]
        (reader,) = files.readers(path)
        assert set(reader.files()) == set(reader.stamps()) == {path, *map(os.path.abspath, parts)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "b.h5, which is missing"),
        (lambda: save("b.h5", [3, 4], "y"), "no such dataset"),
        (lambda: save("b.h5", [3]), r"only \(1,\)"),
        (lambda: save("b.h5", [3, 4], scale_factor=2), "scale_factor it does not share"),
        (lambda: open("b.h5", "w").close(), "cannot be read"),
        (lambda: save(virtual("b.h5", "c.h5"), h5py.SoftLink("v")), "c.h5, which is missing"),
    ],
)
def test_a_missing_source_is_not_read_as_fill(files, make, message):
    make()
    with pytest.raises(InputError, match=f"all.h5: the virtual dataset.*{message}"):
        files.readers(virtual("all.h5", save("a.h5", [1, 2]), "b.h5"))


def test_a_source_that_changes_after_planning_fails_the_read(files):
    (reader,) = files.readers(virtual("all.h5", save("a.h5", [1, 2])))
    save("a.h5", np.arange(999), "more")
    with pytest.raises(InputError, match=r"a.h5: .*changed"):
        list(reader.generate())


def test_only_a_decoded_file_has_another_stamp_than_a_raw_one(files):
    save("a.h5", [1.0], _FillValue=NAN)
    save("b.h5", [1], scale_factor=2)
    decoded, raw = (files.readers("*.h5", raw=raw)[0].stamps() for raw in (False, True))
    assert decoded["a.h5"] == raw["a.h5"] and decoded["b.h5"] != raw["b.h5"]


def test_sources_may_outnumber_the_open_files_allowed(files):
    virtual("all.h5", *[save(f"{n}.h5", [n]) for n in range(60)], rows=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20, limits[1]))
    try:
        assert files.read("all.h5") == list(range(60))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_links_are_followed_and_an_alias_is_no_column(files):
    save("far.h5", [3, 4], "deep/y", add_offset=1)
    save("near.h5", h5py.ExternalLink("far.h5", "/deep"), "group")
    save(save("a.h5", [1, 2]), h5py.SoftLink("/x"), "alias")
    save("a.h5", h5py.ExternalLink("near.h5", "group/y"), "y")
    assert array(files, "a.h5").tolist() == [(1, 4), (2, 5)] and files.read("a.h5", dataset="alias") == [1, 2]
    assert list(map(os.path.basename, files.readers("a.h5")[0].files())) == ["a.h5", "far.h5", "near.h5"]


@pytest.mark.parametrize(
    ("link", "message"),
    [
        (h5py.SoftLink("/gone"), '"/gone"'),
        (h5py.SoftLink("/y"), "circle"),
        (h5py.ExternalLink("gone.h5", "x"), "gone.h5, which is missing"),
    ],
)
def test_a_link_to_nowhere_is_named(files, link, message):
    save(save("a.h5", [1]), link, "y")
    assert files.read("a.h5", dataset="x") == [1]
    with pytest.raises(InputError, match=f'a.h5: the link "y".*{message}'):
        files.read("a.h5")


def test_a_short_raw_file_is_not_read_as_zeros(files):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=[1, 2], external=[("raw", 0, h5py.h5f.UNLIMITED)])
    assert files.read("a.h5") == [1, 2]
    os.truncate("raw", 8)
    with pytest.raises(InputError, match="16 bytes in"):
        files.read("a.h5")


def test_a_missing_compression_is_named(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("skipped", data=[1], compression=305, allow_unknown_filter=True)
        packed = file.create_dataset("x", (1,), "i1", compression=305, allow_unknown_filter=True)
        packed.id.write_direct_chunk((0,), b"?")
    assert files.read("a.h5", dataset="skipped") == [1]
    with pytest.raises(InputError, match=r'"/x" is compressed with LZO.*pip install hdf5plugin'):
        files.readers("a.h5")


def test_hdf5plugin_is_loaded_when_a_file_needs_it(files):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(999), **hdf5plugin.Blosc())
    code = "from hws.io.hdf5.reader import Hdf5Reader as R; print(next(R('a.h5').generate()).data.sum())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout.strip() == str(sum(range(999))), done.stderr


@pytest.mark.parametrize("name", ["a.h5", "link.h5", "all.h5"])
def test_the_file_can_be_opened_as_usual_while_it_is_read(files, name):
    save("link.h5", h5py.ExternalLink(save("a.h5", [1, 2]), "x"))
    virtual("all.h5", "a.h5")
    items = files.readers(name)[0].generate()
    next(items)
    with h5py.File(name), h5py.File("a.h5") as file:
        assert file["x"][1] == 2 and files.read(name) == [1, 2]


@pytest.mark.parametrize("seed", range(20))
def test_each_chunk_is_read_once_by_an_instance_in_little_memory(files, monkeypatch, seed):
    chance = random.Random(seed)
    shape = (chance.randint(20, 60), *(chance.randint(1, 9) for _ in range(chance.randint(0, 3))))
    chunks = tuple(chance.randint(1 + (axis == 0), length) for axis, length in enumerate(shape))
    data = np.arange(np.prod(shape), dtype=">i4").reshape(shape)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=data, chunks=chunks, compression="gzip")
    memory = chance.choice([1, 500, 10**6])
    monkeypatch.setattr(hdf5_chunks, "SMALL_BAND_BYTES", 0)
    monkeypatch.setattr(hdf5_chunks, "MEMORY_BYTES", memory)
    monkeypatch.setattr("hws.io.reading.shares.PIECE_BYTES", 500)
    read, touched, rows = h5py.Dataset.__getitem__, [], []

    def counted(dataset, where):
        where = np.index_exp[where] + (slice(None),) * len(shape)
        where = tuple(slice(*part.indices(length)) for part, length in zip(where, shape, strict=False))
        for chunk in dataset.iter_chunks(where):
            touched.append(tuple(part.start // size for part, size in zip(chunk, chunks, strict=True)))
        values = read(dataset, where)
        assert values.nbytes <= max(memory, 4 * np.prod(chunks))
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    for reader in files.readers("a.h5", chance.randint(1, 4), limits={"item_bytes": chance.choice([1, 300])}):
        touched.clear()
        rows += [item.data for item in reader.generate()]
        assert len(touched) == len(set(touched))
    assert np.array_equal(np.concatenate(rows), data)


def test_pytables_indexes_are_not_suggested(files):
    save(save("a.h5", np.arange(9), "df/_i_table/index/bounds"), [1], "df/table")
    with pytest.raises(InputError, match=r'dataset = "df/table"$'):
        files.read("a.h5")


def test_a_pandas_table_gives_its_columns(files):
    def pickled(value):
        return np.bytes_(pickle.dumps(value, 0))

    blocks = [("index", "i8"), ("b0", "f8", 2), ("b1", "i8", 1), ("b2", "S3", 1), ("kind", "i1")]
    rows = np.array([(5, (1.5, 2.5), 60, b"x", 1), (6, (3.5, 4.5), 120, b"nan", -1)], blocks)
    names = {"b0": ["a", "é"], "b1": ["when"], "b2": ["s"], "kind": ["kind"]}
    kinds = {f"{block}_kind": pickled(columns) for block, columns in names.items()}
    save("a.h5", rows, "df/table", b1_dtype="datetime64[s]", kind_meta="category", **kinds)
    categories = np.array([(0, b"u"), (1, b"v")], [("index", "i8"), ("values", "S1")])
    save("a.h5", categories, "df/meta/kind/meta/table", values_kind=pickled(["values"]))
    with h5py.File("a.h5", "a") as file:
        order = pickled([(1, ["s", "a", "when", "é", "kind"])])
        file["df"].attrs.update(pandas_type="frame_table", nan_rep="nan", non_index_axes=order)
    minute = np.datetime64("1970-01-01T00:00").item().replace
    table = array(files, "a.h5", 2)
    assert table.dtype.names == ("index", "s", "a", "when", "é", "kind")
    assert table.tolist() == [(5, "x", 1.5, minute(minute=1), 2.5, "v"), (6, None, 3.5, minute(minute=2), 4.5, None)]


def test_a_fixed_pandas_frame_gives_its_columns_unless_they_are_pickled(files):
    with h5py.File("a.h5", "w") as file:
        frame = file.create_group("df")
        frame.attrs.update(pandas_type="frame", nblocks=2)
        frame.update(axis0=np.array([b"a", b"n", b"b"]), axis1=[7], block0_items=np.array([b"a", b"b"]))
        frame.update(block0_values=[[0.5, 1.5]], block1_items=np.array([b"n"]), block1_values=[[3]])
    assert array(files, "a.h5", dataset="df").tolist() == [(7, 0.5, 3, 1.5)]
    with h5py.File("a.h5", "a") as file:
        file["df/block1_values"].attrs["PSEUDOATOM"] = "object"
    with pytest.raises(InputError, match=r"pickled.*to_parquet"):
        files.read("a.h5")


@pytest.mark.parametrize("name", ["a.h5", "a.npy"])
def test_another_format_is_named(files, name):
    os.rename(files.write("a.parquet", [{"x": 1}]), name)
    with pytest.raises(InputError, match='use = "parquet"'):
        files.read(name)


def test_a_compressed_file_does_not_take_its_sources_from_the_working_folder(files):
    os.mkdir("run")
    with open(virtual("all.h5", save("a.h5", [1, 2])), "rb") as plain, gzip.open("run/all.h5.gz", "wb") as packed:
        packed.write(plain.read())
    with pytest.raises(InputError, match=r"a.h5, which is missing.*unpacked"):
        files.read("run/all.h5.gz")
