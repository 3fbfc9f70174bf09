"""In every keyed filter, keys are equal by value and sums are exact."""

import datetime
import io
import math
import pickle
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.filters import CountWindow, Join, ReduceByKey, SumByKey, TopK, TumblingWindow
from hws.filters.totals import Combine
from hws.migrations import states
from hws.testing import run_filter, run_part, run_topology

NEW_YORK = ZoneInfo("America/New_York")
FIRST, SECOND = (datetime.datetime(2024, 11, 3, 1, 30, fold=fold, tzinfo=NEW_YORK) for fold in (0, 1))
DAY, NOON = datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 12)
#: The keys within a group are equal.
GROUPS = [
    [FIRST, FIRST.astimezone(datetime.timezone.utc)],
    [SECOND, SECOND.astimezone(ZoneInfo("Asia/Tokyo"))],
    [("a", FIRST), (np.str_("a"), FIRST.astimezone(datetime.timezone.utc))],
    [("a", SECOND)],
    [NOON, np.datetime64(NOON, "ns"), np.datetime64(NOON, "s")],
    [np.datetime64(NOON, "ns") + np.timedelta64(1, "ns")],
    [math.nan, float("nan"), np.float32("nan")],
    [(1, float("nan")), (1.0, np.float64("nan"))],
    [0, -0.0, np.float32(0)],
    [1, 1.0, np.int8(1), Decimal(1)],
]


def by_windows(use, **params):
    def run(records, aggregate="sum"):
        timed = [(*record, 0) if isinstance(record, tuple) else record for record in records]
        sent = on_three_ranks(use, timed, {"size": 1000, "aggregate": aggregate, "value": 1, **params})
        return [(row["key"], row["value"]) for row in sent]

    return run


def on_three_ranks(use, records, params):
    topology = hws.Topology("test")
    topology.filter("it", use, instances="all", params=params)
    options = {"ranks": 3, "limits": {"frame_bytes": 100}}
    return run_topology(topology, inputs={"it": records}, outputs=["it"], **options).outputs["it"]


SUMS = {
    "SumByKey": lambda records: on_three_ranks(SumByKey, records, {}),
    "ReduceByKey": lambda records: on_three_ranks(ReduceByKey, records, {"function": "sum"}),
    "combine": lambda records: run_part(Combine, records),
    "TumblingWindow": by_windows(TumblingWindow, time=2),
    "CountWindow": by_windows(CountWindow),
}


@pytest.fixture(params=SUMS)
def summed(request):
    return SUMS[request.param]


def test_keys_are_equal_by_value(summed):
    records = [(key, 100**number) for number, group in enumerate(GROUPS) for key in group] * 3
    random.Random(1).shuffle(records)
    expected = [3 * len(group) * 100**number for number, group in enumerate(GROUPS)]
    assert sorted(total for _, total in summed(records)) == expected


def test_a_key_keeps_its_zone(summed):
    sent = sorted(summed([(FIRST, 1), (SECOND, 10), (SECOND, 10)]), key=lambda pair: pair[1])
    assert [(key.tzinfo, key.fold, total) for key, total in sent] == [(NEW_YORK, 0, 1), (NEW_YORK, 1, 20)]


@pytest.mark.parametrize(
    "kind", [pa.timestamp("ns"), pa.timestamp("s", "America/New_York"), pa.duration("ns"), pa.time64("ns")]
)
def test_columns_of_times_equal_duckdb(kind):
    chance, step = random.Random(2), 1800 if kind.unit == "s" else 1
    ticks = [1730608200 + step * chance.randrange(6) for _ in range(60)]
    table = pa.table({"ticks": ticks, "v": [chance.randrange(1000) for _ in ticks]})
    expected = sorted(total for (total,) in duckdb.from_arrow(table).aggregate("sum(v)", "ticks").fetchall())
    batches = [hws.Batch(batch) for batch in pa.table([table[0].cast(kind), table[1]], ["t", "v"]).to_batches(7)]
    for name in ("SumByKey", "ReduceByKey", "combine"):
        assert sorted(total for _, total in SUMS[name](batches)) == expected
    windows = on_three_ranks(CountWindow, batches, {"size": 99, "key": "t", "aggregate": "sum", "value": "v"})
    assert sorted(row["value"] for row in windows) == expected


def test_a_join_matches_by_value():
    keys = [(key, number) for number, group in enumerate(GROUPS) for key in group]
    pairs = [(left[1], right[1]) for _, left, right in run_filter(Join, {"left": keys, "right": keys})]
    expected = [(n, n) for n, group in enumerate(GROUPS) if "nan" not in repr(group) for _ in range(len(group) ** 2)]
    assert sorted(pairs) == expected
    assert len(run_filter(Join, {"left": [(1,)], "right": [(1,)]}, {"key": [0], "right_key": 0})) == 1


def test_instants_are_ordered_by_value():
    earlier, later = FIRST.replace(minute=50), SECOND.replace(minute=10)
    assert run_filter(TopK, [later, earlier], {"k": 1})[0].minute == 10
    assert run_filter(ReduceByKey, [(0, later), (0, earlier)], {"function": "min"})[0][1].minute == 50


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ("7", 7, "text .* a number"),
        (DAY, NOON, "a date .* a timestamp"),
        (NOON, FIRST, "without a zone .* with a zone"),
        (b"a", "a", "bytes .* text"),
    ],
)
@pytest.mark.parametrize("key", ["id", ["n", "id"]])
def test_join_keys_that_can_never_be_equal(left, right, message, key):
    sides = {"left": [{"n": 1, "id": left}, {"n": 1, "id": None}], "right": [{"n": 1.0, "id": right}]}
    with pytest.raises(hws.JobError, match=f'"id" is .*{message}.*`types`'):
        run_filter(Join, sides, {"key": key, "how": "left"})


def test_join_keys_are_compared_across_instances():
    def facts(**sides):
        join = Join()
        for side, key in sides.items():
            join.process(side, (key,))
        return join.cross_check_facts()

    Join().cross_check([facts(left="a", right=1), facts(left=2.5), facts()])
    with pytest.raises(hws.InputError, match="never be equal"):
        Join().cross_check([facts(left="a"), facts(right=1), facts()])


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([Decimal("1" * 30 + ".01"), 1, None, Decimal("1e-10"), 1], Decimal("1" * 29 + "3.0100000001")),
        ([None, np.int64(2**62), np.uint64(2**63), 2**62], 2**64),
        ([np.float16(2048), np.float16(1)], 2049),
        ([np.array([2**62, -(2**62)])] * 5 + [1], [5 * 2**62 + 1, -5 * 2**62 + 1]),
        ([np.array([2**64 - 1], "u8"), np.array([-2], "i1")], [2**64 - 3]),
        ([np.array([2**62, 0]), np.array([0, 2**62])], [2**62, 2**62]),
    ],
)
def test_sums_are_exact(summed, values, total):
    [(_, found)] = summed([("a", value) for value in values])
    assert (found.tolist() if isinstance(found, np.ndarray) else found) == total


def test_a_mean_of_decimals_keeps_every_digit():
    records = [("a", Decimal("2" * 40)), ("a", Decimal(1))]
    assert SUMS["TumblingWindow"](records, "mean") == [("a", Decimal("1" * 40 + ".5"))]


@pytest.mark.parametrize("value", ["1", b"1", [1], (1,), np.array(["1"]), np.array(["1"], object)])
@pytest.mark.parametrize("before", [[], [("a", 1)]])
def test_text_is_never_summed(summed, before, value):
    with pytest.raises(hws.JobError, match="not a number"):
        summed([*before, ("a", value)])


def test_a_state_with_keys_as_they_came_is_restored():
    total, sent = SumByKey(), []
    old = pickle.dumps({"function": total.function, "totals": {FIRST: 1, math.nan: 10}})
    total.restore_state(states.load(total, io.BufferedReader(io.BytesIO(old)), []))
    total.send = sent.append
    for key in (FIRST, SECOND, math.nan):
        total.process("in", (key, 100))
    total.finish()
    assert [value for _, value in sent] == [101, 110, 100]


def test_join_keys_that_never_meet_on_one_instance():
    topology = hws.Topology("test")
    topology.filter("join", Join, instances=5)
    inputs = {"join.left": [("7",)], "join.right": [(7,)]}
    with pytest.raises(hws.JobError, match="never be equal"):
        run_topology(topology, inputs=inputs, outputs=["join"], ranks=3)
