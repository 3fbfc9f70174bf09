"""Each kind of join against plain Python, and what travels for it."""

import collections
import decimal
import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from snippets import run_page
from table_jobs import SEEDS, TINY_BUDGET, in_batches, run, run_somehow, seeded, topology_of

import hws
from hws import batches
from hws.filters import join
from hws.filters.tables import base
from hws.filters.tables.join_exchange import Spread
from hws.scheduler.plan import joins
from hws.testing import run_filter, run_topology

SOME_SEEDS = range(SEEDS)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_in(got):
    return [row for item in got for row in (batches.rows(item) if batches.is_table(item) else [item])]


def counted(rows):
    return collections.Counter(tuple(row.values()) for row in rows)


def random_side(rng, name, count):
    """Most rows have the key 0."""
    keys, times = [0] * 12 + [None, *range(8)], [None, *range(rng.choice([5, 900]))]
    return [{"k": rng.choice(keys), name: rng.choice(times), f"{name}n": rng.randrange(99)} for _ in range(count)]


def test_the_manual(job):
    assert run_page(job, "docs/reference/joins.md") == 3


@pytest.mark.parametrize("seed", SOME_SEEDS)
def test_conditions(seed, tmp_path):
    rng = seeded(seed, "conditions")
    how, key = ("semi", "anti", "outer", "left", "inner", "right")[seed % 6], rng.choice(["k", "k", None])
    left, right = random_side(rng, "a", 150), random_side(rng, "b", 90)
    sides = {"left": pa.Table.from_pylist(left), "right": pa.Table.from_pylist(right)}
    got = run_somehow(topology_of("Join", {"key": key, "how": how, "where": "an > bn + 80"}, sides), seed, tmp_path)
    pairs = [
        (one, other)
        for one, other in itertools.product(left, right)
        if one["an"] > other["bn"] + 80 and (not key or (one["k"] == other["k"] and one["k"] is not None))
    ]
    lone_left, lone_right = (
        [row for row in side if not any(row is pair[at] for pair in pairs)] for at, side in enumerate((left, right))
    )
    if how in ("semi", "anti"):
        assert counted(rows_in(got)) == (counted(lone_left) if how == "anti" else counted(left) - counted(lone_left))
        return
    pairs += [(row, dict.fromkeys(right[0])) for row in lone_left if how in ("left", "outer")]
    shown = [(dict.fromkeys(left[0]) | {"k": key and row["k"]}, row) for row in lone_right if how in ("right", "outer")]
    expected = [(*one.values(), *[*other.values()][bool(key) :]) for one, other in pairs + shown]
    assert counted(rows_in(got)) == collections.Counter(expected)


@pytest.mark.parametrize("seed", range(SEEDS - 2))
def test_as_of(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_LEAST_WORKING_BYTES", 2500)
    rng, by = seeded(seed, "as of"), "k" if seed % 4 < 2 else None
    left, right = random_side(rng, "a", 60), random_side(rng, "b", 400)
    for row in [*left, *right] if seed % 4 == 1 else ():
        row["k"] = None if row["k"] is None else str(row["k"])
    sides = {"left": pa.Table.from_pylist(left), "right": pa.Table.from_pylist(right)}
    got = run_somehow(topology_of("AsOfJoin", {"on": "a", "right_on": "b", "by": by}, sides), seed, tmp_path)
    expected = []
    for row in left:
        known = [it for it in right if None not in (it["b"], row["a"]) and it["b"] <= row["a"]]
        known = [it for it in known if not by or (it["k"] == row["k"] and it["k"] is not None)]
        latest = max(known, key=lambda it: (it["b"], it["k"] is None, int(it["k"] or 0), it["bn"]), default=None)
        expected.append((*row.values(), *[*(latest or dict.fromkeys(right[0])).values()][bool(by) :]))
    assert counted(rows_in(got)) == collections.Counter(expected)


@pytest.mark.parametrize("how", ["inner", "outer", "semi", "anti"])
def test_records_spill(how, tmp_path, monkeypatch):
    """A batch comes first, so the tables that are held become records too."""
    most, count = [0], join.Join._count
    monkeypatch.setattr(join.Join, "_count", lambda it, row: (count(it, row), most.append(len(it.held["left"]))))
    monkeypatch.setattr("hws.filters.record_join._PARTS", 7)
    monkeypatch.setattr("hws.filters.record_join._WEIGHED_BYTES", 0)
    left, right = ([{"k": n, name: n} for n in keys] for name, keys in (("a", range(400)), ("b", range(200, 500, 2))))
    left[-1]["a"] = right[-1]["b"] = ...
    sides = {"left": [pa.RecordBatch.from_pylist(left[:250]), *left[250:]], "right": right}
    got = rows_in(run(topology_of("Join", {"key": "k", "how": how}, sides), 1, TINY_BUDGET, tmp_path / "saved"))
    both = set(range(200, 400, 2))
    if how in ("semi", "anti"):
        assert sorted(row["k"] for row in got) == [n for n in range(400) if (n in both) == (how == "semi")]
    else:
        expected = {n: (n < 400, n in range(200, 500, 2)) for n in (both if how == "inner" else range(500))}
        found = [(key, (one is not None, other is not None)) for key, one, other in got]
        assert sorted(found) == sorted(it for it in expected.items() if any(it[1]))
    assert most[1:] and max(most) < 50


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_rounds_settle_each_row_once(how, monkeypatch):
    monkeypatch.setattr(join, "_LEAST_WAIT_SECONDS", 1e-6)
    monkeypatch.setattr(join, "_BYTES_FOR_A_SECOND", 1e15)
    sides = {side: in_batches(pa.table({"k": np.arange(90) * 7 % n}), 10) for side, n in (("left", 50), ("right", 30))}
    got = rows_in(run(topology_of("Join", {"key": "k", "how": how}, sides)))
    assert sorted(row["k"] for row in got) == sorted(k for k in np.arange(90) * 7 % 50 if (k < 30) == (how == "semi"))


def test_any_records_are_filtered_and_crossed():
    sides = {"left": [(1, 1j), (2, 2j), (None, 3j)], "right": [(1,), (1,)]}
    assert run_filter("hws.filters:Join", sides, {"how": "semi"}) == [(1, 1j)]
    assert sorted(it[1].imag for it in run_filter("hws.filters:Join", sides, {"how": "anti"})) == [2, 3]
    sides = {"left": [{"a": ...}, {"a": 2}], "right": [{"a": "x"}]}
    got = run(topology_of("Join", {"how": "cross"}, sides), 3)
    assert counted(rows_in(got)) == {(..., "x"): 1, (2, "x"): 1}


def test_a_join_by_record_is_followed_by_agreed_types():
    job = hws.Topology("late types")
    odd = job.items([{"k": n, "x": n + 0.5 if n == 7 else n} for n in range(8)])
    marks = job.items([{"k": n, "mark": None if n < 8 else ...} for n in range(9)])
    odd.join(marks, on="k").select(kind="typeof(x)").write("out.csv")
    run_topology(job, ranks=3)
    assert set(Path("out.csv").read_text().split()) == {"kind", "DOUBLE"}


@pytest.mark.parametrize(
    ("join_them", "message"),
    [
        (lambda a, b: a.join(b), "needs a key"),
        (lambda a, b: a.join(b, "k", "cross"), "a cross join has no key"),
        (lambda a, b: a.join(b, "k", "semmi"), 'did you mean "semi"'),
        (lambda a, b: a.join(b, "k", where="t > u"), "in 't > u': .*the columns are k, t, .*t_right"),
        (lambda a, b: a.join(b, "k", where="sum(t) > 1"), "depends on other rows"),
        (lambda a, b: a.join(b, where="true) or (1"), "no SQL expression"),
        (lambda a, b: a.join(b, "k", "right", broadcast=True), "answer for the same records"),
        (lambda a, b: a.join_asof(b, "tt"), "tt"),
        (lambda a, b: a.join_asof(b, ["t", "k"]), "one column of times"),
        (lambda a, b: a.join_asof(b, "t", right_on="text"), "the times cannot be compared"),
    ],
)
def test_mistakes_are_refused_before_any_work(join_them, message):
    pq.write_table(pa.table({"k": [1], "t": [2], "text": ["x"]}), "in.parquet")
    job = hws.Topology("wrong")
    with pytest.raises(hws.TopologyError, match=f"test_joins.py:.*{message}"):
        join_them(job.read("in.parquet"), job.read("in.parquet")).write("out.csv")
        run_topology(job, ranks=2)


@pytest.mark.parametrize("is_known", [True, False])
def test_a_file_with_only_a_header_has_no_types_that_could_clash(is_known):
    Path("none.csv").write_text("k,t\n")
    pq.write_table(pa.table({"k": [1], "t": [2]}), "one.parquet")
    job = hws.Topology()
    one = job.read("one.parquet") if is_known else job.items([{"k": 1, "t": 2}])
    rows = one.join_asof(job.read("none.csv"), "t", "k").join(job.read("none.csv"), "k", "anti", where="t < t_right")
    rows.write("out.csv")
    run_topology(job)
    assert Path("out.csv").read_text().split() == ["k,t", "1,2"]


def test_times_of_different_types():
    left = pa.record_batch({"t": pa.array([decimal.Decimal("0.3"), decimal.Decimal("0.2")])})
    sides = {"left": [hws.Batch(left)], "right": [hws.Batch(pa.record_batch({"t": [0.3, float("nan")], "v": [1, 2]}))]}
    assert [row["v"] for row in run_filter("hws.filters:AsOfJoin", sides, {"on": "t"})] == [1, None]


class Traffic:
    """Two files of 8,000 rows on four ranks, and the rows that each instance of a job's joins gets."""

    def __init__(self, monkeypatch, left_keys):
        monkeypatch.setattr(joins, "_SMALL_BYTES", 0)
        for name, keys in ("left", left_keys), ("right", np.arange(8000)):
            table = pa.table({"k": keys, name[0]: np.arange(8000), "unused": np.arange(8000)})
            pq.write_table(table, f"{name}.parquet", row_group_size=500)
        self.job, self.got, take = hws.Topology("traffic"), collections.defaultdict(list), join.Join.process_batch
        self.left, self.right = self.job.read("left.parquet"), self.job.read("right.parquet")

        def noting(filter, port, batch):
            self.got[filter.name, port, filter.instance].append(batch)
            take(filter, port, batch)

        monkeypatch.setattr(join.Join, "process_batch", noting)

    def run(self, flow, **limits):
        flow.group_by(n="count(*)", total="sum(l + r)").write("out.parquet")
        self.counters = run_topology(self.job, ranks=4, limits=limits).counters
        return pq.read_table("out.parquet")["n"][0].as_py()

    def rows(self, port, name="join"):
        return [sum(map(len, self.got[name, port, instance])) for instance in range(4)]


@pytest.mark.parametrize(("small", "large"), [("left", "right"), ("right", "left")])
def test_a_side_that_a_later_condition_makes_small_is_copied(small, large, monkeypatch):
    traffic = Traffic(monkeypatch, np.arange(8000))
    assert traffic.run(traffic.left.join(traffic.right, "k").select("*", x="l").where(f"{small[0]} < 50")) == 50
    assert (traffic.rows(small), traffic.rows(large)) == ([50] * 4, [2000] * 4)
    assert not any("unused" in batch.schema.names for found in traffic.got.values() for batch in found)


def test_keys_that_can_never_be_equal_are_refused_behind_a_sieve(monkeypatch):
    traffic = Traffic(monkeypatch, np.arange(8000).astype(str))
    with pytest.raises(hws.JobError, match="the keys can never be equal"):
        traffic.run(traffic.left.where("l = 0").join(traffic.right, "k", "left"))


def test_rows_that_wait_for_the_choice_spill(monkeypatch):
    traffic, spilled, finish = Traffic(monkeypatch, np.arange(8000)), [], Spread.finish
    monkeypatch.setattr(Spread, "finish", lambda it: (spilled.append(it.store.spilled_bytes), finish(it)))
    assert traffic.run(traffic.left.join(traffic.right, "k"), memory_bytes=TINY_BUDGET) == 8000
    assert len(spilled) == 8 and all(spilled)


def test_rows_with_no_partner_in_a_small_kept_side_do_not_travel(monkeypatch):
    traffic = Traffic(monkeypatch, np.arange(8000) * 2)
    assert traffic.run(traffic.left.where("l % 100 = 0").join(traffic.right, "k", "left")) == 80
    assert sum(traffic.rows("left")) == 80 and 40 <= sum(traffic.rows("right")) < 1000


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_cross_join_of_which_no_column_is_used(ranks):
    pq.write_table(pa.table({"a": range(7)}), "in.parquet")
    job = hws.Topology("count")
    job.read("in.parquet").join(job.read("in.parquet").where("a > 1"), how="cross").group_by(n="count(*)").write(
        "n.csv"
    )
    job.read("in.parquet").join(job.read("in.parquet"), how="cross").group_by(n="sum(a)").write("sum.csv")
    run_topology(job, ranks=ranks)
    assert [Path(name).read_text().split() for name in ("n.csv", "sum.csv")] == [["n", "35"], ["n", "147"]]


@pytest.mark.parametrize("condition", ["r::tinyint >= 0", "text = 5"])
def test_a_condition_that_could_fail_stays_behind_the_join(condition, monkeypatch):
    traffic = Traffic(monkeypatch, np.arange(8000) % 100)
    right = traffic.right.select("*", text="if(r < 100, '5', 'five')")
    assert traffic.run(traffic.left.join(right, "k").where(condition)) == 8000


def test_a_hot_key_is_spread_where_no_side_is_small(monkeypatch):
    traffic = Traffic(monkeypatch, np.where(np.arange(8000) % 4, 7, np.arange(8000)))
    assert traffic.run(traffic.left.join(traffic.right, "k", "left")) == 8000
    assert max(traffic.rows("left")) < 2200 and sum(traffic.rows("right")) == 8003


def test_rows_that_are_split_by_the_key_stay(monkeypatch):
    traffic = Traffic(monkeypatch, np.arange(8000))
    totals = [flow.group_by("k", **{it: f"max({it})"}) for flow, it in ((traffic.left, "l"), (traffic.right, "r"))]
    assert traffic.run(totals[0].join(totals[1], "k")) == 8000
    sent = [counts for name, counts in traffic.counters["streams"].items() if name.startswith("join+spread")]
    assert sum(it["records"] for it in sent) == 16_000 and {way for it in sent for way in it["transports"]} == {"queue"}
