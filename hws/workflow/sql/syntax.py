"""What hws needs to know about a query, read from DuckDB's syntax tree: above all, which values it only passes on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import duckdb

from hws.errors import InputError
from hws.sql import expressions
from hws.sql.expressions import arguments_of, nodes, quoted, tree_of

#: The columns that `with_origins` adds begin with this.
ORIGIN = "hws_origin_"

Node = dict[str, Any]

#: Functions that give one of the values of their first argument, alone or in a list.
_PICKING = re.compile(
    r"any_value|arbitrary|first|last|min|max|mode|arg_?m(in|ax)(_null)?|m(in|ax)_by|lag|lead|(first|last|nth)_value"
    r"|nullif|list|array_agg|unnest|(list|array|struct)_extract"
)
#: Functions that give those of any argument.
_CHOOSING = re.compile(r"if|ifnull|least|greatest|list_value|struct_pack|row")
_PLAIN_TABLES = ("BASE_TABLE", "JOIN", "SUBQUERY", "EMPTY")
#: What DuckDB appends to the second column of one name.
_TWIN_SUFFIX = r"[_:]\d+$"


class Origin(NamedTuple):
    table: str
    column: str
    #: Counts the query's mentions of its tables, from 0.
    mention: int


@dataclass(frozen=True)
class _Column:
    name: str
    origins: tuple[Origin, ...]
    qualifier: str = ""
    #: In its own table.
    position: int = 0


def check(sql: str) -> None:
    try:
        with expressions.database().cursor() as cursor:
            kinds = [statement.type for statement in cursor.extract_statements(sql)]
    except duckdb.Error as error:
        raise InputError(str(error)) from None
    # A PIVOT is expanded into statements that make its types, and then a SELECT.
    if kinds[-1:] != [duckdb.StatementType.SELECT] or (len(kinds) > 1 and "pivot" not in sql.lower()):
        raise InputError(f"a query is one SELECT statement, not {sql!r:.80}")


def columns_asked_of(tree: Node, table: str, elsewhere: set[str]) -> list[str]:
    """The columns that the query expects of a table, whose own are unknown. `elsewhere` are those of the others."""
    every = list(nodes(tree))
    own = [node for node in every if node.get("type") == "BASE_TABLE" and node["table_name"].lower() == table.lower()]
    aliases = {(node["alias"] or table).lower() for node in own}
    found = [name for node in every for name in node.get("using_columns", ())]
    for *qualifiers, name in (node["column_names"] for node in every if node.get("class") == "COLUMN_REF"):
        if qualifiers[-1].lower() in aliases if qualifiers else name.lower() not in elsewhere:
            found.append(name)
    return list({name.lower(): name for name in found}.values())


def with_origins(connection: Any, sql: str, columns: Mapping[str, list[str]]) -> tuple[str, list[str]] | None:
    """If each result row comes from one row of each table: the query with their numbers last, and those tables."""
    tree = tree_of(sql)
    if tree["error"]:
        return None
    query = tree["statements"][0]["node"]
    tables = {name.lower(): name for name, own in columns.items() if "rowid" not in map(str.lower, own)}
    leaves = list(_leaves(query.get("from_table", {"type": None})))
    if not (_is_row_by_row(query) and all(leaf.get("table_name", "").lower() in tables for leaf in leaves)):
        return None
    added = (f"{quoted(leaf['alias'] or leaf['table_name'])}.rowid as {ORIGIN}{n}" for n, leaf in enumerate(leaves))
    query["select_list"] += tree_of(f"select {', '.join(added)}")["statements"][0]["node"]["select_list"]
    try:
        connection.sql(text := expressions.text_of(tree))
    except duckdb.Error:  # It aggregates, which only binding shows.
        return None
    is_faithful = _without_locations(tree_of(text)) == _without_locations(tree)  # DuckDB cannot write every tree.
    return (text, [tables[leaf["table_name"].lower()] for leaf in leaves]) if is_faithful else None


def _is_row_by_row(query: Node) -> bool:
    return (
        query["type"] == "SELECT_NODE"
        and query["aggregate_handling"] == "STANDARD_HANDLING"
        and not (query["group_expressions"] or query["cte_map"]["map"])
        and all(modifier["type"] in ("ORDER_MODIFIER", "LIMIT_MODIFIER") for modifier in query["modifiers"])
        and not any(node.get("class") in ("WINDOW", "SUBQUERY") for node in nodes(query))
    )


def _leaves(table: Node) -> Iterator[Node]:
    if table["type"] == "JOIN":
        yield from (*_leaves(table["left"]), *_leaves(table["right"]))
    else:
        yield table


def _without_locations(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_locations(item) for key, item in value.items() if not key.startswith("query_location")}
    return list(map(_without_locations, value)) if isinstance(value, list) else value


def only_carried(tree: Node, columns: Mapping[str, Sequence[str]]) -> set[str]:
    """The columns whose values the query never looks at. When in doubt, it is taken to look."""
    if tree["error"] or any(map(_looks_at_unnamed_columns, nodes(tree))):
        return set()
    selected = list(_selected(tree))
    plain = {id(item) for item in selected if item["class"] == "COLUMN_REF" or _is_plain_star(item)}
    tables = {
        (node["alias"] or node.get("table_name", "")).lower()
        for node in nodes(tree)
        if node.get("type") in _PLAIN_TABLES and "class" not in node
    }
    used: set[str] = set()
    for node in nodes(tree):
        kind = node.get("class")
        if (kind == "STAR" and id(node) not in plain) or (kind == "COLUMN_REF" and _last_name(node) in tables):
            return set()
        words = node.get("column_names", ())[: -1 if id(node) in plain else None]
        words = [*words, *node.get("using_columns", ()), node.get("relation_name"), node.get("schema")]
        words += node.get("path", ())  # As in x.upper().
        used |= {form.lower() for word in filter(None, words) for form in (word, re.sub(_TWIN_SUFFIX, "", word))}
    renamed = [(item["alias"].lower(), _last_name(item)) for item in selected if item["class"] == "COLUMN_REF"]
    while more := {name for alias, name in renamed if alias in used} - used:
        used |= more
    return {name for names in columns.values() for name in names if str(name).lower() not in used}


def origins(tree: Node, columns: Mapping[str, Sequence[str]], names: Sequence[str]) -> list[tuple[Origin, ...]]:
    """For each of the result's columns, which have these names: the input columns whose values it may hold."""
    found = [] if tree["error"] else _Resolver(columns).query(tree["statements"][0]["node"], {}, [])
    if len(found) == len(names):
        return [column.origins for column in found]
    # A PIVOT, a table function or COLUMNS() has added columns, so only names can tell.
    everything = [Origin(table, column, -1) for table, own in columns.items() for column in own]
    by_name = {column.name: column.origins for column in found}
    return [
        by_name.get(name.lower(), tuple(one for one in everything if one.column == name or tree["error"]))
        for name in names
    ]


class _Resolver:
    """Follows columns through a query, with names in lower case. `views` are the common table expressions in scope."""

    def __init__(self, columns: Mapping[str, Sequence[str]]) -> None:
        self.columns = columns
        self.tables = {table.lower(): table for table in columns}
        self.mentions = 0

    def query(self, node: Node, views: Mapping[str, list[_Column]], outer: list[_Column]) -> list[_Column]:
        for entry in node["cte_map"]["map"]:
            view = entry["value"]
            inner = self.query(view.get("query_node") or view["query"]["node"], views, outer)
            views = {**views, entry["key"].lower(): _renamed(inner, view["aliases"])}
        if node["type"] == "SELECT_NODE":
            return self._select(node, views, outer)
        if node["type"] == "CTE_NODE":
            return self.query(node["child"], views, outer)
        sides = node.get("children") or [node["left"], node["right"]]  # By the version of DuckDB.
        first, *others = (self.query(side, views, outer) for side in sides)
        for other in others:
            if node.get("setop_type") == "UNION_BY_NAME":
                first = _merged(first, other, {column.name for column in other})
            elif len(first) == len(other):
                first = [replace(a, origins=a.origins + b.origins) for a, b in zip(first, other, strict=True)]
        return first

    def _select(self, node: Node, views: Mapping[str, list[_Column]], outer: list[_Column]) -> list[_Column]:
        listed, hidden = self._table(node["from_table"], views, outer)
        found: list[_Column] = []
        for item in node["select_list"]:
            scope = [*listed, *hidden, *found, *outer]
            if item["class"] != "STAR":
                name = item["alias"].lower() or (_last_name(item) if item["class"] == "COLUMN_REF" else "")
                found.append(_Column(name, self._passed(item, views, scope)))
            elif item["columns"]:
                found += [*listed, _Column("", ())]  # One too many, so that the caller goes by names.
            else:
                changed = {it["key"].lower(): self._passed(it["value"], views, scope) for it in item["replace_list"]}
                found += _starred(item, listed, hidden, changed)
        return found

    def _table(
        self, node: Node, views: Mapping[str, list[_Column]], outer: list[_Column]
    ) -> tuple[list[_Column], list[_Column]]:
        """The columns that `*` lists, and those that a join's USING hides from it."""
        if node["type"] == "JOIN":
            left, hidden = self._table(node["left"], views, outer)
            right, more = self._table(node["right"], views, [*left, *outer])
            if node["join_type"] in ("SEMI", "ANTI"):
                return left, hidden
            is_natural = node["ref_type"] == "NATURAL"
            shared = {it.name for it in left} if is_natural else {name.lower() for name in node["using_columns"]}
            return _merged(left, right, shared), [*hidden, *more, *(it for it in right if it.name in shared)]
        name, found = node.get("table_name", "").lower(), []
        if node["type"] == "SUBQUERY":
            found = self.query(node["subquery"]["node"], views, outer)
        elif node["type"] == "TABLE_FUNCTION" and node["function"]["function_name"] == "unnest":
            found = [_Column("unnest", self._passed(node["function"], views, outer))]
        elif name in views:
            found = views[name]
        elif table := self.tables.get(name):
            found = [_Column(str(it).lower(), (Origin(table, it, self.mentions),)) for it in self.columns[table]]
            self.mentions += 1
        found = _renamed(found, node.get("column_name_alias", ()))
        return [replace(column, qualifier=node["alias"].lower() or name) for column in found], []

    def _passed(self, node: Node, views: Mapping[str, list[_Column]], scope: list[_Column]) -> tuple[Origin, ...]:
        parts: list[Node] = []
        if node["class"] == "COLUMN_REF":
            first, *rest = (name.lower() for name in node["column_names"])
            qualified = [it for it in scope if rest and (it.qualifier, it.name) == (first, rest[0])]
            named = qualified or [it for it in scope if it.name == first]
            whole_row = tuple(origin for it in scope if it.qualifier == first for origin in it.origins)
            if named:
                return named[0].origins
            return () if rest else whole_row
        if node["class"] == "SUBQUERY" and node["subquery_type"] == "SCALAR":
            return tuple(origin for it in self.query(node["subquery"]["node"], views, scope) for origin in it.origins)
        if node["class"] == "CASE":
            parts = [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        elif node["type"] == "OPERATOR_COALESCE" or _CHOOSING.fullmatch(node.get("function_name", "")):
            parts = arguments_of(node)
        elif node["type"] in ("ARRAY_EXTRACT", "STRUCT_EXTRACT") or _PICKING.fullmatch(node.get("function_name", "")):
            parts = arguments_of(node)[:1]
        return tuple(origin for part in parts for origin in self._passed(part, views, scope))


def _starred(
    star: Node, listed: list[_Column], hidden: list[_Column], changed: Mapping[str, tuple[Origin, ...]]
) -> Iterator[_Column]:
    table = star["relation_name"].lower()
    dropped = {("", name.lower()) for name in star["exclude_list"]}
    dropped |= {(it["table"].lower(), it["column"].lower()) for it in star.get("qualified_exclude_list", ())}
    names = {it["key"]["column"].lower(): it["value"].lower() for it in star.get("rename_list", ())}
    columns = listed
    if table:
        columns = sorted((it for it in (*listed, *hidden) if it.qualifier == table), key=lambda it: it.position)
    for column in columns:
        if not {("", column.name), (column.qualifier, column.name)} & dropped:
            yield _Column(names.get(column.name, column.name), changed.get(column.name, column.origins))


def _merged(left: list[_Column], right: list[_Column], shared: set[str]) -> list[_Column]:
    shared = shared & {column.name for column in left}
    added = {column.name: column.origins for column in right if column.name in shared}
    both = [replace(column, origins=column.origins + added.get(column.name, ())) for column in left]
    return both + [column for column in right if column.name not in shared]


def _renamed(columns: list[_Column], names: Sequence[str]) -> list[_Column]:
    """As a subquery gives them: the first few under new names, and a second `id` as `id_1`."""
    found: list[_Column] = []
    for position, column in enumerate(columns):
        name = names[position].lower() if position < len(names) else column.name
        twins = sum(re.sub(_TWIN_SUFFIX, "", it.name) == name for it in found)
        is_taken = any(it.name == name for it in found)
        found.append(_Column(f"{name}_{twins}" if is_taken else name, column.origins, position=position))
    return found


def _selected(value: Any) -> Iterator[Node]:
    """The items of all select lists, but for those of subqueries in expressions, whose values are compared."""
    if isinstance(value, dict) and "class" not in value:
        yield from value.get("select_list", ())
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _selected(item)


def _looks_at_unnamed_columns(node: Node) -> bool:
    keys = [*node.get("group_expressions", ()), *(order["expression"] for order in node.get("orders", ()))]
    return bool(
        node.get("type") in ("DISTINCT_MODIFIER", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")
        or node.get("type") in ("POSITIONAL_REFERENCE", "TABLE_FUNCTION", "PIVOT", "SHOW_REF")
        or node.get("ref_type") == "NATURAL"
        or node.get("aggregate_handling") == "FORCE_AGGREGATES"
        or node.get("column_name_alias")
        or node.get("aliases")
        or any(key["class"] == "CONSTANT" for key in keys)
    )


def _is_plain_star(node: Node) -> bool:
    return node["class"] == "STAR" and not (node["columns"] or node.get("rename_list"))


def _last_name(reference: Node) -> str:
    return reference["column_names"][-1].lower()
