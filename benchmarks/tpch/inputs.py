"""The inputs of the joins, each a folder of Parquet files that is made once."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import DATA, PEER_BIN

_ROWS_IN_A_GROUP = 1 << 17


def tpch(scale: float) -> Path:
    """As the generator writes them."""
    command = [str(PEER_BIN / "tpchgen-cli"), "parquet", f"--scale-factor={scale}", "--output-dir"]
    return _made(f"tpch/scale-{scale:g}", lambda folder: subprocess.run([*command, folder], check=True))


def tpch_in_floats(scale: float) -> Path:
    """For Polars, which rounds products of decimals, and Dask, which is slow at them and lacks string views."""

    def write(folder: Path) -> None:
        for path in tpch(scale).iterdir():
            rows = duckdb.read_parquet(str(path))
            kinds = zip(rows.columns, rows.types, strict=True)
            items = (f"{name}::{'double' if kind.id == 'decimal' else kind} as {name}" for name, kind in kinds)
            rows.select(", ".join(items)).write_parquet(str(folder / path.name))

    return _made(f"tpch/floats-{scale:g}", write)


def h2o(count: int) -> Path:
    """As h2oai's J1: a millionth, a thousandth and all of x's rows, and nine in ten of each side's keys match."""

    def write(folder: Path) -> None:
        random, sizes = np.random.default_rng(0), [max(2, count // 1_000_000), max(2, count // 1000), count]
        keys = [random.permutation(size + size // 10).astype(np.int32) + 1 for size in sizes]
        for name, levels in {"x": 3, "small": 1, "medium": 2, "big": 3}.items():
            rows, columns = sizes[levels - 1], {}
            for at in range(levels):
                own = keys[at][: sizes[at]] if name == "x" else keys[at][-sizes[at] :]
                columns[f"id{at + 1}"] = random.permutation(own) if at == levels - 1 else random.choice(own, rows)
            for at in range(levels):
                numbers = pa.array(columns[f"id{at + 1}"]).cast(pa.string())
                columns[f"id{at + 4}"] = pc.binary_join_element_wise("id", numbers, "")
            columns["v1" if name == "x" else "v2"] = (100 * random.random(rows)).round(6)
            pq.write_table(pa.table(columns), folder / f"{name}.parquet", _ROWS_IN_A_GROUP)

    return _made(f"h2o-joins-{count}", write)


def trades_and_quotes(count: int) -> Path:
    """As many of each, in the order of their times, for 1,000 symbols."""

    def write(folder: Path) -> None:
        random = np.random.default_rng(0)
        for name, value in ("trades", "size"), ("quotes", "price"):
            times = np.cumsum(random.integers(1, 1000, count))
            rows = {"symbol": random.integers(0, 1000, count), "t": times, value: random.random(count)}
            pq.write_table(pa.table(rows), folder / f"{name}.parquet", _ROWS_IN_A_GROUP)

    return _made(f"trades-{count}", write)


def _made(name: str, write: Callable[[Path], object]) -> Path:
    folder, unfinished = DATA / name, DATA / f"{name}.unfinished"
    if not folder.exists():
        unfinished.mkdir(parents=True, exist_ok=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder
