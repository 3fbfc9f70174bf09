"""What a flow leaves unread, and the filters that it does without."""

import datetime
import pickle
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.sql.expressions import comparisons_in
from hws.testing import run_topology
from hws.topology.flows.parts import Collector


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ('a > 1 and 2.5 <= "b c" and (x = 1 or y = 2)', [("a", ">", 1), ("b c", ">=", Decimal("2.5"))]),
        ("a between -1 and 3 -- small", [("a", ">=", -1), ("a", "<=", 3)]),
        ("s in ('x', 'y')", [("s", "in", ["x", "y"])]),
        ("day < date '2024-03-01' - interval 1 day", [("day", "<", datetime.datetime(2024, 2, 29))]),
        ("a not in (1) and not (b = 1 and e = 2) and c not between 1 and 2 and d in (1, null)", []),
        ("a = random() and b = c and d + 1 > 2 and e.f = 1 and g > current_date and h = 'x' collate nocase", []),
        ("a >", []),
    ],
)
def test_the_comparisons_that_a_condition_needs(condition, expected):
    assert comparisons_in(condition) == expected


@pytest.fixture
def topology():
    """n.parquet has ten row groups of a hundred rows."""
    table = pa.table({"n": range(1000), "m": range(1000, 0, -1), "text": ["x" * 100] * 1000})
    pq.write_table(table, "n.parquet", row_group_size=100)
    return hws.Topology(params={"least": 0})


def rows_read(topology, **params):
    streams = run_topology(topology, params, ranks=2).counters["streams"]
    return sum(counts["records"] for name, counts in streams.items() if name.startswith("read ->"))


@pytest.mark.parametrize(
    ("make", "read", "kept"),
    [
        (lambda flow: flow.where("n >= 850"), 200, 150),
        (lambda flow: flow.where("n >= 850").where("m > 100"), 100, 50),
        (lambda flow: flow.select("n", twice="2 * m").sort("twice").where("n >= 850"), 200, 150),
        (lambda flow: flow.select(n="m").where("n > 850"), 1000, 150),
        (lambda flow: flow.sort("n", limit=900).where("n >= 850"), 1000, 50),
        (lambda flow: flow.map(lambda row: {"n": row["m"]}).where("n > 850"), 1000, 150),
        (lambda flow: flow.where("n >= 850").join(flow.where("n >= 850 and m > 100"), on="n"), 200, 50),
        (lambda flow: flow.where("n >= 850").join(flow, on="n", right_on="m"), 1000, 150),
    ],
)
def test_where_skips_the_row_groups_that_no_step_needs(topology, make, read, kept):
    make(topology.read("n.parquet")).write("out.parquet")
    assert (rows_read(topology), pq.read_metadata("out.parquet").num_rows) == (read, kept)


def test_a_param_in_a_condition_skips_too(topology):
    topology.read("n.parquet").where("n >= ${least}").write("out.parquet")
    assert rows_read(topology, least=900) == 100


@pytest.mark.parametrize("twice", [False, True])
def test_only_the_columns_that_are_used_are_read(topology, twice, simulated):
    """The text cannot be decoded, so reading it would fail."""
    column = pq.read_metadata("n.parquet").row_group(0).column(2)
    with open("n.parquet", "r+b") as file:
        file.seek(column.dictionary_page_offset)
        file.write(b"\xff" * column.total_compressed_size)
    left = topology.read("n.parquet")
    right = left if twice else topology.read("n.parquet")
    flow = left.where("m > 0").join(right, on="n").group_by(total="sum(m_right)")
    assert flow.collect().to_pylist() == [{"total": 500500}]


def test_a_where_and_the_select_after_it_are_one_filter(topology):
    topology.read("n.parquet").where("n < 2").select("m").write("out.txt")
    run_topology(topology)
    assert list(topology.document["filters"]) == ["select"]
    assert Path("out.txt").read_text().split() == ["1000", "999"]


def test_collect_hands_back_a_slice_without_the_rest_of_its_batch():
    words = pa.array(map(str, range(10_000)))
    columns = {"n": range(10_000), "word": words, "lists": [[n] for n in range(10_000)]}
    whole, collector = pa.record_batch(columns).replace_schema_metadata({"unit": "m"}), Collector()
    collector.send_batch(whole[5000:5003])
    (kept,) = collector.pieces
    assert kept.equals(whole[5000:5003], check_metadata=True) and len(pickle.dumps(kept)) < 2000
