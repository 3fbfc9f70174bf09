"""Owns a running job's graph, and makes the rank follow it when it is changed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from hws.errors import TopologyError
from hws.scheduler.coordination.agreement import Agreement
from hws.scheduler.plan.file_scan import FileScan, scan_files
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime import ending
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.wiring import Wiring
from hws.topology.amendments import Amendments
from hws.topology.model import Graph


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
            _check_cycles(old, plan)
            _check_order(old, plan)
            _check_ports_open(self.rank.tasks, plan)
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


def _check_cycles(old: Plan, new: Plan) -> None:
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


def _check_order(old: Plan, new: Plan) -> None:
    """An endless flow gives its order up for a change. Half of a finite output in order would only mislead."""
    unordered = {stream.spec.name for stream in new.streams if not stream.order}
    for stream in old.streams:
        if stream.order and not stream.order.is_endless and stream.spec.name in unordered:
            remedy = "start the job with hws.Topology(..., ordered=False)"
            raise TopologyError(f'the change would lose the order of "{stream.spec.name}"; {remedy}')


def _check_ports_open(tasks: Sequence[Task], new: Plan) -> None:
    for task in tasks:
        known = {feed.stream.spec.name for feed in task.feeds}
        for spec in (stream.spec for stream in new.into.get(task.spec.name, ())):
            assert spec.target
            if spec.name not in known and not task.can_be_fed(spec.target.name):
                raise TopologyError(f"{spec.where}: {spec.target} has already halted")
