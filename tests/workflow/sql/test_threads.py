"""A query runs on several threads only where they give exactly the answer of one."""

from contextlib import nullcontext

import pytest

from hws.scheduler.plan import cores
from hws.sql import expressions
from hws.workflow import Workflow
from hws.workflow.sql import threads


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(cores, "whole_node", lambda: nullcontext(4))


@pytest.fixture(scope="module")
def connection():
    with expressions.connect() as connection:
        rows = f"range({2 * threads.LEAST_ROWS + 1000})"
        columns = "range as id, hash(range) % 1000 as k, 1 / (1 + range) as x, 'w' || range % 77 as word"
        connection.execute(f"create table t as select {columns} from {rows}")
        yield connection


@pytest.mark.parametrize(
    "sql",
    [
        "select count(*), count(distinct word), sum(id), avg(id), max(x), median(x) from t;",
        "select word, sum(id) as total from t group by word order by word desc",
        "select k, word, count(*) from t where k < 9 group by all order by all",
        "select k, min(x) from t group by k order by min(x), k limit 5",
        "select a.id, b.word from t a join t b on a.id = b.id + 1 where a.k = 1 order by a.id",
        "with few as (from t where k < 3) select distinct word from few order by 1",
    ],
)
def test_these_use_threads(connection, sql):
    connection.execute(f"drop table if exists {threads._RESULT}")
    assert threads.answer(connection, sql).fetchall() == connection.sql(sql).fetchall()


@pytest.mark.parametrize(
    "sql",
    [
        "select sum(x) from t",
        "select sum(id * 0.5::double) from t",
        "select stddev(id) from t",
        "select round(x - 0.25) as whole, count(*) from t group by whole order by whole",
        "select min(round(x - 0.25)) from t",
        "select word, first(id) from t group by word order by word",
        "select word, list(id) from t group by word order by word",
        "select word, count(*) from t group by word",
        "select id, word from t order by word",
        "select id from t order by word",
        "select id, k from t order by k limit 1",
        "select * from (from t order by k limit 10) order by id",
        "select distinct on (k) k, id from t order by k",
        "select id, random() from t",
        "select list_transform([id], lambda n: n + random()) from t",
        "select id, row_number() over () from t order by id",
        "select id from t using sample 10 order by id",
        "select a.id from t a join t b using (id)",
        "select word collate nocase as w from t group by w order by w",
    ],
)
def test_these_stay_on_one(connection, sql):
    connection.execute(f"drop table if exists {threads._RESULT}")
    assert threads.answer(connection, sql) is None
    assert connection.sql("select current_setting('threads')").fetchall() == [(1,)]


def test_a_workflow_gets_the_same_tuples(compute, monkeypatch):
    results, answer = [], threads.answer
    monkeypatch.setattr(threads, "LEAST_ROWS", 1)
    monkeypatch.setattr(threads, "answer", lambda *arguments: results.append(answer(*arguments)) or results[-1])
    workflow = Workflow("threads", history=None)
    rows = workflow.relation("rows", rows=[{"n": n, "pair": (n, "a")} for n in range(9)])
    largest = workflow.query("select n, pair, n * 1.5 as more from t order by n desc limit 2", t=rows)
    assert compute(largest) == [{"n": 8, "pair": [8, "a"], "more": 12.0}, {"n": 7, "pair": [7, "a"], "more": 10.5}]
    assert results[0] is not None
