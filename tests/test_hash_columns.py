"""A column's hashes, which are worked out by vector, are those of its values one by one."""

import datetime
import decimal
import random

import numpy as np
import pyarrow as pa
import pytest

from hws import batches, keys


def texts(rng, count):
    longest = rng.choice([0, 3, 9, 17, 70, 200])
    return ["".join(rng.choices(rng.choice(["ab\0", "aé€😀"]), k=rng.randint(0, longest))) for _ in range(count)]


def floats(rng, count):
    odd = [0.0, -0.0, 1.0, -3.0, 2.0**63, -(2.0**63), 2.0**70, float("inf"), -float("inf"), float("nan"), 0.5]
    return [rng.choice(odd) if rng.random() < 0.5 else rng.uniform(-1e6, 1e6) for _ in range(count)]


def encoded(rng, count):
    return [text.encode() for text in texts(rng, count)]


COLUMNS = [
    *((kind, texts) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, encoded) for kind in (pa.binary(), pa.large_binary())),
    (pa.dictionary(pa.int32(), pa.string()), texts),
    (pa.binary(3), lambda rng, count: [rng.randbytes(3) for _ in range(count)]),
    *((kind, floats) for kind in (pa.float64(), pa.float32())),
    (pa.int64(), lambda rng, count: [rng.randint(-(2**63), 2**63 - 1) for _ in range(count)]),
    (pa.uint64(), lambda rng, count: [rng.randrange(2**64) for _ in range(count)]),
    (pa.bool_(), lambda rng, count: rng.choices([True, False], k=count)),
    (pa.decimal128(9, 2), lambda rng, count: [decimal.Decimal(rng.randrange(400)) / 4 for _ in range(count)]),
    (pa.time64("us"), lambda rng, count: [datetime.time(rng.randrange(24)) for _ in range(count)]),
]


@pytest.mark.parametrize(("kind", "make"), COLUMNS, ids=[str(kind) for kind, _ in COLUMNS])
def test_arrow_columns(kind, make):
    for seed in range(12):
        rng = random.Random(seed)
        values = [None if rng.random() < 0.1 * (seed % 2) else it for it in make(rng, rng.choice([0, 1, 60]))]
        batch = pa.record_batch({"key": pa.array(values, kind)})[seed % 3 :]
        assert keys.hash_columns(batch, "key").tolist() == list(map(keys.hash_key, batches.values(batch["key"])))


@pytest.mark.parametrize("make", [texts, encoded, floats])
def test_numpy_columns(make):
    for seed in range(12):
        column = np.array(make(random.Random(seed), 50))[:: 1 + seed % 2]
        assert keys.hash_columns(column, 0).tolist() == list(map(keys.hash_key, column.tolist()))


def test_a_column_of_several_runs():
    words = [f"word {number}" for number in range(40_000)]
    assert keys.hash_columns(pa.record_batch({"key": words}), "key").tolist() == keys.hash_keys(words)
