"""The reader `files`."""

from pathlib import Path

import pytest

import hws
from hws.io.paths import PathReader
from hws.migrations.reading import refuse_other_rows
from hws.testing import run_topology


class Tag(hws.Filter):
    def process(self, port, path):
        self.send((self.instance, path))


def tagged(path, ranks):
    job = hws.Topology("paths")
    job.filter("tag", Tag, instances="all")
    job.read({"use": "files", "path": path}, "tag")
    return run_topology(job, outputs=["tag"], ranks=ranks).outputs["tag"]


@pytest.fixture
def frames(files):
    """Their paths, largest first."""
    paths = [Path(f"frames/{size % 3}/{size * 7 % 20}.fits") for size in range(20)]
    for size, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(size))
    return paths[::-1]


def test_each_file_comes_once_and_the_largest_first(frames):
    Path("frames/latest.fits").symlink_to(frames[0].absolute())
    assert [path for _, path in tagged(["frames/**/*.fits", "frames/1"], 1)] == frames


def test_all_instances_get_files(frames):
    instances, paths = zip(*tagged("frames", 3), strict=True)
    assert sorted(paths) == sorted(frames)
    assert set(instances) == {0, 1, 2}


@pytest.mark.parametrize(("path", "problem"), [("*.none", "no file matches"), ("s3://bucket/a", "local paths")])
def test_what_names_no_local_file_is_refused(files, path, problem):
    with pytest.raises(hws.TopologyError, match=problem):
        tagged(path, 1)


def test_a_checkpoint_of_0_2_is_refused_if_the_files_had_another_order(files):
    def check(*names):
        for name in names:
            Path(name).touch()
        reader = PathReader("t*")
        reader.planned = reader.plan()
        refuse_other_rows(reader)

    check("t0.25", "t0.75")
    with pytest.raises(hws.InputError, match="another order"):
        check("t0.5")
