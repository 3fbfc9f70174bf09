"""A table job by a peer: `peers.py duckdb|dask JOB DATA`, into out.parquet. Dask's is a folder of parts."""

import datetime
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
    "q1": """
        select l_returnflag, l_linestatus, sum(l_quantity) as sum_qty, sum(l_extendedprice) as sum_base_price,
            sum(l_extendedprice * (1 - l_discount)) as sum_disc_price,
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as sum_charge, avg(l_quantity) as avg_qty,
            avg(l_extendedprice) as avg_price, avg(l_discount) as avg_disc, count(*) as count_order
        from '{0}/lineitem.parquet' where l_shipdate <= date '1998-09-02' group by all order by all""",
    "q3": """
        select l_orderkey, o_orderdate, o_shippriority, sum(l_extendedprice * (1 - l_discount)) as revenue
        from '{0}/customer.parquet' join '{0}/orders.parquet' on c_custkey = o_custkey
            join '{0}/lineitem.parquet' on l_orderkey = o_orderkey
        where c_mktsegment = 'BUILDING' and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
        group by all order by revenue desc, o_orderdate limit 10""",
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


def _items(read: Any, amounts: list[str], others: list[str], condition: tuple[Any, ...]) -> Any:
    """Dask is far quicker at floats than at decimals, and at decimals that stay in Arrow than at Python's."""
    items = read("lineitem", *amounts, *others, filters=[condition], dtype_backend="pyarrow")
    return items.astype(dict.fromkeys(amounts, "double[pyarrow]")).astype(dict.fromkeys(amounts, "float64"))


def q1(read: Any) -> Any:
    key, amounts = ["l_returnflag", "l_linestatus"], ["l_quantity", "l_extendedprice", "l_discount", "l_tax"]
    items = _items(read, amounts, key, ("l_shipdate", "<=", datetime.date(1998, 9, 2)))
    items["discounted"] = items.l_extendedprice * (1 - items.l_discount)
    items["charge"] = items.discounted * (1 + items.l_tax)
    totals = items.groupby(key).agg(
        sum_qty=("l_quantity", "sum"),
        sum_base_price=("l_extendedprice", "sum"),
        sum_disc_price=("discounted", "sum"),
        sum_charge=("charge", "sum"),
        avg_qty=("l_quantity", "mean"),
        avg_price=("l_extendedprice", "mean"),
        avg_disc=("l_discount", "mean"),
        count_order=("l_quantity", "count"),
    )
    return totals.reset_index().repartition(npartitions=1).sort_values(key)


def q3(read: Any) -> Any:
    day, key = datetime.date(1995, 3, 15), ["l_orderkey", "o_orderdate", "o_shippriority"]
    builders = read("customer", "c_custkey", filters=[("c_mktsegment", "==", "BUILDING")], dtype_backend="pyarrow")
    orders = read(
        "orders", "o_orderkey", "o_custkey", *key[1:], filters=[("o_orderdate", "<", day)], dtype_backend="pyarrow"
    )
    items = _items(read, ["l_extendedprice", "l_discount"], ["l_orderkey"], ("l_shipdate", ">", day))
    theirs = orders.merge(builders, left_on="o_custkey", right_on="c_custkey")
    joined = items.merge(theirs, left_on="l_orderkey", right_on="o_orderkey")
    joined["revenue"] = joined.l_extendedprice * (1 - joined.l_discount)
    return joined.groupby(key)["revenue"].sum().reset_index().nlargest(10, "revenue")


DASK_JOBS = {job.__name__: job for job in (group, sort, join, q1, q3)}

if __name__ == "__main__":
    {"duckdb": in_duckdb, "dask": in_dask}[sys.argv[1]](*sys.argv[2:])
