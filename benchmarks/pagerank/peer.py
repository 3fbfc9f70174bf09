"""PageRank by Arrow and SciPy: `peer.py EDGES TYPE`, into ranks.csv. TYPE is that of the vertices' names."""

import sys

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import sparse

ITERATIONS = 20
DAMPING = 0.85

if __name__ == "__main__":
    types = csv.ConvertOptions(column_types=dict.fromkeys(["source", "target"], sys.argv[2]))
    edges = csv.read_csv(sys.argv[1], convert_options=types)
    names = pa.concat_arrays([*edges["source"].chunks, *edges["target"].chunks]).dictionary_encode()
    sources, targets = names.indices.to_numpy().reshape(2, -1)
    count = len(names.dictionary)
    degrees = np.bincount(sources, minlength=count)
    # Twenty products do not repay a conversion to CSR.
    links = sparse.coo_array((1 / degrees[sources], (targets, sources)), (count, count))
    ranks, dangling = np.full(count, 1 / count), np.flatnonzero(degrees == 0)
    for _ in range(ITERATIONS):
        ranks = DAMPING * (links @ ranks) + (1 - DAMPING + DAMPING * ranks[dangling].sum()) / count
    csv.write_csv(pa.table({"vertex": names.dictionary, "rank": ranks}), "ranks.csv")
