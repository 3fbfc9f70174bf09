"""What the first rank settles for all before any work: the fragments, and what may be reused."""

from __future__ import annotations

import os
import re
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.errors import InputError
from hws.topology.launch import Launch
from hws.workflow import history
from hws.workflow.model import Activity, Definition
from hws.workflow.optimiser import Fragment, Optimiser
from hws.workflow.programs.base import Fingerprint
from hws.workflow.provenance import database
from hws.workflow.reuse import store

if TYPE_CHECKING:
    from hws.workflow.algebra import Workflow


@dataclass
class Plan:
    fragments: list[Fragment]
    reasons: list[str]
    #: Tells this run's files from those of others.
    token: str
    #: Where activations have their folders.
    work: Path
    history: Path | None
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    #: The files of results that earlier runs left.
    segments: list[str] = field(default_factory=list)


def make_plan(workflow: Workflow, launch: Launch) -> Plan:
    definition, token = workflow.definition, os.urandom(6).hex()
    if not definition.depths:
        raise InputError("the workflow has no relation, so there is nothing to run")
    for activity in definition.activities.values():
        _check(activity, workflow.here)
    record = _history_file(workflow, launch)
    known = ordering = history.read(record) if record else {}
    reasons = [
        f"costs are from earlier runs, in {os.path.relpath(record)}" if known and record else "no costs are known"
    ]
    if checkpoint := launch.checkpoint and launch.checkpoint.absolute():
        # In another order, filters would meet tuples that the checkpoint has no answer for.
        ordering = store.prepare(checkpoint, known)
        work = checkpoint / "work"
        reasons.append("filters keep the order that they had when the checkpoint was begun")
    else:
        work = launch.run_dir / "work" if launch.run_dir else Path(tempfile.gettempdir(), f"hws-{token}")
    fragments = Optimiser(definition, launch.ranks, workflow.choices, known, ordering).fragments()
    plan = Plan(fragments, reasons, token, work, record if launch.run_dir else None)
    if checkpoint:
        plan.segments = store.list_segments(checkpoint)
        from hws.workflow.reuse.programs import fingerprint_all  # A run with no checkpoint loads none of that.

        plan.fingerprints, reuse_reasons = fingerprint_all(definition, workflow.here, workflow.params, launch)
        reasons += reuse_reasons
    if launch.run_dir:
        database.clear(launch.run_dir)
    return plan


def describe(definition: Definition, plan: Plan) -> dict[str, Any]:
    """The workflow and its plan as JSON data, for `check`, `graph` and the run directory."""
    fragment_of = {name: index for index, fragment in enumerate(plan.fragments) for name in fragment.written}
    activities = definition.activities.values()
    return {
        "activities": [
            {
                "name": activity.name,
                "operator": activity.operator,
                "program": activity.description,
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


def file_name(name: str) -> str:
    """Safe as the name of a file or a filter, and different for different names."""
    safe = re.sub(r"[^\w-]+", "-", name)[:50]
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode(errors='replace')):08x}"


def _check(activity: Activity, here: Path) -> None:
    try:
        if activity.program:
            activity.program.check(here)
        else:
            from hws.workflow.filters import sql  # DuckDB is slow to load.

            sql.check(activity.sql)
    except InputError as error:
        raise InputError(f'activity "{activity.name}": {error}') from None


def _history_file(workflow: Workflow, launch: Launch) -> Path | None:
    name = f"{file_name(workflow.name)}.{file_name(Path(launch.file).stem)}.json"
    return None if workflow.history is None else Path(workflow.history, name).absolute()
