"""From a workflow's definition to a plan, on the first rank, and from that to a topology, on every rank.

Programs run on every rank. Sources, queries, barriers and writers have one instance, beside the recorder on
the first rank, and every filter reports to the recorder.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.messages import secrets
from hws.support.spill import scratch_folder
from hws.topology.builder import Topology
from hws.topology.launch import Launch
from hws.workflow import history, model
from hws.workflow.filters import relations
from hws.workflow.filters.reporting import Closer, Recorder, ReportingFilter
from hws.workflow.filters.worker import RoundWorker, Stage, Worker, may_use_rounds
from hws.workflow.model import Activity, Definition, WorkflowFragment, WorkflowPlan, WorkflowRun, file_name
from hws.workflow.optimiser import ON_DEMAND, TUPLE_FIRST, Optimiser
from hws.workflow.provenance import database
from hws.workflow.provenance.journal import Journal

_RECORDER = "provenance"


def make_plan(definition: Definition, launch: Launch) -> WorkflowPlan:
    if not definition.depths:
        raise InputError("the workflow has no relation, so there is nothing to run")
    for activity in definition.activities.values():
        _check(activity, definition.here)
    name = f"{file_name(definition.name)}.{file_name(Path(launch.file).stem)}.json"
    record = None if definition.history is None else Path(definition.history, name).absolute()
    known = ordering = history.read(record) if record else {}
    reason = f"costs are from earlier runs, in {os.path.relpath(record)}" if known and record else "no costs are known"
    token = os.urandom(6).hex()
    work = launch.run_dir / "work" if launch.run_dir else Path(scratch_folder(), f"hws-{token}")
    plan = WorkflowPlan([], [reason], token, work, record if launch.run_dir else None)
    if launch.checkpoint:
        from hws.workflow.reuse.cache import plan_reuse  # A run with no checkpoint loads none of that.

        ordering = plan_reuse(definition, launch, plan, known)
    plan.fragments = Optimiser(definition, launch.ranks, known, ordering).fragments()
    if launch.run_dir:
        database.clear(launch.run_dir)
    return plan


def _check(activity: Activity, here: Path) -> None:
    try:
        if activity.program:
            activity.program.check(here)
        else:
            from hws.workflow.sql import syntax  # DuckDB is slow to load.

            syntax.check(activity.sql)
    except InputError as error:
        raise InputError(f'activity "{activity.name}": {error}') from None


def _describe(definition: Definition, plan: WorkflowPlan) -> dict[str, Any]:
    """The workflow and its plan as JSON data, for `check`, `graph` and the run directory."""
    fragment_of = {name: index for index, fragment in enumerate(plan.fragments) for name in fragment.written}
    activities = definition.activities.values()
    return {
        "activities": [
            {
                "name": activity.name,
                "operator": activity.operator,
                "program": secrets.hide(str(activity.program or activity.sql)),
                "inputs": list(activity.inputs),
                "fragment": fragment_of[activity.name],
            }
            for activity in activities
        ],
        "relations": [
            *({"name": source.name, "source": source.description} for source in definition.sources.values()),
            *({"name": one.failures, "source": f"the failures of {one.name}"} for one in activities if one.failures),
        ],
        "fragments": [
            {"name": fragment.output, "activities": fragment.order}
            | {key: getattr(fragment, key) for key in ("strategy", "dispatch", "stored", "reasons")}
            for fragment in plan.fragments
        ],
        "reasons": plan.reasons,
    }


class Compiler:
    def __init__(self, run: WorkflowRun) -> None:
        self.run = run
        self.definition = run.definition
        self.graph = Topology(_literal(self.definition.name), _literal(run.definition.params.data))
        #: The port that each relation leaves by.
        self.ports: dict[str, str] = {}

    def topology(self) -> Topology:
        description = _describe(self.definition, self.run.plan)
        journal = Journal(self.run, description)
        self.graph.document["workflow"] = description
        self.graph.filter(_RECORDER, Recorder, params={"journal": journal})
        self.graph.write(_RECORDER, {"use": Closer, "journal": journal})
        for source in self.definition.sources.values():
            name = self.ports[source.name] = self._add(source.name, relations.Numberer, source=source)
            if source.reader:
                self.graph.read(_literal(source.reader), name)
        for fragment in self.run.plan.fragments:
            first = self.definition.activities[fragment.written[0]]
            if first.operator == model.QUERY:
                name = self.ports[first.name] = self._add(first.name, relations.Query, activity=first)
                for number, relation in enumerate(first.inputs):
                    self.graph.stream(self.ports[relation], f"{name}.{number}")
            else:
                self._add_workers(fragment, first)
        for save in self.definition.saves:
            writer = {"use": relations.Saver, "path": _literal(save.path)}
            self.graph.write(self.ports[save.relation], {**writer, "run": self.run, "journal": journal, "save": save})
        return self.graph

    def _add_workers(self, fragment: WorkflowFragment, first: Activity) -> None:
        (origin,) = first.inputs
        stages = [Stage(fragment.order, fragment.written, origin, fragment.output)]
        if fragment.strategy != TUPLE_FIRST:
            stages = [Stage([it], [it], origin, it if it == fragment.output else None) for it in fragment.order]
        port, relation = self.ports[origin], origin
        for stage in stages:
            if first.operator == model.REDUCE:
                grouper = self._add(f"{first.name}-groups", relations.Grouper, everywhere=True, activity=first)
                self.graph.stream(port, grouper, route={"use": relations.ByGroup, "activity": first})
                port = grouper
            elif fragment.strategy != TUPLE_FIRST:
                barrier = self._add(f"{stage.written[0]}-barrier", relations.Barrier, relation=relation)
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
        if issubclass(use, ReportingFilter):
            self.graph.stream(f"{name}.report", _RECORDER)
        return name


def _literal(value: Any) -> Any:
    """Keeps the topology from filling in `${...}`."""
    if type(value) is dict:
        return {key: _literal(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_literal, value))
    return value.replace("${", "$${") if isinstance(value, str) else value
