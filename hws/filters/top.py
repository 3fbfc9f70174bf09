"""The filter that keeps the k largest or smallest records."""

from __future__ import annotations

import numbers
from operator import itemgetter
from typing import Any

import hws
from hws import batches
from hws.keys import PLAIN, comparable
from hws.values import Fields, checked_count, checked_fields, is_missing, pick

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
        from hws.filters.tables.best_rows import best_rows

        for row in batches.rows(best_rows(batch, self.key, self.k, self.smallest, self.bar)):
            # A copy, or one row would keep its whole batch in memory.
            self.process(port, row.copy() if hasattr(row, "dtype") else row)

    def finish(self) -> None:
        self._prune()
        for _, record in self.candidates:
            self.send(record)

    def rescale(self, states: list[Any]) -> None:
        if self.instance == 0:
            self.candidates = [candidate for state in states for candidate in state["candidates"]]

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        # Version 1 has the scores as they came.
        self.candidates = [(comparable(score), record) for score, record in self.candidates]
        self.bar = comparable(self.bar)

    def _prune(self) -> None:
        self.candidates.sort(key=lambda candidate: _sortable(candidate[1]))
        try:
            self.candidates.sort(key=itemgetter(0), reverse=not self.smallest)
        except (TypeError, ValueError) as error:
            raise _unranked(error) from None
        del self.candidates[self.k :]
        if len(self.candidates) == self.k:
            self.bar = self.candidates[-1][0]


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
