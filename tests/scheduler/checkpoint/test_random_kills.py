"""SIGKILL at random moments, for jobs with every kind of filter, reader and writer. Each resumes on 1 to 3 ranks."""

import os
import random
import shutil
import time
from collections import Counter
from contextlib import suppress

import killed_jobs
import psutil
import pytest
from launching import ranks_of, wait, wait_for

KILLS = int(os.environ.get("HWS_TEST_KILLS", 1))
JOBS = [killed_jobs.Tables, killed_jobs.Sequences, killed_jobs.Campaign, killed_jobs.Grids]


@pytest.mark.timeout(300 + 20 * KILLS)
@pytest.mark.parametrize("kind", JOBS)
def test_the_outputs_are_those_of_an_unbroken_run(job, kind):
    (job.folder / "in").mkdir()
    case, rng, counts = kind(job.folder / "in"), random.Random(f"{kind.__name__} {KILLS}"), Counter()
    job.write("job.py", killed_jobs.PRELUDE + case.source)
    saved, out = job.folder / "saved", job.folder / "out"
    words = ("job.py", "--checkpoint=saved", "--checkpoint-every=0.05", "--run-dir=run", *case.words)
    status = None
    while counts["kills"] < KILLS or status:
        shutil.rmtree(job.folder / "run", ignore_errors=True)
        ranks, earlier_claim = rng.randint(1, 3), claim(saved)
        process = job.start(*words, ranks=ranks)
        is_killed = counts["kills"] < KILLS and kill_at_random(process, ranks, rng, saved, earlier_claim)
        done = wait(process)
        status = done.returncode
        assert status == 0 or is_killed, done.stderr
        if status:
            counts["kills"] += 1
            counts["kills with a checkpoint"] += (saved / "checkpoint.json").exists()
        else:
            case.check(out)
            assert not list(saved.iterdir())
            wait_for(lambda: not list(out.rglob(".*.tmp")), 10)
            shutil.rmtree(out)
            counts["jobs checked"] += 1
    print(kind.__name__, dict(counts))


def claim(saved):
    with suppress(FileNotFoundError):
        return (saved / "claim.hws").read_text()


def kill_at_random(launcher, ranks, rng, saved, earlier_claim):
    """One rank, or as Slurm does, every process of the job. False if the job has ended before."""
    wait_for(lambda: launcher.poll() is not None or len(ranks_of(launcher)) == ranks)
    if rng.random() < 0.9:  # Most kills are to come after start-up.
        wait_for(lambda: launcher.poll() is not None or claim(saved) not in (None, earlier_claim))
    time.sleep(rng.uniform(0, 0.9))
    if launcher.poll() is not None:
        return False
    everyone = psutil.Process(launcher.pid).children(recursive=True)
    victims = everyone if rng.random() < 0.3 else ranks_of(launcher)[rng.randrange(ranks) :][:1]
    for victim in victims:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    psutil.wait_procs(everyone, 30)  # Or a rank that outlives its launcher would meet the next run.
    return bool(victims)
