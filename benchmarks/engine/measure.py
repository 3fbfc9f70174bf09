"""The engine alone: small records, large arrays, a chain of filters, and an empty job."""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import HERE, PEER_PYTHON, Contender, Options, hws, mpiexec, race

FOLDER = HERE / "engine"


def totals(folder: Path) -> list[str]:
    return sorted((folder / "totals.txt").read_text().splitlines())


def ours(name: str, count: float, ranks: int = 2, **params: object) -> Contender:
    return Contender(name, hws(FOLDER / "pair.toml", ranks=ranks, count=int(count), **params), totals)


def peer(name: str, function: str, count: float, python: str = sys.executable) -> Contender:
    return Contender(name, [*mpiexec(), python, FOLDER / "peers.py", function, str(int(count))], totals)


def records(options: Options) -> None:
    count = 1e7 * options.scale
    shapes = {"hws": (2, 2), "hws, 1 to 1": (1, 1), "hws, 1 to 2": (1, 2)}
    own = [ours(name, count, producers=near, consumers=far) for name, (near, far) in shapes.items()]
    peers = [peer("mpi4py", "mpi4py_records", count), peer("dispel4py", "dispel4py_records", count, PEER_PYTHON)]
    race("10 million records", own + peers, options)


def arrays(options: Options) -> None:
    count, filters = 5e4 * options.scale, {"producer": "Arrays", "consumer": "Ends", "route": "round-robin"}
    own = [ours(name, count, 2, transport=way, **filters) for name, way in (("hws", "shm"), ("hws, over MPI", "mpi"))]
    race("50,000 arrays of 1 MiB", [*own, peer("mpi4py", "mpi4py_arrays", count)], options)


def chain(options: Options) -> None:
    count = int(5e6 * options.scale)
    both = [Contender(name, hws(FOLDER / f"{name}.py", count=count), totals) for name in ("chain", "fused")]
    race("Five plain filters in a chain", both, options)


def empty(options: Options) -> None:
    bare = Contender("mpi4py", [*mpiexec(), sys.executable, "-c", "from mpi4py import MPI"], warm_up=True)
    own = Contender("hws", hws(FOLDER / "empty.toml"), warm_up=True)
    race("An empty job", [own, bare], replace(options, repeats=5 * options.repeats))


def measure(options: Options) -> None:
    for part in (records, arrays, chain, empty):
        part(options)
