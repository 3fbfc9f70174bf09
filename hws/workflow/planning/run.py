"""What the filters of one workflow share within a process."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.support import digests, exit_cleanup
from hws.topology.launch import Launch
from hws.workflow.fingerprints.values import Digester
from hws.workflow.model.definition import Definition
from hws.workflow.model.params import ParamChanges
from hws.workflow.model.spool import MEMORY_BYTES, Spool
from hws.workflow.model.tuples import Row
from hws.workflow.planning.plan import WorkflowPlan, WorkflowSettings

if TYPE_CHECKING:
    from hws.workflow.reuse.cache import RankReuse

_PLAIN = frozenset({str, int, float, bool, type(None)})


class WorkflowRun:
    def __init__(self, definition: Definition, settings: WorkflowSettings, launch: Launch, plan: WorkflowPlan) -> None:
        self.definition = definition
        self.params = settings.params
        self.seed = settings.seed
        self.here = settings.here
        self.subscribed = settings.subscribed
        self.launch = launch
        self.plan = plan
        self.has_provenance = bool(settings.provenance and launch.run_dir)
        #: Every file that an activation makes has a path that begins with this.
        self.produced = f"{plan.work}/"
        #: The columns of sources and queries, for relations that end up empty. Only the first rank has them.
        self._columns: dict[str, list[str]] = {}

    def __str__(self) -> str:
        return f"a run of {self.definition.name}"

    @cached_property
    def work(self) -> Path:
        if not (self.launch.run_dir or self.launch.checkpoint):
            exit_cleanup.remove_at_exit(os.fspath(self.plan.work))
        return self.plan.work

    @cached_property
    def param_changes(self) -> ParamChanges:
        return ParamChanges(self.work / f".params-{self.plan.token}", self.params)

    @cached_property
    def reuse(self) -> RankReuse | None:
        if not self.launch.checkpoint:
            return None
        from hws.workflow.reuse.cache import RankReuse  # A run with no checkpoint loads none of that.

        plan = self.plan
        assert plan.submission
        settled = plan.fingerprints, plan.segments, plan.reasons, plan.submission
        return RankReuse(self.definition, self.here, self.params, self.launch, *settled)

    def digest(self, value: Any) -> bytes:
        return Digester(self.produced).digest(value)

    def seed_for(self, activity: str, rows: list[Row]) -> int:
        is_plain = len(rows) == 1 and _PLAIN.issuperset(map(type, rows[0].values()))
        content = rows if is_plain else self.digest(rows)
        return int.from_bytes(digests.of_bytes(ascii((self.seed, activity, content)).encode())[:4], "big") >> 1

    def spool(self, relation: str) -> Spool:
        """Where the relation waits for a consumer that needs all of it."""
        on_disk = any(fragment.output == relation and fragment.stored == "disk" for fragment in self.plan.fragments)
        on_disk = on_disk or self.definition.stored.get(relation) == "disk"
        return Spool(MEMORY_BYTES // 16 if on_disk else MEMORY_BYTES)

    def note_columns(self, relation: str, columns: list[str]) -> None:
        self._columns[relation] = columns

    def known_columns(self, relation: str) -> list[str]:
        origin = self.definition.unfiltered(relation)
        activity = self.definition.activities.get(origin)
        return list(activity.columns) if activity and activity.columns else self._columns.get(origin, [])
