"""The same jobs without hws: `python peers.py JOB INPUT [OPTION]`. Each writes its answer into the working folder."""

import csv
import sys
from pathlib import Path
from typing import Any

WORKERS = 2


def climatology(folder: str, grouping: str) -> None:
    """Dask's threads, with a chunk for each file, and the compressor and the chunks that hws writes.

    Each file is one month, so the anomalies are taken block by block, which is quicker than `groupby` is at it.
    """
    import dask
    import xarray as xr
    from zarr.codecs import BloscCodec

    dask.config.set(scheduler="threads", num_workers=WORKERS)
    xr.set_options(use_flox=grouping == "flox")
    files = sorted(Path(folder).glob("*.nc"))
    unchecked: Any = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
    days = xr.open_mfdataset(files, chunks=-1, combine="nested", concat_dim="time", **unchecked).drop_encoding()
    means = days.groupby("time.month").mean().compute()
    anomalies = days.map_blocks(lambda it: it - means.sel(month=int(it.time.dt.month[0]), drop=True), template=days)
    blosc = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    encoding = {"sst": {"chunks": (1, *days.sst.shape[1:]), "compressors": [blosc]}}
    anomalies.to_zarr("anomalies.zarr", encoding=encoding)
    means.to_zarr("means.zarr", encoding=encoding)


def frames(folder: str) -> None:
    from multiprocessing import Pool

    import astropy.io.fits  # noqa: F401 (once, for the forks to inherit)

    with Pool(WORKERS) as pool, open("frames.csv", "w", newline="") as file:
        rows = pool.imap_unordered(_measure, sorted(Path(folder).iterdir()), chunksize=16)
        csv.writer(file).writerows([("frame", "mean", "noise", "peak"), *filter(None, rows)])


def _measure(path: Path) -> tuple[str, float, float, float] | None:
    from astropy.io import fits

    try:
        image = fits.getdata(path).astype(float)
        return path.name, image.mean(), image.std(), image.max()
    except Exception:
        return None


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
