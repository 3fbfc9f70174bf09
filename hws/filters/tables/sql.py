"""Runs SQL over Arrow tables in DuckDB, and turns users' expressions into SQL that is safe to build a query from.

A query's result is whole before any of it is sent. A blocked send runs other filters, and they share the database.
"""

from __future__ import annotations

import functools
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.batches import array_columns
from hws.batches.arrow_layouts import empty_table
from hws.errors import suggest
from hws.filters.tables import types
from hws.sql import expressions
from hws.sql.expressions import Node, connect, nodes, query_of, quoted, rename_columns, text_of, tree_of

#: The table that a query reads.
ROWS = "__hws_rows"
#: The columns that the filters add for themselves begin with this.
OWN = "__hws_"

_ROWS_IN_A_BATCH = 1 << 17
#: DuckDB cannot group at all in less.
_LEAST_MEMORY = 64 << 20
#: How DuckDB takes its integers of 128 bits from Arrow.
_HUGEINT = pa.opaque(pa.binary(16), "hugeint", "DuckDB")
#: DuckDB takes "t" and "T" for one name, so such columns have this and a number after theirs during a query.
_CASE_MARK = f"{OWN}case"
_CLAUSES = ("where_clause", "group_expressions", "having", "qualify", "modifiers", "sample")

#: Planning asks the same of empty tables again and again, and so does each job of a loop.
_empty_results: dict[tuple[str, bytes], tuple[pa.Table, list[Any]]] = {}
_MOST_EMPTY_RESULTS = 4096
#: By path, the versions of the files.
_kept_footers: dict[str, object] = {}
_MOST_FOOTERS = 16


def run(query: str, table: pa.Table) -> pa.Table:
    """The query finds `table` as `ROWS`."""
    return _run(query, table)[0]


def _run(query: str, table: pa.Table) -> tuple[pa.Table, list[Any]]:
    """With DuckDB's types for the result's columns."""
    key = None if len(table) else (query, table.schema.serialize().to_pybytes())
    if key and (known := _empty_results.get(key)):
        return known
    with _reporting(), _database().cursor() as cursor:
        aliases = _aliases(table.schema.names)
        cursor.register(ROWS, _for_duckdb(table, aliases))
        relation = cursor.sql(_with_aliases(query, aliases))
        result = _result(relation.to_arrow_table(_ROWS_IN_A_BATCH), relation.types, query, table.schema)
        found = result, relation.types
    if key and not len(result):
        if len(_empty_results) >= _MOST_EMPTY_RESULTS:
            _empty_results.clear()
        _empty_results[key] = found
    return found


def run_on_file(query: str, tables: Mapping[str, pa.Table], path: str, version: object) -> pa.Table:
    """For a query that scans a file itself. DuckDB then tests conditions while it decodes, and skips what it can.

    With a `version`, DuckDB keeps the file's footer, which it would parse twice for each query.
    """
    # It would miss a change that leaves the file's time alone, and it forgets no footer.
    if version and (_kept_footers.setdefault(path, version) != version or len(_kept_footers) > _MOST_FOOTERS):
        _database_for_files.cache_clear()
        _kept_footers.clear()
        _kept_footers[path] = version
    with _reporting(), _database_for_files().cursor() as cursor:
        if version:
            cursor.execute("set session parquet_metadata_cache = true")
        for name, table in tables.items():
            cursor.register(name, table)
        relation = cursor.sql(query)
        return _result(relation.to_arrow_table(_ROWS_IN_A_BATCH), relation.types, query, pa.schema([]))


def run_as_written(query: str, tables: Mapping[str, pa.Table], rows: int) -> Iterator[pa.RecordBatch]:
    """For joins, whose hash table is then on their second table.

    The result comes in lots of so many `rows`. The query has a cursor of its own, so they may be sent meanwhile.
    """
    with _reporting(), _database().cursor() as cursor:
        for name, table in tables.items():
            cursor.register(name, _for_duckdb(table, {}))
        yield from _pieces_of(cursor.sql(query), rows)


def run_within(memory: int, query: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """For more rows than fit in memory. DuckDB takes them as they come, and spills what it can.

    The result comes in pieces, at least one. The query has a database of its own, so they may be sent meanwhile.
    """
    aliases = _aliases(schema.names)
    batches = (batch for table in tables for batch in _for_duckdb(table, aliases).to_batches())
    rows = pa.RecordBatchReader.from_batches(_for_duckdb(empty_table(schema), aliases).schema, batches)
    with (
        tempfile.TemporaryDirectory(prefix=".hws-", dir=hws.scratch_folder()) as folder,
        _reporting(),
        _prepared(connect(temp_directory=folder, memory_limit=f"{max(memory, _LEAST_MEMORY)}B")) as database,
    ):
        database.register(ROWS, rows)
        relation = database.sql(_with_aliases(query, aliases))
        kinds = relation.types
        for piece in _pieces_of(relation, _ROWS_IN_A_BATCH, at_least_one=True):
            yield _result(pa.table(piece), kinds, query, schema)


def _pieces_of(relation: Any, rows: int, at_least_one: bool = False) -> Iterator[Any]:
    import duckdb

    reader = (getattr(relation, "to_arrow_reader", None) or relation.fetch_arrow_reader)(rows)  # DuckDB 1.4's name.
    if at_least_one:
        yield empty_table(reader.schema)
    try:
        yield from reader
    except (OSError, pa.ArrowException) as error:  # Arrow's stream passes on only the text of DuckDB's errors.
        raise (duckdb.OutOfMemoryException if "Out of Memory" in str(error) else duckdb.Error)(str(error)) from None


@functools.lru_cache(maxsize=256)
def type_of(kind: pa.DataType) -> str:
    """DuckDB's type for a column of this one."""
    with _reporting(), _database().cursor() as cursor:
        return str(cursor.from_arrow(_for_duckdb(pa.table({"value": pa.nulls(0, kind)}), {})).types[0])


def survives_arrow(query: str, table: pa.Table) -> bool:
    """Whether a later query finds the same types in the result's table as it would in the query itself."""
    result, kinds = _run(query, table)
    return list(map(str, kinds)) == list(map(type_of, result.schema.types))


def _aliases(names: Sequence[str]) -> dict[str, str]:
    counts = Counter(map(str.lower, names))
    return {name: f"{name}{_CASE_MARK}{at}_" for at, name in enumerate(names) if counts[name.lower()] > 1}


def _with_aliases(query: str, aliases: dict[str, str]) -> str:
    if not aliases:
        return query
    rename_columns(tree := tree_of(query), lambda name: aliases.get(name, name))
    return text_of(tree)


def _for_duckdb(table: pa.Table, aliases: dict[str, str]) -> pa.Table:
    for at, field in enumerate(table.schema):
        if field.type == types.WIDE_INTEGER:
            integers = types.viewed(types.storage(table[at]), _HUGEINT.storage_type).cast(_HUGEINT)
            table = table.set_column(at, field.name, integers)
        elif pa.types.is_decimal256(field.type) and field.type.precision <= types.MOST_SQL_DIGITS:
            narrow = table[at].cast(pa.decimal128(field.type.precision, field.type.scale))
            table = table.set_column(at, field.name, narrow)
        elif getattr(field.type, "unit", None) in ("s", "ms") and table[at].null_count:
            # DuckDB converts whatever lies under a null too, and that may overflow.
            zero = pa.scalar(0, field.type)
            table = table.set_column(at, field.name, pc.if_else(table[at].is_valid(), table[at].fill_null(zero), None))
    return table.rename_columns([aliases.get(name, name) for name in table.schema.names]) if aliases else table


def _result(table: pa.Table, kinds: Sequence[Any], query: str, source: pa.Schema) -> pa.Table:
    """`kinds` are DuckDB's types for the table's columns."""
    are_integers = [kind.id == "hugeint" for kind in kinds]
    found = [
        column.cast(types.WIDE_INTEGER) if is_integer else array_columns.like(column, _source_types(query, at, source))
        for at, (column, is_integer) in enumerate(zip(table.columns, are_integers, strict=True))
    ]
    return pa.table(found, names=[re.sub(rf"{_CASE_MARK}\d+_", "", name) for name in table.schema.names])


def _source_types(query: str, number: int, source: pa.Schema) -> Iterator[pa.DataType]:
    """The types of the columns that this item of the query's result is computed from."""
    tree = tree_of(query)["statements"][0]["node"]
    aliased = {node["alias"].lower(): node for node in nodes(tree["from_table"]) if node.get("alias")}
    names: set[str] = set()
    waiting = tree["select_list"][number : number + 1]
    while waiting:
        found = {name.lower() for node in nodes(waiting.pop()) for name in node.get("column_names", ())}
        waiting += [aliased[name] for name in found - names if name in aliased]
        names |= found
    yield from (field.type for field in source if field.name.lower() in names)


def find_column(text: int | str, names: Sequence[str]) -> str | None:
    """The column that the text names, however odd the name; or None if it is an expression."""
    if isinstance(text, int):
        if not -len(names) <= text < len(names):
            raise hws.InputError(f"there is no column {text}: the rows have {len(names)}")
        return names[text]
    alike = _spellings(tuple(names)).get(text.lower(), ())
    if text in alike:
        return text
    # Letter case counts only where it tells two names apart.
    return alike[0] if len(alike) == 1 else next((name for name in alike if quoted(name) == text), None)


@functools.lru_cache(maxsize=256)
def _spellings(names: tuple[str, ...]) -> dict[str, list[str]]:
    """The names, by each in lower case, bare and in quotes. A table may have thousands."""
    found: dict[str, list[str]] = {}
    for name in names:
        for spelling in (name, quoted(name)):
            found.setdefault(spelling.lower(), []).append(name)
    return found


def embedded(text: int | str, names: Sequence[str]) -> str:
    """A column's name or an expression, as it can stand in a query."""
    return _as_written_by_duckdb(text) if (name := find_column(text, names)) is None else quoted(name)


@functools.lru_cache(maxsize=4096)
def _as_written_by_duckdb(text: str) -> str:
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
        if (found := names_in(text) if name is None else {name}) is None:
            return list(names)
        used |= found
    inexact = {name.lower() for name in used.difference(names)}
    return [name for name in names if name in used or name.lower() in inexact]


def names_in(text: str) -> set[str] | None:
    """Every name that may be a column; or None if any may be used, as by `*`.

    Syntax alone cannot tell a column from a struct's field or a lambda's parameter, so those are there too.
    """
    names = []
    for node in _nodes_in(text):
        if node.get("class") in ("STAR", "POSITIONAL_REFERENCE"):
            return None
        if node.get("class") == "FUNCTION":
            # `name.upper()` is parsed as a function in the schema "name".
            names += [node.get("catalog"), node.get("schema"), *node.get("qualified_name", {}).get("path", ())[:-1]]
        names += node.get("column_names", ())
    return set(filter(None, names))


def columns_named(text: str) -> list[str]:
    """The names in it that can only be columns, as it spells them."""
    found = _nodes_in(text)
    parameters = [it for node in found if node.get("class") == "LAMBDA" for it in nodes(node["lhs"])]
    left_out = {name for node in parameters for name in node.get("column_names", ())}
    return [node["column_names"][0] for node in found if {*node.get("column_names", ())[:1]} - left_out]


def all_fit(texts: Sequence[str], schema: pa.Schema, key: Sequence[str] | None = None) -> bool:
    """Whether each expression gives one column, with a value for each row, or for each group of a `key`.

    One query tells that far sooner than many. If not, try them one by one, for a message that names the fault.
    """
    names, one = schema.names, f"{OWN}one"
    try:
        items = ", ".join([one, *(embedded(text, names) for text in texts)])
        grouping = "" if key is None else f"group by {', '.join([one, *map(quoted, key)])}"
        table = empty_for([*texts, *(key or ())], schema).append_column(one, pa.nulls(0))
        result = run(f"select {items} from {ROWS} {grouping}", table)
        return result.shape == (0, len(texts) + 1) and not any(has_node(text, "WINDOW") for text in texts)
    except hws.InputError:
        return False


def check_row_wise(text: str, schema: pa.Schema) -> None:
    """Raises unless the expression fits the columns, and its value depends on its own row alone."""
    if find_column(text, schema.names) is not None:
        return
    if (is_aggregate := len(try_out(text, schema))) or has_node(text, "WINDOW"):
        remedy = "aggregate with GroupBy" if is_aggregate else "compute it as a column, in a Select before this step"
        raise hws.InputError(f"{text!r} depends on other rows than its own; {remedy}")


def check_condition(text: str, schema: pa.Schema) -> None:
    check_row_wise(text, schema)
    with blaming(text, schema.names):
        try_out(f"case when {embedded(text, schema.names)} then 1 end", schema)


def empty_for(texts: Iterable[int | str], schema: pa.Schema) -> pa.Table:
    """With no rows, and only the columns that the expressions may need."""
    return empty_table(pa.schema(map(schema.field, used_columns(texts, schema.names))))


def try_out(text: str, schema: pa.Schema) -> pa.Table:
    """Evaluates the expression over no rows."""
    with blaming(text, schema.names):
        # DuckDB refuses a table with a column of a type that it lacks, even if the query has no use for it.
        table = empty_for([text], schema)
        if not table.num_columns or parse(embedded(text, schema.names))["class"] == "STAR":
            table = pa.table({name: pa.nulls(0) for name in schema.names})
        return run(f"select {embedded(text, schema.names)} from {ROWS}", table)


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
    tree = tree_of(f"select {text}\n")
    if tree["error"]:
        raise hws.InputError(f"{text!r} is no SQL expression: {tree['error_message']}")
    query = tree["statements"][0]["node"]
    is_alone = len(tree["statements"]) == 1 and query.get("from_table", {}).get("type") == "EMPTY"
    if not is_alone or len(query["select_list"]) != 1 or any(map(query.get, _CLAUSES)):
        raise hws.InputError(f"{text!r} is more than one SQL expression")
    return query["select_list"][0]


def to_sql(node: Node) -> str:
    """Without its alias, and without any comment that its text had."""
    with _reporting():
        return query_of([{**node, "alias": ""}]).removeprefix("SELECT ")


def replace(node: Node, text: str | None) -> None:
    """Puts an expression, if there is one, in the node's place in its tree."""
    if text is not None:
        replacement = {**parse(text), "alias": node["alias"]}
        node.clear()
        node.update(replacement)


def renamed(tree: Node, names: Sequence[str], new_names: Mapping[Any, str]) -> str:
    """An expression on the columns `names`, with the new names of those. It changes the tree."""
    rename_columns(tree, lambda name: new_names.get(find_column(name, names), name))
    return to_sql(tree)


def parse_order(text: str) -> list[Node]:
    """What follows `order by`, to be added to the orders of an aggregate or a window."""
    return parse(f"list(1 order by {text})")["order_bys"]["orders"]


def has_node(text: str, *kinds: str) -> bool:
    return any(node.get("class") in kinds for node in _nodes_in(text))


@functools.lru_cache(maxsize=1024)
def _nodes_in(text: str) -> list[Node]:
    """Not to be changed."""
    return [node for node in nodes(parse(text)) if "class" in node or "column_names" in node]


@functools.cache
def _database() -> Any:
    return _prepared(expressions.database())


@functools.cache
def _database_for_files() -> Any:
    """It keeps no bytes of a file from one query to the next, and loads no extension for a path."""
    database = connect(temp_directory="", enable_external_file_cache=False, autoload_known_extensions=False)
    return _prepared(database, scans_arrow=False)


def _prepared(database: Any, scans_arrow: bool = True) -> Any:
    # The nodes of a cluster may be set to different zones.
    settings = [f"threads = {pa.cpu_count()}", "TimeZone = 'UTC'"]
    if scans_arrow:
        # DuckDB 1.4 would hand comparisons to Arrow's scan, where NaN is not above all numbers. And as it takes Arrow's
        # tables for tiny, it would swap the sides of a join at random, or try all pairs.
        unwanted = "filter_pushdown, join_filter_pushdown, join_order, build_side_probe_side"
        settings += [
            f"disabled_optimizers = '{unwanted}'",
            "nested_loop_join_threshold = 0",
            "merge_join_threshold = 0",
        ]
    database.execute("; ".join(f"set global {setting}" for setting in settings)).fetchall()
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
