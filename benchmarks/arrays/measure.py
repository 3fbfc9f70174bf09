"""Arrays across files: series, overlaps and rechunking on 1.1 GB of daily fields, and tiles of a large image."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np

from benchmarks.arrays import inputs
from benchmarks.harness import PEER_PYTHON, ROOT, Contender, Options, folder_of, hws, race

HERE = Path(__file__).parent
PEERS = HERE / "peers.py"
JOBS = {
    "rolling": "a rolling mean of 7 days",
    "percentile": "the 90th percentile along time",
    "anomaly": "the monthly anomaly",
    "rechunk": "from maps to time series",
}


def measure(options: Options) -> None:
    for part in (rolling, percentile, anomaly, rechunk, image, ten_times):
        part(options)


def rolling(options: Options) -> None:
    _against_dask("rolling", options)


def percentile(options: Options) -> None:
    _against_dask("percentile", options)


def anomaly(options: Options) -> None:
    _against_dask("anomaly", options)


def rechunk(options: Options) -> None:
    _against_dask("rechunk", options)


def ten_times(options: Options) -> None:
    """hws alone, and once, to compare its time and its memory with those above. It needs 30 GB of disk."""
    folder = inputs.ten_times_the_fields(options.scale)
    title = f"{JOBS['anomaly']}, on ten times the days"
    race(title, [Contender("hws", hws(HERE / "anomaly.py", input=folder), once=True, prepare=_empty)], options)
    shutil.rmtree(folder_of(title, "hws"))


def image(options: Options) -> None:
    store = inputs.image(options.scale)
    contenders = [
        Contender("hws", hws(ROOT / "examples/image/topology.py", input=store, tile=1024), _objects, prepare=_empty),
        Contender("SciPy on the whole image", [PEER_PYTHON, PEERS, "image", store], _objects, prepare=_empty),
    ]
    race("smoothing an image, and listing its objects", contenders, options)


def _against_dask(job: str, options: Options) -> None:
    folder = inputs.daily_fields(options.scale)
    contenders = [Contender("hws", hws(HERE / f"{job}.py", input=folder), _some_values, prepare=_empty)]
    contenders.append(Contender("xarray with Dask", [PEER_PYTHON, PEERS, job, folder], _some_values, prepare=_empty))
    race(JOBS[job], contenders, options, lambda a, b: np.allclose(a, b, atol=1e-3, equal_nan=True))


def _empty(folder: Path) -> None:
    shutil.rmtree(folder)
    folder.mkdir()
    os.sync()  # Or the next run would pay for the removal.


def _some_values(folder: Path) -> np.ndarray:
    """All days of every seventh row and column."""
    import zarr

    return np.asarray(zarr.open_array(folder / "out.zarr/tas", mode="r")[..., ::7, ::7])


def _objects(folder: Path) -> tuple[list[list[float]], bytes]:
    """With every seventh row and column of the smooth image."""
    import zarr

    with open(folder / "objects.csv", newline="") as file:
        _, *rows = csv.reader(file)
    smooth = np.asarray(zarr.open_array(folder / "smooth.zarr/data", mode="r")[::7, ::7])
    return sorted(list(map(float, row)) for row in rows), smooth.tobytes()
