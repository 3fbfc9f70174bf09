"""Runs a query on several threads if that cannot change its answer: the rows, their order, or a last digit.

Threads pass rows from one operator to the next in no fixed order. So the query's plan may hold only operators and
aggregates that do not look at that order, and the order of the result must follow from the query itself: it only picks
and computes rows of one table, or it has one row, or its ORDER BY leaves no tie. The last shows only in the result.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import duckdb

from hws.sql.expressions import nodes
from hws.workflow.sql import syntax

#: DuckDB gives a thread this many rows of a table at a time, so fewer gain nothing.
ROW_GROUP_ROWS = 122_880
#: Each thread needs memory of its own, out of a fixed limit.
_MOST_THREADS = 16
_RESULT = f"{syntax.ORIGIN}result"

#: These keep the order of a table's rows on any number of threads.
_ORDER_KEEPING = {"SEQ_SCAN", "PROJECTION", "FILTER", "LIMIT", "STREAMING_LIMIT"}
_OPERATORS = {
    f"LOGICAL_{name}"
    for names in (
        "GET DUMMY_SCAN EXPRESSION_GET CHUNK_GET DELIM_GET MATERIALIZED_CTE CTE_REF",
        "PROJECTION FILTER UNNEST ORDER_BY DISTINCT AGGREGATE_AND_GROUP_BY",
        "COMPARISON_JOIN ANY_JOIN DELIM_JOIN DEPENDENT_JOIN CROSS_PRODUCT UNION EXCEPT INTERSECT",
    )
    for name in names.split()
}
_AGGREGATES = {"count", "count_star", "count_if", "min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"}
_AGGREGATES |= {"median", "quantile_cont", "quantile_disc"}
#: These are the same in any order only for exact numbers.
_SUMS = {"sum", "avg", "mean"}
_EXACT_NUMBERS = ("INT", "INTEGER", "DECIMAL", "BOOLEAN")


class _Attempt(NamedTuple):
    sql: str
    #: The positions of the columns in which no two rows may agree. None if the order is sure anyway.
    keys: list[int] | None
    #: The query's LIMIT. `sql` gives one row more, which shows a tie at the border.
    limit: int | None = None


def run(connection: Any, sql: str, cores: int) -> Any | None:
    """The result as a relation, or None if the query must be run on one thread."""
    try:
        if (attempt := _plan_attempt(connection, sql)) is None:
            return None
        connection.execute(f"set threads = {min(cores, _MOST_THREADS)}")
        try:
            connection.sql(attempt.sql).create(_RESULT)
            has_ties = attempt.keys is not None and _has_ties(connection, attempt.keys)
        finally:
            connection.execute("set threads = 1")
        if not has_ties:
            result = connection.table(_RESULT)
            return result if attempt.limit is None else result.limit(attempt.limit)
        connection.execute(f"drop table {_RESULT}")
    except duckdb.InterruptException:
        raise
    except duckdb.Error:  # One thread needs less memory. If the query is at fault, it fails there too.
        pass
    except KeyError:  # The form of a plan is DuckDB's to change.
        pass
    return None


def _plan_attempt(connection: Any, sql: str) -> _Attempt | None:
    tree = syntax.tree_of(connection, sql)
    serialised = "select json_serialize_plan(?::varchar, optimize := false)"
    plan = json.loads(connection.execute(serialised, [sql]).fetchall()[0][0])
    # A collation makes different texts equal, and a group then shows the first that came.
    if tree["error"] or plan["error"] or "collate" in sql.lower():
        return None
    query = tree["statements"][0]["node"]
    modifiers = {modifier["type"]: modifier for modifier in query["modifiers"]}
    top = _top_operators(plan["plans"][0])
    limit = top.get("LOGICAL_LIMIT") if "LIMIT_MODIFIER" in modifiers else None
    if not _ignores_order(connection, [node for node in nodes([plan, tree]) if node is not limit]):
        return None
    if _keeps_order(connection, sql):
        return _Attempt(sql, None)
    orders = top["LOGICAL_ORDER_BY"]["orders"] if "ORDER_MODIFIER" in modifiers and "LOGICAL_ORDER_BY" in top else []
    width = len(connection.sql(sql).columns)
    keys = [at for order in orders if (at := order["expression"].get("index", width)) < width]
    totals = top.get("LOGICAL_AGGREGATE_AND_GROUP_BY")
    if not (keys or (totals and not totals["groups"])):
        return None
    if limit is None:
        return _Attempt(sql, keys)
    if modifiers["LIMIT_MODIFIER"]["offset"] or limit["limit_val"]["type"] != "CONSTANT_VALUE":
        return None
    count = limit["limit_val"]["constant_integer"]
    (one_more,) = syntax.tree_of(connection, f"select 1 limit {count + 1}")["statements"][0]["node"]["modifiers"]
    modifiers["LIMIT_MODIFIER"].update(one_more)
    rewritten = syntax.text_of(connection, tree)
    return _Attempt(rewritten, keys, count) if rewritten else None


def _top_operators(operator: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By type, the first of each from the result down to where the plan branches."""
    found: dict[str, dict[str, Any]] = {}
    while True:
        found.setdefault(operator["type"], operator)
        if len(operator["children"]) != 1 and operator["type"] != "LOGICAL_MATERIALIZED_CTE":
            return found
        operator = operator["children"][-1]


def _ignores_order(connection: Any, nodes: list[dict[str, Any]]) -> bool:
    volatile = "select distinct function_name from duckdb_functions() where stability = 'VOLATILE'"
    unsteady = {name for (name,) in connection.execute(volatile).fetchall()}
    for node in nodes:
        kind = str(node.get("type"))
        if kind.startswith("LOGICAL_") and (kind not in _OPERATORS or node.get("distinct_type") == "DISTINCT_ON"):
            return False
        if kind == "BOUND_AGGREGATE" and not _is_exact(node):
            return False
        # Only the plan shows what a macro calls, and only the syntax tree what a lambda does.
        if (_name_of(node) if kind == "BOUND_FUNCTION" else node.get("function_name")) in unsteady:
            return False
    return True


def _is_exact(aggregate: dict[str, Any]) -> bool:
    if _name_of(aggregate) in _SUMS:
        return all(argument["id"].endswith(_EXACT_NUMBERS) for argument in aggregate["arguments"])
    return _name_of(aggregate) in _AGGREGATES


def _name_of(function: dict[str, Any]) -> str:
    """DuckDB 2 gives the name with its schema."""
    return function["qname"]["path"][-1] if "qname" in function else function["name"]


def _keeps_order(connection: Any, sql: str) -> bool:
    """By the optimised plan, since the optimiser turns some conditions into joins."""
    plan = json.loads(connection.execute(f"explain (format json) {sql}").fetchall()[0][1])
    return all(node["name"].strip() in _ORDER_KEEPING for node in nodes(plan) if "children" in node)


def _has_ties(connection: Any, keys: list[int]) -> bool:
    columns = ", ".join(f"#{at + 1}" for at in keys) or "()"
    ties = f"select 1 from {_RESULT} group by {columns} having count(*) > 1 limit 1"
    return bool(connection.execute(ties).fetchall())
