"""What a SQL expression says, read from DuckDB's syntax tree without a table to run it on."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "!=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
#: The types whose values Python holds exactly.
_EXACT_TYPES = ("boolean", "integer", "bigint", "hugeint", "decimal", "double", "varchar", "date", "timestamp")
#: What `interval 3 day` and the like are parsed to.
_INTERVAL_FUNCTIONS = ("trunc", "to_years", "to_months", "to_weeks", "to_days", "to_hours", "to_minutes", "to_seconds")
#: The aggregates whose result depends on the order of their rows.
BY_ORDER = ("first", "last", "arbitrary", "list", "array_agg", "string_agg", "group_concat", "listagg")

Node = dict[str, Any]


class Comparison(NamedTuple):
    column: str
    operator: str
    #: A list, for "in".
    value: Any


def quoted(name: str) -> str:
    """The expression for the column of this name."""
    return '"{}"'.format(name.replace('"', '""'))


def has_window(expression: str) -> bool:
    """Whether it calls a window function, outside any subquery."""
    is_possible = "over" in expression.lower()  # Most jobs are spared the parsing.
    return is_possible and any(node.get("class") == "WINDOW" for node in outer_nodes(_tree(expression)))


def depends_on_order(expression: str) -> bool:
    """Whether it has an aggregate such as `first`."""
    calls = (node for node in nodes(_tree(expression)) if node.get("class") == "FUNCTION")
    return any(call["function_name"].lower() in BY_ORDER and not call["distinct"] for call in calls)


@functools.lru_cache(maxsize=1024)
def comparisons_in(condition: str) -> list[Comparison]:
    """Comparisons of a column with a constant that hold wherever the condition does, as far as it can be parsed."""
    tree = _tree(f"({condition}\n)")
    found = []
    for column, operator, operands in [] if tree["error"] else _candidates(_selected(tree)[0]):
        if len(column.get("column_names", ())) == 1 and (values := _evaluate(operands)):
            found.append(Comparison(column["column_names"][0], operator, values if operator == "in" else values[0]))
    return found


def _candidates(node: Any) -> Iterator[tuple[Any, str, list[Any]]]:
    """Each comparison that the node needs to be true, as one side, the operator, and what is on the other side."""
    if node["type"] == "CONJUNCTION_AND":
        for child in node["children"]:
            yield from _candidates(child)
    elif operator := _OPERATORS.get(node["type"]):
        yield node["left"], operator, [node["right"]]
        yield node["right"], _MIRRORED.get(operator, operator), [node["left"]]
    elif node["type"] == "COMPARE_BETWEEN":
        yield node["input"], ">=", [node["lower"]]
        yield node["input"], "<=", [node["upper"]]
    elif node["type"] == "COMPARE_IN":
        yield node["children"][0], "in", node["children"][1:]


def _evaluate(operands: list[Any]) -> list[Any] | None:
    """The values of operands that are constants."""
    import duckdb

    if not is_constant(operands):
        return None
    # Whoever runs the condition reports its errors.
    with suppress(duckdb.Error), database().cursor() as cursor:
        relation = cursor.sql(query_of(operands))
        # Values of several types would be cast to a common one before they are compared.
        kinds = {kind.id for kind in relation.types}
        if len(kinds) == 1 and kinds.issubset(_EXACT_TYPES) and None not in (values := relation.fetchall()[0]):
            return list(values)
    return None


def is_constant(tree: Any) -> bool:
    """Such as `date '2020-01-01' + interval 3 day`. Any other function might be `random`."""
    return all(
        node["is_operator"] or node["function_name"] in _INTERVAL_FUNCTIONS
        if node.get("class") == "FUNCTION"
        else node.get("class") in (None, "CONSTANT", "CAST", "TYPE")
        for node in nodes(tree)
    )


def arguments_of(call: Node) -> list[Node]:
    """DuckDB 2 has renamed `children`."""
    return call.get("children") or [argument["expression"] for argument in call.get("arguments", ())]


def rename_columns(tree: Any, new_name: Callable[[str], str]) -> None:
    for node in nodes(tree):
        # In `name.upper()`, the name is parsed as a function's schema.
        for path in (node.get("column_names"), node.get("path")):
            if path and (len(path) > 1 or "column_names" in node):
                path[0] = new_name(path[0])
        if node.get("class") == "FUNCTION" and node["schema"]:
            node["schema"] = new_name(node["schema"])
        if node.get("class") == "STAR":
            node["exclude_list"] = list(map(new_name, node["exclude_list"]))


def query_of(items: list[Any]) -> str:
    """The query that selects the expressions with these trees."""
    tree = _tree("1")
    _selected(tree)[:] = items
    return text_of(tree)


def _tree(expression: str) -> Any:
    return tree_of(f"select {expression}")


def tree_of(query: str) -> Any:
    """A new copy of its syntax tree. The key "error" says whether it could be parsed."""
    return json.loads(_converted("json_serialize_sql", query))


def text_of(tree: Any) -> str:
    return _converted("json_deserialize_sql", json.dumps(tree))


@functools.lru_cache(maxsize=1 << 14)
def _converted(function: str, text: str) -> str:
    with database().cursor() as cursor:
        return cursor.execute(f"select {function}(?::varchar)", [text]).fetchall()[0][0]


def _selected(tree: Any) -> list[Any]:
    return tree["statements"][0]["node"]["select_list"]


def connect(path: str = ":memory:", **settings: Any) -> Any:
    """A DuckDB connection that takes nothing from the size of the node, or from Slurm's variables."""
    import duckdb

    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    config: dict[str, Any] = {"threads": 1, "memory_limit": f"{machine_bytes}B", "autoinstall_known_extensions": False}
    if int(duckdb.__version__.partition(".")[0]) >= 2:
        config["async_threads"] = 0  # By default there are four for each core of the node.
    # DuckDB would bind its threads to the node's first cores, in every rank.
    return duckdb.connect(path, config=config | {"pin_threads": "off"} | settings)


@functools.cache
def database() -> Any:
    """The connection that a process shares, since opening one takes 20 ms. It never spills."""
    return connect(temp_directory="")


def nodes(value: Any) -> Iterator[dict[str, Any]]:
    """Of a syntax tree as DuckDB gives it in JSON: each node before those inside it."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            yield value
            waiting += reversed(value.values())
        elif isinstance(value, list):
            waiting += reversed(value)


def outer_nodes(value: Any) -> list[dict[str, Any]]:
    """Without those of subqueries, whose aggregates and windows are over rows of their own."""
    found = list(nodes(value))
    inner = {id(it) for node in found if node.get("class") == "SUBQUERY" for it in nodes(node["subquery"])}
    return [node for node in found if id(node) not in inner]
