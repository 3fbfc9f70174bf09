"""Live ranks: the cost of a small job, a loop over cached points, and a look at the head of a large input."""

import io
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import (
    CORES,
    DATA,
    HERE,
    PEER_BIN,
    PEER_PYTHON,
    Contender,
    Options,
    folder_of,
    race,
    record,
    time_process,
)

OWN, PEERS = HERE / "pool" / "jobs.py", HERE / "pool" / "peers.py"


def table_of(name: str, rows: int) -> Path:
    """Points around eight centres, each with one of a hundred keys."""
    path = DATA / f"pool-{name}-{rows}.parquet"
    if not path.exists():
        rng = np.random.default_rng(1)
        points = rng.normal(size=(rows, 3)) + rng.uniform(-6, 6, (8, 3))[rng.integers(8, size=rows)]
        table = pa.table({"key": rng.integers(100, size=rows), **dict(zip("xyz", points.T, strict=True))})
        pq.write_table(table, path, row_group_size=100_000, use_dictionary=["key"])
    return path


def answer(folder: Path) -> Any:
    return json.loads((folder / "answer.json").read_text())


def time_calls(job: str, commands: dict[str, list[object]], options: Options) -> None:
    """Each program times its own calls, and leaves their median and its answer."""
    figures, answers = {}, []
    for name, command in commands.items():
        time_process(list(map(str, command)), folder := folder_of(job, name), {})
        figures[name] = {"seconds": json.loads((folder / "seconds.json").read_text())}
        answers.append(answer(folder))
    if not all(np.allclose(answers[0], other) for other in answers):
        raise AssertionError(f"{job}: the answers differ")
    record(job, options, figures)


def small_group_by(options: Options) -> None:
    path = table_of("small", int(100_000 * options.scale))
    commands = {
        "hws, in a pool": [sys.executable, OWN, "group_by_in_pool", path],
        "hws, by a launch": [sys.executable, OWN, "group_by_launched", path],
        "Dask, distributed": [PEER_PYTHON, PEERS, "group_by_dask", path],
    }
    time_calls("A small group-by, for each call", commands, options)


def k_means(options: Options) -> None:
    path = str(table_of("points", int(6_000_000 * options.scale)))
    by_hand = [str(PEER_BIN / "mpiexec"), "-n", str(CORES), PEER_PYTHON, str(PEERS), "k_means_mpi4py", path]
    as_in_a_pool = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
    one_thread = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    contenders = [
        Contender("hws, a loop of collect", [sys.executable, OWN, "k_means", path], answer),
        Contender("mpi4py", by_hand, answer, one_thread),
        Contender("mpi4py, malloc tuned", by_hand, answer, one_thread | as_in_a_pool),
        Contender("Dask, with persist", [PEER_PYTHON, PEERS, "k_means_dask", path], answer),
    ]
    race("k-means, 40 rounds", contenders, options, np.allclose)


def write_repeated(original: Path, times: int, path: Path) -> None:
    """A Parquet file with so many times the rows and the size. Its footer repeats the row groups, after a hole."""
    metadata, footer = pq.read_metadata(original), io.BytesIO()
    for _ in range(times - 1):
        metadata.append_row_groups(pq.read_metadata(original))
    metadata.write_metadata_file(footer)
    with open(path, "wb") as file:
        size = file.write(original.read_bytes())
        file.seek(times * size)
        file.write(footer.getvalue().removeprefix(b"PAR1"))


def head(options: Options) -> None:
    """The large input is a hundred files of 100 MB. Links to one file would not do, since hws reads those once."""
    group, count = table_of("head", 100_000), max(2, int(100 * options.scale))
    write_repeated(group, 4, small := DATA / "pool-head-small.parquet")
    (large := DATA / f"pool-head-{count}-files").mkdir(exist_ok=True)
    for number in range(count):
        write_repeated(group, 40, large / f"{number}.parquet")
    commands = {
        f"{size}, {way.replace('_', ' ')}": [sys.executable, OWN, f"head_{way}", path]
        for way in ("in_pool", "launched")
        for size, path in (("10 MB", small), ("10 GB", large / "*.parquet"))
    }
    time_calls("head(5), for each call", commands, options)


def measure(options: Options) -> None:
    small_group_by(options)
    k_means(options)
    head(options)
