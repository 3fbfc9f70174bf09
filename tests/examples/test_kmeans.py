import numpy as np
import pytest
from launching import EXAMPLES
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

FOLDER = EXAMPLES / "kmeans"


def check_against_scipy(job, points, k):
    seeds = [min(points.tolist())]
    while len(seeds) < k:
        seeds.append(points[cdist(points, seeds).min(axis=1).argmax()])
    centres, labels = kmeans2(points, np.array(seeds), iter=300, minit="matrix")
    table = np.loadtxt(job.folder / "centres.csv", delimiter=",", skiprows=1)
    assert table[:, 1].tolist() == np.bincount(labels).tolist()
    np.testing.assert_allclose(table[:, 2:], centres, atol=1e-10)


@pytest.mark.parametrize("ranks", [2, 5])
def test_centres_equal_scipys(job, ranks):
    points = np.random.default_rng(ranks).normal(size=(1500, 3))
    np.save(job.folder / "points.npy", points)
    job.run(FOLDER / "topology.toml", ranks=ranks, points="points.npy", k=6)
    check_against_scipy(job, points, 6)


def test_the_default_points(job):
    job.run(FOLDER / "topology.toml")
    assert job.lines("centres.csv")[0] == "cluster,size,mean_x,mean_y"
    check_against_scipy(job, np.loadtxt(FOLDER / "data/points.csv", delimiter=",", skiprows=1), 4)


def test_no_points_give_no_centres(job):
    job.run(FOLDER / "topology.toml", points=job.write("points.csv", "x,y\n"))
    assert job.lines("centres.csv") == []


@pytest.mark.parametrize(
    ("rows", "message"), [("1,2\n1,2\n3,4\n", "only 2 different points"), ("1,2\n3,\n", 'column "y"')]
)
def test_bad_points(job, rows, message):
    points = job.write("points.csv", f"x,y\n{rows}")
    assert message in job.run(FOLDER / "topology.toml", points=points, status=1).stderr
