"""What the first rank settles for all before any work: the fragments, and what may be reused."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.support.spill import scratch_folder
from hws.topology.launch import Launch
from hws.workflow.model import history
from hws.workflow.model.activity import Activity, file_name
from hws.workflow.model.definition import Definition
from hws.workflow.model.events import Subscription
from hws.workflow.model.params import Params
from hws.workflow.model.program import ProgramFingerprint, Runnable
from hws.workflow.planning.optimiser import Choices, Optimiser, WorkflowFragment
from hws.workflow.reuse import store, submission
from hws.workflow.reuse.submission import Submission


@dataclass(frozen=True)
class WorkflowSettings:
    """What a workflow has besides its relations."""

    #: The folder of the workflow's file.
    here: Path
    params: Params
    seed: int
    provenance: bool
    history: str | os.PathLike[str] | None
    choices: Choices
    subscribed: list[Subscription]


@dataclass
class WorkflowPlan:
    fragments: list[WorkflowFragment]
    reasons: list[str]
    #: Tells this run's files from those of others.
    token: str
    #: Where activations have their folders.
    work: Path
    #: Where this run's costs are to be recorded.
    history: Path | None
    fingerprints: dict[str, ProgramFingerprint] = field(default_factory=dict)
    #: The files of results that earlier runs left.
    segments: list[str] = field(default_factory=list)
    submission: Submission | None = None


def make_plan(definition: Definition, settings: WorkflowSettings, launch: Launch) -> WorkflowPlan:
    token = os.urandom(6).hex()
    if not definition.depths:
        raise InputError("the workflow has no relation, so there is nothing to run")
    for activity in definition.activities.values():
        _check(activity, definition.programs.get(activity.name), settings.here)
    record = _history_file(definition.name, settings, launch)
    known = ordering = history.read(record) if record else {}
    reasons = [
        f"costs are from earlier runs, in {os.path.relpath(record)}" if known and record else "no costs are known"
    ]
    if checkpoint := launch.checkpoint and launch.checkpoint.absolute():
        # In another order, filters would meet tuples that the checkpoint has no answer for.
        ordering = store.prepare(checkpoint, known)
        work = store.work_folder(checkpoint)
        reasons.append("filters keep the order that they had when the checkpoint was begun")
    else:
        work = launch.run_dir / "work" if launch.run_dir else Path(scratch_folder(), f"hws-{token}")
    fragments = Optimiser(definition, launch.ranks, settings.choices, known, ordering).fragments()
    plan = WorkflowPlan(fragments, reasons, token, work, record if launch.run_dir else None)
    if checkpoint:
        plan.submission = submission.begin(launch)
        plan.segments = store.list_segments(checkpoint)
        store.write_index(checkpoint, plan.segments)
        from hws.workflow.reuse.cache import fingerprint_all  # A run with no checkpoint loads none of that.

        plan.fingerprints, reuse_reasons = fingerprint_all(definition, settings.here, settings.params, launch)
        reasons += reuse_reasons
    return plan


def describe(definition: Definition, plan: WorkflowPlan) -> dict[str, Any]:
    """The workflow and its plan as JSON data, for `check`, `graph` and the run directory."""
    fragment_of = {name: index for index, fragment in enumerate(plan.fragments) for name in fragment.written}
    activities = definition.activities.values()
    return {
        "activities": [
            {
                "name": activity.name,
                "operator": activity.operator,
                "program": definition.program_text(activity.name),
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
            {
                "name": fragment.output,
                "activities": fragment.order,
                **{key: getattr(fragment, key) for key in ("strategy", "dispatch", "stored", "reasons")},
            }
            for fragment in plan.fragments
        ],
        "reasons": plan.reasons,
    }


def _check(activity: Activity, program: Runnable | None, here: Path) -> None:
    try:
        if program:
            program.check(here)
        else:
            from hws.workflow.sql import syntax

            syntax.check(activity.sql)
    except InputError as error:
        raise InputError(f'activity "{activity.name}": {error}') from None


def _history_file(workflow: str, settings: WorkflowSettings, launch: Launch) -> Path | None:
    name = f"{file_name(workflow)}.{file_name(Path(launch.file).stem)}.json"
    return None if settings.history is None else Path(settings.history, name).absolute()
