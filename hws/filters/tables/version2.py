"""Reads the hash tables of totals that a checkpoint of 0.2.0 may hold in a `Shrinker`. Pickle sets all attributes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hws.filters.tables.aggregates import total_name


class TotalsTable:
    #: Each slot is `width` words: two of the key, one with its number plus one in the upper half, and the totals.
    slots: np.ndarray
    width: int


class _Full:
    def add(self, table: pa.Table) -> bool:
        return False


class RunningTotals(_Full):
    table: TotalsTable
    #: The key's columns, in the order of the keys' numbers.
    keys: list[pa.Table]
    #: The totals that are wanted, and those in a slot: each a function, and the number of its argument.
    totals: list[tuple[str, Any]]
    kept: list[tuple[str, Any]]
    #: Those of the key's columns, and then of the arguments.
    types: list[pa.DataType]
    counts_nulls: bool

    def as_table(self) -> pa.Table:
        slots = self.table.slots.reshape(-1, self.table.width)
        slots = slots[slots[:, 2] != 0]
        found = dict(zip(self.kept, slots[np.argsort(slots[:, 2]), 3:].T.copy(), strict=True))
        table = pa.concat_tables(self.keys)
        argument_types = self.types[table.num_columns :]
        for number, (function, at) in enumerate(self.totals):
            column = pa.array(present := found["count", at if self.counts_nulls else None])
            if function != "count":
                kind = argument_types[at]
                values = found[function, at].view(np.float64 if pa.types.is_floating(kind) else np.int64)
                column = pa.array(values, mask=present == 0)
                column = column if function == "sum" else column.cast(kind)
            table = table.append_column(total_name(number), column)
        return table


class IntegerCounts(_Full):
    key_schema: pa.Schema
    #: Pairs of a key and its count, which is 0 in an empty slot.
    slots: np.ndarray
    #: The first `gathered_rows` are keys that have not been counted yet.
    gathered: np.ndarray
    gathered_rows: int

    def as_table(self) -> pa.Table:
        keys = np.append(self.slots[::2], self.gathered[: self.gathered_rows])
        counts = np.append(self.slots[1::2], np.ones(self.gathered_rows, np.int64))
        return pa.table({"key": keys.astype(str(self.key_schema[0].type)), total_name(0): counts}).filter(counts != 0)
