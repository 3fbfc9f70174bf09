"""What the filters of one workflow share within a process."""

from __future__ import annotations

import os
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.support import exit_cleanup
from hws.topology.launch import Launch
from hws.workflow.model import Row
from hws.workflow.optimiser import MEMORY_BYTES
from hws.workflow.params import Noticeboard
from hws.workflow.planning import Plan
from hws.workflow.reuse.fingerprint import Walker
from hws.workflow.reuse.store import Store
from hws.workflow.spool import Spool

if TYPE_CHECKING:
    from hws.workflow.algebra import Workflow

_PLAIN = frozenset({str, int, float, bool, type(None)})


class Run:
    def __init__(self, workflow: Workflow, launch: Launch, plan: Plan) -> None:
        self.definition = workflow.definition
        self.params = workflow.params
        self.seed = workflow.seed
        self.here = workflow.here
        self.subscribed = workflow.subscribed
        self.launch = launch
        self.plan = plan
        self.has_provenance = bool(workflow.provenance and launch.run_dir)
        self.produced = f"{plan.work}/"
        #: The columns of sources and queries, for relations that end up empty. Only the first rank has them.
        self.columns: dict[str, list[str]] = {}

    def __str__(self) -> str:
        return f"a run of {self.definition.name}"

    @cached_property
    def work(self) -> Path:
        if not (self.launch.run_dir or self.launch.checkpoint):
            exit_cleanup.remove_at_exit(os.fspath(self.plan.work))
        return self.plan.work

    @cached_property
    def noticeboard(self) -> Noticeboard:
        return Noticeboard(self.work / f".params-{self.plan.token}", self.params)

    @cached_property
    def store(self) -> Store:
        assert self.launch.checkpoint
        return Store(self.launch.checkpoint.absolute(), self.plan.segments)

    def digest(self, value: Any) -> bytes:
        return Walker(self.produced).digest(value)

    def seed_for(self, activity: str, rows: list[Row]) -> int:
        is_plain = len(rows) == 1 and _PLAIN.issuperset(map(type, rows[0].values()))
        content = rows if is_plain else self.digest(rows)
        return int.from_bytes(sha256(ascii((self.seed, activity, content)).encode()).digest()[:4], "big") >> 1

    def spool(self, relation: str) -> Spool:
        """Where the relation waits for a consumer that needs all of it."""
        on_disk = any(fragment.output == relation and fragment.stored == "disk" for fragment in self.plan.fragments)
        on_disk = on_disk or self.definition.stored.get(relation) == "disk"
        return Spool(MEMORY_BYTES // 16 if on_disk else MEMORY_BYTES)

    def known_columns(self, relation: str) -> list[str]:
        origin = self.definition.unfiltered(relation)
        activity = self.definition.activities.get(origin)
        return list(activity.columns) if activity and activity.columns else self.columns.get(origin, [])
