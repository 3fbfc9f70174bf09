"""How a writer's rows become files. `PlainOutput` makes one file, which shows when the job is done.

`LiveOutput` and `PartitionedOutput` make many, each by a `PlainOutput` with a copy of the writer.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hws.io.columns import records
from hws.io.columns.records import Unfit
from hws.io.writing.format import ColumnFormat, PreparedRows, PreparingFormat, are_empty_dicts, checked_rows
from hws.io.writing.output import Output, ReportingSender
from hws.io.writing.writer import FileWriter
from hws.support import staging

if TYPE_CHECKING:
    from hws.io.writing.ordering import RowOrder

#: How many rows of nulls are made at a time.
NULL_ROWS = 1 << 16


class OutputStrategy(ReportingSender):
    #: Whether more producers write the same output sooner.
    gains_from_instances = False

    def __init__(self, writer: FileWriter, **context: Any) -> None:
        vars(self).update(context)
        self.writer, self.path = self._with_context(writer), writer.output.path
        self.gather = "{instance}" not in writer.path and not writer.partition_by
        self.undoable = bool(writer.partition_by) or not writer.output.is_direct
        self.resume = "attributes" if writer.live else None
        #: Set by `finish` if the other instances' parts may still change the columns. Otherwise it settles by itself.
        self._awaits_schemas = False
        finds_columns = isinstance(writer, ColumnFormat) and not (writer.columns or writer.partition_by)
        self._empty_dicts = EmptyDicts(is_needed=finds_columns)

    @property
    def can_go_on_in_place(self) -> bool:
        """Whether `save_state` and the files of the writer's `output` are all that a resume needs."""
        return self.undoable and None not in self._progress_names()

    def send(self, record: Any) -> None:
        self.send_batch([record])

    def send_records(self, records: list[Any]) -> None:
        if records:
            self.send_batch(records)

    def send_batch(self, batch: Any) -> None:
        for rows in self._empty_dicts.filled(checked_rows(self.writer, batch)):
            self._take(rows)

    def settle(self, schemas: Sequence[Any]) -> None:
        if self._awaits_schemas:
            self._awaits_schemas = False
            self._close(schemas)

    def _take(self, rows: Any) -> None:
        """A list of records that is not empty, or a batch."""
        raise NotImplementedError

    def _close(self, schemas: Sequence[Any]) -> None:
        """Ends the output. `schemas` are the `written_schema` of the instances, if it has waited for them."""
        raise NotImplementedError

    def _one_file(self, output: Output, **options: Any) -> PlainOutput:
        writer = dataclasses.replace(self.writer, path=output.path, partition_by=None, **options)
        writer.output = output
        return PlainOutput(self._with_context(writer), upstream=self.upstream)

    def _with_context(self, writer: FileWriter) -> FileWriter:
        """A format knows what every part does."""
        for name in ("stream", "producer", "consumer", "instance", "instances"):
            vars(writer).setdefault(name, getattr(self, name))
        return writer

    def _progress_names(self) -> list[Sequence[str] | None]:
        """Of each of the format's classes. One that has no list may have state that hws does not know of."""
        return [vars(cls).get("progress_names") for cls in type(self.writer).__mro__ if issubclass(cls, FileWriter)]


@dataclasses.dataclass
class EmptyDicts:
    """A run of `{}` shows no columns, so it becomes rows of nulls with the names of the first rows that do."""

    is_needed: bool
    #: None until such rows have come. The empty dicts are counted meanwhile.
    names: Sequence[str] | None = None
    waiting: int = 0

    def filled(self, rows: Any) -> Iterator[Any]:
        """What can be written now."""
        if are_empty := self.is_needed and are_empty_dicts(rows):
            self.waiting += len(rows)
        elif self.is_needed and self.names is None and len(rows):
            self.names = getattr(rows.schema, "names", ()) if isinstance(rows, PreparedRows) else records.names_of(rows)
        if self.names is not None:
            yield from self.nulls(self.names)
        if not are_empty:
            yield rows

    def nulls(self, names: Sequence[str]) -> Iterator[list[Any]]:
        while count := min(self.waiting, NULL_ROWS):
            self.waiting -= count
            yield [dict.fromkeys(names)] * count


class PlainOutput(OutputStrategy):
    def __init__(self, writer: FileWriter, **context: Any) -> None:
        super().__init__(writer, **context)
        self._order: RowOrder | None = None
        self._has_had_rows = self._has_had_batch = False
        self._schema: Any = None
        if isinstance(writer, ColumnFormat) and self.upstream:
            writer.hints = self.upstream
        if isinstance(writer, PreparingFormat) and self.gather and self.undoable and writer.index is None:
            self.gains_from_instances = writer.prepares

    def files(self) -> list[str]:
        parts = [self._part(number) for number in range(1 if self.gather else self.instances)]
        for part in parts:
            part.check()
        return [part.path for part in [*parts, *self._stale_parts()] if not part.is_direct]

    def claimed_paths(self) -> list[str]:
        if self.gather:
            return []
        # If another output took the next number, the commit would remove it as a part of an earlier run.
        return [re.escape(os.path.realpath(self._part(self.instances + len(self._stale_parts())).path))]

    def start(self) -> None:
        writer = self.writer
        if self.instance == 0 or "{instance}" in os.path.dirname(writer.path):
            staging.sweep(writer.output.scratch_folder)
        writer.output.make_folder()
        writer.open()
        if writer.index is not None:
            from hws.io.writing.ordering import RowOrder

            self._order = RowOrder(writer.index, writer.write, writer.output.scratch_folder)

    def save_state(self) -> dict[str, Any] | None:
        """Later writing does not change it. None for a device, where a resumed job begins anew."""
        if not self.undoable:
            return None
        names = [name for names in self._progress_names() for name in names or ()]
        return {
            "attributes": {name: copy.deepcopy(getattr(self.writer, name)) for name in names},
            "format": self.writer.format_state(),
            "order": self._order and self._order.progress(),
            "has_had": (self._has_had_rows, self._has_had_batch),
            "empty_dicts": dataclasses.asdict(self._empty_dicts),
        }

    def restore_state(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        if self._order:
            self._order.restore_progress(state["order"])
        self._has_had_rows, self._has_had_batch = state["has_had"]
        vars(self._empty_dicts).update(state["empty_dicts"])
        vars(self.writer).update(state["attributes"])
        self.writer.restore_format_state(state["format"])

    def finish(self) -> None:
        writer = self.writer
        if self._order:
            self._order.finish()
        if isinstance(writer, ColumnFormat):
            self._schema = writer.part_schema() if self._has_had_rows else None
            may_change = writer.changes_types or not self._has_had_rows
            self._awaits_schemas = may_change and bool(self.upstream) and not writer.output.is_direct
        if not self._awaits_schemas:
            self._close([])

    def written_schema(self) -> tuple[Any, Sequence[str]] | None:
        """The format's own, and names for a part that has had only empty dicts."""
        if isinstance(self.writer, ColumnFormat) and self._awaits_schemas and self._has_had_rows:
            self._schema = self.writer.part_schema()
        return None if self._schema is None else (self._schema, self._empty_dicts.names or ())

    def commit(self) -> None:
        self.settle([])
        self.writer.output.commit()
        if self.instance == 0:
            for part in reversed(self._stale_parts()):  # What a crash leaves is still consecutive.
                part.remove()

    def discard(self) -> None:
        with suppress(OSError, RuntimeError):
            self.writer.abandon()
        self.writer.output.discard()

    def _take(self, rows: Any) -> None:
        self._has_had_rows |= len(rows) > 0
        self._has_had_batch = True
        if self._order:
            self._order.add(rows)
        elif isinstance(rows, PreparedRows):
            assert isinstance(self.writer, PreparingFormat)
            self.writer.write_prepared(rows)
        else:
            self.writer.write(rows)

    def _close(self, schemas: Sequence[tuple[Any, Sequence[str]]]) -> None:
        if isinstance(writer := self.writer, ColumnFormat):
            if self._empty_dicts.waiting:
                for rows in self._empty_dicts.nulls(schemas[0][1] if schemas else ()):
                    self._take(rows)
                writer.part_schema()
            if schemas:
                writer.match_parts([schema for schema, _ in schemas])
            elif not self._has_had_batch:
                _take_upstream_columns(writer)
        self.writer.close()
        self.writer.output.close()

    def _part(self, number: int) -> Output:
        return Output(self.writer.path.replace("{instance}", str(number)), self.writer.storage)

    def _stale_parts(self) -> list[Output]:
        """The parts of an earlier run with more instances, which would be taken for this run's."""
        numbers = () if self.gather else itertools.count(self.instances)
        return list(itertools.takewhile(Output.exists, map(self._part, numbers)))


def _take_upstream_columns(writer: ColumnFormat) -> None:
    hints, index = writer.hints(), writer.index
    names = list(hints.columns or ())
    if index is not None:
        at = names.index(index) if index in names else index
        if not (isinstance(at, int) and -len(names) <= at < len(names)):
            return
        del names[at]
    if names or (writer.columns and hints.by_distance):
        with suppress(Unfit):  # Had there been rows, a filter might have made them fit the format.
            writer.write(hints.empty_table(writer.columns or names))
