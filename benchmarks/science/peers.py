"""The same jobs without hws: `python peers.py JOB INPUT [OPTION]`. Each writes its answer into the working folder."""

import csv
import sys
from pathlib import Path

WORKERS = 2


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
