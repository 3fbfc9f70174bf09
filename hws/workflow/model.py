"""A workflow as plain data, and the form in which its tuples travel.

A tuple travels pickled, so no program can change what another sees, however the activities are grouped. Its
place says where it stands in its relation: a source numbers its rows, a SplitMap appends the number of each
output, and the rest keep the place that they got. Places order the results and lead back to the inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hws import batches
from hws.support import secrets
from hws.workflow.programs.base import Runnable

MAP, SPLIT_MAP, FILTER, REDUCE, QUERY = "Map", "SplitMap", "Filter", "Reduce", "Query"

Row = dict[str, Any]
Place = tuple[int, ...]
#: Each column's type, or None for any.
Schema = Mapping[str, type | None]


@dataclass
class Source:
    """A relation that no activity makes. It has either `rows` or a `reader`."""

    name: str
    description: str
    rows: Callable[[], Iterable[Row]] | None = None
    reader: dict[str, Any] | None = field(default=None, repr=False)
    columns: list[str] = field(default_factory=list)
    files: tuple[str, ...] = ()


@dataclass
class Activity:
    """Its output relation has its name."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    #: The length of its outputs' places.
    depth: int
    program: Runnable | None = None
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

    @property
    def description(self) -> str:
        return secrets.hide(str(self.program or self.sql))

    @property
    def is_blocking(self) -> bool:
        return self.operator in (REDUCE, QUERY)


@dataclass
class Save:
    relation: str
    path: str = field(repr=False)
    options: dict[str, Any] = field(repr=False)


@dataclass
class Definition:
    """Activities are in the order of their making, so each comes after its inputs."""

    name: str
    sources: dict[str, Source] = field(default_factory=dict)
    activities: dict[str, Activity] = field(default_factory=dict)
    saves: list[Save] = field(default_factory=list)
    #: Relations that the user wants stored, each with "memory", "disk" or None for either.
    stored: dict[str, str | None] = field(default_factory=dict)
    #: The length of the places of every relation.
    depths: dict[str, int] = field(default_factory=dict)

    def consumers(self, relation: str) -> list[Activity]:
        return [activity for activity in self.activities.values() if relation in activity.inputs]

    def unfiltered(self, relation: str) -> str:
        """The relation that this one is a subset of, which has the same columns."""
        while (activity := self.activities.get(relation)) and activity.operator == FILTER:
            relation = activity.inputs[0]
        return relation


def place_text(place: Place) -> str:
    return str(place[0]) if len(place) == 1 else ".".join(map(str, place))


def as_rows(value: Any) -> Iterable[Any]:
    """The rows of an Arrow table or a data frame. Anything else is taken to be rows already."""
    if batches.is_table(value):
        return batches.rows(value)
    if hasattr(value, "to_pylist"):
        return value.to_pylist()
    if hasattr(value, "to_dicts"):
        return value.to_dicts()
    return value.to_dict("records") if hasattr(value, "itertuples") else value
