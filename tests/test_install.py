import shutil
import subprocess
import sys

import pytest
from launching import ROOT


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout")
def test_installed_from_a_git_url_it_runs_outside_the_checkout(job):
    site = job.folder / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, f"git+{ROOT.as_uri()}"]
    subprocess.run(install, check=True, timeout=240, capture_output=True)
    env = {"PYTHONPATH": str(site)}
    job.write("where.py", "import hws\nprint(hws.__file__)\ntopology = hws.Topology('where')\n")
    assert job.run("where.py", env=env).stdout.startswith(str(site))
    job.run("new", "words", "--example=wordcount", env=env)
    job.write("in.txt", "b a b\n")
    job.run("words/topology.toml", ranks=2, input="in.txt", env=env)
    assert sorted(job.lines("counts.tsv")) == ["a\t1", "b\t2"]
