"""Runs a topology: in this process, or on every rank under mpiexec or srun."""

import sys
from pathlib import Path
from typing import Any

import hws
from hws.channels.mpi.launcher import open_link
from hws.cli import COMMANDS
from hws.commands.arguments import Parser
from hws.scheduler import signals
from hws.scheduler.job import Job, Settings
from hws.scheduler.limits import parse_limits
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
    parser.add_pairs("--limit", "change one of the engine's sizes or times")
    parser.add_argument("--version", action="version", version=f"hws {hws.__version__}")
    arguments = parser.parse_args(words)
    try:
        limits = parse_limits(dict(arguments.limit))
    except hws.TopologyError as error:
        parser.error(str(error))

    def load(job: Job) -> Graph:
        text = job.from_first(lambda: read_text(arguments.file))
        return job.agree(lambda: load_graph(arguments.file, text, dict(arguments.set)))

    link = open_link()
    with signals.on_stop_signals(signals.interrupt):
        outcome = Job(link, Settings(limits, arguments.quiet, arguments.run_dir)).run(load)
        if outcome.message:
            sys.stderr.write(f"hws: {outcome.message}\n")
        if outcome.must_abort:
            link.abort(outcome.status, elected=outcome.message is not None)
    if outcome.counters and not arguments.quiet:
        sys.stderr.write(_summary(outcome.counters, outcome.run_dir))
    return outcome.status


def _summary(counters: dict[str, Any], run_dir: Path | None) -> str:
    ranks = len(counters["ranks"])
    lines = [f"hws: {counters['name']} done in {counters['seconds']:.2f} s on {ranks} rank{'s' * (ranks > 1)}"]
    for name, stream in counters["streams"].items():
        ways = f" by {', '.join(stream['transports'])}" if stream["transports"] else ""
        lines.append(f"  {name}: {stream['records']:,} records{ways}")
    return "\n".join([*lines, f"  counters in {run_dir}", ""])
