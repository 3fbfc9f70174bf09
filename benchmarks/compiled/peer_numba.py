"""The trigger as one numba loop, in one process: `python peer_numba.py HITS.parquet`."""

import sys

import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Array = np.ndarray
RADIUS, THRESHOLD = 1.0, 30.0


@numba.njit(cache=True)
def trigger(channel: Array, x: Array, y: Array, energy: Array, seen: Array) -> tuple[Array, Array]:
    channels, energies, count = np.empty_like(channel), np.empty_like(energy), 0
    for row in range(len(channel)):
        seen[channel[row]] += 1
        if x[row] ** 2 + y[row] ** 2 < RADIUS**2 and energy[row] > THRESHOLD:
            channels[count], energies[count] = channel[row], energy[row] * 1.02
            count += 1
    return channels[:count].copy(), energies[:count].copy()


def main(path: str) -> None:
    seen, passed = np.zeros(64, np.int64), []
    for batch in pq.ParquetFile(path, memory_map=True).iter_batches(1 << 18):
        channel, x, y, energy = (column.to_numpy() for column in batch.columns)
        passed.append(pa.record_batch(list(trigger(channel, x, y, energy, seen)), ["channel", "energy"]))
    pq.write_table(pa.Table.from_batches(passed), "passed.parquet")
    pq.write_table(pa.table({"channel": np.arange(64), "count": seen}), "seen.parquet")


if __name__ == "__main__":
    main(sys.argv[1])
