"""What hws's own formats offer beyond a `FileWriter`: columns that parts agree on, and work that producers share."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hws import batches
from hws.io import options
from hws.io.columns import records
from hws.io.writing.hints import Hints
from hws.io.writing.output import reporting
from hws.io.writing.writer import FileWriter


class HintedFormat(FileWriter):
    """A format that may ask what the tables upstream say of its rows."""

    progress_names: ClassVar[Sequence[str]] = ()
    #: In a job, whoever feeds the writer puts the `upstream` of a `Sender` here.
    hints: Callable[[], Hints] = Hints


@dataclass(eq=False, kw_only=True)
class ColumnFormat(HintedFormat):
    """A format whose files have columns even without rows. Its parts must agree on them."""

    #: Names for the items of tuples, or all columns in order.
    columns: Sequence[str] | None = None

    progress_names: ClassVar[Sequence[str]] = ()
    #: True if `part_schema` and `match_parts` may change a file that has rows. It is closed only after them.
    changes_types = False
    #: When dicts make the same file if they come as one table, with nulls for the keys that they lack: "all", or
    #: "cells" if each value must keep its text. A reader that leads straight here then need not make them.
    tabled_dicts: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")

    def part_schema(self) -> Any:
        """After the last of some rows, and again once all hints are known: the columns, in a form for pickle."""

    def match_parts(self, schemas: Sequence[Any]) -> None:
        """Takes on the `part_schema` of the parts that have rows."""

    def note_partition(self, values: Mapping[str, Any]) -> None:
        """Before `open`: the values that the file's folders name."""


@dataclass
class PreparedRows:
    """Rows that their producer has put into the format, so that the one writer has only to append them.

    It travels as a batch does.
    """

    rows: int
    #: Any object that has a buffer of bytes.
    data: Any
    #: What the format must know to tell whether the bytes suit its file.
    details: Any = None
    #: That of the batches that the rows came in, as a hint for the writer.
    schema: Any = None

    def __len__(self) -> int:
        return self.rows

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedRows, (self.rows, pickle.PickleBuffer(self.data), self.details, self.schema)


class PreparingFormat(HintedFormat):
    """A format whose producers can do most of the work, each in a writer of its own that is never opened."""

    progress_names: ClassVar[Sequence[str]] = ()
    #: False if this writer's options rule it out.
    prepares = True
    #: How many bytes of rows are best prepared at a time.
    prepared_bytes = 0
    #: True if the file can be read while it grows. The format then counts its bytes in `written`, before compression.
    is_text = False

    def can_prepare(self, rows: Any) -> bool:
        """Whether rows of this kind are worth gathering for `prepare`."""
        return True

    def prepare(self, rows: Any) -> PreparedRows | None:
        """None sends the rows as they are."""
        raise NotImplementedError

    def write_prepared(self, prepared: PreparedRows) -> None:
        """Must leave the file as `write` would have with the same rows."""
        raise NotImplementedError

    def prepared(self, rows: Any) -> PreparedRows | None:
        with reporting(self.output.path):
            rows = checked_rows(self, rows)
            return self.prepare(rows) if len(rows) and not are_empty_dicts(rows) and self.can_prepare(rows) else None


def checked_rows(writer: FileWriter, rows: Any) -> Any:
    """As the format is to get them. Text spells NumPy's float32 otherwise than one of a column, so it gets records."""
    if isinstance(rows, list) and rows:
        records.refuse_dataset(rows[0])
    rows = batches.without_stand_in(rows)
    if not (batches.is_table(rows) and len(rows)):
        return rows
    is_text = isinstance(writer, PreparingFormat) and writer.is_text
    return batches.rows(rows) if batches.has_no_fields(rows) or (is_text and batches.has_numpy_float32(rows)) else rows


def are_empty_dicts(rows: Any) -> bool:
    return isinstance(rows, list) and all(isinstance(row, dict) and not row for row in rows)
