"""Scientists' files: a climatology from NetCDF to Zarr, its memory, and a measurement on many FITS frames."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, PEER_PYTHON, ROOT, Contender, Options, hws, race

PEERS = Path(__file__).parent / "peers.py"
CLIMATOLOGY, FRAMES = ROOT / "examples" / "climatology", ROOT / "examples" / "frames"
#: A month on a grid of half a degree is 15.8 MB, so these are 2 GB.
MONTHS = 128


def measure(options: Options) -> None:
    for part in (climatology, memory, frames):
        part(options)


def climatology(options: Options) -> None:
    folder = _months(MONTHS, options)
    peer: list[str | Path] = [PEER_PYTHON, PEERS, "climatology", folder]
    contenders = [
        Contender("hws", hws(CLIMATOLOGY / "topology.py", input=folder), _some_anomalies, prepare=_empty),
        Contender("xarray with Dask", [*peer, "plain"], _some_anomalies, prepare=_empty),
        Contender("xarray with Dask and flox", [*peer, "flox"], _some_anomalies, prepare=_empty),
    ]
    race("a climatology of 2 GB", contenders, options, lambda a, b: np.allclose(a, b, atol=1e-3, equal_nan=True))


def memory(options: Options) -> None:
    """The climatology's peak on a tenth of the files, to compare with that on all."""
    command = hws(CLIMATOLOGY / "topology.py", input=_months(MONTHS / 10, options))
    race("a climatology of 0.2 GB", [Contender("hws", command, prepare=_empty)], options)


def frames(options: Options) -> None:
    count = max(10, round(3000 * options.scale))
    folder = _made(FRAMES, f"synthetic-frames-{count}", frames=count, corrupt=6, pixels=512)
    contenders = [
        Contender("hws", hws(FRAMES / "topology.py", input=folder), _rows, warm_up=True),
        Contender("multiprocessing.Pool", [PEER_PYTHON, PEERS, "frames", folder], _rows),
    ]
    race(f"{count:,} FITS frames", contenders, options)


def _months(full_count: float, options: Options) -> Path:
    count = max(1, round(full_count * options.scale))
    return _made(CLIMATOLOGY, f"synthetic-sst-{count}", files=count, months=1, degrees=0.5, format="NETCDF4")


def _made(example: Path, name: str, **sizes: object) -> Path:
    folder, draft = DATA / name, DATA / f"{name}.tmp"
    if not folder.exists():
        words = [f"--{option}={value}" for option, value in sizes.items()]
        subprocess.run([sys.executable, example / "make_data.py", draft, *words], check=True)
        draft.rename(folder)
        os.sync()
    return folder


def _empty(folder: Path) -> None:
    shutil.rmtree(folder)
    folder.mkdir()
    os.sync()  # Or the next run would pay for the removal.


def _some_anomalies(folder: Path) -> np.ndarray:
    """Every mean, and a day of each month."""
    import xarray as xr

    means, anomalies = (xr.open_dataset(folder / f"{name}.zarr").sst for name in ("means", "anomalies"))
    return np.concatenate([means, anomalies[::28]])


def _rows(folder: Path) -> list[list[str]]:
    with open(folder / "frames.csv", newline="") as file:
        return sorted(csv.reader(file))
