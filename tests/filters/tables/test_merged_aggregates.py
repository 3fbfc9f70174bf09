"""Aggregates whose partial totals merge: few rows travel, and the answer is that of all rows at once."""

import numpy as np
import pyarrow as pa
import pytest
from table_jobs import as_table, assert_same, in_duckdb, run, topology_of

import hws
from hws.filters.tables import sql
from hws.filters.tables.groups import Shrinker
from hws.filters.tables.reductions import Aggregation, is_partial
from hws.testing import run_topology

NUMBERS = range(900)
#: The group 0 has one row, 1 has only nulls, and 2 is constant.
ROWS = pa.table(
    {
        "k": [min(n, 1 + n % 4) for n in NUMBERS],
        "x": [None if n and n % 4 == 0 else 0.1 if n % 4 == 1 else 1e6 + n * n % 17 for n in NUMBERS],
        "y": [None if n % 11 == 5 else n * 7 % 13 for n in NUMBERS],
    }
)
STATISTICS = [
    *(f"{name}(x)" for name in ("var_samp", "var_pop", "stddev", "stddev_pop")),
    *(f"round({name}(y, x), 7)" for name in ("covar_pop", "covar_samp", "corr", "regr_slope", "regr_r2")),
    *("round(regr_intercept(x, y), 3)", "max(y, 2)", "count_if(y > 3)", "round(fsum(x))"),
]


def grouped(texts, ranks):
    aggregates = {f"a{number}": text for number, text in enumerate(texts)}
    return as_table(run(topology_of("GroupBy", {"key": "k", "aggregates": aggregates}, {"in": ROWS}), ranks))


@pytest.mark.parametrize("ranks", [1, 3])
def test_statistics_keep_their_digits_and_their_edge_cases(ranks):
    items = ", ".join(f"{text} as a{number}" for number, text in enumerate(STATISTICS))
    assert_same(grouped(STATISTICS, ranks), in_duckdb(f"select k, {items} from t group by k", t=ROWS))


@pytest.mark.parametrize(("ranks", "whole"), [(1, []), (3, []), (3, ["mode(y // 7)"])])
def test_ties_go_by_value_whether_or_not_the_rows_travel(ranks, whole):
    got = grouped(["arg_max(y, k)", "arg_min(y, k)", "any_value(y)", *whole], ranks).sort_by("k").to_pylist()[1]
    assert (got["a0"], got["a1"], got["a2"]) == (12, 0, 0)


def test_only_totals_travel(tmp_path):
    job = hws.Topology()
    aggregates = {f"a{at}": text for at, text in enumerate([*STATISTICS, "arg_max(x, y)", "first(x)", "last(y)"])}
    job.items(ROWS).group_by("k", **aggregates).write(tmp_path / "out.arrow")
    streams = run_topology(job, ranks=3).counters["streams"]
    assert streams["read -> group_by.in"]["records"] <= 3 * 5


def test_a_key_may_be_any_position():
    pairs = [("a", n % 3) for n in range(20)]
    got = run(topology_of("GroupBy", {"key": 1, "aggregates": {"n": "count(*)"}}, {"in": pairs}), 2)
    assert sorted(as_table(got)["n"].to_pylist()) == [6, 7, 7]


def test_rows_that_a_join_has_split_by_the_key_stay_on_their_rank(tmp_path):
    job, rows = hws.Topology(), pa.table({"k": range(3000), "v": range(3000)})
    joined = job.items(rows).join(job.items(rows.take(list(range(2999, -1, -1)))), on="k", how="left")
    joined.group_by("k", middle="median(v)").write(tmp_path / "out.arrow")
    counts = run_topology(job, ranks=4).counters["streams"]["join.out -> group_by.in"]
    assert not counts["transports"].get("shm")


@pytest.mark.parametrize("keys", [50_000, 400_000])
def test_rows_shrink_if_keys_repeat_however_far_apart(keys):
    shrinker = Shrinker(Aggregation("k", [None], {"total": "sum(k)"}), None)
    (sent,) = [*shrinker.add(pa.table({"k": np.arange(400_000) % keys})), *shrinker.flush()]
    assert (len(sent), is_partial(sent.schema)) == (keys, keys < 400_000)


def test_distinct_rows_of_many_columns_never_enter_a_wide_query(monkeypatch):
    values = [[n % 7 or None for n in range(60)], [f"w{n % 3}" for n in range(60)], [np.nan, -0.0, 0.0] * 20]
    table = pa.table({f"c{at}": values[at % 3] for at in range(90)})
    run_query = sql.run
    monkeypatch.setattr(sql, "run", lambda query, rows: run_query(query, rows.select(rows.schema.names[:9])))
    got = as_table(run(topology_of("Distinct", {}, {"in": table}), 2))
    assert_same(got, table[:21])
