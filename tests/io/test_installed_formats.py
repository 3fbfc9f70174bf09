"""A package claims an extension by an entry point of that name."""

import pytest

FORMAT = """
import hws

class Reader(hws.Deliverer):
    scatter = True

    def __init__(self, path):
        self.path = path

    def generate(self):
        yield self.path

class Writer(hws.Sender):
    gather = True

    def __init__(self, path):
        self.path = path

    def send(self, record):
        with open(self.path, "a") as file:
            file.write(record.upper() + "\\n")
"""


@pytest.fixture
def installed(job):
    site = job.folder / "site"
    (site / "sky-1.dist-info").mkdir(parents=True)
    (site / "sky.py").write_text(FORMAT)
    (site / "sky-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: sky\nVersion: 1\n")
    points = "[hws.readers]\n.fits = sky:Reader\n[hws.writers]\n.fits = sky:Writer\n"
    (site / "sky-1.dist-info/entry_points.txt").write_text(points)
    return {"PYTHONPATH": str(site)}


def test_files_and_folders_find_the_installed_format(job, installed):
    (job.folder / "night").mkdir()
    (job.folder / "night/a.fits").write_text("x")
    streams = 'streams = [{ read = "a.FITS", write = "one.txt" }, { read = "night", write = "two.fits" }]'
    (job.folder / "job.toml").write_text(streams)
    job.run("job.toml", ranks=None, env=installed)
    assert job.lines("one.txt") == ["a.FITS"] and job.lines("two.fits") == ["NIGHT"]
