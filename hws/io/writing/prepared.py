"""Rows that their producer has already put into a file's format, so that the one writer has only to append them."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any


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
