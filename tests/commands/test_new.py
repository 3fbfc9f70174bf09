import shutil
import subprocess
import sys
import zipfile

import pytest
from launching import EXAMPLES, ROOT

from hws.cli import main
from hws.commands.new import find_examples


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part[0] == "." or part == "__pycache__" for part in path.relative_to(folder).parts)
    }


def test_the_default_runs_as_it_is(job):
    assert "hws topology.toml" in job.run("new", ".").stdout
    job.run("topology.toml")
    assert job.lines("counts.tsv")


@pytest.mark.parametrize("name", find_examples())
def test_every_example_is_copied_whole(name, tmp_path):
    assert main(["new", str(tmp_path / "a b" / "c"), "--example", name]) == 0
    assert contents(tmp_path / "a b" / "c") == contents(EXAMPLES / name)
    assert not list(tmp_path.rglob("__pycache__"))


def test_the_example_introduces_itself(tmp_path, capsys):
    assert main(["new", str(tmp_path), "--example", "trending"]) == 0
    assert "\n    hws ctl run stop\n" in capsys.readouterr().out


def test_nothing_is_overwritten_or_half_copied(tmp_path, capsys):
    (tmp_path / "topology.toml").write_text("mine")
    assert main(["new", str(tmp_path)]) == 2
    assert "topology.toml is already there" in capsys.readouterr().err
    assert contents(tmp_path) == {"topology.toml": b"mine"}
    assert main(["new", str(tmp_path / "topology.toml")]) == 2
    assert "cannot write" in capsys.readouterr().err


def test_an_unknown_example_gets_a_hint(tmp_path, capsys):
    assert main(["new", str(tmp_path / "x"), "--example", "kmean"]) == 2
    assert 'did you mean "kmeans"' in capsys.readouterr().err
    assert not (tmp_path / "x").exists()


def test_a_wheel_has_the_whole_package_and_gives_out_examples(job, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("hws", "examples"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True, timeout=120
    )
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if "__pycache__" in name]
        archive.extractall(site)
    examples = {f"examples/{name}": data for name, data in contents(source / "examples").items()}
    assert contents(site / "hws") == contents(source / "hws") | examples

    (site / "hws/examples/knn/installed.txt").write_text("so that the checkout cannot stand in")
    job.run("new", "mine", "--example", "knn", env={"PYTHONPATH": str(site)})
    assert contents(tmp_path / "mine") == contents(site / "hws/examples/knn")
