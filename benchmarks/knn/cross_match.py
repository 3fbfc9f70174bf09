"""The nearest star on the sky by SciPy: `cross_match.py FOLDER`, into neighbours.parquet."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial import cKDTree

CORES = 2


def unit_vectors(path: str) -> np.ndarray:
    table = pq.read_table(path)
    ra, dec = np.radians(table["ra"].to_numpy()), np.radians(table["dec"].to_numpy())
    across = np.cos(dec)
    return np.column_stack([across * np.cos(ra), across * np.sin(ra), np.sin(dec)])


if __name__ == "__main__":
    # These options build the tree sooner.
    tree = cKDTree(unit_vectors(f"{sys.argv[1]}/train.parquet"), balanced_tree=False, compact_nodes=False)
    chords, neighbours = tree.query(unit_vectors(f"{sys.argv[1]}/samples.parquet"), workers=CORES)
    distances = np.degrees(2 * np.arcsin(chords / 2))
    columns = {
        "row": np.arange(len(chords)),
        "neighbour": neighbours,
        "distance": distances,
    }
    pq.write_table(pa.table(columns), "neighbours.parquet", use_dictionary=False)
