"""What an earlier version stored still opens. These files are never made again."""

import shutil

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
