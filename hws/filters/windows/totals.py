"""How a window sums up its records: one running total for each key, which can be merged with others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import iadd
from typing import Any

from hws.errors import InputError
from hws.keys import PLAIN, dict_key, keys_of
from hws.reducers import REDUCERS, Function, add, divide, field_summand, find_function
from hws.values import IMMUTABLE, Fields, checked_fields, pick_each, snapshot

#: Each key's total. None is the total of no values.
Totals = Counter[Any]


class KeyPicker:
    """Finds keys as a labeled stream with the same `key` does. With `false`, all records have the key None."""

    def __init__(self, key: Fields | bool | None) -> None:
        self.key = key if key is None or key is False else checked_fields("key", key)

    @property
    def partition(self) -> Fields | None:
        return () if self.key is False else self.key

    def of(self, records: list[Any]) -> list[Any]:
        if self.key is False:
            return [None] * len(records)
        if self.key is None and isinstance(records[0], dict):
            raise InputError(f'set "key" to one of {list(records[0])!r:.200}, or to false for one window over all')
        keys = keys_of(records, self.key)
        return keys if PLAIN.issuperset(map(type, keys)) else list(map(dict_key, keys))


def _add_sums_and_counts(left: tuple[Any, int], right: tuple[Any, int]) -> tuple[Any, int]:
    return add(left[0], right[0]), left[1] + right[1]


_MERGERS: dict[str, Function] = {**REDUCERS, "count": add, "mean": _add_sums_and_counts, "list": iadd}


class Aggregate:
    """A built-in name, or an associative function that merges two values. None is no value, as in SQL."""

    def __init__(self, function: str | Function, value: Fields | None) -> None:
        self.merge_two = find_function(function, _MERGERS)
        self.name = function if isinstance(function, str) else None
        if value is not None:
            self.value: Fields | None = checked_fields("value", value)
        else:
            self.value = None if self.name in ("count", "list") else 1

    def fold(self, totals: Totals, keys: list[Any], records: list[Any]) -> None:
        """Adds each record to its key's total."""
        if self.name == "count" and self.value is None:
            totals.update(keys)
        else:
            self._add_to(totals, zip(keys, self.singles(records), strict=True))

    def singles(self, records: list[Any]) -> list[Any]:
        """The total of each record on its own."""
        values = pick_each(records, self.value)
        if self.name == "count":
            return [int(value is not None or self.value is None) for value in values]
        if self.name == "list":
            return [[value] for value in values]
        if self.name in ("sum", "mean") and not set(map(type, values)) <= {int, float}:
            values = [snapshot(field_summand(self.value, value)) for value in values]
        if self.name == "mean":
            return [None if value is None else (value, 1) for value in values]
        # Records may share a value, and the function may change a total in place.
        return values if IMMUTABLE.issuperset(map(type, values)) else list(map(snapshot, values))

    def merged(self, parts: Sequence[Totals]) -> Totals:
        """The totals of all the parts, which are left as they are."""
        if len(parts) == 1:
            return parts[0]
        totals: Totals = Counter()
        for part in parts:
            if self.name == "count":
                totals.update(part)
            else:
                self._add_to(totals, zip(part, map(snapshot, part.values()), strict=True))
        return totals

    def plus(self, total: Any, other: Any) -> Any:
        """May change `total`, and may return `other` itself."""
        if total is None:
            return other
        return total if other is None else self.merge_two(total, other)

    def result(self, total: Any) -> Any:
        return divide(*total) if self.name == "mean" and total is not None else total

    def _add_to(self, totals: Totals, pairs: Any) -> None:
        plus = self.plus
        for key, value in pairs:
            totals[key] = plus(totals.get(key), value)
