"""What the table filters promise besides their values: refusals, schemas, the sharing of work, and records."""

import collections
import decimal
import itertools
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from snippets import run_page
from table_jobs import TINY_BUDGET, as_table, in_batches, run, topology_of

import hws
from hws import batches
from hws.batches import arrow_values
from hws.filters import Join
from hws.scheduler.plan.file_scan import scan_files
from hws.testing import run_filter, run_topology
from hws.topology.load import make_graph

SALES = pa.table({"shop": [1, 2, 1, None], "unit price": [1.5, 2.0, 3.0, 4.0], "order": [*"abcd"], 'a"b': range(4)})


@pytest.fixture(autouse=True)
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(SALES, "sales.parquet")


def chain(*steps, read="sales.parquet", write="out.parquet"):
    topology, names = hws.Topology("chain"), [f"step{number}" for number in range(len(steps))]
    for name, (use, params) in zip(names, steps, strict=True):
        topology.filter(name, f"hws.filters:{use}", instances="all", params=params)
    topology.read(read, names[0])
    for source, target in itertools.pairwise(names):
        topology.stream(source, target)
    topology.write(names[-1], write)
    return topology


def output_of(topology, ranks=2):
    run_topology(topology, ranks=ranks)
    return pq.read_table("out.parquet")


def rows_in(got):
    return [row for item in got for row in (batches.rows(item) if batches.is_table(item) else [item])]


def test_the_manual(job):
    assert run_page(job, "docs/reference/tables.md") == 3


@pytest.mark.parametrize(
    ("use", "params", "message"),
    [
        ("Select", {"columns": ["shopp"]}, 'no column "shopp"; did you mean "shop"'),
        ("Select", {"where": "price > 0"}, "in 'price > 0': .*price.*the columns are shop, unit price"),
        ("Select", {"where": "shop >"}, "no SQL expression"),
        ("Select", {"where": "true; select 1"}, "more than one SQL expression"),
        ("Select", {"columns": {"n": "1 from range(3)"}}, "more than one SQL expression"),
        ("Select", {"columns": {"n": "sum(shop)"}}, "depends on other rows"),
        ("Select", {"where": "row_number() over () > 1"}, "depends on other rows.*compute it as a column"),
        ("Select", {"columns": {"n": "1 + lag(town) over ()"}}, "in '1 . lag.town. over ..': .*town"),
        ("Select", {"columns": {"n": "sum(sum(shop)) over ()"}}, "an aggregate outside a window"),
        ("Select", {"columns": ["shop", "shop"]}, 'two columns would be called "shop"'),
        ("GroupBy", {"key": "town", "aggregates": {"n": "count(*)"}}, 'no column "town"'),
        ("GroupBy", {"key": "shop", "aggregates": {"n": 'sum("order")'}}, "in 'sum"),
        ("GroupBy", {"key": "shop", "aggregates": {"n": "unit_price"}}, "unit_price"),
        ("GroupBy", {"key": "shop", "aggregates": {"shop": "count(*)"}}, 'two columns would be called "shop"'),
        ("GroupBy", {"key": "order", "aggregates": {"n": "shop"}}, "many values in a group"),
        ("GroupBy", {"aggregates": {"n": "sum(sum(shop)) over ()"}}, "depends on other groups"),
        ("GroupBy", {"aggregates": ["count(*)"]}, "aggregates is a table"),
        ("Sort", {"key": "shop prize"}, "neither a column's name nor"),
        ("Sort", {"key": '"order" collate nocase'}, "use lower"),
        ("Sort", {"key": "town"}, 'no column "town"'),
        ("Sort", {"key": "shop", "descending": [True, False]}, "one of those for each key"),
        ("Sort", {"key": "shop", "limit": -1}, "limit is a number of rows"),
        ("Distinct", {"key": ["shop", "town"]}, 'no column "town"'),
    ],
)
def test_a_mistake_is_refused_before_any_work(use, params, message):
    with pytest.raises(hws.TopologyError, match=f"filters.step1.*{message}"):
        run_topology(chain(("Select", {}), (use, params)))


def test_odd_names_need_no_quotes():
    select = {"columns": {"*": "*", "it's": '"unit price" * "a""b"'}, "where": "\"order\" <> 'c'"}
    group = {"key": ["order", 'a"b'], "aggregates": {'x "y"': 'sum("it\'s")'}}
    got = output_of(chain(("Select", select), ("GroupBy", group), ("Sort", {"key": 'x "y"', "descending": True})))
    assert got.to_pydict() == {"order": ["d", "b", "a"], 'a"b': [3, 1, 0], 'x "y"': [12.0, 2.0, 0.0]}


@pytest.mark.parametrize("where", ["false", None])
def test_an_empty_result_keeps_its_schema(where):
    pq.write_table(SALES if where else SALES[:0], "sales.parquet")
    group = {"key": "order", "aggregates": {"n": "count(*)", "middle": "median(shop)"}}
    got = output_of(chain(("Select", {"where": where}), ("GroupBy", group), ("Distinct", {}), ("Sort", {"key": "n"})))
    assert (len(got), got.schema) == (0, pa.schema({"order": pa.string(), "n": pa.int64(), "middle": pa.float64()}))


@pytest.mark.parametrize("rows", [[], SALES[:0]])
def test_no_rows_are_still_one_group(rows):
    topology = topology_of("GroupBy", {"aggregates": {"n": "count(*)", "total": "sum(shop)"}}, {"in": rows})
    assert rows_in(run(topology, 3)) == [{"n": 0, "total": None}]


def test_only_the_columns_that_are_used_are_read():
    topology = chain(("Select", {"where": "shop > 0"}), ("Sort", {"key": "shop"}), ("Select", {"columns": ["order"]}))
    options = scan_files(make_graph(topology.document, {}, "job.py"), [0]).reader_options
    assert list(options.values()) == [{"used_columns": ["shop", "order"]}]
    got = output_of(topology)
    assert got.schema.names == ["order"] and got["order"][-1].as_py() == "b"


def test_zones_and_nanoseconds_are_kept():
    kinds = {"at": pa.timestamp("ns", "Asia/Tokyo"), "took": pa.duration("ns")}
    table = pa.table({name: pa.array([3, 1, 2, 1], kind) for name, kind in kinds.items()})
    pq.write_table(table, "sales.parquet")
    group = {"key": ["at", "took"], "aggregates": {"n": "count(*)"}}
    got = output_of(
        chain(("Distinct", {}), ("GroupBy", group), ("Sort", {"key": "took"}), ("Select", {"where": "n = 1"}))
    )
    assert got.select(["at", "took"]) == table.take([1, 2, 0])


@pytest.mark.parametrize("keys", [np.arange(6000), np.zeros(6000, int), np.arange(6000) % 10 // 9])
def test_a_sort_is_spread_whatever_its_keys(keys):
    pq.write_table(pa.table({"key": keys}), "sales.parquet", row_group_size=500)
    run_topology(chain(("Sort", {"key": "key"}), write="part{instance}.parquet"), ranks=4)
    parts = [pq.read_table(f"part{number}.parquet")["key"].to_pylist() for number in range(4)]
    assert [key for part in parts for key in part] == sorted(keys)
    assert max(map(len, parts)) < 2000


def test_one_file_is_in_order_after_a_sort_and_a_select():
    pq.write_table(pa.table({"key": np.random.default_rng(0).permutation(5000)}), "sales.parquet", row_group_size=500)
    got = output_of(chain(("Sort", {"key": "key"}), ("Select", {"columns": {"next": "key + 1"}})), ranks=3)
    assert got["next"].to_pylist() == list(range(1, 5001))


@pytest.mark.parametrize(
    ("use", "params"),
    [
        ("GroupBy", {"key": "key", "aggregates": {"mean": "avg(n)", "kinds": "count(distinct n)"}}),
        ("Distinct", {}),
        ("SumByKey", {"key": "key", "value": "n"}),
    ],
)
def test_a_hot_key_does_not_travel(use, params, monkeypatch):
    cls, received = getattr(hws.filters, use), []
    process_batch = cls.process_batch
    monkeypatch.setattr(cls, "process_batch", lambda *it: (received.append(len(it[2])), process_batch(*it)))
    table = pa.table({"key": ["hot"] * 3000, "n": np.arange(3000) % 2})
    assert rows_in(run(topology_of(use, params, {"in": table}), 3))
    assert 0 < sum(received) <= 6


def test_a_small_side_is_read_by_all_so_that_a_hot_key_is_spread():
    pq.write_table(pa.table({"shop": [1] * 6000, "n": range(6000)}), "sales.parquet", row_group_size=500)
    pq.write_table(pa.table({"shop": [1, 2], "town": ["Lund", "Bath"]}), "shops.parquet")
    topology = hws.Topology("hot")
    topology.filter("join", Join, instances="all", params={"key": "shop", "how": "left", "merge": True})
    topology.read("sales.parquet", "join.left")
    topology.read("shops.parquet", "join.right")
    topology.write("join", "part{instance}.parquet")
    run_topology(topology, ranks=3)
    assert [pq.read_table(f"part{number}.parquet")["town"].to_pylist() for number in range(3)] == [["Lund"] * 2000] * 3


def test_groups_and_pairs_larger_than_the_budget(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("SLURM_TMPDIR", str(scratch))
    table = pa.table({"key": np.zeros(20_001, int), "n": np.arange(20_001)})
    for text, value in ("median(n)", 10_000), ("count(distinct n)", 20_001):
        topology = topology_of("GroupBy", {"key": "key", "aggregates": {"x": text}}, {"in": in_batches(table, 2000)})
        assert rows_in(run(topology, 2, TINY_BUDGET)) == [{"key": 0, "x": value}]
    sides = {"left": in_batches(table[:1500], 500), "right": in_batches(table[:1200], 500)}
    pairs = as_table(run(topology_of("Join", {"key": "key", "merge": True}, sides), 1, TINY_BUDGET))
    assert (np.sort(pairs["n"].to_numpy() * 1200 + pairs["n_right"].to_numpy()) == np.arange(1500 * 1200)).all()
    assert not os.listdir(scratch)


def test_a_key_may_be_null_in_every_row():
    rows = [{"key": None, "n": 1}] * 3
    assert rows_in(run(topology_of("Sort", {"key": "key"}, {"in": rows}), 2)) == rows
    assert rows_in(run(topology_of("Distinct", {"key": "key"}, {"in": rows}), 2)) == rows[:1]


def test_records_arrays_and_batches_mix():
    array = np.array([("a", 1), ("b", 2)], [("key", "U1"), ("n", "i2")])
    items = [{"key": "a", "n": None}, array, {"key": "b"}, pa.record_batch({"n": [0.5], "key": ["a"]}), {"n": 4}]
    group = topology_of("GroupBy", {"key": "key", "aggregates": {"total": "sum(n)"}}, {"in": items})
    assert {row["key"]: row["total"] for row in rows_in(run(group, 2))} == {"a": 1.5, "b": 2, None: 4}
    order = topology_of("Sort", {"key": ["n", "key"]}, {"in": items})
    assert [row["n"] for row in rows_in(run(order, 2))] == [0.5, 1, 2, 4, None, None]
    assert run_filter("hws.filters:Sort", [(2, "b"), (1, "a")], {"key": 0})[0] == {"column0": 1, "column1": "a"}


@pytest.mark.parametrize(
    ("use", "params"),
    [
        ("Select", {"where": "n > 1"}),
        ("GroupBy", {"key": "key", "aggregates": {"x": "median(n)"}}),
        ("Sort", {"key": "key"}),
        ("Distinct", {}),
        ("SumByKey", {"key": "key", "value": "n"}),
        ("Join", {"key": "key", "how": "outer", "merge": True}),
        ("TopK", {"k": 2, "key": "n"}),
    ],
)
def test_rows_stay_in_columns(use, params, monkeypatch):
    converted = []
    for name in ("rows", "values"):
        convert = getattr(arrow_values, name)
        monkeypatch.setattr(arrow_values, name, lambda it, convert=convert: converted.append(len(it)) or convert(it))
    table = in_batches(pa.table({"key": [f"k{n}" for n in range(2000)], "n": np.arange(2000) % 3}), 500)
    assert run(topology_of(use, params, dict.fromkeys(["left", "right"] if use == "Join" else ["in"], table)), 2)
    assert sum(converted) < 20


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("seed", range(3))
def test_a_join_of_batches_and_records_is_that_of_the_records(how, seed):
    rng, mixed, plain = np.random.default_rng(seed), {}, {}
    for side, count in zip(("left", "right"), rng.permutation([3, 12]), strict=True):
        parts = [
            pa.record_batch({"key": [*rng.integers(0, 30, 4).tolist(), None], side: range(5)}) for _ in range(count)
        ]
        plain[side] = rows_in(parts)
        mixed[side] = [*parts[:-2], *rows_in(parts[-2:-1]), parts[-1]] if count > 3 else parts
    got, expected = (run(topology_of("Join", {"key": "key", "how": how}, it), 2, seed=seed) for it in (mixed, plain))
    assert collections.Counter(map(repr, got)) == collections.Counter(map(repr, expected))


def test_a_join_of_arrays_gives_their_rows():
    left = np.array([(1, [1, 2]), (2, [3, 4])], [("key", ">i2"), ("xy", "f4", 2)])
    ((key, one, other),) = run(topology_of("Join", {}, {"left": [left], "right": [np.array([[2.0, 7.0], [2.5, 8.0]])]}))
    assert (key, one.dtype, one["xy"].tolist(), other.tolist()) == (2, left.dtype, [3, 4], [2, 7])


def test_a_subclass_of_join_sees_each_row():
    class Shifted(Join):
        def process(self, port, record):
            super().process(port, {"k": record["k"] + (port == "left")})

    sides = {side: [hws.Batch(pa.record_batch({"k": [1, 2]}))] for side in ("left", "right")}
    assert run_filter(Shifted, sides, {"key": "k", "merge": True}) == [{"k": 2}]


def test_integers_join_floats_exactly():
    sides = {"left": pa.table({"k": [2**53, 2**53 + 1, 1]}), "right": pa.table({"k": [2.0**53, 1.5]})}
    assert rows_in(run(topology_of("Join", {"key": "k", "merge": True}, sides))) == [{"k": 2**53}]


def test_an_outer_join_merges_records():
    sides = {"left": [{"k": 1, "a": "x"}, {"k": 2, "a": "y"}], "right": [{"k": 2, "a": 7}, {"k": 3, "a": 8}]}
    got = rows_in(run(topology_of("Join", {"key": "k", "how": "outer", "merge": True}, sides), 5))
    assert sorted(tuple(row.values()) for row in got) == [(1, "x", None), (2, "y", 7), (3, None, 8)]


def test_sums_of_batches_are_exact_and_keep_their_shapes():
    big = pa.record_batch({"key": [*"aab"], "n": [2**63 - 1, 2**63 - 1, 1]})
    named = run(topology_of("SumByKey", {"key": "key", "value": "n"}, {"in": [big, big]}), 2)
    assert sorted(tuple(row.values()) for row in rows_in(named)) == [("a", 2**65 - 4), ("b", 2)]
    cents = pa.record_batch({"key": [1, 1], "n": [decimal.Decimal("0.10")] * 2})
    pairs = run(topology_of("SumByKey", {}, {"in": [cents, (1.0, 1), np.array([[1, 2], [5, 6]])]}), 2)
    assert sorted(pairs) == [(1, decimal.Decimal("3.20")), (5, 6)]
    assert run(topology_of("SumByKey", {"key": [0], "value": 1}, {"in": [cents]})) == [((1,), decimal.Decimal("0.20"))]


@pytest.mark.parametrize("key", ["n", "word", ["x", "word"], ["n", "x"]])
@pytest.mark.parametrize("smallest", [True, False])
def test_the_top_of_batches_is_that_of_their_records(key, smallest):
    rng = np.random.default_rng(0)
    columns = {
        "word": rng.choice([*"abc"], 3000),
        "n": rng.integers(0, 4, 3000),
        "x": rng.choice([0.5, np.nan, 2], 3000),
    }
    parts, params = in_batches(pa.table(columns), 1000), {"k": 400, "key": key, "smallest": smallest}
    got = run_filter("hws.filters:TopK", list(map(hws.Batch, parts)), params)
    assert repr(got) == repr(run_filter("hws.filters:TopK", rows_in(parts), params))


def test_a_cycle_waits_for_the_rows_that_a_select_has_gathered():
    topology = hws.Topology("halving")
    topology.filter("half", "hws.filters:Select", params={"columns": {"n": "n // 2"}, "where": "n > 1"})
    topology.stream("half", "half")
    assert run_topology(topology, inputs={"half": [{"n": 8}]}, outputs=["half"]).outputs["half"] == [
        {"n": n} for n in (4, 2, 1)
    ]
