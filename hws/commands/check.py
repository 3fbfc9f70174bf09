"""Validates a topology and shows where its instances would run. It runs nothing and needs no MPI."""

from hws.commands.arguments import Parser, positive_int
from hws.scheduler.limits import Limits
from hws.scheduler.plan import Plan
from hws.scheduler.survey import survey
from hws.topology.load import load_graph, read_text


def main(words: list[str]) -> int:
    parser = Parser("check", __doc__)
    parser.add_topology()
    parser.add_argument("--ranks", type=positive_int, default=1, metavar="N", help="as for mpiexec -n N")
    parser.add_argument("--nodes", type=positive_int, default=1, metavar="N", help="share the ranks among N nodes")
    arguments = parser.parse_args(words)
    graph = load_graph(arguments.file, read_text(arguments.file), dict(arguments.set))
    nodes = [rank * min(arguments.nodes, arguments.ranks) // arguments.ranks for rank in range(arguments.ranks)]
    plan = Plan(graph, survey(graph, nodes), nodes, Limits())
    for name in plan.order:
        print(f"{name}: on ranks {', '.join(map(str, plan.ranks[name]))}")
    for stream in plan.streams:
        print(f"{stream.spec.name}: {', '.join(plan.ways(stream)) or 'file'}{' (feedback)' * stream.feedback}")
    return 0
