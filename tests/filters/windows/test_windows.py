import datetime
import pickle
import random
import statistics
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest

import hws
from hws.filters import CountWindow, SlidingWindow, TumblingWindow, Watermarks
from hws.filters.windows import timed
from hws.testing import run_filter, run_topology

REFERENCE = {"count": len, "sum": sum, "min": min, "max": max, "mean": statistics.fmean, "list": sorted}


def expected(records, size, slide, aggregate="count"):
    size, slide, values = Fraction(str(size)), Fraction(str(slide)), defaultdict(list)
    for key, value, time in records:
        window = Fraction(str(time)) // slide
        while window * slide + size > Fraction(str(time)):
            values[key, float(window * slide), float(window * slide + size)].append(value)
            window -= 1
    return sorted((*window, REFERENCE[aggregate](found)) for window, found in values.items())


def flat(results):
    rows = [tuple(result.values()) for result in results]
    return sorted((*row[:-1], sorted(row[-1]) if isinstance(row[-1], list) else row[-1]) for row in rows)


def events(chance, count=300):
    return [(chance.choice("abcde"), n, round(n / 10 - 5 + chance.uniform(0, 2), 1)) for n in range(count)]


def stamped(records, params, lateness, stampers=1, **options):
    topology = hws.Topology("test")
    topology.filter("stamp", Watermarks, instances=stampers, params={"time": 2, "lateness": lateness})
    topology.filter("window", SlidingWindow, instances=3, params={"time": 2, **params})
    topology.stream("stamp", "window", route="labeled")
    outputs = run_topology(topology, inputs={"stamp": records}, outputs=["window", "window.late"], **options).outputs
    return outputs["window"], outputs["window.late"]


class Bench:
    """A window with no engine around it."""

    def __init__(self, kind, instance=0, instances=1, **params):
        self.window, self.sent = kind(**params), []
        self.window.instance, self.window.instances = instance, instances
        self.window.send = lambda record, port="out": self.sent.append(record)
        self.window.send_watermark = self.window.set_timer = lambda *_: None

    def state(self):
        state = self.window.save_state()
        return pickle.loads(pickle.dumps({name: value for name, value in state.items() if not callable(value)}))


@pytest.mark.parametrize("seed", range(24))
def test_each_record_is_in_all_its_windows_or_late(seed):
    chance = random.Random(seed)
    size, slide = chance.choice([(1, 1), (0.3, 0.1), (5, 2), (2, 3), (0.7, 0.7), (6, 1.5)])
    aggregate, lateness, records = list(REFERENCE)[seed % 6], chance.choice([0, 0.5, 2.5]), events(chance)
    params = {"size": size, "slide": slide, "aggregate": aggregate, "value": 1}
    options = {"ranks": chance.randint(1, 3), "seed": seed, "limits": {"frame_bytes": 200}}
    results, late = stamped(records, params, lateness, chance.randint(1, 3), **options)
    assert flat(results) == expected([record for record in records if record not in late], size, slide, aggregate)
    assert len(late) == len(set(late)) and not (late and lateness > 2)


def test_what_is_late_does_not_depend_on_framing():
    records = [("a", 0, 1), ("a", 0, 11), ("a", 0, 9), ("b", 0, 12.5), ("a", 0, 9.5), ("a", 0, 10)]
    results, late = stamped(records, {"size": 10, "slide": 10}, 2)
    assert flat(results) == [("a", 0, 10, 2), ("a", 10, 20, 2), ("b", 10, 20, 1)] and late == [("a", 0, 9.5)]


def test_late_records_are_dropped_only_on_request():
    def run(**params):
        topology = hws.Topology("test")
        topology.filter("stamp", Watermarks, params={"time": 1})
        topology.filter("window", TumblingWindow, params={"size": 10, "time": 1, **params})
        topology.stream("stamp", "window")
        return run_topology(topology, inputs={"stamp": [("a", 15), ("a", 5)]}, outputs=["window"]).outputs["window"]

    assert flat(run(drop_late=True)) == [("a", 10, 20, 1)]
    with pytest.raises(hws.JobError, match=r"\('a', 5\) came after its window had closed"):
        run()


def test_an_idle_instance_stops_holding_the_others_back():
    class Source(hws.Filter):
        def generate(self):
            yield from [("a", 1), ("a", 25)]
            while not closed:
                yield hws.Wait(0.001)

    class Notice(hws.Filter):
        def process(self, port, result):
            closed.append(result["start"])

    closed = []
    topology = hws.Topology("test")
    topology.filter("source", Source)
    topology.filter("stamp", Watermarks, instances=3, params={"time": 1, "idle": 0.01})
    topology.filter("window", TumblingWindow, params={"size": 10, "time": 1})
    topology.filter("notice", Notice)
    topology.stream("source", "stamp", route="labeled")
    topology.stream("stamp", "window")
    topology.stream("window", "notice")
    run_topology(topology)
    assert closed == [0, 20]


def test_state_does_not_grow_with_time_or_records():
    bench, sizes = Bench(SlidingWindow, size=10, slide=2, time=1), []
    for second in range(1000, 3000):
        bench.window.process_records("in", [(f"key{second}", second)] * 20)
        bench.window.on_watermark(second)
        sizes.append(len(pickle.dumps(bench.state())))
    assert max(sizes) <= max(sizes[:50]) + 10 and len(bench.sent) > 9000


def test_arrival_time_closes_windows_by_the_clock_even_if_it_is_set_back(monkeypatch):
    bench = Bench(TumblingWindow, size=10)
    for now, records in [(101, ["a", "a"]), (109.9, ["b"]), (110, None), (104, ["a"]), (135, None)]:
        monkeypatch.setattr(timed, "wall_clock", type("Clock", (), {"time": lambda now=now: now}))
        bench.window.process_records("in", records) if records else bench.window.on_timer(None)
    assert flat(bench.sent) == [("a", 100, 110, 2), ("a", 110, 120, 1), ("b", 100, 110, 1)]


@pytest.mark.parametrize(("old", "new"), [(1, 3), (3, 2), (4, 1)])
def test_a_rescale_keeps_every_window_once(old, new):
    records, params = events(random.Random(old)), {"size": 6, "slide": 2, "time": 2, "aggregate": "sum"}
    before = [Bench(SlidingWindow, number, old, **params) for number in range(old)]
    after = [Bench(SlidingWindow, number, new, **params) for number in range(new)]
    for number, bench in enumerate(before):
        bench.window.process_records("in", [record for record in records[:150] if bench.window.owns(record[0])])
        bench.window.on_watermark(9 - 3 * number)
    for bench in after:
        bench.window.rescale([other.state() for other in before])
        bench.window.process_records("in", [record for record in records[150:] if bench.window.owns(record[0])])
        bench.window.finish()
    assert flat(result for bench in before + after for result in bench.sent) == expected(records, 6, 2, "sum")


def test_count_windows_are_rescaled():
    old, after = Bench(CountWindow, size=2), [Bench(CountWindow, number, 3, size=2) for number in range(3)]
    old.window.process_records("in", [(key, 1) for key in "abcde"])
    for bench in after:
        bench.window.rescale([old.state()])
        bench.window.process_records("in", [(key, 2) for key in "abcde" if bench.window.owns(key)])
        bench.window.finish()
    assert flat(result for bench in after for result in bench.sent) == [(k, 2, [(k, 1), (k, 2)]) for k in "abcde"]


@pytest.mark.parametrize(
    ("size", "slide", "values"),
    [
        (3, None, [[0, 1, 2], [3, 4, 5], [6]]),
        (4, 2, [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6]]),
        (5, 1, [[0, 1, 2, 3, 4], [1, 2, 3, 4, 5], [2, 3, 4, 5, 6]]),
    ],
)
def test_count_windows(size, slide, values):
    records = [(key, number) for number in range(7) for key in "ab"]
    results = run_filter(CountWindow, records, {"size": size, "slide": slide, "aggregate": "list", "value": 1})
    assert flat(results) == sorted((key, len(value), value) for key in "ab" for value in values)


@pytest.mark.parametrize(
    ("time", "zone"),
    [
        ("2024-01-31T10:00:30Z", datetime.timezone.utc),
        ("2024-01-31 07:00:30-03:00", datetime.timezone.utc),
        (datetime.datetime(2024, 1, 31, 10, 0, 30), None),
        (np.datetime64("2024-01-31T10:00:30", "ns"), None),
    ],
)
def test_dates_give_dates(time, zone):
    (result,) = run_filter(TumblingWindow, [{"at": time}], {"size": 60, "time": "at", "key": False})
    start = datetime.datetime(2024, 1, 31, 10, tzinfo=zone)
    assert result == {"key": None, "start": start, "end": start + datetime.timedelta(minutes=1), "value": 1}


def test_missing_values_and_own_functions():
    records = [(float("nan"), None, 0), (float("nan"), np.int8(100), 0), (float("nan"), np.int8(100), 1e-3)]
    for aggregate, value in [("sum", 200), ("mean", 100), ("count", 2), (lambda a, b: a // b, 1)]:
        (result,) = run_filter(TumblingWindow, records, {"size": 1, "time": 2, "aggregate": aggregate, "value": 1})
        assert result["value"] == value


@pytest.mark.parametrize(
    ("record", "params", "message"),
    [
        (("a", None), {"time": 1}, "not a time"),
        (("a", float("nan")), {"time": 1}, "not a time"),
        (("a", "31/01/2024"), {"time": 1}, "not a time"),
        ({"a": 1}, {}, 'set "key"'),
        (("a", "1"), {"aggregate": "sum"}, "not a number"),
        (([], 1), {}, "cannot be a key"),
        ("a", {"size": 0}, "size must be"),
        ("a", {"aggregate": "maen"}, 'did you mean "mean"'),
    ],
)
def test_bad_input(record, params, message):
    with pytest.raises((hws.JobError, hws.TopologyError), match=message):
        run_filter(TumblingWindow, [record], {"size": 1, **params})


START = 1_700_000_000


@pytest.mark.parametrize("places", [[0], [0, 1, 2], [150], [3, 150, 151, 152, 153, 300], range(1, 400, 9), [399]])
@pytest.mark.parametrize("ahead", [600, 86_400 * 365, START * 999])
def test_far_off_times_make_nothing_late(places, ahead):
    records = [("a", 0, START + n + ahead * (n in places)) for n in range(400)]
    results, late = stamped([*records, ("a", 0, START)], {"size": 60, "slide": 60}, 5, limits={"frame_bytes": 300})
    assert flat(results) == expected(records, 60, 60) and late == [("a", 0, START)]


@pytest.mark.parametrize(
    "times",
    [
        [*range(200), *range(10**6, 10**6 + 200)],
        [*range(200), 10**6, 10**9, *range(10**6, 10**6 + 200)],
        [0, *range(START, START + 200)],
        [hour * 3600 for hour in range(200) for _ in range(3)],
        [START * 1000 + n * 1000 for n in range(200)],
    ],
)
def test_time_goes_on_after_a_real_gap(times):
    records, straggler = [("a", 0, time) for time in times], ("b", 0, times[-150])
    results, late = stamped([*records, straggler], {"size": 60, "slide": 60}, 5)
    assert flat(results) == expected(records, 60, 60) and late == [straggler]


def test_a_slow_feed_believes_a_jump_that_nothing_contradicts():
    bench, marks = Bench(Watermarks, time=0), []
    bench.window.send_watermark = marks.append
    for time in [START * 1000, 10, 20, 5000, 30, 9000, 9001, START * 1000, START * 1000 + 1]:
        bench.window.process_records("in", [(time,)])
        bench.window.on_timer("first")
        bench.window.on_timer("jump")
    assert marks == [10, 20, 30, 9001] and len(bench.sent) == 9


def test_records_that_wait_survive_a_rescale():
    old, new = Bench(Watermarks, time=0), [Bench(Watermarks, number, 2, time=0) for number in range(2)]
    old.window.process_records("in", [(1,), (2,)])
    for bench in new:
        bench.window.rescale([old.state()])
        bench.window.finish()
    assert [record for bench in (old, *new) for record in bench.sent] == [(1,), (2,)]


def test_the_last_date_has_a_window():
    (result,) = run_filter(TumblingWindow, [("a", "9999-12-31")], {"size": 86_400, "time": 1})
    assert result["start"] == datetime.datetime(9999, 12, 31)


class Counting:
    calls = 0

    def __call__(self, left, right):
        self.calls += 1
        return left + right


@pytest.mark.parametrize(("window", "params"), [(CountWindow, {}), (TumblingWindow, {"time": 1})])
def test_the_state_of_a_users_aggregate_is_saved(window, params):
    first, later = (window(size=5, aggregate=Counting(), **params) for _ in range(2))
    first.aggregate.plus(1, 2)
    later.restore_state(pickle.loads(pickle.dumps(first.save_state())))
    assert later.aggregate.merge_two.calls == 1
