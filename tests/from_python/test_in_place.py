"""One rank in the caller's process, and the arguments of `hws.run`."""

import gc
import io
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401 (its thread pool must be there)
import pyarrow
import pytest
import threadpoolctl
from launching import wait

import hws
from hws.launching import launchers
from hws.support import returns

TOPOLOGY = """
params = { times = 1 }
filters.count = { use = "counting.py:Count", instances = "all", params = { times = "${times}" } }
streams = [{ from = "count", write = "out.txt" }]
"""
COUNTING = """
import hws
calls = []

class Count(hws.Filter):
    def __init__(self, times):
        self.times = times
    def generate(self):
        calls.append(1)
        yield len(calls) * self.times
"""


@pytest.fixture(autouse=True)
def in_folder(job, monkeypatch):
    monkeypatch.chdir(job.folder)
    job.write("counting.py", COUNTING)
    job.write("count.toml", TOPOLOGY)


def alone(use):
    topology = hws.Topology("alone")
    topology.filter("only", use)
    return topology


def state_of_process(libraries):
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    pools = [pool["num_threads"] for pool in libraries.info()], pyarrow.cpu_count()
    collector = gc.get_threshold(), gc.get_freeze_count()
    return handlers, pools, collector, dict(os.environ), sys.path.copy(), sys.meta_path.copy(), os._exit


def test_the_process_is_left_as_it_was():
    class Remember(hws.Filter):
        seen = ["before"]

        def finish(self):
            self.seen.append("during")
            type(self).extra = 1
            returns.hand_back((os.getpid(), self.seen))

    seen = Remember.seen
    with threadpoolctl.threadpool_limits(1):
        libraries = threadpoolctl.ThreadpoolController()  # The job may load more, which stay.
        before = state_of_process(libraries)
        for _ in range(2):
            assert hws.run(alone(Remember), ranks=1).returned == [(os.getpid(), ["before", "during"])]
        assert state_of_process(libraries) == before
    assert Remember.seen is seen and seen == ["before"] and not hasattr(Remember, "extra")


def test_a_file_is_loaded_anew_for_each_run(job):
    for times in (2, 3):
        run = hws.run("count.toml", ranks=1, params={"times": times}, run_dir="run", memory="300MB", profile=True)
        assert job.lines("out.txt") == [str(times)]
    assert run.directory == job.folder / "run" and (run.directory / "profiles").is_dir()
    assert run.counters == json.loads((run.directory / "counters.json").read_text())


def test_an_interrupt_is_a_keyboard_interrupt():
    class Interrupt(hws.Filter):
        def finish(self):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        hws.run(alone(Interrupt), ranks=1)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_a_job_may_fail_in_another_thread():
    class Divide(hws.Filter):
        def finish(self):
            return 1 / 0

    with ThreadPoolExecutor() as pool, pytest.raises(hws.JobError, match="return 1 / 0") as raised:
        pool.submit(hws.run, alone(Divide), ranks=1).result()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ranks": 0}, "ranks must be a whole number"),
        ({"ranks": "2"}, "ranks must be a whole number"),
        ({"params": {"time": 1}}, 'did you mean "times"'),
        ({"checkpoint_every": 5}, "needs checkpoint="),
        ({"memory": "much"}, "is not a size"),
        ({"limits": {"frame": 1}}, "unknown limit"),
    ],
)
def test_wrong_options_are_refused(options, said):
    with pytest.raises(hws.TopologyError, match=said):
        hws.run("count.toml", **{"ranks": 1, **options})


def test_a_file_that_runs_its_own_job_cannot_be_loaded(job):
    job.write("runs.py", "import hws\nhws.run('count.toml', ranks=1)")
    with pytest.raises(hws.TopologyError, match="start a script that calls it with `python`"):
        hws.run("runs.py", ranks=1)


def test_the_command_starts_ranks(job):
    job.run("-n", 3, "count.toml", times=5)
    assert job.lines("out.txt") == ["5"] * 3


@pytest.mark.parametrize(("tasks", "expected"), [("1", 64), ("6", 6)])
def test_an_allocation_gives_the_default(monkeypatch, tasks, expected):
    monkeypatch.setattr(launchers, "in_allocation", lambda: True)
    monkeypatch.setenv("SLURM_NTASKS", tasks)
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "24(x2),16")
    assert launchers.default_ranks() == expected


def test_pdb_stops_in_the_users_frame(monkeypatch, capsys):
    class Divide(hws.Filter):
        def finish(self):
            numerator = 6 * 7
            return numerator / 0

    monkeypatch.setattr(sys, "stdin", io.StringIO("p numerator + 1000\ncontinue\n"))
    with pytest.raises(hws.JobError):
        hws.run(alone(Divide), ranks=4, pdb=True)
    assert "1042" in capsys.readouterr().out


def test_the_callers_modules_keep_their_own_objects(job):
    job.write("noted.py", "SEEN = []\ndef note(number): SEEN.append(number)")
    job.write(
        "main.py",
        """
        import hws, noted
        original = noted.SEEN
        hws.Topology().items(range(4)).map(noted.note, instances=2).collect(ranks=1, quiet=True)
        print(noted.SEEN is original)
        """,
    )
    assert wait(job.start_words([sys.executable, "main.py"])).stdout == "True\n"
