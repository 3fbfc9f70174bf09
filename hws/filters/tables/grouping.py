"""The filters that make one row of all the rows with a key: `GroupBy` and `Distinct`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

import hws
from hws.filters.tables import columns, keys, pieces, sql
from hws.filters.tables.base import TableFilter, new_store, working_bytes
from hws.filters.tables.keys import Key
from hws.filters.tables.options import named_expressions
from hws.filters.tables.reductions import Aggregation, OneRowEach, Reduction, is_partial
from hws.filters.tables.shrink import Shrink
from hws.values import listed

#: The partitions of the store.
_ROWS, _TOTALS = "rows", "totals"
#: What is held is shrunk when it first has this size, and again whenever it has grown severalfold.
_FIRST_SHRINK_BYTES = 64 << 20


class _Grouping(TableFilter):
    """Holds its share of the rows, shrunk where that helps, and answers at the end."""

    spills = True
    transient = ("reduction", "options")

    def __init__(self, reduction: type[Reduction], **options: Any) -> None:
        self.reduction = reduction(**options)
        self.options = options
        self.store = new_store(self.memory)
        self.shrink_at = min(_FIRST_SHRINK_BYTES, working_bytes(self.memory) / 2)
        #: By partition: a schema that all its tables fit.
        self.schemas: dict[str, pa.Schema] = {}
        self.held_bytes = 0

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.reduction.key}

    def input_parts(self, port: str) -> dict[str, Any]:
        shrink = {"use": Shrink, "reduction": type(self.reduction), "options": self.options}
        return {"encoder": shrink, "route": {"use": keys.ByTableKey}}

    def output_schema(self, schemas: Mapping[str, Any]) -> pa.Schema:
        return self.reduction.result(self.reduction.prepare(columns.as_schema(schemas["in"]).empty_table())).schema

    def process_table(self, table: pa.Table) -> None:
        self._hold(self.reduction.prepare(table))
        if self.shrink_at <= self.held_bytes <= working_bytes(self.memory) and self._can_shrink():
            before = self.held_bytes
            shrunk = self.reduction.shrink(self._as_one(self._held()))
            self.store, self.schemas, self.held_bytes = new_store(self.memory), {}, 0
            self._hold(shrunk)
            self.shrink_at = max(self.shrink_at, self.held_bytes * (3 if 2 * self.held_bytes < before else 8))

    def rescale(self, states: list[Any]) -> None:
        for state in states:
            tables = [columns.as_table(state["records"])] if state["records"] else []
            tables += [schema.empty_table() for schema in state["schemas"].values()]
            for table in tables:
                self._take_over(table)
            for partition in state["schemas"]:
                for table in pieces.Rows(state["store"], partition).tables(working_bytes(self.memory)):
                    self._take_over(table)

    def finish_tables(self) -> None:
        if not self.schemas:
            return
        held = self._held()
        hashers = dict.fromkeys(held, partial(keys.hashes_of, key=self.reduction.key))
        for piece in pieces.cut(held, hashers, self.memory):
            is_empty = not any(rows.store.rows(rows.partition) for rows in piece.values())
            result = self._result(piece)
            # Aggregates with no key make a row even of no rows, which is the first instance's to send.
            self.send_table(result.slice(0, 0) if is_empty and self.instance else result)
        self.store = new_store(self.memory)

    def _result(self, piece: Mapping[str, pieces.Rows]) -> pa.Table:
        if sum(rows.nbytes for rows in piece.values()) <= 2 * working_bytes(self.memory):
            return self.reduction.result(self._as_one(piece))
        return self._result_of_many(piece)

    def _result_of_many(self, piece: Mapping[str, pieces.Rows]) -> pa.Table:
        """For a piece that does not fit in memory, which has few keys."""
        shrunk: list[pa.Table] = []
        for table in self._shrunk_tables(piece):
            shrunk = [self.reduction.shrink(columns.concatenate([*shrunk, table]))]
        return self.reduction.result(shrunk[0])

    def _shrunk_tables(self, piece: Mapping[str, pieces.Rows]) -> Iterator[pa.Table]:
        for partition, rows in piece.items():
            for table in rows.tables(working_bytes(self.memory)):
                yield self.reduction.shrink(columns.conform(table, self.schemas[partition]))

    def _take_over(self, table: pa.Table) -> None:
        table = self.reduction.prepare(table)
        self._hold(keys.owned(table, self.reduction.key, self))

    def _hold(self, table: pa.Table) -> None:
        partition = _TOTALS if is_partial(table.schema) else _ROWS
        self.schemas[partition] = columns.common_schema([self.schemas.get(partition, table.schema), table.schema])
        if len(table):
            self.store.add(table, partition)
            self.held_bytes += table.nbytes

    def _held(self) -> dict[str, pieces.Rows]:
        return {partition: pieces.Rows(self.store, partition) for partition in self.schemas}

    def _can_shrink(self) -> bool:
        return all(map(self.reduction.can_shrink, self.schemas.values()))

    def _as_one(self, piece: Mapping[str, pieces.Rows]) -> pa.Table:
        """Where some rows have become totals, the others must too."""
        tables = {
            partition: columns.concatenate([self.schemas[partition].empty_table(), *rows.tables()])
            for partition, rows in piece.items()
        }
        if len(tables) > 1:
            tables[_ROWS] = self.reduction.shrink(tables[_ROWS])
        return columns.concatenate(list(tables.values()))


class GroupBy(_Grouping):
    """At the end it sends a row for each key, with the key's columns and then the `aggregates`.

    `key` is a column or an expression, a list of them, or a table of them by their new names. With none, all rows
    are one group.
    """

    keeps_columns = False
    reduction: Aggregation

    def __init__(self, key: Key | Mapping[str, str] | None = None, aggregates: Mapping[str, str] | None = None) -> None:
        named = named_expressions("key", () if key is None else key, positions=True)
        if not isinstance(aggregates, Mapping | None) or not (aggregates or named):
            raise hws.InputError(f'aggregates is a table such as {{ total = "sum(sold)" }}, not {aggregates!r:.80}')
        named_expressions("aggregates", aggregates or {})
        texts = [text for _, text in named]
        if keys.WHOLE_ROW in texts:
            raise hws.InputError('the key cannot be "*"; list its columns, or use Distinct')
        bare = key if isinstance(key, int | str) else texts
        super().__init__(Aggregation, key=bare, key_names=[name for name, _ in named], aggregates=aggregates or {})

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        texts = [*listed(self.reduction.key), *self.reduction.aggregates.values()]
        return {"in": sql.used_columns(texts, columns.as_schema(schemas["in"]).names)}

    def finish_tables(self) -> None:
        if not (self.schemas or listed(self.reduction.key) or self.instance):
            # No row has come to show its columns, and a count of none is still 0.
            with suppress(hws.InputError):
                self.process_table(columns.of_nulls(self.reduction.aggregates.values()))
        super().finish_tables()

    def _result_of_many(self, piece: Mapping[str, pieces.Rows]) -> pa.Table:
        assert self.memory is not None
        if self._can_shrink():
            schema, tables = next(self._shrunk_tables(piece)).schema, self._shrunk_tables(piece)
            schema = columns.common_schema([self.schemas.get(_TOTALS, schema), schema])
        else:
            schema, tables = self.schemas[_ROWS], piece[_ROWS].tables(working_bytes(self.memory))
        return self.reduction.result_within(self.memory // 2, schema, tables)


class Distinct(_Grouping):
    """At the end it sends one whole row for each value of `key`, or with no key, each different row."""

    def __init__(self, key: int | str | Sequence[int | str] | None = None) -> None:
        texts = [text for _, text in named_expressions("key", () if key is None else key, positions=True)]
        super().__init__(OneRowEach, key=key if isinstance(key, int | str) else texts or keys.WHOLE_ROW)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        names = columns.as_schema(schemas["in"]).names
        passed = [name for name in names if wanted is None or name in wanted]
        return {"in": sql.used_columns([*listed(self.reduction.key), *passed], names)}
