"""What an earlier version stored still opens. These files are never made again."""

import shutil
import sqlite3
from contextlib import closing

from launching import ROOT


def test_version_1(job):
    shutil.copytree(ROOT / "tests/stored/v1", job.folder, dirs_exist_ok=True)
    assert "stored: stopped" in job.run("ctl", "run", "status").stdout
    job.run("report", "run")
    assert "numbers" in (job.folder / "run/report.html").read_text()
    job.run("job.py", "--checkpoint=saved", ranks=2)
    numbers, later = [f"{number % 3}\t{number}" for number in range(1, 601)], job.lines("later.txt")
    assert job.lines("numbers.txt") == later[3:] == numbers
    assert sorted(later[:3]) == [f"{key}\t{sum(range(key, 601, 3))}" for key in range(3)]


def test_provenance_of_version_1(job):
    with closing(sqlite3.connect(job.folder / "provenance.sqlite")) as connection:
        connection.executescript((ROOT / "tests/stored/v1/provenance.sql").read_text())
    answer = job.run("provenance", ".", "why", "square", "--where", "square=9").stdout
    assert 'numbers[1] {"n": 3}' in answer and "numbers[0]" not in answer
