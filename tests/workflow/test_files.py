"""`workflow.files`."""

import json

import pytest

import hws
from hws.testing import run_topology

FLOW = """
from hws.workflow import Workflow

workflow = Workflow("sizes", history=None, provenance=False)
texts = workflow.files("texts", "in/*.txt")
texts.map(lambda row: {"name": row["path"].name, "text": row["path"].read_text()}).save("out.jsonl")
"""


def test_each_file_is_a_tuple(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flow.py").write_text(FLOW)
    with pytest.raises(hws.JobError, match="no file matches"):
        run_topology("flow.py")
    (tmp_path / "in").mkdir()
    for size in (1, 3, 0):
        (tmp_path / f"in/{size}.txt").write_text("x" * size)
    run_topology("flow.py", ranks=2)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["name"], row["text"]) for row in rows] == [("3.txt", "xxx"), ("1.txt", "x"), ("0.txt", "")]
