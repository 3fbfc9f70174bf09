"""`hws.run`: checks its arguments, and chooses where the job runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.channels.mpi.launcher import find_launcher, has_its_ranks
from hws.errors import TopologyError, expect_type
from hws.launching import launchers
from hws.launching.ending import Run
from hws.launching.in_place import run_here
from hws.launching.launchers import requeue_if_warned
from hws.launching.rank import Options, limits_from, print_summary
from hws.messages import secrets
from hws.pools import pools
from hws.scheduler.control.signals import StopRequests
from hws.scheduler.settings import Checkpoints
from hws.topology.builder import Topology
from hws.topology.launch import file_of_caller

if TYPE_CHECKING:
    from hws.workflow import Workflow

#: In a pool, a shorter job prints no summary, since a loop may run thousands.
_SUMMARY_SECONDS = 2.0


def run(
    job: Topology | Workflow | str | os.PathLike[str],
    *,
    ranks: int | None = None,
    params: Mapping[str, Any] | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float | None = None,
    accept_changed_code: bool = False,
    requeue: bool = False,
    profile: bool = False,
    pdb: bool = False,
    memory: str | int | None = None,
    limits: Mapping[str, float] | None = None,
) -> Run:
    """Runs a topology, a workflow, or a TOML or .py file that has one. The keywords are the command's options.

    By default there is a rank for each core. One rank runs in this process. In an open pool, and under a launcher,
    the job runs on the ranks that are there. Raises `TopologyError` before any work, or `JobError` if the job fails.
    """
    pools.refuse_in_job("hws.run or collect()")
    for name, table in {"params": params, "limits": limits}.items():
        expect_type(name, table, Mapping | None, "a dict", TopologyError)
    for name, folder in {"run_dir": run_dir, "checkpoint": checkpoint}.items():
        expect_type(name, folder, str | os.PathLike | None, "a folder's path", TopologyError)
    expect_type("accept_changed_code", accept_changed_code, int | None, "True or False", TopologyError)
    secrets.note_within(dict(params or {}))
    if isinstance(job, Topology):
        job.note_run()
    file, defined = identify(job)
    options = Options(
        file=file,
        params=dict(params or {}),
        run_dir=None if run_dir is None else Path(run_dir),
        quiet=quiet,
        checkpoints=_checkpoints(checkpoint, checkpoint_every, accept_changed_code, requeue),
        requeue=requeue,
        profile=profile,
        limits=limits_from(limits or {}, memory),
        pdb=pdb,
    )
    is_workflow = not (defined is None or isinstance(defined, dict))
    with defined.overridden(options.params) if is_workflow else nullcontext():
        return _run(defined, options, ranks)


def _run(job: Any, options: Options, ranks: int | None) -> Run:
    pools.check_ranks("hws.run", ranks)
    launcher, is_launched, stops = find_launcher(), has_its_ranks(), StopRequests()
    if options.pdb and is_launched:
        raise TopologyError("hws.run: pdb=True needs a terminal and one process; start the script without a launcher")
    if options.pdb and _may_watch_process(job, options):
        raise TopologyError("hws.run: pdb=True needs this process, and a workflow with a checkpoint needs a new one")
    pool = None if options.pdb else pools.current()
    if pool:
        ending = pool.run(job, options, stops, needs_new_process=_may_watch_process(job, options))
    else:
        ranks = 1 if options.pdb else int(ranks or launchers.default_ranks())
        if is_launched or (ranks == 1 and not _may_watch_process(job, options)):
            ending = run_here(job, options, stops, joins_launcher=is_launched)
        else:
            ending = pools.run_alone(job, options, stops, ranks)
    if launcher is None or launcher.rank == 0:
        if not pool or (ending.counters and ending.counters["seconds"] >= _SUMMARY_SECONDS and not pool.quiet):
            print_summary(ending.counters, options, ending.directory)
        requeue_if_warned(options, ending.status, stops)
    return ending.as_run(stops.received)


def _may_watch_process(job: Any, options: Options) -> bool:
    """A workflow with a checkpoint has the kernel watch what its process reads, and that cannot be undone."""
    may_be_workflow = options.file.endswith(".py") if job is None else not isinstance(job, dict)
    return may_be_workflow and options.checkpoints is not None


def identify(job: Any) -> tuple[str, Any]:
    """The file that stands for the job, and its document or its workflow unless that file has it."""
    if isinstance(job, str | os.PathLike):
        return os.fspath(job), None
    if isinstance(job, Topology):
        return file_of_caller(job.document["name"]), job.document
    if hasattr(job, "compile") and hasattr(job, "plan"):
        return file_of_caller(job.name), job
    raise TopologyError(f"hws.run takes a Topology, a Workflow or the path of a file, not {type(job).__name__}")


def _checkpoints(
    folder: str | os.PathLike[str] | None, every: float | None, accept_changed_code: bool, requeue: bool
) -> Checkpoints | None:
    if every is not None and not (isinstance(every, int | float) and every > 0):
        raise TopologyError(f"hws.run: checkpoint_every must be a number of seconds above 0, not {every!r}")
    if folder is not None:
        return Checkpoints(Path(folder), every or Checkpoints.every, accept_changed_code)
    if every or requeue:
        raise TopologyError(f"hws.run: {'requeue' if requeue else 'checkpoint_every'} needs checkpoint=")
    return None
