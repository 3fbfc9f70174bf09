"""Workflows: the cost of an activation, the balance of uneven work, the cost of provenance, and learning."""

import csv
import json
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    CORES,
    DATA,
    PEER_BIN,
    PEER_PYTHON,
    ROOT,
    Contender,
    Options,
    hws,
    race,
    record,
    time_process,
)

HERE = Path(__file__).parent


def measure(options: Options) -> None:
    for part in (trivial, console, uneven, provenance, learning):
        part(options)


def trivial(options: Options) -> None:
    count = max(1, int(100_000 * options.scale))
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
    own = _own("hws", HERE / "console.py", count=count)
    contenders = [
        own,
        replace(own, name="hws, bound to cores", env={"HYDRA_BINDING": "core"}),
        Contender("xargs", ["sh", HERE / "console_xargs.sh", str(count)], _answer, prepare=_empty),
        Contender("Snakemake", [*snakemake, "--quiet", "all", "--config", f"count={count}"], _answer, prepare=_empty),
    ]
    race(f"{count:,} console activations", contenders, options)


def uneven(options: Options) -> None:
    """No schedule beats an even share of all the work, or the longest task."""
    chance = random.Random(1)
    lengths = [chance.lognormvariate(-3, 1.3) * options.scale for _ in range(300)]
    tasks = DATA / "synthetic-uneven-tasks.jsonl"
    tasks.write_text("".join(json.dumps({"task": at, "seconds": length}) + "\n" for at, length in enumerate(lengths)))
    seconds = race("uneven tasks", [_own("hws", HERE / "uneven.py", tasks=tasks)], options)["hws"].seconds
    ideal = max(sum(lengths) / CORES, *lengths)
    record(
        "uneven tasks against the ideal",
        options,
        {"ideal seconds": round(ideal, 3), "ratio": round(seconds / ideal, 3)},
    )


def provenance(options: Options) -> None:
    example = ROOT / "examples" / "buses" / "workflow.py"
    size = {"days": max(1, int(14 * options.scale)), "buses": 100, "hours": 12, "output": "answer.csv"}
    contenders = [_own(name, example, provenance=is_on, **size) for name, is_on in (("with", True), ("without", False))]
    race("provenance on the bus example", contenders, options)


def learning(options: Options) -> None:
    """The second run has no checkpoint, so it computes everything again."""
    command = hws(HERE / "filters.py", count=max(100, int(40_000 * options.scale)))

    def run_once(folder: Path) -> None:
        _empty(folder)
        time_process(command, folder, {})

    contenders = [
        Contender("first run", command, _answer, prepare=_empty, warm_up=True),
        Contender("second run", command, _answer, prepare=run_once),
    ]
    race("a filter-heavy workflow", contenders, options)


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
