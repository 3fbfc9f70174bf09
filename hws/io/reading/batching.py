"""Gives a reader's batches the number of rows that `batch_rows` asks for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hws import batches


@dataclass
class RowsLeftOut:
    """Among a reader's chunks: rows that it does not deliver, but that `index` counts."""

    rows: int

    def __len__(self) -> int:
        return self.rows


def of_size(chunks: Iterable[Any], rows: int) -> Iterator[Any]:
    """Only the last batch is shorter, and one before rows that are left out."""
    held: list[Any] = []
    missing = rows
    for chunk in chunks:
        if isinstance(chunk, RowsLeftOut):
            yield from _joined(held)
            held, missing = [], rows
            yield chunk
            continue
        at = 0
        while len(chunk) - at >= missing:
            yield from _joined([*held, chunk[at : at + missing]])
            held, at, missing = [], at + missing, rows
        if at < len(chunk):
            held.append(chunk[at:])
            missing -= len(chunk) - at
    yield from _joined(held)


def _joined(parts: list[Any]) -> list[Any]:
    if len(parts) < 2:
        return parts
    return [[record for part in parts for record in part]] if isinstance(parts[0], list) else batches.join(parts)
