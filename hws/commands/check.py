"""Reports all of a topology's faults, or else shows where it would run. It runs nothing and needs no MPI."""

from itertools import groupby
from typing import Any

from hws.commands.arguments import Parser, positive_int
from hws.errors import TopologyError
from hws.filter import Filter
from hws.report.wording import plural
from hws.scheduler.plan.file_scan import scan_files
from hws.scheduler.plan.limits import Limits
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.logs import Logs
from hws.topology.blame import Faults
from hws.topology.construct import construct
from hws.topology.documents import add_lines
from hws.topology.launch import Launch, Steps
from hws.topology.load import load_document, make_graph
from hws.topology.model import Graph


def main(words: list[str]) -> int:
    parser = Parser("check", __doc__)
    parser.add_topology()
    parser.add_argument("--ranks", type=positive_int, default=1, metavar="N", help="as for mpiexec -n N")
    parser.add_argument("--nodes", type=positive_int, default=1, metavar="N", help="share the ranks among N nodes")
    arguments = parser.parse_args(words)
    nodes = [rank * min(arguments.nodes, arguments.ranks) // arguments.ranks for rank in range(arguments.ranks)]
    try:
        plan, notes = _plan(Launch(arguments.file, dict(arguments.set), arguments.ranks), nodes)
    except TopologyError as error:
        count = f"{len(error.args)} faults:\n" if len(error.args) > 1 else ""
        raise TopologyError(count + add_lines(str(error), arguments.file)) from None
    print(f"{arguments.file} is valid. On {plural(arguments.ranks, 'rank')}:")
    for name in plan.order:
        ranks = plan.ranks[name]
        instances = "instance 0 on rank" if len(ranks) == 1 else f"instances 0-{len(ranks) - 1} on ranks"
        print(f"  {name}: {instances} {_as_ranges(ranks)}{notes.get(name, '')}")
    for stream in plan.streams:
        print(f"  {stream.spec.name}: {_how_carried(plan, stream)}")
    for name, text in plan.cuts.items():
        print(f"  {name}: {text}")
    if plan.graph.workflow:
        print("\n".join(_workflow_lines(plan.graph.workflow)))
    return 0


def _plan(launch: Launch, nodes: list[int]) -> tuple[Plan, dict[str, str]]:
    faults = Faults()
    graph = make_graph(load_document(launch, Steps()), launch.overrides, launch.file, faults)
    notes = _try_constructors(graph, faults)
    with faults:
        found = scan_files(graph, nodes, faults=faults)
    faults.raise_if_any()
    return Plan(graph, found, nodes, Limits()), notes


def _try_constructors(graph: Graph, faults: Faults) -> dict[str, str]:
    """Gives a note on each compiled filter that needs the interpreter."""
    logs, notes = Logs(None, 0, quiet=True), {}
    for name, spec in graph.filters.items():
        with faults:
            made = construct(spec.use, name=name, **graph.ports_of(name), log=logs.for_instance(name, 0))
            if isinstance(made, Filter) and (note := made._hws_check()):
                notes[name] = f"; {note}"
    for stream in graph.streams:
        for use in (*stream.encoders, *stream.codecs, *stream.decoders, *filter(None, [stream.route])):
            with faults:
                construct(use, stream=stream.name)
    return notes


def _how_carried(plan: Plan, stream: StreamPlan) -> str:
    if not stream.producers:
        return "read by its consumer" if stream.spec.read else "open to matching ports"
    notes = list(plan.ways(stream))
    if stream.feedback:
        notes.append("as feedback")
    if stream.bundled:
        notes.append("routed by node")
    return f"by {', '.join(notes)}"


def _as_ranges(ranks: list[int]) -> str:
    """Such as "0-3, 8". Within a run of consecutive ranks, rank minus position stays the same."""
    runs = ([rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _workflow_lines(workflow: dict[str, Any]) -> list[str]:
    lines = ["The plan:", *(f"  {reason}" for reason in workflow["reasons"])]
    for fragment in workflow["fragments"]:
        how = f"{fragment['strategy']}, {fragment['dispatch']} dispatch, stored in {fragment['stored']}"
        lines.append(f"  fragment {fragment['name']}: {' -> '.join(fragment['activities'])} ({how})")
        lines += [f"    {reason}" for reason in fragment["reasons"]]
    return lines
