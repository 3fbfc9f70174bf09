"""The filter that keeps the k largest or smallest records."""

from __future__ import annotations

import numbers
from itertools import takewhile
from operator import itemgetter
from typing import Any

import hws
from hws import batches
from hws.keys import PLAIN, comparable
from hws.values import Fields, checked_count, checked_fields, is_missing, listed, pick

#: At least this many candidates gather beyond the k best before they are sorted again.
_LEAST_SURPLUS = 1024


class TopK(hws.Filter):
    """At the end it sends its k best records, best first. Feed many instances into one for the overall best.

    Among equal keys the smaller record wins, so the answer does not depend on the order of arrival.
    A record whose key is None or NaN is never among the best.
    """

    inputs = ("in",)
    outputs = ("out",)
    partitioned_by = {"in": hws.Partition((), mergeable=True)}
    takes_marked_batches = True

    def __init__(self, k: int, key: Fields | None = None, smallest: bool = False) -> None:
        self.k = checked_count("k", k)
        self.key = None if key is None else checked_fields("key", key)
        self.smallest = smallest
        self.candidates: list[tuple[Any, Any]] = []
        #: The k-th best score, once there are k.
        self.bar: Any = None

    def process(self, port: str, record: Any) -> None:
        score = pick(record, self.key)
        if isinstance(score, dict):
            raise hws.InputError(f'set "key" to the field to rank by: one of {list(score)!r:.200}')
        if is_missing(score) or (isinstance(score, tuple) and any(map(is_missing, score))):
            return
        if type(score) not in PLAIN:
            score = comparable(score)
        try:
            if self.bar is not None and (score > self.bar if self.smallest else score < self.bar):
                return
        except (TypeError, ValueError) as error:
            raise _unranked(error) from None
        self.candidates.append((score, record))
        if len(self.candidates) >= self.k + max(self.k, _LEAST_SURPLUS):
            self._prune()

    def process_batch(self, port: str, batch: Any) -> None:
        for row in batches.rows(self._best_rows(batch)):
            # A copy, or one row would keep its whole batch in memory.
            self.process(port, row.copy() if hasattr(row, "dtype") else row)

    def finish(self) -> None:
        self._prune()
        for _, record in self.candidates:
            self.send(record)

    def rescale(self, states: list[Any]) -> None:
        if self.instance == 0:
            self.candidates = [candidate for state in states for candidate in state["candidates"]]

    def _best_rows(self, batch: Any) -> Any:
        """Those that may be among the best, found as by a `Sort` with a limit. Only these need become records."""
        import numpy as np

        from hws.filters.tables import ordering

        if self.key is None and not (batches.is_array(batch) or batches.row_form(batch)):
            return batch  # Dicts have no order, which `process` will say.
        width = len(batches.column_names(batch)) or (batch.shape[1] if batch.ndim > 1 else 1)
        scores = [_ordered_column(batch, field) for field in (range(width) if self.key is None else listed(self.key))]
        if any(column is None for column in scores):
            return batch
        is_wanted = ~np.logical_or.reduce([np.asarray(it.is_null(nan_is_null=True)) for it in scores])
        bar = self.bar[0] if isinstance(self.bar, tuple) else self.bar
        if type(bar) in (int, float) and abs(bar) < 2**53 and _is_number(scores[0]):
            first = np.asarray(scores[0], np.float64)
            is_wanted &= first <= bar if self.smallest else first >= bar
        rows, descending = np.flatnonzero(is_wanted), [not self.smallest] * len(scores)
        rows = rows[ordering.first_rows([it.take(rows) for it in scores], descending, self.k)]
        if len(rows) > self.k:  # Among equal scores, the smaller record wins.
            tied = batches.take(batch, rows)
            whole = list(takewhile(_breaks_ties, (_ordered_column(tied, at) for at in range(width))))
            found = [*(it.take(rows) for it in scores), *whole]
            rows = rows[ordering.first_rows(found, descending + [False] * len(whole), self.k)]
            rows = rows[: self.k] if len(whole) == width else rows
        return batches.take(batch, rows)

    def _prune(self) -> None:
        self.candidates.sort(key=lambda candidate: _sortable(candidate[1]))
        try:
            self.candidates.sort(key=itemgetter(0), reverse=not self.smallest)
        except (TypeError, ValueError) as error:
            raise _unranked(error) from None
        del self.candidates[self.k :]
        if len(self.candidates) == self.k:
            self.bar = self.candidates[-1][0]


def _ordered_column(batch: Any, field: int | str) -> Any:
    """As an Arrow array, if that sorts as the values do in Python."""
    import pyarrow as pa

    from hws.filters.tables.ordering import is_plain

    column = batches.raw_column(batch, field)
    if batches.is_array(column):
        if column.ndim > 1 or column.dtype.kind not in "biufUmM" or batches.is_masked(column):
            return None
        try:
            column = pa.array(column.tolist() if column.dtype.kind == "U" else column)
        except (pa.ArrowException, UnicodeError):  # Such as for a unit of time that Arrow lacks.
            return None
    tests = (is_plain, pa.types.is_boolean, pa.types.is_large_string, pa.types.is_decimal128)
    return column if any(test(column.type) for test in tests) else None


def _is_number(column: Any) -> bool:
    return str(column.type).startswith(("int", "uint", "float", "double"))


def _breaks_ties(column: Any) -> bool:
    """Whether `_sortable` puts its values in their own order."""
    is_own = column is not None and (_is_number(column) or str(column.type) in ("bool", "string", "large_string"))
    return is_own and not column.is_null(nan_is_null=True).true_count


def _unranked(error: Exception) -> hws.InputError:
    return hws.InputError(f'the records cannot be ranked: {error}; "key" must name fields that each have one type')


def _sortable(value: Any) -> tuple[int, Any]:
    """Puts values of any types in one order."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, numbers.Real) and value == value:
        return 0, value
    if isinstance(value, str):
        return 1, value
    if isinstance(value, tuple | list | dict):
        return 2, [_sortable(item) for item in (value.values() if isinstance(value, dict) else value)]
    return 3, repr(value)
