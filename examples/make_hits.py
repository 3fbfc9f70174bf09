"""Writes synthetic detector hits into hits/, for the jobs in the README."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILES, ROWS, CHANNELS = 4, 100_000, 16

random = np.random.default_rng(0)
Path("hits").mkdir(exist_ok=True)
for number in range(FILES):
    channels = random.triangular(0, 0, CHANNELS, ROWS).astype(int)
    pq.write_table(pa.table({"channel": channels, "energy": random.exponential(40, ROWS)}), f"hits/{number}.parquet")
