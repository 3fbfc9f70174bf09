import bz2
import gzip
import io
import lzma
import pickle
import random
import sqlite3
import tarfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from hws import InputError
from hws.io.files.signatures import check_text
from hws.io.formats import format_to_write

TABLE = pa.table({"n": [1, 2]})


def made_by(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def hdf5(buffer):
    h5py.File(buffer, "w", userblock_size=512).close()


def tar(buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.dat", made_by(hdf5), 'HDF5.*use = "hdf5"'),
        ("a.csv", made_by(lambda file: pa.parquet.write_table(TABLE, file)), 'Parquet.*use = "parquet"'),
        ("a", made_by(lambda file: pa.feather.write_feather(TABLE, file)), "Feather"),
        ("a", made_by(lambda file: np.save(file, [1])), 'use = "npy"'),
        ("a.NPZ", made_by(lambda file: np.savez(file, [1])), "npz.*use"),
        ("a.xlsx", made_by(lambda file: np.savez(file, [1])), "Excel"),
        ("a.csv", made_by(lambda file: np.savez(file, [1])), "zip archive"),
        ("a", made_by(tar), "tar archive"),
        ("a.csv", gzip.compress(b"a,b\n"), r"gzip.*add \.gz"),
        ("a.bam", gzip.compress(b"BAM\1"), "BAM"),
        ("a", bz2.compress(b"a"), "bzip2"),
        ("a", lzma.compress(b"a"), "xz"),
        ("a", pickle.dumps(1, 2), "pickle"),
        ("a", b"CDF\1" + bytes(28), "classic netCDF.*netcdf"),
        ("a", b"SIMPLE  =                    T".ljust(2880), "FITS"),
        ("a", np.arange(9, dtype="i2").tobytes(), "NUL"),
        ("a", random.Random(1).randbytes(400).replace(b"\0", b""), "binary"),
        ("a.segy", bytes(9), "seismic"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_binary_format_is_named(name, data, message, encoding):
    with pytest.raises(InputError, match=f"{name}: the file is not text.*{message}"):
        check_text(name, data, encoding)


@pytest.mark.parametrize(("name", "data"), [("a.root", b"root\0\0"), ("a.mseed", b"000001D \0\0"), ("a.xyz", b"\0\1")])
def test_a_format_without_a_reader_is_pointed_to_files(name, data):
    with pytest.raises(InputError, match=r"job\.files\(path\)\.map"):
        check_text(name, data)


def test_a_database_is_named(tmp_path):
    database = sqlite3.connect(tmp_path / "a.db")
    database.execute("create table t (n)")
    database.close()
    with pytest.raises(InputError, match="SQLite"):
        check_text("a.db", (tmp_path / "a.db").read_bytes())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "PAR1,PAR2\n",
        "ORCID\n",
        "GRIB\n",
        "CDF\1PDF\n",
        "RIFF",
        "\x1b[0mé\x0c",
        "SIMPLE  =  T".ljust(80) + "\n" * 80,
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32-be"])
def test_text_passes_whatever_it_begins_with(text, encoding):
    assert check_text("a.png", text.encode(encoding), encoding) is None


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_wide_text_is_pointed_to_its_encoding(encoding):
    with pytest.raises(InputError, match=f'encoding = "{encoding}"'):
        check_text("a.txt", "naïve,b\r\n1,2\r\n".encode(encoding))


@pytest.mark.parametrize("name", ["o.grib", "o.FITS.gz", "o.root/", "o.csv.zip", "o.tar.gz", "{instance}.Mat"])
def test_nothing_is_written_under_another_formats_name(name):
    with pytest.raises(InputError, match=r"which hws does not write.*`use`"):
        format_to_write(name)


def test_other_names_are_written_by_their_extension():
    assert list(map(format_to_write, ["o", "o.log", "o.gz", "a.nc/o.csv", "o.H5"])) == ["lines"] * 3 + ["csv", "hdf5"]
