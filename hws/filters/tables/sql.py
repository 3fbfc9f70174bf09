"""Runs SQL over Arrow tables in DuckDB, and turns users' expressions into SQL that is safe to build a query from.

A query's result is whole before any of it is sent. A blocked send runs other filters, and they share the database.
"""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

import hws
from hws.errors import suggest
from hws.expressions import nodes

#: The table that a query reads.
ROWS = "__hws_rows"
#: The columns that the filters add for themselves begin with this.
OWN = "__hws_"

_ROWS_IN_A_BATCH = 65_536
#: DuckDB cannot group at all in less.
_LEAST_MEMORY = 64 << 20
_CLAUSES = ("where_clause", "group_expressions", "having", "qualify", "modifiers", "sample")

Node = dict[str, Any]


def run(query: str, table: pa.Table, **others: pa.Table) -> pa.Table:
    """The query finds `table` as `ROWS`, and the others by their names."""
    with _reporting(), _database().cursor() as cursor:
        for name, rows in {ROWS: table, **others}.items():
            cursor.register(name, rows)
        return cursor.sql(query).to_arrow_table(_ROWS_IN_A_BATCH)


def run_within(memory: int, query: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> pa.Table:
    """For more rows than fit in memory. DuckDB takes them as they come, and spills what it can."""
    rows = pa.RecordBatchReader.from_batches(schema, (batch for table in tables for batch in table.to_batches()))
    with (
        tempfile.TemporaryDirectory(prefix=".hws-", dir=hws.scratch_folder()) as folder,
        _reporting(),
        _connect(temp_directory=folder, memory_limit=f"{max(memory, _LEAST_MEMORY)}B") as database,
    ):
        database.register(ROWS, rows)
        return database.sql(query).to_arrow_table(_ROWS_IN_A_BATCH)


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def find_column(text: int | str, names: Sequence[str]) -> str | None:
    """The column that the text names, however odd the name; or None if it is an expression."""
    if isinstance(text, int):
        if not -len(names) <= text < len(names):
            raise hws.InputError(f"there is no column {text}: the rows have {len(names)}")
        return names[text]
    if text in names:
        return text
    return next((name for name in names if text.lower() in (name.lower(), quoted(name).lower())), None)


def embedded(text: str, names: Sequence[str]) -> str:
    """A column's name or an expression, as it can stand in a query."""
    if (name := find_column(text, names)) is not None:
        return quoted(name)
    if (node := parse(text))["alias"]:
        raise hws.InputError(f"{text!r} is neither a column's name nor one SQL expression")
    return to_sql(node)


def used_columns(texts: Iterable[int | str], names: Sequence[str]) -> list[str]:
    """Those of the names that the expressions may need."""
    used: set[str] = set()
    for text in texts:
        if isinstance(text, int):
            return list(names)  # Without the others, the position would be that of another column.
        name = find_column(text, names)
        if (found := names_in(text) if name is None else {name.lower()}) is None:
            return list(names)
        used |= found
    return [name for name in names if name.lower() in used]


def names_in(text: str) -> set[str] | None:
    """Every name that may be a column, in lower case; or None if any may be used, as by `*`.

    Syntax alone cannot tell a column from a struct's field or a lambda's parameter, so those are there too.
    """
    names = []
    for node in nodes(parse(text)):
        if node.get("class") in ("STAR", "POSITIONAL_REFERENCE"):
            return None
        if node.get("class") == "FUNCTION":
            # `name.upper()` is parsed as a function in the schema "name".
            names += [node.get("catalog"), node.get("schema"), *node.get("qualified_name", {}).get("path", ())[:-1]]
        names += node.get("column_names", ())
    return {name.lower() for name in names if name}


def check_row_wise(text: str, schema: pa.Schema) -> None:
    """Raises unless the expression fits the columns, and its value depends on its own row alone."""
    if find_column(text, schema.names) is not None:
        return
    if len(try_out(text, schema)) or has_node(text, "WINDOW"):
        raise hws.InputError(f"{text!r} depends on other rows than its own; aggregate with GroupBy")


def try_out(text: str, schema: pa.Schema) -> pa.Table:
    """Evaluates the expression over no rows."""
    with blaming(text, schema.names):
        return run(f"select {embedded(text, schema.names)} from {ROWS}", schema.empty_table())


@contextmanager
def blaming(text: str, names: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except hws.InputError as error:
        if text.isidentifier():
            raise hws.InputError(f'there is no column "{text}"; {suggest(text, names)}') from None
        problem = str(error).removeprefix(f"{text!r} ").rstrip(".")
        raise hws.InputError(f"in {text!r}: {problem}; the columns are {', '.join(names):.300}") from None


def parse(text: str) -> Node:
    """The syntax tree of exactly one expression."""
    tree = _parse_query(f"select {text}\n")
    if tree["error"]:
        raise hws.InputError(f"{text!r} is no SQL expression: {tree['error_message']}")
    query = tree["statements"][0]["node"]
    is_alone = len(tree["statements"]) == 1 and query.get("from_table", {}).get("type") == "EMPTY"
    if not is_alone or len(query["select_list"]) != 1 or any(map(query.get, _CLAUSES)):
        raise hws.InputError(f"{text!r} is more than one SQL expression")
    return query["select_list"][0]


def to_sql(node: Node) -> str:
    """Without its alias, and without any comment that its text had."""
    tree = _parse_query("select 1")
    tree["statements"][0]["node"]["select_list"] = [{**node, "alias": ""}]
    return _convert("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")


def has_node(text: str, kind: str) -> bool:
    return any(node.get("class") == kind for node in nodes(parse(text)))


def _parse_query(query: str) -> Node:
    return json.loads(_convert("json_serialize_sql", query))


@functools.lru_cache(maxsize=1024)
def _convert(function: str, text: str) -> str:
    with _reporting(), _database().cursor() as cursor:
        return cursor.execute(f"select {function}(?::varchar)", [text]).fetchall()[0][0]


@functools.cache
def _database() -> Any:
    return _connect(temp_directory="")


def _connect(**settings: str) -> Any:
    import duckdb

    database = duckdb.connect(config={"threads": pa.cpu_count(), "autoinstall_known_extensions": False, **settings})
    # The nodes of a cluster may be set to different zones.
    database.execute("set global TimeZone = 'UTC'").fetchall()
    # DuckDB 1.4 would hand comparisons to Arrow's scan, where NaN is not above all numbers.
    database.execute("set global disabled_optimizers = 'filter_pushdown'").fetchall()
    return database


@contextmanager
def _reporting() -> Iterator[None]:
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException:
        problem = "one group has more values than fit in memory"
        raise hws.InputError(f"{problem}; raise --memory, or use an aggregate such as approx_quantile") from None
    except duckdb.Error as error:
        # The rest shows the whole query, which is not the user's.
        raise hws.InputError(" ".join(str(error).split("\n\n")[0].split())) from None
