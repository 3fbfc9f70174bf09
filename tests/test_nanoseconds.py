"""Times keep their nanoseconds as Python values, and keys compare by value."""

import copy
import datetime as dt
import operator
import pickle
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from hws import batches, nanoseconds
from hws.keys import comparable, hash_columns, hash_key, hash_keys

NEW_YORK = "America/New_York"
KINDS = [pa.timestamp("ns"), pa.timestamp("ns", "+05:30"), pa.duration("ns"), pa.time64("ns")]


def value(ticks, kind=KINDS[0]):
    return batches.values(pa.array([ticks], kind))[0]


def some_ticks(kind):
    rng = random.Random(1)
    low, high = (0, 86_399 * 10**9) if pa.types.is_time(kind) else (-(2**61), 2**61)
    starts = [0, *(rng.randrange(low, high) // 1000 * 1000 for _ in range(4))]
    return [start + step for start in starts for step in (0, 1, 999, 1000)]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_values_compare_and_travel_as_their_counts(kind):
    ticks = some_ticks(kind)
    batch = pa.record_batch({"t": pa.array([7, *ticks, None], kind)})[1:]
    *times, missing = [row["t"] for row in batches.rows(batch)]
    assert missing is None and list(map(nanoseconds.count, times)) == ticks
    assert pickle.loads(pickle.dumps(times)) == copy.deepcopy(times) == times
    assert len({*times, *copy.deepcopy(times)}) == len(set(map(str, times))) == len(ticks)
    assert hash_columns(batch, "t").tolist() == hash_keys([*times, None])
    for compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
        assert [compare(a, b) for a in times for b in times] == [compare(a, b) for a in ticks for b in ticks]


def test_arithmetic_is_that_of_the_counts():
    ticks, span = some_ticks(KINDS[0]), pa.duration("ns")
    for a in ticks:
        for b in ticks[1:]:
            assert value(a) - value(b) == value(a, span) - value(b, span) == value(a - b, span)
            assert value(a) + value(b, span) == value(b, span) + value(a) == value(a + b)
            assert value(a) - value(b, span) == value(a - b)
            assert value(a, span) // value(b, span) == a // b and value(a, span) % value(b, span) == value(a % b, span)
    assert value(1501, span) * 2 == value(9006, span) / 3 == abs(value(-3002, span))
    assert isinstance(value(1, span), dt.timedelta) and value(1500, span).total_seconds() == 1.5e-6


def test_text_has_all_digits():
    assert value(-1).isoformat() == "1969-12-31T23:59:59.999999999"
    assert f"{value(5, KINDS[1])}" == "1970-01-01 05:30:00.000000005+05:30"
    assert str(value(5, KINDS[1]).astimezone(dt.timezone.utc).time()) == "00:00:00.000000005"
    assert str(value(5, pa.duration("ns"))) == "0:00:00.000000005"
    assert value(1005).replace(microsecond=0) == dt.datetime(1970, 1, 1)


def test_nested_times():
    time = KINDS[0]
    kind = pa.struct({"l": pa.list_(time), "f": pa.list_(time, 1), "m": pa.map_(pa.string(), time)})
    full = {"l": [1, None], "f": [2], "m": [("a", 3)]}
    array = pa.array([full, None, {"l": None, "f": None, "m": []}, full], kind)
    expected = {"l": [value(1), None], "f": [value(2)], "m": [("a", value(3))]}
    assert batches.values(pa.chunked_array([array[1:]])) == [None, {"l": None, "f": None, "m": []}, expected]
    assert batches.values(pa.array([1, 1], time).dictionary_encode()) == [value(1)] * 2


def test_years_past_9999():
    far = np.datetime64("20000-01-01", "ms")
    array = pa.array([int(far.astype(int)), 0, None], pa.timestamp("ms"))
    assert batches.values(array) == [far, dt.datetime(1970, 1, 1), None]


def test_keys_are_equal_by_value():
    early = dt.datetime(2024, 11, 3, 1, 30, tzinfo=ZoneInfo(NEW_YORK))
    fine = 1730615400 * 10**9 + 1
    groups = [
        [early, early.astimezone(dt.timezone.utc)],
        [early.replace(fold=1), early.replace(fold=1).astimezone(ZoneInfo("Asia/Tokyo"))],
        [value(fine, pa.timestamp("ns", NEW_YORK)), value(fine, pa.timestamp("ns", "UTC"))],
        [value(fine - 3600 * 10**9, pa.timestamp("ns", NEW_YORK))],
        [value(fine), np.datetime64(fine, "ns")],
        [value(fine - 1), np.datetime64(fine - 1, "ns"), np.datetime64(fine // 10**9, "s")],
        [value(-3, pa.duration("ns")), np.timedelta64(-3, "ns")],
        [-3, np.int8(-3), -3.0, Decimal(-3), np.longdouble(-3)],
        [dt.date(2020, 5, 17), np.datetime64("2020-05-17")],
        [float("nan"), np.float32("nan"), Decimal("nan")],
        [None, np.datetime64("NaT", "ns")],
        [b"a", bytearray(b"a"), np.bytes_(b"a")],
        [(1, 0.5), np.array([(1, 0.5)], "i1,f4")[0]],
    ]
    for wrap in (lambda key: key, lambda key: ("a", (key,))):
        found = pickle.loads(pickle.dumps({comparable(wrap(group[0])): group for group in groups}))
        assert len(found) == len(groups)
        for number, group in enumerate(groups):
            assert all(found[comparable(wrap(key))] is list(found.values())[number] for key in group)
            assert len({hash_key(wrap(key)) for key in group}) == 1
