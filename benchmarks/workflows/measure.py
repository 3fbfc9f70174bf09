"""Workflows: the cost of an activation, with its provenance."""

import csv
import os
import shutil
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    CORES,
    PEER_BIN,
    PEER_PYTHON,
    Contender,
    Options,
    hws,
    race,
)

HERE = Path(__file__).parent


def measure(options: Options) -> None:
    for part in (trivial, console):
        part(options)


def trivial(options: Options) -> None:
    count = max(1, int(20_000 * options.scale))
    peers = {"Parsl": "trivial_parsl.py", "Dask": "trivial_dask.py"}
    # Parsl looks for its helper programs on the PATH.
    path = {"PATH": f"{PEER_BIN}:/usr/bin:/bin"}
    contenders = [
        _own("hws", HERE / "trivial.py", count=count),
        *(
            Contender(name, [PEER_PYTHON, HERE / file, str(count)], _answer, path, prepare=_empty)
            for name, file in peers.items()
        ),
    ]
    race(f"{count:,} Python activations", contenders, options)


def console(options: Options) -> None:
    count = max(1, int(2000 * options.scale))
    snakemake = [str(PEER_BIN / "snakemake"), "--snakefile", str(HERE / "Snakefile"), "--cores", str(CORES)]
    snakemake += ["--scheduler", "greedy", "--max-jobs-per-timespan", "100000/1s", "--drop-metadata", "--nolock"]
    contenders = [
        _own("hws", HERE / "console.py", count=count),
        Contender("xargs", ["sh", HERE / "console_xargs.sh", str(count)], _answer, prepare=_empty),
        Contender("Snakemake", [*snakemake, "--quiet", "all", "--config", f"count={count}"], _answer, prepare=_empty),
    ]
    race(f"{count:,} console activations", contenders, options)


def _own(name: str, file: Path, **params: Any) -> Contender:
    """Each run is a first run, with no history to plan by."""
    return Contender(name, hws(file, **params), _answer, warm_up=True, prepare=_empty)


def _empty(folder: Path) -> None:
    shutil.rmtree(folder)
    folder.mkdir()
    os.sync()  # Or the next run would pay for the removal.


def _answer(folder: Path) -> list[dict[str, str]]:
    """A file in a row stands for its content."""
    with open(folder / "answer.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    return [
        {name: Path(cell).read_text() if cell.startswith("/") else cell for name, cell in row.items()} for row in rows
    ]
