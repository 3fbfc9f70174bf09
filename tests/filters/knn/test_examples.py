"""Both layouts through the real command line."""

import re
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from launching import EXAMPLES, ROOT

KNN = EXAMPLES / "knn"
LAYOUTS = ["topology.toml", "replicated.toml"]


def save(job, name, **datasets):
    with h5py.File(job.folder / name, "w") as file:
        file.update(datasets)
    return name


def load(path, name="labels"):
    with h5py.File(path) as file:
        return (file[name].asstr() if file[name].dtype.hasobject else file[name])[:]


def tied(job, count, samples, dimensions, labels):
    """Points on a grid far from the origin, so that equal distances and equal votes are common."""
    random = np.random.default_rng(count)
    points = 1e6 + random.integers(0, 12, (count + samples, dimensions)).astype(np.float32)
    inputs = points[:count], random.choice(labels, count), points[count:]
    names = {
        "train": save(job, "train.h5", points=inputs[0], labels=inputs[1]),
        "samples": save(job, "samples.h5", points=inputs[2]),
    }
    return inputs, names


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_default_inputs_without_a_launcher(job, brute, layout):
    job.run(KNN / layout)
    train, samples = KNN / "data/train.h5", load(KNN / "data/samples.h5", "points")
    found = load(job.folder / "labels.h5")
    assert (len(found), found.dtype) == (len(samples), load(train).dtype)
    assert found[::10].tolist() == brute.labels(load(train, "points"), load(train), samples[::10], 15)


def test_the_script_makes_the_default_inputs(job):
    subprocess.run([sys.executable, KNN / "make_data.py", job.folder], check=True, timeout=120)
    for name in "train.h5", "samples.h5":
        assert np.allclose(load(job.folder / name, "points"), load(KNN / "data" / name, "points"))


@pytest.mark.parametrize(
    ("layout", "ranks", "transport", "count", "dimensions"),
    [
        ("topology.toml", 1, "auto", 300, 2),
        ("topology.toml", 2, "mpi", 300, 20),
        ("topology.toml", 2, "shm", 300, 2),
        ("topology.toml", 5, "auto", 300, 3),
        ("topology.toml", 7, "auto", 22, 2),
        ("replicated.toml", 2, "mpi", 300, 2),
        ("replicated.toml", 5, "shm", 300, 20),
    ],
)
def test_the_labels_are_those_of_brute_force(job, brute, layout, ranks, transport, count, dimensions):
    labels = np.array(["b", "a", "é", "ab"], object) if ranks == 5 else np.array([-3, 2**40, 7])
    inputs, names = tied(job, count, 7000, dimensions, labels)
    text = re.sub(r"(from = .*\n)", rf'\1transport = "{transport}"\n', (KNN / layout).read_text())
    job.run(job.write(layout, text), ranks=ranks, k=20, **names)
    assert load(job.folder / "labels.h5").tolist() == brute.labels(*inputs, 20)


def test_shares_on_one_rank_do_not_wait_for_each_other(job, brute):
    inputs, names = tied(job, 200, 6000, 2, np.arange(4))
    text = (KNN / "topology.toml").read_text().replace('instances = "all"', "instances = 3")
    job.run(job.write("knn.toml", text), "--limit", "lane_bytes=1000", ranks=2, k=150, **names)
    assert load(job.folder / "labels.h5").tolist() == brute.labels(*inputs, 150)


@pytest.mark.parametrize(
    ("layout", "train", "samples"),
    [("topology.toml", "train.csv", "samples.npy"), ("replicated.toml", "train.parquet", "samples.csv")],
)
def test_other_formats(job, brute, layout, train, samples):
    (points, labels, queries), _ = tied(job, 300, 500, 2, np.arange(4))
    table = {"x": points[:, 0], "y": points[:, 1], "label": labels}
    pq.write_table(pa.table(table), job.folder / "train.parquet", row_group_size=70)
    np.savetxt(job.folder / "train.csv", np.c_[points, labels], "%d", ",", header="x,y,label", comments="")
    np.savetxt(job.folder / "samples.csv", queries[:, ::-1], "%d", ",", header="Y,X", comments="")
    np.save(job.folder / "samples.npy", queries)
    job.run(KNN / layout, ranks=2, k=4, train=train, samples=samples)
    assert load(job.folder / "labels.h5").tolist() == brute.labels(points, labels, queries, 4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_samples_give_no_labels(job, layout):
    job.run(KNN / layout, ranks=2, samples=save(job, "samples.h5", points=np.empty((0, 2))))
    found = load(job.folder / "labels.h5")
    assert (found.shape, found.dtype) == ((0,), np.int32)


@pytest.mark.parametrize(
    ("params", "status", "message"),
    [
        ({"k": 4001}, 1, "k = 4001 is more than the number of training points, 4000"),
        ({"k": 0}, 2, "k must be a whole number from 1 up"),
        ({"samples": "nan.h5"}, 1, "nan.h5: row 1 (counting from 0)"),
        ({"samples": "missing.h5"}, 2, "missing.h5: no such file"),
    ],
)
def test_bad_input_is_one_message_and_no_output(job, params, status, message):
    save(job, "nan.h5", points=[[0, 0], [0, np.nan]])
    errors = job.run(KNN / "topology.toml", ranks=2, status=status, **params).stderr
    assert errors.count(message) == 1 and "Traceback" not in errors
    assert not (job.folder / "labels.h5").exists()


def test_the_manual_s_topology_snippet_runs(job):
    (snippet,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/reference/knn.md").read_text(), re.DOTALL)
    head, _, _, *rest = (KNN / "topology.toml").read_text().split("[[streams]]")
    job.write("flowers.csv", "length,width,site,species\n1,1,north,iris\n9,9,south,rose\n")
    job.write("found.csv", "width,length\n8,7\n")
    topology = job.write("knn.toml", "[[streams]]".join([head + snippet, *rest]))
    job.run(topology, k=1, train="flowers.csv", samples="found.csv", output="labels.csv")
    assert job.lines("labels.csv") == ["labels", "rose"]
