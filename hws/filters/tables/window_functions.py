"""The stages that compute a `Select`'s window functions, such as `lag(t) over (partition by bus order by t)`.

    input -> Number -----------------------> Attach -> Select
                   \\-> Window, by key -----/

`Number` gives each row its place in the input. The row itself stays on its rank, and waits in `Attach`. Only the
columns that a window needs travel, to one `Window` stage for each different `partition by`. The values come back by the
rows' places, so the rows keep their order. To the `Select` they are columns like any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import base, columns, keys, ordering, pieces, sql
from hws.filters.tables.base import TableFilter, new_store, working_bytes
from hws.sql.expressions import BY_ORDER, arguments_of, has_window, outer_nodes

#: With a number after it, the column that has a window function's values.
VALUE = f"{sql.OWN}window"
#: The values of so many rows are put in order at once.
_BLOCK_ROWS = 1 << 17
#: With fewer rows, one query is quicker than the several of `_shifted`.
_LEAST_SHIFTED_ROWS = 100_000
#: It makes one array of each column, with offsets and positions of 32 bits.
_MOST_SHIFTED_BYTES = 512 << 20
#: These give equal rows one value, whatever their order.
_RANKS = ("rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist", "fill")
#: These go by a row's position in its partition, and ignore the frame.
_BY_POSITION = ("row_number", "lag", "lead", "ntile")
#: These pick among the rows of the frame, or list them.
_PICKS = (
    *(*BY_ORDER, "first_value", "last_value", "nth_value", "any_value", "mode"),
    *("arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by", "arg_min_null", "arg_max_null"),
)

Columns = Sequence[tuple[str | None, str]]


class Windows(NamedTuple):
    """The window functions in some columns of a `Select`."""

    #: Those columns, with the name of each function's values in its place.
    columns: list[tuple[str | None, str]]
    #: By the expressions of a `partition by`: the functions, by the names of their values.
    calls: dict[tuple[str, ...], dict[str, str]]

    @classmethod
    def of(cls, given: Columns) -> Windows:
        windows, names = cls([], {}), dict[str, str]()
        for name, text in given:
            if has_window(text):
                tree = sql.parse(text)
                name = name or tree["alias"] or sql.to_sql(tree)
                for node in outer_nodes(tree):
                    if node.get("class") == "WINDOW":
                        key, call = tuple(map(sql.to_sql, node["partitions"])), _with_ties_in_order(node)
                        value = names.setdefault(call, f"{VALUE}{len(names)}")
                        windows.calls.setdefault(key, {})[value] = call
                        sql.replace(node, value)
                text = sql.to_sql(tree)
            windows.columns.append((name, text))
        return windows


def _with_ties_in_order(window: sql.Node) -> str:
    """As SQL in which rows that its `order by` leaves tied count in the order of the input, not of their arrival."""
    function, by_place = window["function_name"].lower(), sql.parse_order(keys.ORDER)
    counts_rows = any(window[end].endswith("_ROWS") for end in ("start", "end"))
    if function in _RANKS:
        return sql.to_sql(window)
    # In any other frame, tied rows are all in or all out, and one more key would change that.
    if function in _BY_POSITION or (counts_rows and window["exclude_clause"] in ("NO_OTHER", "CURRENT_ROW")):
        window["orders"] += by_place
    elif function in _PICKS and not window["distinct"]:
        window["arg_orders"] += [*window["orders"], *by_place]
    if window["distinct"] and function in _PICKS:
        window["arg_orders"] += sql.parse_order(sql.to_sql(arguments_of(window)[0]))
    elif window["arg_orders"] and window["arg_orders"][-1] is not by_place[0]:
        window["arg_orders"] += by_place
    return sql.to_sql(window)


def stages(first: type, given: Columns, where: str | None) -> dict[str, Any]:
    """For `Planning.stages`. `first` is the class `Number`."""
    filters = {"number": {"use": first, "params": {"given": given, "where": where}}}
    streams: list[dict[str, Any]] = [{"from": "number", "to": "attach", "route": keys.SameInstance}]
    for number, (key, calls) in enumerate(Windows.of(given).calls.items()):
        name, route = f"window{number}", {"use": ByPartition, "partition": list(key)}
        filters[name] = {"use": Window, "params": {"key": list(key), "calls": calls}}
        streams.append({"from": f"number.{name}", "to": name, "route": route})
        streams.append({"from": name, "to": "attach.values", "route": ToOrigin})
    filters["attach"] = {"use": Attach, "params": {"given": given}}
    streams.append({"from": "attach", "route": keys.SameInstance, "keeps_order": True})
    return {"filters": filters, "streams": streams}


def needed_by(calls: Mapping[str, str], names: Sequence[str]) -> list[str]:
    return sql.used_columns([*calls.values(), keys.ORDER], names)


def _query(calls: Mapping[str, str]) -> str:
    return f"select {', '.join(f'{call} as {name}' for name, call in calls.items())}, {keys.ORDER} from {sql.ROWS}"


class ByPartition(keys.ByTableKey):
    keyed = False

    def __init__(self, partition: list[str]) -> None:
        self.key = partition


class Window(TableFilter):
    """Holds the rows of its partitions, and at the end sends their values with their places."""

    spills = True

    def __init__(self, key: list[str], calls: dict[str, str]) -> None:
        self.key, self.calls = key, calls
        self.store = new_store(self.memory)
        #: One that all its tables fit.
        self.held_schema = pa.schema([])

    def process_table(self, table: pa.Table) -> None:
        self.held_schema = columns.common_schema([self.held_schema, table.schema])
        if len(table):
            self.store.add(table)

    def output_names(self, names: Iterable[str]) -> Iterable[str]:
        return ()

    def finish_tables(self) -> None:
        if not self.store.rows():
            return
        held, hashers = {"in": pieces.Rows(self.store, 0)}, {"in": partial(keys.hashes_of, key=self.key)}
        for piece in pieces.cut(held, hashers, self.memory) if self.key else [held]:
            for values in columns.gathered(
                self._values(piece["in"]), min(base.GATHERED_BYTES, working_bytes(self.memory))
            ):
                if len(values):  # Long runs for each instance and block spare the later stages many small pieces.
                    blocks = _rows_of(values) // _BLOCK_ROWS
                    self.send_table(keys.grouped(values, _origins_of(values) * (blocks.max() + 1) + blocks))
        self.store.drop()

    def _values(self, rows: pieces.Rows) -> Iterable[Any]:
        """Rows that are still too many are those of a few partitions."""
        size, schema = working_bytes(self.memory), self.held_schema
        if rows.nbytes > 2 * size:
            tables = (columns.conform(table, schema) for table in rows.tables(size))
            return sql.run_within(self.memory // 2, _query(self.calls), schema, tables)
        table = columns.conform(next(rows.tables()), schema)
        suits = len(table) >= _LEAST_SHIFTED_ROWS and all(it.nbytes < _MOST_SHIFTED_BYTES for it in table.columns)
        shifts = [_Shift.of(call) for call in self.calls.values()] if suits else []
        if not shifts or None in shifts:
            return sql.run(_query(self.calls), table).to_batches()
        values = pa.table(_shifted(table, self.key, list(filter(None, shifts))), [*self.calls, keys.ORDER])
        return columns.conform(values, sql.run(_query(self.calls), empty_table(schema)).schema).to_batches(_BLOCK_ROWS)


class _Shift(NamedTuple):
    """`lag`, `lead` or `row_number`. These need only the order of the rows, which NumPy finds sooner than DuckDB."""

    #: None for `row_number`.
    value: str | None
    offset: int
    #: Each an expression, and whether it descends.
    order: tuple[tuple[str, bool], ...]

    @classmethod
    def of(cls, call: str) -> _Shift | None:
        node = sql.parse(call)
        function, orders = node["function_name"].lower(), node["orders"][:-1]  # The last is the place in the input.
        given = [*arguments_of(node), node.get("offset_expr"), node.get("default_expr")]
        value, offset, *default = [sql.to_sql(it) for it in given if it] + ["", "1"][sum(map(bool, given)) :]
        if (
            function not in ("lag", "lead", "row_number")
            or any([default, not offset.isdigit() or len(offset) > 9, node["ignore_nulls"], node["arg_orders"]])
            or any(it["expression"]["class"] != "COLUMN_REF" for it in orders)
            or sql.has_node(call, "COLLATE", "SUBQUERY")
        ):
            return None
        order = []
        for item in orders:
            text = sql.to_sql(item["expression"])
            order += [(f"({text} is not null)::tinyint", False)] if "FIRST" in item["null_order"] else []
            order.append((text, "DESC" in item["type"]))
        return cls(value or None, int(offset) * (-1 if function == "lag" else 1), tuple(order))


def _shifted(table: pa.Table, key: list[str], shifts: list[_Shift]) -> list[Any]:
    """The values of each function, and then the rows' places."""
    # A sort keeps tied rows in their order, which must be that of the input.
    table = pa.Table.from_batches(sorted(filter(len, table.to_batches()), key=lambda it: it[keys.ORDER][0].as_py()))
    if pc.any(pc.less(table[keys.ORDER][1:], table[keys.ORDER][:-1])).as_py():
        table = columns.taken(table, np.argsort(table[keys.ORDER].to_numpy()))
    partitions = ordering.group_numbers(_columns_for(key, table)) if key else np.zeros(len(table), np.int32)
    sizes = np.bincount(partitions)
    # For the rows once they are sorted: how many of their partition come before each.
    before = np.arange(len(table)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    found, orders = [], {}
    for value, offset, by in shifts:
        if by not in orders:
            order_columns = [partitions, *_columns_for([text for text, _ in by], table)]
            orders[by] = ordering.sorting_order(order_columns, [False, *(descends for _, descends in by)])
        order = orders[by]
        by_row: np.ndarray = np.empty(len(table), np.int32)
        if value is None:
            by_row[order] = before + 1
            found.append(by_row)
            continue
        sources = np.roll(order.astype(np.int32), -offset)
        sources[before < -offset if offset < 0 else np.repeat(sizes, sizes) - before <= offset] = -1
        by_row[order] = sources
        found.append(columns.taken(_columns_for([value], table)[0], pa.array(by_row, mask=by_row < 0)))
    return [*found, table[keys.ORDER]]


def _columns_for(texts: list[str], table: pa.Table) -> list[pa.ChunkedArray]:
    """As DuckDB has them. It gives some types back changed."""
    found = [table[name] for text in texts if (name := sql.find_column(text, table.schema.names)) is not None]
    is_kept = all(ordering.is_plain(it.type) and getattr(it.type, "unit", "us") == "us" for it in found)
    return found if is_kept and len(found) == len(texts) else keys.evaluate(texts, table)


class ToOrigin(hws.Route):
    """Sends each value to the instance that has its row."""

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        if self.consumers == 1 or not len(batch):
            return [(0, batch)]
        parts = keys.split(pa.table(batch), _origins_of(batch))
        return ((consumer, columns.as_batch(rows)) for consumer, rows in parts)


class Attach(TableFilter):
    """Holds its instance's rows, and at the end sends them with their values."""

    inputs = ("in", "values")
    spills = True
    ordered = True

    def __init__(self, given: Columns) -> None:
        self.calls = list(Windows.of(given).calls.values())
        #: The rows are in the partition 0. Each stage's values are by their first name and their block of rows.
        self.store = new_store(self.memory)

    def output_schema(self, schemas: Mapping[str, Any]) -> pa.Schema:
        return columns.sent_schema(self._with_no_values(columns.as_schema(schemas["in"])).schema)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        names = schemas["in"].names
        needed = {name for calls in self.calls for name in needed_by(calls, names)}
        return {"in": [name for name in names if wanted is None or name in wanted | needed]}

    def process_batch(self, port: str, batch: Any) -> None:
        if port == "in":
            super().process_batch(port, batch)
        elif len(batch):
            table = columns.as_table(batch)
            for block, values in keys.split(table, _rows_of(table) // _BLOCK_ROWS):
                self.store.add(values, (table.schema.names[0], block))

    def process_table(self, table: pa.Table) -> None:
        if len(table):
            self.store.add(table)

    def finish_tables(self) -> None:
        if self.schema is not None and not self.store.rows(0):
            self.send_table(self._with_no_values(self.schema))
        blocks, values = self._blocks(), pa.table({})
        for batch in self.store.read(0):
            rows = pa.table(batch)
            while len(rows):
                values = values if len(values) else next(blocks)
                count = min(len(rows), len(values))
                found = [*rows[:count].columns, *values[:count].columns]
                self.send_table(pa.table(found, names=[*rows.schema.names, *values.schema.names]))
                rows, values = rows[count:], values[count:]
        for partition in self.store.partitions():
            self.store.drop(partition)

    def _blocks(self) -> Iterator[pa.Table]:
        """The values of all functions, in the order of their rows."""
        for block, first in enumerate(range(0, self.store.rows(0), _BLOCK_ROWS)):
            found: dict[str, pa.ChunkedArray] = {}
            for calls in self.calls:
                (table,) = columns.gathered(self.store.read((next(iter(calls)), block)))
                positions = np.empty(len(table), np.int64)
                positions[_rows_of(table) - first] = np.arange(len(table))
                found |= {name: columns.taken(table[name], positions) for name in calls}
            yield pa.table(found)

    def _with_no_values(self, schema: pa.Schema) -> pa.Table:
        table = empty_table(schema)
        numbered = keys.numbered(table, 0, 0)
        for calls in self.calls:
            values = sql.run(_query(calls), numbered.select(needed_by(calls, numbered.schema.names)))
            for name in calls:
                table = table.append_column(name, values[name])
        return table


def _origins_of(values: Any) -> np.ndarray:
    """The instances that have their rows."""
    return values[keys.ORDER].to_numpy() >> keys.ROW_BITS


def _rows_of(values: pa.Table) -> np.ndarray:
    """The numbers of their rows there."""
    return values[keys.ORDER].to_numpy() & (1 << keys.ROW_BITS) - 1
