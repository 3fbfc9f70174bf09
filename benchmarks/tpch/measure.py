"""TPC-H and other joins on live ranks, beside DuckDB, Polars and Dask. No engine's start is timed."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import CORES, HERE, PEER_PYTHON, Options, folder_of, record, time_process
from benchmarks.tpch import inputs, simulated

_BUDGET_MB = 1000


def _run(engine: str, suite: str, data: Path, repeats: int, *budget: str) -> tuple[dict[str, Any], float]:
    """By query, the seconds and the answer; and the largest process in MB."""
    folder, python = folder_of(suite, engine), sys.executable if engine == "hws" else PEER_PYTHON
    command = [python, str(HERE / "tpch/live.py"), engine, suite, str(data), str(repeats), *budget]
    timing = time_process(command, folder, {"POLARS_MAX_THREADS": str(CORES)})
    return json.loads((folder / "figures.json").read_text()), timing.largest_process_mb


def _record(title: str, options: Options, found: Mapping[str, dict[str, Any]]) -> None:
    """Raises unless hws has DuckDB's answers. Other peers compare sums of floats in Q15, so theirs are only noted."""
    figures = {}
    for engine, own in found.items():
        wrong = [name for name, (_, answer) in own.items() if not _agree(answer, found["DuckDB"][name][1])]
        if wrong and engine == "hws":
            raise AssertionError(f"{title}: hws and DuckDB disagree on {wrong}")
        seconds = {name: round(it[0], 3) for name, it in own.items()}
        slowest = min(found["DuckDB"][name][0] / it[0] for name, it in own.items())
        total = {"seconds": round(sum(seconds.values()), 2), "least speed": round(slowest, 2), "disagrees on": wrong}
        figures[engine] = total | seconds
    record(title, options, figures)


def _agree(one: list[float], other: list[float]) -> bool:
    return len(one) == len(other) and np.allclose(one, other, 1e-9, 0)


def _compare(title: str, suite: str, data: Path, options: Options, *engines: str) -> None:
    found = {it: _run(it, suite, data, 1 if it == "Dask" else options.repeats)[0] for it in ("DuckDB", *engines)}
    _record(title, options, found)


def queries(options: Options) -> None:
    _compare("TPC-H at scale 3, in a pool", "tpch", inputs.tpch(3 * options.scale), options, "hws")


def queries_by_peers(options: Options) -> None:
    data, floats = inputs.tpch(3 * options.scale), inputs.tpch_in_floats(3 * options.scale)
    found = {it: _run(it, "tpch", data if it == "DuckDB" else floats, 1)[0] for it in ("DuckDB", "Polars", "Dask")}
    _record("TPC-H at scale 3, by Polars and Dask", options, found)


def queries_within_budget(options: Options) -> None:
    data = inputs.tpch(10 * options.scale)
    ours, largest = _run("hws", "tpch", data, 1, f"{_BUDGET_MB}MB")
    title = f"TPC-H at scale 10, at {_BUDGET_MB} MB a rank"
    _record(title, options, {"DuckDB": _run("DuckDB", "tpch", data, 1)[0], "hws": ours})
    record(f"{title}: memory", options, {"largest_process_mb": round(largest)})


def h2o_joins(options: Options) -> None:
    data = inputs.h2o(int(10e6 * options.scale))
    _compare("The five joins of h2o at 10M rows, in a pool", "h2o", data, options, "hws")


def asof(options: Options) -> None:
    data = inputs.trades_and_quotes(int(6e6 * options.scale))
    _compare("As-of join of 6M rows to 6M by 1,000 keys, in a pool", "asof", data, options, "hws")


def joins_by_peers(options: Options) -> None:
    once, scale = Options(options.scale, 1), options.scale
    _compare("The five joins of h2o, by Polars and Dask", "h2o", inputs.h2o(int(10e6 * scale)), once, "Polars", "Dask")
    _compare(
        "As-of join, by Polars and Dask", "asof", inputs.trades_and_quotes(int(6e6 * scale)), once, "Polars", "Dask"
    )


def many_ranks(options: Options) -> None:
    """Each rank has the same number of rows, however many ranks there are."""
    counts = [max(2, int(ranks * options.scale)) for ranks in (64, 1024)]
    record("Q9, simulated", options, {f"{ranks} ranks": simulated.q9(ranks) for ranks in counts})


def measure(options: Options) -> None:
    """All but `many_ranks`."""
    for part in (queries, queries_by_peers, queries_within_budget, h2o_joins, asof, joins_by_peers):
        part(options)
