"""Arguments of the wrong type are refused by name, and a run directory in trouble ends no job."""

import errno
import os

import pytest

import hws
from hws.filters import Apply, Histogram, TopK
from hws.launching.started_ranks import PROGRESS, Folder
from hws.testing import run_topology
from hws.workflow import Program, Workflow

MISTAKES = [
    ("smallest", lambda rows: rows.through(TopK, params={"k": 1, "smallest": "false"})),
    ("arguments", lambda rows: rows.through(Apply, params={"function": str, "arguments": 3})),
    ("range", lambda rows: rows.through(Histogram, params={"bins": 2, "range": 3})),
    ("field", lambda rows: rows.through(Histogram, params={"bins": [0, 1], "field": ["n"]})),
    ("pattern", lambda rows: rows.map(str, encoders=[{"use": "regex", "pattern": 3}])),
    ("params", lambda rows: rows.through(TopK, params=3)),
    ("name", lambda rows: rows.map(str, name=3)),
    ("unknown join", lambda rows: rows.join(rows, on="n", how=["left"]).write("/dev/null")),
    ("broadcast", lambda rows: rows.join(rows, on="n", broadcast="no")),
    ('did you mean "ranks"', lambda rows: rows.collect(rank=2)),
    ("checkpoint", lambda rows: rows.collect(checkpoint=True)),
    ("limits", lambda rows: rows.collect(limits=3)),
    ("name", lambda rows: hws.Topology({"k": 1})),
    ("params", lambda rows: Workflow("w", params=3)),
    ("columns", lambda rows: Workflow("w").sweep("s", n=[1]).reduce(len, by=0.5)),
    ("path", lambda rows: Workflow("w").sweep("s", n=[1]).save(None)),
    ("command", lambda rows: Program(3)),
]


@pytest.mark.parametrize(("named", "mistake"), MISTAKES)
def test_a_wrong_argument_is_refused_by_name(named, mistake):
    job = hws.Topology()
    with pytest.raises((hws.TopologyError, ValueError), match=named) as raised:
        mistake(job.items([{"n": 1}]))
        run_topology(job)
    assert "did not expect" not in str(raised.value)


def test_a_job_outlives_progress_and_logs_that_fail(tmp_path, monkeypatch):
    read, looks = Folder.read, []

    def stale_progress(where, name):
        if name == PROGRESS:
            looks.append(name)
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return read(where, name)

    class Logs(hws.Filter):
        def process(self, port, record):
            self.log.warning("got %s", record)
            self.send(record)

    monkeypatch.setattr(Folder, "read", stale_progress)
    (tmp_path / "counters.json").mkdir()
    (tmp_path / "logs").touch()
    assert sorted(hws.Topology().items([1, 2]).through(Logs).collect(ranks=2, run_dir=tmp_path)) == [1, 2]
    assert looks
