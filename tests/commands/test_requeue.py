"""`--requeue`, with an scontrol that only notes its calls."""

import os

import pytest

WORKFLOW = """
import os, signal, time
from hws.workflow import Program, Workflow

os.environ["RANK_PID"] = str(os.getpid())
counter, began = (n for n in range(9)), time.time()

def step(n):
    with open("calls", "a") as log:
        log.write(f"{n}\\n")
    if n % 2:
        os.kill(os.getpid(), signal.SIGUSR1)
    time.sleep(0.1)
    return {"n": n}

script = 'echo $0 >>"$1"ls; [ $(($0 % 2)) = 0 ] || kill -USR1 $RANK_PID; sleep 0.1'
workflow = Workflow("w", params={"kind": ""})
programs = {
    "program": Program(["sh", "-c", script, "{n}", os.getcwd() + "/cal"]),
    "incomparable": lambda row: counter and step(row["n"]),
    "new_each_run": lambda row: began and step(row["n"]),
}
workflow.sweep("s", n=range(7)).map(programs[workflow.params["kind"]]).save("out.jsonl")
"""
TOPOLOGY = """
import os, signal
import hws

class Source(hws.Filter):
    resume = "attributes"
    done = 0
    def generate(self):
        if os.environ["WORK"] == "computes":
            self.done += 1
        if os.environ["WORK"] == "sends":
            yield 1
        os.kill(os.getpid(), signal.SIGUSR1)
        yield hws.Wait(60)

topology = hws.Topology("t")
topology.filter("source", Source)
topology.write("source", "out.jsonl")
"""


@pytest.fixture
def attempt(job):
    job.write("bin/scontrol", f'#!/bin/sh\necho "$@" >{job.folder}/asked').chmod(0o755)
    job.write("w.py", WORKFLOW), job.write("t.py", TOPOLOGY)

    def attempt(file, restarts, *, slurm_job="7", status=75, env=None, **params):
        """Returns whether the job was requeued."""
        (job.folder / "asked").unlink(missing_ok=True)
        slurm = {"SLURM_JOB_ID": slurm_job, "SLURM_RESTART_COUNT": str(restarts), "SCRATCH": f"/tmp/{restarts}"}
        env = {**slurm, "PATH": f"{job.folder}/bin:{os.environ['PATH']}", "HWS_WATCH": "0", **(env or {})}
        done = job.run(file, "--checkpoint=kept", "--requeue", env=env, status=status, **params)
        is_requeued = (job.folder / "asked").exists()
        assert ("no progress" in done.stderr) == (status == 75 and not is_requeued)
        return is_requeued

    return attempt


@pytest.mark.parametrize("kind", ["program", "incomparable"])
def test_what_cannot_be_reused_stays_done_within_its_submission(job, attempt, kind):
    for restarts in range(3):
        assert attempt("w.py", restarts, kind=kind)
    attempt("w.py", 3, status=0, kind=kind)
    assert job.lines("calls") == list("0123456")
    assert len(job.lines("out.jsonl")) == 7
    attempt("w.py", 3, slurm_job="7" if kind == "program" else "8", kind=kind)
    assert job.lines("calls")[7:] == list("01")


def test_a_workflow_that_does_the_same_again_is_not_requeued(attempt):
    assert [attempt("w.py", restarts, kind="new_each_run") for restarts in range(2)] == [True, False]


def test_a_topology_is_requeued_only_after_progress(attempt):
    works = ["computes", "waits", "computes", "sends"]
    assert [attempt("t.py", at, env={"WORK": work}) for at, work in enumerate(works)] == [True, False, True, True]
