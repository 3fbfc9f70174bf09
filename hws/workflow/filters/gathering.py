"""The filters that wait for the whole of a relation: to pass it on, or to cut it into groups."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from pathlib import PurePath
from pickle import dumps, loads
from typing import Any

from hws.errors import InputError, suggest
from hws.filter import Filter
from hws.keys import comparable, hash_key
from hws.parts import Route
from hws.workflow.model.activity import Activity
from hws.workflow.model.spool import Record
from hws.workflow.planning.run import WorkflowRun


class Barrier(Filter):
    def __init__(self, run: WorkflowRun, relation: str) -> None:
        self.spool = run.spool(relation)

    def process_records(self, port: str, records: list[Record]) -> None:
        self.spool.add(records)

    def finish(self) -> None:
        for record in self.spool:
            self.send(record)
        self.spool.clear()


class ByGroup(Route):
    def __init__(self, activity: Activity) -> None:
        self.activity = activity

    def pick(self, record: Record) -> int:
        if self.consumers == 1:
            return 0
        return hash_key(_key(self.activity, record[1])) % self.consumers


class Grouper(Filter):
    """Sends each group as one record: its first place, its rows in order, and all their places."""

    def __init__(self, run: WorkflowRun, activity: Activity) -> None:
        self.activity = activity
        self.spool = run.spool(activity.inputs[0])
        self.numbers: dict[Hashable, int] = {}

    def process_records(self, port: str, records: list[Record]) -> None:
        numbers, activity = self.numbers, self.activity
        self.spool.add(
            [((numbers.setdefault(_key(activity, packed), len(numbers)), place), packed) for place, packed in records]
        )

    def finish(self) -> None:
        for _, group in itertools.groupby(self.spool, lambda record: record[0][0]):
            places, rows = zip(*((place, loads(packed)) for (_, place), packed in group), strict=True)
            self.send((places[0], dumps(list(rows)), places))
        self.spool.clear()


def _key(activity: Activity, packed: bytes) -> Hashable:
    row = loads(packed)
    try:
        return tuple([_label(row[name]) for name in activity.by])
    except KeyError as missing:
        problem = f'by= names "{missing.args[0]}", which the tuple {row!r:.200} lacks; {suggest(missing.args[0], row)}'
    except InputError as error:
        problem = f"it cannot group by {list(activity.by)}: {error}"
    raise InputError(f'activity "{activity.name}": {problem}')


def _label(value: Any) -> Hashable:
    """Equal for values of one group, and of a type that the engine can route by."""
    if type(value) in (str, int):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(_label, value))
    if isinstance(value, PurePath):
        return str(value)
    hash_key(value)  # So that what several ranks would refuse is refused on one too.
    return comparable(value)
