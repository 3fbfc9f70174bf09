"""The program of a rank that `hws.run` has started."""

from __future__ import annotations

import gc
import io
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.channels.mpi.launcher import open_link
from hws.errors import TopologyError
from hws.launching import folder as messages
from hws.launching.ending import Ending
from hws.launching.rank import run_rank
from hws.scheduler.control import signals
from hws.scheduler.job import DONE, FAILED, REFUSED, Outcome
from hws.support import returns
from hws.topology.blame import blame, explain
from hws.topology.launch import Launch, Steps, while_loading
from hws.topology.load import load_graph
from hws.topology.model import Graph

if TYPE_CHECKING:
    from hws.launching.shipping import Parcel


def main(folder: Path, has_checkpoint: bool) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # It is a pipe, but somebody is watching.
        sys.stdout.reconfigure(line_buffering=True)
    stops = signals.StopRequests()
    with signals.on_stop_signals(stops.note if has_checkpoint else stops.interrupt), ExitStack() as modules:
        try:
            link = open_link()
        except TopologyError as error:
            if str(error):
                messages.post(folder, messages.ENDING, Ending(REFUSED, folder, str(error)))
            return REFUSED
        options, parcel, sys.argv = link.broadcast(messages.take(folder, messages.ORDER) if link.rank == 0 else None)
        load = partial(_load_parcel, parcel, modules) if parcel else load_graph
        outcome, directory = run_rank(link, options, stops, lambda: _ProgressPoster(folder), load)
        if outcome.status == DONE and (returned := returns.take()):
            try:
                messages.post(folder, messages.returned_by(link.rank), returned)
            except Exception as error:
                outcome = Outcome(FAILED, f"the results cannot be sent back: {explain(error, brief=True)}")
                messages.post(folder, messages.ENDING, Ending(FAILED, directory, outcome.message))
                return FAILED
        if outcome.message or outcome.counters:
            _post_ending(folder, outcome, directory)
        if outcome.must_abort:
            link.abort(outcome.status, elected=outcome.message is not None)
    gc.freeze()  # Or the interpreter would search all of numba for garbage on its way out.
    # The caller has the status from the folder. Launchers make a noise about any other than 0.
    return 0


def _load_parcel(parcel: Parcel, modules: ExitStack, launch: Launch, steps: Steps) -> Graph:
    from hws.launching.shipping import unpacked

    def unpack() -> Any:
        with blame(launch.file), while_loading(launch):
            return modules.enter_context(unpacked(parcel))[0]

    return load_graph(launch, steps, steps.agree(unpack))


def _post_ending(folder: Path, outcome: Outcome, directory: Path) -> None:
    if outcome.error and outcome.error.__cause__:
        with suppress(Exception):  # Not every exception can be pickled, and the message has what matters.
            messages.post(folder, messages.CAUSE, outcome.error.__cause__)
    if not (folder / messages.ENDING).exists():
        messages.post(
            folder, messages.ENDING, Ending(outcome.status, directory, outcome.message, None, outcome.counters)
        )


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
