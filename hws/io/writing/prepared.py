"""Rows that their producer has already put into a file's format, so that the one writer has only to append them."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hws.io.writing.format import WriterFormat, checked_rows
from hws.io.writing.output import reporting


@dataclass
class PreparedRows:
    """It travels as a batch does, and stands for as many rows."""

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
