"""A submission is the runs of one command that follow each other because a time limit, or Slurm, ended the last.

Within a submission a result holds even if hws could not see all that it depends on. A small record in the store, one
for each Slurm job and command, tells the next run whether it belongs to the submission of the last.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from hws.support.staging import write_json
from hws.topology.launch import Launch
from hws.workflow.fingerprints.values import Digester
from hws.workflow.reuse import store


@dataclass(frozen=True)
class Submission:
    #: A digest of the Slurm job, if any, and the command. The names of its segments have it.
    command: str
    #: Tells it from other submissions of the command.
    token: str = ""
    #: How often Slurm had restarted the job when the latest run began.
    restarts: int = -1
    #: True if the latest run stopped to be requeued.
    is_warned: bool = False
    #: True if the job runs the command several times, so that a restart could be at any of them.
    is_repeated: bool = False
    #: How many different results the command had stored at the latest warning.
    results: int = 0


def begin(launch: Launch) -> Submission:
    """On the first rank."""
    last, restarts = _read(launch), int(os.environ.get("SLURM_RESTART_COUNT") or 0)
    goes_on = last.is_warned if restarts == last.restarts else restarts > last.restarts and not last.is_repeated
    now = replace(last, restarts=restarts, is_warned=False)
    if not (goes_on and last.token):
        now = replace(now, token=os.urandom(6).hex(), is_repeated=restarts == last.restarts)
    _write(launch, now)
    return now


def note_warning(launch: Launch) -> bool:
    """After a run that stopped to be requeued. Returns whether more is done than at the last such stop."""
    assert launch.checkpoint
    last = _read(launch)
    results = store.count_results(launch.checkpoint, last.command)
    _write(launch, replace(last, is_warned=True, results=results))
    return results > last.results


def _read(launch: Launch) -> Submission:
    job = [os.environ.get(name) for name in ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID")]
    command = Digester().digest([job, os.getcwd(), launch.file, dict(launch.overrides)]).hex()[:16]
    with suppress(OSError, ValueError, TypeError):
        return Submission(**json.loads(_path(launch, command).read_bytes()))
    return Submission(command)


def _write(launch: Launch, submission: Submission) -> None:
    with suppress(OSError):  # Results can be reused from a folder that is read-only.
        write_json(path := _path(launch, submission.command), asdict(submission))
        store.protect(path)


def _path(launch: Launch, command: str) -> Path:
    assert launch.checkpoint
    return launch.checkpoint / "results" / f"{command}.submission"
