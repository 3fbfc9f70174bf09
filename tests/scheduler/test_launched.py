"""The promises that only real processes can show."""

import os
import signal
import subprocess
import sys
import time

import pytest
from launching import command, is_mpich, wait, wait_for

HEAD = "import os, sys, time\nimport numpy as np\nimport hws\ntopology = hws.Topology('job')\n"


def write_pair(job, classes, near=1, far=1, **stream):
    """Near sends to Far, which writes out.txt."""
    job.write("job.py", classes)
    wiring = f"""
topology.filter("near", Near, instances={near!r})
topology.filter("far", Far, instances={far!r})
topology.stream("near", "far", **{stream!r})
topology.write("far", "out.txt")
"""
    job.write("job.py", HEAD + (job.folder / "job.py").read_text() + wiring)


ARRAYS = """
class Near(hws.Filter):
    def generate(self):
        array = np.empty(100_000)
        for number in range(60):
            array[:] = number
            yield array

class Far(hws.Filter):
    def start(self):
        self.kept = []
    def process(self, port, record):
        self.kept.append(record[10:])
    def finish(self):
        self.send(sum(int(array.sum()) // len(array) for array in self.kept))
"""


def transports(job):
    return job.counters()["streams"]["near.out -> far.in"]["transports"]


@pytest.mark.parametrize(
    ("ranks", "transport", "used"), [(None, "shm", "queue"), (2, "auto", "shm"), (2, "mpi", "mpi"), (2, "tcp", "tcp")]
)
def test_counters_show_the_transport(job, ranks, transport, used):
    write_pair(job, ARRAYS, transport=transport)
    job.run("job.py", ranks=ranks)
    assert job.lines("out.txt") == ["1770"] and transports(job) == {used: 60}


@pytest.mark.skipif(not is_mpich(), reason="only MPICH can pretend to have several nodes")
def test_auto_picks_for_each_pair_of_ranks(job):
    write_pair(job, ARRAYS, far="all", route="broadcast")
    job.run("job.py", ranks=4, env={"MPIR_CVAR_NUM_CLIQUES": "2"})
    assert job.lines("out.txt") == ["1770"] * 4 and transports(job) == {"queue": 60, "shm": 60, "mpi": 120}


def test_a_consumer_that_keeps_the_whole_window_still_gets_the_rest(job):
    write_pair(job, ARRAYS)
    job.run("job.py", "--limit=shm_bytes=4000000", ranks=2)
    assert job.lines("out.txt") == ["1770"]
    assert job.counters()["streams"]["near.out -> far.in"]["inline_frames"] == 56


@pytest.mark.parametrize("ranks", [None, 2])
def test_arrays_that_a_consumer_keeps_are_never_written_over(job, ranks):
    write_pair(job, ARRAYS.replace("range(60)", "range(200)"), transport="mpi")
    job.run("job.py", ranks=ranks)
    assert job.lines("out.txt") == [str(sum(range(200)))]


def test_slots_are_used_again(job):
    write_pair(job, ARRAYS.replace("record[10:]", "record[10:].copy()"))
    job.run("job.py", "--limit=shm_bytes=8000000", ranks=2)
    assert job.lines("out.txt") == ["1770"]
    assert job.counters()["streams"]["near.out -> far.in"]["inline_frames"] == 0


def test_a_record_over_2_gib_arrives(job):
    classes = """
    class Near(hws.Filter):
        def generate(self):
            array = np.zeros(2**31 + 12345, np.uint8)
            array[:: 2**20], array[-1] = 1, 7
            yield "big", array
    class Far(hws.Filter):
        def process(self, port, record):
            self.send((record[0], len(record[1]), int(record[1][:: 2**20].sum()), int(record[1][-1])))
    """
    write_pair(job, classes)
    job.run("job.py", ranks=2)
    assert job.lines("out.txt") == [f"big\t{2**31 + 12345}\t2049\t7"]


@pytest.mark.parametrize(("ranks", "transport"), [(None, "auto"), (2, "shm"), (2, "mpi")])
def test_memory_stays_flat_under_a_slow_sink(job, ranks, transport):
    classes = """
    class Near(hws.Filter):
        def start(self):
            for number in range(int(os.environ["MEGABYTES"])):
                self.send(np.full(2**16, number))
                for _ in range(500):
                    self.send(("x" * 1000 + str(number), number))
    class Far(hws.Filter):
        def process(self, port, record):
            if not isinstance(record, tuple):
                time.sleep(0.002)
    """
    write_pair(job, classes, transport=transport)
    peaks = []
    for megabytes in (40, 400):
        job.run("job.py", ranks=ranks, env={"MEGABYTES": str(megabytes)})
        peaks.append(max(rank["peak_memory_bytes"] for rank in job.counters()["ranks"]))
    assert peaks[1] - peaks[0] < 20 << 20


def test_an_idle_rank_sleeps(job):
    classes = """
    class Near(hws.Filter):
        def generate(self):
            yield 0
            time.sleep(2)
    class Far(hws.Filter):
        def start(self):
            self.since = time.process_time(), time.monotonic()
        def process(self, port, record):
            pass
        def finish(self):
            self.send((time.process_time() - self.since[0]) / (time.monotonic() - self.since[1]))
    """
    write_pair(job, classes)
    job.run("job.py", ranks=2)
    assert float(job.lines("out.txt")[0]) < 0.15


def test_demand_feeds_others_while_the_producers_rank_is_busy(job):
    classes = """
    class Near(hws.Filter):
        def generate(self):
            yield from range(50)
    class Far(hws.Filter):
        def process(self, port, record):
            if self.instance == 1:
                time.sleep(0.01)
                open("done", "a").write("x")
            else:
                while not os.path.exists("done") or os.path.getsize("done") < 49:
                    time.sleep(0.01)
            self.send(self.instance)
    """
    write_pair(job, classes, far="all", route="demand")
    job.run("job.py", ranks=2, timeout=60)
    assert sorted(job.lines("out.txt")) == ["0"] + ["1"] * 49


@pytest.mark.parametrize("ranks", [None, 2, 5])
def test_thread_pools_keep_to_the_ranks_share(job, ranks):
    classes = """
    class Near(hws.Filter):
        def generate(self):
            import pyarrow, threadpoolctl
            yield max(pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
    class Far(hws.Filter):
        def process(self, port, record):
            self.send(record)
    """
    write_pair(job, classes)
    job.run("job.py", ranks=ranks, env={"OMP_NUM_THREADS": "500", "OPENBLAS_NUM_THREADS": "500"})
    assert 1 <= int(job.lines("out.txt")[0]) <= max(1, len(os.sched_getaffinity(0)) // (ranks or 1))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_thread_pools_follow_the_binding_and_an_instance_can_borrow_cores(job):
    job.write(
        "job.py",
        """
        import os, hws
        class Threads(hws.Filter):
            def generate(self):
                import numpy, threadpoolctl
                yield max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        topology = hws.Topology("threads", {"cores": 1})
        topology.write(topology.filter("threads", Threads, cores="${cores}"), "out.txt")
        """,
    )
    two = sorted(os.sched_getaffinity(0))[:2]
    unset = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "")
    for cores in (1, 2):
        bound = [["-n", "1", "taskset", "-c", str(core), *command("job.py", cores=cores)] for core in two]
        assert wait(job.start_words(["mpiexec", *bound[0], ":", *bound[1]], unset)).returncode == 0
        assert job.lines("out.txt") == [str(cores)]


FAILING = """
class Near(hws.Filter):
    def generate(self):
        yield from range(10**9)
class Far(hws.Filter):
    def process(self, port, record):
        self.send(record)
        if record > 1000:
            {}
"""


@pytest.mark.parametrize(
    ("ranks", "fault", "message"),
    [
        (None, "1 / 0", "ZeroDivisionError"),
        (5, "1 / 0", "ZeroDivisionError"),
        (3, "sys.exit(0)", "SystemExit: 0"),
        (3, "1 / 0 if self.instance == 2 else time.sleep(1000)", "instance 2"),
    ],
)
def test_a_failure_ends_every_rank_with_one_message(job, ranks, fault, message):
    write_pair(job, FAILING.format(fault), far="all", route="broadcast")
    job.write("out.txt", "earlier\n")
    errors = job.run("job.py", ranks=ranks, status=1, timeout=60).stderr
    assert errors.count("hws: ") == 1 and 'filter "far", instance' in errors
    assert message in errors and "job.py:13" in errors and "scheduler" not in errors
    assert job.lines("out.txt") == ["earlier"]
    wait_for(lambda: {path.name for path in job.folder.iterdir()} == {"job.py", "out.txt", ".hws"}, 5)


def test_a_rank_that_dies_ends_the_job_and_leaves_nothing(job):
    write_pair(job, FAILING.format("os.kill(os.getpid(), 9)"), far="all", route="broadcast")
    assert wait(job.start("job.py", ranks=3), 60).returncode
    wait_for(lambda: {path.name for path in job.folder.iterdir()} == {"job.py", ".hws"}, 5)


def test_an_interrupt_is_one_message(job):
    write_pair(job, FAILING.format("open('running', 'w').close(); time.sleep(1000)"))
    process = job.start("job.py")
    wait_for((job.folder / "running").exists)
    process.send_signal(signal.SIGUSR2)
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    done = wait(process, 30)
    assert done.returncode == 1 and "hws: interrupted by SIGINT" in done.stderr
    assert 'job.py", line 13 in process' in done.stderr
    assert not (job.folder / "out.txt").exists()


@pytest.mark.parametrize("variables", [{"OMPI_COMM_WORLD_SIZE": "2"}, {"SLURM_STEP_NUM_TASKS": "4"}])
def test_a_launcher_of_another_library_is_refused(job, variables):
    write_pair(job, ARRAYS)
    assert "does not match the MPI library" in job.run("job.py", env=variables, status=2).stderr
    assert not (job.folder / "out.txt").exists()


@pytest.mark.skipif(not is_mpich(), reason="Open MPI speaks PMIx")
def test_mpich_is_refused_under_a_pmix_launcher(job):
    launched = {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_RANK": "0", "PMIX_NAMESPACE": "job"}
    assert "does not match the MPI library" in job.run("any.toml", env=launched, status=2).stderr


def test_one_process_needs_no_mpi_library(job):
    write_pair(job, ARRAYS)
    missing = {"MPI4PY_LIBMPI": str(job.folder / "libmpi.so"), "SLURM_NTASKS": "8"}
    job.run("job.py", env=missing)
    assert job.lines("out.txt") == ["1770"]
    assert "MPI cannot be loaded" in job.run("job.py", env={**missing, "PMI_SIZE": "2"}, status=2).stderr


def test_importing_hws_loads_nothing_heavy():
    code = "import sys, hws; print(*{'mpi4py', 'numba', 'h5py', 'pyarrow', 'duckdb', 'numpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60, check=True).stdout == b"\n"


def test_classes_of_a_users_file_cross_ranks_whatever_it_is_called(job):
    job.write("shapes.py", "class Point:\n    x = 7\n")
    job.write(
        "select.py",
        """
        import hws, shapes
        class Local:
            x = 8
        class Near(hws.Filter):
            def generate(self):
                yield from (shapes.Point(), Local())
        class Far(hws.Filter):
            def process(self, port, record):
                self.log.info("got one")
                self.send((record.x, isinstance(record, (shapes.Point, Local))))
        """,
    )
    filters = 'filters.near.use = "select.py:Near"\nfilters.far.use = "select.py:Far"\n'
    job.write("job.toml", filters + 'streams = [{from = "near", to = "far"}, {from = "far", write = "out.txt"}]')
    inner = type(job)(job.folder / "elsewhere")
    inner.folder.mkdir()
    assert inner.run("../job.toml", "--run-dir", "run", ranks=2).stderr.count("far[0]: got one\n") == 2
    assert inner.lines("out.txt") == ["7\tTrue", "8\tTrue"]
    assert [path.name for path in (inner.folder / "run/logs").iterdir()] == ["rank-1.log"]
