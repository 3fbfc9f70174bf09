"""Results of hws 0.1 are reused only if nothing that they could have read has changed."""

import time

import pytest

from hws.migrations.workflows import UnwatchedResults
from hws.workflow import Program
from hws.workflow.params import Params

READS = 'cat "$(dirname "$0")/run$1.dat" > output.csv'


def holds(folder, script, change, is_copy):
    (folder / "job.sh").write_text(script)
    (folder / "run1.dat").write_text("1")
    (results := folder / "store" / "results").mkdir(parents=True)
    (results / "format.json").touch()
    (segment := results / f"{1 if is_copy else time.time_ns()}-0.segment").touch()
    (changed := folder / change).touch()
    while changed.stat().st_ctime_ns <= segment.stat().st_ctime_ns:  # The clock of files ticks coarsely.
        changed.touch()
    program = Program(["job.sh"]).fingerprint(folder, Params({}))
    homes, others = (f"{folder}/",), {*program.code, str(folder / "store"), str(folder / "out.csv")}
    results = UnwatchedResults(program, homes, lambda path: path not in others, [str(segment)])
    return results.holds(str(segment), set(), set())


@pytest.mark.parametrize(
    ("script", "change", "is_copy", "expected"),
    [
        (READS, "out.csv", False, True),
        (READS, "run1.dat", False, False),
        (READS, "out.csv", True, False),
        ("N=2; echo $N $HWS_SEED > output.csv", "notes.txt", True, True),
        ("echo $FACTOR > output.csv", "out.csv", False, False),
        ("[ -e /data/flag$1 ]", "out.csv", False, False),
    ],
)
def test_an_old_result(tmp_path, monkeypatch, script, change, is_copy, expected):
    monkeypatch.chdir(tmp_path)
    assert holds(tmp_path, script, change, is_copy) == expected
