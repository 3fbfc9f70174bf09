"""A flow's `reduce`: `Totals` of each instance's share, and then of those, in the order of the instances."""

from __future__ import annotations

from typing import Any

import hws
from hws.filters import regrouping
from hws.filters.regrouping import Rows
from hws.filters.totals import Totals
from hws.keys import hash_keys
from hws.reducers import REDUCERS, Function


class Reduce(Totals, regrouping.Gather):
    """At the end it sends the total of all records, or with `key`, `(key, total)` for each key.

    `function` merges two values, and must be associative. With `in_order` it need not be commutative.
    `key` and `value` are fields or functions. Without `value`, the values are the records.
    """

    keeps_columns = skips_none = False

    class Planning(hws.Planning):
        def stages(self) -> dict[str, Any]:
            own = self.filter
            use = ReduceShareInOrder if own.in_order else ReduceShare
            return regrouping.scatter_stage(use, function=own.function, key=own.key, value=own.value)

    def __init__(self, function: str | Function, key: Any = None, value: Any = None, in_order: bool = True) -> None:
        super().__init__(function)
        self.key = regrouping.checked_selector("key", key)
        self.value = regrouping.checked_selector("value", value)
        # To be merged in order, values that were dealt out have to travel back to their shares.
        self.in_order = in_order and self.function not in REDUCERS.values()

    def finish(self) -> None:
        for key, total in self.merged_parts(self.store):
            self.send(total if self.key is None else (key, total))


class ReduceShare(Totals, regrouping.Scatter):
    spills = True
    skips_none = False

    def __init__(self, function: Function, key: Any, value: Any) -> None:
        super().__init__(function)
        self.key = key
        self.value = value

    def take(self, rows: Rows) -> None:
        if not len(rows):
            return
        values = regrouping.as_records(rows) if self.value is None else regrouping.selected(rows, self.value)
        for key, value in zip(regrouping.selected_keys(rows, self.key), values, strict=True):
            self.merge(key, value)

    def make_room(self) -> None:
        keys, totals = self.take_totals()
        self.scatter(hash_keys(keys), keys, totals)

    def finish(self) -> None:
        self.make_room()


class ReduceShareInOrder(ReduceShare):
    class Planning(hws.Planning):
        sees_order = takes_rows_in_order = True
