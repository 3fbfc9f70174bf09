"""A table job by a peer: `peers.py duckdb|dask JOB DATA`, into out.parquet. Dask's is a folder of parts."""

import sys
from typing import Any

CORES = 2

QUERIES = {
    "group": "select key, sum(value) as total, avg(value) as mean, count(*) as n from '{0}/rows.parquet' group by key",
    "group_wide": "select key, max(payload) as payload, count(*) as n from '{0}/rows.parquet' group by key",
    "sort": "from '{0}/rows.parquet' order by key",
    "join": """
        select town, sum(value) as total, count(*) as n
        from '{0}/sales.parquet' join '{0}/shops.parquet' using (shop) group by town""",
}


def in_duckdb(job: str, data: str) -> None:
    import duckdb

    duckdb.connect(config={"threads": CORES}).execute(f"copy ({QUERIES[job].format(data)}) to 'out.parquet'").fetchall()


def in_dask(job: str, data: str) -> None:
    """On threads, which spare it the start of a cluster and the pickling of every shuffle."""
    import dask
    import dask.dataframe as dd

    def read(name: str, *columns: str, **options: Any) -> Any:
        return dd.read_parquet(f"{data}/{name}.parquet", columns=list(columns) or None, blocksize="64MiB", **options)

    dask.config.set(scheduler="threads", num_workers=CORES)
    DASK_JOBS[job](read).to_parquet("out.parquet", write_index=False, overwrite=True)


def group(read: Any) -> Any:
    totals = read("rows").groupby("key")["value"].agg(["sum", "mean", "count"]).reset_index()
    return totals.rename(columns={"sum": "total", "count": "n"})


def sort(read: Any) -> Any:
    return read("rows").sort_values("key")


def join(read: Any) -> Any:
    totals = read("sales").merge(read("shops"), on="shop").groupby("town")["value"].agg(["sum", "count"])
    return totals.reset_index().rename(columns={"sum": "total", "count": "n"})


DASK_JOBS = {job.__name__: job for job in (group, sort, join)}

if __name__ == "__main__":
    {"duckdb": in_duckdb, "dask": in_dask}[sys.argv[1]](*sys.argv[2:])
