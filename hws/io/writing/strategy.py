"""How a writer's rows become files. `PlainOutput` makes one file, which shows when the job is done.

`LiveOutput` and `PartitionedOutput` make many, each by a copy of the writer that has a `PlainOutput`.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hws.io.columns.records import Unfit
from hws.io.writing.format import ColumnFormat, PreparedRows, PreparingFormat, WriterFormat
from hws.io.writing.output import Output
from hws.parts import Sender
from hws.support import staging

if TYPE_CHECKING:
    from hws.io.writing.ordering import RowOrder


class OutputStrategy(Sender):
    """Does the work of a `FileWriter`, which gives it lists of records by `send_batch` too, and never an empty one."""

    #: Whether `save_state` and the files of the writer's `output` are all that a resume needs.
    can_go_on_in_place = False
    #: Set by `finish` if the other instances' parts may still change the columns. Otherwise it settles by itself.
    awaits_schemas = False
    #: Whether the producers may format their rows themselves.
    takes_prepared = False
    #: Whether more producers write the same output sooner.
    gains_from_instances = False

    def __init__(self, writer: WriterFormat) -> None:
        self._writer = writer

    def _writer_of(self, output: Output, **options: Any) -> WriterFormat:
        """A writer of the same format, for this one file."""
        plain: dict[str, Any] = {"live": False, "roll_bytes": None, "roll_seconds": None, "partition_by": None}
        writer = dataclasses.replace(self._writer, path=output.path, **plain, **options)
        writer.output, writer.upstream, writer.is_live = output, self._writer.upstream, self._writer.is_live
        return writer

    def _progress_names(self) -> list[str] | None:
        """None if one of the format's classes has no list, since it may have state that hws does not know of."""
        classes = [vars(cls) for cls in type(self._writer).__mro__ if issubclass(cls, WriterFormat)]
        if all("progress_names" in own for own in classes):
            return [name for own in classes for name in own["progress_names"]]
        return None


class PlainOutput(OutputStrategy):
    def __init__(self, writer: WriterFormat) -> None:
        super().__init__(writer)
        self._order: RowOrder | None = None
        self._has_had_rows = self._has_had_batch = False
        self._schema: Any = None
        self.can_go_on_in_place = writer.undoable and self._progress_names() is not None
        if isinstance(writer, PreparingFormat) and writer.gather and writer.undoable and writer.index is None:
            self.takes_prepared = self.gains_from_instances = writer.prepares

    def files(self) -> list[str]:
        parts = [self._part(number) for number in range(1 if self._writer.gather else self._writer.instances)]
        for part in parts:
            part.check()
        return [part.path for part in [*parts, *self._stale_parts()] if not part.is_direct]

    def claimed_paths(self) -> list[str]:
        if self._writer.gather:
            return []
        # If another output took the next number, the commit would remove it as a part of an earlier run.
        return [re.escape(os.path.realpath(self._part(self._writer.instances + len(self._stale_parts())).path))]

    def start(self) -> None:
        writer = self._writer
        if writer.instance == 0 or "{instance}" in os.path.dirname(writer.path):
            staging.sweep(writer.output.scratch_folder)
        writer.output.make_folder()
        writer.open()
        if writer.index is not None:
            from hws.io.writing.ordering import RowOrder

            self._order = RowOrder(writer.index, writer.write, writer.output)

    def send_batch(self, rows: Any) -> None:
        self._has_had_rows |= len(rows) > 0
        self._has_had_batch = True
        if self._order:
            self._order.add(rows)
        elif isinstance(rows, PreparedRows):
            assert isinstance(self._writer, PreparingFormat)
            self._writer.write_prepared(rows)
        else:
            self._writer.write(rows)

    def save_state(self) -> dict[str, Any] | None:
        """Later writing does not change it. None for a device, where a resumed job begins anew."""
        if not self.can_go_on_in_place:
            return None
        attributes = {name: copy.deepcopy(getattr(self._writer, name)) for name in self._progress_names() or ()}
        return {
            "attributes": attributes | {"_has_had_rows": self._has_had_rows, "_has_had_batch": self._has_had_batch},
            "format": self._writer.format_state(),
            "order": self._order and self._order.progress(),
        }

    def restore_state(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        if self._order:
            self._order.restore_progress(state["order"])
        attributes = dict(state["attributes"])
        self._has_had_rows, self._has_had_batch = attributes.pop("_has_had_rows"), attributes.pop("_has_had_batch")
        vars(self._writer).update(attributes)
        self._writer.restore_format_state(state["format"])

    def finish(self) -> None:
        writer = self._writer
        if self._order:
            self._order.finish()
        if isinstance(writer, ColumnFormat):
            self._schema = writer.part_schema() if self._has_had_rows else None
            may_change = writer.changes_types or not self._has_had_rows
            self.awaits_schemas = may_change and bool(writer.upstream) and not writer.output.is_direct
        if not self.awaits_schemas:
            self.settle([])

    def written_schema(self) -> Any:
        if isinstance(self._writer, ColumnFormat) and self.awaits_schemas and self._has_had_rows:
            return self._writer.part_schema()
        return self._schema

    def settle(self, schemas: Sequence[Any]) -> None:
        if isinstance(writer := self._writer, ColumnFormat):
            if schemas:
                writer.match_parts(schemas)
            elif not self._has_had_batch:
                _take_upstream_columns(writer)
        self._writer.close()
        self._writer.output.close()

    def commit(self) -> None:
        if self.awaits_schemas:
            self.settle([])
        self._writer.output.commit()
        if self._writer.instance == 0:
            for part in reversed(self._stale_parts()):  # What a crash leaves is still consecutive.
                part.remove()

    def discard(self) -> None:
        with suppress(OSError, RuntimeError):
            self._writer.abandon()
        self._writer.output.discard()

    def _part(self, number: int) -> Output:
        return Output(self._writer.path.replace("{instance}", str(number)), self._writer.storage)

    def _stale_parts(self) -> list[Output]:
        """The parts of an earlier run with more instances, which would be taken for this run's."""
        numbers = () if self._writer.gather else itertools.count(self._writer.instances)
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
