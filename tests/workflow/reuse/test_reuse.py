import os
import shutil
import signal

import pytest
from launching import wait, wait_for

from hws.errors import InputError
from hws.workflow.fingerprints import files, scripts
from hws.workflow.reuse import store


def edit(flow, name, old, new):
    """Keeps the size and the time, so that only the content tells."""
    path = flow.folder / name
    before = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_what_depends_on_an_edit_runs_again(flow):
    flow.write("helper.py", "STEP = 1")
    flow.write("add.py", "import sys, helper\nopen('output.csv', 'w').write(f'n\\n{int(sys.argv[1]) + helper.STEP}')")
    body = """
        def scale(row):
            return {"n": row["n"] * workflow.params["factor"]}
        def total(rows):
            return {"total": sum(row["n"] for row in rows) + 0}
        numbers = workflow.sweep("s", n=workflow.params["ns"]).map(scale)
        numbers.map(Program([sys.executable, "-SB", "add.py", "{n}"])).reduce(total).save("out.jsonl")
    """
    flow.define(body, "params={'ns': [1, 2], 'factor': 10}")

    def check(calls, total, **options):
        assert list(flow.resume(**options).values()) == calls
        assert flow.rows() == [{"total": total}]

    check([2, 2, 1], 32, ranks=2)
    check([1, 1, 1], 63, ns="[3, 1, 2]")
    edit(flow, "workflow.py", "def scale", "# A comment.\n\ndef scale")
    os.utime(flow.folder / "add.py")
    check([0, 0, 0], 32, ranks=3)
    edit(flow, "helper.py", "1", "2")
    check([0, 2, 1], 34)
    edit(flow, "add.py", "+ helper", "- helper")
    check([0, 2, 1], 26)
    edit(flow, "workflow.py", "+ 0", "+ 5")
    check([0, 0, 1], 31)
    check([2, 1, 1], 61, factor=20)


def test_files_count_by_content_however_they_are_reached(flow):
    for name in ("a.txt", "b.txt", "table.txt"):
        flow.write(name, "1")
    flow.define("""
        import functools
        def note():
            with open("calls.log", "a") as log:
                log.write("call\\n")
        @functools.cache
        def table(name):
            return Path(name + ".txt").read_text()
        def computed(row):
            note()
            return {"text": Path(row["name"] + ".txt").read_text()}
        def cached(row):
            return {"text": table("table")}
        def forked(row):
            return computed(row)
        copy = Program(["sh", "-c", '(echo text; cat "$0") > output.csv; echo >> "$1"', "{path}", Path("calls.log")])
        rows = workflow.relation("rows", rows=[{"name": name, "path": f"{name}.txt"} for name in "ab"])
        for name, program in {"computed": computed, "cached": cached, "forked": forked, "copy": copy}.items():
            rows.map(program, name=name, timeout=60 if name == "forked" else None).save(f"{name}.csv")
    """)
    assert set(flow.resume().values()) == {2}
    (flow.folder / "calls.log").unlink()
    assert set(flow.resume().values()) == {0}
    edit(flow, "table.txt", "1", "3")
    assert flow.resume() == {"computed": 0, "cached": 2, "forked": 0, "copy": 0}
    edit(flow, "b.txt", "1", "2")
    assert flow.resume() == {"computed": 1, "cached": 1, "forked": 1, "copy": 1}
    texts = [flow.lines(f"{name}.csv")[1:] for name in ("computed", "cached", "forked", "copy")]
    assert texts == [["1", "2"], ["3", "3"], ["1", "2"], ["1", "2"]]


def test_a_param_that_a_forked_function_keeps_counts_for_every_call(flow):
    body = """
        import functools
        @functools.cache
        def factor():
            return workflow.params["factor"]
        workflow.sweep("s", n=[1, 2]).map(lambda row: {"n": row["n"] * factor()}, timeout=60).save("out.jsonl")
    """
    flow.define(body, "params={'factor': 10}")
    flow.resume()
    flow.resume(factor=20)
    assert flow.rows() == [{"n": 20}, {"n": 40}]


def test_a_file_rewritten_in_a_folder_during_the_run_is_seen(flow, monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_NANOSECONDS", 0)
    part = flow.write("parts/1", "x")
    before = files.digest(str(part.parent))
    assert files.digest(str(part.parent)) == before
    part.write_text("xx")
    assert files.digest(str(part.parent)) != before


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("main.py", "from tools import (\n    other,  # Not (yet) used.\n    step,\n)"),
        ("main.py", "from tools import other, \\\n    step"),
        ("main.py", "if True: import tools.step"),
        ("tools/deep/main.py", "from ..step import K"),
    ],
)
def test_a_script_leads_to_what_it_imports(flow, path, text):
    flow.write("tools/step.py", "K = 1")
    flow.write(path, text)
    assert str(flow.folder / "tools" / "step.py") in scripts.reach([str(flow.folder / path)])[0]


def test_a_relative_import_within_a_function_counts(flow):
    flow.write("tools/__init__.py", "")
    flow.write("tools/step.py", "K = 1")
    flow.write("tools/main.py", "def add(row):\n    from .step import K\n    return {'n': row['n'] + K}")
    flow.define("from tools.main import add\nworkflow.sweep('s', n=[1, 2]).map(add).save('out.jsonl')")
    flow.resume()
    flow.write("tools/step.py", "K = 10")
    flow.resume()
    assert flow.rows() == [{"n": 11}, {"n": 12}]


def test_a_result_whose_file_is_gone_is_made_again(flow):
    flow.define("""
        def make(row):
            (path := current().folder / "made.txt").write_text(str(row["n"]))
            return {"file": path}
        made = workflow.sweep("s", n=[1, 2]).map(make)
        made.map(lambda row: {"text": row["file"].read_text()}, name="read").save("out.jsonl")
    """)
    flow.resume()
    shutil.rmtree(next(flow.folder.glob("store/work/make/0-*")))
    assert flow.resume()["make"] == 1
    assert flow.rows() == [{"text": "1"}, {"text": "2"}]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGUSR1, 75)])
def test_a_killed_workflow_resumes_on_other_ranks(flow, number, status):
    flow.define("""
        def work(row):
            with open("calls.log", "a") as log:
                log.write(f"{row['n']}\\n")
            while row["n"] >= 20 and not os.path.exists("go"):
                time.sleep(0.01)
            time.sleep(0.005)
            return row
        workflow.sweep("s", n=range(200)).map(work).save("out.jsonl")
    """)
    process = flow.start("workflow.py", "--checkpoint", "store")
    wait_for(lambda: (flow.folder / "calls.log").exists() and "20" in flow.lines("calls.log"))
    os.kill(process.pid, number)
    flow.write("go", "")
    assert wait(process).returncode == status
    assert not (flow.folder / "out.jsonl").exists()
    flow.resume(ranks=2)
    assert flow.rows() == [{"n": n} for n in range(200)]
    assert len(flow.lines("calls.log")) == 200 + (number == signal.SIGKILL)


def test_a_segment_cut_or_damaged_anywhere_gives_no_wrong_result(tmp_path):
    store.prepare(tmp_path, {})
    writer, keys = store.ResultStore(tmp_path, []), [bytes([n]) * 32 for n in range(1, 4)]
    for key in keys:
        writer.add(key, store.RESULT, key[0])
    whole = writer.path.read_bytes()
    for at in range(len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]
        for damaged in (whole[:at], whole[:at] + bytes(200), flipped):
            writer.path.write_bytes(damaged)
            reader = store.ResultStore(tmp_path, store.list_segments(tmp_path))
            found = [[value for value, _ in reader.find(key)] for key in keys]
            assert all(values in ([], [key[0]]) for key, values in zip(keys, found, strict=True))
            assert all(found[: at * 3 // len(whole)])


def test_another_version_of_the_store_is_refused(tmp_path):
    store.prepare(tmp_path, {})
    (tmp_path / "results" / "format.json").write_text('{"version": 99}')
    with pytest.raises(InputError, match="version 99"):
        store.prepare(tmp_path, {})


def test_a_function_with_state_that_cannot_be_seen_is_never_reused(flow):
    flow.define("""
        counter = (n for n in range(9))
        workflow.sweep("s", n=[1]).map(lambda row: {"n": next(counter)})
    """)
    assert flow.resume() == flow.resume() == {"map": 1}
    assert "map is never reused" in flow.sql("select plan from run")[0][0]


@pytest.mark.parametrize(("params", "others"), [("{'token': 'open-sesame-123'}", 0), ("{'size': 3}", 0o044)])
def test_a_store_is_private_if_the_workflow_has_secrets(flow, params, others):
    flow.define('os.umask(0o022)\nworkflow.sweep("s", n=[1]).map(lambda row: row)', f"params={params}")
    assert flow.resume() == {"map": 1}
    results = flow.folder / "store" / "results"
    assert list(results.glob("*.segment"))
    assert {path.stat().st_mode & 0o066 for path in (results, *results.iterdir())} == {others}
    assert flow.resume() == {"map": 0}
