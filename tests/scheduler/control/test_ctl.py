"""Changing a job while it runs, under a real launcher, with numbered records."""

import json
import os
import random
import signal
from collections import Counter

import pytest
from launching import ranks_of, wait, wait_for

FILTERS = """
import os
import hws

class Numbers(hws.Filter):
    resume = "attributes"
    carries = {"out": "Number"}
    count = 0
    def generate(self):
        while True:
            for _ in range(20):
                self.count += 1
                yield f"{self.name}{self.instance}", self.count
            yield hws.Wait(0.002)
    def finish(self):
        self.send((f"{self.name}{self.instance}", self.count), "total")

class Follows(hws.Filter):
    '''Reports each producer's first and last number, and fails if any between is missing or repeated.'''
    def __init__(self, scale=1):
        self.scale = 1 / scale
        self.spans = {}
    def process(self, port, record):
        key, number = record
        first, last = self.spans.get(key, (number, number - 1))
        assert number == last + 1, (key, last, number)
        self.spans[key] = first, number
        if number == first:
            open(f"{self.name}.running", "w").close()
    def finish(self):
        for key, span in self.spans.items():
            self.send((key, *span))

class Movable(Follows):
    def rescale(self, states):
        self.spans = {key: span for state in states for key, span in state["spans"].items() if self.owns(key)}

class Counts(hws.Filter):
    count = 0
    def process(self, port, record):
        self.count += 1
    def finish(self):
        self.send(self.count)

class Doubles(hws.Encoder):
    def encode(self, record):
        self.send((record[0] * 2, record[1]))
"""
JOB = """
[filters]
numbers = { use = "filters.py:Numbers", instances = 3 }
follows = { use = "filters.py:Movable", instances = 2 }
counts = { use = "filters.py:Counts", instances = 2 }
[[streams]]
from = "numbers"
to = "follows"
route = "labeled"
[[streams]]
from = "numbers"
to = "counts"
route = "demand"
[[streams]]
from = "numbers.total"
write = "totals.txt"
[[streams]]
from = "follows"
write = "follows.txt"
[[streams]]
from = "counts"
write = "counts.txt"
"""
FRAGMENT = """
params = { name = "second", transport = "auto", output = "second.txt" }
filters.NAME = { use = "filters.py:Follows", instances = 2 }
[[streams]]
from = "numbers"
to = "NAME"
route = "labeled"
encoders = ["filters.py:Doubles"]
codecs = ["lz4"]
transport = "${transport}"
[[streams]]
from = "NAME"
write = "${output}"
"""


class Running:
    def __init__(self, job):
        self.job, self.process = job, None
        job.write("filters.py", FILTERS)
        job.write("job.toml", JOB)

    def start(self, *words, ranks=3):
        self.process = self.job.start("job.toml", "--run-dir=run", "--quiet", *words, ranks=ranks)
        wait_for(lambda: self.process.poll() is not None or any(self.job.folder.glob("run/hws-control/*.alive")))

    def ctl(self, *words, **options):
        return self.job.run("ctl", "run", *words, **options)

    def add(self, name, **params):
        (self.job.folder / f"{name}.running").unlink(missing_ok=True)
        self.ctl("add", self.job.write("more.toml", FRAGMENT.replace("NAME", name)), **params)
        wait_for((self.job.folder / f"{name}.running").exists)

    def spans(self, file):
        return {key: (int(first), int(last)) for key, first, last in map(str.split, self.job.lines(file))}

    def stop_and_check(self):
        self.ctl("stop")
        done = wait(self.process)
        assert done.returncode == 0, done.stderr
        totals = {key: int(count) for key, count in map(str.split, self.job.lines("totals.txt"))}
        assert self.spans("follows.txt") == {key: (1, count) for key, count in totals.items()}
        assert sum(map(int, self.job.lines("counts.txt"))) == sum(totals.values())
        return totals


@pytest.fixture
def running(job):
    running = Running(job)
    yield running
    if running.process and running.process.poll() is None:
        running.process.terminate()
        print(wait(running.process).stderr)


def test_seeded_changes_lose_and_repeat_nothing(running):
    rng, live, done = random.Random(3), {}, Counter()
    running.start(ranks=3)
    for step in range(int(os.environ.get("HWS_TEST_CHANGES", 12))):
        name, verb = rng.choice("abc"), "rescale" if rng.random() < 0.3 else "toggle"
        if verb == "rescale":
            running.ctl("rescale", rng.choice(["follows", "counts"]), rng.randint(1, 4))
        elif name in live:
            running.ctl("remove", name)
            assert running.spans(live.pop(name))
        else:
            live[name] = f"{name}-{step}.txt"
            running.add(name, output=live[name], transport=rng.choice(["auto", "mpi", "tcp"]))
        done[verb] += 1
    assert set(json.loads(running.ctl("status", "--json").stdout)["filters"]) == {"numbers", "follows", "counts", *live}
    totals = running.stop_and_check()
    for file in live.values():
        assert {key: last for key, (_, last) in running.spans(file).items()} == {k * 2: n for k, n in totals.items()}
    assert min(done["rescale"], done["toggle"]) >= 2


def test_a_bad_change_leaves_the_job_unharmed(running):
    running.start()
    running.job.write("broken.py", "def (\n")
    running.job.write("picky.py", FILTERS + "class Picky(Counts):\n  def __init__(self): 1 / (self.instance - 1)\n")
    good = FRAGMENT.replace("NAME", "second")
    for text, message in [
        ("[filters", "not valid TOML"),
        (good.replace("filters.py:Follows", "broken.py:Follows"), "SyntaxError"),
        (good.replace("filters.py:Follows", "picky.py:Picky"), "ZeroDivisionError"),
        (good.replace('"numbers"', '"nubmers"'), 'did you mean "numbers"'),
        (good.replace("${output}", "totals.txt"), "is also written by"),
        (FRAGMENT.replace("NAME", "follows"), 'already has a filter "follows"'),
        ('[[streams]]\nfrom = "follows"\nto = "follows.back"\nroute = "labeled"', "make or alter a cycle"),
    ]:
        assert message in running.ctl("add", running.job.write("bad.toml", text), status=2).stderr
    assert 'did you mean "counts"' in running.ctl("remove", "cuonts", status=2).stderr
    assert "it is a source" in running.ctl("rescale", "numbers", 2, status=2).stderr
    running.job.write("picky.py", FILTERS + "class Picky(Follows): pass\n")
    running.ctl("add", running.job.write("mended.toml", good.replace("filters.py:Follows", "picky.py:Picky")))
    assert "no rescale(states)" in running.ctl("rescale", "second", 3, status=2).stderr
    assert "second: 2 instances" in running.ctl("status").stdout
    assert running.ctl("stacks").stdout.count("in run\n") >= 3
    assert (running.job.folder / "run/hws-control").stat().st_mode & 0o077 == 0
    running.stop_and_check()
    assert "no job is running" in running.ctl("stop", status=2).stderr


def test_a_subscriber_is_joined_to_a_producer_that_comes_later(running):
    running.start()
    subscriber = 'filters.all.use = "filters.py:Follows"\n'
    subscriber += 'streams = [{ subscribe = "Number", to = "all" }, { from = "all", write = "all.txt" }]'
    running.ctl("add", running.job.write("subscriber.toml", subscriber))
    producer = 'filters.late.use = "filters.py:Numbers"\nstreams = [{ from = "late.total", write = "late.txt" }]'
    running.ctl("add", running.job.write("producer.toml", producer))
    assert 'late.out carries type "Number"' in running.ctl("types").stdout
    running.ctl("remove", "late")
    running.stop_and_check()
    spans = running.spans("all.txt")
    assert spans.pop("late0") == (1, int(running.job.lines("late.txt")[0].split()[1])) and len(spans) == 3


def test_changes_survive_the_loss_of_the_first_rank(running):
    words = ["--checkpoint=saved", "--checkpoint-every=0.2"]
    running.start(*words)
    running.add("kept", output="kept.txt")
    running.add("gone", output="gone.txt")
    running.ctl("remove", "gone")
    running.ctl("rescale", "follows", 3)
    ranks_of(running.process)[0].send_signal(signal.SIGKILL)
    assert wait(running.process).returncode
    wait_for(lambda: "killed" in running.ctl("status").stdout)
    running.start(*words, ranks=2)
    filters = json.loads(running.ctl("status", "--json").stdout)["filters"]
    assert {name: len(it["ranks"]) for name, it in filters.items()} == {
        "numbers": 3,
        "follows": 3,
        "counts": 2,
        "kept": 2,
    }
    totals = running.stop_and_check()
    assert {key: last for key, (_, last) in running.spans("kept.txt").items()} == {k * 2: n for k, n in totals.items()}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_request_from_someone_else_is_ignored(running):
    running.start(ranks=None)
    forged = running.job.folder / "forged"
    forged.write_text(json.dumps({"verb": "remove", "arguments": {"name": "counts"}}))
    os.chown(forged, 65534, 65534)
    forged.rename(running.job.folder / "run/hws-control/0.request")
    running.add("second")
    assert "counts" in json.loads(running.ctl("status", "--json").stdout)["filters"]
    running.stop_and_check()
