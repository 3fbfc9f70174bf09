"""Small jobs with their right values written out. The random flows search for more of each kind."""

import datetime
import decimal
import json
import pkgutil
import uuid

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from random_flows import settings

import hws
from hws.filters import tables
from hws.testing import run_topology

pytestmark = pytest.mark.usefixtures("simulated")
D = decimal.Decimal


@pytest.fixture(params=[1, 3])
def rows(request):
    return lambda flow: [tuple(row.values()) for row in flow.collect(ranks=request.param).to_pylist()]


@pytest.fixture
def topology():
    return hws.Topology()


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.date32(), [datetime.date(1969, 1, 1), datetime.date(2024, 1, 1)]),
        (pa.float32(), [-1.5, 2]),
        (pa.decimal256(50, 0), [D(-1), D(10**45)]),
        (pa.uuid(), [uuid.UUID(int=1), uuid.UUID(int=2**127)]),
        (pa.list_(pa.int8()), [[1], [1, 0]]),
    ],
)
def test_a_key_of_any_type_sorts_groups_and_joins(kind, values, topology, rows):
    low, high = values
    stored = [getattr(value, "bytes", value) for value in (high, low, high)]
    flow = topology.items(pa.table({"k": pa.array(stored, kind), "n": [1, 2, 4]}))
    totals = flow.group_by("k", total="sum(n)")
    assert rows(flow.join(totals, "k").sort("k", "n")) == [(low, 2, 2), (high, 1, 5), (high, 4, 5)]


@pytest.mark.parametrize("kind", [pa.float64(), pa.decimal128(21, 0), pa.uint64(), pa.decimal128(38, 30)])
def test_repeated_integers_join_other_numbers(kind, topology, rows):
    visits = topology.items(pa.table({"id": [1, 1, 2, 3, 3], "cost": [5, 6, 7, 8, 9]}))
    people = topology.items(pa.table({"id": pa.array([1, 2, 3], pa.int8()).cast(kind)}))
    for joined in visits.join(people, "id"), people.join(visits, "id", "outer"):
        assert rows(joined.select("cost").sort("cost")) == [(5,), (6,), (7,), (8,), (9,)]


def test_a_decimal_matches_the_float_that_is_written_as_it_is(topology):
    left, right = [{"k": D("0.10")}, {"k": D(2**53 + 1)}], [{"k": 0.1}, {"k": 2.0**53}]
    assert topology.items(left).join(topology.items(right), "k").collect().to_pylist() == left[:1]
    with_objects = topology.items([{**row, "object": range(2)} for row in left])
    assert with_objects.join(topology.items(right), "k").collect() == [{**left[0], "object": range(2)}]


def test_one_instant_matches_in_two_zones(topology, rows):
    paris = topology.items(pa.table({"at": pa.array([1, 2], pa.timestamp("s", "Europe/Paris")), "a": [1, 2]}))
    tokyo = topology.items(pa.table({"at": pa.array([2000, 2001], pa.timestamp("ms", "Asia/Tokyo")), "b": [3, 4]}))
    assert rows(paris.join(tokyo, "at", "outer").sort("at").select("a", "b")) == [(1, None), (2, 3), (None, 4)]


def test_a_sum_of_integers_is_an_integer(topology, rows):
    totals = topology.items(pa.table({"k": [*"aabc"], "n": [1, 2, 2, 4]})).group_by("k", total="sum(n)").sort("k")
    assert rows(totals.where("total > 2.5")) == [("a", 3), ("c", 4)]
    assert rows(totals.select(half="total // 2")) == [(1,), (1,), (2,)]
    assert totals.map(lambda row: "x" * row["total"]).collect() == ["xxx", "xx", "xxxx"]


def test_a_decimal_with_no_fraction_is_still_a_decimal(topology, rows):
    totals = topology.items(pa.table({"n": pa.array([1, 2], pa.decimal128(9, 0))})).group_by(total="sum(n)")
    assert totals.map(lambda row: repr(row["total"])).collect() == ["Decimal('3')"]


def test_names_that_differ_in_case_are_two_columns(topology, rows):
    flow = topology.items(pa.table({"t": [1, 2, 3], "T": [300, 310, 290], "s": [*"abc"], "S": [*"xyz"]}))
    assert rows(flow.group_by(a="avg(T)", b="avg(t)", c="max(S.upper())")) == [(300, 2, "Z")]
    assert rows(flow.select("T", t="t // 2").group_by("t", m="median(T)").sort("t")) == [(0, 300), (1, 300)]
    assert rows(flow.where('"T" > 295').select("* exclude (t, s)")) == [(300, "x"), (310, "y")]
    assert rows(flow.select(t="T - 273", T="t").sort('"T"', descending=True)) == [(17, 3), (37, 2), (27, 1)]


@pytest.mark.parametrize(("name", "options"), [("price", {"columns": ["item"]}), ("Price", {})])
def test_no_condition_is_pushed_to_a_namesake(name, options, topology, rows):
    pq.write_table(pa.table({"item": [1, 2], name: [1, 2]}), "sales.parquet")
    prices = topology.items(pa.table({"item": [1, 2], "price": [10, 200]}))
    assert rows(topology.read("sales.parquet", **options).join(prices, "item").where("price > 50").select("item")) == [
        (2,)
    ]


@pytest.mark.parametrize("through", [lambda flow: flow, lambda flow: flow.map(dict)])
def test_dicts_have_the_columns_and_types_of_them_all(through, topology, rows):
    flow = through(topology.items([{"x": 5}, {"x": 5}, {"x": 5}, {"x": 7.5, "late": 1}]))
    assert rows(flow.group_by({"half": "x // 2"}, n="count(*)").sort("half")) == [(2.5, 3), (3.75, 1)]
    assert rows(flow.where("late is null").select("*")) == [(5, None)] * 3
    assert rows(
        flow.map_batches(lambda batch: {"kind": [str(batch["x"].type)], "n": [batch.num_columns]}).distinct()
    ) == [("double", 2)]
    other = topology.items([{"x": 5, "late": "right"}])
    assert flow.join(other, "x").collect().to_pylist() == [{"x": 5, "late": None, "late_right": "right"}] * 3
    with pytest.raises(hws.JobError, match="lat"):
        rows(flow.where("lat > 0"))


def test_dicts_of_a_filter_that_is_wired_by_hand_are_typed_alike(topology):
    topology.filter("copy", "hws.filters:Apply", instances="all", params={"function": dict})
    topology.filter("half", "hws.filters:Select", instances="all", params={"columns": {"half": "x // 2"}})
    topology.stream("copy", "half")
    result = run_topology(topology, inputs={"copy": [{"x": 5}, {"x": 5}, {"x": 7.5}]}, outputs=["half"], ranks=3)
    assert sorted(row["half"] for row in result.outputs["half"]) == [2.5, 2.5, 3.75]


@pytest.mark.parametrize("ranks", [1, 3])
def test_dicts_give_one_header_on_any_ranks(ranks, topology, tmp_path):
    topology.items([{"k": 1}, {"k": 2}, {"k": 3, "x": -9}]).map(dict).write("out.csv")
    run_topology(topology, ranks=ranks)
    assert (tmp_path / "out.csv").read_text() == "k,x\n1,\n2,\n3,-9\n"


def test_unions_and_tensors_pass_table_steps(topology, rows):
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])])
    tensor = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int8(), [1]), pa.array([[7], [8]], pa.list_(pa.int8(), 1))
    )
    flow = topology.items(pa.table({"k": [2, 1], "union": union, "tensor": tensor}))
    assert rows(flow.where("k > 0").distinct("tensor").sort("k")) == [(1, "b", [8]), (2, 1, [7])]
    assert rows(flow.group_by("union", "tensor", k="min(k)").sort("k")) == [("b", [8], 1), (1, [7], 2)]


def test_first_last_list_and_distinct_follow_a_sort(topology, rows):
    flow = topology.items(pa.table({"t": [4, 1, 3, 0, 5, 2], "k": [0, 1, 1, 0, 1, 0]})).sort("t", descending=True)
    found = flow.group_by("k", a="first(t)", b="last(t)", c="list(t)", d="string_agg(t, '')", e="list(distinct t // 2)")
    assert rows(found.sort("k")) == [(0, 4, 0, [4, 2, 0], "420", [0, 1, 2]), (1, 5, 1, [5, 3, 1], "531", [0, 1, 2])]
    assert rows(flow.distinct("k").sort("k")) == [(4, 0), (5, 1)]


@pytest.mark.parametrize("limit", [3, 70_000])
def test_a_limit_that_cuts_through_equal_keys_keeps_the_least_rows(limit, topology, rows):
    flow = topology.items(pa.table({"k": [1] * (limit + 9) + [0], "n": range(limit + 10, 0, -1)}))
    assert sorted(rows(flow.sort("k", limit=limit))) == [(0, 1), *((1, n) for n in range(2, limit + 1))]


def test_a_function_that_gives_nothing_joins(topology, rows):
    documents = topology.items(pa.table({"id": [1, 2]}))
    nothing = documents.flat_map(lambda row: [])
    assert rows(documents.join(nothing, "id", "left").where("bad is null").select("id").sort("id")) == [(1,), (2,)]
    assert rows(nothing.join(documents, "id", "outer").group_by(n="count(bad)", all="count(*)")) == [(0, 2)]
    counted = documents.join(nothing.group_by("id", n="count(*)"), "id", "left").sort("id")
    assert counted.collect().to_pylist() == [{"id": 1, "n": None}, {"id": 2, "n": None}]
    assert rows(documents.join(nothing, "id")) == []


@pytest.mark.skipif(duckdb.__version__.startswith("1."), reason="it starts a thread for each core on import")
@pytest.mark.parametrize("name", ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"])
def test_duckdb_takes_neither_threads_nor_memory_from_slurm(name, job):
    job.write(
        "job.py",
        """
        import os, hws
        topology = hws.Topology("threads")
        middle = topology.items([{"v": 1}, {"v": 2}]).where("v * 2 > 0").group_by(m="median(v)")
        middle.map(lambda row: [row["m"], len(os.listdir("/proc/self/task"))]).write("out.jsonl")
        """,
    )
    job.run("job.py", env={name: "0", "SLURM_CPUS_ON_NODE": "128", "OMP_NUM_THREADS": "1"})
    middle, threads = json.loads(job.lines("out.jsonl")[0])
    assert middle == 1.5 and threads < 32


def test_the_random_jobs_shrink_every_size_of_the_table_filters():
    for found in pkgutil.iter_modules(tables.__path__, f"{tables.__name__}."):
        own = vars(pkgutil.resolve_name(found.name))
        sizes = {
            name for name, value in own.items() if type(value) is int and name.endswith(("_BYTES", "_ROWS", "_ONCE"))
        }
        assert sizes <= settings.THRESHOLDS.get(found.name, {}).keys(), found.name
