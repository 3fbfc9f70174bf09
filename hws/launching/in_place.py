"""Runs a job in the caller's own process, alone or as one of a launcher's ranks, and leaves that process as it was."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from hws.channels.link import Link
from hws.channels.mpi.launcher import open_link
from hws.launching import shipping
from hws.launching.displays import open_display
from hws.launching.ending import Ending
from hws.launching.options import Options
from hws.launching.rank import run_rank
from hws.scheduler.control import signals
from hws.scheduler.job import DONE
from hws.scheduler.plan.cores import pools_restored
from hws.support import references, returns, user_code
from hws.topology.load import load_graph

#: How long the ranks of a failed job wait for one that is deep in a call, before they end the whole program.
_FAILURE_SECONDS = 3.0


def run_here(job: Any, options: Options, stops: signals.StopRequests, *, joins_launcher: bool) -> Ending:
    """`job` is None if the options' file has it."""
    with ExitStack() as restoring:
        restoring.enter_context(signals.on_stop_signals(stops.note if options.checkpoints else stops.interrupt))
        restoring.enter_context(pools_restored())
        restoring.enter_context(_imports_restored())
        restoring.callback(returns.take)
        # The job closes its own link, or leaves it in the middle of anything.
        link, afterwards = (open_link(), open_link()) if joins_launcher else (Link(), Link())
        originals = {}
        if job is not None and options.checkpoints:
            # A checkpoint saves the globals of the job's code, and those of a copy are only the ones that it uses.
            packed = shipping.pack(job, with_digests=True)
            job, originals = restoring.enter_context(shipping.unpacked(packed.parcel))[0], packed.originals
        outcome, directory = run_rank(link, options, stops, open_display, partial(load_graph, defined=job))
        returned = returns.take() if outcome.status == DONE else []
        is_pickled = link.size > 1 or bool(originals)
        own = outcome.status, outcome.message, outcome.counters, pickle.dumps(returned, 5) if is_pickled else b""
        try:
            everyone = afterwards.allgather(own, _FAILURE_SECONDS if outcome.must_abort else None)
        except TimeoutError:
            if outcome.message:
                sys.stderr.write(f"hws: {outcome.message}\n")
            link.abort(outcome.status, elected=outcome.message is not None)
            raise
        afterwards.close()
        status, message = next(((status, message) for status, message, *_ in everyone if message), own[:2])
        if is_pickled:
            returned = [value for *_, data in everyone for value in shipping.load_result(io.BytesIO(data), originals)]
    cause = outcome.error.__cause__ if outcome.error else None
    return Ending(status, directory, message, cause, everyone[0][2], returned)


@contextmanager
def _imports_restored() -> Iterator[None]:
    """The next job loads the user's files anew, as they are by then, and with their globals as they begin."""
    path, folder, loaded = sys.path.copy(), references.current_folder(), set(sys.modules)
    try:
        yield
    finally:
        references.look_in(folder)
        sys.path[:] = path
        for name in sys.modules.keys() - loaded:
            if user_code.is_users_module(sys.modules[name]) and name.partition(".")[0] not in loaded:
                del sys.modules[name]
