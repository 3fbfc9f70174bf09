"""Runs a query on the node's cores if that cannot change its answer: the rows, their order, or a last digit.

Threads pass rows on in no fixed order. So the plan may hold only operators and aggregates that ignore that order, and
the result must have one row, or an ORDER BY that leaves no tie. The last shows only in the result. So does a
float of zero: 0.0 and -0.0 are equal, so a group, `min` or DISTINCT gives whichever came first.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import duckdb

from hws.scheduler.plan import cores
from hws.sql.expressions import nodes, tree_of
from hws.workflow.sql import syntax

#: DuckDB gives a thread this many rows of a table at a time, so fewer gain nothing.
LEAST_ROWS = 122_880
#: Each thread needs memory of its own, out of a fixed limit.
_MOST_THREADS = 16
_RESULT = f"{syntax.ORIGIN}result"
_OPERATORS = """GET DUMMY_SCAN EXPRESSION_GET CHUNK_GET DELIM_GET MATERIALIZED_CTE CTE_REF PROJECTION FILTER UNNEST
    ORDER_BY DISTINCT AGGREGATE_AND_GROUP_BY COMPARISON_JOIN ANY_JOIN DELIM_JOIN DEPENDENT_JOIN CROSS_PRODUCT UNION
    EXCEPT INTERSECT"""
_AGGREGATES = (
    "count count_star count_if min max bool_and bool_or bit_and bit_or bit_xor median quantile_cont quantile_disc"
)
#: Sums are the same in any order only for these types.
_EXACT_NUMBERS = ("INT", "INTEGER", "DECIMAL", "BOOLEAN")


def answer(connection: Any, sql: str) -> Any | None:
    """The result as a relation, or None if the query must run on one thread."""
    [(most,)] = connection.execute("select max(estimated_size) from duckdb_tables()").fetchall()
    if (most or 0) <= LEAST_ROWS and not any(node.get("type") == "TABLE_FUNCTION" for node in nodes(tree_of(sql))):
        return None
    # One thread needs less memory, and shows the query's own errors. The form of a plan is DuckDB's to change.
    with suppress(duckdb.Error, KeyError), cores.whole_node() as count:
        if count > 1 and (attempt := _attempt(connection, sql)):
            text, keys, limit = attempt
            connection.execute(f"set threads = {min(count, _MOST_THREADS)}")
            try:
                connection.sql(text).create(_RESULT)
                ties = f"select 1 from {_RESULT} group by {', '.join(keys) or '()'} having count(*) > 1 limit 1"
                kinds = enumerate(connection.table(_RESULT).types, 1)
                is_zero = " or ".join(f"#{at} = 0" for at, kind in kinds if kind.id in ("float", "double"))
                zeros = f"select 1 from {_RESULT} where {is_zero or 'false'} limit 1"
                may_differ = connection.execute(ties).fetchall() or connection.execute(zeros).fetchall()
            finally:
                connection.execute("set threads = 1")
            if not may_differ:
                return connection.table(_RESULT) if limit is None else connection.table(_RESULT).limit(limit)
            connection.execute(f"drop table {_RESULT}")
    return None


def _attempt(connection: Any, sql: str) -> tuple[str, list[str], int | None] | None:
    """The query, the columns of its ORDER BY, and its LIMIT. It gives one row more, to show a tie at the border."""
    tree, serialised = tree_of(sql), "select json_serialize_plan(?::varchar, optimize := false)"
    plan = json.loads(connection.execute(serialised, [sql]).fetchall()[0][0])
    # A collation makes different texts equal, and a group then shows the first that came.
    if tree["error"] or plan["error"] or "collate" in sql.lower():
        return None
    modifiers = {modifier["type"]: modifier for modifier in tree["statements"][0]["node"]["modifiers"]}
    chain = [plan["plans"][0]]  # The operators from the result down to where the plan branches.
    while len(chain[-1]["children"]) == 1 or chain[-1]["type"] == "LOGICAL_MATERIALIZED_CTE":
        chain.append(chain[-1]["children"][-1])
    top = {operator["type"]: operator for operator in reversed(chain)}
    limit = top["LOGICAL_LIMIT"] if "LIMIT_MODIFIER" in modifiers else None
    orders = top["LOGICAL_ORDER_BY"]["orders"] if "ORDER_MODIFIER" in modifiers else []
    width = len(connection.sql(sql).columns)
    keys = [f"#{at + 1}" for order in orders if (at := order["expression"].get("index", width)) < width]
    totals = top.get("LOGICAL_AGGREGATE_AND_GROUP_BY")
    if not (keys or (totals and not totals["groups"])):
        return None
    volatile = "select distinct function_name from duckdb_functions() where stability = 'VOLATILE'"
    unsteady = {name for (name,) in connection.execute(volatile).fetchall()}
    if not all(node is limit or _ignores_order(node, unsteady) for node in nodes([plan, tree])):
        return None
    if limit is None:
        return sql, keys, None
    if modifiers["LIMIT_MODIFIER"]["offset"] or limit["limit_val"]["type"] != "CONSTANT_VALUE":
        return None
    count = limit["limit_val"]["constant_integer"]
    modifiers["LIMIT_MODIFIER"].update(tree_of(f"select 1 limit {count + 1}")["statements"][0]["node"]["modifiers"][0])
    return (text, keys, count) if (text := syntax.valid_text(connection, tree)) else None


def _ignores_order(node: dict[str, Any], unsteady: set[str]) -> bool:
    """For a node of the plan, which alone shows what a macro calls, or of the syntax tree, which shows a lambda's."""
    kind = str(node.get("type"))
    if kind.startswith("LOGICAL_"):
        return kind.removeprefix("LOGICAL_") in _OPERATORS.split() and node.get("distinct_type") != "DISTINCT_ON"
    if kind not in ("BOUND_AGGREGATE", "BOUND_FUNCTION"):
        return node.get("function_name") not in unsteady
    name = node["qname"]["path"][-1] if "qname" in node else node["name"]  # DuckDB 2 gives it with its schema.
    if kind == "BOUND_AGGREGATE" and name in ("sum", "avg", "mean"):
        return all(argument["id"].endswith(_EXACT_NUMBERS) for argument in node["arguments"])
    return name in _AGGREGATES.split() if kind == "BOUND_AGGREGATE" else name not in unsteady
