"""Which conditions may be tested early, without changing whether a job fails.

Much that leaves rows out early depends on sizes: the row groups that a reader skips, the keys that a join tells a scan,
and whether DuckDB gets several steps in one query. None of that may decide which rows reach an expression that
`can_fail`. So the parts of conditions that cannot fail are tested as early as their columns allow, at every size, and
such an expression sees all the rows that pass those.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

import hws
from hws.filters.tables import sql
from hws.sql.expressions import arguments_of, is_constant, nodes, query_of

_SAFE_NODES = ("COMPARISON", "CONJUNCTION", "BETWEEN", "OPERATOR", "CASE")
#: These take any first argument, if the others are constants.
_SAFE_FUNCTIONS = (
    *("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "prefix", "suffix", "regexp_matches"),
    *("lower", "upper", "len", "length", "substring", "substr", "year", "month", "day", "hour", "%", "//"),
)
#: Integers and decimals may overflow, but floats become infinite.
_ARITHMETIC = ("+", "-", "*", "/")


@functools.lru_cache(maxsize=1024)
def can_fail(texts: tuple[str, ...], schema: pa.Schema) -> bool:
    """False only if each expression has a value for any row, and the same one each time."""
    trees = list(map(sql.parse, texts))
    parts = [it for it in nodes(trees) if it.get("class", "COLUMN_REF") != "COLUMN_REF" and not is_constant(it)]
    fields = [schema.field(name) for name in sql.used_columns(texts, schema.names)]
    if not all(map(_may_be_safe, parts)) or any(pa.types.is_nested(field.type) for field in fields):
        return True
    is_arithmetic = [part.get("function_name") in _ARITHMETIC for part in parts]
    # Text that is compared with a number or a date is converted, so each part is tried on text that is neither.
    words = {field.name: ["?"] for field in fields if field.type in (pa.string(), pa.large_string())}
    if not (parts and (words or any(is_arithmetic))):
        return False
    row = pa.table({field.name: pa.nulls(1, field.type) for field in fields} | words)
    try:
        values = sql.run(f"{query_of(parts)} from {sql.ROWS}", row)
    except hws.InputError:
        return True
    return any(
        it and not pa.types.is_floating(kind) for it, kind in zip(is_arithmetic, values.schema.types, strict=True)
    )


def any_can_fail(expressions: Iterable[int | str], schema: pa.Schema) -> bool:
    """For a step's expressions as the user wrote them."""
    try:
        computed = (str(it) for it in expressions if it != "*" and sql.find_column(it, schema.names) is None)
        return can_fail(tuple(computed), schema)
    except hws.InputError:  # The step says what is wrong.
        return True


def _may_be_safe(node: sql.Node) -> bool:
    if node["class"] != "FUNCTION":
        return node["class"] in _SAFE_NODES
    name = node["function_name"] if node["schema"] in ("", "main") else None
    return name in _ARITHMETIC or (name in _SAFE_FUNCTIONS and is_constant(arguments_of(node)[1:]))


def is_safe(condition: str, schema: pa.Schema) -> bool:
    """With `not`, a column of text that is the whole condition is converted too."""
    return not can_fail((f"not ({condition})",), schema)


def split(condition: str, schema: pa.Schema) -> tuple[list[str], list[str]]:
    """Of the parts that `and` joins: those that cannot fail, and the others."""
    if is_safe(condition, schema):
        return [f"({condition})"], []
    parts = [f"({sql.to_sql(node)})" for node in _conjuncts(sql.parse(condition))]
    return [it for it in parts if is_safe(it, schema)], [it for it in parts if not is_safe(it, schema)]


def in_order(safe: Sequence[str], others: Sequence[str]) -> str:
    """Each of the `others` sees only rows that have passed all before it. DuckDB keeps no order within an `and`."""
    if len(others) > 1 or (safe and others):
        cases = " ".join(f"when {test} is not true then false" for test in (*safe, *others))
        others = [f"case {cases} else true end"]
    return " and ".join([*safe, *others]) or "true"


def implied(
    conditions: Iterable[str], names: Sequence[str], sources: Mapping[str, str], schema: pa.Schema
) -> list[str]:
    """What conditions on the columns `names` safely ask of an input, whose `schema` has their `sources`."""

    def parts(tree: sql.Node) -> Iterator[str]:
        for node in _conjuncts(tree):
            used = {sql.find_column(it["column_names"][0], names) for it in nodes(node) if it.get("column_names")}
            if node["type"] == "CONJUNCTION_OR":
                if all(choices := [" and ".join(parts(child)) for child in node["children"]]):
                    yield f"({' or '.join(f'({choice})' for choice in choices)})"
            elif used and used <= sources.keys() and is_safe(text := sql.renamed(node, names, sources), schema):
                yield f"({text})"

    found: list[str] = []
    for text in conditions:
        with suppress(hws.InputError):  # The step that has it says what is wrong.
            found += parts(sql.parse(sql.embedded(text, names)))
    return list(dict.fromkeys(found))


def _conjuncts(node: sql.Node) -> list[sql.Node]:
    is_joined = node["type"] == "CONJUNCTION_AND"
    return [part for child in node["children"] for part in _conjuncts(child)] if is_joined else [node]
