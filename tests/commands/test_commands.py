"""check, slurm and doctor, and what a run leaves and says."""

import pstats

import pytest
from launching import EXAMPLES, wait, wait_for

import hws

WORDCOUNT = EXAMPLES / "wordcount/by_record.toml"
NO_MPI = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}


def test_check_reports_every_fault_with_its_line(job):
    job.write("filters.py", (EXAMPLES / "wordcount/filters.py").read_text())
    job.write(
        "job.toml",
        """\
        [filters.split]
        use = "filters.py:Split"
        instnces = 2

        [filters.add]
        use = "filters.py:Split"
        instances = 4

        [filters.other]
        use = "filters.py:Ad"

        [[streams]]
        read = { path = "missing.txt" }
        to = "split"

        [[streams]]
        from = "split"
        to = "add"

        [[streams]]
        from = "add"
        encoders = [
            "combin",
        ]
        write = { path = "out.txt", colour = "red" }
        """,
    )
    head, *faults = job.run("check", "job.toml", status=2).stderr.splitlines()
    assert head == "hws: 6 faults:"
    assert {tuple(fault.split(": ")[:2]) for fault in faults} == {
        ("job.toml:3", "filters.split.instnces"),
        ("job.toml:10", "filters.other.use"),
        ("job.toml:13", "streams[0].read"),
        ("job.toml:16", "streams[1]"),
        ("job.toml:22", "streams[2].encoders[0]"),
        ("job.toml:25", "streams[2].write.colour"),
    }


def test_check_shows_ranks_and_transports_without_mpi_and_writes_nothing(job):
    shown = job.run("check", WORDCOUNT, "--ranks=24", "--nodes=2", env=NO_MPI).stdout
    assert "split: instances 0-23 on ranks 0-23" in shown and "split.out -> add.in: by mpi, queue, shm" in shown
    assert "split.out -> add.in: by queue\n" in job.run("check", WORDCOUNT).stdout
    assert not list(job.folder.iterdir())


def test_an_output_cannot_be_in_a_watched_folder(job):
    job.write("job.toml", 'streams = [{ read = { use = "watch", path = "inbox" }, write = "inbox/sub/out.txt" }]')
    assert "would be read back by streams[0].read" in job.run("check", "job.toml", status=2).stderr


def test_a_batch_script_passes_values_as_they_are(job):
    output = 'it\'s $(touch hacked) "a"\n`name`; *.tsv'
    script = job.write("job.sh", "")
    script.write_text(job.run("slurm", WORDCOUNT, "--nodes=2", "--time=1-12", "--partition=a b", output=output).stdout)
    assert '#SBATCH --partition="a b"\n' in script.read_text() and "--signal=B:USR1@120\n" in script.read_text()
    assert wait(job.start_words(["bash", "job.sh"], {"SLURM_NTASKS": "2"})).returncode == 0
    assert {path.name for path in job.folder.iterdir()} == {"job.sh", ".hws", output}


@pytest.mark.parametrize("option", ["--time=soon", "--account=a\n#SBATCH --exclusive", "--warning=3600"])
def test_a_wrong_batch_option_is_refused(job, option):
    assert option.partition("=")[0] in job.run("slurm", WORDCOUNT, "--nodes=1", option, status=2).stderr


def test_doctor(job):
    assert "matches it: two ranks were joined" in job.run("doctor").stdout
    launched = job.run("doctor", ranks=3).stdout
    assert launched.count("the MPI library is") == 1 and "3 ranks are joined" in launched and "/dev/shm" in launched
    assert "install hws[mpich]" in job.run("doctor", env=NO_MPI, status=1).stdout


def test_run_may_be_spelt_out_and_a_wrong_command_gets_a_hint(job):
    job.run("run", job.write("t.toml", 'streams = [{ read = { use = "lines", path = "t.toml" }, write = "a.txt" }]'))
    assert job.lines("a.txt")[0].startswith("streams")
    assert 'did you mean "check"?' in job.run("chek", "t.toml", status=2).stderr


def test_the_version(job):
    assert job.run("--version").stdout == f"hws {hws.__version__}\n"


SLOW = """
import time, hws
class Slow(hws.Filter):
    def process_batch(self, port, batch):
        self.ponder()
    def ponder(self):
        time.sleep(DELAY)
topology = hws.Topology("slow")
topology.read("in.txt", topology.filter("slow", Slow, instances="all"))
"""


def test_progress_is_counted_and_profiles_are_left(job):
    job.write("in.txt", ("x" * 99 + "\n") * 300_000)
    job.write("job.py", SLOW.replace("DELAY", "0.12"))
    process, seen = job.start("job.py", "--profile", "--run-dir=.hws/runs/one", ranks=2), set()
    wait_for((job.folder / ".hws/runs/one/counters.json").exists)
    wait_for(lambda: seen.add(job.counters()["input_done"]) or process.poll() is not None)
    assert wait(process).stdout == "" and job.counters()["input_done"] == 1 and any(0 < done < 0.9 for done in seen)
    calls = {
        name: it[0] for (_, _, name), it in pstats.Stats(f"{job.folder}/.hws/runs/one/profiles/slow.prof").stats.items()
    }
    assert calls["ponder"] == calls["process_batch"] >= 29
    assert sum(it["records_in"] for it in job.counters()["filters"]["slow"]) == 300_000


def test_a_job_that_stands_still_says_who_waits_for_whom(job):
    job.write(
        "job.py",
        """
        import time, hws
        class Flood(hws.Filter):
            def generate(self):
                yield from ["x" * 100_000] * 200
        class Stuck(hws.Filter):
            def process(self, port, record):
                time.sleep(3)
                self.halt()
        topology = hws.Topology("stuck")
        topology.stream(topology.filter("flood", Flood), topology.filter("stuck", Stuck))
        """,
    )
    said = job.run("job.py", "--limit=patience_seconds=0.5", ranks=2).stderr
    assert 'filter "flood", instance 0 waits for instance 0 (rank 1) of "stuck"' in said
    assert 'filter "stuck", instance 0 is inside a call' in said and "job.py:8: time.sleep(3)" in said
