"""Makes synthetic sea temperatures, as packed NetCDF files. With no options, the ones in data/."""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr

PACKING = {"dtype": "int16", "scale_factor": np.float32(0.01), "add_offset": np.float32(15), "_FillValue": -32768}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--files", type=int, default=3)
    parser.add_argument("--months", type=int, default=12, help="in each file")
    parser.add_argument("--degrees", type=float, default=30, help="the size of a cell")
    parser.add_argument("--format", default="NETCDF3_64BIT", help="or NETCDF4")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for number in range(options.files):
        first = np.datetime64("1990-01") + number * options.months
        days = np.arange(first, first + options.months, dtype="datetime64[D]")
        sea = temperatures(days, options.degrees, random)
        sea.to_netcdf(options.folder / f"sst-{first}.nc", format=options.format, encoding={"sst": PACKING})


def temperatures(days: np.ndarray, degrees: float, random: np.random.Generator) -> xr.Dataset:
    """Warm at the equator, with seasons and noise. Land has no values."""
    lat, lon = (np.arange(degrees / 2 - end, end, degrees, dtype=np.float32) for end in (90, 180))
    north, east = np.radians(lat)[:, None], np.radians(lon)
    season = np.sin(2 * np.pi * (days.astype(int) % 365.25 / 365.25 - 0.3), dtype=np.float32)[:, None, None]
    sst = random.standard_normal((len(days), len(lat), len(lon)), np.float32)
    sst += 27 * np.cos(north) ** 2 + 5 * season * np.sin(north)
    sst[:, np.sin(2 * east) * np.cos(3 * north) > 0.3] = np.nan
    coordinates = {
        "time": days.astype("datetime64[ns]"),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    variables = {"sst": (("time", "lat", "lon"), sst, {"units": "degC"})}
    return xr.Dataset(variables, coordinates, {"title": "Synthetic sea surface temperatures"})


if __name__ == "__main__":
    main()
