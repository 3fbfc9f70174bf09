import re

import hws
from hws.report.catalogue import describe_parts
from hws.topology import registry


def test_help_lists_every_part_with_its_options(job):
    text = job.run("--help").stdout
    for kind, (_, names) in registry.KINDS.items():
        section = text.partition(f"built-in {kind}s:")[2].partition("\n\n")[0]
        assert section
        assert all(re.search(rf"^  {name}\b", section, re.MULTILINE) for name in names)
    for words in ("hws.filters:TopK", "k (required)", 'compression="snappy"', "delimiter", "options: host"):
        assert words in text


def test_a_new_part_needs_no_entry_of_its_own(monkeypatch):
    class Rot(hws.Codec):
        """Turns each byte.

        This is detail.
        """

        def __init__(self, key, step=13, table=None): ...

    monkeypatch.setitem(registry.KINDS["codec"][1], "rot", Rot)
    assert "rot Turns each byte. options: key (required), step=13, table built-in" in " ".join(describe_parts().split())


def test_help_names_the_extra_that_a_format_lacks(job):
    job.write("sitecustomize.py", "import sys\nsys.modules['xarray'] = None")
    shown = job.run("--help", env={"PYTHONPATH": str(job.folder)}).stdout
    assert "hws[xarray]" in shown and "parquet" in shown
