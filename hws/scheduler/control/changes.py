"""Makes the changes that `ctl` asks for, while all ranks are at rest.

Every rank builds what a change needs before any applies it, so a bad one leaves the job as it was. An addition is
then live at once. A removal or a rescale first lets the job run until the filter has drained, and is completed
at the next rest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from hws.filter import Filter
from hws.scheduler.control import rules
from hws.scheduler.plan.file_scan import FileScan, scan_files
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime import outputs
from hws.scheduler.runtime.reading import OpenDoor, ReadFeed
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.wiring import Wiring
from hws.scheduler.state import pickling as state
from hws.topology.amendments import Amendments, with_dependants, without
from hws.topology.blame import Faults
from hws.topology.check import check_graph
from hws.topology.load import extend, toml_document
from hws.topology.model import Graph
from hws.topology.parse import Fragment, look_around, parse_instances
from hws.topology.partitions import check_keys_can_move

if TYPE_CHECKING:
    from hws.scheduler.job import Job


class Changes:
    def __init__(self, job: Job, graph: Graph, amendments: Amendments) -> None:
        self.job = job
        self.rank = job.rank
        self.graph = graph
        self.amendments = amendments
        #: What is left to do once the draining is over.
        self.complete: Callable[[], None] | None = None

    def begin(self, request: dict[str, Any]) -> None:
        """Collective. Raises `Refusal` on every rank if the change is bad."""
        verbs: dict[str, Any] = {"stop": self._stop, "add": self._add, "remove": self._remove, "rescale": self._rescale}
        verbs[request["verb"]](**request["arguments"])

    def _stop(self) -> None:
        self.rank.draining = True

    def _add(self, file: str, text: str, overrides: dict[str, str]) -> None:
        def read() -> Fragment:
            suffix = f" (change {self.amendments.count + 1})"
            return look_around(self.graph, Fragment(file, toml_document(file, text), overrides, suffix))

        fragment = self.job.from_first(read)
        graph = self.job.agree(lambda: extend(self.graph, fragment), patient=True)
        self._apply(graph, self._wire(graph), self.amendments.adding(fragment))

    def _remove(self, name: str) -> None:
        def check() -> set[str]:
            names = with_dependants(self.graph, rules.running_filter(self.graph, name).name)
            rules.check_removal(self.rank.plan, names)
            return names

        names = self.job.agree(check, patient=True)
        graph = without(self.graph, names)
        wiring = self._wire(graph)
        staying = {stream.spec.name for stream in wiring.plan.streams}
        leaving = [task for task in self.rank.tasks if task not in wiring.ends]
        feeds = [feed for task in self.rank.tasks for feed in task.feeds if feed.stream.spec.name not in staying]
        outlets = [outlet for outlet in self.rank.exchange.outlets.values() if outlet.stream.spec.name not in staying]
        for outlet in outlets:
            if outlet.task not in leaving and not outlet.task.halted:
                outlet.detached = True
                outlet.task.attach(outlet.task.feeds, outlet.task.outlets)
                outlet.task.chores.append(outlet.finish)
        for feed in feeds:
            if isinstance(feed, ReadFeed | OpenDoor):
                feed.cut_off = True
        for task in leaving:
            task.chores += [task.source.close, *[task.timers.pending.clear] * (not task.feeds)]

        def left() -> int:
            busy = [not task.halted for task in leaving] + [not feed.finished for feed in feeds]
            return sum(busy) + sum(not outlet.ended for outlet in outlets)

        def complete() -> None:
            if self.job.keeper:
                self.job.keeper.complete(leaving)
            outputs.settle(self.rank, leaving)
            outputs.commit(leaving)
            self._apply(graph, wiring, self.amendments.removing(names))

        self.rank.change_left, self.complete = left, complete

    def _rescale(self, name: str, instances: str) -> None:
        def check() -> Graph:
            spec = rules.running_filter(self.graph, name)
            rules.check_rescale(self.rank, spec)
            spec = replace(spec, instances=parse_instances(instances, f'the instances of "{name}"'))
            graph = replace(self.graph, filters={**self.graph.filters, name: spec})
            check_graph(graph, faults := Faults(), running=graph.filters)
            faults.raise_if_any()
            check_keys_can_move(graph, spec)
            return graph

        graph = self.job.agree(check, patient=True)
        wiring = self._wire(graph, replacing=name)
        old = [task for task in self.rank.tasks if task.spec.name == name]
        producers = [outlet.task for outlet in self.rank.exchange.outlets.values() if outlet.stream.target == name]
        for task in producers:
            task.suspended = True
        for task in old:
            task.retiring = True

        def complete() -> None:
            self._hand_over(old, wiring.new_tasks, graph.filters[name].use.overrides(Filter, "rescale"))
            for task in producers:
                task.suspended = False
            self._apply(graph, wiring, self.amendments)
            # What the new instances inherit is in no checkpoint until they have started.
            self.rank.change_left = lambda: sum(not task.started for task in wiring.new_tasks)
            self.complete = self._conclude

        self.complete = complete
        self.rank.change_left = lambda: sum(
            not (task.halted and all(end.ended for end in task.outlets)) for task in old
        )

    def _hand_over(self, old: list[Task], new: list[Task], has_hook: bool) -> None:
        saved = {}
        for task in old if has_hook else ():
            with task.guard:
                pickled, buffers = state.capture(task.filter)
                saved[task.instance] = (pickled, [bytes(buffer.raw()) for buffer in buffers])
        everyone = {instance: kept for some in self.job.link.allgather(saved) for instance, kept in some.items()}
        for task in new if has_hook else ():
            task.inherit = partial(_give_states, task.filter, [everyone[instance] for instance in sorted(everyone)])

    def _wire(self, graph: Graph, replacing: str | None = None) -> Wiring:
        job, old = self.job, self.rank.plan

        def look() -> FileScan:
            kept = {name: ranks for name, ranks in old.ranks.items() if name != replacing}
            earlier = replace(old.survey, placement=replace(old.survey.placement, ranks=kept))
            return scan_files(graph, old.nodes, stamped=job.keeper is not None, earlier=earlier)

        plan = Plan(graph, job.from_first(look), old.nodes, old.limits)
        built: list[Wiring] = []

        def build() -> None:
            rules.check_cycles(old, plan)
            rules.check_ports_open(self.rank, plan)
            built.append(Wiring(self.rank, plan, replacing=replacing))
            if job.keeper:
                job.keeper.admit(built[0])

        try:
            job.agree(build, patient=True)
        except BaseException:
            for wiring in built:
                wiring.abandon()
            raise
        return built[0]

    def _apply(self, graph: Graph, wiring: Wiring, amendments: Amendments) -> None:
        self.graph, self.amendments = graph, amendments
        self._conclude()
        self.job.put_in_place(wiring)

    def _conclude(self) -> None:
        self.rank.change_left = self.complete = None


def _give_states(heir: Filter, states: list[tuple[bytes, list[bytes]]]) -> None:
    heir.rescale([state.load(heir, (pickled, list(map(bytearray, buffers)))) for pickled, buffers in states])
