"""`isolate` and `timeout`: a crash or a hang costs one record, and nothing else."""

import ctypes
import json
import os
import threading

import numpy as np
import psutil
import pytest
from launching import wait, wait_for

import hws
from hws.filter import HOOKS, INPUT_HOOKS
from hws.scheduler.coordination.failure import FatalError
from hws.scheduler.job import DONE, Job
from hws.scheduler.runtime.failures import isolated as isolation
from hws.scheduler.runtime.failures.isolated import IsolatedFilter
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing import run_filter, run_topology
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph
from hws.topology.model import FailurePolicy

IN_A_GLOBAL = []


def misbehave(number):
    if number == 3:
        ctypes.string_at(0)
    if number == 11:
        ctypes.CDLL(None).exit(0)
    if number == 12:
        raise ValueError("twelve")


class Sums(hws.Filter):
    in_the_class = []

    def start(self):
        self.total = 0
        self.send("started")

    def process(self, port, number):
        self.total += number
        self.in_the_class.append(number)
        IN_A_GLOBAL.append(number)
        self.send(number)
        misbehave(number)

    def finish(self):
        self.send((self.total, sum(self.in_the_class), sum(IN_A_GLOBAL)))


def run(use, records, **keys):
    job = hws.Topology("isolated")
    job.filter("work", use, **{"isolate": True, "on_failure": "collect", **keys})
    ports = ["work"] if keys.get("on_failure") == "fail" else ["work", "work.failures"]
    earlier = psutil.Process().children()
    try:
        outputs = run_topology(job, inputs={"work": records}, outputs=ports).outputs
    finally:
        forks = [child for child in psutil.Process().children() if child.name() == psutil.Process().name()]
        assert set(forks) <= set(earlier)
    return outputs["work"], outputs.get("work.failures")


@pytest.mark.parametrize("is_state_large", [False, True])
def test_a_crash_undoes_its_own_call_alone(is_state_large, monkeypatch):
    if is_state_large:
        monkeypatch.setattr(isolation, "_QUICK_SECONDS", 0)
    good, failures = run(Sums, range(20))
    total = sum(range(20)) - 3 - 11  # An exception leaves the attributes as they are, as it does without isolation.
    assert good == ["started", *(number for number in range(20) if number not in (3, 11, 12)), (total, total, total)]
    assert [(failure["record"], failure["error"]) for failure in failures] == [
        (3, "the filter's process was killed by signal 11 (Segmentation fault)"),
        (11, "the filter's process ended with status 0"),
        (12, "ValueError: twelve"),
    ]
    assert failures[2]["at"].startswith(__file__)


def test_a_hang_costs_one_record():
    class Hangs(hws.Filter):
        def process(self, port, seconds):
            ctypes.PyDLL(None).sleep(seconds)
            self.send(seconds)

    good, (failure,) = run(Hangs, [0, 1000, 0], timeout=1)
    assert good == [0, 0] and failure["error"] == "the filter timed out after 1 s"


def test_a_crash_in_a_batch_costs_one_row():
    class Counts(hws.Filter):
        rows = 0

        def process_batch(self, port, batch):
            self.rows += len(batch)
            for number in batch:
                misbehave(number)

        def finish(self):
            self.send(self.rows)

    good, (failure,) = run(Counts, [hws.Batch(np.arange(8))])
    assert good == [7] and failure["record"] == 3


def test_a_retry_gets_a_new_process(tmp_path):
    class CrashesOnce(hws.Filter):
        def process(self, port, path):
            if not os.path.exists(path):
                os.mkdir(path)
                os.abort()
            self.send("done")

    assert run(CrashesOnce, [str(tmp_path / "a")], on_failure="fail", retries=1)[0] == ["done"]


def test_without_collect_the_crash_names_its_record():
    with pytest.raises(hws.JobError, match=r"(?s)Segmentation fault.*in hand: the record 3") as raised:
        run(Sums, range(20), on_failure="fail")
    assert raised.value.record == 3


def test_timers_halting_and_large_output_pass_through():
    class Busy(hws.Filter):
        def process(self, port, number):
            self.set_timer(100, "never")
            self.cancel_timer("never")
            self.log.info("seen 100%")
            self.halt()

        def finish(self):
            for number in range(3):
                self.send_batch(np.full((1, 1 << 17), number))

    good, failures = run(Busy, range(5))
    assert [int(row.sum()) for row in good] == [0, 1 << 17, 2 << 17] and not failures


@pytest.mark.parametrize("hook", [name for name in HOOKS if name != "generate"])  # A source cannot be isolated.
def test_every_hook_runs_in_the_child(hook):
    def note(self, *arguments):
        raise ValueError(f"process {os.getpid()}")

    class Call(hws.Filter):
        def process(self, port, record):
            with pytest.raises(hws.InputError, match=r"process \d+") as raised:
                getattr(isolated, hook)(*[[]] * (hook in ("rescale", *INPUT_HOOKS)))
            self.send(f"process {os.getpid()}" in str(raised.value))

        def start(self):
            nonlocal isolated
            built = type("Noting", (hws.Filter,), {hook: note})()
            built._hws_task, built._hws_send = self._hws_task, {}
            isolated = IsolatedFilter(built, FailurePolicy(), self._hws_task.scope, FatalError())
            isolated.save_state()

        def finish(self):
            isolated.close()

    isolated = None
    assert run_filter(Call, [0]) == [False]


def test_what_a_filter_has_put_off_in_a_cycle_is_sent():
    class Halve(hws.Filter):
        def __init__(self):
            self.later = []
            self.finish = self.say_rounds

        def process(self, port, number):
            self.send(number) if number % 2 else self.later.append(number // 2)

        def on_idle_in_cycle(self):
            while self.later:
                self.rounds = getattr(self, "rounds", 0) + 1
                self.send(self.later.pop(), "again")

        def say_rounds(self):
            self.send(100 + self.rounds)

    job = hws.Topology("halving")
    job.filter("halve", Halve, isolate=True)
    job.stream("halve.again", "halve")
    assert sorted(run_topology(job, inputs={"halve": [40, 12, 7]}, outputs=["halve"]).outputs["halve"]) == [
        3,
        5,
        7,
        105,
    ]


class HoldsALock(Sums):
    def start(self):
        self.lock = threading.Lock()


class CrashesAtTheEnd(Sums):
    def finish(self):
        os.abort()


class SendsTheUnsendable(hws.Filter):
    def process(self, port, record):
        self.send(threading.Lock())


@pytest.mark.parametrize(
    ("use", "message"),
    [(HoldsALock, "self.lock.*transient"), (CrashesAtTheEnd, "signal 6"), (SendsTheUnsendable, "cannot pickle")],
)
def test_what_would_leave_the_answer_short_ends_the_job(use, message):
    with pytest.raises(hws.JobError, match=message):
        run(use, [1])


class Slowly(hws.Filter):
    resume = "replay"

    def generate(self):
        for number in range(20):
            yield number
            yield hws.Wait(0.005)


def test_the_state_in_the_child_is_part_of_a_checkpoint(tmp_path):
    job = hws.Topology("resumed")
    job.filter("numbers", Slowly)
    job.filter("work", Sums, isolate=True, on_failure="collect")
    job.stream("numbers", "work")
    job.write("work", str(tmp_path / "out.jsonl"))
    graph = make_graph(job.document, {}, "resumed.py")
    settings = Settings(quiet=True, checkpoints=Checkpoints(tmp_path / "saved"), owns_process=False)
    statuses = []
    while DONE not in statuses:
        (outcome,) = Simulation(1, 1, 0).run(
            lambda link: Job(link, settings, lambda: link.clock > 0.04).run(lambda _: graph)
        )
        assert not outcome.message and len(statuses) < 20
        statuses.append(outcome.status)
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert len(statuses) > 1 and len(lines) == 19 and json.loads(lines[-1]) == [176] * 3
    assert outcome.counters["filters"]["work"][0]["failures"] == 3


def test_under_mpi_a_crash_is_survived_and_no_child_outlives_a_killed_job(job):
    job.write(
        "mine.py",
        """
        import ctypes, os, pathlib, time, hws
        class Work(hws.Filter):
            def process(self, port, line):
                if line == "crash":
                    ctypes.string_at(0)
                if line == "hang":
                    pathlib.Path("pids.new").write_text(f"{os.getpid()} {os.getppid()}")
                    os.rename("pids.new", "pids")
                    time.sleep(100)
                self.send(line)
        """,
    )
    job.write(
        "job.toml",
        """
        filters.work = { use = "mine.py:Work", instances = "all", isolate = true, on_failure = "collect" }
        streams = [{ read = "in.txt", to = "work" }, { from = "work", write = "out.txt" }]
        """,
    )
    job.write("in.txt", "a\ncrash\nb\nc\ncrash\nd\n")
    assert "work: 2 failures among 6 records" in job.run("job.toml", ranks=2).stderr
    assert sorted(job.lines("out.txt")) == list("abcd")

    job.write("in.txt", "hang\n")
    process = job.start("job.toml")
    wait_for((job.folder / "pids").exists)
    left = [psutil.Process(int(pid)) for pid in (job.folder / "pids").read_text().split()]
    process.kill()
    process.communicate(timeout=30)
    wait_for(lambda: all(not it.is_running() or it.status() == psutil.STATUS_ZOMBIE for it in left), 30)


def test_a_rescale_hands_over_the_states_and_the_counts(job):
    job.write(
        "mine.py",
        """
        import os, hws
        class Source(hws.Filter):
            def generate(self):
                yield from range(10)
                while not os.path.exists("go"):
                    yield hws.Wait(0.02)
                yield from range(10, 20)
        class Sum(hws.Filter):
            total = 0
            def process(self, port, number):
                self.total += number
                if number in (3, 14, 15):
                    os.abort()
                if number == 9:
                    os.mkdir("half")
            def rescale(self, states):
                self.total = sum(state.get("total", 0) for state in states) if self.instance == 0 else 0
            def finish(self):
                self.send(self.total)
        """,
    )
    job.write(
        "job.toml",
        """
        filters.source = { use = "mine.py:Source" }
        filters.sum = { use = "mine.py:Sum", isolate = true, on_failure = "collect" }
        streams = [{ from = "source", to = "sum", route = "round-robin" }, { from = "sum", write = "out.txt" }]
        """,
    )
    process = job.start("job.toml", "--run-dir", "run")
    try:
        wait_for((job.folder / "half").exists)
        job.run("ctl", "run", "rescale", "sum", 2)
    finally:
        job.write("go", "")
        done = wait(process, 60)
    assert "sum: 3 failures among 20 records" in done.stderr
    assert sum(map(int, job.lines("out.txt"))) == sum(range(20)) - 3 - 14 - 15
    kept = [line for file in job.folder.glob("run/failures/*") for line in file.read_text().splitlines()]
    assert sorted(json.loads(line)["record"] for line in kept) == [3, 14, 15]


def test_state_in_a_closure_survives_a_crash():
    class Closes(hws.Filter):
        def start(self):
            total = 0

            def add(number):
                nonlocal total
                total += number
                return total

            self.add = add

        def process(self, port, number):
            self.send(self.add(number))
            misbehave(number)

    assert run(Closes, [1, 2, 3, 4])[0] == [1, 3, 7]
