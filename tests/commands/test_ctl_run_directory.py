"""What `hws ctl` says of a folder that is no sound run directory."""

import pytest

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
