"""No output may remove an input or another output."""

import os
from pathlib import Path

import pytest

import hws
from hws.testing import run_topology

PARTITIONED = {"path": "out", "use": "parquet", "partition_by": "k"}


def run(source, *outputs):
    job = hws.Topology("clash")
    flow = job.read(source).map(lambda record: record)
    for output in outputs:
        flow.write(output)
    run_topology(job, ranks=2)


@pytest.fixture(autouse=True)
def table(files):
    Path("in.csv").write_text("k,v\n1,2\n")


@pytest.mark.parametrize(
    "outputs",
    [
        [PARTITIONED, PARTITIONED],
        [PARTITIONED, {**PARTITIONED, "use": "csv"}],
        [PARTITIONED, {**PARTITIONED, "path": "out/k=1", "partition_by": "v"}],
        [PARTITIONED, "out/all.parquet"],
        [PARTITIONED, "out/k=1/all.csv"],
        [PARTITIONED, "out"],
        ["out{instance}.csv", "out2.csv"],
        ["out.csv", "out.csv/inside.csv"],
    ],
)
def test_outputs_that_overlap_are_refused(outputs):
    for ordered in outputs, outputs[::-1]:
        with pytest.raises(hws.TopologyError, match="written by"):
            run("in.csv", *ordered)
    assert os.listdir() == ["in.csv"]


def test_a_file_of_another_format_may_lie_beside_partitions():
    for _ in range(2):
        run("in.csv", PARTITIONED, "out/all.csv")
    assert sorted(os.listdir("out")) == ["all.csv", "k=1"]


@pytest.mark.parametrize(
    ("source", "outputs"),
    [
        ({"path": "study.zarr/raw", "use": "zarr"}, ["study.zarr"]),
        ("link.zarr", ["study.zarr"]),
        ("study.zarr/notes.csv", ["study.zarr/"]),
        ("link.zarr", ["new.zarr", "new.zarr/summary.csv"]),
        ("link.zarr", ["new.zarr/inner.zarr", "new.zarr"]),
    ],
)
def test_a_store_does_not_replace_what_the_job_needs(source, outputs):
    xarray = pytest.importorskip("xarray")
    xarray.Dataset({"v": ("time", [1.0])}, {"time": [0]}).to_zarr("study.zarr", group="raw", consolidated=False)
    os.symlink("study.zarr/raw", "link.zarr")
    os.symlink("../in.csv", "study.zarr/notes.csv")
    with pytest.raises(hws.TopologyError, match="would replace the folder that holds"):
        run(source, *outputs)
    assert os.path.isdir("study.zarr/raw/v")


@pytest.mark.parametrize(
    ("group", "output"), [("raw", "study.zarr/raw"), (None, "study.zarr/raw"), ("raw", "study.zarr/raw/v")]
)
def test_a_store_does_not_replace_a_part_of_its_input(group, output):
    xarray = pytest.importorskip("xarray")
    for place in None, "raw":
        xarray.Dataset({"v": ("time", [1.0])}, {"time": [0]}).to_zarr("study.zarr", group=place, consolidated=False)
    with pytest.raises(hws.TopologyError, match="is also an input"):
        run({"path": "study.zarr", "group": group}, {"path": output, "use": "zarr"})
