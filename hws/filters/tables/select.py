"""The filter that computes columns and keeps the rows that meet a condition."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import hws
from hws import batches
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import base, keys, pushdown, sql, window_functions
from hws.filters.tables.base import TableFilter, named_expressions, working_bytes
from hws.filters.tables.columns import as_batches, as_schema, as_table, concatenate, sent_schema, taken
from hws.filters.tables.window_functions import Windows
from hws.sql.expressions import has_window

#: Rows that have not reached `GATHERED_BYTES` go on at this age.
_GATHERED_SECONDS = 0.05
_POSITION = f"{sql.OWN}position"
#: With a filter's name after it, a column that says that `fusing` has computed all steps up to that filter's.
DONE = f"{sql.OWN}done_"


class Select(TableFilter):
    """`columns` is a list of expressions, or a table of them by their new names. "*" stands for all columns.

    `where` sees the input's columns. Rows keep their order. A column may call window functions, which see the rows that
    `where` has kept.
    """

    any_instance = True
    endless = False
    keeps_columns = False

    def __init__(
        self, columns: str | Sequence[str] | Mapping[str, str] | None = None, where: str | None = None
    ) -> None:
        self.columns = named_expressions("columns", "*" if columns is None else columns)
        if not self.columns:
            raise hws.InputError("columns is empty; leave it out to keep all")
        if not isinstance(where, str | None):
            raise hws.InputError(f'where is an SQL condition such as "sold > 0", not {where!r:.80}')
        self.where = where
        #: Its own columns and condition, if stages before it are to compute some of those.
        self.for_stages = None
        if (windows := Windows.of(self.columns)).calls:
            self.for_stages, self.columns, self.where = (self.columns, where), windows.columns, None
        self.waiting: list[pa.Table] = []
        self.waiting_bytes = 0
        self.has_timer = False

    class Planning(TableFilter.Planning):
        def query_step(self, wanted: set[str] | None) -> SelectStep:
            select = self.filter
            return SelectStep(tuple(select.columns), select.where, None if wanted is None else frozenset(wanted))

        def conditions_needed(self, schemas: Mapping[str, Any], met: list[str]) -> dict[str, list[str]]:
            if type(self.filter) is not Select or self.filter.for_stages:
                return {}
            return {"in": self.query_step(None).on(as_schema(schemas["in"])).conditions_needed(met)}

    def stages(self) -> dict[str, Any] | None:
        return self.for_stages and window_functions.stages(Number, *self.for_stages)

    def output_schema(self, schemas: Mapping[str, Any]) -> pa.Schema:
        return sent_schema(self._selected(empty_table(as_schema(schemas["in"]))).schema)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        names = as_schema(schemas["in"]).names
        texts = [text for _, text in self.columns if text != "*" or wanted is None]
        passed = [name for name in names if name in (wanted or ())] if (None, "*") in self.columns else []
        return {"in": sql.used_columns([*texts, *passed, *filter(None, [self.where])], names)}

    def expressions(self) -> Iterable[int | str]:
        return [*(text for _, text in self.columns), *filter(None, [self.where])]

    def output_names(self, names: Iterable[str]) -> Iterable[str]:
        found: list[str] = []
        for name, text in self.columns:
            if text == "*":
                found += [it for it in names if not it.startswith(sql.OWN)]
            elif name or text.isidentifier():
                found.append(name or text)
            else:
                with suppress(hws.InputError):
                    found += filter(None, [sql.parse(text)["alias"]])
        return found

    def process_records(self, port: str, records: list[Any]) -> None:
        super().process_records(port, records)
        self._flush_soon()

    def process_batch(self, port: str, batch: Any) -> None:
        last = batch.schema.field(-1).name if batches.is_table(batch) and batch.num_columns else ""
        if last == keys.PARTIAL or last.startswith(DONE):  # The result of a query for a whole run.
            self._flush()
            self.send_table(self.without_own_mark(as_table(batch)))
        else:
            super().process_batch(port, batch)

    def without_own_mark(self, computed: pa.Table) -> pa.Table:
        return computed.drop_columns([DONE + self.name]) if computed.schema.names[-1] == DONE + self.name else computed

    def process_table(self, table: pa.Table) -> None:
        if self.waiting and self.waiting[0].schema != table.schema:
            self._send_waiting()
        self.waiting.append(table)
        self.waiting_bytes += table.nbytes
        if self.waiting_bytes >= min(base.GATHERED_BYTES, working_bytes(self.memory)):
            self._send_waiting()
        else:
            self._flush_soon()

    def on_timer(self, tag: Any) -> None:
        self.has_timer = False
        self._flush()

    def on_idle_in_cycle(self) -> None:
        self._flush()

    def on_watermark(self, time: Any) -> None:
        self._flush()
        super().on_watermark(time)

    def finish_tables(self) -> None:
        self._send_waiting()

    def _flush_soon(self) -> None:
        if not self.has_timer:
            self.has_timer = True
            self.set_timer(_GATHERED_SECONDS)

    def _flush(self) -> None:
        self.convert_records()
        self._send_waiting()

    def _send_waiting(self) -> None:
        if self.waiting:
            waiting, self.waiting, self.waiting_bytes = self.waiting, [], 0
            self.send_table(self._selected(concatenate(waiting)))

    def _selected(self, table: pa.Table) -> pa.Table:
        return SelectStep(tuple(self.columns), self.where).on(table.schema).of(table)


class SelectStep(NamedTuple):
    columns: tuple[tuple[str | None, str], ...]
    where: str | None
    #: If they are known: the only columns of the result that any later step uses.
    wanted: frozenset[str] | None = None
    #: The conditions that later steps test on the result.
    met: tuple[str, ...] = ()

    def on(self, schema: pa.Schema) -> Selection:
        return _selection(self, schema)


class Number(Select):
    """The first stage for window functions. It applies the `where`, and numbers the rows that are left."""

    outputs = None  # type: ignore[assignment]
    transient = ("calls",)

    class Planning(Select.Planning):
        answers_at_end = sees_order = takes_rows_in_order = True
        query_step = Select.Planning.query_step

    def __init__(self, given: window_functions.Columns, where: str | None) -> None:
        super().__init__(where=where)
        self.given, self.calls = given, Windows.of(given).calls
        self.rows_numbered = 0

    def expressions(self) -> Iterable[int | str]:
        return [*super().expressions(), *(text for _, text in self.given)]

    def send_table(self, table: pa.Table) -> None:
        super().send_table(table)
        numbered = keys.numbered(table, self.instance, self.rows_numbered)
        self.rows_numbered += len(table)
        for number, (key, calls) in enumerate(self.calls.items() if len(table) else ()):
            needed = numbered.select(window_functions.needed_by(calls, numbered.schema.names))
            for batch in as_batches(keys.with_keys(needed, key)[0]):
                self.send_batch(batch, f"window{number}")

    def _selected(self, table: pa.Table) -> pa.Table:
        _check_windows(tuple(text for _, text in self.given), tuple(self.calls), table.schema)
        return super()._selected(table)


@functools.lru_cache(maxsize=64)
def _check_windows(texts: tuple[str, ...], partitions: tuple[tuple[str, ...], ...], schema: pa.Schema) -> None:
    """Here a mistake can still be shown in the user's own words."""
    for text in filter(has_window, texts):
        if len(sql.try_out(sql.to_sql(node) if (node := sql.parse(text))["alias"] else text, schema)):
            raise hws.InputError(f"{text!r} has an aggregate outside a window; aggregate with GroupBy first")
    for key in partitions:
        keys.with_keys(empty_table(schema), key)


class Selection:
    """What a `Select` does to the tables of one schema. Columns that it only passes on never enter DuckDB."""

    def __init__(self, step: SelectStep, schema: pa.Schema) -> None:
        columns, where, wanted, met = step
        self.schema, self.names, self.where = schema, schema.names, where
        #: By the output's names: the input's column, or None if it is computed.
        self.sources: dict[str, str | None] = {}
        #: By the output's names, as the user wrote them.
        self.computed: dict[str, str] = {}
        self.from_star: set[str] = set()
        for name, text in columns:
            self._add(name, text)
        self.sources = batches.with_fields(self.sources)
        if wanted is not None:  # A computed column stays, as it may repeat rows. Rows can be counted only by a column.
            used = {name: it for name, it in self.sources.items() if it is None or name in wanted}
            self.sources = used or dict([*self.sources.items()][:1])
        self.values = {name: sql.to_sql(sql.parse(text)) for name, text in self.computed.items()}
        with sql.blaming(where or "", self.names):
            self.condition = "true" if where is None else sql.embedded(where, self.names)
        self.used = sql.used_columns([*self.computed.values(), *filter(None, [where])], self.names)
        self.is_plain = not self.computed and where is None
        if not (self.is_plain or self._fits()):
            for text in self.computed.values():
                self._default_name(text)
            if where is not None:
                sql.check_condition(where, schema)
        self.of_no_rows = self.of(empty_table(schema))
        safe, others = pushdown.split(self.condition, schema)
        self.values_can_fail = pushdown.can_fail(tuple(self.values.values()), schema)
        self.can_fail = self.values_can_fail or bool(others)
        early = self._implied(met) if self.can_fail else []
        self.has_condition = bool(early) or where is not None
        self.condition = pushdown.in_order([*early, *safe], others)
        self.used = list(dict.fromkeys([*self.used, *sql.used_columns(early, self.names)]))

    def conditions_needed(self, met: Sequence[str]) -> list[str]:
        own = pushdown.implied(filter(None, [self.where]), self.names, {it: it for it in self.names}, self.schema)
        return own + self._implied(met)

    def _implied(self, met: Sequence[str]) -> list[str]:
        passed = {name: source for name, source in self.sources.items() if source}
        return pushdown.implied(met, list(self.sources), passed, self.schema)

    def _has_node(self, *kinds: str) -> bool:
        return any(sql.has_node(text, *kinds) for text in (*self.values.values(), self.condition))

    def _fits(self) -> bool:
        """One query tells that far sooner than one for each expression."""
        try:
            result = sql.run(*self._query(empty_table(self.schema)))
        except hws.InputError:
            return False
        width = result.num_columns - (_POSITION in result.schema.names)
        return (len(result), width) == (0, len(self.values)) and not self._has_node("WINDOW")

    def _default_name(self, text: str) -> str:
        sql.check_row_wise(text, self.schema)
        name, *more = sql.try_out(text, self.schema).schema.names
        if more:
            raise hws.InputError(f"{text!r} gives several columns; name each one")
        return name

    def query_over(self, source: str) -> str:
        """With the columns that are passed on, too."""
        values = {name: self.values[name] if it is None else sql.quoted(it) for name, it in self.sources.items()}
        items = ", ".join(f"{value} as {sql.quoted(name)}" for name, value in values.items())
        return f"select {items} from {source} where {self.condition}"

    @functools.cached_property
    def can_be_fused(self) -> bool:
        """A subquery may change the order of the rows, and a collation would reach the later steps."""
        if self._has_node("SUBQUERY", "COLLATE"):
            return False
        return not self.computed or sql.survives_arrow(*self._query(empty_table(self.schema)))

    def of(self, table: pa.Table) -> pa.Table:
        passed = table.select(list(dict.fromkeys(it for it in self.sources.values() if it is not None)))
        computed = {}
        if not self.is_plain:
            result = sql.run(*self._query(table))
            computed = dict(zip(self.computed, result.columns, strict=False))
            if passed.num_columns:
                passed = _at(passed, result[_POSITION].to_numpy())
        return pa.table({name: computed[name] if it is None else passed[it] for name, it in self.sources.items()})

    def _query(self, table: pa.Table) -> tuple[str, pa.Table]:
        items = [f"{text} as {sql.OWN}value{at}" for at, text in enumerate(self.values.values())]
        used = {name: table[name] for name in self.used}
        if not used or len(self.computed) < len(self.sources):
            used[_POSITION] = np.arange(len(table))
            items.append(_POSITION)
        return f"select {', '.join(items)} from {sql.ROWS} where {self.condition}", pa.table(used)

    def _add(self, name: str | None, text: str) -> None:
        if (source := sql.find_column(text, self.names)) is not None:
            self._set(name or source, source)
            return
        with sql.blaming(text, self.names):
            node = sql.parse(text)
        if node["class"] == "STAR":
            self._add_star(text, node)
            return
        text = sql.to_sql(node) if node["alias"] else text
        name = name or node["alias"] or self._default_name(text)
        self._set(name, None)
        self.computed[name] = text

    def _add_star(self, text: str, node: sql.Node) -> None:
        if node.get("replace_list") or node.get("rename_list"):
            raise hws.InputError(f'in {text!r}: list "*", and then the new column under the name that it is to have')
        names = self.schema.names if text == "*" else sql.try_out(text, self.schema).schema.names
        for name in (it for it in names if it not in self.sources and not it.startswith(window_functions.VALUE)):
            self.sources[name] = name
            self.from_star.add(name)

    def _set(self, name: str, source: str | None) -> None:
        """A column of "*" gives way to a new one of its name."""
        if name in self.sources and name not in self.from_star:
            raise hws.InputError(f'two columns would be called "{name}"')
        self.from_star.discard(name)
        self.sources[name] = source


def _at(table: pa.Table, positions: np.ndarray) -> pa.Table:
    """`unnest` may repeat rows."""
    is_all = len(positions) == len(table) and (positions[1:] > positions[:-1]).all()
    return table if is_all else taken(table, positions)


_selection = functools.lru_cache(maxsize=512)(Selection)
