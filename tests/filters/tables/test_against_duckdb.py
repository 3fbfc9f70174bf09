"""Each table filter gives what DuckDB does, over random schemas, rank counts, budgets and resumes."""

import io
import math
import os
import pickle

import pyarrow as pa
import pytest
from table_jobs import (
    FLAT_KINDS,
    SEEDS,
    as_table,
    assert_same,
    in_duckdb,
    random_column,
    random_table,
    run_somehow,
    seeded,
    topology_of,
)

from hws import batches
from hws.filters.tables import groups, hash_totals, reductions
from hws.objects import stored_names

pytestmark = pytest.mark.parametrize("seed", range(SEEDS))

MERGEABLE = [
    *("count(*)", "count(c)", "sum(i)", "sum(f)", "sum(d)", "avg(i)", "avg(d)", "min(f)", "max(i)", "min(c)", "max(d)"),
    *("sum(f * 2) / count(*)", "sum(d) filter (where i > 0)", "count(*) filter (where f > 5)", "bool_or(f > 12)"),
    *("count(distinct c)", "sum(distinct d)", "sum(i) // 7", "coalesce(max(f), 0) - min(f)"),
    *("stddev_pop(f)", "var_samp(d) filter (where i > 0)", "round(corr(f, d), 9)", "round(covar_samp(f, row), 6)"),
    *("arg_max(c, row)", "arg_min(d, row, 2)", "min(d, 3)", "count_if(f > 5)", "round(regr_slope(f, d), 9)"),
]
WHOLE = ["median(f)", "quantile_disc(d, 0.9)", "mad(f)", "list(row order by row desc)[:3]", "entropy(i)"]


@pytest.fixture(autouse=True)
def quick_checkpoints_of_lasting_names(monkeypatch):
    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("hws.") or f"{module}:{name}" in stored_names.by_address()
            return super().find_class(module, name)

    def loads(data, buffers=()):
        return Unpickler(io.BytesIO(data), buffers=buffers).load()

    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(stored_names, "loads", loads)


def test_select(seed, tmp_path):
    table = random_table(rng := seeded(seed, "select"))
    columns = {"a": "a", "same": "a is not distinct from a", "paid": "d * f", "c": "c", "twice": "unnest([row, -row])"}
    columns = dict(rng.sample(list(columns.items()), 3))
    where = rng.choice(["f > 6", "b is null or i < 0 -- a comment", "false", None])
    got = run_somehow(topology_of("Select", {"columns": columns, "where": where}, {"in": table}), seed, tmp_path)
    items = ", ".join(f"{text} as {name}" for name, text in columns.items())
    assert_same(as_table(got), in_duckdb(f"select {items} from t where {where or 'true'}", t=table))


def check_group_by(rng, choices, seed, folder, key=None):
    table = random_table(rng)
    key = key or rng.choice([{"a": "a"}, {"a": "a", "b": "b"}, {"odd": "row % 2", "b": "b"}, {"row": "row"}, {}])
    aggregates = {f"x{number}": text for number, text in enumerate(choices)}
    got = run_somehow(topology_of("GroupBy", {"key": key, "aggregates": aggregates}, {"in": table}), seed, folder)
    items = ", ".join(f"{text} as {name}" for name, text in (key | aggregates).items())
    grouping = ", ".join(key.values()) or "()"
    assert_same(as_table(got), in_duckdb(f"select {items} from t group by {grouping}", t=table))


def test_aggregates_that_can_be_merged(seed, tmp_path):
    rng = seeded(seed, "merged")
    check_group_by(rng, rng.sample(MERGEABLE, 6), seed, tmp_path)


def test_aggregates_of_whole_groups(seed, tmp_path):
    rng = seeded(seed, "whole")
    check_group_by(rng, [*rng.sample(MERGEABLE, 2), *rng.sample(WHOLE, 2)], seed, tmp_path)


def test_totals_in_hash_tables(seed, tmp_path, monkeypatch):
    for name in ("_KERNEL_ROWS", "_KERNEL_KEYS", "_KERNEL_MEMORY"):
        monkeypatch.setattr(reductions, name, 0)
    monkeypatch.setattr(reductions, "SAMPLED_ROWS", 16)
    monkeypatch.setattr(groups, "_POOR_RATIO", math.inf)
    monkeypatch.setattr(groups, "_LEAST_BYTES", 1000)
    monkeypatch.setattr(groups, "_COLUMN_BYTES", 0)
    monkeypatch.setattr(hash_totals, "_BUCKETS", 3)
    monkeypatch.setattr(hash_totals, "_BUCKET_WORDS", 100)
    rng = seeded(seed, "counts")
    key = [{"some": "row * 7919 % 300"}, {"i": "i", "text": "repeat('é', nullif(row // 150, 7))"}][seed % 2]
    totals = ["count(*)", "count(c)", "sum(i)", "avg(f)", "min(f)", "max(f)", "min(i)", "max(row)"]
    check_group_by(rng, rng.sample(totals, 4), seed, tmp_path, key=key)


def test_sort(seed, tmp_path):
    table = random_table(rng := seeded(seed, "sort"))
    key = [*rng.sample(["a", "b", "c", "f", "i % 5"], rng.randint(1, 3)), "row"]
    descending, limit = [rng.random() < 0.5 for _ in key], rng.choice([None, None, None, 0, 170])
    params = {"key": key, "descending": descending, "limit": limit}
    got = run_somehow(topology_of("Sort", params, {"in": table}), seed, tmp_path)
    order = ", ".join(f"{text} {'desc' if down else 'asc'}" for text, down in zip(key, descending, strict=True))
    expected = in_duckdb(f"from t order by {order}", t=table)[:limit]
    assert_same(as_table(got), expected, in_order=True)


def test_distinct(seed, tmp_path):
    table = random_table(rng := seeded(seed, "distinct"))
    key = rng.choice([None, "a", ["a", "b"]])
    table = table if key else table.select(["a", "b"])
    got = as_table(run_somehow(topology_of("Distinct", {"key": key}, {"in": table}), seed, tmp_path))
    names = [key] if key == "a" else ["a", "b"]
    assert_same(got.select(names), in_duckdb(f"select distinct {', '.join(names)} from t", t=table))
    if key:
        assert_same(got, in_duckdb("from t", t=table.take(got["row"])))


@pytest.mark.parametrize("merge", [True, False])
def test_join(merge, seed, tmp_path):
    rng = seeded(seed, f"join {merge}")
    how, key = ("outer", "inner", "left", "right")[(seed + merge) % 4], rng.choice([["k"], ["k"], ["k", "j"]])
    kinds = {name: rng.choice([pa.int8(), *FLAT_KINDS]) for name in key}
    sides = {}
    for side, rows in zip(("left", "right"), rng.sample([60, 300, 500], 2), strict=True):
        table = random_table(rng, rows).select(["c", "row"])
        for name, kind in kinds.items():
            table = table.append_column(name, random_column(rng, kind, rows, rng.choice([12, 150])))
        sides[side] = table
    got = run_somehow(topology_of("Join", {"key": key, "how": how, "merge": merge}, sides), seed, tmp_path)
    # Unlike in DuckDB, NaN matches nothing.
    equal = " and ".join(f"l.{name} = r.{name} and l.{name}::varchar not like '%nan'" for name in key)
    joined = f"from l {'full' if how == 'outer' else how} join r on {equal}"
    if merge:
        merged = ", ".join(f"coalesce(l.{name}, r.{name}) as {name}" for name in key)
        query = f"select l.c, l.row, {merged}, r.c as c_right, r.row as row_right {joined}"
        assert_same(as_table(got), in_duckdb(query, l=sides["left"], r=sides["right"]))
        return
    left, right = ([*batches.rows(table), None] for table in sides.values())
    query = f"select coalesce(l.row, -1) as l, coalesce(r.row, -1) as r {joined}"
    pairs = in_duckdb(query, l=sides["left"], r=sides["right"]).to_pylist()
    assert sorted(repr(it[1:]) for it in got) == sorted(repr((left[it["l"]], right[it["r"]])) for it in pairs)


def test_sum_by_key(seed, tmp_path):
    table = random_table(rng := seeded(seed, "sum"))
    table = table.set_column(0, "a", random_column(rng, rng.choice(FLAT_KINDS), len(table), 30))
    key, value = rng.choice(["a", ["a", "f"]]), rng.choice(["row", "d"])
    got = run_somehow(topology_of("SumByKey", {"key": key, "value": value}, {"in": table}), seed, tmp_path)
    rows = [row for item in got for row in (batches.rows(item) if batches.is_table(item) else [item])]
    total = f"sum({value}){'::bigint' if value == 'row' else ''} as {value}"
    expected = in_duckdb(f"select {'a' if key == 'a' else 'a, f'}, {total} from t group by all", t=table)
    assert_same(as_table(got) if batches.is_table(got[0]) else pa.Table.from_pylist(rows, expected.schema), expected)


def test_nan_is_above_all_numbers_in_a_condition(seed, tmp_path):
    table = pa.table({"v": [float("nan"), 1.0, 0.0, None], "row": range(4)})
    for where in ("v > 0.1", "v > 0.1 and row % 5 < 4"):
        got = run_somehow(topology_of("Select", {"columns": "row", "where": where}, {"in": table}), seed, tmp_path)
        assert sorted(as_table(got)["row"].to_pylist()) == [0, 1]


def test_a_join_on_sparse_integers(seed, tmp_path):
    rng = seeded(seed, "sparse")
    keys = [None, 0, -(2**63), 2**63 - 1, *(rng.randrange(-(2**62), 2**62) for _ in range(rng.choice([2, 500])))]
    left, right = (
        pa.table({"k": pa.array(rng.choices(keys, k=rows), pa.int64()), name: range(rows)})
        for name, rows in (("l", 900), ("r", rng.choice([1, 150])))
    )
    how = rng.choice(["inner", "left", "right", "outer"])
    job = topology_of("Join", {"key": "k", "how": how, "merge": True}, {"left": left, "right": right})
    expected = in_duckdb(f"from a {'full' if how == 'outer' else how} join b using (k)", a=left, b=right)
    assert_same(as_table(run_somehow(job, seed, tmp_path)), expected)
