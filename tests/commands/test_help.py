import re

import pytest

import hws
from hws.cli import main
from hws.commands import help
from hws.topology import registry


def shown(capsys, *words):
    assert help.main(list(words)) == 0
    return " ".join(capsys.readouterr().out.split())


def test_the_usage_fits_on_a_page(job):
    text = job.run("--help", env={"COLUMNS": "80"}).stdout
    assert len(text.splitlines()) <= 60
    assert all(word in text for word in ("hws doctor", "hws help", "--checkpoint-every"))


def test_every_part_is_listed(capsys):
    listed = set(re.findall(r"[\w-]+", shown(capsys)))
    assert listed >= {name for _, names in registry.KINDS.values() for name in names}
    assert listed >= {"TopK", "group_by", "read", "process", "run", "shm"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("topk", ["hws.filters:TopK (filter)", "k (required)", "smallest=false"]),
        ("hws.filters:TopK", ["k (required)"]),
        ("parquet", ["parquet (reader)", "parquet (writer)", 'compression="snappy"']),
        ("tcp", ["options: host"]),
        ("sort", ["sort (Flow method)", "descending=False", "hws.filters:Sort (filter)"]),
        ("run", ["hws.run (function)"]),
    ],
)
def test_one_name_is_described(capsys, name, words):
    text = shown(capsys, name)
    assert all(it in text for it in words) and "lz4" not in text


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(hws.TopologyError, match=r'"parket".*"parquet"'):
        help.main(["parket"])


def test_a_new_part_needs_no_entry_of_its_own(monkeypatch, capsys):
    class Rot(hws.Codec):
        """Turns each byte.

        This is detail.
        """

        def __init__(self, key, step=13, table=None): ...

    monkeypatch.setitem(registry.KINDS["codec"][1], "rot", Rot)
    assert (
        shown(capsys, "rot") == "rot (codec) Turns each byte. This is detail. options: key (required), step=13, table"
    )


def test_help_names_the_extra_that_a_format_lacks(job):
    job.write("sitecustomize.py", "import sys\nsys.modules['xarray'] = None")
    assert "hws[xarray]" in job.run("help", "netcdf", env={"PYTHONPATH": str(job.folder)}).stdout


def test_it_shows_nothing_that_is_not_for_users(capsys):
    assert (main(["help"]), main(["help", "netcdf"]), main(["help", "qqq"])) == (0, 0, 2)
    shown = capsys.readouterr()
    assert "note_run" not in shown.out and "sends_fragments" not in shown.out
    assert shown.err.endswith("`hws help` lists them\n")
