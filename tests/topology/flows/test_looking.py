"""count, schema and run, what a notebook shows, and a topology that is used again and again."""

import gc
import operator
import weakref
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.testing import run_topology

pytestmark = pytest.mark.usefixtures("simulated")

TABLE = pa.table({"n": pa.array(range(30), pa.int32()), "<b>$x$": ["<i>"] * 30})


@pytest.fixture
def job():
    pq.write_table(TABLE, "rows.parquet", row_group_size=10)
    return hws.Topology()


def never(record):
    raise AssertionError("it ran")


def note(name):
    with open(name, "a") as file:
        print(1, file=file)


def test_count(job):
    rows = job.read("rows.parquet")
    flows = [rows, rows.where("n < 4"), rows.where("n < 0"), rows.group_by(n="sum(n)"), job.items([None, []])]
    assert [flow.count() for flow in flows] == [30, 4, 0, 1, 2]


def test_a_schema_that_the_plan_knows_needs_no_run(job):
    rows = job.read("rows.parquet").filter(never)
    assert rows.schema == rows.sample(0.5).limit(3).union(rows).schema == TABLE.schema
    assert rows.group_by("n", mean="avg(n)").schema == pa.schema({"n": pa.int32(), "mean": pa.float64()})
    assert job.items(np.zeros(3, [("a", "f4")])).filter(never).schema == pa.schema({"a": pa.float32()})


@pytest.mark.parametrize(
    "function",
    [
        lambda row: row,
        lambda row: {"n": 0.5, "late": "x"} if row["n"] == 29 else {"n": row["n"]},
        lambda row: {"n": row["n"] << 29},
    ],
)
def test_the_schema_of_a_functions_rows_is_that_of_collect(job, function):
    flow = job.read("rows.parquet").map(function)
    assert flow.schema == flow.collect().schema


def test_the_schema_of_other_records_is_what_table_steps_see(job):
    Path("a.txt").write_text("a\n")
    assert job.read("a.txt").schema == pa.schema({"line": pa.string()})
    assert job.items([(1, "a")]).schema.names == ["column0", "column1"]
    with pytest.raises(hws.JobError, match="has no schema, since its records are not rows"):
        _ = job.items([object]).schema


def test_run_writes_only_its_own(job):
    numbers = job.items([1, 2]).write("all.txt")
    numbers.map(never)
    doubled = numbers.map(lambda n: 2 * n)
    doubled.write("a.txt").write("b.txt").run()
    assert {path.name: path.read_text() for path in Path().glob("*.txt")} == {"a.txt": "2\n4\n", "b.txt": "2\n4\n"}
    Path("a.txt").unlink()
    doubled.write("b.txt").run()
    assert not Path("a.txt").exists()
    doubled.run()
    assert Path("a.txt").exists()


def test_run_calls_a_function_at_the_end(job):
    job.items([Path("made")]).map(Path.touch).run()
    assert Path("made").exists()
    with pytest.raises(hws.TopologyError, match="this flow writes nothing"):
        job.items([1]).run()


def test_a_collect_keeps_nothing_and_drops_no_other_work(job):
    numbers, functions = job.items([1, 2]), []
    for turn in range(3):
        job.items([Path(f"made{turn}")]).map(Path.touch)
        functions.append(weakref.ref(function := lambda n, turn=turn: n * turn))
        assert numbers.map(function).reduce(operator.add).collect(ranks=1) == [3 * turn]
    del function
    gc.collect()
    assert [it() for it in functions] == [None] * 3
    run_topology(job)
    assert len(list(Path().glob("made*"))) == 3


@pytest.fixture
def shell(job):
    module = pytest.importorskip("IPython.core.interactiveshell")
    config = pytest.importorskip("traitlets.config").Config(HistoryManager={"enabled": False})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
        patch.setitem(module.sys.modules, "__main__", module.sys.modules["__main__"])
        shell = module.InteractiveShell.instance(config=config, user_ns={"job": job, "never": never, "note": note})
        shell.display_formatter.active_types = shell.display_formatter.format_types
        yield shell
    module.InteractiveShell.clear_instance()


def run_cell(shell, text):
    outcome = shell.run_cell(text, store_history=True)
    outcome.raise_error()
    return outcome.result


def test_a_notebook_shows_columns_and_rows_as_text(shell):
    for text, part in [
        ("job.read('rows.parquet').filter(never)", "<td>n</td><td>int32</td>"),
        ("job.read('rows.parquet').head(2)", "<td>1</td><td>&lt;i&gt;</td></tr></tbody>"),
        ("job.read('rows.parquet').map(never)", "not known until it runs"),
        ("job.read('<b>.parquet')", "&lt;b&gt;.parquet"),
    ]:
        page = shell.display_formatter.format(run_cell(shell, text))[0]["text/html"]
        assert part in page and "<b>" not in page and "$x$" not in page


def test_a_cell_may_be_run_again_before_the_job_is(shell, job):
    cell = """
job.items([1]).map(str, name="text").write("out.txt")
job.items(["log"]).map(note)
"""
    run_cell(shell, cell)
    run_cell(shell, cell)
    run_topology(job)
    assert Path("out.txt").read_text() == Path("log").read_text() == "1\n"
