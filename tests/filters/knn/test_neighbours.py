"""Neighbours and their distances against brute force, in both layouts."""

import math
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from launching import EXAMPLES

import hws
from hws.filters.knn import Block, Merge, Neighbours
from hws.testing import run_topology

LAYOUTS = ["neighbours.toml", "neighbours_split.toml"]
CASES = 40 * int(os.environ.get("HWS_TEST_SEEDS", "1"))
ROOM = 50


def search(train, samples, instances=1, split="samples", **params):
    """The sorted (row, distance, neighbour) that the filters give, joined by hand."""
    merge, batches = Merge(), []
    merge.send_batch, merge.hold, merge.release = batches.append, id, id
    for instance in range(instances):
        filter_, sent = Neighbours(**params), []
        filter_.instance, filter_.instances, filter_.send = instance, instances, sent.append
        filter_.search_values, filter_.record_neighbours = 1, ROOM
        for port, points in ("train", train), ("samples", samples):
            shares = instances if port == split else 1
            rows = np.arange(len(points))[instance % shares :: shares]
            filter_.process(port, Block("file", shares, rows, np.array(points, float)[rows]))
            filter_.on_input_halt(port)
            filter_.training = pickle.loads(pickle.dumps(filter_.training))
        for record in sent:
            assert len(record[1].rows) <= max(ROOM, params.get("k", 0))
            merge.process("in", record)
    merge.finish()
    return sorted((row, distance, neighbour) for batch in batches for row, neighbour, distance in batch.tolist())


def by_brute_force(keys_by_sample, k=0, radius=math.inf, distance=math.sqrt):
    pairs = []
    for row, keys in enumerate(keys_by_sample):
        best = np.argsort(keys, kind="stable")[: k or None].tolist()
        pairs += [(row, distance(keys[at]), at) for at in best if distance(keys[at]) <= radius]
    return sorted(pairs)


@pytest.mark.parametrize("dimensions", [2, 9])
def test_pairs_equal_brute_force(dimensions, brute):
    random = np.random.default_rng(dimensions)
    shapes = [
        lambda size: random.normal(size=size),
        lambda size: 1e6 + random.integers(0, 5, size) / 10,
        lambda size: random.integers(0, 2, (size[0], 1)) + np.zeros(size),
        lambda size: 2.0 ** random.integers(-600, 600, size),
    ]
    for case in range(CASES):
        shape = shapes[case % len(shapes)]
        train, samples = (shape((random.choice(among), dimensions)) for among in ([2, 70, 900], [1, 30, 270]))
        keys = [brute.distances(train, sample) for sample in samples]
        # A radius that is some pair's very distance tests the boundary.
        radius = min(math.sqrt(np.sort(keys[0])[min(len(train) - 1, 5)]), 1e150)
        k = int(random.choice([1, 4, 75]))
        limits = [{"k": k}, {"radius": radius}, {"k": k, "radius": radius}][case % 3]
        layout = int(random.choice([1, 2, 3])), random.choice(["train", "samples"])
        assert search(train, samples, *layout, **limits) == by_brute_force(keys, **limits)


def test_a_huge_k_takes_no_more_memory_than_the_training_set():
    assert search([[0], [3]], [[1]], instances=2, split="train", k=10**15) == [(0, 1.0, 0), (0, 2.0, 1)]


def angles(train, sample):
    """In degrees, from the cross and dot products of unit vectors."""
    longitude, latitude = np.radians(np.vstack([sample, train])).T
    vectors = np.column_stack([np.cos(longitude), np.sin(longitude), np.tan(latitude)]) * np.cos(latitude)[:, None]
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(vectors[1:], vectors[0]), axis=1), vectors[1:] @ vectors[0]))


@pytest.mark.parametrize("limits", [{"k": 3}, {"radius": 2.0}, {"k": 2, "radius": 1.0}, {"k": 600}])
@pytest.mark.parametrize("split", ["train", "samples"])
def test_great_circles_equal_brute_force(limits, split):
    random = np.random.default_rng(0)

    def places(count):
        poles = np.column_stack([random.uniform(-180, 360, count), random.choice([-1, 1], count) * 88.0])
        date_line = random.choice([-180, 180, 0, 360, 900], (count, 1)) * [1, 0]
        return np.vstack([poles, date_line]) + random.uniform(-2, 2, (2 * count, 2))

    train, samples = places(300), places(15)
    found = np.array(search(train, samples, 2, split, metric="great_circle", **limits))
    expected = np.array(by_brute_force([angles(train, sample) for sample in samples], **limits, distance=float))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


TINY = 2.0**-40


@pytest.mark.parametrize(
    ("one", "other", "degrees"),
    [
        ((180 - TINY, 0), (-180 + TINY, 0), 2 * TINY),
        ((360 - TINY, 60), (1e-20, 60), (TINY + 1e-20) / 2),
        ((10, 90 - TINY), (190, 90 - TINY), 2 * TINY),
        ((0, TINY - 90), (90, TINY - 90), math.sqrt(2) * TINY),
        ((10, 90), (77, 90), 0),
        ((-180, 33), (180, 33), 0),
        ((5, 1e-100), (5, 0), 1e-100),
        ((20, 30), (200, -30), 180),
        ((20, 30), (200, TINY - 30), 180 - TINY),
        ((0, 0), (180 - 1e-7, 0), 180 - 1e-7),
    ],
)
def test_great_circles_keep_their_digits(one, other, degrees):
    [(_, found, _)] = search([one], [other], metric="great_circle")
    assert found == pytest.approx(degrees, rel=1e-15, abs=0)


def test_places_closer_than_their_unit_vectors_can_tell_are_ranked():
    train = np.column_stack([np.tile(np.arange(200.0, 0, -1), 3) * 1e-30, np.full(600, 45.0)])
    train[:, 0] = np.where(np.arange(600) % 2, train[:, 0], 1e-25)
    assert [pair[2] for pair in search(train, [(0, 45)], k=2, metric="great_circle")] == [199, 399]
    at_the_pole = [(longitude, 90) for longitude in range(300)]
    assert [pair[2] for pair in search(at_the_pole, [(200, 80)], k=2, metric="great_circle")] == [0, 1]


def written(path):
    table = pq.read_table(path)
    assert table.schema == pa.schema({"row": pa.int64(), "neighbour": pa.int64(), "distance": pa.float64()})
    return sorted((row["row"], row["distance"], row["neighbour"]) for row in table.to_pylist())


def match(job, layout, train, samples, **params):
    files = {"train": job.write("train.csv", train), "samples": job.write("samples.csv", samples)}
    files = {name: str(job.folder / file) for name, file in {**files, "output": "out.parquet"}.items()}
    run_topology(EXAMPLES / "knn" / layout, files | params, ranks=3)
    return written(files["output"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_example_on_the_command_line(job, layout, brute):
    random = np.random.default_rng(0)
    train, samples = random.integers(0, 30, (2, 500, 2))
    np.save(job.folder / "train.npy", train)
    np.save(job.folder / "samples.npy", samples)
    files = {"train": "train.npy", "samples": "samples.npy", "output": "out.parquet"}
    job.run(EXAMPLES / "knn" / layout, ranks=2, k=4, radius=1, **files)
    keys = [brute.distances(train, sample) for sample in samples]
    assert written(job.folder / "out.parquet") == by_brute_force(keys, 4, 1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_catalogues_are_read_by_their_columns_names(job, layout):
    towns = "town,lat,lon,lat_error\nnorth,61,10,\nsouth,-60,10,\n"
    found = match(job, layout, towns, "RAJ2000,DEJ2000,mag\n10,60,3\n", metric="great_circle", unit="km")
    assert found == [(0, pytest.approx(111.195, abs=1e-3), 0)]
    assert match(job, layout, "x,y\n0,0\n", "x,y\n5,5\n", radius=1.0) == []
    assert match(job, layout, "x,y\n0,0\n", "x,y\n", k=2) == []


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("train", "message"),
    [
        ("x,y\n", "train.csv: the training set is empty"),
        ("x,y\n0,0\n10,120\n", "train.csv.* the latitude 120.0 is not from -90 to 90"),
        ("x,y,z\n0,0,0\n", "a longitude and a latitude, not 3 coordinates"),
        ("lat,east\n0,0\n", "not clear which of lat, east"),
    ],
)
def test_bad_catalogues_are_errors(job, layout, train, message):
    with pytest.raises(hws.JobError, match=message):
        match(job, layout, train, "x,y\n0,0\n", metric="great_circle")
    assert not (job.folder / "out.parquet").exists()


@pytest.mark.parametrize(
    "params", [{"k": -1}, {"k": 1.5}, {"radius": -1}, {"radius": math.nan}, {"metric": "cosine"}, {"unit": "km"}]
)
def test_bad_params_are_refused(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        Neighbours(**params)
