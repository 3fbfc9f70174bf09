"""Random flows over random tables give what DuckDB gives for the same query."""

import os
import random
from collections import Counter

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.testing import run_topology

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 12))


class Pair:
    """A flow, and the query that stands for it. Every column holds small whole numbers, or nulls."""

    def __init__(self, flow, sql, columns, order=None):
        self.flow, self.sql, self.columns = flow, sql, columns
        #: The query for the same rows in the order that the flow must have, if it must have one.
        self.order = order

    def then(self, flow, template, columns=None, keeps_order=False):
        order = self.order and keeps_order and template.format(f"({self.order})")
        return Pair(flow, template.format(f"({self.sql})"), columns or self.columns, order)


def source(rng, job, number):
    count, columns = rng.choice([0, 1, 60, 200, 200]), ["k", *rng.sample("abcd", 2)]
    values = {name: [rng.choice([None, *range(8)]) for _ in range(count)] for name in columns}
    # Sorted values give row groups that a condition can rule out.
    values[columns[1]].sort(key=lambda value: value or 0)
    table, path = pa.table(values, pa.schema(dict.fromkeys(columns, pa.int64()))), f"{number}.parquet"
    pq.write_table(table, path, row_group_size=20)
    return Pair(job.read(path) if rng.random() < 0.8 else job.items(table), f"from '{path}'", columns)


def where(rng, it, others):
    def comparison():
        column, low = rng.choice(it.columns), rng.randrange(6)
        forms = [f"{column} {rng.choice(['=', '!=', '<', '<=', '>', '>='])} {low}", f"{low} < {column}"]
        return rng.choice([*forms, f"{column} between {low} and {low + 3}", f"{column} in (1, {low})"])

    condition = rng.choice([" and ", " or "]).join(comparison() for _ in range(rng.randint(1, 2)))
    return it.then(it.flow.where(condition), f"from {{}} where {condition}", keeps_order=True)


def select(rng, it, others):
    name = rng.choice("abcd")
    kept = [column for column in it.columns if column == "k" or (column != name and rng.random() < 0.7)]
    expression = f"7 - {rng.choice(it.columns)}"
    template = f"select {', '.join(kept)}, {expression} as {name} from {{}}"
    return it.then(it.flow.select(*kept, **{name: expression}), template, [*kept, name], keeps_order=True)


def group_by(rng, it, others):
    aggregates = {"a": "count(*)", "b": f"{rng.choice(['min', 'max', 'count'])}({rng.choice(it.columns)})"}
    template = f"select k, {aggregates['a']} as a, {aggregates['b']} as b from {{}} group by k"
    return it.then(it.flow.group_by("k", **aggregates), template, ["k", "a", "b"])


def join(rng, it, others):
    other, how = rng.choice(others), rng.choice(["inner", "left", "right", "outer"])
    column = rng.choice(other.columns)
    right = other.flow.group_by("k", c=f"max({column})")
    name = "c_right" if "c" in it.columns else "c"
    if name in it.columns:
        return it
    joined = it.flow.join(right, on="k", how=how, broadcast=how in ("inner", "left") and rng.random() < 0.5)
    right_sql = f"select k, max({column}) as {name} from ({other.sql}) group by k"
    template = f"from {{}} l {how.replace('outer', 'full')} join ({right_sql}) r using (k)"
    return it.then(joined, template, [*it.columns, name])


def sort(rng, it, others):
    key = rng.sample(it.columns, len(it.columns))
    descending = [rng.random() < 0.5 for _ in key]
    terms = ", ".join(f"{column} {'desc' if down else 'asc'}" for column, down in zip(key, descending, strict=True))
    limit = rng.choice([None, None, 7])
    sql = f"from ({it.sql}) order by {terms}" + (f" limit {limit}" if limit else "")
    return Pair(it.flow.sort(*key, descending=descending, limit=limit), sql, it.columns, sql)


def distinct(rng, it, others):
    return it.then(it.flow.distinct(), "select distinct * from {}")


def keep(rng, it, others):
    column = rng.choice(it.columns)
    flow = it.flow.filter(lambda row: row[column] is not None and row[column] % 3)
    return it.then(flow, f"from {{}} where {column} % 3 != 0", keeps_order=True)


def map_batches(rng, it, others):
    return it.then(it.flow.map_batches(lambda batch: batch), "from {}", keeps_order=True)


def map_rows(rng, it, others):
    flow = it.flow.map(lambda row: {**row, "k": (row["k"] or 0) // 2})
    return it.then(flow, "select * replace (coalesce(k, 0) // 2 as k) from {}", keeps_order=True)


def rows_of(table):
    return [tuple(row.values()) for row in table.to_pylist()] if len(table) else []


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_flow(seed, simulated):
    rng, job = random.Random(seed), hws.Topology()
    made = [source(rng, job, number) for number in range(2)]
    last = made[0]
    for _ in range(rng.randint(1, 5)):
        step = rng.choice([where, where, select, group_by, join, sort, sort, distinct, keep])
        made.append(last := step(rng, last, made))
    has_schema = rng.random() < 0.6
    if not has_schema:
        last = rng.choice([map_rows, map_batches])(rng, last, made)
    ranks, other = rng.choice([1, 2, 5]), rng.choice(made)
    last.flow.write("last.parquet")
    other.flow.write("other.parquet")
    collected = last.flow.collect(ranks=ranks, seed=seed)
    run_topology(job, ranks=ranks, seed=seed)
    if has_schema:
        assert collected.schema == pa.schema(dict.fromkeys(last.columns, pa.int64())), last.sql
    with duckdb.connect(config={"threads": 1}) as database:
        for pair, table in (
            (last, collected),
            (last, pq.read_table("last.parquet")),
            (other, pq.read_table("other.parquet")),
        ):
            compared = list if pair.order else Counter
            assert compared(rows_of(table)) == compared(database.sql(pair.order or pair.sql).fetchall()), pair.sql
