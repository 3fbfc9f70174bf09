"""The changes that `ctl` asks for. Each is built, and takes its steps, while all ranks are at rest.

    BUILT --> DRAINING --> STARTING --> DONE

Every rank builds what a change needs before any applies it, so a bad one leaves the job as it was. An addition is done
at once. A removal lets the job run until the filter has drained. A rescale does too, and then until the new instances
have started, since what they inherit is in no checkpoint before that.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from hws.errors import TopologyError, suggest
from hws.filter import Filter
from hws.scheduler.control.editor import Editor
from hws.scheduler.plan.plan import Plan
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.task import Phase
from hws.scheduler.state import pickling
from hws.topology.amendments import with_dependants, without, without_order
from hws.topology.blame import Faults
from hws.topology.check import check_graph
from hws.topology.load import extend, toml_document
from hws.topology.model import FilterSpec, Graph
from hws.topology.parse import Fragment, inspect_files, parse_instances
from hws.topology.partitions import check_keys_can_move


class Stage(Enum):
    BUILT = auto()
    DRAINING = auto()
    STARTING = auto()
    DONE = auto()


class Change:
    """The constructor and `advance` are collective. The constructor raises `Refusal` on every rank if it is bad."""

    stage = Stage.BUILT

    def advance(self) -> None:
        """Takes the next step, once `count_left` is 0 on all ranks."""
        raise NotImplementedError

    def count_left(self) -> int:
        """What the stage still waits for on this rank."""
        return 0


class Stop(Change):
    def __init__(self, editor: Editor) -> None:
        self.sources = editor.rank.context.sources

    def advance(self) -> None:
        self.sources.request_end()
        self.stage = Stage.DONE


class Add(Change):
    def __init__(self, editor: Editor, file: str, text: str, overrides: dict[str, str]) -> None:
        def read() -> Fragment:
            suffix = f" (change {editor.amendments.count + 1})"
            return inspect_files(editor.graph, Fragment(file, toml_document(file, text), overrides, suffix))

        self.editor = editor
        self.fragment = editor.steps.from_first(read)
        self.graph = editor.steps.agree(lambda: extend(editor.graph, self.fragment))
        self.wiring = editor.wire(self.graph)

    def advance(self) -> None:
        self.editor.apply(self.graph, self.wiring, self.editor.amendments.adding(self.fragment))
        self.stage = Stage.DONE


class Remove(Change):
    def __init__(self, editor: Editor, name: str) -> None:
        def check() -> set[str]:
            names = with_dependants(editor.graph, _running_filter(editor.graph, name).name)
            _check_removal(editor.rank.plan, names)
            return names

        self.editor = editor
        self.names = editor.steps.agree(check)
        self.graph = without(editor.graph, self.names)
        self.wiring = editor.wire(self.graph)
        tasks, staying = editor.rank.tasks, {stream.spec.name for stream in self.wiring.context.plan.streams}
        self.tasks = [task for task in tasks if task not in self.wiring.ends]
        self.feeds = [feed for task in tasks for feed in task.feeds if feed.stream.spec.name not in staying]
        self.outlets = [(task, it) for task in tasks for it in task.outlets if it.stream.spec.name not in staying]

    def advance(self) -> None:
        if self.stage is Stage.BUILT:
            self._begin_draining()
            self.stage = Stage.DRAINING
        else:
            self.editor.conclude(self.tasks)
            self.editor.apply(self.graph, self.wiring, self.editor.amendments.removing(self.names))
            self.stage = Stage.DONE

    def count_left(self) -> int:
        tasks = sum(task.status().phase is not Phase.HALTED for task in self.tasks)
        return tasks + sum(not it.has_ended for it in self.feeds) + sum(not it.has_ended for _, it in self.outlets)

    def _begin_draining(self) -> None:
        for task, outlet in self.outlets:
            if task not in self.tasks:
                task.detach(outlet)
        for feed in self.feeds:
            feed.cut_off()
        for task in self.tasks:
            task.run_out()


class Rescale(Change):
    def __init__(self, editor: Editor, name: str, instances: str) -> None:
        def check() -> Graph:
            spec = _running_filter(editor.graph, name)
            _check_rescale(editor.rank, spec)
            spec = replace(spec, instances=parse_instances(instances, f'the instances of "{name}"'))
            graph = replace(editor.graph, filters={**editor.graph.filters, name: spec})
            check_graph(graph, faults := Faults(), running=graph.filters)
            faults.raise_if_any()
            check_keys_can_move(graph, spec)
            return without_order(graph, [name])

        self.editor = editor
        self.name = name
        self.graph = editor.steps.agree(check)
        self.wiring = editor.wire(self.graph, replacing=name)
        self.producers = [task for task in editor.rank.tasks if any(it.stream.target == name for it in task.outlets)]

    def advance(self) -> None:
        if self.stage is Stage.BUILT:
            for task in self.producers:
                task.suspend()
            for task in self.wiring.replaced:
                task.retire()
            self.stage = Stage.DRAINING
        elif self.stage is Stage.DRAINING:
            if self.graph.filters[self.name].use.overrides(Filter, "rescale"):
                self._hand_over_states()
            for task in self.producers:
                task.resume()
            self.editor.apply(self.graph, self.wiring, self.editor.amendments.rescaling(self.name))
            self.stage = Stage.STARTING
        else:
            self.stage = Stage.DONE

    def count_left(self) -> int:
        if self.stage is Stage.DRAINING:
            return sum(not task.status().is_done for task in self.wiring.replaced)
        return sum(task.status().phase is Phase.NEW for task in self.wiring.new_tasks)

    def _hand_over_states(self) -> None:
        own = {}
        for task in self.wiring.replaced:
            with task.guard:
                own[task.instance] = pickling.own_buffers(pickling.capture(task.filter))
        everyone = {
            instance: saved for some in self.editor.rank.link.allgather(own) for instance, saved in some.items()
        }
        for task in self.wiring.new_tasks:
            task.inherit([everyone[instance] for instance in sorted(everyone)])


def build(editor: Editor, request: dict[str, Any]) -> Change:
    kinds: dict[str, Callable[..., Change]] = {"stop": Stop, "add": Add, "remove": Remove, "rescale": Rescale}
    return kinds[request["verb"]](editor, **request["arguments"])


def _running_filter(graph: Graph, name: str) -> FilterSpec:
    if name not in graph.filters:
        raise TopologyError(f'the job has no filter "{name}"; {suggest(name, graph.filters)}')
    return graph.filters[name]


def _check_removal(plan: Plan, names: Collection[str]) -> None:
    for stream in plan.streams:
        if stream.cycle is not None and stream.source in names:
            raise TopologyError(f'"{stream.source}" is part of a cycle, and cannot be removed')
        if stream.source in names and stream.target not in names and stream.spec.after:
            raise TopologyError(f'"{stream.spec.name}" is held by `after`, so "{stream.source}" cannot be drained')


def _check_rescale(rank: Rank, spec: FilterSpec) -> None:
    if problem := _rescale_problem(rank, spec):
        raise TopologyError(f'"{spec.name}" cannot be rescaled: {problem}')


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
