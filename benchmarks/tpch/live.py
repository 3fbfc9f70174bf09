"""Queries by an engine that is already running: `live.py ENGINE tpch|h2o|asof FOLDER REPEATS [BUDGET]`.

Each goes from Parquet files to a table in memory. It writes to figures.json each one's least seconds and a digest of
its result. "h2o" are the five joins of h2oai's db-benchmark.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa
from flows import FLOWS
from queries import QUERIES, TABLES

CORES = 2
#: Each has the other table, the key, and the kind of join.
H2O = {
    "small": ("small", "id1", "inner"),
    "medium": ("medium", "id2", "inner"),
    "medium, left": ("medium", "id2", "left"),
    "medium, by text": ("medium", "id5", "inner"),
    "big": ("big", "id3", "inner"),
}


def _h2o_join(other: str, key: str, how: str, read: Any) -> Any:
    return read("x").join(read(other), key, how)


SUITES: dict[str, dict[Any, Callable[[Any], Any]]] = {
    "tpch": FLOWS,
    "h2o": {name: partial(_h2o_join, *it) for name, it in H2O.items()},
    "asof": {"asof": lambda read: read("trades").join_asof(read("quotes"), on="t", by="symbol")},
}
SQL = {
    **QUERIES,
    **{name: f"from x {how} join {other} using ({key})" for name, (other, key, how) in H2O.items()},
    "asof": "from trades asof left join quotes using (symbol, t)",
}


def in_hws(folder: str, suite: str, budget: str | None = None) -> Callable[[Any], Any]:
    import hws

    def answer(name: Any) -> Any:
        job = hws.Topology()
        return SUITES[suite][name](lambda table: job.read(f"{folder}/{table}.parquet")).collect()

    hws.pool(ranks=CORES, quiet=True, memory=budget)
    return answer


def in_duckdb(folder: str, suite: str) -> Callable[[Any], Any]:
    database = duckdb.connect(config={"threads": CORES})
    for table in {"tpch": TABLES, "h2o": ("x", "small", "medium", "big"), "asof": ("trades", "quotes")}[suite]:
        database.execute(f"create view {table} as from '{folder}/{table}.parquet'")
    return lambda name: database.sql(SQL[name]).to_arrow_table()


def in_frames(kind: str, folder: str, suite: str) -> Callable[[Any], Any]:
    import frames

    return lambda name: SUITES[suite][name](lambda it: getattr(frames, kind).read(f"{folder}/{it}.parquet")).collect()


def digest(result: Any, is_ordered: bool) -> list[float]:
    """The count of rows, and a sum for each column: of its numbers, or of hashes. A row's place weighs if it counts."""
    table = pa.table(result)
    table = table.rename_columns([f"c{at}" for at in range(table.num_columns)])
    sums = []
    for field in table.schema:
        is_number = any(test(field.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
        value = (
            f"nullif({field.name}::double, 'nan')" if is_number else f"hash(coalesce({field.name}::varchar, '')) % 999"
        )
        sums.append(f"coalesce(sum(weight * ({value})), 0)::double")
    rows = duckdb.from_arrow(table).select(f"*, {'row_number() over ()' if is_ordered else 1} as weight")
    return list(rows.aggregate(", ".join(["count(*)", *sums])).fetchall()[0])


def main(engine: str, suite: str, folder: str, repeats: str, *budget: str) -> None:
    answer, figures = ENGINES[engine](folder, suite, *budget), {}
    for name in SUITES[suite]:
        seconds = []
        for _ in range(int(repeats)):
            began, result = time.perf_counter(), None
            result = answer(name)
            seconds.append(time.perf_counter() - began)
        figures[name] = [min(seconds), digest(result, suite == "tpch")]
    with open("figures.json", "w") as file:
        json.dump(figures, file)


ENGINES: dict[str, Any] = {
    "hws": in_hws,
    "DuckDB": in_duckdb,
    "Polars": partial(in_frames, "Polars"),
    "Dask": partial(in_frames, "Dask"),
}

if __name__ == "__main__":
    main(*sys.argv[1:])
