"""A workflow as plain data: its sources, its activities with their programs, and what it saves."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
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
    path: str = field(repr=False)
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
