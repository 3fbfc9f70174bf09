"""Thirty filters in everyday Python, written by a model with no regard for what compiles. Do not adjust them."""

import importlib
import inspect
import statistics
import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

import hws
from benchmarks.harness import Options, record
from hws.testing import run_topology

Columns = dict[str, Any]
_ROWS_IN_A_BATCH = 10_000


def _times(rng: np.random.Generator, rows: int, mean_ms: int) -> Any:
    return np.datetime64("2024-03-01T08:00", "ms") + rng.integers(0, 2 * mean_ms, rows).cumsum()


def _samples(rng: np.random.Generator, rows: int) -> Columns:
    return {
        "station": [f"ST{number:02}" for number in rng.integers(0, 20, rows)],
        "time": _times(rng, rows, 500),
        "amplitude": rng.normal(size=rows),
        "lat": rng.uniform(-80, 80, rows),
        "lon": rng.uniform(-180, 180, rows),
    }


def _reads(rng: np.random.Generator, rows: int) -> Columns:
    def texts(letters: bytes) -> list[str]:
        return [bytes(row).decode() for row in rng.choice(np.frombuffer(letters, np.uint8), (rows, 100))]

    return {
        "id": [f"read{number}" for number in range(rows)],
        "sequence": texts(b"ACGT" * 25 + b"N"),
        "quality": texts(bytes(range(40, 74))),
        "cigar": rng.choice(["100M", "5S95M", "40M2D60M", "30M1I20M500N49M"], rows),
        "pos": rng.integers(0, 10**8, rows),
    }


def _collisions(rng: np.random.Generator, rows: int) -> Columns:
    offsets = np.concatenate([[0], rng.poisson(3, rows).cumsum()])
    count = offsets[-1]
    muons = {
        "pt": 5 + rng.exponential(25, count),
        "eta": rng.uniform(-2.5, 2.5, count),
        "phi": rng.uniform(-np.pi, np.pi, count),
        "charge": rng.choice([-1, 1], count),
    }
    lists = {name: pa.ListArray.from_arrays(offsets, values) for name, values in muons.items()}
    return {"event": np.arange(rows), "trigger": rng.integers(0, 4, rows), "weight": rng.uniform(0, 2, rows), **lists}


def _requests(rng: np.random.Generator, rows: int) -> Columns:
    requests = ["GET / HTTP/1.1", "GET /shop/?page=2 HTTP/1.1", "POST /api/orders HTTP/2"] * 33 + ["-"]
    return {
        "time": pa.array(_times(rng, rows, 1000), pa.timestamp("ms", "UTC")),
        "user": [f"user{number}" for number in rng.integers(0, 100, rows)],
        "request": rng.choice(requests, rows),
        "status": rng.choice([200, 404, 503], rows, p=[0.9, 0.07, 0.03]),
        "ms": rng.exponential(100, rows),
        "price": [Decimal(int(cents)).scaleb(-2) for cents in rng.integers(0, 500, rows)],
        "details": rng.choice(['{"host": "a"}', '{"host": "b", "retries": 2}'], rows),
    }


def _runs(rng: np.random.Generator, rows: int) -> Columns:
    return {"seed": np.arange(rows), "rate": rng.uniform(0.1, 0.5, rows), "x": rng.normal(size=rows)}


#: For each module of filters: what makes its input, and how many rows.
_INPUTS: dict[str, tuple[Callable[[np.random.Generator, int], Columns], int]] = {
    "seismology": (_samples, 1_000_000),
    "sequencing": (_reads, 200_000),
    "particles": (_collisions, 500_000),
    "logs": (_requests, 1_000_000),
    "simulation": (_runs, 200_000),
}


class Discard(hws.Filter):
    def process(self, port: str, record: Any) -> None:
        pass

    def process_batch(self, port: str, batch: Any) -> None:
        pass


def filters(scale: float) -> Iterator[tuple[type[hws.Filter], pa.Table]]:
    for name, (columns, rows) in _INPUTS.items():
        table = pa.table(columns(np.random.default_rng(0), int(rows * scale)))
        for _, cls in inspect.getmembers(importlib.import_module(f"{__package__}.{name}"), inspect.isclass):
            if issubclass(cls, hws.Filter):
                yield cls, table


def _run(cls: type[hws.Filter], table: pa.Table, keep: bool) -> list[Any]:
    topology = hws.Topology("everyday")
    topology.filter("f", cls)
    if not keep:
        topology.filter("discard", Discard)
        topology.stream("f", "discard")
    inputs = {"f": [hws.Batch(batch) for batch in table.to_batches(_ROWS_IN_A_BATCH)]}
    return list(run_topology(topology, inputs=inputs, outputs=["f"] if keep else []).outputs.get("f", ()))


def _seconds(cls: type[hws.Filter], table: pa.Table) -> float:
    began = time.process_time()
    _run(cls, table, keep=False)
    return time.process_time() - began


def measure(options: Options) -> None:
    """Within one process, on one core. The compiled filter's time includes translating, but its code is cached."""
    ratios, refused = {}, {}
    for plain, table in filters(options.scale):
        name, sample = plain.__name__, table[: 2 * _ROWS_IN_A_BATCH]
        expected = _run(plain, sample, keep=True)
        try:
            compiled = hws.compiled(type(name, (plain,), {}))
            found = _run(compiled, sample, keep=True)
        except (hws.JobError, hws.TopologyError) as error:
            if "cannot compile" not in str(error):
                raise
            refused[name] = str(error)
            continue
        if not expected or repr(found) != repr(expected):
            raise AssertionError(f"{name}: the compiled filter and the plain one disagree, or send nothing")
        fastest = min(_seconds(compiled, table) for _ in range(options.repeats))
        ratios[name] = round(_seconds(plain, table) / fastest, 1)
    ordered = sorted(ratios.values())
    spread = {"least": ordered[0], "quartiles": statistics.quantiles(ordered), "most": ordered[-1]}
    figures = {"compile unchanged": len(ratios), "times as fast": spread, "each": ratios, "refused": refused}
    record("Thirty everyday filters", options, figures)
