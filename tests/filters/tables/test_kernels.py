"""The sort and the hash tables that stand in for DuckDB, on the values where they could differ from it."""

import math

import pyarrow as pa
import pytest
from table_jobs import KINDS, SEEDS, assert_same, in_duckdb, random_column, seeded

from hws.filters.tables import columns, ordering
from hws.filters.tables.hash_totals import HashTotals
from hws.filters.tables.keys import PARTIAL

EDGES = {
    pa.float64(): [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 0.1, 0.1 + 2**-56, -0.1, 5e-324, None],
    pa.int64(): [-(2**63), 2**63 - 1, -1, 0, 1, 2, None],
    pa.uint64(): [0, 1, 2**63, 2**64 - 1],
    pa.int8(): [-128, 127, 0],
    pa.string(): ["", "\0", "a", "a\0", "abcdefg", "abcdefgh", "abcdefghi", "abcdefghj", "é" * 9, None],
}


def edges(rng, kind, rows=300):
    return pa.chunked_array([pa.array(rng.choices(EDGES[kind], k=rows // 2 + 3), kind)[3:] for _ in range(2)])


@pytest.mark.parametrize("seed", range(5 * SEEDS))
def test_rows_sort_as_in_duckdb_and_ties_keep_their_order(seed):
    rng = seeded(seed, "ordering")
    found = [edges(rng, rng.choice(list(EDGES))) for _ in range(rng.randint(1, 3))]
    if seed % 2:
        found[rng.randrange(len(found))] = random_column(rng, rng.choice(list(KINDS)), 300, 9)
    table = columns.as_table(pa.table({f"k{at}": column for at, column in enumerate(found)}))
    descending = [rng.random() < 0.5 for _ in found]
    order = ", ".join(f"k{at} {'desc' if it else 'asc'}" for at, it in enumerate(descending))
    expected = in_duckdb(f"select row from t order by {order}, row", t=table.append_column("row", [range(300)]))
    assert ordering.sorting_order(table.columns, descending).tolist() == expected["row"].to_pylist()


@pytest.mark.parametrize("key", [[pa.string()], [pa.int64(), pa.string(), pa.uint64()], [pa.int8(), pa.int64()]])
def test_hash_totals_are_duckdbs(key):
    rng, names = seeded(0, "totals"), [f"k{at}" for at in range(len(key))]
    kinds = dict(zip(names, key, strict=True)) | {"f": pa.float64(), "i": pa.int64(), "n": pa.int8()}
    table = pa.table({name: edges(rng, kind) for name, kind in kinds.items()})
    totals = [("count", None), ("count", "f"), ("sum", "n"), *((it, name) for it in ("min", "max") for name in "fi")]
    kept = HashTotals(table, names, totals, len(table))
    assert kept.add(table[:100]) and kept.add(table[100:])
    items = ", ".join(f"{function}({name or '*'})" for function, name in totals).replace("sum(n)", "sum(n)::bigint")
    expected = in_duckdb(f"select {', '.join(names)}, {items} from t group by all", t=table)
    assert_same(kept.finish()[0].drop_columns(PARTIAL).rename_columns(expected.schema.names), expected)


@pytest.mark.parametrize(
    "later", [{"k": ["a longer key"]}, {"n": pa.nulls(1, pa.int64())}, {"n": [2**62]}, {"n": [0.5]}]
)
def test_hash_totals_refuse_what_they_cannot_hold(later):
    first = {"k": ["a"], "n": [2**62]}
    kept = HashTotals(pa.table(first), ["k"], [("sum", "n")], 9)
    assert kept.add(pa.table(first)) and not kept.add(pa.table({"k": ["a"], "n": [1]} | later))
    assert kept.finish()[0].columns[1].to_pylist() == [2**62]


@pytest.mark.parametrize(("spreads_ties", "sizes"), [(False, [1, 92, 0, 1]), (True, [1, 31, 30, 32])])
def test_a_hot_key_is_shared_among_the_ranges_that_it_touches(spreads_ties, sizes):
    rows, bounds = pa.chunked_array([[9, *[5] * 91, 0, 3]]), pa.chunked_array([[1, 5, 5]])
    order, found = ordering.in_ranges([rows], [False], [bounds], spreads_ties)
    assert (rows.take(order).to_pylist(), found.tolist()) == (sorted(rows.to_pylist()), sizes)


def test_a_full_hash_table_sets_its_totals_aside():
    table = pa.table({"k": [n % 3000 for n in range(9000)]})
    kept = HashTotals(table, ["k"], [("count", None)], 10)
    assert kept.add(table)
    lots = kept.finish()
    assert len(lots) > 1
    merged = pa.concat_tables(lots).rename_columns(["k", "n", "mark"]).group_by("k").aggregate([("n", "sum")])
    assert merged["n_sum"].to_pylist() == [3] * 3000
