"""The same jobs without hws: `python peers.py JOB INPUT`. Each writes into the working folder.

All write with the compressor that hws uses. Dask has a chunk for each file, and no check that the files agree.
"""

import csv
import sys
from pathlib import Path
from typing import Any

WORKERS = 2


def _days(folder: str) -> Any:
    """Threads wait for each other in the NetCDF library, and still beat processes, which must exchange chunks."""
    import dask
    import xarray as xr

    dask.config.set(scheduler="threads", num_workers=WORKERS)
    unchecked: Any = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
    files = sorted(Path(folder).glob("*.nc"))
    return xr.open_mfdataset(files, chunks=-1, combine="nested", concat_dim="time", **unchecked).drop_encoding()


def _write(result: Any, **encoding: Any) -> None:
    from zarr.codecs import BloscCodec

    blosc = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    result.to_zarr("out.zarr", encoding={"tas": {"compressors": [blosc], **encoding}})


def rolling(folder: str) -> None:
    days = _days(folder)
    _write(days.rolling(time=7, center=True).mean().chunk(lat=-1, lon=-1), chunks=(1, *days.tas.shape[1:]))


def percentile(folder: str) -> None:
    _write(_days(folder).chunk(time=-1, lat=10).quantile(0.9, "time", skipna=False))


def anomaly(folder: str) -> None:
    """flox takes the means. Each file is one month, so they are subtracted block by block, which beats `groupby`."""
    days = _days(folder)
    means = days.groupby("time.month").mean().compute()
    anomalies = days.map_blocks(lambda it: it - means.sel(month=int(it.time.dt.month[0]), drop=True), template=days)
    _write(anomalies, chunks=(1, *days.tas.shape[1:]))


def rechunk(folder: str) -> None:
    days = _days(folder)
    _write(days.chunk(time=-1, lat=30), chunks=(days.sizes["time"], 30, 30))


def image(store: str) -> None:
    import numpy as np
    import zarr
    from scipy import ndimage
    from zarr.codecs import BloscCodec

    values = ndimage.gaussian_filter(zarr.open_array(store, mode="r")[...], 2, output=np.float32)
    blosc = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    zarr.create_array("smooth.zarr", name="data", data=values, chunks=(1024, 1024), compressors=[blosc])
    labels, _ = ndimage.label(values > 150)
    with open("objects.csv", "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["y", "x", "pixels", "peak"])
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            pixels = values[box][labels[box] == label]
            rows.writerow([box[0].start, box[1].start, len(pixels), float(pixels.max())])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
