"""`on_failure`, `retries` and `max_failures`."""

import csv
import json
import os
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.report.page import render
from hws.report.run import read_run
from hws.report.summary import summarise
from hws.scheduler.job import DONE, Job
from hws.scheduler.runtime.failures import held
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing import run_topology
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph


def refuse_sevens(number):
    if number % 7 == 0:
        raise ValueError(f"{number} is a seven")


class Each(hws.Filter):
    def process(self, port, number):
        self.send(number)
        refuse_sevens(number)


class Lists(hws.Filter):
    def process_records(self, port, numbers):
        for number in numbers:
            self.send(number)
            refuse_sevens(number)


class Batches(hws.Filter):
    def process_batch(self, port, batch):
        self.send_batch(batch)
        for number in batch:
            refuse_sevens(number)


class NamesTheRow(hws.Filter):
    calls = 0

    def process_batch(self, port, batch):
        self.calls += 1
        for row, number in enumerate(batch):
            try:
                refuse_sevens(number)
            except ValueError as error:
                error.batch_row = row
                raise
            self.send(number)


class Numbers(hws.Filter):
    endless = False
    resume = "replay"

    def __init__(self, count, in_batches=False):
        self.count, self.in_batches = count, in_batches

    def generate(self):
        for start in range(0, self.count, 10):
            numbers = np.arange(start, start + 10)
            yield hws.Batch(numbers) if self.in_batches else hws.Records(numbers.tolist())
            yield hws.Wait(0.001)


def job_of(use, count=100, in_batches=False, instances=1, **keys):
    job = hws.Topology("sevens")
    job.filter("numbers", Numbers, params={"count": count, "in_batches": in_batches})
    job.filter("work", use, instances=instances, **{"on_failure": "collect", **keys})
    job.stream("numbers", "work", route="round-robin")
    return job


def run(job, **options):
    result = run_topology(job, outputs=["work", "work.failures"], **options)
    return result.outputs["work"], result.outputs["work.failures"]


def fed(use, records, **keys):
    job = hws.Topology("fed")
    job.filter("work", use, on_failure="collect", **keys)
    return run(job, inputs={"work": records})


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("use", [Each, Lists, Batches, NamesTheRow])
def test_only_the_records_at_fault_are_collected_and_what_they_sent_is_dropped(use, retries, ranks):
    job = job_of(use, in_batches=use in (Batches, NamesTheRow), instances=ranks, retries=retries)
    good, failures = run(job, ranks=ranks)
    assert sorted(good) == [number for number in range(100) if number % 7]
    assert sorted(failure["record"] for failure in failures) == list(range(0, 100, 7))
    for failure in failures:
        assert failure["error"] == f"ValueError: {failure['record']} is a seven"
        assert failure["at"].startswith(f"{__file__}:")
        assert (failure["filter"], failure["port"], failure["attempts"]) == ("work", "in", retries + 1)


def test_a_batch_whose_call_changed_the_state_fails_whole_and_is_not_counted_twice():
    class Counts(hws.Filter):
        rows = 0

        def process_batch(self, port, batch):
            self.rows += len(batch)
            assert 13 not in batch

        def finish(self):
            self.send(self.rows)

    good, failures = run(job_of(Counts, in_batches=True))
    failed = [failure["record"] for failure in failures]
    assert good == [100] and set(range(10, 20)) <= set(failed) and len(set(failed)) == len(failed)


def test_each_attempt_and_the_failure_have_the_record_as_it_came():
    class Flaky(hws.Filter):
        def start(self):
            self.calls = {}

        def process(self, port, record):
            needed = record.pop("needed")
            self.calls[needed] = self.calls.get(needed, 0) + 1
            self.send(record)
            record["late"] = True
            if self.calls[needed] < needed:
                raise OSError("busy")

    good, failures = fed(Flaky, [{"needed": n, "id": n} for n in (1, 2, 3, 4)], retries=2)
    assert good == [{"id": 1}, {"id": 2}, {"id": 3}]
    assert [failure["record"] for failure in failures] == [{"needed": 4, "id": 4}]


def test_retries_alone_end_the_job_at_the_last_attempt():
    with pytest.raises(hws.JobError, match=r"(?s)0 is a seven.*in hand: the record 0"):
        run_topology(job_of(Each, on_failure="fail", retries=1), outputs=["work"])


def test_what_a_call_sends_may_wait_on_disk(monkeypatch):
    class Many(hws.Filter):
        def process(self, port, number):
            for step in range(10):
                self.send((number, step))
            refuse_sevens(number)

    monkeypatch.setattr(held, "_MOST_SENDS", 3)
    assert fed(Many, [6, 7, 8])[0] == [(number, step) for number in (6, 8) for step in range(10)]


class Misspells(hws.Filter):
    def process(self, port, record):
        self.send(record, "nowhere")


class SendsTheUnsendable(hws.Filter):
    def process(self, port, record):
        self.send(lambda: 0)


class FailsToFinish(Each):
    def finish(self):
        raise ValueError("at the end")


@pytest.mark.parametrize(
    ("use", "message"), [(Misspells, "no stream leaves"), (SendsTheUnsendable, "pickle"), (FailsToFinish, "at the end")]
)
def test_errors_that_are_no_fault_of_a_record_end_the_job(use, message):
    with pytest.raises(hws.JobError, match=message):
        run(job_of(use))


def test_an_error_of_the_consumer_is_not_collected():
    job = job_of(Each, count=2000)
    job.filter("next", Misspells)
    job.stream("work", "next")
    with pytest.raises(hws.JobError, match=r'^filter "next"'):
        run(job, limits={"frame_bytes": 16, "lane_bytes": 16})


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("limit", "passes"), [(15, True), (14, False), (0.15, True), ("14%", False), (0.0, False)])
def test_max_failures_counts_the_whole_job(limit, passes, ranks):
    job = job_of(Each, instances=ranks, max_failures=limit)
    if passes:
        assert len(run(job, ranks=ranks)[1]) == 15
    else:
        with pytest.raises(hws.JobError, match=r"records failed, and max_failures is .*is a seven"):
            run(job, ranks=ranks)


def test_a_share_ends_a_job_without_end_in_which_everything_fails():
    class Refuses(hws.Filter):
        def process(self, port, record):
            raise KeyError(record)

    with pytest.raises(hws.JobError, match="max_failures is 50%"):
        run(job_of(Refuses, count=10**12, max_failures=0.5))


def test_failures_of_any_records_can_be_written(tmp_path):
    class Refuses(hws.Filter):
        def process(self, port, record):
            raise ValueError("no,\nnever")

    odd = [Path("a.fits"), {"file": Path("b"), (1, 2): {3}}, range(3), pa.table({"x": [1]}), np.ones(2), "\udcff", 5]
    job = hws.Topology("odd")
    job.filter("work", Refuses, on_failure="collect")
    for name in ("bad.jsonl", "bad.csv"):
        job.write("work.failures", str(tmp_path / name))
    run_topology(job, inputs={"work": odd})
    written = [json.loads(line)["record"] for line in (tmp_path / "bad.jsonl").read_text().splitlines()]
    assert written == ["a.fits", {"file": "b", "(1, 2)": [3]}, "range(0, 3)", [{"x": 1}], [1, 1], "\\udcff", 5]
    with open(tmp_path / "bad.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["record"] == "a.fits" and [row["error"] for row in rows] == ["ValueError: no,\nnever"] * len(odd)


@pytest.mark.parametrize("has_stream", [False, True])
def test_failures_and_their_counts_survive_checkpoints(has_stream, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    job = job_of(Each, count=700, instances=2, max_failures=100)
    job.write("work", str(tmp_path / "good.txt"))
    if has_stream:
        job.write("work.failures", str(tmp_path / "bad.jsonl"))
    graph, rng, runs, status = make_graph(job.document, {}, "sevens.py"), random.Random(1), 0, None
    while status != DONE:
        runs += 1
        folder = tmp_path / f"run-{runs // 2}"
        settings = Settings(quiet=True, run_dir=folder, checkpoints=Checkpoints(tmp_path / "saved"), owns_process=False)
        outcomes = Simulation(rng.randint(1, 3), 1, runs).run(
            lambda link, settings=settings: Job(link, settings, lambda: link.clock > 0.03).run(lambda _: graph)
        )
        assert not any(outcome.message for outcome in outcomes) and runs < 100
        status = outcomes[0].status
    files = [tmp_path / "bad.jsonl"] if has_stream else folder.glob("failures/work-*.jsonl")
    failed = [json.loads(line)["record"] for file in files for line in file.read_text().splitlines()]
    assert runs > 2 and sorted(failed) == list(range(0, 700, 7))
    for text in (summarise(outcomes[0].counters, folder), render(read_run(folder))):
        assert "work: 100 failures among 700 records" in text


@pytest.mark.parametrize(
    ("use", "keys", "message"),
    [
        (Each, {"on_failure": "colect"}, 'did you mean "collect"'),
        (Each, {"retries": -1}, "retries: must be 0 or more"),
        (Each, {"max_failures": 1.5}, "a number of records, or a share"),
        (Each, {"on_failure": "fail", "max_failures": 3}, "the first failure ends the job"),
        (Each, {"timeout": 0}, "seconds above 0"),
        (Each, {"timeout": 1, "isolate": False}, "only a child process"),
        (Numbers, {"params": {"count": 1}}, "could not go on after a failure"),
    ],
)
def test_wrong_keys_are_refused(use, keys, message):
    with pytest.raises(hws.TopologyError, match=message):
        run(job_of(use, **keys))


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("in_batches", [False, True])
def test_a_compiled_filter_fails_by_the_row(in_batches, isolate):
    @hws.compiled
    class Divides(hws.Filter):
        def start(self):
            self.seen = 0

        def process(self, port, number):
            self.seen += 1
            self.send(number)
            self.send(100 // (number % 7))

        def finish(self):
            self.send(self.seen)

    good, failures = run(job_of(Divides, count=20, in_batches=in_batches, isolate=isolate))
    assert good == [*(it for number in range(20) if number % 7 for it in (number, 100 // (number % 7))), 20]
    assert [(it["record"], it["error"].split(":")[0]) for it in failures] == [
        (n, "ZeroDivisionError") for n in (0, 7, 14)
    ]
