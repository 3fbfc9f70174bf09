"""The program of a rank that `hws.run` has started."""

from __future__ import annotations

import gc
import io
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hws.channels.mpi.launcher import open_link
from hws.errors import TopologyError
from hws.launching import folder as messages
from hws.launching.ending import Ending
from hws.launching.parcels import Parcel, states_of_generators, unpacked
from hws.launching.rank import run_rank
from hws.launching.standard_input import StandardInput
from hws.scheduler.control import signals
from hws.scheduler.coordination.failure import Failure
from hws.scheduler.job import DONE, FAILED, REFUSED
from hws.support import returns, secrets
from hws.topology.blame import blame
from hws.topology.launch import Launch, Steps, while_loading
from hws.topology.load import load_graph
from hws.topology.model import Graph


def main(folder: Path, has_checkpoint: bool) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # It is a pipe, but somebody is watching.
        sys.stdout.reconfigure(line_buffering=True)
    stops = signals.StopRequests()
    try:
        with signals.on_stop_signals(stops.note if has_checkpoint else stops.interrupt), ExitStack() as modules:
            return _run(folder, stops, modules)
    except Failure:  # The caller has ended it before its job began.
        return FAILED
    except TopologyError as error:
        if str(error):
            messages.post(folder, messages.ENDING, Ending(REFUSED, folder, str(error)))
        return REFUSED
    finally:
        gc.freeze()  # Or the interpreter would search all of numba for garbage on its way out.


def _run(folder: Path, stops: signals.StopRequests, modules: ExitStack) -> int:
    link = open_link()
    order = link.broadcast(messages.take(folder, messages.ORDER) if link.rank == 0 else None)
    sys.argv = order.arguments
    secrets.adopt(order.secrets)
    load = partial(_load_parcel, order.parcel, modules, StandardInput(folder, link.rank))
    outcome, directory = run_rank(link, order.options, stops, lambda: _ProgressPoster(folder), load)
    if outcome.status == DONE and link.rank == 0:
        messages.post(folder, messages.GENERATORS, states_of_generators())
    if outcome.status == DONE and (returned := returns.take()):
        try:
            messages.post(folder, messages.returned_by(link.rank), returned)
        except Exception as error:
            messages.post(folder, messages.UNSENT, Ending.of_unsent_results(error, directory))
    if outcome.message or outcome.counters:
        messages.post(folder, messages.ENDING, Ending.of(outcome, directory).portable())
    if outcome.must_abort:
        link.abort(outcome.status, elected=outcome.message is not None)
    # The caller has the status from the folder. Launchers make a noise about any other than 0.
    return 0


def _load_parcel(
    parcel: Parcel, modules: ExitStack, standard_input: StandardInput, launch: Launch, steps: Steps
) -> Graph:
    def unpack() -> Any:
        with blame(launch.file), while_loading(launch):
            return modules.enter_context(unpacked(parcel))

    graph = load_graph(launch, steps, steps.agree(unpack))
    standard_input.connect_if_read_by(graph)
    return graph


class _ProgressPoster:
    """The caller shows the progress, since it has the terminal or the notebook."""

    is_live = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def update(self, counters: dict[str, Any]) -> None:
        with suppress(OSError):
            messages.post(self.folder, messages.PROGRESS, counters)

    def log(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line.removesuffix("\n") + "\n")

    def close(self) -> None:
        pass
