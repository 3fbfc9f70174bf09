"""Failures, interrupts and deaths."""

import signal

import psutil
import pytest
from launching import has_ended, wait, wait_for

FAILING = """
    class Odd(Exception):
        pass

    def check(record):
        if record["n"] == 3:
            raise Odd("three")

    try:
        through(check, [{"n": n} for n in range(6)], ranks=2)
    except hws.JobError as error:
        assert 'raise Odd("three")' in str(error) and "script.py" in str(error) and "{'n': 3}" in str(error)
        assert type(error.__cause__) is Odd and error.record == {"n": 3}
        print("caught")
"""
STUCK = """
    import signal

    def stay(record):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # As in compiled code, which no handler interrupts.
        open(f"rank-{os.getpid()}", "w").close()
        time.sleep(600)

    try:
        through(stay, range(2), ranks=2)
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_a_failure_has_the_users_line_exception_and_record(script):
    done = script.run(FAILING)
    assert done.stdout == "caught\n"


def test_under_a_launcher_every_rank_gets_each_result_and_failure(script):
    again = """
    assert len(set(through(lambda _: os.getpid(), range(3)))) == 3
    assert sorted(through(lambda n: -n, range(3), ranks=8, checkpoint="saved")) == [-2, -1, 0]
    print("went on")
    """
    done = script.run(FAILING + again, launcher=["mpiexec", "-n", "3"])
    assert done.stdout.count("caught") == done.stdout.count("went on") == 3


def test_a_killed_rank_is_a_job_error(script):
    done = wait(script.start("through(lambda _: os.kill(os.getpid(), 9), [0], ranks=2)"))
    assert "JobError: mpiexec ended with status" in done.stderr and "a rank was killed" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_an_interrupt_or_the_caller(job, script, number):
    private = job.folder / "private"
    private.mkdir()
    caller = script.start(STUCK, env={"TMPDIR": str(private)})
    wait_for(lambda: len(list(job.folder.glob("rank-*"))) == 2 or caller.poll() is not None)
    family = psutil.Process(caller.pid).children(recursive=True)
    (folder,) = private.glob(".hws-run*")
    assert folder.stat().st_mode & 0o077 == 0
    caller.send_signal(number)
    assert wait(caller).stdout == ("interrupted\n" if number == signal.SIGINT else "")
    wait_for(lambda: all(map(has_ended, family)) and not folder.exists())


def test_a_file_that_a_filter_leaves_open_has_its_lines(script):
    script.run("""
    class Notes(hws.Filter):
        def process(self, port, number):
            self.file = getattr(self, "file", None) or open("log.txt", "a")
            self.file.write(f"{number}\\n")

    for ranks in (1, 2):
        hws.run(topology_of(range(4), Notes), ranks=ranks)
    assert sorted(open("log.txt").read().split()) == list("00112233")
    """)


def test_a_failed_job_does_not_wait_for_a_rank_that_is_deep_in_a_call(script):
    done = script.run("""
    import signal
    from hws.launching import started_ranks
    started_ranks.LEAVING_SECONDS = 600

    def fail_or_stay(stays):
        if stays:
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # As in compiled code, which no handler interrupts.
            open("inside", "w").close()
            time.sleep(600)
        while not os.path.exists("inside"):
            time.sleep(0.01)
        raise ValueError("the cause")

    class Work(hws.Filter):
        def generate(self):
            yield fail_or_stay(self.instance)

    topology = hws.Topology("test")
    topology.write(topology.filter("work", Work, instances="all"), "out.txt")
    try:
        hws.run(topology, ranks=2)
    except hws.JobError as error:
        print(error.__cause__)
    """)
    assert done.stdout == "the cause\n"
