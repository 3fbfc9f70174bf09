"""One rank's way through a job, whoever started it: the command, `hws.run`, or a launcher of either."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hws.channels.link import Link
from hws.launching.displays import Display
from hws.launching.options import Options
from hws.report.progress import log_over_live_line
from hws.scheduler.control.signals import StopRequests
from hws.scheduler.coordination import debugger
from hws.scheduler.job import REFUSED, Job, Outcome
from hws.scheduler.plan.cores import pools_restored
from hws.scheduler.settings import Settings
from hws.support import references, returns, user_code
from hws.topology.launch import Launch, Steps
from hws.topology.lines import add_lines
from hws.topology.load import load_graph
from hws.topology.model import Graph

#: A job makes many small objects and few cycles, and Python's default of 700 has it look for them all the time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000

Loader = Callable[[Launch, Steps], Graph]

_running: list[Options] = []


def run_rank(
    link: Link, options: Options, stops: StopRequests, open_display: Callable[[], Display], load: Loader = load_graph
) -> tuple[Outcome, Path]:
    """Collective. Gives the run directory too. The caller reports the outcome, and aborts if that asks for it."""
    stops.speaks = link.rank == 0
    display = open_display() if link.rank == 0 and not options.quiet else None
    folder, is_live = link.broadcast((options.choose_run_dir(), display and display.is_live))
    checkpoints = options.checkpoints
    launch = Launch(options.file, options.params, link.size, folder, checkpoints.folder if checkpoints else None)
    settings = Settings(options.limits, options.quiet, folder, checkpoints, options.profile)
    settings = replace(settings, cached_bytes=options.cached_bytes)
    if display:
        settings = replace(settings, on_progress=display.update, on_log=display.log)
    elif is_live:
        settings = replace(settings, on_log=log_over_live_line)
    with _in_job(options), debugger.enabled() if options.pdb else nullcontext():
        outcome = Job(link, settings, lambda: bool(stops.received)).run(lambda steps: load(launch, steps))
    if display:
        display.close()
    if outcome.message and outcome.status == REFUSED:
        outcome.message = add_lines(outcome.message, options.file)
    return outcome, folder


def is_in_job() -> bool:
    return bool(_running)


def print_summary(counters: dict[str, Any] | None, options: Options, folder: Path) -> None:
    if counters and not options.quiet:
        from hws.report.summary import summarise

        sys.stderr.write(summarise(counters, folder))


@contextmanager
def process_restored() -> Iterator[None]:
    """Undoes what a job does to a process that goes on after it."""
    with pools_restored(), _imports_restored():
        try:
            yield
        finally:
            returns.take()


@contextmanager
def _imports_restored() -> Iterator[None]:
    """The next job loads the user's files anew, as they are by then, and with their globals as they begin."""
    path, folder, before = sys.path.copy(), references.current_folder(), set(sys.modules)
    try:
        yield
    finally:
        references.look_in(folder)
        sys.path[:] = path
        new = {name: sys.modules[name] for name in sys.modules.keys() - before}
        files = {name: str(module.__file__) for name, module in new.items() if user_code.is_users_module(module)}
        # Compiled modules cannot be loaded twice, so their packages stay.
        staying = before | {name.partition(".")[0] for name, file in files.items() if not file.endswith(".py")}
        for name in files:
            if name.partition(".")[0] not in staying:
                del sys.modules[name]


@contextmanager
def _in_job(options: Options) -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    _running.append(options)
    try:
        yield
    finally:
        _running.pop()
        gc.set_threshold(*thresholds)
