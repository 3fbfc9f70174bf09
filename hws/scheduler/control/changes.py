"""Makes the changes to a running job that `ctl` asks for.

A change is a generator, whose steps all ranks take together while the job is at rest. The first builds what the change
needs before any of it is applied, so a bad one is refused and leaves the job as it was. Between two steps the job runs,
until the function that was yielded counts 0 on all ranks.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from hws.errors import TopologyError, suggest
from hws.filter import Filter
from hws.scheduler.control.mailbox import Mailbox
from hws.scheduler.coordination.agreement import Agreement, Refusal
from hws.scheduler.coordination.pause import Reason
from hws.scheduler.plan.file_scan import FileScan, scan_files
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime import ending
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.wiring import Wiring
from hws.topology.amendments import Amendments, with_dependants, without, without_order
from hws.topology.blame import Faults
from hws.topology.check import check_graph
from hws.topology.load import extend, toml_document
from hws.topology.model import FilterSpec, Graph
from hws.topology.parse import Fragment, inspect_files, parse_instances
from hws.topology.partitions import check_keys_can_move

Change = Iterator[Callable[[], int]]

_POLL_SECONDS = 0.1


class ControlServer:
    """Takes requests from the mailbox on rank 0, one at a time, and sees each through on all ranks."""

    def __init__(self, editor: "Editor", mailbox: Mailbox, on_new_plan: Callable[[], None]) -> None:
        self.editor = editor
        self.mailbox = mailbox
        self.on_new_plan = on_new_plan
        self.link, self.pause, self.voter = editor.rank.link, editor.rank.pause, editor.rank.voter
        #: On rank 0: the name and the body of the request that has not been answered, and why it was refused.
        self.request: tuple[str, dict[str, Any]] | None = None
        self.problem: str | None = None
        #: The change that is half done, and the round of the vote in which it took its last step.
        self.change: Change | None = None
        self.advanced_in_round = 0
        self.poll_at = 0.0
        editor.rank.on_each_turn(self._watch)

    def at_rest(self, *, is_stopping: bool) -> None:
        """Collective. Begins the request that rank 0 has taken, or goes on with the change that is half done."""
        if self.change:
            if not self.voter.tally.changing:
                self._advance(self.change)
        elif body := self.link.broadcast(self.request and self.request[1]):
            try:
                if is_stopping:
                    raise Refusal("the job is stopping")
                if self.editor.graph.workflow:
                    raise Refusal("a workflow cannot be changed or drained while it runs")
                self._advance(getattr(self.editor, body["verb"])(**body["arguments"]))
            except Refusal as refusal:
                self.problem = str(refusal)

    def answer(self) -> None:
        """After an `at_rest` that has left no change half done, and after the checkpoint that makes it last."""
        if self.request:
            self.mailbox.answer(self.request[0], self.problem)
        self.request = self.problem = None

    def close(self, *, is_done: bool) -> None:
        """A job that is done has drained whatever it was draining."""
        if is_done and self.request and (self.change or self.request[1]["verb"] == "stop"):
            self.answer()
        self.mailbox.close()

    def _advance(self, change: Change) -> None:
        self.advanced_in_round, plan = self.voter.rounds, self.editor.rank.plan
        self.pause.count_change_left = next(change, None)
        self.change = change if self.pause.count_change_left else None
        if self.editor.rank.plan is not plan:
            self.on_new_plan()

    def _watch(self, now: float) -> None:
        if self.change:
            if self.voter.rounds > self.advanced_in_round and not self.voter.tally.changing:
                self.pause.request(Reason.CHANGE)
        elif self.link.rank == 0 and now >= self.poll_at and not self.request:
            self.poll_at, self.request = now + _POLL_SECONDS, self.mailbox.take()
            if self.request:
                self.pause.request(Reason.CHANGE)


class Editor:
    """Owns the graph, and has a method for each kind of change."""

    def __init__(self, rank: Rank, graph: Graph, amendments: Amendments, checkpointer: Any) -> None:
        """`checkpointer` is a `Checkpointer` or None. A job without checkpoints never loads that module."""
        self.rank = rank
        self.graph = graph
        self.amendments = amendments
        self.checkpointer = checkpointer
        self.steps = Agreement(rank.link, is_patient=True)

    def stop(self) -> Change:
        self.rank.context.sources.must_end = True
        yield from ()

    def add(self, file: str, text: str, overrides: dict[str, str]) -> Change:
        def read() -> Fragment:
            suffix = f" (change {self.amendments.count + 1})"
            return inspect_files(self.graph, Fragment(file, toml_document(file, text), overrides, suffix))

        fragment = self.steps.from_first(read)
        graph = self.steps.agree(lambda: extend(self.graph, fragment))
        self.rank.adopt(self._wire(graph))
        self.graph, self.amendments = graph, self.amendments.adding(fragment)
        yield from ()

    def remove(self, name: str) -> Change:
        def check() -> set[str]:
            names = with_dependants(self.graph, self._running_filter(name).name)
            _check_removal(self.rank.plan, names)
            return names

        names = self.steps.agree(check)
        wiring = self._wire(graph := without(self.graph, names))
        tasks = [task for task in self.rank.tasks if task not in wiring.ends]
        ends = [end for task in self.rank.tasks for end in task.ends if end.name not in wiring.context.plan.by_name]
        for task in self.rank.tasks:
            task.drain(ends, is_removed=task in tasks)
        yield lambda: sum(not task.has_halted for task in tasks) + sum(not end.has_ended for end in ends)
        # They are done for good, so their outputs take their names.
        if self.checkpointer:
            self.checkpointer.complete(tasks)
        ending.settle_schemas(self.rank.context, tasks)
        ending.commit(tasks)
        self.rank.adopt(wiring)
        self.graph, self.amendments = graph, self.amendments.removing(names)

    def rescale(self, name: str, instances: str) -> Change:
        def check() -> Graph:
            if problem := _rescale_problem(self.rank, spec := self._running_filter(name)):
                raise TopologyError(f'"{name}" cannot be rescaled: {problem}')
            spec = replace(spec, instances=parse_instances(instances, f'the instances of "{name}"'))
            graph = replace(self.graph, filters={**self.graph.filters, name: spec})
            check_graph(graph, faults := Faults(), running=graph.filters)
            faults.raise_if_any()
            check_keys_can_move(graph, spec)
            return without_order(graph, [name])

        wiring = self._wire(graph := self.steps.agree(check), replacing=name)
        old, new = ([task for task in tasks if task.spec.name == name] for tasks in (self.rank.tasks, wiring.new_tasks))
        for outlet in self.rank.outlets:
            outlet.is_suspended = outlet.stream.target == name  # Until it gets lanes to the new instances.
        for task in old:
            task.retire()
        yield lambda: sum(not task.is_done() for task in old)
        own = {}
        for task in old:
            with task.guard:
                own[task.instance] = task.hand_over()
            task.close()
        handed = {instance: it for some in self.rank.link.allgather(own) for instance, it in some.items()}
        self.rank.adopt(wiring)
        self.graph, self.amendments = graph, self.amendments.rescaling(name)
        for task in new:
            with task.guard:
                task.take_over([handed[instance] for instance in sorted(handed)])
        # What they inherit is in no checkpoint until they have started.
        yield lambda: sum(not task.has_started for task in wiring.new_tasks)

    def _running_filter(self, name: str) -> FilterSpec:
        if name not in self.graph.filters:
            raise TopologyError(f'the job has no filter "{name}"; {suggest(name, self.graph.filters)}')
        return self.graph.filters[name]

    def _wire(self, graph: Graph, replacing: str | None = None) -> Wiring:
        """Builds what the graph needs, and touches nothing that runs."""
        old = self.rank.plan

        def scan() -> FileScan:
            kept = {name: ranks for name, ranks in old.ranks.items() if name != replacing}
            earlier = replace(old.scan, placement=replace(old.scan.placement, ranks=kept))
            return scan_files(graph, old.nodes, stamped=self.checkpointer is not None, earlier=earlier)

        def build() -> Wiring:
            plan = Plan(graph, found, old.nodes, old.limits)
            _check_change(old, plan, self.rank.tasks)
            wiring = Wiring(replace(self.rank.context, plan=plan, resuming=()), self.rank.tasks, replacing=replacing)
            undo.callback(wiring.abandon)
            if self.checkpointer:
                self.checkpointer.admit(wiring)
            return wiring

        found = self.steps.from_first(scan)
        with ExitStack() as undo:
            wiring = self.steps.agree(build)
            undo.pop_all()
        return wiring


def _check_change(old: Plan, new: Plan, tasks: Sequence[Task]) -> None:
    # The vote's count of a cycle, and its filters' order, hold only while it stays as it is.
    before, after = (
        {it.spec.name: (it.feedback, plan.cycles[it.cycle]) for it in plan.streams if it.cycle is not None}
        for plan in (old, new)
    )
    for name, (_, cycle) in (before | after).items():
        if cycle & old.graph.filters.keys() & new.graph.filters.keys() and before.get(name) != after.get(name):
            raise TopologyError(f'the change would make or alter a cycle of running filters, at "{name}"')
    # An endless flow gives its order up for a change. Half of a finite output in order would only mislead.
    for name, stream in old.by_name.items():
        if stream.order and not stream.order.is_endless and name in new.by_name and not new.by_name[name].order:
            remedy = "start the job with hws.Topology(..., ordered=False)"
            raise TopologyError(f'the change would lose the order of "{name}"; {remedy}')
    for task in tasks:
        for spec in (stream.spec for stream in new.into.get(task.spec.name, ())):
            assert spec.target
            if all(feed.name != spec.name for feed in task.feeds) and not task.can_be_fed(spec.target.name):
                raise TopologyError(f"{spec.where}: {spec.target} has already halted")


def _check_removal(plan: Plan, names: Collection[str]) -> None:
    for stream in plan.streams:
        if stream.cycle is not None and stream.source in names:
            raise TopologyError(f'"{stream.source}" is part of a cycle, and cannot be removed')
        if stream.source in names and stream.target not in names and stream.spec.after:
            raise TopologyError(f'"{stream.spec.name}" is held by `after`, so "{stream.source}" cannot be drained')


def _rescale_problem(rank: Rank, spec: FilterSpec) -> str | None:
    plan = rank.plan
    inputs, outputs = plan.into[spec.name], plan.out_of[spec.name]
    if spec.generates or not inputs or any(stream.spec.read for stream in inputs):
        return "it is a source or reads files, and its instances have shared that work out"
    if any(stream.paired for stream in (*inputs, *outputs)):
        return "each instance has a reader, a writer or another step's instance of its own"
    if spec.name in plan.cycle_of:
        return "it is part of a cycle"
    if any(stream.spec.after for stream in inputs):
        return "one of its inputs is held by `after`"
    if not spec.use.overrides(Filter, "rescale"):
        for stream in inputs:
            if not stream.spec.route_class.arbitrary:
                return f'"{stream.spec.name}" ties its state to instances, and the class has no rescale(states)'
    neighbours = {spec.name, *(stream.source for stream in inputs)}
    if any(not task.takes_input for task in rank.tasks if task.spec.name in neighbours):
        return "it or one of its producers has halted"
    return None
