"""`--requeue`: has Slurm run the job again after a warning of its time limit, as long as it gets further each time."""

import os
import subprocess
import sys
from pathlib import Path

from hws.launching.options import Options
from hws.scheduler.control.signals import StopRequests
from hws.scheduler.job import STOPPED
from hws.topology.launch import Launch


def requeue_if_warned(options: Options, status: int, stops: StopRequests) -> None:
    """Slurm then ends this run. If it will not, scontrol says why, and the checkpoint waits to be submitted again."""
    if not (options.checkpoints and options.requeue and status == STOPPED and stops.received[:1] == ["SIGUSR1"]):
        return
    has_advanced = _note_stop(options, options.checkpoints.folder)
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return
    if not has_advanced:
        sys.stderr.write("hws: the job is not requeued, as it made no progress in this run; give it more time\n")
        return
    if os.environ.get("SLURM_ARRAY_JOB_ID") == job and "SLURM_ARRAY_TASK_ID" in os.environ:
        job += f"_{os.environ['SLURM_ARRAY_TASK_ID']}"  # One task has the array's own id, which means them all.
    try:
        subprocess.run(["scontrol", "requeue", job], stdin=subprocess.DEVNULL, check=False)
    except OSError as error:  # As in a container.
        sys.stderr.write(f"hws: cannot requeue the job (scontrol: {error.strerror}); submit it again\n")


def _note_stop(options: Options, folder: Path) -> bool:
    """Returns whether the run has made progress. A workflow has no manifest, and keeps a record of its own."""
    from hws.scheduler.checkpoint.checkpointer import open_store

    if manifest := open_store(folder)[1]:
        return manifest.get("has_advanced", True)
    from hws.workflow.reuse import submission

    return submission.note_warning(Launch(options.file, options.params, checkpoint=folder))
