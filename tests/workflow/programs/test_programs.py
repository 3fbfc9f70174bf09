import datetime
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from launching import wait, wait_for

import hws
from hws.workflow import Program, RFunction, Workflow

needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")

AWKWARD = {
    "id": "007",
    "digits": "12",
    "text": 'a,"b"\r\n c é',
    "empty": "",
    "none": None,
    "country": "NA",
    "n": 10**20,
    "x": 0.1 + 0.2,
    "whole": 2.0,
    "flag": True,
    "day": datetime.date(2024, 2, 29),
    "list": [1, "a"],
    "file": Path("/a/b"),
}


def relation(*rows):
    return Workflow("test").relation("rows", rows=rows)


def shown(rows):
    return rows.map(lambda row: {"row": repr(row)})


def writes(text):
    return Program(["sh", "-c", 'printf %s "$0" > output.csv', text])


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("command", [["cp", "input.csv", "output.csv"], ["true"]])
@pytest.mark.parametrize("row", [AWKWARD, {"only": None}, {"only": " "}, {"long": "x" * 200_000}])
def test_a_copied_tuple_comes_back_as_it_was(compute, command, row):
    assert compute(shown(relation(row).map(Program(command)))) == [{"row": repr(row)}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a,b,c,d,e,f\n007,12,1.5,,TRUE,12e34\n",
            [{"a": "007", "b": 12, "c": 1.5, "d": None, "e": True, "f": "12e34"}],
        ),
        ("\ufeffa\r\n007\r\n\r\n12\r\n", [{"a": "007"}, {"a": "12"}]),
        ('"","n","x","code","new"\n"1",1e+05,3,"8",NA\n', [{"n": 100000, "x": 3.0, "code": "8", "new": None}]),
        ("country,size\nNA,NA\nBR, 3\n", [{"country": "NA", "size": None}, {"country": "BR", "size": 3}]),
        ("a,x\n-0,-0\n1,-nan\n", [{"a": 0, "x": -0.0}, {"a": 1, "x": float("nan")}]),
        ("a\n", []),
        ("", []),
    ],
)
def test_new_values_get_the_type_that_loses_nothing(compute, text, expected):
    outputs = relation({"n": 1, "x": 0.5, "code": "7"}).split_map(writes(text))
    assert compute(shown(outputs)) == [{"row": repr(row)} for row in expected]


def test_declared_types_overrule_the_guess(compute):
    outputs = relation({"b": "007"}).map(writes("a,b,c\n12,007,2\n"), columns={"a": str, "b": int, "c": float})
    assert compute(shown(outputs)) == [{"row": repr({"a": "12", "b": 7, "c": 2.0})}]


def test_programs_filter_and_reduce(compute):
    rows = relation(*({"key": key, "n": n} for n, key in enumerate("abab")))
    total = 'NR > 1 { sum += $2 } END { print "key,sum\\n" key "," sum > "output.csv" }'
    assert compute(
        rows.filter(Program(["awk", "-F,", 'NR == 1 || $2 > 2 { print > "output.csv" }', "input.csv"])),
        rows.filter(writes("keep\nFALSE\n")),
        rows.reduce(Program(["awk", "-F,", "-v", "key={key}", total, "input.csv"]), by=["key"]),
        ranks=2,
    ) == [[{"key": "b", "n": 3}], [], [{"key": "a", "sum": 2}, {"key": "b", "sum": 4}]]


def test_a_value_is_one_argument_whatever_it_holds(compute):
    Path("echo.py").write_text("import csv, sys\ncsv.writer(open('output.csv', 'w')).writerows(['abcd', sys.argv[1:]])")
    value = "; touch made $(id) `id` * '{n}' \"x\""
    echoed = relation({"v": value, "n": 1}).map(Program(["echo.py", "{v}", "--n={n}", "{{n}}", "${n} {1,2}"]))
    assert compute(echoed) == [{"a": value, "b": "--n=1", "c": "{n}", "d": "${n} {1,2}"}]


def test_files_go_from_one_program_to_the_next(compute):
    Path("data").mkdir()
    Path("data/in.txt").write_text("hello")
    first = Program(["sh", "-c", 'tr a-z A-Z < "$0" > up.txt; printf "up\\nup.txt" > output.csv', "{path}"])
    second = Program(["sh", "-c", '(echo text; cat "$0" "$1") > output.csv', "{up}", "data/in.txt"])
    assert compute(relation({"path": "data/in.txt"}).map(first).map(second)) == [{"text": "HELLOhello"}]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (Program(["echo", "{sise}"]), 'names no column.*did you mean "size"'),
        (Program(["sh", "-c", "echo {text}"]), "would put 'a; b' into code"),
        (Program(["{text}"]), "a; b cannot be started"),
        (Program(["sh", "-c", "echo bye; kill -9 $$"]), r"killed by signal 9.*\n +bye"),
        (writes("a\n1\n2\n"), "output.csv has 2 rows"),
        (writes("a,b\n1\n"), "output.csv, line 2: it has 1 values"),
        (writes("a;b\n1,5;2\n"), "separated by commas"),
    ],
)
def test_a_program_s_faults_name_their_cause(compute, program, message):
    with pytest.raises(hws.JobError, match=message):
        compute(relation({"size": 1, "text": "a; b"}).map(program))


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_failure_names_the_activity_the_tuple_and_the_last_words(flow, ranks):
    flow.write("fit.sh", '[ "$1" != 7 ] || { echo "no convergence" >&2; exit 3; }')
    flow.define("workflow.sweep('s', n=range(9)).map(Program(['sh', 'fit.sh', '{n}']), retries=1).save('out.csv')")
    stderr = flow.go(status=1, ranks=ranks).stderr
    assert """activity "fit" failed on the tuple {'n': 7} in 2 attempts""" in stderr
    assert "ended with status 3; its last words:\n    no convergence" in stderr
    assert not (flow.folder / "out.csv").exists()
    assert [failure["tuple"] for failure in flow.summary()["failures"]] == [{"n": 7}]
    assert flow.sql("select status from run") == [("failed",)]
    assert flow.sql("select attempt from activations where error like '%no convergence%'") == [(1,), (2,)]


def test_failures_can_be_collected_and_are_counted(flow):
    flow.define("""
        def flaky(row):
            assert current().attempt > row["n"], "not yet"
            return row
        results = workflow.sweep("s", n=range(4)).map(flaky, retries=1, on_failure="collect").save("out.jsonl")
        results.failures.save("failed.jsonl")
    """)
    assert "2 failed (2 in flaky)" in flow.go(ranks=2).stderr
    assert flow.rows() == [{"n": 0}, {"n": 1}]
    assert [(row["n"], "not yet" in row["error"]) for row in flow.rows("failed.jsonl")] == [(2, True), (3, True)]


def test_children_have_their_own_folder_and_seed_and_no_trace_of_mpi(flow):
    flow.write(
        "look.sh", 'echo said; printf "cwd,seed,mpi\n%s,%s,%s" "$PWD" $HWS_SEED $(env | grep -c ^PMI) > output.csv'
    )
    flow.define("""
        def count(row):
            return {**row, "mpi": row["mpi"] + subprocess.check_output(["env"]).count(b"\\nPMI")}
        workflow.sweep("s", n=range(4)).map(Program("look.sh")).map(count).save("out.jsonl")
    """)
    assert "said" not in flow.go(ranks=2).stdout
    rows = flow.rows()
    assert len({row["cwd"] for row in rows}) == len({row["seed"] for row in rows}) == 4
    assert {(row["mpi"], Path(row["cwd"], "stdout.txt").read_text()) for row in rows} == {(0, "said\n")}


SLEEPERS = {
    "program": "Program(['sh', 'sleep.sh'])",
    "function": "lambda row: subprocess.run(['sh', 'sleep.sh'])",
    "r": "RFunction('sleep.R', 'nap')",
}
KINDS = ["program", "function", pytest.param("r", marks=needs_r)]


def write_sleepers(flow, prefix):
    flow.write(
        "sleep.sh", f"{prefix} sleep 100 & echo $! > {flow.folder}/new; mv {flow.folder}/new {flow.folder}/pid; wait"
    )
    flow.write("sleep.R", f'nap <- function(row) system("sh {flow.folder}/sleep.sh")')


@pytest.mark.parametrize("kind", KINDS)
def test_a_timeout_ends_grandchildren_even_in_a_session_of_their_own(flow, kind):
    write_sleepers(flow, "setsid")
    flow.define(f"workflow.sweep('s', n=[1]).map({SLEEPERS[kind]}, timeout={4 if kind == 'r' else 1})")
    assert "timed out after" in flow.go(status=1).stderr
    wait_for(lambda: not is_alive(int(flow.lines("pid")[0])), 10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_children_die_with_their_rank(flow, kind, number):
    write_sleepers(flow, "")
    flow.define(f"workflow.sweep('s', n=[1]).map({SLEEPERS[kind]}, timeout=90)")
    process = flow.start("workflow.py")
    wait_for((flow.folder / "pid").exists)
    os.kill(process.pid, number)
    assert wait(process, 30).returncode
    wait_for(lambda: not is_alive(int(flow.lines("pid")[0])), 10)


@pytest.mark.parametrize("option", ["timeout=60", "isolate=True"])
def test_an_isolated_function_survives_its_own_crash(flow, option):
    flow.define(
        """
        def risky(row):
            if row["n"] == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return {"n": 6 // row["n"]}
        results = workflow.sweep("s", n=range(4)).map(risky, OPTION, on_failure="collect").save("out.jsonl")
    """.replace("OPTION", option)
    )
    flow.go(ranks=2)
    assert flow.rows() == [{"n": 3}, {"n": 2}]
    first, second = (failure["message"] for failure in flow.summary()["failures"])
    assert "ZeroDivisionError" in first
    assert "killed by signal 9" in second


@needs_r
def test_an_r_function_keeps_its_interpreter_and_the_values(compute):
    Path("f.R").write_text("""
        calls <- 0
        count <- function(row) {
          calls <<- calls + 1
          if (row$at == 1) stop("no luck")
          if (row$at == 3) quit(status = 4)
          cbind(row, calls = calls, third = 1 / 3, code = "42", missing = NA)
        }
        is_even <- function(row) row$at %% 2 == 0
        total <- function(rows) list(sum = sum(rows$at), draw = runif(1))
    """)
    plain = {**AWKWARD, "text": 'a,"b"\n c é'}
    rows = relation(*({**plain, "at": at} for at in range(5)))
    counted = rows.map(RFunction("f.R", "count"), on_failure="collect")
    totals = rows.filter(RFunction("f.R", "is_even")).reduce(RFunction("f.R", "total"))
    outputs, failures, (total,) = compute(shown(counted), counted.failures, totals)
    new = [
        {"at": at, "calls": calls, "third": 1 / 3, "code": "42", "missing": None}
        for at, calls in ((0, 1), (2, 3), (4, 1))
    ]
    assert outputs == [{"row": repr(plain | row)} for row in new]
    assert "no luck" in failures[0]["error"]
    assert "R ended with status 4" in failures[1]["error"]
    assert total["sum"] == 6
    assert 0 < total["draw"] < 1


@needs_r
def test_an_r_function_may_move_read_its_input_and_give_only_missing_values(flow):
    flow.write("f.R", 'f <- function(row) { setwd(tempdir()); system("cat"); list(x = c(NA, round(-0.2), 2)) }')
    flow.define("workflow.sweep('s', n=[1]).split_map(RFunction('f.R', 'f')).save('out.jsonl')")
    flow.go()
    assert flow.rows() == [{"x": None}, {"x": 0}, {"x": 2}]


@needs_r
def test_the_end_of_r_is_noticed_though_its_child_lives(flow):
    flow.write("f.R", 'f <- function(row) { system("sleep 1000 &"); quit(status = 4) }')
    flow.define("workflow.sweep('s', n=[1]).map(RFunction('f.R', 'f'))")
    assert "R ended with status 4" in flow.go(status=1).stderr


def test_python_code_may_have_braces(compute):
    code = "total = 3; open('output.csv', 'w').write(f'total\\n{total}')"
    assert compute(relation({"n": 1}).map(Program([sys.executable, "-S", "-c", code]))) == [{"total": 3}]


def test_a_program_cannot_wait_for_the_terminal(flow):
    flow.define("workflow.sweep('s', n=[1]).map(Program(['cat', '/dev/tty']))")
    near, far = os.openpty()
    command = ["setsid", "--wait", "--ctty", sys.executable, "-m", "hws", "workflow.py"]
    ended = subprocess.run(command, cwd=flow.folder, stdin=far, capture_output=True, text=True, timeout=60)
    os.close(near)
    os.close(far)
    assert "cat: /dev/tty" in ended.stderr


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_a_secret_that_r_prints_while_loading_is_not_kept(flow):
    flow.write("f.R", 'cat("using", "open-sesame-123")\nf <- function(rows) rows')
    flow.define('workflow.sweep("s", n=[1]).map(RFunction("f.R", "f"))', "params={'token': 'open-sesame-123'}")
    flow.go()
    [log] = flow.folder.glob("run/work/f/R-*/log.txt")
    assert "using" in log.read_text() and "sesame" not in log.read_text()


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_log_of_r_is_clean_before_its_rank_is_killed(flow):
    flow.write("f.R", 'cat("using", "https://me:open-sesame-123@example.org/")\nf <- function(rows) rows')
    flow.define("""
        loaded = workflow.sweep("s", n=[1]).map(RFunction("f.R", "f"))
        loaded.map(lambda row: os.kill(os.getpid(), signal.SIGKILL))
    """)
    wait(flow.start("workflow.py", "--run-dir", "run"))
    [log] = flow.folder.glob("run/work/f/R-*/log.txt")
    assert "example.org" in log.read_text() and "sesame" not in log.read_text()
