import csv
import random

import numpy as np
import pytest
from launching import EXAMPLES

FOLDER = EXAMPLES / "pagerank"


def by_matrix(edges, iterations, damping):
    vertices = sorted({vertex for edge in edges for vertex in edge})
    links = np.zeros((len(vertices), len(vertices)))
    for source, target in edges:
        links[vertices.index(source), vertices.index(target)] += 1
    links[links.sum(axis=1) == 0] = 1
    step = damping * links / links.sum(axis=1, keepdims=True) + (1 - damping) / len(vertices)
    return dict(zip(vertices, np.linalg.matrix_power(step, iterations).mean(axis=0), strict=True))


def written(job):
    header, *rows = csv.reader(job.lines("ranks.csv"))
    assert header == ["vertex", "rank"]
    assert len(rows) == len(dict(rows))
    return {vertex: float(rank) for vertex, rank in rows}


@pytest.mark.parametrize(
    ("ranks", "iterations", "names"),
    [
        (None, 1, [*map(str, range(60)), "007"]),
        (2, 0, ["a", "b", "c"]),
        (2, 12, ["NA", "null", "são paulo", "a,b", "1.0", *map(str, range(40))]),
        (5, 7, ["1", "2", "3"]),
    ],
)
def test_ranks_equal_a_matrix_power(job, ranks, iterations, names):
    rng = random.Random(iterations)
    edges = [(rng.choice(names[:-1]), rng.choice(names)) for _ in range(3 * len(names))]
    edges += [edges[0], (names[0], names[0]), (names[0], names[-1])]
    with open(job.folder / "edges.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("source", "target"), *edges])
    job.run(FOLDER / "topology.toml", ranks=ranks, edges="edges.csv", iterations=iterations, damping=0.7)
    assert written(job) == pytest.approx(by_matrix(edges, iterations, 0.7), rel=1e-12)


def test_the_default_graph(job):
    job.run(FOLDER / "topology.toml")
    _, *edges = csv.reader((FOLDER / "data/edges.csv").read_text().splitlines())
    assert written(job) == pytest.approx(by_matrix(edges, 20, 0.85), rel=1e-12)


def test_a_spreadsheets_csv(job):
    job.run(FOLDER / "topology.toml", edges=job.write("e.csv", "\ufeffSource;Target\r\n1;2\r\n\r\n2;3\r\n"))
    assert written(job) == pytest.approx(by_matrix([("1", "2"), ("2", "3")], 20, 0.85), rel=1e-12)


def test_no_edges_and_half_an_edge(job):
    job.run(FOLDER / "topology.toml", ranks=2, edges=job.write("none.csv", "source,target\n"))
    assert written(job) == {}
    failed = job.run(FOLDER / "topology.toml", edges=job.write("half.csv", "source,target\na,b\nb,\n"), status=1)
    assert "has no target" in failed.stderr
