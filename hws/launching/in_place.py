"""Runs a job in the caller's own process, alone or as one of a launcher's ranks, and leaves that process as it was."""

from __future__ import annotations

import io
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

from hws.channels.link import Link
from hws.channels.mpi.launcher import open_link
from hws.launching.ending import Ending
from hws.launching.rank import Options, process_restored, run_rank
from hws.objects import generators, user_code
from hws.objects.copying import own_copy
from hws.report.progress import open_display
from hws.scheduler.control import signals
from hws.scheduler.coordination.failure import Failure
from hws.scheduler.job import DONE, FAILED, REFUSED, STOPPED
from hws.scheduler.scopes import variables
from hws.shipping import parcels
from hws.shipping.packer import Definitions, unnamed_classes
from hws.support import exit_cleanup
from hws.topology.launch import Launch, Steps
from hws.topology.load import load_graph
from hws.topology.model import Graph, Use

#: How long the ranks of a failed job wait for one that is deep in a call, before they end the whole program.
_FAILURE_SECONDS = 3.0


def run_here(job: Any, options: Options, stops: signals.StopRequests, *, joins_launcher: bool) -> Ending:
    """`job` is None if the options' file has it. It may have been packed already."""
    try:
        with ExitStack() as undo:
            undo.enter_context(signals.on_stop_signals(stops.note if options.checkpoints else stops.interrupt))
            undo.enter_context(process_restored())
            # MPI still needs some of the files.
            undo.callback(exit_cleanup.end_job if joins_launcher else exit_cleanup.finish)
            # The job closes its own link, or leaves it in the middle of anything.
            link, afterwards = (open_link(), open_link()) if joins_launcher else (Link(), Link())
            job, originals = _prepare(job, options, link.size, undo)
            ending = Ending.of(*run_rank(link, options, stops, open_display, partial(_load, job, undo)))
            if link.size > 1 or originals:
                ending = _share(ending, afterwards, originals)
            if ending.status not in (DONE, STOPPED):
                link.abandon(afterwards)
            afterwards.close()
            return ending
    except Failure as interruption:  # It came before the job, or after it.
        return Ending(FAILED, options.choose_run_dir(), str(interruption))


def _prepare(job: Any, options: Options, ranks: int, undo: ExitStack) -> tuple[Any, Definitions]:
    """The job to run, and if that is a copy, the caller's definitions by the addresses of theirs.

    A checkpoint saves the globals of the job's code, and instances that share a rank each get their own. Both need
    a copy, which has only the globals that the job uses.
    """
    if isinstance(job, parcels.Packed):
        packed = job
    elif job is not None and (options.checkpoints or _may_share_rank(job, ranks)):
        packed = parcels.pack(job, has_checkpoint=options.checkpoints is not None)
    else:
        undo.enter_context(parcels.named(unnamed_classes(job)))
        return job, {}
    copy, its_generators = undo.enter_context(parcels.unpacked(packed.parcel))
    undo.callback(lambda: generators.set_states(packed.generators, generators.get_states(its_generators)))
    return copy, packed.originals


def _may_share_rank(job: Any, ranks: int) -> bool:
    """Whether a filter may have more instances than there are ranks. A param may say how many."""
    tables = job["filters"].values() if isinstance(job, dict) else ()
    counts = (table.get("instances", 1) for table in tables)
    return any(count > ranks if isinstance(count, int) else "${" in str(count) for count in counts)


def _load(job: Any, undo: ExitStack, launch: Launch, steps: Steps) -> Graph:
    graph = load_graph(launch, steps, job)
    holders = {variables.name_of(cls): cls for cls in _users_classes(graph)}
    if launch.checkpoint and not graph.workflow:  # A resume in this process must find the globals as they began.
        holders |= variables.holders_in(user_code.loaded_modules())
    # The job gets copies of the values, but random generators go on from where it leaves them.
    copies = own_copy(variables.read(holders), is_only_user=True, keeps=generators.kinds())
    undo.callback(variables.replace, holders, variables.replace(holders, copies))
    return graph


def _users_classes(graph: Graph) -> set[type]:
    """Those of the filters and the parts, with their bases."""
    values = [value for spec in (*graph.filters.values(), *graph.streams) for value in vars(spec).values()]
    items = (item for value in values for item in (value if isinstance(value, tuple) else [value]))
    classes = {base for item in items if isinstance(item, Use) for base in item.cls.__mro__}
    return {cls for cls in classes if not user_code.is_library_module(cls.__module__)}


def _share(own: Ending, link: Link, originals: Definitions) -> Ending:
    """Collective. Every rank gets the same ending."""
    own.write(file := io.BytesIO())
    try:
        everyone = link.allgather(file.getvalue(), _FAILURE_SECONDS if own.status in (FAILED, REFUSED) else None)
    except TimeoutError:
        if own.message:
            sys.stderr.write(f"hws: {own.message}\n")
        link.abort(own.status, elected=own.message is not None)
        raise
    return Ending.of_all(map(io.BytesIO, everyone), originals)
