"""Runs a topology: in this process, on N ranks that it starts, or on every rank under mpiexec or srun."""

import gc
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import hws
from hws.channels.mpi.launcher import has_its_ranks, open_link
from hws.commands import COMMANDS
from hws.commands.arguments import Parser, positive_float, positive_int
from hws.errors import suggest
from hws.launching import launchers
from hws.launching.launchers import requeue_if_warned
from hws.launching.rank import Options, limits_from, print_summary, run_rank
from hws.report.progress import open_display
from hws.scheduler.control import signals
from hws.scheduler.settings import Checkpoints

_MEMORY_HELP = "a rank's whole budget, such as 400MB (default: its share of what the job may use of its node)"


def main(words: list[str]) -> int:
    options, ranks = _parse(words)
    if ranks > 1 and not has_its_ranks():
        # The last -n counts, so no rank starts more, even if it cannot tell that it was launched.
        end = words.index("--") if "--" in words else len(words)
        command = launchers.command_for(ranks, [sys.executable, "-m", "hws", *words[:end], "-n", "1", *words[end:]])
        os.execvpe(command.words[0], command.words, command.environment)
    stops = signals.StopRequests()
    with signals.on_stop_signals(stops.note if options.checkpoints else stops.interrupt), ExitStack() as stack:
        link = open_link()
        if link.rank == 0:
            stack.enter_context(signals.ending_at_second_interrupt())
        outcome, folder = run_rank(link, options, stops, open_display)
        if outcome.message:
            sys.stderr.write(f"hws: {outcome.message}\n")
        if outcome.must_abort:
            link.abort(outcome.status, elected=outcome.message is not None)
        print_summary(outcome.counters, options, folder)
    if link.rank == 0:
        requeue_if_warned(options, outcome.status, stops)
    gc.freeze()  # Or the interpreter would search all of numba for garbage on its way out.
    return outcome.status


def _parse(words: list[str]) -> tuple[Options, int]:
    epilog = "other commands:\n" + "\n".join(f"  hws {name:<12}{text}" for name, text in COMMANDS.items())
    parser = Parser("", __doc__, epilog)
    parser.add_topology()
    parser.add_argument("-n", "--ranks", type=positive_int, default=1, metavar="N", help="start N ranks")
    parser.add_argument("--run-dir", type=Path, metavar="DIR", help="for logs and counters (default: in .hws/runs)")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")
    parser.add_argument("--checkpoint", type=Path, metavar="DIR", help="keep snapshots in DIR, and resume from it")
    parser.add_argument("--checkpoint-every", type=positive_float, metavar="SECONDS", help="default: 300")
    parser.add_argument("--accept-changed-code", action="store_true", help="resume though filters were edited")
    parser.add_argument("--requeue", action="store_true", help="requeue the Slurm job after stopping on SIGUSR1")
    parser.add_argument("--profile", action="store_true", help="leave a profile of each filter in the run directory")
    parser.add_argument("--pdb", action="store_true", help="run in one process, and debug it at an error")
    parser.add_argument("--memory", metavar="SIZE", help=_MEMORY_HELP)
    parser.add_pairs("--limit", "change one of the engine's sizes or times")
    parser.add_argument("--version", action="version", version=f"hws {hws.__version__}")
    if words and words[0].isalpha() and not os.path.exists(words[0]):
        parser.error(f'"{words[0]}" is neither a file nor a command; {suggest(words[0], COMMANDS)}')
    arguments = parser.parse_args(words)
    try:
        limits = limits_from(dict(arguments.limit), arguments.memory)
    except hws.TopologyError as error:
        parser.error(str(error))
    if (arguments.checkpoint_every or arguments.requeue) and not arguments.checkpoint:
        parser.error(f"--{'requeue' if arguments.requeue else 'checkpoint-every'} needs --checkpoint DIR")
    if arguments.pdb and has_its_ranks():
        parser.error("--pdb needs a terminal and one process; run the command without mpiexec or srun")
    every = arguments.checkpoint_every or Checkpoints.every
    checkpoints = arguments.checkpoint and Checkpoints(arguments.checkpoint, every, arguments.accept_changed_code)
    options = Options(
        file=arguments.file,
        params=dict(arguments.set),
        run_dir=arguments.run_dir,
        quiet=arguments.quiet,
        checkpoints=checkpoints,
        requeue=arguments.requeue,
        profile=arguments.profile,
        pdb=arguments.pdb,
        limits=limits,
    )
    return options, 1 if arguments.pdb else arguments.ranks
