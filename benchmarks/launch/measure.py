"""What starting the ranks from a script, or by `hws -n`, adds to a small job under mpiexec."""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import CORES, HERE, Contender, Options, hws, race

SMALL = HERE / "launch" / "small.py"


def squares(folder: Path) -> list[str]:
    return sorted((folder / "squares.txt").read_text().splitlines())


def measure(options: Options) -> None:
    commands = {
        "mpiexec": hws(SMALL),
        "hws.run": [sys.executable, str(SMALL)],
        "hws -n": [sys.executable, "-m", "hws", "-n", str(CORES), str(SMALL), "--quiet"],
    }
    contenders = [Contender(name, command, squares, warm_up=True) for name, command in commands.items()]
    race("A small job, by how it is started", contenders, replace(options, repeats=3 * options.repeats))
