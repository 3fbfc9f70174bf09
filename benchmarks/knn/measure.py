"""kNN in few and many dimensions, on clustered and uniform points, in both layouts; and a cross-match."""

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
    cold_start,
    folder_of,
    hws,
    race,
    record,
)

EXAMPLE = ROOT / "examples/knn"
PEERS = {"SciPy": "scipy_tree", "scikit-learn": "scikit_learn", "FAISS": "faiss_flat", "PySpark": "spark_split"}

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


def compare(
    job: str, layout: str, data: Path, k: int, peers: list[str], options: Options, *, cold: bool = False
) -> None:
    own = ours(layout, data, k)
    others = [
        Contender(name, [PEER_PYTHON, HERE / "knn/peers.py", PEERS[name], data, str(k)], labels) for name in peers
    ]
    race(job, [own, *[cold_start(own)] * cold, *others], options, lambda a, b: np.mean(a != b) <= _MOST_DIFFERENT)
    _check_exact(labels(folder_of(job, own.name)), data, k)


def plane(options: Options) -> None:
    data = points(20_000, 5e6 * options.scale, 2)
    compare("kNN, 2-D, 5 million samples", "replicated.toml", data, 50, ["SciPy", "scikit-learn"], options, cold=True)


def overlapping(options: Options) -> None:
    data = points(20_000, 5e6 * options.scale, 2, spread=2)
    compare("kNN, 2-D, 5 million samples, classes that overlap", "replicated.toml", data, 50, ["SciPy"], options)


def split(options: Options) -> None:
    data = points(20_000, 5e5 * options.scale, 2)
    compare("kNN, 2-D, 500,000 samples, split", "topology.toml", data, 50, ["PySpark", "scikit-learn"], options)


def wide(options: Options) -> None:
    for uniform in (True, False):
        data = points(100_000, 5e4 * options.scale, 64, uniform=uniform)
        job = f"kNN, 64-D, {'uniform' if uniform else 'clustered'}"
        compare(job, "replicated.toml", data, 10, ["FAISS", "scikit-learn"], options)


def between(options: Options) -> None:
    data = points(20_000, 5e6 * options.scale, 2, uniform=True)
    compare("kNN, 2-D, 5 million samples, uniform", "replicated.toml", data, 50, ["SciPy"], options)
    for dimensions, uniform in ((8, True), (8, False), (16, True), (16, False)):
        data = points(100_000, 5e4 * options.scale, dimensions, uniform=uniform)
        # A tree is of no use on uniform points in 16 dimensions.
        peers = ["FAISS"] if (dimensions, uniform) == (16, True) else ["FAISS", "SciPy"]
        compare(
            f"kNN, {dimensions}-D, {'uniform' if uniform else 'clustered'}", "replicated.toml", data, 10, peers, options
        )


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


def start_up(options: Options) -> None:
    """One warm rank on the example's tiny input, with the files that it opens."""
    job, command = "Start of a rank with kernels", hws(EXAMPLE / "replicated.toml", ranks=1)
    race(job, [own := Contender("hws", command, labels, warm_up=True)], options, np.array_equal)
    record(f"{job}: files opened", options, {own.name: _files_opened(own, folder_of(job, own.name))})


def measure(options: Options) -> None:
    for part in (plane, overlapping, split, wide, between, cross_match, start_up):
        part(options)


def _files_opened(contender: Contender, folder: Path) -> int:
    trace = ["strace", "--follow-forks", "--successful-only", "--trace=openat", "--output=opened.log"]
    subprocess.run([*trace, *contender.command], cwd=folder, check=True, timeout=120)
    return (folder / "opened.log").read_text().count("openat(")


def _check_exact(found: np.ndarray, data: Path, k: int) -> None:
    with h5py.File(data / "train.h5") as known, h5py.File(data / "samples.h5") as unknown:
        train, classes = known["points"][:].astype(np.float64), known["labels"][:]
        for row in np.linspace(0, len(found) - 1, _CHECKED_SAMPLES, dtype=int):
            nearest = np.argsort(((train - unknown["points"][row]) ** 2).sum(axis=1), kind="stable")[:k]
            if found[row] != np.bincount(classes[nearest]).argmax():
                raise AssertionError(f"{data}: sample {row} is not labelled as brute force labels it")
