"""What an earlier version stored still opens. These files are never made again."""

import datetime
import functools
import gzip
import io
import json
import operator
import os
import pickle
import pkgutil
import random
import shutil
import sqlite3
import sys
from collections import Counter
from contextlib import closing

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import xarray as xr
from launching import ROOT, wait, wait_for
from stored_jobs import unpack

from hws.filters import CountWindow, ReduceByKey
from hws.filters.tables import groups, keys, reductions, sort
from hws.filters.tables.aggregates import total_name
from hws.filters.windows.counted import OpenWindow
from hws.keys import dict_key
from hws.migrations import states, totals
from hws.migrations.checkpoints import OldCheckpointer
from hws.scheduler.checkpoint.store import VERSION
from hws.scheduler.state import pickling

NUMBERS = list(range(600))
BY_KEY = {key: NUMBERS[key::7] for key in range(7)}

each_version = pytest.mark.parametrize("version", [1, 2])
seldom = pytest.mark.skipif("HWS_TEST_SEEDS" not in os.environ, reason="runs with HWS_TEST_SEEDS set")
#: For jobs whose state has the same form in both versions, for the most part.
first_version_mostly = pytest.mark.parametrize("version", [1, pytest.param(2, marks=seldom)])


def test_no_two_lasting_names_end_alike():
    """Version 1 is read by those ends."""
    names = OldCheckpointer.addresses
    assert len({name.partition(".")[2] for name in names}) == len(names)


def test_every_old_name_and_upgrade_leads_somewhere():
    states.load_upgrades()
    assert all(map(pkgutil.resolve_name, OldCheckpointer.addresses.values()))
    for address in states.UPGRADES:
        found = pkgutil.resolve_name(address)
        assert f"{found.__module__}:{found.__qualname__}" == address


def test_a_subclass_may_wrap_the_state_of_a_standard_filter():
    class Wraps(CountWindow):
        def save_state(self):
            return super().save_state(), self.own

        def restore_state(self, state):
            inherited, self.own = state
            super().restore_state(inherited)

    window, later, key = Wraps(3), Wraps(3), float("nan")
    pickling.restore(window, (pickle.dumps(({"runs": {key: OpenWindow([[1]], 1)}}, "own")), []))
    pickling.restore(later, pickling.capture(window))
    assert (later.runs, later.own) == ({dict_key(key): OpenWindow([[1]], 1)}, "own")


def test_a_subclass_keeps_attributes_named_like_those_of_other_totals():
    class Notes(ReduceByKey):
        pass

    notes, state = Notes("max"), {"function": max, "totals": {"a": 1}, "names": ["a"], "schema": 2, "groups": 3}
    pickling.restore(notes, (pickle.dumps(state), []))
    assert vars(notes).items() >= state.items()


def test_version_1(job):
    shutil.copytree(ROOT / "tests/stored/v1", job.folder, dirs_exist_ok=True)
    assert "stored: stopped" in job.run("ctl", "run", "status").stdout
    job.run("report", "run")
    assert "numbers" in (job.folder / "run/report.html").read_text()
    job.run("job.py", "--checkpoint=saved", ranks=2)
    numbers, later = [f"{number % 3}\t{number}" for number in range(1, 601)], job.lines("later.txt")
    assert job.lines("numbers.txt") == later[3:] == numbers
    assert sorted(later[:3]) == [f"{key}\t{sum(range(key, 601, 3))}" for key in range(3)]


def test_provenance_of_version_1(job):
    with closing(sqlite3.connect(job.folder / "provenance.sqlite")) as connection:
        connection.executescript((ROOT / "tests/stored/v1/provenance.sql").read_text())
    answer = job.run("provenance", ".", "why", "square", "--where", "square=9").stdout
    assert 'numbers[1] {"n": 3}' in answer and "numbers[0]" not in answer


SAVE_AND_STOP = """
import runpy
from hws.scheduler.runtime.rank import Rank
Rank.run = lambda rank, at_rest: not at_rest(True)
runpy.run_module("hws", run_name="__main__")
"""


def save_again(job, *arguments):
    """Replaces the old checkpoint by one of today's, before any work is done."""
    done = wait(job.start_words([sys.executable, "-c", SAVE_AND_STOP, *arguments, "--checkpoint=saved"]))
    assert done.returncode == 75, done.stderr
    assert json.loads((job.folder / "saved/checkpoint.json").read_text())["version"] == VERSION


def resume(name, folder, version, ranks):
    """The job's source had sent half of its numbers, and must not send them again."""
    job = unpack(name, folder, version)
    if "HWS_TEST_SEEDS" in os.environ:
        save_again(job, f"stored_{name}.py")
    job.run(f"stored_{name}.py", "--checkpoint=saved", ranks=ranks)
    return check_resumed(job)


def check_resumed(job):
    assert (job.folder / "resumed-at.txt").read_text() == "300"
    assert not list((job.folder / "saved").iterdir())
    return job


def output(job, name):
    return [json.loads(line) for line in job.lines(f"out/{name}.jsonl")]


def unordered(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def check_outputs(job, expected):
    assert {name: unordered(output(job, name)) for name in expected} == {
        name: unordered(rows) for name, rows in expected.items()
    }


@each_version
def test_filters(tmp_path, version):
    job = resume("filters", tmp_path, version, ranks=3 if version == 1 else None)
    left = {n: {"id": n, "left": -n} for n in range(400)}
    right = {600 - n: {"id": 600 - n, "right": n} for n in NUMBERS[1::2]}
    expected = {
        "apply": [3 * n for n in NUMBERS],
        "sum_pairs": [[key, sum(own)] for key, own in BY_KEY.items()],
        "sum_arrays": [[key, [sum(NUMBERS[key::3]), 200]] for key in range(3)],
        "sum_tables": [{"key": f"k{key}", "n": sum(own)} for key, own in BY_KEY.items()],
        "least": [{"key": f"k{key}", "n": key} for key in BY_KEY],
        "union": [[key, functools.reduce(operator.or_, own)] for key, own in BY_KEY.items()],
        "smallest": [{"key": f"k{n}", "n": n, "date": f"2024-01-01T00:00:0{n}"} for n in range(3)],
        "smallest_tables": [{"key": f"k{n}", "n": n} for n in range(3)],
        "bins": [
            {"low": low, "high": high, "count": count}
            for low, high, count in [(0.0, 100.0, 100), (100.0, 450.0, 350), (450.0, 599.0, 150)]
        ],
        "bins_tables": [{"low": low, "high": low + 200, "count": 200} for low in (0.0, 200.0, 400.0)],
        "counted": [
            {"key": key, "count": len(own[first : first + 10]), "value": [[key, n] for n in own[first : first + 10]]}
            for key, own in BY_KEY.items()
            for first in range(0, len(own) - 5, 5)
        ],
        "inner": [{**left[key], **right[key]} for key in left.keys() & right.keys()],
        "outer": [[key, left.get(key), right.get(key)] for key in left | right],
        "late": [{"n": 100}, {"n": 210}],
    }
    check_outputs(job, expected)
    assert [(row["start"], row["end"], row["value"]) for row in output(job, "tumbling")] == [
        (start, start + 70, sum(NUMBERS[start : start + 70])) for start in range(0, 600, 70)
    ]
    arrived = Counter()
    for row in output(job, "arrived"):
        arrived[row["key"]] += row["value"]
    assert arrived == {f"k{key}": len(own) for key, own in BY_KEY.items()}
    means = {
        (f"k{key}", (datetime.datetime(2024, 1, 1) + datetime.timedelta(seconds=start)).isoformat()): np.mean(inside)
        for key, own in BY_KEY.items()
        for start in range(-80, 600, 40)
        if (inside := [n for n in own if start <= n < start + 120])
    }
    assert sorted(((row["key"], row["start"]), row["value"]) for row in output(job, "sliding")) == sorted(means.items())


@first_version_mostly
def test_streams(tmp_path, version):
    job = resume("streams", tmp_path, version, ranks=3 if version == 1 else None)
    kept = [{"id": place, "n": n} for place, n in enumerate(n for n in NUMBERS if n % 7 in (1, 3, 5))]
    pairs = [[f"k{n % 7}", n] for n in NUMBERS]
    in_order = {
        "encoders": kept,
        "decoders": kept,
        "json": [{"key": key, "n": n} for key, n in pairs],
        "distinct": pairs[:7],
        "slow": [[0, n] for n in NUMBERS],
        "held": NUMBERS,
        "queued_records": NUMBERS,
        "queued_arrays": NUMBERS,
        "queued_tables": [{"n": n} for n in NUMBERS],
        "replays": [[n, n < 50] for n in range(100)],
    }
    assert {name: output(job, name) for name in in_order} == in_order
    expected = {
        "combine": [[f"k{key}", sum(own)] for key, own in BY_KEY.items()],
        "combine_min": pairs[:7],
        "round_robin": [[n % 7, pair] for n, pair in enumerate(pairs)],
        "broadcast": [[instance, pair] for pair in pairs for instance in range(2)],
        "sevens": [[n // 7 % 2, n] for n in NUMBERS],
        "alarms": [["repeats"], [["once", 1]]],
        "rounds": [[turn, turn, number, turn < 3] for turn in range(1, 6) for number in range(10)],
    }
    check_outputs(job, expected)
    for name, records in {"labeled": pairs, "local": pairs, "demand": NUMBERS, "demand_arrays": NUMBERS}.items():
        assert unordered(record for _, record in output(job, name)) == unordered(records), name
    assert len({(instance, key) for instance, (key, _) in output(job, "labeled")}) == 7


@first_version_mostly
def test_kernels(tmp_path, version):
    job = resume("kernels", tmp_path, version, ranks=None)
    words = Counter(
        word for n in NUMBERS for word in (f"w{n % 11}", f"a-word-of-over-fifteen-bytes-{n % 3}", f"é{n % 2}")
    )
    assert sorted(job.lines("out/words.txt")) == sorted(f"{word}\t{2 * count}" for word, count in words.items())
    assert output(job, "combined") == [{"many": 100_001, **{f"few{key}": sum(NUMBERS) for key in range(20)}}]
    for name, dimensions in {"split": 2, "replicated": 2, "tree": 5, "untrained": 2}.items():
        train = np.load(job.folder / f"in/train-{dimensions}.npy")
        samples = np.arange(1000, 2200)[:, None] ** 2 * np.array([7919, 104729, 1299709, 15485863, 32452843]) % 1009
        distances = ((samples[:, None, :dimensions] - train[:, :-1]) ** 2).sum(axis=2)
        votes = train[:, -1][np.argsort(distances, axis=1, kind="stable")[:, :5]]
        labels = np.load(job.folder / f"out/{name}.npy")
        assert labels.tolist() == [np.bincount(row).argmax() for row in votes], name


@each_version
def test_readers(tmp_path, version):
    job = unpack("readers", tmp_path, version)
    if "HWS_TEST_SEEDS" in os.environ:
        save_again(job, "stored_readers.py")
    job.run("stored_readers.py", "--checkpoint=saved", ranks=2 if version == 1 else None)
    more_columns = {
        "csv": lambda n: [n, f"{n % 100:03}"],
        "partitions": lambda n: [n // 250 + 1],
        **dict.fromkeys(["lines_index", "parquet", "hdf5", "points"], lambda n: [n]),
    }
    names = [path.stem for path in (job.folder / "out").iterdir()]
    assert len(names) == 21
    for name in names:
        rows, more = output(job, name), more_columns.get(name, lambda n: [])
        assert sorted(row[1:] for row in rows) == [[n, *more(n)] for n in range(3000)], name
        is_one_item = (version, name) == (2, "parquet")
        assert {was_read_before for was_read_before, *_ in rows} == {True, is_one_item}, name


def columns_in(paths):
    """Reads the files one after the other, without hws."""
    tables = []
    for path in sorted(paths):
        if path.suffix == ".h5":
            with h5py.File(path) as file:
                tables.append(pa.table({name: file[name][()] for name in file}))
        elif path.suffix == ".npy":
            array = np.load(path)
            tables.append(pa.table({name: array[name].copy() for name in array.dtype.names}))
        elif path.suffix == ".parquet":
            tables.append(pq.read_table(path))
        elif path.suffix == ".npz":
            with np.load(path) as arrays:
                tables.append(pa.table(dict(arrays)))
        elif path.suffix in (".arrow", ".arrows"):
            tables.append((pa.ipc.open_file if path.suffix == ".arrow" else pa.ipc.open_stream)(path).read_all())
        elif path.suffix == ".bgz":
            tables.append(pyarrow.csv.read_csv(io.BytesIO(gzip.decompress(path.read_bytes()))))
        elif ".jsonl" in path.suffixes:
            tables.append(pa.Table.from_pylist(list(map(json.loads, pa.input_stream(path).read().splitlines()))))
        else:
            options = pyarrow.csv.ParseOptions(delimiter="\t" if ".tsv" in path.suffixes else ",")
            tables.append(pyarrow.csv.read_csv(io.BytesIO(pa.input_stream(path).read()), parse_options=options))
    return [row for table in tables for row in table.to_pylist()]


@each_version
def test_writers(tmp_path, version):
    out = resume("writers", tmp_path, version, ranks=3 if version == 1 else None).folder / "out"
    rows = [{"n": n, "half": n / 2} for n in NUMBERS]
    for extension in ("csv", "tsv.gz", "jsonl", "parquet", "h5", "npy"):
        for name in ("records", "tables", "arrays", "index", "live/live*"):
            assert columns_in(out.glob(f"{name}.{extension}")) == rows, (name, extension)
    for extension in ("csv", "jsonl.zst", "parquet"):
        files = list(out.glob(f"rolling/*.{extension}"))
        assert len(files) > 2 and columns_in(files) == rows, extension
    assert columns_in(out.glob("timed/*")) == rows
    for part in range(2):
        assert columns_in([out / f"parts/part-{part}.csv"]) == rows[part::2]
        assert columns_in([out / f"live-parts/part-{part}.jsonl"]) == rows[part::2]
    text = "".join(f"{n}\n" for n in NUMBERS)
    for name in ("lines", "Plain", "Undoable", "KeepsState"):
        assert (out / f"{name}.txt").read_text() == text, name
    assert (out / "live-utf16.txt").read_text("utf-16") == text
    assert not list(out.rglob(".*"))


@first_version_mostly
def test_endless_readers(tmp_path, version):
    job = unpack("endless", tmp_path, version)
    rest = {
        "feed.log": "00\nline 301\n",
        "table.csv": "00;300,5\n301;0301;301,5\n",
        "values.jsonl": '00}\n{"n": 301}\n',
        "old.log": "old 300\nold 301\n",
        "incoming/third.csv": "n\n3000\n",
    }
    for name, text in rest.items():
        with open(job.folder / "in" / name, "a") as file:
            file.write(text)
    records = {
        "lines": [f"line {n}" for n in range(302)],
        "csv": [{"n": n, "zip": f"{n:04}", "half": n + 0.5} for n in range(302)],
        "jsonl": [{"n": n} for n in range(302)],
        "rotated": [f"old {n}" for n in range(302)],
    }
    running = job.start("stored_endless.py", "--checkpoint=saved", "--run-dir=resumed", ranks=2)
    try:
        wait_for(lambda: running.poll() is not None or "[false, 3000]" in job.lines("out/watch.jsonl"))
        wait(job.start("ctl", "resumed", "stop"))
    finally:
        done = wait(running, 30)
    assert done.returncode == 0, done.stderr
    for name, expected in records.items():
        assert output(job, name) == [[n < 300, record] for n, record in enumerate(expected)], name
    watched = output(job, "watch")
    assert [n for _, n in watched] == list(range(3001))
    assert watched[100][0] and not watched[2999][0], "the second file was half read"


@first_version_mostly
def test_changed_topology(tmp_path, version):
    job = resume("changed", tmp_path, version, ranks=None)
    expected = {
        "rescaled": [{"key": key, "count": len(own), "value": sum(own)} for key, own in BY_KEY.items()],
        "removed": [[n % 7, n] for n in range(150)],
        "added": [[key, sum(n for n in own if n >= 150)] for key, own in BY_KEY.items()],
        "subscribed": [[n % 7, n] for n in range(150, 600)],
    }
    check_outputs(job, expected)
    counts = {name: len(instances) for name, instances in job.counters()["filters"].items()}
    assert counts["rescaled"] == 3 and not counts.keys() & {"removed", "brief"}


@first_version_mostly
def test_workflow_records(tmp_path, version):
    job = unpack("workflow", tmp_path, version)
    answer = job.run("provenance", "run", "why", "out/totals.jsonl", "--row", 2).stdout
    assert 'boxes[3] {"code": "012", "side": 3}' in answer and '"007"' not in answer
    job.run("provenance", "run", "crate", "-o", "crate", "--license", "CC0-1.0")
    assert list((job.folder / "crate").rglob("totals.jsonl"))
    job.run("report", "run")
    assert "measure" in (job.folder / "run/report.html").read_text()


@each_version
def test_workflow_store(tmp_path, version):
    """Nothing is written beside it first, since a program of version 1 could have read any newer file there."""
    job = unpack("workflow", tmp_path, version)
    job.run("stored_workflow.py", "--checkpoint=saved", "--run-dir=second", sides="[2, 3, 4]")
    boxes = [(code, side) for code in ("007", "012") for side in (2, 3, 4)]
    assert output(job, "scaled") == [{"code": code, "side": side, "scaled": 10 * side + 1} for code, side in boxes]
    assert output(job, "totals") == [{"code": code, "length": 14} for code in ("007", "012")]
    assert output(job, "count") == [{"lines": 3}]
    areas = [(row["code"], row["area"], (job.folder / row["label"]).read_text()) for row in output(job, "areas")]
    assert areas == [(code, side**2, f"{code}\n") for code, side in boxes]
    functions = {"draw": 4, "measure": 4, "is_large": 8}
    if version == 2:  # Its other results depend on the environment, the shell and the folder that it was made with.
        assert reused(job, "second").items() >= with_functions({}, functions).items()
        return
    assert reused(job, "second") == with_functions({"area": 4}, {"scale": 4, **functions})

    job.run("stored_workflow.py", "--checkpoint=saved", "--run-dir=third")
    assert output(job, "totals") == [{"code": code, "length": 6} for code in ("007", "012")]
    assert reused(job, "third").items() >= with_functions({"count": 1}, {"total": 2}).items()


def with_functions(programs, functions):
    """A function is known by its bytecode, so only the Python that stored its results can reuse them."""
    return programs | functions if sys.version_info[:2] == (3, 11) else programs


def reused(job, run):
    query = "select activity, count(*) from activations where status = 'reused' group by 1"
    with closing(sqlite3.connect(job.folder / run / "provenance.sqlite")) as connection:
        return dict(connection.execute(query))


def shown_keys(key):
    """What JSON Lines has for each column of keys in stored_tables.py."""
    day = f"2024-01-0{key + 1}"
    plain = {"whole": key, "narrow": key, "text": f"k{key}", "real": key / 2, "gaps": key or None}
    return plain | {"day": day, "moment": f"{day}T00:00:00+00:00", "price": f"{key / 4:.2f}"}


def each_group(column, **aggregates):
    return [
        {column: shown_keys(key)[column], **{name: function(own) for name, function in aggregates.items()}}
        for key, own in BY_KEY.items()
    ]


@pytest.mark.parametrize(("name", "options", "ranks"), [("tables", [], 2), ("spilled", ["--memory=1MB"], None)])
def test_tables(tmp_path, name, options, ranks):
    job = unpack(name, tmp_path, 2)
    if "HWS_TEST_SEEDS" in os.environ:
        save_again(job, "stored_tables.py", *options)
    job.run("stored_tables.py", "--checkpoint=saved", *options, ranks=ranks, timeout=300)
    check_resumed(job)
    pairs = [{"n": n, "partner": n % 7} for n in NUMBERS if n % 7 < 6]
    expected = {
        "select": [{"n": n, "twice": 2 * n} for n in BY_KEY[3]],
        "two_keys": [
            {"text": f"k{key}", "n % 2": odd, "total": f"{sum(key / 4 for n in own if n % 2 == odd):.2f}"}
            for key, own in BY_KEY.items()
            for odd in (0, 1)
        ],
        "no_key": [{"total": sum(NUMBERS), "odd": 300}],
        "of_records": each_group("text", total=sum),
        "distinct_rows": [{"text": f"k{key}", "odd": odd} for key in BY_KEY for odd in (0, 1)],
        "summed_early": [{"n % 2": 0, "total": 6}, {"n % 2": 1, "total": 9}],
        "join_ended": pairs + [{"n": n, "partner": None} for n in BY_KEY[6]],
        "join_outer": [{"n": n, "m": n - 590 if n >= 590 else None} for n in range(1190)],
        **dict.fromkeys(["join_file", "join_broadcast", "join_widths"], pairs),
    }
    for step in ("sum", "combine"):
        expected[f"{step}_pairs"] = [[f"k{key}", sum(own)] for key, own in BY_KEY.items()]
        expected[f"{step}_arrays"] = [[key, sum(own)] for key, own in BY_KEY.items()]
    for column in shown_keys(0):
        expected[f"totals_{column}"] = each_group(column, total=sum, count=len, mean=np.mean, least=min)
        expected[f"join_{column}"] = [pair for pair in pairs if pair["partner"] or column != "gaps"]
    for column in ("whole", "text", "day"):
        expected[f"counts_{column}"] = each_group(column, count=len)
        expected[f"medians_{column}"] = each_group(column, middle=np.median)
        expected[f"different_{column}"] = each_group(
            column, different=lambda own: len({n // 14 for n in own}), last=lambda own: f"k{own[0]}"
        )
        expected[f"distinct_{column}"] = each_group(column, gaps=lambda own: own[0] or None)
        expected[f"sum_{column}"] = each_group(column, n=sum)
    check_outputs(job, expected)
    by_key = [{"n": n, "size": 300} for key in reversed(BY_KEY) for n in BY_KEY[key]]
    in_order = {
        **dict.fromkeys(["sort_whole", "sort_text", "sort_moment"], by_key),
        "sort_limit": [{"n": n} for n in sorted(NUMBERS, key=lambda n: n * 7 % 600)[:5]],
        "sort_records": [{"n": n} for n in reversed(NUMBERS)],
        "sorted_early": [{"n": n} for n in reversed(range(6))],
    }
    assert {name: output(job, name) for name in in_order} == in_order


def test_old_sums_beyond_64_bits_stay_integers():
    reduction = reductions.Aggregation("k", [None], {"third": "(sum(n) // 3)::text"})
    old, new = groups.Groups(reduction, None), groups.Groups(reduction, None)
    old.hold(pa.table({"k": [1], total_name(0): pa.array([3 * 10**20], pa.decimal128(38, 0)), keys.PARTIAL: [None]}))
    totals._fill(new, old)
    new.add(pa.table({"k": [1], "n": [3]}))
    assert next(new.results()).to_pylist() == [{"k": 1, "third": str(10**20 + 1)}]


def test_distinct_keeps_the_first_of_old_rows():
    rows = [pa.table({"k": [1], "n": [n], keys.ORDER: pa.array([None if n < 99 else 0], "i8")}) for n in range(100)]
    assert {reductions.OneRowEach("k").shrink(pa.concat_tables(rows))["n"][0].as_py() for _ in range(30)} == {0}


def test_old_samples_of_wide_rows_give_the_old_ranges():
    """Another instance may have sent its rows by them before the checkpoint: ten ranges of 4 MiB."""
    spread, schema = sort.Spread("c0"), pa.schema({f"c{at}": pa.int64() for at in range(100)})
    spread.samples = [(0, schema, pa.table({"c0": range(40), sort._ROW_BYTES: [2.0**20] * 40}), 1.0, float("inf"))]
    assert spread._bounds(schema, ["c0"])["c0"].to_pylist() == list(range(3, 39, 4))


def test_flows(tmp_path):
    job = unpack("flows", tmp_path, 2)
    save_again(job, "stored_flows.py")
    job.run("stored_flows.py", "--checkpoint=saved", ranks=2)
    outputs = {path.name: columns_in([path]) for path in (job.folder / "out").iterdir()}
    assert len(outputs) == 21
    assert outputs.pop("copy.parquet") == [{"n": n} for n in NUMBERS]
    totals = {row["before"]: row["total"] for row in outputs.pop("group.jsonl")}
    assert totals[True] + totals[False] == sum(NUMBERS)
    for name, rows in outputs.items():
        assert sorted(row["n"] for row in rows) == NUMBERS, name
        assert any(row["before"] for row in rows), name
    assert [row["n"] for row in outputs["sort.jsonl"]] == NUMBERS[::-1]
    assert all(row["partner"] == f"p{row['n'] % 7}" for row in outputs["side.jsonl"] + outputs["join.jsonl"])


def test_outputs(tmp_path):
    out = resume("outputs", tmp_path, 2, ranks=None).folder / "out"
    rows, by_number = [{"n": n, "half": n / 2, "third": n % 3} for n in NUMBERS], operator.itemgetter("n")
    for extension in ("arrow", "arrows", "npz"):
        assert columns_in([out / f"single.{extension}"]) == rows, extension
    for extension in ("csv", "csv.gz", "csv.bgz", "jsonl", "parquet", "arrow", "h5"):
        assert sorted(columns_in([out / f"shared.{extension}"]), key=by_number) == rows, extension
    for use in ("parquet", "csv", "jsonl"):
        table = pyarrow.dataset.dataset(
            out / f"by-third-{use}", format=use.replace("jsonl", "json"), partitioning="hive"
        )
        assert sorted(table.to_table().to_pylist(), key=by_number) == rows, use
    reads = [(n, "ACGT"[n % 4] * 3) for n in NUMBERS]
    assert (out / "reads.fastq").read_text() == "".join(f"@{n}\n{bases}\n+\nIII\n" for n, bases in reads)
    assert gzip.decompress((out / "reads.fasta.gz").read_bytes()).decode() == "".join(
        f">{n}\n{it}\n" for n, it in reads
    )
    days = np.datetime64("2024-01-01", "ns") + np.arange(600).astype("timedelta64[D]")
    heat = ("time", "x"), np.outer(NUMBERS, np.arange(4.0)), {"units": "K"}
    grid = xr.Dataset(
        {"heat": heat, "land": ("x", [0, 1, 1, 0])}, {"time": days, "x": [10, 20, 30, 40]}, {"title": "made up"}
    )
    xr.testing.assert_identical(xr.load_dataset(out / "heat.nc"), grid)
    xr.testing.assert_identical(xr.load_dataset(out / "heat.zarr", engine="zarr"), grid)
    assert not list(out.glob(".*"))


def test_script(tmp_path):
    job = unpack("script", tmp_path, 2)
    done = wait(job.start_words([sys.executable, "stored_script.py"]))
    assert done.returncode == 0, done.stderr
    check_resumed(job)
    plain, legacy, own = random.Random(1), np.random.RandomState(2), random.Random(4)
    in_order = {
        "globals": [[n, n + 1, sum(NUMBERS[: n + 1])] for n in NUMBERS],
        "own_generator": np.random.default_rng(3).random(600).tolist(),
        "draws": [[n + 1, plain.random(), legacy.rand(), own.random()] for n in NUMBERS],
        "compiled": [
            [sum(NUMBERS), list(map(sum, BY_KEY.values())), dict.fromkeys(["w0", "w1", "w2"], 200), NUMBERS[::100]]
        ],
        "isolated": [sum(NUMBERS) - 750],
    }
    assert {name: output(job, name) for name in in_order} == in_order
    check_outputs(job, {"failures": [0, 250, 500]})
