"""The inputs of the table jobs, each a folder of Parquet files that is made once."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import DATA, PEER_BIN

_ROWS_AT_ONCE = 1 << 20
_ROWS_IN_A_GROUP = 1 << 17
#: What a row of `wide_rows` takes in memory, with the offsets of its two strings.
WIDE_ROW_BYTES = 58

Maker = Callable[[np.random.Generator, int, int], dict[str, object]]


def keyed_rows(count: int, keys: int) -> Path:
    names = pc.binary_join_element_wise("key", pa.array(np.arange(keys)).cast(pa.string()), "")

    def rows(random: np.random.Generator, start: int, size: int) -> dict[str, object]:
        return {"key": names.take(random.integers(0, keys, size)), "value": random.random(size)}

    return _write(DATA / f"keyed-{count}-{keys}" / "rows.parquet", count, rows)


def wide_rows(count: int) -> Path:
    """A key of 10 random letters, and a payload of 40."""

    def rows(random: np.random.Generator, start: int, size: int) -> dict[str, object]:
        return {"key": _letters(random, size, 10), "payload": _letters(random, size, 40)}

    return _write(DATA / f"wide-{count}" / "rows.parquet", count, rows)


def sales_and_shops(sales: int, shops: int) -> Path:
    folder, numbers = DATA / f"sales-{sales}-{shops}", np.random.default_rng(1).permutation(shops)

    def sales_rows(random: np.random.Generator, start: int, size: int) -> dict[str, object]:
        return {"shop": random.integers(0, shops, size), "value": random.random(size)}

    def shop_rows(random: np.random.Generator, start: int, size: int) -> dict[str, object]:
        return {"shop": numbers[start : start + size], "town": random.integers(0, 1000, size)}

    _write(folder / "shops.parquet", shops, shop_rows)
    return _write(folder / "sales.parquet", sales, sales_rows)


def tpch(scale: float) -> Path:
    """DuckDB writes the files again, since Dask cannot work on the string views that the generator's ask for."""
    folder, tables = DATA / f"tpch-{scale:g}", ("customer", "orders", "lineitem")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=DATA) as made:
            options = [f"--scale-factor={scale}", f"--tables={','.join(tables)}", f"--output-dir={made}"]
            subprocess.run([PEER_BIN / "tpchgen-cli", "parquet", *options], check=True)
            (written := Path(made, "written")).mkdir()
            for table in tables:
                duckdb.read_parquet(f"{made}/{table}.parquet").write_parquet(f"{written}/{table}.parquet")
            written.rename(folder)
    return folder


def _letters(random: np.random.Generator, count: int, length: int) -> pa.Array:
    letters = random.integers(ord("a"), ord("z") + 1, count * length, np.uint8)
    offsets = np.arange(count + 1, dtype=np.int32) * length
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))


def _write(path: Path, count: int, make: Maker) -> Path:
    """Returns the folder."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        random, unfinished = np.random.default_rng(0), path.with_suffix(".unfinished")
        with pq.ParquetWriter(unfinished, pa.table(make(random, 0, 1)).schema) as writer:
            for start in range(0, count, _ROWS_AT_ONCE):
                writer.write_table(pa.table(make(random, start, min(_ROWS_AT_ONCE, count - start))), _ROWS_IN_A_GROUP)
        unfinished.rename(path)
    return path.parent
