"""The climatology, the image and the FITS campaign, against answers that are worked out from the files' bytes."""

import csv
import json
import statistics

import numpy as np
import pytest
import xarray as xr
from launching import EXAMPLES
from scipy import ndimage
from scipy.io import netcdf_file

import hws.io.grids.netcdf_library  # noqa: F401 (before xarray loads netCDF4, which would disturb later tests of h5py)
from hws.testing import run_topology


def test_climatology(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_topology(EXAMPLES / "climatology/topology.py", ranks=2)
    packed = []
    for path in sorted((EXAMPLES / "climatology/data").iterdir()):
        with netcdf_file(path, mmap=False) as file:
            packed.append(file.variables["sst"].data)
    packed = np.concatenate(packed)
    sst = np.where(packed == -32768, np.nan, packed * 0.01 + 15)
    days = np.datetime64("1990-01-01") + np.arange(len(sst))
    months = days.astype("datetime64[M]").astype(int) % 12
    means = np.stack([sst[months == month].mean(0) for month in range(12)])

    found = xr.load_dataset("anomalies.zarr")
    np.testing.assert_allclose(found.sst, sst - means[months], atol=1e-4)
    np.testing.assert_allclose(xr.load_dataset("means.zarr").sst, means, atol=1e-4)
    assert (found.time.values == days).all() and found.lat.attrs == {"units": "degrees_north"}


def test_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_topology(EXAMPLES / "image/topology.py", ranks=3)
    smooth = ndimage.gaussian_filter(np.load(EXAMPLES / "image/data/sky.npy"), 2, output=np.float32)
    np.testing.assert_array_equal(xr.load_dataset("smooth.zarr")["data"], smooth)
    labels, count = ndimage.label(smooth > 150)
    boxes, sizes = ndimage.find_objects(labels), np.bincount(labels.ravel())[1:]
    found = np.loadtxt("objects.csv", delimiter=",", skiprows=1)[:, :3].tolist()
    assert sorted(found) == sorted([y.start, x.start, size] for (y, x), size in zip(boxes, sizes, strict=True))
    assert count > 10


def test_frames(job):
    job.run(EXAMPLES / "frames/topology.py", ranks=2)
    expected, corrupt = {}, set()
    for path in (EXAMPLES / "frames/data").iterdir():
        header, pixels = path.read_bytes()[:2880], path.read_bytes()[2880:][: 24 * 24 * 4]
        if header.startswith(b"SIMPLE") and len(pixels) == 24 * 24 * 4:
            image = np.frombuffer(pixels, ">f4").tolist()
            expected[path.name] = pytest.approx([statistics.mean(image), statistics.pstdev(image), max(image)])
        else:
            corrupt.add(str(path))
    rows = csv.DictReader(job.lines("frames.csv"))
    assert {row["frame"]: [float(row[name]) for name in ("mean", "noise", "peak")] for row in rows} == expected
    assert {json.loads(line)["record"] for line in job.lines("bad.jsonl")} == corrupt and len(corrupt) == 2
