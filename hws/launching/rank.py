"""One rank's way through a job, from its options to its summary, whoever started it: the command, or `hws.run`."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hws.channels.link import Link
from hws.errors import TopologyError
from hws.objects import references, user_code
from hws.report.progress import Progress, log_over_live_line
from hws.scheduler.control.signals import StopRequests
from hws.scheduler.coordination import debugger
from hws.scheduler.job import REFUSED, Job, Outcome
from hws.scheduler.observe.run_dir import choose
from hws.scheduler.plan.cores import pools_restored
from hws.scheduler.plan.limits import Limits, parse_limits
from hws.scheduler.plan.memory import parse_size
from hws.scheduler.settings import Checkpoints, Settings
from hws.support import children, returns
from hws.topology.documents import add_lines
from hws.topology.launch import Launch, Steps
from hws.topology.load import load_graph
from hws.topology.model import Graph

#: A job makes many small objects and few cycles, and Python's default of 700 has it look for them all the time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000

Loader = Callable[[Launch, Steps], Graph]

_running: list[Options] = []


@dataclass(frozen=True)
class Options:
    """What a job is asked to do, whether by the command's options or by the keywords of `hws.run`."""

    #: The topology's file. For a job that was built in Python, it is the script's, or else <its name>.
    file: str
    params: Mapping[str, Any] = field(default_factory=dict)
    run_dir: Path | None = None
    quiet: bool = False
    checkpoints: Checkpoints | None = None
    requeue: bool = False
    profile: bool = False
    limits: Limits = field(default_factory=Limits)
    pdb: bool = False
    #: See `Settings.cached_bytes`.
    cached_bytes: int = 0

    def choose_run_dir(self) -> Path:
        return choose(self.run_dir, self.file.strip("<>"))


def limits_from(changed: Mapping[str, Any], memory: str | int | None) -> Limits:
    limits = parse_limits({name: str(value) for name, value in changed.items()})
    if memory is None:
        return limits
    try:
        return replace(limits, memory_bytes=parse_size(memory if isinstance(memory, str) else f"{memory}B"))
    except ValueError as error:
        raise TopologyError(f"--memory: {error}") from None


def run_rank(
    link: Link, options: Options, stops: StopRequests, open_display: Callable[[], Progress], load: Loader = load_graph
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
        job = Job(link, settings, lambda: bool(stops.received))
        outcome = job.run(lambda steps: load(launch, steps))
        if not outcome.must_abort:
            children.flush_open_files()  # While `job` still holds them.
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
    """Undoes what a job does to a process that goes on. The next job loads the user's files anew."""
    path, folder, before = sys.path.copy(), references.current_folder(), set(sys.modules)
    try:
        with pools_restored():
            yield
    finally:
        returns.take()
        references.look_in(folder)
        sys.path[:] = path
        new = {name: sys.modules[name] for name in sys.modules.keys() - before}
        files = {name: str(module.__file__) for name, module in new.items() if user_code.is_users_module(module)}
        # Compiled modules cannot be loaded twice, so their packages stay.
        staying = before | {name.partition(".")[0] for name, file in files.items() if not file.endswith(".py")}
        for name in files:
            if name.partition(".")[0] not in staying:
                del sys.modules[name]
                package, _, member = name.rpartition(".")
                if package in sys.modules:  # One without an __init__.py stays, and `from` would find the old module.
                    vars(sys.modules[package]).pop(member, None)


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
