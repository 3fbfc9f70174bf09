"""The inputs of the table jobs, each a folder of Parquet files that is made once."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import DATA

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


def h2o_groups(count: int) -> Path:
    """As h2oai's G1 with K = 100: keys with 100 values, and keys with one value for each 100 rows."""
    many = max(1, count // 100)
    few_names, many_names = (
        pa.array([f"id{n + 1:0{width}}" for n in range(size)]) for size, width in ((100, 3), (many, 10))
    )

    def rows(random: np.random.Generator, start: int, size: int) -> dict[str, object]:
        texts = {"id1": few_names, "id2": few_names, "id3": many_names}
        numbers = {"id4": 100, "id5": 100, "id6": many, "v1": 5, "v2": 15}
        return {
            **{name: names.take(random.integers(0, len(names), size)) for name, names in texts.items()},
            **{name: random.integers(1, most + 1, size, np.int32) for name, most in numbers.items()},
            "v3": (100 * random.random(size)).round(6),
        }

    return _write(DATA / f"h2o-groups-{count}" / "rows.parquet", count, rows)


def bus_stops(count: int) -> Path:
    """A bus for each 1,000 rows. The times all differ, and are in no order."""
    times = np.random.default_rng(1).permutation(count)

    def rows(random: np.random.Generator, start: int, size: int) -> dict[str, object]:
        buses = random.integers(0, max(1, count // 1000), size)
        return {"bus": buses, "t": times[start : start + size], "delay": random.random(size)}

    return _write(DATA / f"stops-{count}" / "rows.parquet", count, rows)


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
