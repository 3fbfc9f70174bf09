"""The inputs that compiled filters are measured on. Each is made once, and kept in the data folder."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import DATA

CHANNELS = 64
_GROUP_ROWS = 1_000_000
_READ_LENGTH, _READS_AT_ONCE = 150, 10_000
_ERROR_RATE = 0.005


def hits(rows: int) -> Path:
    path = DATA / f"hits-{rows}.parquet"
    if not path.exists():
        random = np.random.default_rng(0)
        schema = pa.schema({"channel": pa.int32(), "x": pa.float64(), "y": pa.float64(), "energy": pa.float64()})
        with pq.ParquetWriter(partial := path.with_suffix(".partial"), schema) as writer:
            for start in range(0, rows, _GROUP_ROWS):
                count = min(_GROUP_ROWS, rows - start)
                channels, places = random.integers(CHANNELS, size=count), random.normal(size=(2, count))
                writer.write_table(pa.table([channels, *places, random.exponential(10, count)], schema=schema))
        partial.rename(path)
    return path


def reads(count: int, genome_length: int) -> Path:
    """From both strands of a random genome, with a few bases wrong."""
    path = DATA / f"reads-{count}.fastq"
    if not path.exists():
        random = np.random.default_rng(0)
        genome = random.integers(4, size=genome_length, dtype=np.uint8)
        with open(partial := path.with_suffix(".partial"), "wb") as file:
            for first in range(0, count, _READS_AT_ONCE):
                starts = random.integers(genome_length - _READ_LENGTH, size=min(_READS_AT_ONCE, count - first))
                bases = genome[starts[:, None] + np.arange(_READ_LENGTH)]
                bases[::2] = 3 - bases[::2, ::-1]
                is_wrong = random.random(bases.shape) < _ERROR_RATE
                bases[is_wrong] = (bases[is_wrong] + random.integers(1, 4, is_wrong.sum())) % 4
                for number, read in enumerate(np.frombuffer(b"ACGT", np.uint8)[bases], first):
                    file.write(b"@read.%d\n%s\n+\n%s\n" % (number, read.tobytes(), b"I" * _READ_LENGTH))
        partial.rename(path)
    return path
