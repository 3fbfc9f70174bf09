"""What a killed run has staged is swept, and nothing else is."""

import os
import subprocess
import sys

import psutil
import pytest
from launching import wait, wait_for

from hws.support import owners, staging

HELD = """
import os
import hws

class Held(hws.Filter):
    def generate(self):
        yield {"k": "a", "n": 1}
        open("running", "w").close()
        while not os.path.exists("go"):
            yield hws.Wait(0.05)
"""


def name_of_ended_process():
    program = "from hws.support import owners; print(owners.own_name())"
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).strip()


def test_only_what_is_known_to_have_ended_is_swept(tmp_path, monkeypatch):
    ended = name_of_ended_process()
    host, pid, started = owners.own_name().split("-")[:3]
    elsewhere = "0" * 16 + ended[16:]
    gone = [ended, f"{host}-{pid}-{int(started) + 1}"]
    kept = [owners.own_name(), elsewhere, f"{'0' * 16}-1-1-00000000-7-0-1-0", "old"]
    for owner in gone + kept:
        (tmp_path / f".out\n.txt.{owner}.0123456789ab.tmp").touch()
        (tmp_path / f".hws.{owner}.0123456789ab.tmp/inner").mkdir(parents=True)
    monkeypatch.setenv("PATH", "/nowhere")  # So Slurm cannot be asked.
    staging.sweep(str(tmp_path))
    assert sorted(name.split(".")[-3] for name in os.listdir(tmp_path)) == sorted(2 * kept)


def test_a_long_label_fits_and_the_scratch_folder_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path))
    (tmp_path / staging.new_name("a" + "語" * 200)).touch()
    with staging.temporary_folder() as folder:
        assert os.path.dirname(folder) == str(tmp_path)
    assert len(os.listdir(tmp_path)) == 1


@pytest.mark.parametrize("write", ['"out/a.csv"', '{ path = "out", use = "csv", partition_by = "k" }'])
def test_a_run_that_is_killed_with_all_its_processes(job, write):
    job.write("held.py", HELD)
    job.write("held.toml", f'filters.held.use = "held.py:Held"\nstreams = [{{ from = "held", write = {write} }}]')
    process = job.start("held.toml", "--run-dir=run")
    wait_for(lambda: (job.folder / "running").exists() and (job.folder / "run/counters.json").exists())
    for member in [*psutil.Process(process.pid).children(recursive=True), process]:
        member.kill()
    wait(process)
    assert list(job.folder.rglob(".*.tmp"))
    assert "held: killed" in job.run("ctl", "run", "status").stdout
    job.write("go", "")
    job.run("held.toml")
    assert not list(job.folder.rglob(".*.tmp"))
