"""Equal keys reach the same instance, from a record or from a column."""

import datetime as dt
import random
import subprocess
import sys
from collections import Counter, namedtuple
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws import batches
from hws.keys import hash_columns, hash_key, hash_keys
from hws.streams.routes import Labeled

NOON = dt.datetime(2020, 5, 17, 12)
EQUALS = [
    [1, 1.0, True, np.int64(1), np.uint8(1), np.float32(1), np.True_, Decimal("1.0"), Fraction(1), 1 + 0j],
    [0, -0.0, False, np.float64(-0.0)],
    [-5, -5.0, np.int8(-5)],
    [0.5, np.float16(0.5), Decimal("0.5"), Fraction(1, 2), np.longdouble(0.5)],
    [2**70, 2.0**70, Decimal(2**70)],
    [2**63 + 1, np.uint64(2**63 + 1)],
    [float("inf"), np.float32("inf"), Decimal("inf")],
    [float("nan"), -float("nan"), np.float32("nan")],
    ["é", np.str_("é")],
    [b"a", np.bytes_(b"a"), bytearray(b"a")],
    [dt.date(2020, 5, 17), np.datetime64("2020-05-17")],
    [NOON, np.datetime64("2020-05-17T12"), np.datetime64(NOON, "ns")],
    [NOON.replace(tzinfo=dt.timezone.utc), NOON.replace(hour=14, tzinfo=dt.timezone(dt.timedelta(hours=2)))],
    [dt.timedelta(seconds=3), np.timedelta64(3, "s")],
    [(1, ("a", None)), (1.0, (np.str_("a"), None)), namedtuple("Key", "a b")(True, ("a", None))],
]


@pytest.mark.parametrize("keys", EQUALS, ids=lambda keys: repr(keys[0]))
def test_equal_keys_hash_alike(keys):
    assert len({*map(hash_key, keys), *hash_keys(keys), *hash_keys(keys[:1])}) == 1


def test_hashes_do_not_depend_on_the_process():
    keys = ["word", "\ud800", b"b", None, ("a", 1.5), dt.date(2020, 1, 1)]
    code = f"import datetime; from hws.keys import hash_keys; print(hash_keys({keys!r}))"
    other = subprocess.run([sys.executable, "-c", code], env={"PYTHONHASHSEED": "7"}, capture_output=True, timeout=60)
    assert other.stdout.decode().strip() == str(list(map(hash_key, keys)))


@pytest.mark.parametrize(
    "column",
    [
        np.array([1, -2, 3], np.int8),
        np.array([2**64 - 1, 0], np.uint64),
        np.array([True, False]),
        np.array([1.0, -7.0], np.float32),
        np.array([1.0, 0.1, np.nan, 2.0**63, -np.inf]),
        np.array(["a", "éé"]),
        np.array([b"a", b"bc"]),
        np.array(["a", 1, None], object),
        np.array(["2020-05-17", "NaT"], "M8[D]"),
        np.array(["1960-05-17T12:00:00.123456789"], "M8[ns]"),
        pa.array([2**62 + 1, None]),
        pa.array([1.5, None, 2.0]),
        pa.array([True, None]),
        pa.array(["a", None, "a", "b"])[1:],
        pa.array(["a", None, "b"]).dictionary_encode(),
        pa.array([None, None], pa.string()),
        pa.array([b"a"]),
        pa.array([dt.date(2020, 5, 17), None]),
        pa.array([NOON], pa.timestamp("ms", "Europe/Paris")),
        pa.array([Decimal("1.00"), Decimal("0.10")]),
    ],
    ids=lambda column: str(getattr(column, "type", None) or column.dtype),
)
def test_a_column_hashes_as_its_rows_do(column):
    batch = (
        np.rec.fromarrays([column, column], names="a,b")
        if batches.is_array(column)
        else pa.record_batch([column] * 2, ["a", "b"])
    )
    values = [row["a"] for row in batches.rows(batch)]
    assert hash_columns(batch, "a").tolist() == hash_keys(values)
    assert hash_columns(batch, ["a", 1]).tolist() == [hash_key((value, value)) for value in values]


@pytest.mark.parametrize("consumers", [2, 3, 16, 24])
@pytest.mark.parametrize(
    "make", [int, lambda n: n * 1024, "key{}".format, lambda n: n / 8, lambda n: (n // 64, n % 64)]
)
def test_keys_spread_evenly(make, consumers):
    shares = Counter(hash_key(make(number)) % consumers for number in range(24_000))
    assert len(shares) == consumers and max(shares.values()) < 1.2 * 24_000 / consumers


def test_splitting_in_bulk_is_picking_one_by_one():
    rng = random.Random(0)
    route = Labeled()
    for _ in range(100):
        route.consumers = rng.choice([1, 2, 7, 300])
        records = [(rng.randrange(20), position) for position in range(rng.randint(1, 50))]
        expected = dict(hws.Route.split(route, records))
        assert dict(route.split(records)) == expected
        assert {to: list(map(tuple, rows)) for to, rows in route.split_batch(np.array(records))} == expected


@pytest.mark.parametrize(
    ("key", "record", "message"),
    [
        (None, {"a": 1}, "needs a key"),
        ("nmae", {"name": 1}, 'did you mean "name"'),
        (2, (1, 2), "has no field 2"),
        (0, "text", "has no field 0"),
        (None, (frozenset(), 1), "of type frozenset"),
    ],
)
@pytest.mark.parametrize("consumers", [1, 2])
def test_a_wrong_key_is_an_error(key, record, message, consumers):
    route = Labeled()
    route.key, route.consumers = key, consumers
    with pytest.raises(hws.InputError, match=message):
        route.split([record])
