"""Checkpoints of real processes: signals, kills, refusals and damage."""

import gzip
import json
import os
import random
import signal
from collections import Counter

import pytest
from launching import is_mpich, wait, wait_for

FILTERS = """
import collections, os, time
import hws

class Split(hws.Filter):
    def __init__(self, delay):
        self.delay = delay
    def process(self, port, line):
        time.sleep(self.delay)
        self.send(line, "copy")
        for word in line.split():
            self.send((word, 1))

class Add(hws.Filter):
    transient = ("file",)
    def start(self):
        self.file = open(os.devnull, "w")
        self.totals = collections.defaultdict(lambda: 0)
        self.handle = self.add
        self.send(("started", 1))
    def add(self, word, count):
        self.totals[word] += count
    def process(self, port, record):
        self.handle(*record)
    def finish(self):
        for item in self.totals.items():
            self.send(item)
"""
JOB = """
params = { delay = 0.001 }
[filters]
split = { use = "filters.py:Split", instances = "all", params = { delay = "${delay}" } }
add = { use = "filters.py:Add", instances = 2 }
[[streams]]
read = "in.txt"
to = "split"
[[streams]]
from = "split"
to = "add"
route = "labeled"
encoders = [{ use = "combine", memory = 20000 }]
[[streams]]
from = "split.copy"
write = "copy.txt.gz"
[[streams]]
from = "add"
write = "counts.txt"
"""
SAVING = ["job.toml", "--checkpoint=saved", "--checkpoint-every=0.05"]


@pytest.fixture
def lines(job):
    rng = random.Random(0)
    lines = [" ".join(f"w{rng.randrange(500)}" for _ in range(5)) + f" line{number}" for number in range(3000)]
    job.write("in.txt", "\n".join(lines))
    job.write("filters.py", FILTERS)
    job.write("job.toml", JOB)
    return lines


def check_outputs(job, lines):
    counts = [f"{word}\t{count}" for word, count in Counter(" ".join(lines).split()).items()]
    assert sorted(job.lines("counts.txt")) == sorted([*counts, "started\t1", "started\t1"])
    assert sorted(gzip.decompress((job.folder / "copy.txt.gz").read_bytes()).decode().splitlines()) == sorted(lines)
    assert not list((job.folder / "saved").iterdir())
    wait_for(lambda: not list(job.folder.glob(".*.tmp")), 5)


def interrupt(job, number=signal.SIGUSR1, **options):
    process = job.start(*SAVING, **options)
    wait_for((job.folder / "saved/checkpoint.json").exists)
    process.send_signal(number)
    done = wait(process)
    assert done.returncode == 75, done.stderr


@pytest.mark.parametrize(
    ("number", "before", "after"), [(signal.SIGUSR1, 3, 2), (signal.SIGTERM, None, 4), (signal.SIGINT, 2, None)]
)
def test_a_signal_stops_the_job_and_it_resumes_on_other_ranks(job, lines, number, before, after):
    interrupt(job, number, ranks=before if is_mpich() or number == signal.SIGUSR1 else None)
    assert not (job.folder / "counts.txt").exists()
    instances = len(job.counters()["filters"]["split"])
    job.run(*SAVING, ranks=after)
    check_outputs(job, lines)
    assert job.counters()["resumed"] and len(job.counters()["filters"]["split"]) == instances


def test_a_snapshot_does_not_wait_for_the_backlog(job):
    job.write(
        "job.py",
        """
        import time, hws
        class Flood(hws.Filter):
            resume = "replay"
            def generate(self):
                yield from range(10**7)
        class Slow(hws.Filter):
            seen = 0
            def process(self, port, record):
                assert record == self.seen
                self.seen += 1
                if record >= 10_000:  # By now the engine takes it for quick.
                    print(record, flush=True)
                    time.sleep(0.2)
        topology = hws.Topology("backlog")
        topology.stream(topology.filter("flood", Flood), topology.filter("slow", Slow))
        """,
    )
    handled = []
    for _ in range(2):
        process = job.start("job.py", "--checkpoint=saved", ranks=2)
        handled += [int(process.stdout.readline()) for _ in range(5)]
        process.send_signal(signal.SIGUSR1)
        rest = process.stdout.read().split()
        assert wait(process).returncode == 75 and len(rest) <= 5
        handled += map(int, rest)
    assert handled == list(range(10_000, 10_000 + len(handled)))
    assert job.counters()["streams"]["flood.out -> slow.in"]["records"] > 100_000


def test_what_has_changed_is_refused_by_name(job, lines):
    interrupt(job)
    assert 'the param "delay" has changed' in job.run(*SAVING, delay=0.0, status=2, ranks=2).stderr
    job.write("job.toml", JOB.replace("20000", "30000"))
    assert "streams[1] (encoders) has changed" in job.run(*SAVING, status=2).stderr
    job.write("job.toml", "# A comment changes nothing.\n" + JOB)
    stamp = (job.folder / "in.txt").stat()
    os.utime(job.folder / "in.txt")
    assert 'the input "in.txt" has changed' in job.run(*SAVING, status=2).stderr
    os.utime(job.folder / "in.txt", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    job.write("filters.py", FILTERS.replace("time.sleep(self.delay)", "pass"))
    assert "the code in filters.py has changed" in job.run(*SAVING, status=2).stderr
    job.run(*SAVING, "--accept-changed-code")
    check_outputs(job, lines)


def test_damage_and_newer_formats_are_refused(job, lines):
    interrupt(job)
    for path in list((job.folder / "saved").glob("*.hws-blocks")):
        whole = path.read_bytes()
        at = min(20, len(whole) - 1)
        for damaged in (whole[:-1], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert f"{path.name}: the checkpoint is damaged" in job.run(*SAVING, status=2).stderr
        path.write_bytes(whole)
    manifest = job.folder / "saved/checkpoint.json"
    stored = json.loads(manifest.read_text())
    manifest.write_text(json.dumps({**stored, "version": 99}))
    assert "format version 99" in job.run(*SAVING, status=2).stderr
    manifest.write_text(json.dumps({**stored, "manifest": {**stored["manifest"], "counts": {}}}))
    assert "checkpoint.json: the checkpoint is damaged" in job.run(*SAVING, status=2).stderr


def test_what_cannot_resume_is_refused_with_what_to_add(job, lines):
    job.write("filters.py", FILTERS + "    def generate(self):\n        yield 'a', 1\n")
    assert 'Add.generate() cannot go on from a checkpoint; set `resume = "replay"`' in job.run(*SAVING, status=2).stderr
    job.write("filters.py", FILTERS.replace('transient = ("file",)', ""))
    assert "cannot hold self.file of Add" in job.run(*SAVING[:2], status=1).stderr


def test_a_second_run_takes_the_checkpoint_over(job, lines):
    first = job.start(*SAVING)
    wait_for((job.folder / "saved/checkpoint.json").exists)
    first.send_signal(signal.SIGSTOP)
    second = job.start(*SAVING, ranks=2)
    claim = (job.folder / "saved/claim.hws").read_text()
    wait_for(lambda: (job.folder / "saved/claim.hws").read_text() != claim)
    first.send_signal(signal.SIGCONT)
    assert wait(first).returncode == 1 and wait(second).returncode == 0
    check_outputs(job, lines)
