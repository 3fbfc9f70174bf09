"""Owns a running job's graph, and makes the rank follow it when it is changed.

The checks below say which changes a job can take without losing, repeating or misplacing a record.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Protocol

from hws.errors import TopologyError, suggest
from hws.filter import Filter
from hws.scheduler.coordination.agreement import Agreement
from hws.scheduler.plan.file_scan import FileScan, scan_files
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime import ending
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.task import Phase, Task
from hws.scheduler.runtime.wiring import Wiring
from hws.topology.amendments import Amendments
from hws.topology.model import FilterSpec, Graph


class Checkpoints(Protocol):
    """What a change needs of the `Checkpointer`, whose module a job without checkpoints never loads."""

    def admit(self, wiring: Wiring) -> None: ...

    def complete(self, tasks: Sequence[Task]) -> None: ...


class Editor:
    """All its methods are collective, and are called at rest."""

    def __init__(
        self,
        rank: Rank,
        graph: Graph,
        amendments: Amendments,
        checkpoints: Checkpoints | None,
        on_change: Callable[[], None],
    ) -> None:
        self.rank = rank
        self.graph = graph
        self.amendments = amendments
        self.checkpoints = checkpoints
        self.on_change = on_change
        self.steps = Agreement(rank.link, is_patient=True)

    def wire(self, graph: Graph, replacing: str | None = None) -> Wiring:
        """Builds what the graph needs, and touches nothing that runs."""
        old = self.rank.plan

        def scan() -> FileScan:
            kept = {name: ranks for name, ranks in old.ranks.items() if name != replacing}
            earlier = replace(old.scan, placement=replace(old.scan.placement, ranks=kept))
            return scan_files(graph, old.nodes, stamped=self.checkpoints is not None, earlier=earlier)

        plan = Plan(graph, self.steps.from_first(scan), old.nodes, old.limits)
        built: list[Wiring] = []

        def build() -> None:
            check_cycles(old, plan)
            check_order(old, plan)
            check_ports_open(self.rank.tasks, plan)
            context = replace(self.rank.context, plan=plan, resuming=())
            built.append(Wiring(context, self.rank.tasks, replacing=replacing))
            if self.checkpoints:
                self.checkpoints.admit(built[0])

        try:
            self.steps.agree(build)
        except BaseException:
            for wiring in built:
                wiring.abandon()
            raise
        return built[0]

    def conclude(self, tasks: Sequence[Task]) -> None:
        """These are done for good, so their outputs take their names."""
        if self.checkpoints:
            self.checkpoints.complete(tasks)
        ending.settle_schemas(self.rank.context, tasks)
        ending.commit(tasks)

    def apply(self, graph: Graph, wiring: Wiring, amendments: Amendments) -> None:
        self.graph, self.amendments = graph, amendments
        self.rank.adopt(wiring)
        self.on_change()


def running_filter(graph: Graph, name: str) -> FilterSpec:
    if name not in graph.filters:
        raise TopologyError(f'the job has no filter "{name}"; {suggest(name, graph.filters)}')
    return graph.filters[name]


def check_cycles(old: Plan, new: Plan) -> None:
    """The vote's count of a cycle, and its filters' order, hold only while it stays as it is."""
    before, after = (
        {
            stream.spec.name: (stream.feedback, plan.cycles[stream.cycle])
            for stream in plan.streams
            if stream.cycle is not None
        }
        for plan in (old, new)
    )
    for name, (_, cycle) in (before | after).items():
        survives = cycle & old.graph.filters.keys() & new.graph.filters.keys()
        if survives and before.get(name) != after.get(name):
            raise TopologyError(f'the change would make or alter a cycle of running filters, at "{name}"')


def check_order(old: Plan, new: Plan) -> None:
    """An endless flow gives its order up for a change. Half of a finite output in order would only mislead."""
    unordered = {stream.spec.name for stream in new.streams if not stream.order}
    for stream in old.streams:
        if stream.order and not stream.order.is_endless and stream.spec.name in unordered:
            remedy = "start the job with hws.Topology(..., ordered=False)"
            raise TopologyError(f'the change would lose the order of "{stream.spec.name}"; {remedy}')


def check_ports_open(tasks: Sequence[Task], new: Plan) -> None:
    for task in tasks:
        known = {feed.stream.spec.name for feed in task.feeds}
        for spec in (stream.spec for stream in new.into.get(task.spec.name, ())):
            assert spec.target
            if spec.name not in known and not task.can_be_fed(spec.target.name):
                raise TopologyError(f"{spec.where}: {spec.target} has already halted")


def check_removal(plan: Plan, names: Collection[str]) -> None:
    for stream in plan.streams:
        if stream.cycle is not None and stream.source in names:
            raise TopologyError(f'"{stream.source}" is part of a cycle, and cannot be removed')
        if stream.source in names and stream.target not in names and stream.spec.after:
            raise TopologyError(f'"{stream.spec.name}" is held by `after`, so "{stream.source}" cannot be drained')


def check_rescale(rank: Rank, spec: FilterSpec) -> None:
    if problem := _rescale_problem(rank, spec):
        raise TopologyError(f'"{spec.name}" cannot be rescaled: {problem}')


def _rescale_problem(rank: Rank, spec: FilterSpec) -> str | None:
    plan = rank.plan
    inputs, outputs = plan.into[spec.name], plan.out_of[spec.name]
    if spec.generates or not inputs or any(stream.spec.read for stream in inputs):
        return "it is a source or reads files, and its instances have shared that work out"
    if any(stream.paired for stream in (*inputs, *outputs)):
        return "each instance has a reader or a writer of its own"
    if spec.name in plan.cycle_of:
        return "it is part of a cycle"
    if any(stream.spec.after for stream in inputs):
        return "one of its inputs is held by `after`"
    if not spec.use.overrides(Filter, "rescale"):
        for stream in inputs:
            if not stream.spec.route_class.arbitrary:
                return f'"{stream.spec.name}" ties its state to instances, and the class has no rescale(states)'
    neighbours = {spec.name, *(stream.source for stream in inputs)}
    if any(task.status().phase in (Phase.HALTING, Phase.HALTED) for task in rank.tasks if task.spec.name in neighbours):
        return "it or one of its producers has halted"
    return None
