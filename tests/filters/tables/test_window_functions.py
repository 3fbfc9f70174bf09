"""Window functions in a `Select`, against DuckDB on the whole input."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_jobs import (
    SEEDS,
    TINY_BUDGET,
    as_table,
    assert_same,
    in_duckdb,
    random_table,
    run,
    run_somehow,
    seeded,
    topology_of,
)

import hws
from hws.filters.tables import window_functions
from hws.testing import run_topology

#: TIES stands where DuckDB must be told that tied rows count in the order of the input.
WINDOWS = [
    "i - lag(i) over (partition by a order by f TIES)",
    "lead(c, 2) over (partition by a, b order by d desc TIES)",
    "row_number() over (order by true TIES)",
    "rank() over (partition by row % 3 order by d) + dense_rank() over (order by i)",
    "sum(i) over (partition by b)",
    "avg(f) over (partition by a order by d TIES rows between 2 preceding and 1 following)",
    "count(*) over (partition by a order by d range between 1 preceding and current row)",
    "last_value(row ARGUMENT) over (partition by b order by d)",
    "ntile(4) over (partition by b order by f TIES)",
]


@pytest.fixture(autouse=True)
def small_and_quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(window_functions, "_BLOCK_ROWS", 130)
    monkeypatch.setattr(window_functions, "_LEAST_SHIFTED_ROWS", 0)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_several_windows_give_duckdbs_rows_in_the_order_of_the_input(seed, tmp_path):
    table = random_table(rng := seeded(seed, "windows"), 700)
    chosen = {f"x{number}": WINDOWS[(3 * seed + number) % len(WINDOWS)] for number in range(3)}
    ours = {name: text.replace(" TIES", "").replace(" ARGUMENT", "") for name, text in chosen.items()}
    params = {"columns": {"*": "*", **ours}, "where": rng.choice([None, "row % 7 > 0"])}
    topology = topology_of("Select", params, {"in": table})
    items = ", ".join(f"{text} as {name}" for name, text in chosen.items())
    items = items.replace(" TIES", ", row").replace("ARGUMENT", "order by d, row")
    expected = in_duckdb(f"select *, {items} from t where {params['where'] or 'true'} order by row", t=table)
    assert_same(as_table(run_somehow(topology, seed, tmp_path)), expected, in_order=True)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_functions_of_position_alone(seed):
    table = random_table(rng := seeded(seed, "shifts"), 300)
    partition = rng.choice(["partition by a", "partition by b, row % 2", ""])
    calls = ["lag(c)", "lead(i + 0.5, 3)", "lag(f, 0)", "lead(d, 400)", "row_number()"]
    orders = ["f desc nulls first", "c, i desc", "d nulls first, b desc", "i"]
    chosen = {
        f"x{at}": f"{call} over ({partition} order by {rng.choice(orders)} TIES)" for at, call in enumerate(calls)
    }
    ours = {name: text.replace(" TIES", "") for name, text in chosen.items()}
    items = ", ".join(f"{text.replace(' TIES', ', row')} as {name}" for name, text in chosen.items())
    got = as_table(run(topology_of("Select", {"columns": ours}, {"in": table}), 1 + seed % 3))
    assert_same(got, in_duckdb(f"select {items} from t order by row", t=table), in_order=True)


def test_one_partition_may_be_larger_than_the_budget():
    table = pa.table({"n": [n * 7 % 6000 for n in range(6000)]})
    topology = topology_of("Select", {"columns": {"total": "sum(n) over (order by n)::bigint"}}, {"in": table})
    got = as_table(run(topology, 2, TINY_BUDGET))
    assert got["total"].to_pylist() == [n * (n + 1) // 2 for n in table["n"].to_pylist()]


def test_no_rows_still_have_the_columns():
    table = pa.table({"k": [1], "v": [0.5]})
    params = {"columns": ["k", "lag(v) over (partition by k) as before"], "where": "false"}
    got = as_table(run(topology_of("Select", params, {"in": table}), 2))
    assert (len(got), got.schema) == (0, pa.schema({"k": pa.int64(), "before": pa.float64()}))


def test_a_later_condition_takes_no_rows_from_a_window():
    pq.write_table(pa.table({"n": range(100)}), "n.parquet", row_group_size=10)
    job = hws.Topology()
    job.read("n.parquet").select("n", total="sum(n) over (order by n)").where("n >= 99").write("out.csv")
    run_topology(job, ranks=3)
    assert Path("out.csv").read_text().split() == ["n,total", "99,4950"]


@pytest.mark.parametrize("instances", [None, 1, 2])
def test_rows_are_numbered_in_the_order_of_a_sort_and_keep_it(instances):
    job = hws.Topology()
    rows = job.items([{"n": n * 7 % 50} for n in range(50)]).sort("n", descending=True, instances=instances)
    rows.select("n", place="row_number() over ()").map(lambda row: row["n"] + 100 * row["place"]).write("out.txt")
    run_topology(job, ranks=3)
    assert Path("out.txt").read_text().split() == [str(50 - at + 100 * at) for at in range(1, 51)]
