"""Queries by an engine that is already running: `live.py ENGINE groups|lag FILE REPEATS`.

Each goes from the Parquet file to a table in memory. It prints, as JSON, each one's least seconds and a digest of its
result. "groups" are the ten group-bys of h2oai's db-benchmark.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

CORES = 2
SIX = ["id1", "id2", "id3", "id4", "id5", "id6"]
GAP = "t - lag(t) over (partition by bus order by t)"

Queries = dict[str, Callable[[], Any]]

#: Each a key and its aggregates. DuckDB is quicker at the eighth with `max(v3, 2)` than with a window.
GROUPS = {
    "q1": (["id1"], {"v1": "sum(v1)"}),
    "q2": (["id1", "id2"], {"v1": "sum(v1)"}),
    "q3": (["id3"], {"v1": "sum(v1)", "v3": "avg(v3)"}),
    "q4": (["id4"], {"v1": "avg(v1)", "v2": "avg(v2)", "v3": "avg(v3)"}),
    "q5": (["id6"], {"v1": "sum(v1)", "v2": "sum(v2)", "v3": "sum(v3)"}),
    "q6": (["id4", "id5"], {"middle": "median(v3)", "spread": "stddev(v3)"}),
    "q7": (["id3"], {"span": "max(v1) - min(v2)"}),
    "q8": (["id6"], {"v3": "max(v3, 2)"}),
    "q9": (["id2", "id4"], {"r2": "pow(corr(v1, v2), 2)"}),
    "q10": (SIX, {"v3": "sum(v3)", "n": "count(*)"}),
}


def in_hws(path: str) -> Queries:
    import hws

    def rows() -> Any:
        return hws.Topology().read(path)

    def grouped(name: str) -> Any:
        key, aggregates = GROUPS[name]
        flow = rows().group_by(*key, **aggregates)
        return (flow.select("id6", v3="unnest(v3)") if name == "q8" else flow).collect()

    hws.pool(ranks=CORES, quiet=True)
    queries: Queries = {name: partial(grouped, name) for name in GROUPS}
    return queries | {"lag": lambda: rows().select("*", gap=GAP).collect()}


def in_duckdb(path: str) -> Queries:
    database, texts = duckdb.connect(config={"threads": CORES}), {"lag": f"select *, {GAP} as gap from '{path}'"}
    for name, (key, aggregates) in GROUPS.items():
        items = [*key, *(f"{text} as {column}" for column, text in aggregates.items())]
        texts[name] = f"select {', '.join(items)} from '{path}' group by all"
    texts["q8"] = f"select id6, unnest(v3) as v3 from ({texts['q8']})"
    return {name: partial(lambda it: database.sql(it).to_arrow_table(), text) for name, text in texts.items()}


def in_polars(path: str) -> Queries:
    import polars as pl

    rows, column = pl.scan_parquet(path), pl.col
    plans = {
        "q1": rows.group_by("id1").agg(pl.sum("v1")),
        "q2": rows.group_by("id1", "id2").agg(pl.sum("v1")),
        "q3": rows.group_by("id3").agg(pl.sum("v1"), pl.mean("v3")),
        "q4": rows.group_by("id4").agg(pl.mean("v1", "v2", "v3")),
        "q5": rows.group_by("id6").agg(pl.sum("v1", "v2", "v3")),
        "q6": rows.group_by("id4", "id5").agg(middle=pl.median("v3"), spread=pl.std("v3")),
        "q7": rows.group_by("id3").agg(span=pl.max("v1") - pl.min("v2")),
        "q8": rows.group_by("id6").agg(column("v3").top_k(2)).explode("v3"),
        "q9": rows.group_by("id2", "id4").agg(r2=pl.corr("v1", "v2") ** 2),
        "q10": rows.group_by(SIX).agg(pl.sum("v3"), n=pl.len()),
        "lag": rows.with_columns(gap=column("t") - column("t").shift().over("bus", order_by="t")),
    }
    return {name: partial(plan.collect, engine="streaming") for name, plan in plans.items()}


def in_dask(path: str) -> Queries:
    """On threads. Where Dask has no quick way of its own, each partition goes to pandas after a shuffle by the key."""
    import dask
    import dask.dataframe as dd

    def by_key(key: str, names: list[str], function: Callable[[Any], Any]) -> Any:
        return rows[names].shuffle(key).map_partitions(function)

    def r2() -> Any:
        products = rows[["id2", "id4", "v1", "v2"]].assign(xy=rows.v1 * rows.v2, xx=rows.v1**2, yy=rows.v2**2)
        it = products.groupby(["id2", "id4"]).mean()
        return ((it.xy - it.v1 * it.v2) ** 2 / (it.xx - it.v1**2) / (it.yy - it.v2**2)).rename("r2").reset_index()

    def span() -> Any:
        ends = rows.groupby("id3").agg({"v1": "max", "v2": "min"})
        return (ends.v1 - ends.v2).rename("span").reset_index()

    def middles(part: Any) -> Any:
        return part.groupby(["id4", "id5"])["v3"].agg(middle="median", spread="std").reset_index()

    def gaps(part: Any) -> Any:
        return part.assign(gap=part.sort_values("t").groupby("bus")["t"].diff())

    dask.config.set(scheduler="threads", num_workers=CORES)
    rows = dd.read_parquet(path, blocksize="64MiB")
    plans = {
        "q1": lambda: rows.groupby("id1").agg({"v1": "sum"}).reset_index(),
        "q2": lambda: rows.groupby(["id1", "id2"]).agg({"v1": "sum"}).reset_index(),
        "q3": lambda: rows.groupby("id3").agg({"v1": "sum", "v3": "mean"}).reset_index(),
        "q4": lambda: rows.groupby("id4").agg(dict.fromkeys(["v1", "v2", "v3"], "mean")).reset_index(),
        "q5": lambda: rows.groupby("id6").agg(dict.fromkeys(["v1", "v2", "v3"], "sum")).reset_index(),
        "q6": lambda: by_key("id4", ["id4", "id5", "v3"], middles),
        "q7": span,
        "q8": lambda: by_key("id6", ["id6", "v3"], lambda part: part.sort_values("v3").groupby("id6").tail(2)),
        "q9": r2,
        "q10": lambda: by_key(
            "id6", [*SIX, "v3"], lambda part: part.groupby(SIX, sort=False)["v3"].agg(v3="sum", n="size").reset_index()
        ),
        "lag": lambda: by_key("bus", list(rows.columns), lambda part: gaps(part.reset_index(drop=True))),
    }
    return {name: partial(lambda it: it().compute().reset_index(drop=True), plan) for name, plan in plans.items()}


def digest(result: Any, key: list[str]) -> list[float]:
    """The count of rows, and the sum of each other column, weighed by a hash of the row's key."""
    table = pa.table(result)
    weight = f"(1 + hash({', '.join(f'{name}::varchar' for name in key)}) % 1000)"
    values = (f"nullif({name}::double, 'nan')" for name in sorted(table.schema.names) if name not in key)
    sums = ["count(*)", *(f"coalesce(sum({weight} * {value}), 0)" for value in values)]
    return list(duckdb.from_arrow(table).aggregate(", ".join(sums)).fetchall()[0])


def main(engine: str, job: str, path: str, repeats: str) -> None:
    queries, figures = ENGINES[engine](path), {}
    for name in GROUPS if job == "groups" else [job]:
        seconds = []
        for _ in range(int(repeats)):
            began = time.perf_counter()
            result = queries[name]()
            seconds.append(time.perf_counter() - began)
        figures[name] = [min(seconds), digest(result, GROUPS[name][0] if name in GROUPS else ["bus", "t"])]
    print(json.dumps(figures))


ENGINES = {"hws": in_hws, "DuckDB": in_duckdb, "Polars": in_polars, "Dask": in_dask}

if __name__ == "__main__":
    main(*sys.argv[1:])
