"""Puts rows that arrive in any order into the order of their index column, in bounded memory.

Rows wait on disk, grouped into pages of consecutive positions. A full page goes out after those before it.
"""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hws import batches
from hws.batch_store import BatchStore
from hws.errors import suggest
from hws.io.columns import arrays
from hws.io.columns.records import Unfit, named

#: Rows, as a list or a batch, with their positions.
Run = tuple[np.ndarray, Any]


class RowOrder:
    """Gives the rows to `write`, without their index column. They wait in `folder`."""

    held_bytes = 8 << 20
    page_bytes = 2 << 20

    def __init__(self, column: str | int, write: Callable[[Any], None], folder: str | None) -> None:
        self._column, self._write = column, write
        self._written = self._held_bytes = 0
        self._held: list[Run] = []
        #: It is chosen when the first rows go to disk.
        self._page_rows = 0
        #: The runs of each page.
        self._pages = BatchStore(0, folder)

    def add(self, rows: Any) -> None:
        values, rest = take_column(rows, self._column)
        if not len(rows):
            self._write(rest)
            return
        positions = np.asarray(values)
        if positions.dtype.kind not in "iu" or positions.ndim != 1 or positions.min() < 0:
            raise Unfit(f"the index column {self._column!r} must hold whole numbers from 0 up")
        self._held.append((positions.astype(np.int64), rest))
        self._held_bytes += positions.nbytes + _size(rest)
        if self._held_bytes >= self.held_bytes:
            self._spill_held()
            while self._pages.rows(page := self._written // self._page_rows) >= self._page_rows:
                self._write_runs(list(self._pages.take(page)))

    def finish(self) -> None:
        if self._held and self._pages.partitions():
            self._spill_held()
        elif self._held:
            self._write_runs(self._held)
        for page in sorted(self._pages.partitions()):
            self._write_runs(list(self._pages.take(page)))

    def progress(self) -> dict[str, Any]:
        held = self._held.copy(), self._held_bytes
        return {"written": self._written, "held": held, "page_rows": self._page_rows, "pages": self._pages.copy()}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        self._written, self._page_rows, self._pages = progress["written"], progress["page_rows"], progress["pages"]
        self._held, self._held_bytes = progress["held"]

    def _spill_held(self) -> None:
        positions, rows = self._sorted(self._held)
        self._page_rows = self._page_rows or max(1, len(positions) * self.page_bytes // self._held_bytes)
        self._held, self._held_bytes = [], 0
        pages, starts = np.unique(positions // self._page_rows, return_index=True)
        for page, (start, stop) in zip(pages.tolist(), itertools.pairwise([*starts, len(rows)]), strict=True):
            # A slice of an Arrow batch would be pickled with all of its parent.
            self._pages.add_value((positions[start:stop], _take(rows, np.arange(start, stop))), page, int(stop - start))

    def _write_runs(self, runs: Sequence[Run]) -> None:
        positions, rows = self._sorted(runs)
        if (gaps := np.flatnonzero(positions != self._written + np.arange(len(positions)))).size:
            raise Unfit(f"no row came with the index {self._written + gaps[0]}, though later ones did")
        self._write(rows)
        self._written += len(positions)

    def _sorted(self, runs: Sequence[Run]) -> Run:
        positions = np.concatenate([positions for positions, _ in runs])
        positions = positions[order := np.argsort(positions, kind="stable")]
        if (repeats := positions[np.diff(positions, prepend=self._written - 1) <= 0]).size:
            raise Unfit(f"more than one row came with the index {repeats[0]}")
        return positions, _take(_joined([rows for _, rows in runs]), order)


def take_column(rows: Any, column: str | int) -> tuple[Any, Any]:
    """A column's values, and the rows without it. A pair without one of its items is the other item."""
    if not isinstance(rows, list) and not batches.column_names(rows):
        rows = rows.tolist()
    if isinstance(rows, list):
        pairs = [_take_item(row, column) for row in rows]
        return [value for value, _ in pairs], [rest for _, rest in pairs]
    names = batches.column_names(rows)
    name = _name_of(column, names)
    if batches.is_array(rows):
        return rows[name], arrays.structured({other: rows[other] for other in names if other != name})
    return batches.column(rows, name), rows.drop_columns([name])


def _take_item(row: Any, column: str | int) -> tuple[Any, Any]:
    row = named(row)
    if isinstance(row, dict):
        name = _name_of(column, list(row))
        return row[name], {key: value for key, value in row.items() if key != name}
    if isinstance(column, str) or not isinstance(row, tuple | list) or not -len(row) <= column < len(row):
        raise Unfit(f"the record {row!r:.80} has no column {column!r}; a tuple's items go by position")
    rest = list(row)
    value = rest.pop(column)
    return value, rest[0] if len(rest) == 1 else tuple(rest)


def _name_of(column: str | int, names: list[Any]) -> Any:
    if isinstance(column, int) and -len(names) <= column < len(names):
        column = names[column]
    if column not in names:
        raise Unfit(f"the rows have no column {column!r}; {suggest(column, names)}")
    if len(names) == 1:
        raise Unfit(f"the rows have nothing to write but the column {column!r}")
    return column


def _size(rows: Any) -> int:
    if isinstance(rows, list):
        return len(pickle.dumps(rows, protocol=5)) + 100 * len(rows)  # Objects are larger than their pickles.
    return rows.nbytes + 100 * len(rows) * (batches.is_array(rows) and rows.dtype.hasobject)


def _take(rows: Any, order: np.ndarray) -> Any:
    return [rows[at] for at in order.tolist()] if isinstance(rows, list) else batches.take(rows, order)


def _joined(parts: list[Any]) -> Any:
    if all(map(batches.is_array, parts)):
        return arrays.join(parts)
    if all(map(batches.is_table, parts)):
        from hws.io.columns import tables

        return tables.join(parts)
    return [row for part in parts for row in (part if isinstance(part, list) else batches.rows(part))]
