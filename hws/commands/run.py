"""Runs a topology: in this process, or on every rank under mpiexec or srun."""

import argparse
import gc
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import hws
from hws.channels.link import Link
from hws.channels.mpi.launcher import open_link
from hws.commands import COMMANDS
from hws.commands.arguments import Parser, positive_float
from hws.errors import suggest
from hws.report.progress import Progress, log_over_live_line
from hws.scheduler.control import signals
from hws.scheduler.job import REFUSED, STOPPED, Job, Outcome
from hws.scheduler.observe import run_dir
from hws.scheduler.plan.limits import Limits, parse_limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.topology.launch import Launch
from hws.topology.lines import add_lines
from hws.topology.load import load_graph

#: A job makes many small objects and few cycles, and Python's default of 700 has it look for them all the time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def main(words: list[str]) -> int:
    arguments, limits, checkpoints = _parse(words)
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    requests = signals.StopRequests()
    received = requests.received
    with signals.on_stop_signals(requests.note if checkpoints else signals.interrupt):
        link = open_link()
        if link.rank == 0:
            requests.speaks = True
            signals.end_at_second_interrupt()
        progress = Progress() if link.rank == 0 and not arguments.quiet else None
        folder, is_live = link.broadcast(
            (run_dir.choose(arguments.run_dir, arguments.file), progress and progress.is_live)
        )
        launch = Launch(arguments.file, dict(arguments.set), link.size, folder, arguments.checkpoint)
        settings = Settings(limits, arguments.quiet, folder, checkpoints, arguments.profile)
        if progress:
            settings = replace(settings, on_progress=progress.update, on_log=progress.log)
        elif is_live:
            settings = replace(settings, on_log=log_over_live_line)
        outcome = Job(link, settings, lambda: bool(received)).run(lambda steps: load_graph(launch, steps))
        if progress:
            progress.close()
        _conclude(link, outcome, launch, quiet=arguments.quiet)
    if arguments.requeue and outcome.status == STOPPED and link.rank == 0 and received[:1] == ["SIGUSR1"]:
        _requeue()
    gc.freeze()  # Or the interpreter would search all of numba for garbage on its way out.
    return outcome.status


def _conclude(link: Link, outcome: Outcome, launch: Launch, *, quiet: bool) -> None:
    if outcome.message:
        message = add_lines(outcome.message, launch.file) if outcome.status == REFUSED else outcome.message
        sys.stderr.write(f"hws: {message}\n")
    if outcome.must_abort:
        link.abort(outcome.status, elected=outcome.message is not None)
    if outcome.counters and not quiet:
        from hws.report.summary import summarise

        sys.stderr.write(summarise(outcome.counters, launch.run_dir))


def _requeue() -> None:
    """Slurm then ends this run. If it will not, scontrol says why, and the checkpoint waits to be submitted again."""
    if job := os.environ.get("SLURM_JOB_ID"):
        try:
            subprocess.run(["scontrol", "requeue", job], stdin=subprocess.DEVNULL, check=False)
        except OSError as error:  # As in a container.
            sys.stderr.write(f"hws: cannot requeue the job (scontrol: {error.strerror}); submit it again\n")


def _parse(words: list[str]) -> tuple[argparse.Namespace, Limits, Checkpoints | None]:
    epilog = "other commands:\n" + "\n".join(f"  hws {name:<12}{text}" for name, text in COMMANDS.items())
    if {"-h", "--help"} & set(words):
        from hws.report.catalogue import describe_parts

        epilog += "\n\n" + describe_parts().replace("%", "%%")
    parser = Parser("", __doc__, epilog)
    parser.add_topology()
    parser.add_argument("--run-dir", type=Path, metavar="DIR", help="for logs and counters (default: in .hws/runs)")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")
    parser.add_argument("--checkpoint", type=Path, metavar="DIR", help="keep snapshots in DIR, and resume from it")
    parser.add_argument("--checkpoint-every", type=positive_float, metavar="SECONDS", help="default: 300")
    parser.add_argument("--accept-changed-code", action="store_true", help="resume though filters were edited")
    parser.add_argument("--requeue", action="store_true", help="requeue the Slurm job after stopping on SIGUSR1")
    parser.add_argument("--profile", action="store_true", help="leave a profile of each filter in the run directory")
    parser.add_pairs("--limit", "change one of the engine's sizes or times")
    parser.add_argument("--version", action="version", version=f"hws {hws.__version__}")
    if words and words[0].isalpha() and not os.path.exists(words[0]):
        parser.error(f'"{words[0]}" is neither a file nor a command; {suggest(words[0], COMMANDS)}')
    arguments = parser.parse_args(words)
    try:
        limits = parse_limits(dict(arguments.limit))
    except hws.TopologyError as error:
        parser.error(str(error))
    if (arguments.checkpoint_every or arguments.requeue) and not arguments.checkpoint:
        parser.error(f"--{'requeue' if arguments.requeue else 'checkpoint-every'} needs --checkpoint DIR")
    every = arguments.checkpoint_every or Checkpoints.every
    checkpoints = arguments.checkpoint and Checkpoints(arguments.checkpoint, every, arguments.accept_changed_code)
    return arguments, limits, checkpoints
