"""Grouping, joining and sorting, from Parquet to Parquet, beside DuckDB and Dask."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import numpy as np

from benchmarks.harness import CORES, HERE, PEER_PYTHON, Contender, Options, hws, race, record
from benchmarks.tables import inputs

_BUDGET_MB = 400


def digest(job: str, folder: Path) -> np.ndarray:
    """Sums of the output's numbers, weighed by a hash of the row's other columns and, if it counts, of its place."""
    output = folder / "out.parquet"
    parts = (
        sorted(output.glob("*.parquet"), key=lambda part: int(part.suffixes[0][1:])) if output.is_dir() else [output]
    )
    rows = duckdb.read_parquet(list(map(str, parts)))
    kinds = dict(zip(rows.columns, (kind.id for kind in rows.types), strict=True))
    amounts = [name for name, kind in kinds.items() if kind in ("double", "decimal")]
    labels = [f"{name}::varchar" for name in kinds if name not in amounts]
    weights = [f"hash({', '.join(labels)}) % 1000"]
    if job == "sort":  # Rows with equal keys may come in either order, so only the first column counts.
        weights.append(f"hash({labels[0]}, row_number() over ()) % 1000")
    weighed = rows.select(", ".join([f"({' + '.join(weights)})::bigint as weight", *amounts]))
    sums = ["count(*)", "sum(weight)", *(f"sum(weight * {name}::double)" for name in amounts)]
    return np.array(weighed.aggregate(", ".join(sums)).fetchall()[0], float)


def ours(job: str, data: Path, *words: str, name: str = "hws") -> Contender:
    command = hws(HERE / f"tables/{job}.toml", *words, data=data)
    return Contender(name, command, partial(digest, job), warm_up=True)


def peer(name: str, job: str, data: Path) -> Contender:
    command = [PEER_PYTHON, str(HERE / "tables/peers.py"), name.lower(), job, str(data)]
    return Contender(name, command, partial(digest, job), once=name == "Dask")


def compare(title: str, job: str, data: Path, options: Options) -> None:
    race(title, [ours(job, data), peer("DuckDB", job, data), peer("Dask", job, data)], options, _agree)


def many_keys(options: Options) -> None:
    data = inputs.keyed_rows(int(20e6 * options.scale), int(1e6 * options.scale))
    compare("Sum, mean and count of 20M rows by 1M string keys", "group", data, options)


def few_keys(options: Options) -> None:
    data = inputs.keyed_rows(int(20e6 * options.scale), 100)
    compare("Sum, mean and count of 20M rows by 100 string keys", "group", data, options)


def join(options: Options) -> None:
    data = inputs.sales_and_shops(int(20e6 * options.scale), int(5e6 * options.scale))
    compare("20M rows joined to 5M on an integer, then grouped", "join", data, options)


def sort(options: Options) -> None:
    compare("Sort of 10M rows of 50 bytes", "sort", inputs.wide_rows(int(10e6 * options.scale)), options)


def live(title: str, job: str, data: Path, options: Options) -> None:
    """Each engine is started once, and that is not timed. Dask is so slow that one run says enough."""
    found = {}
    for engine in ("hws", "DuckDB", "Polars", "Dask"):
        python, repeats = sys.executable if engine == "hws" else PEER_PYTHON, 1 if engine == "Dask" else options.repeats
        command = [python, str(HERE / "tables/live.py"), engine, job, f"{data}/rows.parquet", str(repeats)]
        found[engine] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=1800).stdout)
        for name, (_, answer) in found[engine].items():
            if not np.allclose(answer, found["hws"][name][1], 1e-9, 0):
                raise AssertionError(f"{title}, {name}: {engine} and hws disagree")
    seconds = {engine: {name: round(it[0], 3) for name, it in own.items()} for engine, own in found.items()}
    record(title, options, {engine: {"seconds": round(sum(own.values()), 3), **own} for engine, own in seconds.items()})


def h2o_groups(options: Options) -> None:
    live(
        "The ten group-bys of h2o at 10M rows, in a pool",
        "groups",
        inputs.h2o_groups(int(10e6 * options.scale)),
        options,
    )


def lag(options: Options) -> None:
    live("lag by key over 12M rows, in a pool", "lag", inputs.bus_stops(int(12e6 * options.scale)), options)


def beyond_memory(options: Options) -> None:
    """Each rank's share of the rows is five times its budget. Nearly every row is a group of its own."""
    data = inputs.wide_rows(int(5 * CORES * _BUDGET_MB * 1e6 * options.scale / inputs.WIDE_ROW_BYTES))
    for title, job in (("Sort", "sort"), ("Group-by", "group_wide")):
        both = [ours(job, data, "--memory=1TB", name="in memory"), ours(job, data, f"--memory={_BUDGET_MB}MB")]
        contenders = [replace(contender, once=True) for contender in both]
        race(f"{title} of five times the budget, at {_BUDGET_MB} MB a rank", contenders, options, _agree)


def many_instances(options: Options) -> None:
    data = inputs.keyed_rows(int(1e6 * options.scale), 1000)
    contenders = [
        ours("labeled", data, f"--set=instances={count}", name=f"{count} instances") for count in (CORES, 300, 1000)
    ]
    race("A labeled read of 1M rows into many instances", contenders, options, _agree)


def measure(options: Options) -> None:
    for part in (many_keys, few_keys, join, sort, h2o_groups, lag, beyond_memory, many_instances):
        part(options)


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Counts and hashes exactly, and sums of floats but for their last digits."""
    return one.shape == other.shape and bool((one[:2] == other[:2]).all()) and np.allclose(one, other, 1e-9, 0)
