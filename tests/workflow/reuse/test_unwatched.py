"""Results of hws 0.1 are reused only if nothing that they could have read has changed."""

import time

import pytest

from hws.topology.launch import Launch
from hws.workflow import Program
from hws.workflow.model.params import Params
from hws.workflow.reuse.needs import PathKinds
from hws.workflow.reuse.unwatched import UnwatchedResults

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
    path_kinds = PathKinds(folder, Launch("workflow.py", checkpoint=folder / "store"), [str(folder / "out.csv")])
    return UnwatchedResults(program, path_kinds, [str(segment)], set(program.code)).holds(str(segment), {}, set())


@pytest.mark.parametrize(
    ("script", "change", "is_copy", "expected"),
    [
        (READS, "out.csv", False, True),
        (READS, "slurm-7.out", False, True),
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
