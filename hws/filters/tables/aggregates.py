"""Takes aggregates apart into totals that can be made of any share of the rows, and merged later.

`sum(a * b) / count(*)` has the totals `sum` of `a * b` and `count` of rows, and a formula over the two. Checkpoints
hold totals by their numbers, so those of a given list of aggregates must not change.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import keys, sql, types
from hws.sql.expressions import BY_ORDER, arguments_of, nodes, outer_nodes

#: For each function whose result is a total, the one that merges such results.
_MERGED_BY = {
    **dict.fromkeys(("count", "count_if", "countif"), "sum"),
    **dict.fromkeys(("fsum", "kahan_sum", "sumkahan"), "fsum"),
    **{it: it for it in ("sum", "product", "min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor")},
    "any_value": "min",
}
#: For each function that picks one row's value by another, the one that picks among pairs of the two.
_PICKED_BY = {
    **dict.fromkeys(("arg_min", "argmin", "min_by", "arg_min_null", "first", "arbitrary"), "min"),
    **dict.fromkeys(("arg_max", "argmax", "max_by", "arg_max_null", "last"), "max"),
}

# Two columns' count, means, and sum of products of deviations. Sums of squares would lose the digits of a variance that
# is small beside its mean. A constant column has exactly its value as the mean, so that its variance stays 0.
_MEAN = "case when covar_pop({0}, {0}) = 0 then max({0}) else favg({0}) end"
_MOMENTS = (
    f"case when count({{0}}) > 0 then struct_pack(n := count({{0}})::double, x := {_MEAN}, y := {_MEAN.format('{1}')}, "
    "c := covar_pop({0}, {1}) * count({0})) end"
)
_MERGED_MOMENTS = (
    "list_reduce(list({0}) filter ({0} is not null), lambda a, b: struct_pack(n := a.n + b.n, "
    "x := a.x + (b.x - a.x) * (b.n / (a.n + b.n)), y := a.y + (b.y - a.y) * (b.n / (a.n + b.n)), "
    "c := a.c + b.c + (b.x - a.x) * (b.y - a.y) * (a.n * b.n / (a.n + b.n))))"
)
_SAMPLE = "{0}.c / nullif({0}.n - 1, 0)"
_POPULATION = "case when {0}.n = 1 then 0 else {0}.c / {0}.n end"
#: Formulas over the moments of one column with itself,
_OF_ONE_COLUMN = {
    **dict.fromkeys(("var_samp", "variance"), _SAMPLE),
    **dict.fromkeys(("stddev_samp", "stddev"), f"sqrt({_SAMPLE})"),
    "var_pop": _POPULATION,
    "stddev_pop": f"sqrt({_POPULATION})",
}
#: and over those of two columns together, of the first with itself, and of the second with itself.
_OF_TWO_COLUMNS = {
    "covar_samp": _SAMPLE,
    "covar_pop": "{0}.c / {0}.n",
    "corr": "{0}.c / (sqrt({1}.c) * sqrt({2}.c))",
    "regr_slope": "{0}.c / {2}.c",
    "regr_intercept": "{0}.x - {0}.c / nullif({2}.c, 0) * {0}.y",
    "regr_r2": "case when {2}.c = 0 then null when {1}.c = 0 then 1 else {0}.c / {1}.c * {0}.c / {2}.c end",
}


class Total(NamedTuple):
    function: str
    #: An aggregate over the arguments, as value0, value1 and so on.
    made_by: str
    #: An aggregate over such totals, which it has as {0}.
    merged_by: str
    #: If it is no more than its function of one argument: the name of that.
    argument: str | None = None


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
        empty = empty_table(schema.append(pa.field(f"{sql.OWN}one", pa.int8())))
        empty = empty.select([*sql.used_columns(self.arguments, schema.names), f"{sql.OWN}one"])
        query = self.totals_query({f"{sql.OWN}one": f"{sql.OWN}one"}, sql.ROWS, schema.names)
        try:
            kinds = [it.type for it in keys.evaluate(self.arguments, empty)] if self.arguments else []
            totals = sql.run(query, empty)
            # Such an aggregate is still in its formula. There it finds no column, or is at odds with the key.
            sql.run(self.final_query([f"{sql.OWN}one"], totals.schema), totals)
        except hws.InputError:
            return False
        # A column of nothing but nulls may yet turn out to be of any type.
        if self._has_subquery or pa.null() in (*empty.schema.types, *kinds):
            return False
        summed = (totals[total_name(at)].type for at, total in enumerate(self.totals) if total.function == "sum")
        return sql.survives_arrow(query, empty) and not any(map(pa.types.is_temporal, summed))

    def totals_query(self, key: dict[str, str], source: str, names: Sequence[str]) -> str:
        """Over rows with these columns. `key` has SQL for each part of the key, by its name in the result."""
        parts = [f"{text} as part{at}" for at, text in enumerate(key.values())]
        values = [f"{sql.embedded(text, names)} as value{at}" for at, text in enumerate(self.arguments)]
        items = [
            *(f"part{at} as {sql.quoted(name)}" for at, name in enumerate(key)),
            *(f"{total.made_by} as {total_name(at)}" for at, total in enumerate(self.totals)),
            *(f"value{at} as {_distinct_name(at)}" for at in self.distinct),
        ]
        return f"select {', '.join(items)} from (select {', '.join(parts + values) or 1} from {source}) group by all"

    def merging_query(self, key_names: Sequence[str], schema: pa.Schema) -> str:
        """Over partial totals. Its result has the same columns."""
        items = [*key_names, *self._merged(schema), *map(_distinct_name, self.distinct)]
        return f"select {', '.join(items)} from {sql.ROWS} group by all"

    def final_query(self, key_names: Sequence[str], schema: pa.Schema, *, is_merged: bool = False) -> str:
        """Over partial totals. With `is_merged`, each key is known to have just one row."""
        items = ", ".join([*key_names, *self._merged(schema, is_merged), *self._calls])
        grouping = "" if is_merged else f"group by {', '.join(key_names) or '()'}"
        formulas = [f"{formula} as result{number}" for number, formula in enumerate(self._formulas)]
        return f"select {', '.join([*key_names, *formulas])} from (select {items} from {sql.ROWS} {grouping})"

    def _merged(self, schema: pa.Schema, is_merged: bool = False) -> list[str]:
        """Each total, in the type that DuckDB gives its aggregate."""
        items = []
        for number, total in enumerate(self.totals):
            name = total_name(number)
            is_wide = total.function == "sum" and schema.field(name).type in (types.WIDE_INTEGER, pa.int64())
            cast = "::bigint" if total.function == "count" else "::hugeint" if is_wide else ""
            items.append(f"{name if is_merged else total.merged_by.format(name)}{cast} as {name}")
        return items

    def _formula(self, text: str) -> str:
        tree = sql.parse(text)
        _settle_picks(tree)
        for node in nodes(tree):
            self._has_subquery |= node.get("class") == "SUBQUERY"
            if node.get("class") == "FUNCTION" and not (node["order_bys"]["orders"] or node["schema"]):
                sql.replace(node, self._replacement(node))
        return sql.to_sql(tree)

    def _replacement(self, call: sql.Node) -> str | None:
        """What gives the call's value from totals, if it is an aggregate that can be taken apart."""
        function, arguments = call["function_name"].lower().removesuffix("_star"), arguments_of(call)
        condition = call["filter"] and sql.to_sql(call["filter"])
        if function in (*_MERGED_BY, "avg", "mean") and len(arguments) <= 1:
            text = sql.to_sql(arguments[0]) if arguments else None
            return self._of_one_total(function, _only_if(condition, text or "1") if condition else text, call)
        if call["distinct"] or not arguments:
            return None
        if function in ("first", "arbitrary", "last") and len(arguments) == 1:
            pair = f"struct_pack(by := coalesce({keys.ORDER}, -1), value := {sql.to_sql(arguments[0])})"
            return f"struct_extract({self._total(_PICKED_BY[function], _only_if(condition, pair))}, 'value')"
        if function in ("min", "max") and len(arguments) == 2 and arguments[1]["class"] == "CONSTANT":
            value, count = self._value(_only_if(condition, sql.to_sql(arguments[0]))), sql.to_sql(arguments[1])
            direction = "asc" if function == "min" else "desc"
            merged = f"list_sort(flatten(list({{0}}) filter ({{0}} is not null)), '{direction}')[:{count}]"
            return self._named(Total(function, f"{function}({value}, {count})", merged))
        if formula := {1: _OF_ONE_COLUMN, 2: _OF_TWO_COLUMNS}.get(len(arguments), {}).get(function):
            return self._of_moments(formula, list(map(sql.to_sql, arguments)), condition)
        return None

    def _of_one_total(self, function: str, text: str | None, call: sql.Node) -> str:
        if call["distinct"] and text is not None:
            argument = _place_in(self.arguments, text)
            _place_in(self.distinct, argument)
            name = f"{sql.OWN}call{len(self._calls)}"
            self._calls.append(f"{_settled(function)}(distinct {_distinct_name(argument)}) as {name}")
            return name
        if function in ("avg", "mean"):
            return f"{self._total('sum', text)}::double / nullif({self._total('count', text)}, 0)"
        total = self._total(function, text)
        return f"coalesce({total}, 0::bigint)" if function == "count" else total

    def _of_moments(self, formula: str, texts: list[str], condition: str | None) -> str:
        if len(texts) > 1:
            condition = " and ".join([*(f"({text}) is not null" for text in texts), f"({condition or 'true'})"])
        values = [self._value(_only_if(condition, f"({text})::double")) for text in texts]
        pairs = [(values[0], values[-1]), (values[0], values[0]), (values[-1], values[-1])]
        totals = (Total("moments", _MOMENTS.format(*pair), _MERGED_MOMENTS) for pair in pairs)
        return formula.format(*(self._named(it) if f"{{{at}}}" in formula else "" for at, it in enumerate(totals)))

    def _total(self, function: str, text: str | None) -> str:
        value = None if text is None else self._value(text)
        made_by = f"{_settled(function)}({value or '*'})"
        return self._named(Total(function, made_by, f"{_MERGED_BY[function]}({{0}})", value))

    def _named(self, total: Total) -> str:
        return total_name(_place_in(self.totals, total))

    def _value(self, text: str) -> str:
        return f"value{_place_in(self.arguments, text)}"


@functools.lru_cache(maxsize=1024)
def with_one_answer(text: str, has_order: bool) -> str:
    """As SQL whose result does not depend on the order in which a group's rows have arrived.

    `first`, `list` and the like go by the column `keys.ORDER`, after any order that they name.
    """
    tree = sql.parse(text)
    _settle_picks(tree)
    for call in (node for node in outer_nodes(tree) if node.get("class") == "FUNCTION" and arguments_of(node)):
        function, orders = call["function_name"].lower(), call["order_bys"]["orders"]
        if function == "any_value" and not orders:
            condition = call["filter"] and sql.to_sql(call["filter"])
            sql.replace(call, f"min({_only_if(condition, sql.to_sql(arguments_of(call)[0]))})")
        elif function == "mode" or (function in BY_ORDER and call["distinct"]):
            # With DISTINCT, SQL allows an order only by the argument.
            orders += sql.parse_order(sql.to_sql(arguments_of(call)[0]))
        elif function in BY_ORDER and has_order:
            orders += sql.parse_order(f"{keys.ORDER} nulls first")
    return sql.to_sql(tree)


def _settle_picks(tree: sql.Node) -> None:
    """Makes `arg_max(value, by)` the `max` of pairs, which can be merged, and where the value decides a tie."""
    for call in (node for node in outer_nodes(tree) if node.get("class") == "FUNCTION"):
        function, arguments = call["function_name"].lower(), arguments_of(call)
        if function in _PICKED_BY and len(arguments) in (2, 3) and not call["order_bys"]["orders"]:
            value, by, *count = map(sql.to_sql, arguments)
            needed = [by] if function.endswith("_null") else [by, value]
            tests = [*(f"({it}) is not null" for it in needed), *map(sql.to_sql, filter(None, [call["filter"]]))]
            pair = _only_if(" and ".join(f"({it})" for it in tests), f"struct_pack(by := {by}, value := {value})")
            best = f"{_PICKED_BY[function]}({', '.join([pair, *count])})"
            several = f"list_transform({best}, lambda {sql.OWN}pair: struct_extract({sql.OWN}pair, 'value'))"
            sql.replace(call, several if count else f"struct_extract({best}, 'value')")


def _settled(function: str) -> str:
    """Which value comes first depends on the ranks, and which is the least does not."""
    return "min" if function == "any_value" else function


def _only_if(condition: str | None, text: str) -> str:
    return f"case when {condition} then {text} end" if condition else text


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
