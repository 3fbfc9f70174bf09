"""Runs a topology: in this process, or on every rank under mpiexec or srun."""

import sys
from pathlib import Path

import hws
from hws.channels.mpi.launcher import open_link
from hws.cli import COMMANDS
from hws.commands.arguments import Parser, positive_float
from hws.scheduler import signals
from hws.scheduler.job import STOPPED, Job, Outcome
from hws.scheduler.limits import parse_limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.topology.load import load_graph, read_text
from hws.topology.model import Graph


def main(words: list[str]) -> int:
    others = "\n".join(f"  hws {name:<12}{text}" for name, text in COMMANDS.items())
    parser = Parser("", __doc__, f"other commands:\n{others}")
    parser.add_topology()
    parser.add_argument(
        "--run-dir", type=Path, metavar="DIR", help="for logs and counters (default: new, in .hws/runs)"
    )
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")
    parser.add_argument("--checkpoint", type=Path, metavar="DIR", help="keep snapshots in DIR, and resume from it")
    parser.add_argument("--checkpoint-every", type=positive_float, metavar="SECONDS", help="default: 300")
    parser.add_argument("--accept-changed-code", action="store_true", help="resume though filters were edited")
    parser.add_pairs("--limit", "change one of the engine's sizes or times")
    parser.add_argument("--version", action="version", version=f"hws {hws.__version__}")
    arguments = parser.parse_args(words)
    try:
        limits = parse_limits(dict(arguments.limit))
    except hws.TopologyError as error:
        parser.error(str(error))
    checkpoints = None
    if arguments.checkpoint:
        every = arguments.checkpoint_every or Checkpoints.every
        checkpoints = Checkpoints(arguments.checkpoint, every, arguments.accept_changed_code)
    elif arguments.checkpoint_every:
        parser.error("--checkpoint-every needs --checkpoint DIR")

    def load(job: Job) -> Graph:
        text = job.from_first(lambda: read_text(arguments.file))
        return job.agree(lambda: load_graph(arguments.file, text, dict(arguments.set)))

    received: list[str] = []
    with signals.on_stop_signals(received.append if checkpoints else signals.interrupt):
        link = open_link()
        outcome = Job(
            link, Settings(limits, arguments.quiet, arguments.run_dir, checkpoints), lambda: bool(received)
        ).run(load)
        if outcome.message:
            sys.stderr.write(f"hws: {outcome.message}\n")
        if outcome.must_abort:
            link.abort(outcome.status, elected=outcome.message is not None)
    if outcome.counters and not arguments.quiet:
        sys.stderr.write(_summary(outcome))
    return outcome.status


def _summary(outcome: Outcome) -> str:
    counters = outcome.counters or {}
    ending = "stopped with a checkpoint after" if outcome.status == STOPPED else "done in"
    ranks = len(counters["ranks"])
    ending = f"resumed and {ending}" if counters["resumed"] else ending
    lines = [f"hws: {counters['name']} {ending} {counters['seconds']:.2f} s on {ranks} rank{'s' * (ranks > 1)}"]
    for name, stream in counters["streams"].items():
        ways = f" by {', '.join(stream['transports'])}" if stream["transports"] else ""
        lines.append(f"  {name}: {stream['records']:,} records{ways}")
    return "\n".join([*lines, f"  counters in {outcome.run_dir}", ""])
