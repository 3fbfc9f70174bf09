from pathlib import Path

import pytest

import hws
from hws.workflow import Program, Workflow
from hws.workflow.filters import worker


@pytest.fixture(autouse=True)
def every_program_is_quick(monkeypatch):
    monkeypatch.setattr(worker, "QUICK_SECONDS", 60)


def logged(script):
    """Each call adds its number to the file "calls"."""
    return Program(["sh", "-c", f'echo $0 >> "$1"; {script}', "{n}", Path("calls")])


def calls():
    return list(map(int, Path("calls").read_text().split()))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("dispatch", ["static", "on-demand"])
def test_each_tuple_runs_once_and_each_failure_has_its_retries(compute, ranks, dispatch):
    numbers = Workflow("test", dispatch=dispatch).sweep("numbers", n=[*range(40), "a\0b", *range(40, 70)])
    program = logged('[ $(($0 % 25)) != 20 ] || exit 1; printf "square\\n%d" $(($0 * $0)) > output.csv')
    squares = numbers.map(program, retries=1, on_failure="collect")
    done, failed = compute(squares, squares.failures, ranks=ranks)
    assert done == [{"square": n * n} for n in range(70) if n not in (20, 45)]
    assert [row["n"] for row in failed] == [20, "a\0b", 45]
    assert sorted(calls()) == sorted([*range(70), 20, 45])


def test_no_program_starts_after_a_fatal_one(compute):
    with pytest.raises(hws.JobError, match="'n': 20"):
        compute(Workflow("test").sweep("numbers", n=range(70)).map(logged("[ $0 != 20 ]")))
    assert calls() == list(range(21))


def test_a_tuple_without_its_column_fails_alone(compute):
    rows = Workflow("test").relation("rows", rows=[{"m" if n == 9 else "n": n} for n in range(20)])
    passed = rows.map(logged("true"), on_failure="collect")
    assert [row["m"] for row in compute(passed.failures)] == [9]
    assert calls() == [n for n in range(20) if n != 9]


def test_groups_keep_their_members_and_activations_their_times(flow):
    flow.define("""
        from hws.workflow.filters import worker
        worker.QUICK_SECONDS = 60
        workflow.sweep("s", key=range(20), n=range(2)).reduce(Program(["true"]), by=["key"])
    """)
    flow.go()
    expected = [(n - n % 2, n) for n in range(40)]
    assert flow.sql("select 0 + place, 0 + parent_place from lineage order by 2") == expected
    starts = flow.sql("select started from activations order by 0 + place")
    assert starts == sorted(set(starts))
    assert flow.sql("select started from run") < starts[:1]
