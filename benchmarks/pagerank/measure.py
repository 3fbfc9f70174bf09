"""The PageRank example on 5 million edges among a million vertices, from CSV to CSV."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import DATA, HERE, PEER_PYTHON, ROOT, Contender, Options, hws, race


def graph(edges: int) -> Path:
    """A few vertices are the targets of many edges, as on the web."""
    path = DATA / f"edges-{edges}.csv"
    if not path.exists():
        random, vertices = np.random.default_rng(0), edges // 5
        targets = random.permutation(vertices)[(vertices * random.random(edges) ** 2).astype(int)]
        csv.write_csv(pa.table({"source": random.integers(vertices, size=edges), "target": targets}), path)
    return path


def ranks(folder: Path) -> np.ndarray:
    return np.array(csv.read_csv(folder / "ranks.csv").sort_by("vertex").columns)


def measure(options: Options) -> None:
    edges = graph(int(5e6 * options.scale))
    contenders = [
        Contender("hws", hws(ROOT / "examples/pagerank/topology.toml", edges=edges), ranks, warm_up=True),
        Contender("SciPy", [PEER_PYTHON, HERE / "pagerank/peer.py", edges, "string"], ranks),
        Contender("SciPy, integer names", [PEER_PYTHON, HERE / "pagerank/peer.py", edges, "int64"], ranks),
    ]
    race("PageRank, 5 million edges", contenders, options, lambda a, b: np.allclose(a, b, 1e-9, 0))
