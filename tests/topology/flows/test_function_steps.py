"""The steps that call functions, `through`, and flows beside filters that are wired by hand."""

import functools
import operator
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.filters import SumByKey
from hws.testing import run_topology

pytestmark = pytest.mark.usefixtures("simulated")

TYPED = pa.table({"n": pa.array([1, 2, None, 4], pa.int8()), "t": pa.array([1, 2, 3, 4], pa.timestamp("ns", "UTC"))})


class Parity(hws.Filter):
    """Declares no ports, so each that it sends to needs a stream."""

    def process(self, port, number):
        self.send(number, "odd" if number % 2 else "out")


class Seen(hws.Filter):
    def process(self, port, record):
        self.send((self.instance, record))


def routes_of(topology):
    return {stream["to"]: stream.get("route") for stream in topology.document["streams"] if "to" in stream}


@pytest.mark.parametrize("ranks", [1, 3])
def test_steps_keep_the_order_of_items(ranks):
    flow = hws.Topology().items(range(3000)).filter(lambda n: n % 3).flat_map(lambda n: (n, -n)).map(str)
    assert flow.collect(ranks=ranks) == [str(it) for n in range(3000) if n % 3 for it in (n, -n)]


def test_map_keeps_none_and_flat_map_takes_it_for_nothing():
    numbers = hws.Topology().items([1, 2, 3])
    assert numbers.map(lambda n: None if n == 2 else n).collect() == [1, None, 3]
    assert numbers.flat_map(lambda n: None if n == 2 else [n]).collect() == [1, 3]


def test_items_and_arguments_arrive_as_they_are():
    job, given = hws.Topology(params={"k": 2}), ["${k}", Path("a"), ["${nope}"]]
    assert job.items(iter(given)).collect() == given
    flow = job.items([0]).map(lambda _, first, second, k: (first, second, k), Path("b"), second=given, k="${k}")
    assert flow.collect(params={"k": 5}) == [(Path("b"), given, 5)]


def test_a_step_that_changes_its_records_leaves_the_items_alone():
    flow = hws.Topology().items([[1], [2]]).map(lambda it: it.append(0) or it)
    assert flow.collect(ranks=1) == flow.collect(ranks=1) == [[1, 0], [2, 0]]


@pytest.mark.parametrize("kept", [(), (1, 4)])
def test_filter_keeps_a_tables_types(kept):
    pq.write_table(TYPED, "typed.parquet")
    for flow in (hws.Topology().read("typed.parquet"), hws.Topology().items(TYPED)):
        assert flow.filter(lambda row: row["n"] in kept).collect() == TYPED.take([0, 3])[: len(kept)]


def test_an_empty_file_gives_its_schema():
    pq.write_table(TYPED[:0], "empty.parquet")
    assert hws.Topology().read("empty.parquet").collect() == TYPED[:0]
    assert hws.Topology().read("empty.parquet").map(len).collect() == []
    assert hws.Topology().items([]).collect() == []


def test_a_table_of_a_functions_rows_has_the_columns_that_are_named():
    nothing = hws.Topology().items(TYPED).flat_map(lambda row: [])
    assert nothing.group_by("k", m="max(x)").sort("m").select("*", y="m + 1").collect().column_names == ["k", "m", "y"]
    assert nothing.where("x > 0").collect() == pa.table({})


def test_an_empty_side_input_is_a_table_too():
    pq.write_table(TYPED[:0], "empty.parquet")
    job = hws.Topology()
    assert job.items([0]).map(lambda _, side: side, job.read("empty.parquet")).collect() == [TYPED[:0]]


def test_dicts_make_a_table_unless_no_column_holds_their_values():
    job = hws.Topology()
    assert job.items([{"a": 1}, {"a": 2.5, "b": "x"}]).collect() == pa.table({"a": [1, 2.5], "b": [None, "x"]})
    assert job.items([{"path": Path("a")}]).collect() == pa.table({"path": ["a"]})
    assert job.items(TYPED).map(dict).collect() == TYPED
    for records in ([{"a": 1}, {"a": "one"}], [{"a": len}], [{1: 2}], [{"a": 1}, 2], [(1, 2)], [{}]):
        assert job.items(records).collect() == records


def test_map_batches_takes_and_gives_each_form():
    job = hws.Topology()
    doubled = pa.table({"b": [2, 4, 6, 8]})
    for flow in (job.items(pa.table({"a": [1, 2, 3, 4]})), job.items({"a": n} for n in (1, 2, 3, 4))):
        assert flow.map_batches(lambda batch: {"b": batch["a"].to_numpy() * 2}).collect() == doubled
    assert job.items(np.arange(4)).map_batches(np.negative).collect() == [0, -1, -2, -3]
    assert sum(job.items(range(100)).map_batches(lambda numbers: [sum(numbers)]).collect()) == 4950


def test_flat_map_gives_the_rows_of_a_table():
    assert hws.Topology().items([1, 3]).flat_map(lambda n: TYPED[n:]).collect() == TYPED.take([1, 2, 3, 3])


@pytest.mark.parametrize("split", [str.split, lambda line: iter(line.split()), lambda line: [*line.split(), None]])
def test_words_are_counted(split):
    lines = ["to be or not to be", "", "be"] * 6000
    counts = hws.Topology().items(lines).flat_map(split).group_by({"word": 0}, n="count(*)").collect(ranks=1)
    assert dict(zip(*counts.to_pydict().values(), strict=True)) == Counter(it for line in lines for it in split(line))


def test_side_inputs_are_collected_whole():
    job = hws.Topology()
    numbers, names = job.items(range(5000)), job.items(pa.table({"name": list("abcde")}))
    shares = numbers.map(
        lambda n, every, name: (every[n], len(every), name["name"][n % 5].as_py()), numbers, name=names
    )
    assert shares.collect() == [(n, 5000, "abcde"[n % 5]) for n in range(5000)]
    assert numbers.filter(lambda n, few: n in few, numbers.filter(lambda n: n < 0)).collect() == []
    assert job.items([1]).map_batches(operator.add, job.items([2])).collect() == [1, 2]


def test_through_follows_a_key_or_the_classs_own():
    pairs = hws.Topology().items([(n % 5, n) for n in range(50)])
    assert sorted(pairs.through(SumByKey).collect()) == [(key, sum(range(key, 50, 5))) for key in range(5)]
    seen = {(instance, key) for instance, (key, _) in pairs.through(Seen, key=0).collect()}
    assert len(seen) == 5 and len(dict(seen)) > 1
    assert pairs.through("hws.filters:TopK", {"k": 1, "key": 1}).collect() == [(4, 49)]


def test_neighbours_share_a_rank_and_paths_go_on_demand():
    job = hws.Topology()
    job.files("*.dat").filter(Path.is_file).map(Path.read_text).map(len).map(str, instances=2).map(int, instances=2)
    job.items([1]).through(Seen, instances=1).map(repr)
    routes = routes_of(job)
    assert [routes[f"{name}.in"] for name in ("is_file", "read_text", "len")] == ["demand", "demand", "local"]
    assert routes["str.in"] == routes["repr.in"] == "round-robin"
    assert routes["int.in"].paired and job.document["filters"]["int"]["beside"] == "str"


def test_files_may_be_used_twice():
    for size in range(1, 8):
        Path(f"{size}.dat").write_text("x" * size)
    paths = hws.Topology().files("*.dat")
    flow = paths.map(lambda path, every: (len(path.read_text()), len(every)), paths)
    assert sorted(flow.collect()) == [(size, 7) for size in range(1, 8)]


def test_a_reader_that_is_used_twice_is_read_once():
    Path("in.txt").write_text("a\nb\n")
    job = hws.Topology()
    lines = job.read("in.txt").write("copy.txt")
    lines.map(str.upper).write("upper.txt")
    run_topology(job, ranks=2)
    assert sum("read" in stream for stream in job.document["streams"]) == 1
    assert [sorted(Path(name).read_text().split()) for name in ("copy.txt", "upper.txt")] == [["a", "b"], ["A", "B"]]


def test_flows_mix_with_filters_wired_by_hand():
    job = hws.Topology()
    job.filter("parity", Parity, instances=2)
    job.stream(job.items(range(6)).map(abs, name="size"), "parity", route="round-robin")
    job.stream("parity.odd").map(str).write("odd.txt")
    job.write("parity", "even.txt")
    job.write("size", "all.txt")
    assert sorted(job.stream("parity.odd").collect()) == [1, 3, 5]
    assert not list(Path().glob("*.txt"))
    run_topology(job, ranks=3)
    written = [sorted(map(int, Path(f"{name}.txt").read_text().split())) for name in ("odd", "even", "all")]
    assert written == [[1, 3, 5], [0, 2, 4], list(range(6))]


def test_another_port_and_the_failures_are_flows():
    job = hws.Topology()
    parted = job.items(range(6)).through(Parity)
    odd = parted.port("odd")
    assert odd.collect() == [1, 3, 5]
    assert parted.collect() == [0, 2, 4]
    checked = job.items(TYPED).filter(lambda row: row["n"] > 1, on_failure="collect")
    assert checked.collect()["n"].to_pylist() == [2, 4]
    assert [error[:9] for error in checked.failures.collect()["error"].to_pylist()] == ["TypeError"]


def test_collect_runs_only_what_it_needs_and_a_run_skips_what_was_collected():
    job = hws.Topology()
    job.read("missing.csv").map(len).write("never.csv")
    assert job.items([1]).map(functools.partial(operator.add, 1)).collect() == [2]
    with pytest.raises(hws.JobError, match="ZeroDivisionError"):
        job.items([0]).map(lambda n: 1 / n).collect()
    assert list(job.document["filters"]) == ["len"]


def test_a_function_at_a_loose_end_runs_for_its_effects():
    job = hws.Topology()
    job.items(["a", "b"]).map(lambda name: Path(name).touch())
    run_topology(job, ranks=2)
    assert Path("a").exists() and Path("b").exists()


@pytest.mark.parametrize("text", ["", "a,b\n", "a,b\n1,x\n"])
def test_collecting_a_file_of_few_rows(text):
    Path("few.csv").write_text(text)
    table = hws.Topology().read("few.csv").filter(bool).collect()
    assert len(table) == text.count("x") and (not text or table.column_names == ["a", "b"])


def test_the_order_of_a_sort_reaches_a_side_input_a_file_and_collect():
    job = hws.Topology()
    ordered = job.items(pa.table({"n": np.random.default_rng(0).permutation(3000)})).sort("n", descending=True)
    flow = ordered.where("n > 0").map(lambda row, every: every["n"][-row["n"] - 1].as_py(), ordered).write("n.txt")
    run_topology(job, ranks=4)
    assert flow.collect(ranks=4) == list(map(int, Path("n.txt").read_text().split())) == list(range(2999, 0, -1))
    assert flow.map(abs, instances=1).map(abs).collect(ranks=4) == list(range(2999, 0, -1))


@pytest.mark.parametrize("compiled", [hws.compiled, lambda function: function])
def test_compiled_functions_give_the_same(compiled):
    def is_known(row, least):
        return row["n"] is not None and row["n"] >= least

    def halved(row):
        return None if row["n"] % 2 else row["n"] // 2

    def counted(row):
        for number in range(row["n"]):
            yield {"n": number}

    known = hws.Topology().items(TYPED).filter(compiled(is_known), 2)
    assert known.collect(ranks=1) == TYPED.take([1, 3])
    assert known.filter(compiled(is_known), least=5).collect(ranks=1) == TYPED[:0]
    dicts = hws.Topology().items([{"n": 1}, {"n": 3}])
    assert dicts.filter(compiled(is_known), 2).collect(ranks=1) == pa.table({"n": [3]})
    assert known.flat_map(compiled(counted)).map(compiled(halved)).collect(ranks=1) == [0, None, 0, None, 1, None]


def test_other_spellings_of_keys_and_columns():
    flow = hws.Topology().items([{"a": 2}, {"a": 1, "z": 0}, {"a": 1, "z": 1}]).distinct(key="a").sort(key=["a"])
    assert flow.select("a + 1 AS b", c="a").collect(ranks=1).to_pydict() == {"b": [2, 3], "c": [1, 2]}
