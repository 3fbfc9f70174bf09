"""What a SQL expression says, read from DuckDB's syntax tree without a table to run it on."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator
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


class Comparison(NamedTuple):
    column: str
    operator: str
    #: A list, for "in".
    value: Any


def comparisons_in(condition: str) -> list[Comparison]:
    """Comparisons of a column with a constant that hold wherever the condition does. None, if it cannot be parsed."""
    import duckdb

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        [(text,)] = connection.execute("select json_serialize_sql(?::varchar)", [f"select ({condition}\n)"]).fetchall()
        tree = json.loads(text)
        if tree["error"]:
            return []
        found = []
        for column, operator, operands in _candidates(tree["statements"][0]["node"]["select_list"][0]):
            if column["class"] == "COLUMN_REF" and len(column["column_names"]) == 1:
                try:
                    values = _evaluate(connection, tree, operands)
                except duckdb.Error:  # Whoever runs the condition reports it.
                    continue
                if values:
                    value = values if operator == "in" else values[0]
                    found.append(Comparison(column["column_names"][0], operator, value))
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


def _evaluate(connection: Any, tree: Any, operands: list[Any]) -> list[Any] | None:
    """The values of operands that are constants."""
    if not all(map(_is_constant, _nodes(operands))):
        return None
    query = copy.deepcopy(tree)
    query["statements"][0]["node"]["select_list"] = operands
    [(sql,)] = connection.execute("select json_deserialize_sql(?::json)", [json.dumps(query)]).fetchall()
    relation = connection.sql(sql)
    # Values of several types would be cast to a common one before they are compared.
    kinds = {kind.id for kind in relation.types}
    if len(kinds) > 1 or kinds.isdisjoint(_EXACT_TYPES):
        return None
    values = list(relation.fetchall()[0])
    return None if None in values else values


def _is_constant(node: dict[str, Any]) -> bool:
    if node.get("class") == "FUNCTION":
        return node["is_operator"] or node["function_name"] in _INTERVAL_FUNCTIONS
    return node.get("class") in (None, "CONSTANT", "CAST", "TYPE")


def _nodes(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _nodes(item)
