"""Synthetic inputs, made once and kept in benchmarks/data."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import DATA

FIRST_MONTH = np.datetime64("2000-01")
#: A day on a grid of half a degree has 1.04 MB, so these have 1.14 GB.
MONTHS = 36
IMAGE_SIDE = 16_000


def daily_fields(scale: float) -> Path:
    """A NetCDF file for each month, compressed a day to a chunk."""
    count = max(3, round(MONTHS * scale))
    return _made(f"synthetic-days-{count}", lambda folder: _write_months(folder, count))


def ten_times_the_fields(scale: float) -> Path:
    """Copies of those files with later dates. Each is a file of its own, so all must be read and unpacked."""
    first = daily_fields(scale)
    count = 10 * len(list(first.iterdir()))
    return _made(f"synthetic-days-{count}-copied", lambda folder: _copy_months(first, folder, count))


def image(scale: float) -> Path:
    """A bare Zarr array of noise with small bright spots."""
    side = max(2048, round(IMAGE_SIDE * scale**0.5))
    return _made(f"synthetic-sky-{side}.zarr", lambda folder: _write_image(folder, side))


def _made(name: str, write: Callable[[Path], None]) -> Path:
    folder, draft = DATA / name, DATA / f"{name}.tmp"
    if not folder.exists():
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        write(draft)
        draft.rename(folder)
        os.sync()
    return folder


def _days(month: np.datetime64) -> np.ndarray:
    return np.arange(month, month + 1, dtype="datetime64[D]")


def _write_months(folder: Path, count: int) -> None:
    import xarray as xr

    random = np.random.default_rng(0)
    lat, lon = (np.arange(0.25 - end, end, 0.5, dtype=np.float32) for end in (90, 180))
    north = np.radians(lat)[:, None]
    for month in FIRST_MONTH + np.arange(count):
        days = _days(month)
        season = np.sin(2 * np.pi * days.astype(int) / 365.25, dtype=np.float32)[:, None, None]
        heat = random.standard_normal((len(days), len(lat), len(lon)), np.float32)
        heat += 260 + 40 * np.cos(north) ** 2 + 10 * season * np.sin(north)
        fields = xr.Dataset({"tas": (("time", "lat", "lon"), heat, {"units": "K"})})
        encoding: dict[str, Any] = {
            "tas": {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, len(lat), len(lon))},
            "time": {"units": "days since 1970-01-01", "dtype": "int32"},
        }
        fields = fields.assign_coords(time=days.astype("datetime64[ns]"), lat=lat, lon=lon)
        fields.to_netcdf(folder / f"tas-{month}.nc", encoding=encoding)


def _copy_months(first: Path, folder: Path, count: int) -> None:
    import netCDF4

    by_length = {len(_days(np.datetime64(path.stem[4:]))): path for path in sorted(first.iterdir())}
    for month in FIRST_MONTH + np.arange(count):
        days, path = _days(month), folder / f"tas-{month}.nc"
        # A small trial may have no month of this length.
        shutil.copyfile(by_length.get(len(days), by_length[min(by_length)]), path)
        with netCDF4.Dataset(path, "a") as file:
            file["time"][:] = days[0].astype(int) + np.arange(len(file["time"]))


def _write_image(folder: Path, side: int) -> None:
    import zarr

    random = np.random.default_rng(0)
    sky = zarr.open_array(folder, mode="w", shape=(side, side), chunks=(1024, 1024), dtype="uint16")
    for top in range(0, side, 1024):
        band = random.integers(90, 111, (min(1024, side - top), side), np.uint16)
        band.flat[random.integers(0, band.size, band.size // 5000)] = 5000
        sky[top : top + 1024] = band
