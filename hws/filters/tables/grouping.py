"""The filters that make one row of all the rows with a key: `GroupBy` and `Distinct`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import columns, keys, sql
from hws.filters.tables.base import TableFilter, TableInput, named_expressions
from hws.filters.tables.groups import Groups, Shrinker
from hws.filters.tables.keys import Key
from hws.filters.tables.reductions import Aggregation, OneRowEach, Reduction
from hws.values import listed, snapshot


class Shrink(TableInput, hws.Encoder):
    """Sends only the columns that are needed, and where keys repeat, one row for many. That spreads a hot key, too."""

    borrows = spills = True

    def __init__(self, reduction: Reduction) -> None:
        self.shrinker = Shrinker(reduction, self.memory)
        self.records = []
        self.rows_numbered = 0

    def expressions(self) -> Iterable[int | str]:
        return self.shrinker.reduction.expressions()

    def encode(self, record: Any) -> None:
        self.take_records([snapshot(record)])

    def encode_batch(self, batch: Any) -> None:
        if columns.is_names_alone(batch):
            self.send_batch(batch)
        else:
            self.take_batch(batch)

    def flush(self) -> None:
        self.convert_records()
        self._send(self.shrinker.flush())

    def finish(self) -> None:
        self.flush()

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        self.shrinker.memory = self.memory

    def process_table(self, table: pa.Table) -> None:
        if self.shrinker.reduction.needs_order:
            table = keys.numbered(table, self.instance, self.rows_numbered)
            self.rows_numbered += len(table)
        self._send(self.shrinker.add(table))

    def _send(self, tables: Iterator[pa.Table]) -> None:
        for table in tables:
            for batch in columns.as_batches(table, self.is_open):
                self.send_batch(batch)


class _Grouping(TableFilter):
    spills = True
    transient = ("reduction",)
    #: How many rows it has numbered itself, as no `Shrink` had.
    rows_numbered = 0

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction
        self.groups = Groups(reduction, self.memory)

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.reduction.key}

    class Planning(TableFilter.Planning):
        answers_at_end = True

        @property
        def needs_order(self) -> bool:
            return self.filter.reduction.needs_order

    def input_parts(self, port: str) -> dict[str, Any]:
        return {"encoder": {"use": Shrink, "reduction": self.reduction}, "route": keys.ByTableKey}

    def output_schema(self, schemas: Mapping[str, Any]) -> pa.Schema:
        empty = self.reduction.prepare(empty_table(columns.as_schema(schemas["in"])))
        return columns.sent_schema(self.reduction.result(empty, None).schema)

    def expressions(self) -> Iterable[int | str]:
        return self.reduction.expressions()

    def process_table(self, table: pa.Table) -> None:
        if self.reduction.needs_order and keys.ORDER not in table.schema.names:
            table = keys.numbered(table, 0, self.rows_numbered)
            self.rows_numbered += len(table)
        self.groups.add(table)

    def rescale(self, states: list[Any]) -> None:
        for state in states:
            if state["records"]:
                state["groups"].add(columns.as_table_like(state["records"], state["schema"]))
            self.groups.take_over(state["groups"], self.reduction.key, self)

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        self.groups.shrinker.memory = self.memory

    def finish_tables(self) -> None:
        # Aggregates with no key make a row even of no rows, which is the first instance's to send.
        has_no_row = self.instance > 0 and not any(rows.count for rows in self.groups.held().values())
        for result in self.groups.results():
            self.send_table(result.slice(0, 0) if has_no_row else result)


class GroupBy(_Grouping):
    """At the end it sends a row for each key, with the key's columns and then the `aggregates`.

    `key` is a column or an expression, a list of them, or a table of them by their new names. With none, all rows
    are one group.
    """

    keeps_columns = False
    reduction: Aggregation

    class Planning(_Grouping.Planning):
        def query_step(self, wanted: set[str] | None) -> Aggregation:
            return self.filter.reduction

    def __init__(self, key: Key | Mapping[str, str] | None = None, aggregates: Mapping[str, str] | None = None) -> None:
        named = named_expressions("key", () if key is None else key, positions=True)
        if not isinstance(aggregates, Mapping | None) or not (aggregates or named):
            raise hws.InputError(f'aggregates is a table such as {{ total = "sum(sold)" }}, not {aggregates!r:.80}')
        for _, text in named_expressions("aggregates", aggregates or {}):
            sql.parse(text)
        texts = [text for _, text in named]
        if keys.WHOLE_ROW in texts:
            raise hws.InputError('the key cannot be "*"; list its columns, or use Distinct')
        bare = key if isinstance(key, int | str) else texts
        super().__init__(Aggregation(bare, [name for name, _ in named], dict(aggregates or {})))

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        return {"in": sql.used_columns(self.expressions(), columns.as_schema(schemas["in"]).names)}

    def output_names(self, names: Iterable[str]) -> Iterable[str]:
        key = zip(self.reduction.key_names, listed(self.reduction.key), strict=True)
        return [*(name or text for name, text in key if isinstance(text, str)), *self.reduction.aggregates]

    def finish_tables(self) -> None:
        if not (self.groups.held() or listed(self.reduction.key) or self.instance):
            # No row has come to show its columns, and a count of none is still 0.
            with suppress(hws.InputError):
                self.process_table(columns.with_nulls_for(pa.table({"column0": pa.nulls(0)}), self.expressions()))
        super().finish_tables()


class Distinct(_Grouping):
    """At the end it sends the first whole row for each value of `key`, or with no key, each different row."""

    def __init__(self, key: int | str | Sequence[int | str] | None = None) -> None:
        texts = [text for _, text in named_expressions("key", () if key is None else key, positions=True)]
        super().__init__(OneRowEach(key if isinstance(key, int | str) else texts or keys.WHOLE_ROW))

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        return keys.used_with(self.reduction.key, schemas["in"], wanted)
