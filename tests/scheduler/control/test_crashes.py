"""However a call ends or hangs, the job fails with a message and leaves nothing behind."""

import signal
import time
from pathlib import Path

import pytest
from launching import has_ended, is_mpich, ranks_of, wait, wait_for

JOB = """
import ctypes, os, time, hws
class Native(hws.Filter):
    resume = "replay"
    def generate(self):
        yield 1
        if self.instance == self.instances - 1:
            open("maps", "w").write(open("/proc/self/maps").read())
            {call}
topology = hws.Topology("native")
topology.write(topology.filter("native", Native, instances="all"), "out.txt")
"""


@pytest.mark.parametrize(
    ("call", "ranks", "cause"),
    [
        ("ctypes.CDLL(None).exit(0)", None, "called exit()"),
        ("ctypes.PyDLL(None).exit(0)", 2, "called exit()"),
        ("os._exit(0)", 2, "os._exit(0)"),
        ("ctypes.string_at(0)", None, "SIGSEGV"),
        ("ctypes.string_at(0)", 2, "SIGSEGV"),
        ("os.abort()", None, "SIGABRT"),
        ("1 / 0", 2, "ZeroDivisionError"),
    ],
)
def test_a_call_that_ends_the_process_fails_the_job(job, call, ranks, cause):
    job.write("job.py", JOB.format(call=call))
    said = job.run("job.py", "--run-dir=run", ranks=ranks, status=1).stderr
    assert f'hws: filter "native", instance {(ranks or 1) - 1}: ' in said and cause in said and "job.py:9" in said
    assert cause in (job.folder / "run/error.txt").read_text()
    mapped = {Path(line.split()[5]) for line in job.lines("maps") if "/dev/shm/" in line}
    wait_for(lambda: not any(path.exists() for path in mapped) and not list(job.folder.glob("*out.txt*")), 10)


def test_a_forked_child_may_exit_as_it_likes(job):
    job.write("job.py", JOB.format(call="yield os.waitpid(os.fork() or os._exit(3), 0)[1] >> 8"))
    job.run("job.py")
    assert job.lines("out.txt") == ["1", "3"]


#: The second never lets Python run again: it waits, with the interpreter's lock, for a mutex that it holds.
HANGS = ["time.sleep(1000)", "[ctypes.PyDLL(None).pthread_mutex_lock(it) for it in [(ctypes.c_long * 16)()] * 2]"]


@pytest.mark.parametrize(("call", "ranks"), [(HANGS[0], None), (HANGS[1], None), (HANGS[1], 2)])
def test_a_second_ctrl_c_ends_a_call_that_hangs(job, call, ranks):
    job.write("job.py", JOB.format(call=call))
    process = job.start("job.py", "--checkpoint=saved", ranks=ranks)
    wait_for((job.folder / "maps").exists)
    launched = ranks_of(process)
    for _ in range(2):
        time.sleep(0.8)
        process.send_signal(signal.SIGINT)
    done = wait(process, 30)
    assert not (job.folder / "out.txt").exists()
    if ranks:  # MPICH's mpiexec kills its ranks itself, and then exits with 0 or with 255, whatever they ran.
        assert len(launched) == ranks
        wait_for(lambda: all(map(has_ended, launched)))
    else:
        assert done.returncode not in (0, 75) and "interrupted twice" in done.stderr


@pytest.mark.skipif(not is_mpich(), reason="it is MPICH that notices a request tested by two threads")
def test_the_thread_for_demand_streams_never_meets_the_rank_inside_mpi(job):
    job.write(
        "job.py",
        """
        import time, hws, numpy as np
        from mpi4py import MPI
        class Request:
            '''Widens the moment in which the rank tests its requests, and sees that it has the link to itself.'''
            @staticmethod
            def Testany(requests, real=MPI.Request.Testany):
                before = list(map(bool, requests))
                time.sleep(0.003)
                assert before == list(map(bool, requests))
                return real(requests)
        MPI.Request = Request
        class Source(hws.Filter):
            def generate(self):
                for number in range(4):
                    yield number
                    yield hws.Wait(0.05)
                    for _ in range(300):
                        self.send_batch(np.arange(3), "log")
                    yield hws.Wait(0.15)
        class Slow(hws.Filter):
            def process(self, port, number):
                time.sleep(0.15)
                self.send(number)
        class Log(hws.Filter):
            def process_batch(self, port, batch):
                pass
        topology = hws.Topology("demand")
        topology.stream(topology.filter("source", Source), topology.filter("slow", Slow), route="demand")
        topology.stream("source.log", topology.filter("log", Log, beside="slow"))
        topology.write("slow", "out.txt")
        """,
    )
    job.run("job.py", ranks=2)
    assert job.lines("out.txt") == ["0", "1", "2", "3"]


def test_a_rescale_starts_the_users_route_anew(job):
    job.write(
        "job.py",
        """
        import hws
        class Ticks(hws.Filter):
            endless = True
            def generate(self):
                for number in range(10**9):
                    yield number
                    yield hws.Wait(0.005)
        class ByTable(hws.Route):
            def start(self):
                self.table = list(range(self.consumers))
            def pick(self, number):
                return self.table[number % len(self.table)]
        class Tags(hws.Filter):
            def process(self, port, number):
                self.send((self.instances, self.instance, number))
            def rescale(self, states):
                pass
        topology = hws.Topology("rescaled")
        topology.stream(topology.filter("ticks", Ticks), topology.filter("tags", Tags, instances=2), route=ByTable)
        topology.write("tags", "out.txt")
        """,
    )
    out = job.folder / "out.txt"
    process = job.start("job.py", "--run-dir=run")
    wait_for(out.exists)
    job.run("ctl", "run", "rescale", "tags", 3)
    wait_for(lambda: out.read_text().count("\n3\t") > 10)
    job.run("ctl", "run", "stop")
    assert wait(process).returncode == 0
    rows = [tuple(map(int, line.split())) for line in job.lines("out.txt")]
    assert all(number % instances == instance for instances, instance, number in rows)
