import configparser
import shutil
import subprocess
import sys

import pytest
from launching import ROOT


def test_every_package_is_listed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "hws").rglob("*.py")}
    assert set(setup["options"]["packages"].split()) == found | {"hws.examples"}


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout")
def test_installed_from_a_git_url_it_runs_outside_the_checkout(job):
    site = job.folder / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, f"git+{ROOT.as_uri()}"]
    subprocess.run(install, check=True, timeout=240, capture_output=True)
    listing = ["git", "ls-tree", "-r", "--name-only", "HEAD", "hws", "examples"]
    tracked = subprocess.run(listing, cwd=ROOT, check=True, timeout=60, capture_output=True, text=True).stdout
    installed = [name if name.startswith("hws/") else f"hws/{name}" for name in tracked.splitlines()]
    assert installed and not [name for name in installed if not (site / name).is_file()]
    env = {"PYTHONPATH": str(site)}
    job.write("where.py", "import hws\nprint(hws.__file__)\ntopology = hws.Topology('where')\n")
    assert job.run("where.py", env=env).stdout.startswith(str(site))
    job.run("new", "words", "--example=wordcount", env=env)
    job.write("in.txt", "b a b\n")
    job.run("words/topology.toml", ranks=2, input="in.txt", env=env)
    assert sorted(job.lines("counts.tsv")) == ["a\t1", "b\t2"]
