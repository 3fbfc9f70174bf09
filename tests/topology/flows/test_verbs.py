"""union, limit, sample, reduce, map_groups, value_counts and map_batches, against plain Python."""

import itertools
import math
import operator
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from random_flows import jobs

import hws
from hws.filters import regrouping
from hws.testing import run_filter, run_topology
from hws.topology.flows import parts

pytestmark = pytest.mark.usefixtures("simulated")

RANKS = [1, 3]
TIGHT = {"memory_bytes": 50_000, "frame_bytes": 512}
ROWS = [{"n": n, "k": n * n % 7 or None, "t": n * 37 % 11} for n in range(120)]


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(regrouping, "_LEAST_PART_BYTES", 1000)
    monkeypatch.setattr(parts, "_ITEMS_AT_ONCE", 7)


@pytest.fixture
def job():
    pq.write_table(pa.Table.from_pylist(ROWS), "rows.parquet", row_group_size=10)
    return hws.Topology()


def numbers_by_way(job, way):
    """0 to 119: in shares, dealt out to other instances, from files on demand, or from several flows."""
    if way == "files":
        for first in range(0, 120, 20):
            Path(f"{first:03}.part").write_text(" ".join(map(str, range(first, first + 20))))
        return job.files("*.part").flat_map(lambda path: map(int, path.read_text().split()))
    if way == "union":
        return job.items(range(50)).union(
            job.items([]), job.items(range(50, 60)).union(job.items(range(60, 120))).map(int)
        )
    return job.items(range(120)).map(int, instances=2).map(int) if way == "dealt" else job.items(range(120))


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("way", ["shares", "dealt", "files", "union"])
def test_the_order_of_the_input_counts(job, way, ranks):
    numbers, expected = numbers_by_way(job, way), list(range(120))
    assert numbers.limit(70).map(int).collect(ranks=ranks) == expected[:70]
    assert numbers.map(lambda n: [n]).reduce(operator.iadd).collect(ranks=ranks) == [expected]
    groups = numbers.map_groups(lambda group: [group], lambda n: n % 3).collect(ranks=ranks)
    assert sorted(groups) == [expected[first::3] for first in range(3)]
    sample = numbers.sample(0.5, seed=3).collect(ranks=ranks)
    assert sample == run_filter("hws.filters:SampleInOrder", expected, {"fraction": 0.5, "seed": 3}) == sorted(sample)


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("is_planned", [True, False])
def test_a_union_goes_by_the_names_of_columns(job, ranks, is_planned):
    rows = job.read("rows.parquet").where("n < 3")
    other = rows.select(note="'x'", n="n / 2")
    both = rows.select("n", "t").union(other if is_planned else other.map_batches(lambda batch: batch))
    expected = [{"n": it["n"], "t": it["t"], "note": None} for it in ROWS[:3]]
    expected += [{"n": n / 2, "t": None, "note": "x"} for n in range(3)]
    assert both.collect(ranks=ranks).to_pylist() == expected
    assert both.where("note is null").collect(ranks=ranks).to_pylist() == expected[:3]
    assert both.schema == both.collect(ranks=ranks).schema
    both.write("both.parquet").run(ranks=ranks)
    assert pq.read_table("both.parquet").to_pylist() == expected


@pytest.mark.parametrize("ranks", RANKS)
def test_a_side_with_no_rows_has_its_columns_in_their_place(job, ranks):
    rows = job.read("rows.parquet")
    late, early = rows.where("n < 0").select(z="'x'"), rows.select("n").map_batches(lambda batch: batch)
    for both, names in (late.union(early), ["z", "n"]), (early.sort("n").union(late), ["n", "z"]):
        assert both.collect(ranks=ranks).schema.names == both.sort("n").collect(ranks=ranks).schema.names == names
        both.write("both.parquet").run(ranks=ranks)
        assert pq.read_schema("both.parquet").names == names


def test_a_union_with_a_function_that_gave_nothing(job):
    nothing, rows = job.items([]).select("*"), job.read("rows.parquet")
    assert nothing.union(rows).where("n < 2").collect().to_pylist() == ROWS[:2]
    assert rows.union(nothing).collect().to_pylist() == ROWS


def test_a_union_with_a_file_that_has_only_a_header(job):
    Path("none.csv").write_text("n,note\n")
    both = job.read("none.csv").union(job.read("rows.parquet").where("n < 2").select("n"))
    assert both.collect().to_pylist() == [{"n": n, "note": None} for n in range(2)]
    job.read("none.csv").write("none.parquet").run()
    assert b"hws:blank" not in (pq.read_schema("none.parquet").metadata or ())


def test_a_union_of_text_and_numbers_is_refused(job):
    rows = job.read("rows.parquet")
    with pytest.raises(hws.TopologyError, match=r'test_verbs.py:\d+.*column "n" has values of type int64 and of type'):
        rows.union(rows.select(n="'x'")).collect()


def test_lines_keep_their_column_through_a_union_and_a_limit(job):
    Path("a.txt").write_text("a\nb\n")
    lines = job.read("a.txt").union(job.read("a.txt")).limit(3)
    assert lines.collect() == ["a", "b", "a"]
    assert lines.where("line = 'a'").count() == 2


class Endless(hws.Filter):
    endless = True

    def generate(self):
        return itertools.count()

    def finish(self):
        raise AssertionError("a filter that was stopped early is not finished")


@pytest.mark.parametrize("ranks", RANKS)
def test_a_limit_stops_what_leads_only_to_it(job, ranks):
    job.filter("endless", Endless)
    assert job.stream("endless").map(str, instances=1).head(3, ranks=ranks) == ["0", "1", "2"]
    other = hws.Topology()
    numbers = other.items(range(5000)).write("all.txt")
    numbers.limit(2).write("first.txt")
    run_topology(other, ranks=ranks)
    assert (len(Path("all.txt").read_text().split()), Path("first.txt").read_text()) == (5000, "0\n1\n")


@pytest.mark.parametrize("limits", [None, {"wide_instances": 2}])
def test_an_instance_stops_though_it_has_found_nothing(job, limits):
    found = job.items(range(10**12)).filter(lambda n: n < 3)
    assert found.head(3, ranks=3, limits=limits) == [0, 1, 2]


@pytest.mark.parametrize("count", [0, 5, 500])
def test_a_limit_keeps_the_schema(job, count):
    assert job.read("rows.parquet").select("*").head(count) == pq.read_table("rows.parquet")[:count]


@pytest.mark.parametrize("make", [lambda n: n % 5, lambda n: {"k": n % 50, "x": n % 3 / 7}, lambda n: Path(str(n))])
def test_a_sample_of_regrouped_records_is_one_answer(job, make):
    records = job.items(range(600)).map(make, route="round-robin")
    options = [{"ranks": 1}, {"ranks": 4, "limits": TIGHT}]
    first, second = (records.sample(0.3, seed=5).map(repr).collect(**it) for it in options)
    assert Counter(first) == Counter(second) <= Counter(repr(make(n)) for n in range(600))
    assert 130 < len(first) < 230
    assert Counter(first) != Counter(records.sample(0.3, seed=6).map(repr).collect())


def test_a_row_has_one_chance_in_a_batch_and_as_a_dict():
    rows, params = [{"x": n / 3, "s": str(n % 9) if n % 4 else None} for n in range(99)] * 2, {"fraction": 0.5}
    of_batch = run_filter("hws.filters:Sample", [hws.Batch(pa.RecordBatch.from_pylist(rows))], params)
    assert sorted(map(repr, of_batch)) == sorted(map(repr, run_filter("hws.filters:Sample", rows[::-1], params)))


def test_equal_records_are_sampled_apart(job):
    ones = job.items([1] * 1000)
    assert [ones.sample(fraction).count() for fraction in (0, 1)] == [0, 1000]
    assert 400 < ones.sample(0.5).count() < 600


@pytest.mark.parametrize("limits", [None, TIGHT])
def test_reduce_by_key(job, limits):
    rng = random.Random(1)
    pairs = [(rng.choice([rng.randrange(400), None, "a", (1, "b")]), str(n)) for n in range(1500)]
    expected = defaultdict(str)
    for key, text in pairs:
        expected[key] += text
    totals = job.items(pairs).reduce(operator.add, key=0, value=1).collect(limits=limits)
    assert (len(totals), dict(totals)) == (len(expected), expected)


def test_reduce_takes_any_objects(job):
    rows = job.read("rows.parquet")
    latest = rows.reduce(lambda _, row: row, key=lambda row: row["n"] % 2).collect()
    assert dict(latest) == {0: ROWS[-2], 1: ROWS[-1]}
    [total] = rows.map_batches(lambda batch: [np.bincount(batch["t"], minlength=11)]).reduce("sum").collect()
    assert dict(enumerate(total)) == Counter(row["t"] for row in ROWS)
    assert job.items([None, 1, None]).reduce(lambda first, _: first).collect() == [None]
    assert job.items([]).reduce(operator.add).collect() == []


@pytest.mark.parametrize("use", ["SumByKey", "ReduceByKey"])
def test_totals_of_records_spill(job, use, monkeypatch):
    held, add_value = [], hws.BatchStore.add_value
    monkeypatch.setattr(hws.BatchStore, "add_value", lambda *arguments: held.append(add_value(*arguments)))
    pairs = [(f"key{n % 700}", n) for n in range(2100)]
    params = {"function": "sum"} if use == "ReduceByKey" else {}
    totals = job.items(pairs).through(f"hws.filters:{use}", params).collect(limits=TIGHT)
    assert held and sorted(totals) == sorted((f"key{n}", 3 * n + 2100) for n in range(700))


@pytest.mark.parametrize("limits", [None, TIGHT])
@pytest.mark.parametrize(("key", "order_by"), [("k", "t"), (["k", "t"], None), ("t", ["k"]), (None, "k")])
@pytest.mark.parametrize("form", ["batches", "dicts", "functions"])
def test_groups_of_rows_are_tables(job, form, key, order_by, limits):
    def getter(names):
        return lambda row: tuple(row[name] for name in ([names] if isinstance(names, str) else names or ()))

    expected = defaultdict(list)
    for row in sorted(ROWS, key=lambda row: [math.inf if it is None else it for it in getter(order_by)(row)]):
        expected[getter(key)(row)].append(row)
    rows = job.items(ROWS) if form == "dicts" else job.read("rows.parquet")
    given = (getter(key), getter(order_by)) if form == "functions" else (key, order_by)
    groups = rows.map_groups(lambda group: [group.to_pylist()], given[0], order_by=given[1]).collect(limits=limits)
    assert sorted(groups, key=repr) == sorted(expected.values(), key=repr)


def test_groups_of_xarray_pieces(job):
    xr = pytest.importorskip("xarray")
    pieces = [xr.Dataset({"v": ("x", [n, n])}, {"station": "ab"[n % 2], "t": -n}) for n in range(6)]
    groups = job.items(pieces).map_groups(lambda group: [xr.concat(group, "t")], "station", order_by=lambda it: it.t)
    assert sorted(it.v[:, 0].values.tolist() for it in groups.collect()) == [[4, 2, 0], [5, 3, 1]]


def test_keys_of_a_column_are_equal_by_value(job):
    table = pa.table({"x": [0.0, -0.0, math.nan, -math.nan, None, None, 1.0]})
    assert sorted(job.items(table).map_groups(lambda group: [len(group)], "x").collect()) == [1, 2, 2, 2]


def test_a_group_may_fail_and_have_a_side_input(job):
    shares = job.items(range(6)).map_groups(
        lambda group, side: [len(side) / group[0]], lambda n: n % 3, job.items(["a", "b"]), on_failure="collect"
    )
    assert sorted(shares.collect()) == [1, 2]
    assert shares.failures.map(operator.itemgetter("record")).collect() == [[0, 3]]


@pytest.mark.parametrize("limits", [None, TIGHT])
def test_value_counts(job, limits):
    rng = random.Random(2)
    words = [f"w{rng.randrange(900)}" + rng.choice(["", "", "é", "\0"]) for _ in range(1500 if limits else 15_000)]
    lines = job.items(" ".join(words[start : start + 10]) for start in range(0, len(words), 10))
    for flow, name, values in [
        (lines.flat_map(str.split), "word", words),
        (lines.flat_map(lambda line: line.replace("\0", "").split()), "word", [it.rstrip("\0") for it in words]),
        (job.read("rows.parquet"), "k", [row["k"] for row in ROWS]),
        (job.items(ROWS), "k", [row["k"] for row in ROWS]),
    ]:
        counts = flow.value_counts(name).collect(ranks=2, limits=limits).to_pydict()
        assert Counter(zip(counts[name], counts["count"], strict=True)) == Counter(Counter(values).items())


class Model:
    def __init__(self, factor=1):
        self.factor, self.calls = factor, 0

    def __call__(self, batch):
        self.calls += 1
        return [(self.calls, len(batch) * self.factor)]


class Plain:
    def __call__(self, batch, factor):
        return [len(batch) * factor]


@pytest.mark.parametrize("source", ["batches", "dicts", "records", "array"])
def test_batches_of_a_size_for_a_class(job, source):
    items = {"dicts": ROWS, "records": range(120), "array": np.arange(120)}
    flow = job.items(items[source]) if source in items else job.read("rows.parquet")
    assert flow.map_batches(Model, rows=25).collect(ranks=2) == [(1, 25), (2, 25), (3, 10)] * 2
    assert flow.map_batches(Model, 2, rows=100).collect(ranks=1) == [(1, 200), (2, 40)]
    assert flow.map_batches(Plain, factor=2, rows=100).collect(ranks=1) == [200, 40]
    assert flow.filter(lambda _: False).map_batches(Model, rows=3).count() == 0


def test_a_failed_batch_costs_only_its_own_rows(job):
    def inverses(batch):
        return [1 / n for n in batch["n"].to_pylist()]

    assert job.read("rows.parquet").map_batches(inverses, rows=16, on_failure="collect").count() == 119


def test_a_side_input_is_not_searched():
    class Counted(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return str.__eq__(self, other)

    def test(word, side):
        found = Counted(word) in side
        if word == "new":
            side.append(word)
        return found, [word] in side

    compared, params = [], {"function": lambda word, side: Counted(word) in side, "sides": {"side": 0}}
    side = [list(map(str, range(1000)))]
    assert run_filter("hws.filters.functions:Map", {"side": side, "in": ["999", "x"]}, params) == [True, False]
    assert len(compared) == 1
    found = run_filter("hws.filters.functions:Map", {"side": side, "in": ["new"] * 2}, params | {"function": test})
    assert found == [(False, False), (True, False)]


def test_all_resume_from_checkpoints(job):
    numbers = job.items(range(200)).union(job.items(range(200, 300)))
    flows = {
        "limit": numbers.map(int).limit(250),
        "sample": numbers.sample(0.5),
        "regrouped": numbers.map(int, route="round-robin").sample(0.5),
        "reduce": numbers.map(str).reduce(operator.add, key=len),
        "groups": numbers.map_groups(lambda group: [str(group)], lambda n: n % 9),
        "batches": numbers.map_batches(lambda batch: [n + 1 for n in batch], rows=11),
        "counts": numbers.map(lambda n: n % 9).value_counts(),
    }
    for name, flow in flows.items():
        flow.write(f"{name}.jsonl")

    def results():
        return {name: sorted(Path(f"{name}.jsonl").read_text().splitlines()) for name in flows}

    run_topology(job)
    expected = results()
    jobs._run(job, {"ranks": 3, "resumes": True, "limits": TIGHT}, 0)
    assert results() == expected


TOML = """
streams = [
    { read = "rows.parquet", to = "keep" },
    { from = "keep", to = "both.first" },
    { read = "rows.parquet", to = "both.second" },
    { from = "both", to = "some" },
    { from = "some", to = "groups" },
    { from = "groups", to = "total" },
    { from = "total", write = "total.txt" },
]
[filters]
keep = { use = "hws.filters:Select", instances = "all", params = { where = "n > 99" } }
both = { use = "hws.filters:Union", instances = "all" }
some = { use = "hws.filters:Limit", instances = "all", params = { count = 23 } }
total = { use = "hws.filters:Reduce", instances = "all", params = { function = "operator:add" } }
[filters.groups]
use = "hws.filters:MapGroups"
instances = "all"
params = { function = "own.py:spell", key = { function = "builtins:len" } }
"""


@pytest.mark.parametrize("ranks", RANKS)
def test_toml_gives_the_same(job, ranks):
    Path("job.toml").write_text(TOML)
    Path("own.py").write_text("def spell(group):\n    return [str(group['n'].to_pylist())]\n")
    run_topology("job.toml", ranks=ranks)
    assert Path("total.txt").read_text() == f"{[*range(100, 120), 0, 1, 2]}\n"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda flow: flow.limit(-1), "count must be a whole number of 0 or more, not -1"),
        (lambda flow: flow.sample(10), "fraction must be from 0 to 1, not 10"),
        (lambda flow: flow.sample(0.1, seed=None), "seed must be a whole number"),
        (lambda flow: flow.reduce(lambda total: total), "calls its function with two values"),
        (lambda flow: flow.reduce("summ"), 'did you mean "sum"'),
        (lambda flow: flow.reduce(max, retries=1), 'has no option "retries"'),
        (lambda flow: flow.reduce(operator.add), "unsupported operand(?!.*fault of hws)"),
        (lambda flow: flow.union([1]), "is no flow"),
        (lambda flow: flow.map_groups(list, "kk"), 'no column "kk"'),
        (lambda flow: flow.map_groups(list, 1.5), "key must be a field's name"),
        (lambda flow: flow.map_groups(list, lambda row: [1]), "keys are numbers, strings"),
        (lambda flow: flow.map_groups(lambda group: {"n": 1}, "k"), "for one result, return it in a list"),
        (lambda flow: flow.map_batches(list, rows=0), "rows must be a whole number of 1 or more"),
        (lambda flow: flow.map_batches(lambda batch, rows: batch, rows=1), "a parameter of the function too"),
        (lambda flow: flow.value_counts(), 'no column "value"'),
    ],
)
def test_mistakes_name_their_line(job, make, message):
    with pytest.raises((hws.TopologyError, hws.JobError), match=rf"(?s)test_verbs.py:\d+.*{message}"):
        make(job.read("rows.parquet")).collect()


@pytest.mark.parametrize("step", [lambda flow: flow.map(dict), lambda flow: flow.where("a > 0")])
def test_a_flow_may_be_longer_than_pythons_stack(step):
    job = hws.Topology()
    flow = job.items([{"a": 1}])
    for _ in range(1100):
        flow = step(flow)
    flow.sample(0.5, seed=1).write("out.csv")
    assert "hws.filters:SampleInOrder" in [it["use"] for it in job.document["filters"].values()]
