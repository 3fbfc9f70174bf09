"""What a query only passes on comes out as it went in, and SQL still computes with lists and numbers."""

import dataclasses
import datetime
import pickle
import random
import uuid
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws import batches, nanoseconds
from hws.errors import InputError
from hws.workflow import Workflow
from hws.workflow.spool import TableShape
from hws.workflow.sql import database


@dataclasses.dataclass
class Station:
    name: str


NANOSECONDS = [1700000000123456789, 1700000000123456790, 1700000000000000000]
COLUMNS = {
    "f4": [np.arange(3, dtype="f4") / 3, np.array([np.nan], "f4"), np.zeros(0, "f4")],
    "grids": [np.arange(6, dtype="i2").reshape(2, 3), np.ones((1, 2), "u1"), None],
    "odd arrays": [np.array([1j, 2]), np.zeros(2, [("a", "i4")]), np.array(["2020-01-01"], "M8[D]")],
    "masked": [np.ma.masked_array([1.0, 2.0], [False, True])],
    "scalars": [np.float32(0.1), np.int8(3), np.float64(2.5)],
    "longdouble": [np.longdouble(1) / 3],
    "complex": [1j, 2 + 0j],
    "sequences": [(1, 2), [3], {4, 5}, frozenset({6}), ()],
    "mixed items": [(1, "a"), [None, 2.5]],
    "huge": [2**63, -1, 10**37],
    "bigger": [10**50, -(10**50) - 1, 0],
    "decimals": [Decimal("1.5"), Decimal("2.250"), Decimal("1E+3")],
    "odd decimals": [Decimal("NaN"), Decimal("1." + "1" * 60)],
    "bytes": [b"\xff\0", bytearray(b"a")],
    "files": [Path("/a"), "/b", None],
    "lists of files": [[Path("/a"), Path("/b")], []],
    "missing": [float("nan"), None, float("inf")],
    "numbers": [1, 2.5, True + 2, Fraction(1, 3)],
    "mixed": ["007", 12, 1.5, datetime.date(2020, 1, 1), b"x"],
    "objects": [Station("a"), Station("b"), uuid.UUID(int=5), range(3)],
    "dicts": [{"a": 1}, {"b": np.arange(2)}],
    "odd dicts": [{}, {}],
    "keyed by numbers": [{1: 2}],
    "surrogates": ["\udcff", "a"],
    "zones": [datetime.datetime(2020, 1, 1, tzinfo=ZoneInfo(zone)) for zone in ("Asia/Tokyo", "Europe/Paris")],
    "durations": [datetime.timedelta(days=40, microseconds=1), nanoseconds.duration(1500)],
    "fine times": batches.values(pa.array(NANOSECONDS, pa.timestamp("ns"))),
    "numpy times": list(np.array(NANOSECONDS, "M8[ns]")),
}
QUERIES = [
    "select * from t",
    "select k, v from t where v is null or v = v",
    "with a as (select distinct k, v as w from t) select k, w as v from a order by k",
    "select k, any_value(v) as v from t group by k order by k",
    "select k, list(v)[1] as v from t group by k order by k",
    "select k, v from t where k = 0 union all select k, v from t where k > 0",
    "select a.k, b.* exclude (k) from t a join (from t) b using (k) where b.v is not distinct from a.v order by k",
    "select k, (select v from t as u where u.k = t.k) as v from t order by k",
]


@pytest.fixture
def ask(tmp_path):
    def ask(query, **tables):
        shapes = {
            name: TableShape([((k,), pickle.dumps({"k": k, "v": v})) for k, v in enumerate(values)], [])
            for name, values in tables.items()
        }
        with closing(database.QueryDatabase(str(tmp_path))) as opened:
            return [row["v"] for row, _ in opened.answer(query, shapes)[2]]

    return ask


def described(values):
    return [(type(value), repr(value), getattr(value, "dtype", None)) for value in values]


@pytest.mark.parametrize("name", COLUMNS)
def test_values_pass_unchanged(ask, name):
    for query in [*QUERIES[:2], *random.Random(name).sample(QUERIES[2:], 2)]:
        assert described(ask(query, t=COLUMNS[name])) == described(COLUMNS[name]), query


def test_values_that_are_alike_to_sql_stay_apart(ask):
    for values in ([1, "1", 1.0, "1.0"], [1, 1.0], [np.zeros(2, "f4"), np.zeros(2), [0.0, 0.0], (0.0, 0.0)]):
        for query in (QUERIES[1], "select k, v, row_number() over (order by k) from (from t) order by k"):
            assert described(ask(query, t=values)) == described(values)
    pairs = ask("select b.v from t a, t b where a.v = b.v and a.k < b.k", t=[1, 1.0, 1])
    assert sorted(map(repr, pairs)) == ["1", "1", "1.0"]
    with pytest.raises(InputError, match='column "v" has different values'):
        ask("select distinct k, v from t", t=[Fraction(1, 3), Decimal(1) / 3])


@pytest.mark.parametrize(
    ("query", "values", "expected"),
    [
        ("select list_sum(v) + len(v) + v[1] as v from t", [np.array([1.0, 2.0]), (3.0,)], [6.0, 7.0]),
        ("select list_sort(v) as v from t", [np.array([1, 2]), np.array([4, 3])], [[1, 2], [3, 4]]),
        ("select v * 1 as v from t where v < 2", [1, 2.5], [1.0]),
        ("select [{'n': sum(v), 'x': sum(v * 1.5)}, null] as v from t", [1, 2], [[{"n": 3, "x": 4.5}, None]]),
        ("select sum(v) as v from t", [2**63, 2**64, -1], [3 * 2**63 - 1]),
        ("select v from t order by v", [10**50, 9, -(10**45), 10], [-(10**45), 9, 10, 10**50]),
        ("select v from t order by v", [10, Fraction(19, 2), Decimal(2)], [Decimal(2), Fraction(19, 2), 10]),
        ("select sum(v) as v from t", [Decimal("0.1"), Decimal("0.25")], [Decimal("0.35")]),
        ("select v from t where v like '%.txt'", [Path("/a.txt"), Path("/b")], [Path("/a.txt")]),
        ("select v.upper() as v from t", [Path("/a")], ["/A"]),
        ("select unnest(v) as v from t", [[Path("/a")]], [Path("/a")]),
        ("select list(v) as v from t", [(1, 2), (3,)], [[(1, 2), (3,)]]),
        ("select w as v from (select v as w from t) where w[1] = 3", [(1, 2), (3,)], [(3,)]),
        ("select count(distinct v) as v from t", [Station("a"), Station("b"), Station("a")], [2]),
        ("select columns('v') from t", [(1, 2)], [(1, 2)]),
        ("pivot (select 'v' as name, v from t) on name using first(v)", [Path("/a")], [Path("/a")]),
        ("select count(distinct v) as v from t", COLUMNS["fine times"], [3]),
        ("select epoch_ns(v) as v from t", COLUMNS["numpy times"], NANOSECONDS),
    ],
)
def test_sql_computes_with_them(ask, query, values, expected):
    assert described(ask(query, t=values)) == described(expected)


def test_nanoseconds_go_from_a_file_through_a_query_to_a_file(flow):
    times = pa.array(NANOSECONDS, pa.timestamp("ns"))
    table = pa.table(
        {"t": times, "zoned": times.cast(pa.timestamp("ns", "UTC")), "d": times.cast("int64").cast("duration[ns]")}
    )
    pq.write_table(table, flow.folder / "in.parquet")
    flow.define("workflow.query('from e order by t', e=workflow.relation('e', path='in.parquet')).save('out.parquet')")
    flow.go()
    assert pq.read_table(flow.folder / "out.parquet").equals(table.sort_by("t"))
    stored = flow.sql("select json_extract(value, '$.t') from tuples where relation = 'e' and place = '0'")
    assert stored == [("2023-11-14T22:13:20.123456789",)]


def test_a_table_given_as_rows_keeps_its_nanoseconds(compute):
    rows = Workflow("test").relation("t", rows=pa.table({"t": pa.array(NANOSECONDS, pa.timestamp("ns"))}))
    assert compute(rows.map(lambda row: {"n": nanoseconds.count(row["t"])})) == [{"n": n} for n in NANOSECONDS]


def test_a_query_has_one_thread_and_so_one_answer(ask):
    assert ask("select current_setting('threads') as v from t", t=[1]) == [1]


@pytest.mark.parametrize(("row", "message"), [({"t": 1, "T": 2}, 'take the column "t" for "T"'), ({0: 1}, "not 0")])
def test_a_column_that_sql_cannot_name_is_refused(compute, row, message):
    workflow = Workflow("test")
    with pytest.raises(hws.JobError, match=message):
        compute(workflow.query('select "T" + 1 from d', d=workflow.relation("d", rows=[row])))
