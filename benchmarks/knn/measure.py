"""kNN in few and many dimensions, on clustered and uniform points, in both layouts; and a cross-match."""

import itertools
import subprocess
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import (
    DATA,
    HERE,
    PEER_PYTHON,
    ROOT,
    Contender,
    Options,
    folder_of,
    hws,
    race,
)

EXAMPLE = ROOT / "examples/knn"
PEERS = {"SciPy": "scipy_tree", "scikit-learn": "scikit_learn", "FAISS": "faiss_flat"}

#: Peers break ties as they come, and FAISS rounds to float32. hws itself is checked against brute force.
_MOST_DIFFERENT = 0.0002
_CHECKED_SAMPLES = 200


def points(train: int, samples: float, dimensions: int, *, uniform: bool = False, spread: int = 1) -> Path:
    folder = DATA / f"points-{train}-{int(samples)}-{dimensions}{'-uniform' * uniform}-{spread}"
    if not folder.exists():
        sizes = [
            f"--train={train}",
            f"--samples={int(samples)}",
            f"--dimensions={dimensions}",
            f"--spread={spread}",
            *["--uniform"] * uniform,
        ]
        subprocess.run([sys.executable, EXAMPLE / "make_data.py", folder, *sizes], check=True)
    return folder


def labels(folder: Path) -> np.ndarray:
    with h5py.File(folder / "labels.h5") as file:
        return file["labels"][:]


def ours(layout: str, data: Path, k: int, *, name: str = "hws", ranks: int = 2) -> Contender:
    command = hws(EXAMPLE / layout, ranks=ranks, train=data / "train.h5", samples=data / "samples.h5", k=k)
    return Contender(name, command, labels, warm_up=True)


def compare(job: str, layout: str, data: Path, k: int, peers: list[str], options: Options) -> None:
    own = ours(layout, data, k)
    others = [
        Contender(name, [PEER_PYTHON, HERE / "knn/peers.py", PEERS[name], data, str(k)], labels) for name in peers
    ]
    race(job, [own, *others], options, lambda a, b: np.mean(a != b) <= _MOST_DIFFERENT)
    _check_exact(labels(folder_of(job, own.name)), data, k)


def plane(options: Options) -> None:
    for name, uniform, spread in (("classes that overlap", False, 2), ("uniform", True, 1)):
        data = points(20_000, 5e6 * options.scale, 2, uniform=uniform, spread=spread)
        compare(f"kNN, 2-D, 5 million samples, {name}", "replicated.toml", data, 50, ["SciPy"], options)


def wide(options: Options) -> None:
    for dimensions, uniform in itertools.product((8, 16, 64), (True, False)):
        data = points(100_000, 5e4 * options.scale, dimensions, uniform=uniform)
        job = f"kNN, {dimensions}-D, {'uniform' if uniform else 'clustered'}"
        # SciPy's tree is faster than FAISS's product only in few dimensions.
        compare(job, "replicated.toml", data, 10, ["SciPy" if dimensions == 8 else "FAISS"], options)


def split(options: Options) -> None:
    data = points(20_000, 5e5 * options.scale, 2)
    compare("kNN, 2-D, 500,000 samples, split", "topology.toml", data, 50, ["scikit-learn"], options)


def catalogues(size: int) -> Path:
    """Stars all over the sky, a third of them in a band. Four in five samples are one of them, seen a little off."""
    folder = DATA / f"catalogues-{size}"
    if not (folder / "samples.parquet").exists():
        folder.mkdir(exist_ok=True)
        random = np.random.default_rng(0)
        heights = random.uniform(-1, 1, 2 * size) * np.where(random.random(2 * size) < 1 / 3, 0.1, 1)
        stars = np.column_stack([random.uniform(0, 360, 2 * size), np.degrees(np.arcsin(heights))])
        seen = random.permutation(stars[size // 5 : size // 5 + size]) + random.normal(0, 0.3 / 3600, (size, 2))
        for name, places in ("train", stars[:size]), ("samples", seen):
            table = pa.table({"ra": places[:, 0] % 360, "dec": places[:, 1].clip(-90, 90)})
            pq.write_table(table, folder / f"{name}.parquet", use_dictionary=False)
    return folder


def pairs(folder: Path) -> np.ndarray:
    return np.array(pq.read_table(folder / "neighbours.parquet").sort_by("row").columns)


def cross_match(options: Options) -> None:
    data = catalogues(int(5e6 * options.scale))
    files: dict[str, Any] = {
        "train": data / "train.parquet",
        "samples": data / "samples.parquet",
        "output": "neighbours.parquet",
    }
    own = Contender("hws", hws(EXAMPLE / "neighbours.toml", **files, k=1, metric="great_circle"), pairs, warm_up=True)
    peer = Contender("SciPy", [PEER_PYTHON, HERE / "knn/cross_match.py", data], pairs)
    race("Cross-match of 5 million by 5 million", [own, peer], options, lambda a, b: np.allclose(a, b, 0, 1e-12))


def measure(options: Options) -> None:
    for part in (plane, split, wide, cross_match):
        part(options)


def _check_exact(found: np.ndarray, data: Path, k: int) -> None:
    with h5py.File(data / "train.h5") as known, h5py.File(data / "samples.h5") as unknown:
        train, classes = known["points"][:].astype(np.float64), known["labels"][:]
        for row in np.linspace(0, len(found) - 1, _CHECKED_SAMPLES, dtype=int):
            nearest = np.argsort(((train - unknown["points"][row]) ** 2).sum(axis=1), kind="stable")[:k]
            if found[row] != np.bincount(classes[nearest]).argmax():
                raise AssertionError(f"{data}: sample {row} is not labelled as brute force labels it")
