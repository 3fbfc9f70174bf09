"""The states of totals, groups and `TopK`. The classes stand for those of 0.2.0, and pickle sets their attributes."""

from __future__ import annotations

from itertools import chain
from typing import Any

from hws.keys import comparable
from hws.migrations.keys import with_dict_keys
from hws.migrations.states import upgrades

State = dict[str, Any]


@upgrades("hws.filters.top:TopK")
def _top_k(owner: Any, state: State) -> State:
    """Version 1 has the scores as they came."""
    candidates = [(comparable(score), record) for score, record in state["candidates"]]
    return state | {"candidates": candidates, "bar": comparable(state["bar"])}


@upgrades("hws.filters.totals:Totals")
def _totals(owner: Any, state: State) -> State:
    return state | {"totals": with_dict_keys(state["totals"], owner.function)}


@upgrades("hws.filters.totals:SumByKey")
def _sum_by_key(owner: Any, state: State) -> State:
    if groups := state.pop("groups", None):
        from hws.filters.tables.sums import Sums

        schema = state.pop("schema")
        state["sums"] = sums = Sums(len(schema), owner.memory, is_at_producer=False)
        sums.schema = schema
        _fill(sums, groups)
    return state


@upgrades("hws.filters.totals:Combine", "hws.filters.totals:SumBatches")
def _sums_at_producer(owner: Any, state: State) -> State:
    if old := state.get("sums"):
        from hws.filters.tables.sums import Sums

        state["sums"] = sums = Sums(len(old.shrinker.reduction.key) + 1, owner.memory, is_at_producer=True)
        sums.schema, sums.shrinker = old.schema, _shrinker(old.shrinker)
    return state


@upgrades("hws.filters.tables.grouping:Shrink")
def _shrink(owner: Any, state: State) -> State:
    return {"shrinker": _shrinker(state["shrinker"]), "records": state["records"], "schema": state["record_schema"]}


@upgrades("hws.filters.tables.grouping:_Grouping")
def _grouping(owner: Any, state: State) -> State:
    groups = type(owner.groups)(state["groups"].reduction, owner.memory)
    _fill(groups, state["groups"])
    return state | {"groups": groups}


def _fill(groups: Any, old: Any) -> None:
    """Sums of integers beyond 64 bits were plain decimals, which would make the results decimals too."""
    import pyarrow as pa

    from hws.batches.arrow_layouts import empty_table
    from hws.filters.tables.aggregates import total_name
    from hws.filters.tables.groups import TOTALS
    from hws.filters.tables.types import WIDE_INTEGER

    for partition, schema in old.schemas.items():
        totals = enumerate(old.reduction.parts.totals if partition == TOTALS else ())
        sums = [total_name(number) for number, total in totals if total.function == "sum"]
        for table in chain([empty_table(schema)], map(pa.table, old.store.take(partition))):
            wide = {it: table[it].cast(WIDE_INTEGER) for it in sums if table[it].type == WIDE_INTEGER.storage_type}
            groups.hold(pa.table({name: wide.get(name, table[name]) for name in table.schema.names}))


def _shrinker(old: Any) -> Any:
    """Its rows and the totals of its hash table all wait to be shrunk."""
    import pyarrow as pa

    from hws.filters.tables import groups, keys, types
    from hws.filters.tables.aggregates import total_name

    shrinker = groups.Shrinker(old.reduction, old.memory)
    for batch in old.waiting.read():
        shrinker.waiting.add(batch, groups.ROWS)
    if old.running:
        source, names = keys.with_keys(old.running_source, old.reduction.key)
        found = old.running.columns()
        key = {name: types.from_sql_key(found[at], source[name].type) for at, name in enumerate(names)}
        totals = {total_name(number): column for number, column in enumerate(found[len(names) :])}
        shrinker.waiting.add(pa.table({**key, **totals, keys.PARTIAL: pa.nulls(len(found[0]))}), groups.TOTALS)
    return shrinker


class PartialSums:
    shrinker: Any
    schema: Any


class TotalsTable:
    #: Each slot is `width` words: two of the key, one with its number plus one in the upper half, and the totals.
    slots: Any
    width: int


class RunningTotals:
    table: TotalsTable
    #: The key's columns, in the order of the keys' numbers.
    keys: list[Any]
    #: The totals that are wanted, and those in a slot: each a function, and the number of its argument.
    totals: list[tuple[str, Any]]
    kept: list[tuple[str, Any]]
    #: Those of the key's columns, and then of the arguments.
    types: list[Any]
    counts_nulls: bool

    def columns(self) -> list[Any]:
        """Those of the key, and then the totals."""
        import numpy as np
        import pyarrow as pa

        slots = self.table.slots.reshape(-1, self.table.width)
        slots = slots[slots[:, 2] != 0]
        found = dict(zip(self.kept, slots[np.argsort(slots[:, 2]), 3:].T.copy(), strict=True))
        columns = pa.concat_tables(self.keys).columns
        argument_types = self.types[len(columns) :]
        for function, at in self.totals:
            column = pa.array(present := found["count", at if self.counts_nulls else None])
            if function != "count":
                kind = argument_types[at]
                values = found[function, at].view(np.float64 if pa.types.is_floating(kind) else np.int64)
                column = pa.array(values, mask=present == 0)
                column = column if function == "sum" else column.cast(kind)
            columns.append(column)
        return columns


class IntegerCounts:
    key_schema: Any
    #: Pairs of a key and its count, which is 0 in an empty slot.
    slots: Any
    #: The first `gathered_rows` are keys that have not been counted yet.
    gathered: Any
    gathered_rows: int

    def columns(self) -> list[Any]:
        """Those of the key, and then the totals."""
        import numpy as np
        import pyarrow as pa

        keys = np.append(self.slots[::2], self.gathered[: self.gathered_rows])
        counts = np.append(self.slots[1::2], np.ones(self.gathered_rows, np.int64))
        return pa.table({"key": keys.astype(str(self.key_schema[0].type)), "count": counts}).filter(counts != 0).columns
