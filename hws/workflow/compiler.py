"""From a workflow and its plan to a topology.

Programs run on every rank. Sources, queries, barriers and writers have one instance, beside the recorder on
the first rank, and every filter reports to the recorder.
"""

from __future__ import annotations

from typing import Any

from hws.topology.builder import Topology
from hws.workflow.filters.gathering import Barrier, ByGroup, Grouper
from hws.workflow.filters.query import Query
from hws.workflow.filters.reporting import Closer, Recorder
from hws.workflow.filters.saving import RelationCollector, Saver
from hws.workflow.filters.source import Numberer
from hws.workflow.filters.worker import RoundWorker, Stage, Worker, may_use_rounds
from hws.workflow.model.activity import QUERY, REDUCE, Activity, file_name
from hws.workflow.planning.optimiser import ON_DEMAND, TUPLE_FIRST, WorkflowFragment
from hws.workflow.planning.plan import describe
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.provenance.journal import Journal

_RECORDER = "provenance"


def compile_workflow(run: WorkflowRun) -> Topology:
    return _Compiler(run).topology()


class _Compiler:
    def __init__(self, run: WorkflowRun) -> None:
        self.run = run
        self.definition = run.definition
        self.plan = run.plan
        self.graph = Topology(_literal(self.definition.name), _literal(run.params.data))
        #: The port that each relation leaves by.
        self.ports: dict[str, str] = {}

    def topology(self) -> Topology:
        description = describe(self.definition, self.plan)
        journal = Journal(self.run, description)
        self.graph.document["workflow"] = description
        self.graph.filter(_RECORDER, Recorder, params={"journal": journal})
        self.graph.write(_RECORDER, {"use": Closer, "journal": journal})
        for source in self.definition.sources.values():
            name = self.ports[source.name] = self._add(source.name, Numberer, source=source)
            if source.reader:
                self.graph.read(_literal(source.reader), name)
        for fragment in self.plan.fragments:
            first = self.definition.activities[fragment.written[0]]
            if first.operator == QUERY:
                self._add_query(first)
            else:
                self._add_workers(fragment, first)
        for save in self.definition.saves:
            writer = {"use": Saver, "path": _literal(save.path)} if save.path else {"use": RelationCollector}
            self.graph.write(self.ports[save.relation], {**writer, "run": self.run, "journal": journal, "save": save})
        return self.graph

    def _add_query(self, activity: Activity) -> None:
        name = self.ports[activity.name] = self._add(activity.name, Query, activity=activity)
        for number, relation in enumerate(activity.inputs):
            self.graph.stream(self.ports[relation], f"{name}.{number}")

    def _add_workers(self, fragment: WorkflowFragment, first: Activity) -> None:
        (origin,) = first.inputs
        if fragment.strategy == TUPLE_FIRST:
            stages = [Stage(fragment.order, fragment.written, origin, fragment.output)]
        else:
            stages = [
                Stage([name], [name], origin, name if name == fragment.output else None) for name in fragment.order
            ]
        port, relation = self.ports[origin], origin
        for stage in stages:
            if first.operator == REDUCE:
                grouper = self._add(f"{first.name}-groups", Grouper, everywhere=True, activity=first)
                self.graph.stream(port, grouper, route={"use": ByGroup, "activity": first})
                port = grouper
            elif fragment.strategy != TUPLE_FIRST:
                barrier = self._add(f"{stage.written[0]}-barrier", Barrier, relation=relation)
                self.graph.stream(port, barrier)
                port = barrier
            relation = stage.written[-1]
            use = RoundWorker if may_use_rounds(self.run, stage) else Worker
            worker = self._add(relation, use, everywhere=True, stage=stage)
            self.graph.stream(port, worker, route="demand" if fragment.dispatch == ON_DEMAND else "round-robin")
            for number, name in enumerate(stage.written):
                if failures := self.definition.activities[name].failures:
                    self.ports[failures] = f"{worker}.failures-{number}"
            port = worker
        self.ports[fragment.output] = port

    def _add(self, title: str, use: type, *, everywhere: bool = False, **params: Any) -> str:
        name = file_name(title)
        while name in self.graph.document["filters"]:
            name += "_"
        place = {"instances": "all"} if everywhere else {"beside": _RECORDER}
        self.graph.filter(name, use, params={"run": self.run, **params}, **place)
        if use not in (Grouper, Barrier):
            self.graph.stream(f"{name}.report", _RECORDER)
        return name


def _literal(value: Any) -> Any:
    """Keeps the topology from filling in `${...}`."""
    if type(value) is dict:
        return {key: _literal(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_literal, value))
    return value.replace("${", "$${") if isinstance(value, str) else value
