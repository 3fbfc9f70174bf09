"""What hws needs to know about a query, read from DuckDB's own syntax tree."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import duckdb

from hws.errors import InputError
from hws.sql import expressions
from hws.sql.expressions import nodes, quoted

#: The columns that `with_origins` adds begin with this.
ORIGIN = "hws_origin_"

_SETTINGS: dict[str, Any] = {
    # With more, the order of rows and the last digits of sums would differ from run to run.
    "threads": 1,
    "python_enable_replacements": False,
}


def connect(database: str = ":memory:", **settings: Any) -> Any:
    return expressions.connect(database, **_SETTINGS | settings)


def check(sql: str) -> None:
    with connect() as connection:
        try:
            kinds = [statement.type for statement in connection.extract_statements(sql)]
        except duckdb.Error as error:
            raise InputError(str(error)) from None
    # A PIVOT is expanded into statements that make its types, and then a SELECT.
    if kinds[-1:] != [duckdb.StatementType.SELECT] or (len(kinds) > 1 and "pivot" not in sql.lower()):
        raise InputError(f"a query is one SELECT statement, not {sql!r:.80}")


def columns_asked_of(connection: Any, sql: str, table: str, elsewhere: set[str]) -> list[str]:
    """The columns that the query expects of a table, whose own are unknown. `elsewhere` are those of the others."""
    every = list(nodes(tree_of(connection, sql)))
    own = [node for node in every if node.get("type") == "BASE_TABLE" and node["table_name"].lower() == table.lower()]
    aliases = {(node["alias"] or table).lower() for node in own}
    found = [name for node in every for name in node.get("using_columns", ())]
    for *qualifiers, name in (node["column_names"] for node in every if node.get("class") == "COLUMN_REF"):
        if qualifiers[-1].lower() in aliases if qualifiers else name.lower() not in elsewhere:
            found.append(name)
    return list({name.lower(): name for name in found}.values())


def with_origins(connection: Any, sql: str, columns: Mapping[str, list[str]]) -> tuple[str, list[str]] | None:
    """If each result row comes from one row of each table: the query with their numbers last, and those tables."""
    tree = tree_of(connection, sql)
    if tree["error"]:
        return None
    query = tree["statements"][0]["node"]
    tables = {name.lower(): name for name, own in columns.items() if "rowid" not in map(str.lower, own)}
    leaves = list(_leaves(query.get("from_table", {"type": None})))
    if not (_is_row_by_row(query) and all(leaf.get("table_name", "").lower() in tables for leaf in leaves)):
        return None
    added = (f"{quoted(leaf['alias'] or leaf['table_name'])}.rowid as {ORIGIN}{n}" for n, leaf in enumerate(leaves))
    query["select_list"] += tree_of(connection, f"select {', '.join(added)}")["statements"][0]["node"]["select_list"]
    rewritten = text_of(connection, tree)  # There is none if it aggregates, which only binding shows.
    return (rewritten, [tables[leaf["table_name"].lower()] for leaf in leaves]) if rewritten else None


def text_of(connection: Any, tree: dict[str, Any]) -> str | None:
    """The query that has exactly this tree, if DuckDB can write it and finds it valid."""
    try:
        [(text,)] = connection.execute("select json_deserialize_sql(?::json)", [json.dumps(tree)]).fetchall()
        connection.sql(text)
    except duckdb.Error:
        return None
    return text if _without_locations(tree_of(connection, text)) == _without_locations(tree) else None


def _is_row_by_row(query: dict[str, Any]) -> bool:
    return (
        query["type"] == "SELECT_NODE"
        and query["aggregate_handling"] == "STANDARD_HANDLING"
        and not (query["group_expressions"] or query["cte_map"]["map"])
        and all(modifier["type"] in ("ORDER_MODIFIER", "LIMIT_MODIFIER") for modifier in query["modifiers"])
        and not any(node.get("class") in ("WINDOW", "SUBQUERY") for node in nodes(query))
    )


def tree_of(connection: Any, sql: str) -> dict[str, Any]:
    return json.loads(connection.execute("select json_serialize_sql(?::varchar)", [sql]).fetchall()[0][0])


def _leaves(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if table["type"] == "JOIN":
        yield from (*_leaves(table["left"]), *_leaves(table["right"]))
    else:
        yield table


def _without_locations(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_locations(item) for key, item in value.items() if not key.startswith("query_location")}
    return list(map(_without_locations, value)) if isinstance(value, list) else value
