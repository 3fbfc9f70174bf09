"""A workflow as plain data: its sources, its activities with their programs, and what it saves."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hws.scheduler.coordination import debugger
from hws.support import secrets
from hws.workflow.model.program import Runnable
from hws.workflow.model.tuples import Row, Schema

MAP, SPLIT_MAP, FILTER, REDUCE, QUERY = "Map", "SplitMap", "Filter", "Reduce", "Query"


@dataclass
class Activity:
    """Its output relation has its name."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    #: The length of its outputs' places.
    depth: int
    sql: str = ""
    #: The relation behind each table of the query.
    tables: Mapping[str, str] = field(default_factory=dict)
    by: tuple[str, ...] = ()
    columns: Schema | None = None
    reads: tuple[str, ...] | None = None
    writes: tuple[str, ...] | None = None
    timeout: float | None = None
    retries: int = 0
    #: The relation that collects the tuples on which it fails.
    failures: str | None = None
    isolate: bool = False

    @property
    def is_isolated(self) -> bool:
        """Whether a Python function runs in a child process. Other programs always do."""
        return (self.isolate or self.timeout is not None) and not debugger.is_enabled()

    @property
    def is_blocking(self) -> bool:
        return self.operator in (REDUCE, QUERY)


def file_name(name: str) -> str:
    """Safe as the name of a file or a filter, and different for different names."""
    safe = re.sub(r"[^\w-]+", "-", name)[:50]
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode(errors='replace')):08x}"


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
