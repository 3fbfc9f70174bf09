"""Takes aggregates apart into totals that can be made of any share of the rows, and merged later.

`sum(a * b) / count(*)` has the totals `sum` of `a * b` and `count` of rows, and a formula over the two.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import keys, sql, types
from hws.sql.expressions import BY_ORDER, nodes

#: For each function, the one that merges its results.
_MERGED_BY = {
    "count": "sum",
    **{
        name: name for name in ("sum", "min", "max", "any_value", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor")
    },
}
_MEANS = ("avg", "mean")


class Total(NamedTuple):
    function: str
    #: Its place among the `arguments`, or None for a count of rows.
    argument: int | None


class Decomposition:
    def __init__(self, aggregates: Sequence[str]) -> None:
        #: Expressions over the input.
        self.arguments: list[str] = []
        self.totals: list[Total] = []
        #: The arguments of aggregates with DISTINCT. Partial totals are kept apart by these, as they are by the key.
        self.distinct: list[int] = []
        self._calls: list[str] = []
        #: An aggregate in a subquery is not one of the group.
        self._has_subquery = False
        self._formulas = [self._formula(text) for text in aggregates]

    def fits(self, schema: pa.Schema) -> bool:
        """False if some aggregate needs all of a group's rows at once, as a median does, or a mean of times."""
        try:
            values = {f"value{at}": column for at, column in enumerate(self.arguments_of(empty_table(schema)))}
            items = ", ".join(["one", *self.total_items(), *self.distinct_items()])
            totals = sql.run(f"select {items} from {sql.ROWS} group by all", pa.table({**values, "one": pa.nulls(0)}))
            # Such an aggregate is still in its formula. There it finds no column, or is at odds with the key.
            sql.run(self.final_query(["one"], totals.schema), totals)
        except hws.InputError:
            return False
        kinds = [column.type for column in values.values()]
        summed = [kinds[at] for function, at in self.totals if function == "sum" and at is not None]
        # A column of nothing but nulls may yet turn out to be of any type.
        return not (self._has_subquery or pa.null() in kinds or any(map(pa.types.is_temporal, summed)))

    def arguments_of(self, table: pa.Table) -> list[pa.ChunkedArray]:
        found = {text: sql.find_column(text, table.schema.names) for text in self.arguments}
        texts = [text for text, name in found.items() if name is None]
        computed = dict(zip(texts, keys.evaluate(texts, table) if texts else (), strict=True))
        return [computed[text] if name is None else table[name] for text, name in found.items()]

    def total_items(self) -> list[str]:
        """Of a query over the arguments, as value0, value1 and so on."""
        calls = (f"{name}({'*' if argument is None else f'value{argument}'})" for name, argument in self.totals)
        return [f"{call} as {total_name(number)}" for number, call in enumerate(calls)]

    def distinct_items(self) -> list[str]:
        return [f"value{argument} as {_distinct_name(argument)}" for argument in self.distinct]

    def merging_totals(self) -> list[Total]:
        """Those that merge these, each with the one at its own place as its argument."""
        return [Total(_MERGED_BY[function], number) for number, (function, _) in enumerate(self.totals)]

    def merge_items(self, schema: pa.Schema) -> list[str]:
        """Of a query over partial totals, whose result has the same columns."""
        merged = [f"{self._merged(number, schema)} as {total_name(number)}" for number in range(len(self.totals))]
        return [*merged, *map(_distinct_name, self.distinct)]

    def final_query(self, key_names: Sequence[str], schema: pa.Schema, *, is_merged: bool = False) -> str:
        """Over partial totals. With `is_merged`, each key is known to have just one row."""
        if is_merged:
            calls = [f"{total_name(at)}{self._cast(at, schema)} as {total_name(at)}" for at in range(len(self.totals))]
        else:
            calls = [*self.merge_items(schema)[: len(self.totals)], *self._calls]
        grouping = f"group by {', '.join(key_names)}" if key_names and not is_merged else ""
        merged = f"select {', '.join([*key_names, *calls])} from {sql.ROWS} {grouping}"
        formulas = [f"{formula} as result{number}" for number, formula in enumerate(self._formulas)]
        return f"select {', '.join([*key_names, *formulas])} from ({merged})"

    def _merged(self, number: int, schema: pa.Schema) -> str:
        return f"{_MERGED_BY[self.totals[number].function]}({total_name(number)}){self._cast(number, schema)}"

    def _cast(self, number: int, schema: pa.Schema) -> str:
        """Back to the type that DuckDB gives the aggregate."""
        function, kind = self.totals[number].function, schema.field(total_name(number)).type
        if function == "count":
            return "::bigint"
        return "::hugeint" if function == "sum" and kind in (types.WIDE_INTEGER, pa.int64()) else ""

    def _formula(self, text: str) -> str:
        tree = sql.parse(text)
        for node in nodes(tree):
            self._has_subquery |= node.get("class") == "SUBQUERY"
            if node.get("class") == "FUNCTION" and (replacement := self._replacement(node)):
                node.clear()
                node.update(sql.parse(replacement))
        return sql.to_sql(tree)

    def _replacement(self, call: sql.Node) -> str | None:
        """What gives the call's value from totals, if it is an aggregate that can be taken apart."""
        function = call["function_name"].lower().removesuffix("_star")
        arguments = _arguments(call)
        is_known = function in (*_MERGED_BY, *_MEANS) and len(arguments) <= 1
        if not is_known or call["order_bys"]["orders"] or call["schema"]:
            return None
        text = sql.to_sql(arguments[0]) if arguments else None
        if call["filter"]:
            text = f"case when {sql.to_sql(call['filter'])} then {text or 1} end"
        argument = None if text is None else _place_in(self.arguments, text)
        if call["distinct"] and argument is not None:
            _place_in(self.distinct, argument)
            name = f"{sql.OWN}call{len(self._calls)}"
            self._calls.append(f"{function}(distinct {_distinct_name(argument)}) as {name}")
            return name
        if function in _MEANS:
            return f"{self._total('sum', argument)}::double / nullif({self._total('count', argument)}, 0)"
        total = self._total(function, argument)
        return f"coalesce({total}, 0::bigint)" if function == "count" else total

    def _total(self, function: str, argument: int | None) -> str:
        return total_name(_place_in(self.totals, Total(function, argument)))


def in_order(text: str, has_order: bool) -> str:
    """As SQL in which `first`, `list` and the like go by the column `keys.ORDER`, after any order that they name."""
    tree = sql.parse(text)
    for call in _calls_by_order(tree):
        if call["distinct"] or has_order:
            # With DISTINCT, SQL allows an order only by the argument.
            by = sql.to_sql(_arguments(call)[0]) if call["distinct"] else f"{keys.ORDER} nulls first"
            call["order_bys"]["orders"] += sql.parse(f"list(1 order by {by})")["order_bys"]["orders"]
    return sql.to_sql(tree)


def _calls_by_order(tree: sql.Node) -> list[sql.Node]:
    """An aggregate in a subquery is not one of the group."""
    found = list(nodes(tree))
    inner = {id(it) for node in found if node.get("class") == "SUBQUERY" for it in nodes(node["subquery"])}
    calls = (node for node in found if node.get("class") == "FUNCTION" and id(node) not in inner)
    return [call for call in calls if call["function_name"].lower() in BY_ORDER and _arguments(call)]


def _arguments(call: sql.Node) -> list[sql.Node]:
    """DuckDB 2 has renamed `children`."""
    return call.get("children") or [argument["expression"] for argument in call.get("arguments", ())]


def narrowed_sums(sums: pa.ChunkedArray) -> pa.ChunkedArray:
    """Sums of integers in 64 bits, if all fit."""
    with suppress(pa.ArrowInvalid):
        return types.storage(sums).cast(pa.int64()) if sums.type == types.WIDE_INTEGER else sums
    return sums


def total_name(number: int) -> str:
    return f"{sql.OWN}total{number}"


def _distinct_name(argument: int) -> str:
    return f"{sql.OWN}distinct{argument}"


def _place_in(items: list, item: object) -> int:
    """Adds the item if it is new."""
    if item not in items:
        items.append(item)
    return items.index(item)
