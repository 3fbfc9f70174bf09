"""Batches that Arrow formats, and rows that their producers prepare, give the bytes that single rows give."""

import datetime
import decimal
import gzip
import os
import random
import struct
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hws.channels import frames

SEEDS = range(int(os.environ.get("HWS_TEST_SEEDS", 3)))
PIECES = [*"'=-+@#\",;|.\\ \t\r\n", "", "a", "c0", "1", "é", "\xa0", "\u2003", "cmd()", "😀"]
FLOATS = [0.0, -0.0, 1.0, 1e15, 1e16, 1e-4, 9.9e-5, 1e-9, 1e-10, 1e10, 1e22, float("nan"), float("inf"), -float("inf")]


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(4)))


def number(rng):
    any_bits = struct.unpack("d", rng.randbytes(8))[0]
    return rng.choice([*rng.choices(FLOATS), any_bits, rng.uniform(-1, 1) * 10 ** rng.randint(-12, 18)])


def ticks(rng):
    return rng.randrange(-(10**9), 10**9) * rng.choice([1, 1000, 10**6])


KINDS = [
    (pa.string(), text),
    (pa.string(), lambda rng: text(rng) + "\x01"),
    (pa.large_string(), text),
    (pa.dictionary(pa.int32(), pa.string()), text),
    (pa.binary(), lambda rng: rng.randbytes(2).replace(b"\0", b"")),
    (pa.int64(), lambda rng: rng.randrange(-(2**63), 2**63)),
    (pa.uint8(), lambda rng: rng.randrange(256)),
    (pa.float64(), number),
    (pa.float32(), lambda rng: rng.uniform(-1, 1) * 10 ** rng.randint(-12, 18)),
    (pa.bool_(), lambda rng: rng.random() < 0.5),
    (pa.null(), lambda rng: None),
    (pa.date32(), lambda rng: datetime.date.fromordinal(rng.randint(1, 3652059))),
    (pa.date32(), lambda rng: rng.randrange(4_000_000)),
    (pa.timestamp("s"), lambda rng: rng.randrange(-6 * 10**10, 2 * 10**11)),
    (pa.timestamp("ms", "UTC"), lambda rng: ticks(rng) // 1000),
    (pa.timestamp("us"), ticks),
    (pa.timestamp("us", "Europe/Lisbon"), ticks),
    (pa.timestamp("ns"), ticks),
    (pa.duration("us"), ticks),
    (pa.decimal128(12, 6), lambda rng: decimal.Decimal(rng.randint(-99, 99)).scaleb(-rng.randrange(7))),
    (pa.decimal128(20, 10), lambda rng: decimal.Decimal(rng.randint(-99, 99)).scaleb(-rng.randrange(11))),
    (pa.list_(pa.float64()), lambda rng: [rng.choice([None, number(rng)]) for _ in range(rng.randrange(3))]),
    (pa.float64(), lambda rng: round(rng.uniform(-1, 1) * 10 ** rng.randint(-3, 12), rng.randrange(4))),
    (pa.date32(), lambda rng: rng.randrange(-9, 9)),
    (pa.struct({'a"': pa.string(), "b": pa.list_(pa.int8(), 2)}), lambda rng: {'a"': text(rng), "b": [1, None]}),
]


def batch_of(rng, kinds, rows=150):
    columns = [
        pa.array([None if rng.random() < holes else make(rng) for _ in range(rows)], kind)
        for (kind, make), holes in zip(kinds, rng.choices([0, 0.3], k=len(kinds)), strict=True)
    ]
    return pa.record_batch(columns, [f"c{at}" for at in range(len(kinds))])[3:]


def written(files, name, *chunks, by_rows=False, **options):
    files.write(name, *chunks, limits={"least_batch_rows": 10**9 if by_rows else 1}, **options)
    return Path(name).read_bytes()


def prepared(files, name, chunks, **options):
    """Each by a producer of its own, as it arrives at the writer."""
    found = [files.writer(name, **options).writer.prepared(chunk) or chunk for chunk in chunks]
    return [frames.unpack(frames.join(frames.pack(it)[0])) for it in found]


@pytest.mark.parametrize("seed", SEEDS)
def test_batches_are_written_as_their_rows_are(files, seed):
    rng = random.Random(seed)
    for kinds in [KINDS, KINDS[:1], KINDS[:1] * 2, *(rng.choices(KINDS, k=rng.randint(1, 3)) for _ in range(4))]:
        batch = batch_of(rng, kinds)
        options = {"delimiter": rng.choice(",,;. -"), "header": rng.choice([None, False])}
        options |= {"spreadsheet": rng.choice([None, False]), "encoding": rng.choice(["utf-8", "utf-16"])}
        for name, given in [("a.csv", options), ("a.tsv", {}), ("a.jsonl", {})]:
            assert written(files, name, batch, **given) == written(files, name, batch, by_rows=True, **given)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_arrays_are_written_as_their_rows_are(files, name):
    values = np.random.default_rng(0).normal(size=(90, 3)) * 100
    fields = np.rec.fromarrays([values[:, 0], values[:, 1].astype(int), values[:, 2] > 0], names="x,n,up")
    for array in [values, values.astype("f4"), values[:, 0], np.array(fields), np.array(fields)[::2]]:
        assert written(files, name, array) == written(files, name, array, by_rows=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl"])
def test_prepared_text_is_what_the_writer_would_have_made(files, name, seed):
    rng = random.Random(seed)
    batch = batch_of(rng, [KINDS[0], *rng.choices(KINDS[:11], k=2)])
    chunks = [batch, batch.select([2, 0, 1]), batch[:5].to_pylist(), batch.select([0]), batch]
    assert written(files, name, *prepared(files, name, chunks)) == written(files, name, *chunks, by_rows=True)


def test_members_that_producers_compressed_join_into_one_archive(files, capfd):
    large = pa.record_batch({"n": range(40_000), "text": ["=1"] * 40_000})
    chunks = [large, large[:3], large.select([1, 0]), large]
    arrived = prepared(files, "a.csv.gz", chunks)
    assert len(arrived[0].data) < 150_000
    assert not capfd.readouterr().err
    archive = written(files, "a.csv.gz", *arrived)
    assert capfd.readouterr().err.count("apostrophe") == 1
    assert gzip.decompress(archive) == written(files, "a.csv", *chunks)


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_row_groups_that_producers_encoded_join_under_one_footer(files, compression):
    rng = random.Random(1)
    kinds = [KINDS[at] for at in (5, 0, 8, 9, 11, 15, 19)] + [(pa.list_(pa.string()), lambda rng: [text(rng)])]
    chunks = [batch_of(rng, kinds, 20) for _ in range(20)]
    chunks[7] = chunks[7].set_column(2, "c2", chunks[7]["c2"].cast("float64"))
    options = {"compression": compression, "limits": {"least_prepared_bytes": 0}}
    for some in (chunks[:7], chunks):
        files.write("a.parquet", *prepared(files, "a.parquet", some, **options), **options)
        expected = pa.concat_tables(map(pa.table, some), promote_options="permissive")
        assert pq.ParquetFile("a.parquet").num_row_groups == len(some)
        assert pq.read_table("a.parquet").equals(expected)
        assert duckdb.sql("from 'a.parquet'").fetchall() == duckdb.sql("from expected").fetchall()
