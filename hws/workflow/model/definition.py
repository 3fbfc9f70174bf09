"""A workflow as plain data: its sources, its activities with their programs, and what it saves."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from hws.support import secrets
from hws.workflow.model.activity import FILTER, Activity
from hws.workflow.model.program import Runnable
from hws.workflow.model.tuples import Row


@dataclass
class SourceRelation:
    """A relation that no activity makes. It has either `rows` or a `reader`."""

    name: str
    description: str
    rows: Callable[[], Iterable[Row]] | None = None
    reader: dict[str, Any] | None = field(default=None, repr=False)
    columns: list[str] = field(default_factory=list)
    files: tuple[str, ...] = ()


@dataclass
class Save:
    relation: str
    #: None if the tuples go to the caller of the run.
    path: str | None = field(repr=False)
    options: dict[str, Any] = field(repr=False)


@dataclass
class Definition:
    """Activities are in the order of their making, so each comes after its inputs."""

    name: str
    sources: dict[str, SourceRelation] = field(default_factory=dict)
    activities: dict[str, Activity] = field(default_factory=dict)
    #: By activity. A query has none.
    programs: dict[str, Runnable] = field(default_factory=dict)
    saves: list[Save] = field(default_factory=list)
    #: Relations that the user wants stored, each with "memory", "disk" or None for either.
    stored: dict[str, str | None] = field(default_factory=dict)
    #: The length of the places of every relation.
    depths: dict[str, int] = field(default_factory=dict)

    def saved_paths(self) -> list[str]:
        return [save.path for save in self.saves if save.path is not None]

    def to_collect(self, relation: str) -> Definition:
        """Only what the relation is made from. It goes to the caller, and nothing is saved."""
        needed = {relation}
        for activity in reversed(self.activities.values()):
            if needed & {activity.name, activity.failures}:
                needed |= {activity.name, activity.failures or activity.name, *activity.inputs}
        kept: dict[str, Any] = {
            part: {name: value for name, value in getattr(self, part).items() if name in needed}
            for part in ("sources", "activities", "programs", "stored", "depths")
        }
        return replace(self, **kept, saves=[Save(relation, None, {})])

    def consumers(self, relation: str) -> list[Activity]:
        return [activity for activity in self.activities.values() if relation in activity.inputs]

    def program_text(self, activity: str) -> str:
        """The activity's program or SQL, as it may be shown."""
        return secrets.hide(str(self.programs.get(activity) or self.activities[activity].sql))

    def unfiltered(self, relation: str) -> str:
        """The relation that this one is a subset of, which has the same columns."""
        while (activity := self.activities.get(relation)) and activity.operator == FILTER:
            relation = activity.inputs[0]
        return relation
