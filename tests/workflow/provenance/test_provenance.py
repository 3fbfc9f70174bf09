import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import sqlite3
import tracemalloc
from contextlib import suppress

import pytest
from launching import wait, wait_for
from prov.model import ProvActivity, ProvDerivation, ProvDocument

from hws.cli import main
from hws.workflow.provenance import database, lineage, prov_json

BODY = """
    def split(row):
        for part in range(row["parts"]):
            (file := current().folder / f"{part}.txt").write_text(row["id"])
            yield {"id": row["id"], "part": part, "file": file}
    def count(rows):
        return {"id": rows[0]["id"], "count": len(rows), "odd": float("nan")}
    parts = workflow.relation("days", path="days.csv").split_map(split).filter(lambda row: row["part"], name="late")
    pairs = workflow.query("select * from a, b where part < k", a=parts, b=workflow.sweep("ks", k=[0, 2, 9]))
    pairs.reduce(count, by=["id"]).save("out.csv")
    workflow.query("select count(*) as n from a", a=parts, name="total")
"""


@pytest.fixture
def ran(flow):
    flow.write("days.csv", "id,parts\n007,2\n008,3\n")
    flow.define(BODY, "params={'unused': 1}")
    flow.go()
    return flow


def ask(flow, *words, **options):
    return flow.run("provenance", "run", *words, **options)


def test_the_record_has_the_run_its_tuples_and_their_origins(ran):
    assert ran.sql("pragma user_version") == [(1,)]
    assert ran.sql("select status, ranks, json_extract(environment, '$.packages.hws') is not null from run") == [
        ("done", 1, 1)
    ]
    stored = {"days": 2, "ks": 3, "late": 3, "query": 5, "count": 2, "total": 1}
    assert dict(ran.sql("select relation, count(*) from tuples where json_valid(value) group by 1")) == stored
    calls = {"split": 2, "late": 5, "query": 1, "count": 2, "total": 1}
    assert (
        dict(ran.sql("select activity, count(*) from activations join reporters on reporter = id group by 1")) == calls
    )
    pairs = """select count(*) from tuples as pair join lineage using (relation, place)
               join tuples as parent
               on (parent.relation, parent.place) = (lineage.parent_relation, lineage.parent_place)
               where pair.relation = 'query' and json_patch(pair.value, parent.value) = json(pair.value)"""
    assert ran.sql(pairs) == [(10,)]
    assert ran.sql("select parent_relation, parent_place from lineage where relation = 'total'") == [("late", None)]
    files = ran.sql("select path, sha256, role from files")
    assert {role for _, _, role in files} == {"workflow", "program", "input", "value", "output"}
    assert all(hashlib.sha256((ran.folder / path).read_bytes()).hexdigest() == hashed for path, hashed, _ in files)


def test_questions_are_answered(ran):
    assert ask(ran, "sql", "select count(*) as n from relations").stdout == "n\n6\n"
    assert "readonly" in ask(ran, "sql", "delete from tuples", status=2).stderr
    assert "late: 5 done" in ask(ran).stdout
    why = ask(ran, "why", "out.csv", "--row", "1").stdout
    assert why == ask(ran, "why", "count", "--where", "id=007").stdout
    assert f"row 1 of {ran.folder}/days.csv (sha256 " in why
    assert "by SplitMap split" in why
    assert "008" not in why
    assert '"k": 0' not in why
    made = next(ran.folder.glob("run/work/split/1-*/2.txt"))
    assert "row 2 of" in ask(ran, "why", made).stdout
    assert 'did you mean "out.csv"' in ask(ran, "why", "outs.csv", status=2).stderr


def test_the_exports_are_whole(ran):
    text = ask(ran, "prov").stdout
    document = ProvDocument.deserialize(content=text, format="json")
    assert len(list(document.get_records(ProvActivity))) == 1 + ran.sql("select count(*) from activations")[0][0]
    assert len(list(document.get_records(ProvDerivation))) == 2 + ran.sql("select count(*) from lineage")[0][0]
    raw = json.loads(text)
    declared = {*raw["entity"], *raw["activity"], *raw["agent"]}
    relations = (one for kind in raw.keys() - {"prefix", "entity", "activity", "agent"} for one in raw[kind].values())
    assert {name for relation in relations for name in relation.values()} <= declared

    ran.write("days.csv", "changed")
    assert "days.csv is not in the crate" in ask(ran, "crate", "-o", "crate").stderr
    graph = {one["@id"]: one for one in json.loads((ran.folder / "crate/ro-crate-metadata.json").read_text())["@graph"]}
    root = graph[graph["ro-crate-metadata.json"]["about"]["@id"]]
    action = graph[root["mentions"][0]["@id"]]
    assert action["instrument"] == root["mainEntity"] == {"@id": "workflow.py"}
    assert graph["#hws"].keys() >= {"name", "url", "version"}
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}\+00:00", action["endTime"])
    assert action["result"] == [{"@id": "outputs/out.csv"}]
    assert ran.lines("crate/outputs/out.csv") == ran.lines("out.csv")
    assert all(
        part["@id"].startswith("file:") or (ran.folder / "crate" / part["@id"]).exists() for part in root["hasPart"]
    )
    assert "exists already" in ask(ran, "crate", "-o", "crate", status=2).stderr


def test_it_can_be_read_during_the_run_and_a_reader_holds_nothing_up(flow):
    flow.define("""
        def work(row):
            time.sleep(0 if os.path.exists("go") else 0.05)
            return row
        workflow.sweep("s", n=range(5000)).map(work)
    """)
    process = flow.start("workflow.py", "--run-dir", "run", ranks=2)

    def has_begun():
        with suppress(sqlite3.OperationalError):
            return (flow.folder / "run/provenance.sqlite").exists() and flow.sql("select * from activations")

    wait_for(has_begun)
    assert ask(flow).stdout.startswith("test: running\n  work: ")
    reader = sqlite3.connect(flow.folder / "run/provenance.sqlite")
    reader.execute("begin").execute("select * from run").fetchall()
    flow.write("go", "")
    assert wait(process).returncode == 0
    reader.close()
    assert flow.sql("select count(distinct place), count(distinct reporter) from activations") == [(5000, 2)]


def test_a_failure_is_recorded_though_the_recorder_is_stuck_in_a_call(flow):
    body = """
        def work(row):
            if row["n"] == 0:
                Path("stuck").touch()
                time.sleep(100)
            while not os.path.exists("stuck"):
                time.sleep(0.01)
            raise ValueError("no good")
        workflow.sweep("s", n=range(2)).map(work)
    """
    flow.define(body, "dispatch='static'")
    flow.go(ranks=2, status=1, timeout=60)
    assert "no good" in flow.summary()["failures"][0]["message"]
    assert ask(flow).stdout.startswith("test: failed\n  work: 1 failed")


def test_without_provenance_there_is_only_the_summary(flow):
    flow.define("workflow.sweep('s', n=range(3)).filter(lambda row: row['n'], name='some')", "provenance=False")
    flow.go()
    figures = flow.summary()["activities"]["some"]
    assert figures.pop("seconds") > 0
    assert figures == {"activations": 3, "reused": 0, "failed": 0, "tuples_in": 3, "tuples_out": 2}
    assert "name the run directory of a workflow" in ask(flow, status=2).stderr


def test_sql_reaches_no_other_file(ran, capsys):
    def status(query):
        return main(["provenance", str(ran.folder / "run"), "sql", query])

    other = ran.folder / "other.db"
    for query in (
        f"attach '{other}' as o",
        f"vacuum into '{other}'",
        "pragma query_only = 0",
        "pragma user_version = 2",
    ):
        assert status(query) == 2
        assert "sql only reads" in capsys.readouterr().err
    assert status("select load_extension('x')") == status("create temp table t (a)") == 2
    assert not other.exists()
    assert status("pragma user_version") == status("select name from pragma_table_info('relations')") == 0
    assert status("select key from run, json_each(params)") == 0
    assert capsys.readouterr().out == "user_version\n1\nname\nname\nsource\nfragment\nkey\nunused\n"


def activations(first, count):
    return {
        "activations": [("a", str(n), 1, 0, 0.0, 0.0, "done", "x" * 500, None) for n in range(first, first + count)]
    }


def test_without_locks_a_reader_sees_whole_reports_while_they_are_written(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(fcntl, "lockf", refuse)
    writer, written = database.RecordWriter(tmp_path), [0]
    writer.insert({"run": [("w", "", "", "running", 0, None, 1, "{}", "{}", "{}")]})
    copy = shutil.copyfile
    # The writer goes on between the copies of the file and its log, at times far enough to start the log afresh.
    steps = iter([100, 10_000, 100, 100, 0, 0, 9000, 100])

    def copy_and_write(source, target):
        copy(source, target)
        writer.insert(activations(written[0], count := next(steps, 0)))
        written[0] += count

    monkeypatch.setattr(shutil, "copyfile", copy_and_write)
    for _ in range(4):
        before = written[0]
        with database.reading(tmp_path) as connection:
            assert connection.execute("pragma integrity_check").fetchone()[0] == "ok"
            assert before <= connection.execute("select count(*) from activations").fetchone()[0] <= written[0]
    writer.close("done", 1.0)
    assert [path.name for path in tmp_path.iterdir()] == [database.FILE]
    with database.reading(tmp_path) as connection:
        assert connection.execute("select count(*) from activations").fetchone()[0] == written[0] == 19_400


def test_the_prov_export_holds_nothing_for_each_activation(ran):
    with database.reading(ran.folder / "run", as_copy=True) as connection, open(os.devnull, "w") as file:
        rows = [("split", *row[1:]) for row in activations(10, 3000)["activations"]]
        with connection:
            connection.executemany("insert into activations values (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        connection.executescript(lineage.INDEXES)
        tracemalloc.start()
        prov_json.export(connection, file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 200_000


def test_outputs_whose_paths_are_not_their_files(flow):
    flow.define("""
        rows = workflow.sweep("rows", day=[1, 2], n=[7])
        rows.save("one-{instance}.csv").save("days", use="csv", partition_by="day").save("rolled-{part}.csv")
    """)
    flow.go()
    for name in ("one-0.csv", "one-{instance}.csv", "days"):
        assert "rows[1]" in flow.run("provenance", "run", "why", name, "--row", "2").stdout
    assert not flow.run("provenance", "run", "crate", "-o", "crate").stderr
    copies = {str(path.relative_to(flow.folder / "crate/outputs")) for path in flow.folder.glob("crate/*/**/*.csv")}
    assert copies > {"one-0.csv", "days/day=1/hws-part-0.csv", "days/day=2/hws-part-0.csv"}
