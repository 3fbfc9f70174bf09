import datetime
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.workflow import Workflow, current, spool
from hws.workflow.sql import database


def relation(rows):
    return Workflow("test").relation("rows", rows=rows)


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_operators_keep_the_order_of_their_inputs(compute, ranks):
    offset = 100
    pairs = Workflow("test").sweep("pairs", n=[3, 1, 2], kind=["a", "b"])
    parts = pairs.split_map(lambda row: ({**row, "part": part} for part in range(row["n"])))
    kept = parts.filter(lambda row: row["part"] != 1).map(lambda row: {"kind": row["kind"], "x": row["part"] + offset})
    groups = kept.reduce(lambda rows: {"kind": rows[0]["kind"], "all": [row["x"] for row in rows]}, by=["kind"])
    whole = kept.reduce(lambda rows: {"count": len(rows)})
    assert compute(groups, whole, ranks=ranks) == [
        [{"kind": "a", "all": [100, 102, 100, 100]}, {"kind": "b", "all": [100, 102, 100, 100]}],
        [{"count": 8}],
    ]


def test_nothing_runs_before_the_workflow_does():
    calls = []
    Workflow("test").relation("absent", path="absent.csv").map(calls.append).save("never.csv")
    assert not calls


def test_a_function_cannot_change_what_another_sees(compute):
    def split(row):
        reused = {"items": row["items"]}
        for reused["part"] in range(2):
            yield reused

    def append(row):
        row["items"].append(row["part"])
        return row

    rows = relation([{"items": []}]).split_map(split).filter(lambda row: row.pop("items") is not None).map(append)
    assert compute(rows) == [{"items": [0], "part": 0}, {"items": [1], "part": 1}]


@pytest.mark.parametrize("ranks", [1, 4])
def test_equal_keys_make_one_group(compute, ranks):
    keys = [1, None, math.nan, 1.0, "1", [1, 2], np.int64(1), None, float("nan"), (1, 2)]
    groups = relation([{"key": key} for key in keys]).reduce(lambda rows: {"size": len(rows)}, by="key")
    assert [group["size"] for group in compute(groups, ranks=ranks)] == [3, 2, 2, 1, 2]


def test_a_query_gives_plain_python_values(compute):
    rows = relation([{"id": "007", "n": 2, "file": Path("/a"), "none": None}, {"id": 12, "n": 3, "late": 0.5}])
    sql = """select a.id, b.id, a.file, sum(a.n) over () as total, a.n * 1.5 as more, b.late, upper(a.none) as none,
             date '2024-01-31' as day from a, b where a.n < b.n"""
    shown = rows.workflow.query(sql, a=rows, b=rows).map(lambda row: {"row": repr(row)})
    expected = {"id": "007", "id_1": 12, "file": Path("/a"), "total": 2, "more": 3.0, "late": 0.5, "none": None}
    assert compute(shown) == [{"row": repr(expected | {"day": datetime.date(2024, 1, 31)})}]


def test_empty_relations_flow_through_everything(compute):
    rows = relation([{"a": 1, "b": "x"}])
    none = rows.filter(lambda row: False).save("none.csv")
    unknown = none.map(lambda row: row)
    query = rows.workflow.query
    assert compute(
        unknown.reduce(lambda group: {}, by=["a"]),
        query("select count(*) as n, sum(c) as total from t where d like 'x%'", t=unknown),
        query("select * from rows left join t using (a)", rows=rows, t=unknown),
        query("select count(*) as n from t", t=unknown),
        query("select * from t", t=none).save("query.csv"),
        ranks=2,
    ) == [[], [{"n": 0, "total": None}], [{"a": 1, "b": "x"}], [{"n": 0}], []]
    assert Path("none.csv").read_text() == Path("query.csv").read_text() == "a,b\n"


@pytest.mark.parametrize("name", ["x.csv", "x.tsv.gz", "x.jsonl", "x.parquet", "x.h5", "x.npy"])
def test_what_is_saved_can_be_read_back(compute, name):
    rows = [{"id": "007", "n": 1, "x": 0.5}, {"id": "a,b", "n": 2, "x": 1.5}]
    saved = relation(rows).save(name)
    assert compute(saved, saved.filter(lambda row: False).save(f"empty-{name}")) == [rows, []]
    assert compute(Workflow("test").relation("back", path=name), ranks=2) == rows
    assert compute(Workflow("test").relation("back", path=f"empty-{name}")) == []


def test_a_table_has_the_columns_of_all_its_tuples(compute):
    compute(relation([{"a": None}, {"b": "007"}, {"b": 12, "a": 1}]).save("x.csv").save("x.parquet"))
    assert Path("x.csv").read_text() == 'a,b\n"",\n,007\n1,12\n'
    assert pq.read_table("x.parquet").to_pydict() == {"a": [None, None, 1], "b": [None, "007", "12"]}


def test_rows_come_from_tables_lines_and_lists_of_files(compute):
    Path("words.txt").write_text("one\ntwo\n")
    workflow = Workflow("test")
    assert compute(
        workflow.relation("table", rows=pa.table({"a": [1]})),
        workflow.relation("lines", path="words.txt"),
        workflow.relation("files", rows=[{"f": "words.txt"}], files="f").map(
            lambda row: {"n": row["f"].stat().st_size}
        ),
    ) == [[{"a": 1}], [{"line": "one"}, {"line": "two"}], [{"n": 8}]]


def test_relations_larger_than_memory_wait_on_disk(compute, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2000)
    numbers = Workflow("test").sweep("numbers", n=range(500)).map(lambda row: {**row, "key": row["n"] % 3})
    groups = numbers.reduce(lambda rows: {"all": [row["n"] for row in rows]}, by=["key"])
    copy = numbers.workflow.query("select n from numbers", numbers=numbers)
    assert compute(groups, copy, ranks=3) == [
        [{"all": list(range(key, 500, 3))} for key in range(3)],
        [{"n": n} for n in range(500)],
    ]


def test_a_query_larger_than_its_memory_spills(compute, monkeypatch):
    monkeypatch.setattr(database, "MEMORY_LIMIT", "48MB")
    workflow = Workflow("test")
    pairs = 'select distinct a.n * 5000 + b.n, a.n, b.n from "Odd name" as a, "Odd name" as b'
    counted = workflow.query(f"select count(*) as n from ({pairs})", **{"Odd name": workflow.sweep("s", n=range(1500))})
    assert compute(counted, workflow.query("select 1 as one")) == [[{"n": 1500**2}], [{"one": 1}]]


@pytest.mark.parametrize("sql", ["select sum(hash(range)) from range(1e15::bigint)", "from range(1e15::bigint)"])
def test_a_query_has_a_timeout_and_retries(flow, sql):
    flow.define(f"workflow.query({sql!r}, timeout=0.3, retries=1)")
    assert 'activity "query" failed in 2 attempts: it timed out after 0.3 s' in flow.go(status=1).stderr
    assert flow.sql("select attempt, status from activations") == [(1, "failed"), (2, "failed")]
    assert flow.sql("select count(*) from tuples") == [(0,)]


def test_a_query_that_fails_midway_gives_each_row_once(flow):
    flow.define("""
        from hws.workflow.sql.database import QueryDatabase
        rows, faults = QueryDatabase._rows, [OSError("the disk is full")]
        def flaky(*arguments):
            yield from rows(*arguments)
            if faults:
                raise faults.pop()
        QueryDatabase._rows = flaky
        numbers = workflow.sweep("numbers", n=[1, 2])
        workflow.query("from timeout", timeout=numbers, retries=1).save("out.jsonl")
    """)
    assert "2 run, 0 reused, 0 failed" in flow.go().stderr
    assert flow.rows() == [{"n": 1}, {"n": 2}]
    assert flow.sql("select place, parent_place from lineage") == [("0", "0"), ("1", "1")]


def test_a_seed_follows_the_tuple_and_not_its_place(compute):
    def seeds(values, ranks, **options):
        rows = Workflow("test", **options).sweep("s", n=values).map(lambda row: {**row, "seed": current().seed})
        return {row["n"]: row["seed"] for row in compute(rows, ranks=ranks)}

    first = seeds([1, 2, 3], 1)
    assert len(set(first.values())) == 3
    assert first.items() < seeds([0, 3, 2, 1], 3).items()
    assert not first.items() & seeds([1, 2, 3], 1, seed=1).items()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda rows: rows.map(lambda row: None), "a tuple is a dict, but the function gave None"),
        (lambda rows: rows.split_map(lambda row: 3), "must return a list of dicts"),
        (lambda rows: rows.map(lambda row: {"f": lambda: 0}), "cannot be sent to another rank"),
        (lambda rows: rows.map(lambda row: exit(3)), "SystemExit: 3"),
        (lambda rows: rows.reduce(len, by=["sise"]), 'by= names "sise".*did you mean "size"'),
        (lambda rows: rows.filter(bool, reads=["sise"]), 'reads= names "sise"'),
        (lambda rows: rows.map(lambda row: {"size": 2, "b": 0}, writes="b"), 'changed the column "size"'),
        (lambda rows: rows.map(dict, columns=["other"]), "columns= declares"),
        (lambda rows: rows.map(dict, columns={"size": str}), "which is no str"),
        (lambda rows: rows.workflow.query("select nope from t", t=rows), 'activity "query" failed.*nope'),
        (lambda rows: rows.workflow.query("select error('no') from t", t=rows), 'activity "query" failed.*no'),
    ],
)
def test_faults_in_a_run_name_their_cause(compute, build, message):
    with pytest.raises(hws.JobError, match=message):
        compute(build(relation([{"size": 1}])))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("workflow.relation('a')", "needs either path= or rows="),
        ("workflow.sweep('a', n=[1]); workflow.sweep('a', n=[1])", 'there already is a relation "a"'),
        ("workflow.sweep('a', n=[1]).map(dict, retrys=1)", 'did you mean "retries"'),
        ("workflow.sweep('a', n=[1]).map(Program(['no-such-program']))", 'no program "no-such-program"'),
        ("workflow.sweep('a', n=[1]).map(Program(['sh', 'absent.sh']))", 'no script "absent.sh"'),
        ("workflow.sweep('a', n=[1]).save('out.xlsx')", "writes no .xlsx files"),
        ("workflow.query('selec 1')", "syntax error"),
        ("workflow.relation('a', path='absent.csv')", "absent.csv"),
    ],
)
def test_a_wrong_workflow_is_refused_before_any_work(flow, body, message):
    flow.define(body)
    stderr = flow.go(status=2).stderr
    assert message in stderr
    assert "Traceback" not in stderr


def test_set_overrides_params_by_their_type(flow):
    flow.define(
        "workflow.sweep('a', n=workflow.params['ns']).save(workflow.params['to'])", "params={'ns': [1], 'to': 'x'}"
    )
    flow.go(ns="[2, 3]", to="${odd}.csv", ranks=2)
    assert flow.lines("${odd}.csv") == ["n", "2", "3"]
    assert 'unknown param "nz"' in flow.go(nz=1, status=2).stderr
