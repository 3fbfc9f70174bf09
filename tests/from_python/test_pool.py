"""Ranks that stay for many jobs: what each job sees, and what outlives errors, interrupts and deaths."""

import os
import signal

import psutil
import pytest
from launching import has_ended, wait, wait_for

import hws
from hws.launching.started_ranks import Folder, _Output

#: `on_ranks` calls a function once on each of two ranks.
HELPERS = """
    import psutil, signal

    def on_ranks(function, ranks=2):
        return hws.Topology().items(range(ranks)).map(lambda _: function()).collect(quiet=True)

    def error_of(function, kind=hws.JobError, ranks=2):
        try:
            on_ranks(function, ranks)
        except kind as error:
            return str(error)
        raise AssertionError("it raised nothing")
"""


def test_each_job_sees_the_caller_as_it_is_and_nothing_of_the_last(job, script):
    job.write("cuts.py", "SEEN = []\ndef cut(): return 1\ndef note(): SEEN.append(1); return len(SEEN)")
    job.write("count.toml", 'streams = [{ read = "in.txt", write = "copy.txt" }]')
    job.write("in.txt", "one\n")
    done = script.run(
        HELPERS
        + """
    import cuts, random
    with hws.pool(ranks=2) as pool:
        ranks = on_ranks(os.getpid)
        assert pool.ranks == len({*ranks} - {os.getpid()}) == 2
        for scale in (2, 3):
            assert on_ranks(lambda: (scale, cuts.note(), cuts.cut())) == [(scale, 1, 1)] * 2
        # Of the same size and time, so that Python's own check of its bytecode sees no change.
        text, before = open("cuts.py").read(), os.stat("cuts.py")
        open("cuts.py", "w").write(text.replace("return 1", "return 7"))
        os.utime("cuts.py", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert on_ranks(lambda: cuts.cut()) == [7, 7]

        on_ranks(lambda: (os.environ.update(LEFT="over"), os.chdir("/"), sys.path.append("left"), random.seed(1)))
        os.mkdir("inner"), os.chdir("inner"), os.environ.update(GIVEN="now")
        look = lambda: (os.getenv("LEFT"), os.getenv("GIVEN"), os.getcwd(), "left" in sys.path)
        assert on_ranks(look) == [(None, "now", os.getcwd(), False)] * 2
        assert len({*on_ranks(random.random), *on_ranks(random.random)}) == 4
        os.chdir("..")

        on_ranks(lambda: sys.stdout.write("rank "))
        print("caller")
        hws.run("count.toml")
        from hws.workflow import Workflow
        rows = Workflow("where").sweep("runs", n=range(4)).map(lambda row: {"process": os.getpid()})
        assert set(rows.collect()["process"].to_pylist()) <= set(ranks)
        assert on_ranks(os.getpid) == ranks
    assert not psutil.Process().children() and repr(pool) == "<closed pool of 2 ranks>"
    """,
        env={"PYTHONDONTWRITEBYTECODE": None},
    )
    assert done.stdout == "rank rank caller\n" and job.lines("copy.txt") == ["one"]


def test_the_pool_outlives_errors_interrupts_and_deaths(job, script):
    done = script.run(
        HELPERS
        + """
    from hws.launching import started_ranks
    started_ranks.LEAVING_SECONDS = 100
    caller = os.getpid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    hws.pool(ranks=2)
    ranks, scale = on_ranks(os.getpid), 2
    kept = hws.Topology().items(range(4)).map(lambda n: (n * scale, os.getpid())).cache()
    scale = 3
    first = kept.collect()
    assert [n for n, _ in first] == [0, 2, 4, 6]

    def divide_or_sleep():
        time.sleep(600) if os.getpid() == ranks[0] else 1 / 0

    def interrupt_and_sleep():
        if os.getpid() == ranks[1]:
            os.kill(caller, signal.SIGINT)
        time.sleep(600)

    assert "ZeroDivisionError" in error_of(divide_or_sleep)
    error_of(interrupt_and_sleep, KeyboardInterrupt)
    assert kept.collect() == first and on_ranks(os.getpid) == ranks
    print("so far", file=sys.stderr)

    assert "SIGSEGV" in error_of(lambda: os.kill(os.getpid(), signal.SIGSEGV), ranks=1)
    second = kept.collect()
    assert [n for n, _ in second] == [0, 2, 4, 6] and not {process for _, process in second} & set(ranks)

    os.kill(second[-1][1], signal.SIGKILL)
    assert kept.count() == 4

    def interrupt_and_stay():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # As in compiled code, which no handler interrupts.
        os.kill(caller, signal.SIGINT)
        time.sleep(600)

    started_ranks.LEAVING_SECONDS = 0
    error_of(interrupt_and_stay, KeyboardInterrupt, ranks=1)
    assert not psutil.Process().children()
    """
    )
    before, after = done.stderr.split("so far")
    assert "new ranks" not in before
    assert after.count("starts new ranks, and its caches will be computed again") == 2


def test_idle_ranks_end_with_their_caller(job, script):
    caller = script.start(
        'hws.pool(ranks=2)\nopen("open", "w").close()\ntime.sleep(600)', env={"TMPDIR": str(job.folder)}
    )
    wait_for(lambda: (job.folder / "open").exists() or caller.poll() is not None)
    family = psutil.Process(caller.pid).children(recursive=True)
    (private,) = job.folder.glob(".hws-run*")
    assert private.stat().st_mode & 0o077 == 0 and not psutil.Process(caller.pid).net_connections()
    caller.send_signal(signal.SIGKILL)
    wait(caller)
    wait_for(lambda: all(map(has_ended, family)) and not private.exists())


def test_many_jobs_leave_nothing(script):
    script.run(
        HELPERS
        + """
    def work(number):
        job, text = hws.Topology(), "x" * 100_000
        flow = job.items(range(8)).map(lambda n: text + str(n / (number % 5))).cache()
        try:
            flow.map(str.upper, route="round-robin").write("out.txt").run()
        except hws.JobError:
            assert number % 5 == 0

    def usage():
        own = psutil.Process()
        maps = open("/proc/self/maps").read()
        return own.memory_info().rss, own.num_fds(), own.num_threads(), len(own.children()), maps.count(" rw-s ")

    def everything():
        return [*on_ranks(usage), usage()], len(os.listdir()), len(os.listdir(".hws/runs"))

    with hws.pool(ranks=2):
        for number in range(6):
            work(number)
        before = everything()
        for number in range(int(sys.argv[1])):
            work(number)
        after = everything()
    print(before, after, file=sys.stderr)
    assert before[1:] == after[1:]
    for (memory, *counts), (later_memory, *later_counts) in zip(before[0], after[0]):
        # A job has threads that come and go, and MPI takes memory in steps.
        assert later_memory < memory + 12e6 and all(later <= it + 3 for it, later in zip(counts, later_counts))
    """,
        str(10 * int(os.environ.get("HWS_TEST_SEEDS", 1))),
    )


def test_under_a_launcher_its_ranks_are_the_pool(script):
    text = """
    with hws.pool(ranks=5) as pool:
        kept = hws.Topology().items(range(4)).map(lambda n: (n, os.urandom(4))).cache()
        first = kept.collect()
        assert "ZeroDivisionError" in error_of(lambda: 1 / 0)
        assert kept.collect() == first and os.getpid() in on_ranks(os.getpid)
        sys.stdout.write(f"{pool.ranks} {pool.caches[0].records} {[n for n, _ in first]};")
    """
    assert script.run(HELPERS + text, launcher=["mpiexec", "-n", "2"]).stdout == "2 4 [0, 1, 2, 3];" * 2


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ranks": 0}, "ranks must be a whole number"),
        ({"memory": "much"}, "is not a size"),
        ({"slurm": "-N 4"}, "a dict of srun's options"),
        ({"slurm": {"nodes 4; ls": True}}, "takes srun's options"),
        ({"slurm": {"output": "log"}}, 'cannot have "output"'),
        ({"slurm": {"ntasks": 4}, "ranks": 2}, "disagree"),
    ],
)
def test_wrong_options_are_refused(options, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(hws.TopologyError, match=said):
        hws.pool(**options)
    assert not os.listdir()


def test_a_cache_without_a_pool_is_refused():
    with pytest.raises(hws.TopologyError, match=r"test_pool.py:\d+: cache\(\) .* call hws.pool\(\)"):
        hws.Topology().items([1]).cache()


def test_another_users_message_is_not_unpickled(tmp_path, monkeypatch):
    folder = Folder(tmp_path)
    folder.post("order")
    assert folder.read("order") is True
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    with pytest.raises(PermissionError, match="another user"):
        folder.read("order")


@pytest.mark.parametrize("size", range(1, 12))
def test_output_may_be_cut_anywhere(size):
    shown, data = [], b"a\x1eb\x1eEND\n\x1e\x1eEND\nc\x1eEN"
    output = _Output(b"\x1eEND\n", shown.append)
    for start in range(0, len(data), size):
        output.take(data[start : start + size])
    assert output.ends == 2
    output.finish()
    assert b"".join(shown) == b"a\x1eb\x1ec\x1eEN"


def test_a_pool_on_two_nodes_outlives_a_first_job_that_fails_as_it_is_set_up(script):
    """One rank has then begun to watch the other's node, and the other has not."""
    script.run(
        HELPERS
        + """
    class FailsOnceBuilt(hws.Filter):
        def __init__(self):
            self.is_built = True
        def __setattr__(self, name, value):
            if name == "inputs" and "is_built" in vars(self) and self.instance == 1:
                raise ValueError("too late")
            super().__setattr__(name, value)
        def process(self, port, record):
            pass

    with hws.pool(ranks=2):
        try:
            hws.run(topology_of(range(2), FailsOnceBuilt), quiet=True)
            raise AssertionError("it raised nothing")
        except hws.JobError as error:
            assert "too late" in str(error)
        assert len(set(on_ranks(os.getpid))) == 2
    """,
        env={"MPIR_CVAR_NUM_CLIQUES": "2"},
    )


def test_a_rank_that_waits_for_the_others_can_be_interrupted(script):
    script.run(
        """
    from hws.channels.mpi.link import MpiLink
    from hws.launching.started_ranks import _can_be_interrupted

    answers = []
    MpiLink()._wait(lambda: answers.append(_can_be_interrupted()) or answers)
    assert answers == [True]
    """
    )
