"""`--pdb`, breakpoints, and the record of a crash."""

import subprocess

import pytest
from launching import command

FILTER = """
import ctypes, json, hws
class Work(hws.Filter):
    def process(self, port, line):
        mine = line.upper()
        if line == "stop":
            breakpoint()
        if line == "crash":
            ctypes.string_at(0)
        json.loads(line)
"""
WORKFLOW = """
import json
from hws.workflow import Workflow
def work(row):
    mine = row["line"].upper()
    return json.loads(row["line"])
workflow = Workflow("debugged", history=None)
workflow.relation("lines", rows=[{"line": "nonsense"}]).map(work, isolate=True).save("out.jsonl")
"""


def prepare(job, line, keys=""):
    job.write("mine.py", FILTER)
    job.write("flow.py", WORKFLOW)
    job.write("in.txt", f"1\n{line}\n")
    streams = 'streams = [{ read = "in.txt", to = "work" }]'
    job.write("job.toml", f'{streams}\nfilters.work = {{ use = "mine.py:Work", instances = "all"{keys} }}')


@pytest.mark.parametrize("file", ["job.toml", "flow.py"])
def test_pdb_stops_in_the_users_frame(job, file):
    prepare(job, "nonsense", ", isolate = true")
    words = command(file, "--pdb", "-n", 2)
    done = subprocess.run(words, cwd=job.folder, input="p mine\nq\n", capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "'NONSENSE'" in done.stdout, done.stderr


@pytest.mark.parametrize("keys", ["", ", isolate = true"])
def test_a_breakpoint_without_a_terminal_says_what_to_do(job, keys):
    prepare(job, "stop", f', on_failure = "collect"{keys}')
    message = job.run("job.toml", ranks=2, status=1).stderr
    assert "hws --pdb FILE" in message and "mine.py:7" in message


def test_a_crash_shows_its_record_and_the_remedy(job):
    prepare(job, "crash")
    message = job.run("job.toml", status=1).stderr
    assert "in hand: the record 'crash'" in message and "isolate = true" in message
