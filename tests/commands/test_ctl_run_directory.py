"""What `hws ctl` says of a folder that is no sound run directory."""

import errno
import shutil
from pathlib import Path

import pytest
from launching import ROOT

from hws.cli import main


@pytest.mark.parametrize("verb", ["status", "types", "stacks", "stop"])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "not a run directory"),
        ({"topology.json": '{"version": 1, "na'}, "topology.json: the file is damaged"),
        ({"topology.json": "[]"}, "topology.json: this hws reads only version"),
        ({"error.txt": "no input"}, "the job failed before it began"),
    ],
)
def test_it_is_refused_in_one_line(tmp_path, capsys, verb, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert main(["ctl", str(tmp_path), verb]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(tmp_path) in line and message in line


def test_counters_are_read_again_after_a_stale_handle(tmp_path, capsys, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/v1/run", tmp_path / "run")
    read_bytes, faults = Path.read_bytes, [errno.ESTALE] * 2

    def stale_at_first(path):
        if path.name == "counters.json" and faults:
            raise OSError(faults.pop(), "Stale file handle")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", stale_at_first)
    assert main(["ctl", str(tmp_path / "run"), "status"]) == 0
    assert "stored: stopped" in capsys.readouterr().out and not faults
