"""Gives the rows of a source their places, and the form in which tuples travel."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from pickle import PicklingError, dumps
from typing import Any

from hws import batches
from hws.errors import InputError, suggest
from hws.workflow.filters.reporting import ReportingFilter
from hws.workflow.model.definition import SourceRelation
from hws.workflow.model.events import StoredTuple
from hws.workflow.model.spool import Record
from hws.workflow.model.tuples import Row
from hws.workflow.planning.run import WorkflowRun


class Numberer(ReportingFilter):
    def __init__(self, run: WorkflowRun, source: SourceRelation) -> None:
        self.run = run
        self.source = source
        self.count = 0

    def start(self) -> None:
        super().start()
        self.run.note_columns(self.source.name, self.source.columns)
        self.is_used = "out" in self.outputs

    def generate(self) -> Iterator[Record]:
        for row in self.source.rows() if self.source.rows else ():
            record = self._number(row)
            if self.is_used:
                yield record

    def process(self, port: str, record: Any) -> None:
        numbered = self._number(_as_row(record))
        if self.is_used:
            self.send(numbered)

    def _number(self, row: Row) -> Record:
        name, place = self.source.name, (self.count,)
        if not (self.count or self.source.columns):
            self.run.note_columns(name, list(row))
        try:
            packed = dumps(self._with_paths(row) if self.source.files else row)
        except (InputError, PicklingError, TypeError, AttributeError) as error:
            raise InputError(f'relation "{name}" ({self.source.description}), row {self.count + 1}: {error}') from None
        self.count += 1
        if self.on_store:
            self.announce(StoredTuple(name, place, packed))
        return place, packed

    def _with_paths(self, row: Row) -> Row:
        paths = {}
        for column in self.source.files:
            if column not in row:
                raise InputError(f'files= names "{column}", which is no column; {suggest(column, row)}')
            if row[column]:
                paths[column] = Path(os.path.abspath(row[column]))
                if not paths[column].exists():
                    raise InputError(f"there is no file {paths[column]}")
        return row | paths


def _as_row(record: Any) -> Row:
    if isinstance(record, dict):
        return record
    if names := getattr(getattr(record, "dtype", None), "names", None):
        return {name: _plain(record[name]) for name in names}
    return {"line" if isinstance(record, str) else "value": record}


def _plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that the other formats would give."""
    is_scalar = hasattr(value, "dtype") and not batches.is_array(value) and value.dtype.kind not in "mM"
    return value.item() if is_scalar else value
