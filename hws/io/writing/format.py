"""What a file format gives in order to be written: the bytes of one file, and nothing about where or when it shows."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from hws import batches
from hws.io.columns.records import refuse_dataset
from hws.io.files import urls
from hws.io.writing.hints import Hints
from hws.io.writing.output import Output, reporting
from hws.parts import Sender


@dataclass(eq=False)
class WriterFormat(Sender):
    """The options and the hooks of a `FileWriter`. Most formats need only `open`, `write` and `close`."""

    path: str
    _: KW_ONLY
    index: str | int | None = None
    storage: urls.Storage = None
    #: Whether the output shows as it is written. By default it does if the stream is endless or the files roll.
    live: bool | None = None
    roll_bytes: int | None = None
    roll_seconds: float | None = None
    partition_by: str | Sequence[str] | None = None

    #: The file to write. Whoever wants another kind of file sets it before `start()`.
    output: Output = field(init=False, repr=False)
    #: The attributes that this class changes while it writes. A format goes on in place after a resume
    #: only if each of its classes has such a list, be it empty.
    progress_names: ClassVar[Sequence[str]] = ("written",)
    #: The extension of the files in partitions. None if the format cannot be partitioned.
    part_extension: ClassVar[str | None] = None
    #: True if the file can be read while it grows. The format then counts its bytes in `written`, before compression.
    is_text = False
    written = 0
    #: When dicts make the same file if they come as one table, with nulls for the keys that they lack: "all", or
    #: "cells" if each value must keep its text. A reader that leads straight here then need not make them.
    tabled_dicts: ClassVar[str | None] = None
    #: True if the output shows as it is written, so that no rows may be held back.
    is_live = False

    def open(self) -> None:
        """Begins the file, by a method of `output`. It is called again on a resume."""

    def write(self, rows: Any) -> None:
        """Takes a list of records that is not empty, or a batch."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends the file."""

    def abandon(self) -> None:
        """Lets go of the file, in whatever state it is."""

    def format_state(self) -> Any:
        """What a resume needs that is no plain attribute. A live text file keeps this alone."""

    def restore_format_state(self, state: Any) -> None:
        """Is called after `open`."""


class ColumnFormat(WriterFormat):
    """A second base class, for a format whose files have columns even without rows. Its parts must agree on them."""

    progress_names: ClassVar[Sequence[str]] = ()
    columns: Sequence[str] | None
    #: True if `part_schema` and `match_parts` may change a file that has rows. It is closed only after them.
    changes_types = False

    def part_schema(self) -> Any:
        """After the last of some rows, and again once all hints are known: the columns, in a form for pickle."""

    def match_parts(self, schemas: Sequence[Any]) -> None:
        """Takes on the `part_schema` of the parts that have rows."""

    def note_partition(self, values: Mapping[str, Any]) -> None:
        """Before `open`: the values that the file's folders name."""

    def hints(self) -> Hints:
        """For the format to call."""
        return self.upstream() if self.upstream else Hints()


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


class PreparingFormat(WriterFormat):
    """A second base class, for a format whose producers can do most of the work."""

    progress_names: ClassVar[Sequence[str]] = ()
    #: False if this writer's options rule it out. It is read when the writer is built.
    prepares = True
    #: How many bytes of rows are best prepared at a time.
    prepared_bytes = 0

    def can_prepare(self, rows: Any) -> bool:
        """Whether rows of this kind are worth gathering for `prepare`."""
        return True

    def prepare(self, rows: Any) -> PreparedRows | None:
        """On a producer's rank, in a writer that is never opened. None sends the rows as they are."""
        raise NotImplementedError

    def write_prepared(self, prepared: PreparedRows) -> None:
        """Must leave the file as `write` would have with the same rows."""
        raise NotImplementedError

    def prepared(self, rows: Any) -> PreparedRows | None:
        with reporting(self.output.path):
            return self.prepare(checked_rows(self, rows)) if len(rows) and self.can_prepare(rows) else None


def checked_rows(writer: WriterFormat, rows: Any) -> Any:
    """As the format is to get them. Text spells NumPy's float32 otherwise than one of a column, so it gets records."""
    if isinstance(rows, list) and rows:
        refuse_dataset(rows[0])
    return batches.rows(rows) if writer.is_text and len(rows) and batches.has_numpy_float32(rows) else rows
