"""Decimals, times in a zone and NaN, as columns bring them."""

import dataclasses
import datetime
import decimal
import json
import math
import statistics
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.batches import array_columns
from hws.testing import run_filter, run_topology
from hws.translator import machine, memory, nans

CUTOFF = datetime.datetime(2023, 10, 29, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))


@pytest.fixture(autouse=True)
def _unoptimised(monkeypatch):
    monkeypatch.setattr(machine, "OPTIMISES", False)


def batch_of(values, kind=None):
    return hws.Batch(pa.record_batch({"x": pa.array([None, *values], kind)})[1:])


def fast(cls):
    return hws.compiled(type(cls.__name__, (cls,), {}))


def assert_same(cls, *batches):
    assert list(map(repr, run_filter(fast(cls), batches))) == list(map(repr, run_filter(cls, batches)))


class Calendar(hws.Filter):
    previous = CUTOFF

    def process(self, port, row):
        if (at := row["x"]) is not None:
            fields = at.year, at.month, at.day, at.hour, at.minute, at.second, at.weekday()
            self.send((at, *fields, at - self.previous, at < CUTOFF, at == CUTOFF))
            self.previous = at


class Balance(hws.Filter):
    def start(self):
        self.owed = defaultdict(Decimal)

    def process(self, port, row):
        if row["x"] is not None and row["x"] > -9.99:
            self.owed[row["x"] > 0] += 3 * row["x"] - Decimal("0.5")
        self.send({"x": row["x"], "owed": self.owed[True]})


def test_zones_on_both_sides_of_their_jumps():
    """One zone jumps by half an hour, one has skipped a day, and the rules of all go on after their tables end."""
    around_jumps = [*range(1_698_530_400, 1_698_550_000, 1800), *range(1_325_230_000, 1_325_250_000, 3600)]
    seconds = [*around_jumps, *np.random.default_rng(0).integers(-4 * 10**9, 8 * 10**9, 200).tolist(), None]
    zones = "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia", "-03:30", "UTC"
    assert_same(Calendar, *(batch_of(seconds, pa.timestamp("s", zone)) for zone in zones))


def test_a_constant_time_is_used_both_by_field_and_whole():
    class Shifts(hws.Filter):
        def process(self, port, row):
            self.send((CUTOFF.hour, CUTOFF + row["x"]))

    assert_same(Shifts, batch_of([datetime.timedelta(hours=1)]))


def test_decimals_of_every_width():
    some = [Decimal(it) for it in ("1.25", "-0.05", "0", "-9.99", "-12")]
    kinds = pa.decimal128(15, 2), pa.decimal256(50, 4), pa.decimal128(38, 18), pa.decimal128(38, 20)
    large = batch_of([Decimal(10**17 - 1), Decimal(10**16)], pa.decimal128(17, 0))
    assert_same(Balance, *(batch_of([*some, None], kind) for kind in kinds), large)


@pytest.mark.parametrize("setting", [{"prec": 3}, {"rounding": decimal.ROUND_FLOOR}])
def test_the_context_of_decimals_counts(setting):
    class InContext(Balance):
        def start(self):
            self.outer = decimal.getcontext()
            decimal.setcontext(decimal.Context(**setting))
            super().start()

        def process(self, port, row):
            self.send((row["x"] - row["x"], row["x"] + 1000))

        def finish(self):
            decimal.setcontext(self.outer)

    assert_same(InContext, batch_of([Decimal("1.25")]))


def test_usual_zones_and_decimals_never_become_objects(monkeypatch):
    class Both(hws.Filter):
        def process(self, port, row):
            self.send({"late": row["at"] > CUTOFF, "day": row["at"].day, "net": row["price"] * 2 - 1, "at": row["at"]})

    at = pa.array([0, 2 * 10**9], pa.timestamp("s", "America/Lima"))
    if not isinstance(at[0].as_py().tzinfo, ZoneInfo):
        pytest.skip("this pyarrow gives the zones of pytz, which the interpreter works on")
    monkeypatch.setattr(memory._Lists, "__missing__", None)
    assert_same(Both, hws.Batch(pa.record_batch({"at": at, "price": [Decimal("0.25"), Decimal("7.10")]})))


def test_each_nan_of_a_column_is_an_object_of_its_own():
    class Repeats(hws.Filter):
        def start(self):
            self.counts, self.previous = Counter(), {"x": 0.0}

        def process(self, port, row):
            self.send((row == self.previous, row["x"] in (math.nan, 1.0), len(self.counts)))
            self.counts[row["x"]] += 1
            self.previous = row

    assert_same(Repeats, batch_of([1.0, 1.0, math.nan, math.nan, math.nan]))


class FindsItsKey(hws.Filter):
    def process(self, port, row):
        self.send(row["x"] in {row["x"]: 1})


class FindsItsItem(hws.Filter):
    def process(self, port, row):
        self.send([row["x"]].count(row["x"]))


class ComparesLists(hws.Filter):
    def process(self, port, row):
        self.send([row["x"]] == [row["x"]])


class Held(hws.Filter):
    def start(self):
        self.recent, self.order = deque(maxlen=3), OrderedDict()


class FindsItInADeque(Held):
    def process(self, port, row):
        self.recent.append(row["x"])
        self.send(row["x"] in self.recent)


class CountsItInADeque(Held):
    def process(self, port, row):
        self.recent.append((row["x"], 1))
        self.send(self.recent.count((row["x"], 1)))


class FindsItsOrderedKey(Held):
    def process(self, port, row):
        self.order[row["x"]] = 1
        self.send(self.order.get(row["x"]))


class FindsWhatTheDequeGave(Held):
    def process(self, port, row):
        self.recent.append(row["x"])
        self.send(self.recent[-1] in [row["x"]])


class TakesTheMode(hws.Filter):
    def process(self, port, row):
        self.send(statistics.mode([0.5, row["x"], row["x"]]))


@dataclasses.dataclass
class Vector:
    x: float

    def add(self, other):
        return Vector(self.x + other.x)


def test_nans_that_pass_through_the_interpreter():
    class Windows(Held):
        def process(self, port, row):
            self.send((row["x"] in self.recent, 1.0 in self.recent, (loaded := json.loads("NaN")) in [loaded]))
            self.recent.append(row["x"])
            self.send((sum(self.recent), self.recent[0] < 2, Vector(row["x"]).add(Vector(row["x"])).x))
            self.send(deque([1, 2]) + self.recent + self.recent)

    assert_same(Windows, batch_of([1.0, math.nan, math.nan, 1.0, math.nan]))


IN_OBJECTS = [FindsItInADeque, CountsItInADeque, FindsItsOrderedKey, FindsWhatTheDequeGave, TakesTheMode]


@pytest.mark.parametrize("cls", [FindsItsKey, FindsItsItem, ComparesLists, *IN_OBJECTS])
def test_a_nan_equals_the_same_object(cls):
    assert_same(cls, batch_of([1.0, math.nan, math.inf, math.nan]))


def unless_negative(x, default=math.nan):
    return default if x < 0 else x


@pytest.mark.parametrize("forgets", [False, True])
def test_the_other_methods_see_which_nans_are_one_object(forgets, monkeypatch):
    class Keeps(hws.Filter):
        def start(self):
            self.first = self.last = float("nan")
            self.items, self.counts, self.cell = [self.first], Counter(), np.zeros(1)

        def process(self, port, row):
            self.cell[0] = x = unless_negative(row["x"])
            item = self.cell[0]
            made = [x, x, +x, float(x), max(x, 1.0), -x, x * 1.0, abs(x), item, item, self.cell[0], item.item()]
            made += [float("nan"), np.nan, self.last, round(x, 1), sum([x]), json.loads("[NaN]")[0]]
            self.items += made
            self.counts.update(made)
            self.last = x + 1
            self.send((len(self.counts), [made.index(it) for it in made], sorted([*made[:6], 2.0, 1.0])))

        def on_input_halt(self, port):
            known = [math.nan, self.first, self.last, *self.items]
            self.send(([known.index(it) for it in (*self.items, *self.counts)], list(self.counts.values())))

    def run(cls):
        records = [batch_of([math.nan, -1.0, 2.0, math.nan]), {"x": math.nan}, {"x": np.nan}, {"x": math.nan}]
        return list(map(repr, run_filter(cls, {"a": records, "b": records})))

    if forgets:
        monkeypatch.setattr(nans, "LEAST_FORGOTTEN", -(10**9))
    assert run(fast(Keeps)) == run(Keeps)


def test_nans_that_python_has_dropped_are_forgotten():
    class Window(Held):
        def process(self, port, x):
            self.recent.append(x)

    (window := fast(Window)()).start()
    window.process_batch("in", np.full(5000, np.nan))
    assert len(window._hws_runner.knowledge.nans._objects) < 2 * nans.LEAST_FORGOTTEN


def test_columns_whose_values_are_not_those_of_their_arrow_type():
    class Doubles(hws.Filter):
        def process(self, port, row):
            self.send((row["x"] is not None and row["x"][0] * 2, type(row["x"]).__name__, row["n"] // 2, row["n"] + 1))

    arrays = pa.array([[1.5], None, [2.5, 1]], pa.list_(pa.field(array_columns.ARRAY, pa.float32())))
    numbers = pa.array([Decimal(-3), Decimal(5), Decimal(2**62)], pa.decimal128(38, 0))
    schema = pa.schema([pa.field("x", arrays.type), hws.batches.as_integers(pa.field("n", numbers.type))])
    assert_same(Doubles, hws.Batch(pa.record_batch([arrays, numbers], schema=schema)))
    assert_same(Doubles, hws.Batch(pa.record_batch({"x": arrays, "n": [1, 2, 3]})))


@pytest.mark.parametrize("suffix", ["parquet", "npy"])
def test_a_written_column_has_the_type_that_the_plain_filter_gives_it(suffix, tmp_path):
    columns = {"small": pa.array([1, 2], pa.int8()), "ratio": pa.array([0.5, 2], pa.float32())}
    if suffix == "parquet":
        columns["price"] = pa.array([Decimal("1.50"), Decimal("12.25")], pa.decimal128(15, 2))
        columns["at"] = pa.array([0, 1000], pa.timestamp("ms", "Europe/Berlin"))
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")

    class Copies(hws.Filter):
        def process(self, port, row):
            self.send({**row, "copy": row.get("price", 1), "again": row.get("at", 1)})

    written = []
    for cls in Copies, fast(Copies):
        topology, file = hws.Topology("types"), tmp_path / f"{len(written)}.{suffix}"
        topology.filter("f", cls)
        topology.read(str(tmp_path / "in.parquet"), "f")
        topology.write("f", str(file))
        run_topology(topology)
        written.append(repr(pq.read_table(file) if suffix == "parquet" else np.load(file)))
    assert written[0] == written[1]
    assert ("int8" if suffix == "parquet" else "i1") in written[0]


def test_nans_that_pass_between_two_filters_are_forgotten():
    first, second = nans.Nans(), nans.Nans()
    for number in range(1, 10 * nans.LEAST_FORGOTTEN):
        second.identity_of(first.object_for(-number, float("nan")))
    assert len(first._objects) + len(second._objects) < 4 * nans.LEAST_FORGOTTEN


def test_the_class_of_a_time_depends_on_its_nanoseconds():
    class Classes(hws.Filter):
        def process(self, port, row):
            self.send(type(row["at"]).__name__)

    records = [hws.Batch(pa.record_batch({"at": pa.array([1000, 2001], pa.timestamp("ns"))}))]
    expected = run_filter(Classes, records)
    assert run_filter(hws.compiled(Classes), records) == expected
