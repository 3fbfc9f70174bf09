"""What the table filters share: they take records and batches as tables, and always show their output's schema."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

import hws
from hws.filters.tables import columns, pushdown
from hws.keys import is_open

#: Records become a table when this many have gathered.
MOST_RECORDS = 8192
#: A query takes a millisecond however few its rows, so they gather until they have this size.
GATHERED_BYTES = 8 << 20
#: The rows that are worked on at once may take this part of an instance's memory. The work needs the rest.
_WORKING_SHARE = 8
#: Below this, the cost of each query would outweigh its work.
_LEAST_WORKING_BYTES = 16 << 10


def working_bytes(memory: int | None) -> float:
    """The size of the largest table to work on at once."""
    return math.inf if memory is None else max(memory // _WORKING_SHARE, _LEAST_WORKING_BYTES)


def new_store(memory: int | None) -> hws.BatchStore:
    """A filter has up to two stores at a time, beside its work."""
    return hws.BatchStore(None if memory is None else memory // 4)


def named_expressions(option: str, value: Any, *, positions: bool = False) -> list[tuple[str | None, Any]]:
    """Takes one expression, a list, or a table by name. Gives each with its name, or with None."""
    pairs: list[tuple[Any, Any]]
    if isinstance(value, Mapping):
        pairs = [(None if text == "*" else name, text) for name, text in value.items()]
    else:
        pairs = [(None, text) for text in (value if isinstance(value, list | tuple) else [value])]
    for name, text in pairs:
        is_expression = (isinstance(text, str) and text.strip()) or (positions and type(text) is int)
        if not (is_expression and isinstance(name, str | None)):
            raise hws.InputError(f"{option} takes names of columns and SQL expressions, as text, not {text!r:.80}")
    return pairs


class TableInput:
    """For a filter or an encoder: makes tables of the records and batches that it gets, for its `process_table`."""

    records: list[Any]
    #: Has every column that has come so far.
    schema: pa.Schema | None = None
    #: True once it has got a batch that may have more columns than it shows; see `hws.keys.OPEN`.
    is_open = False
    takes_marked_batches = True

    def process_table(self, table: pa.Table) -> None:
        raise NotImplementedError

    def expressions(self) -> Iterable[int | str]:
        """All that it evaluates on its input."""
        return ()

    def take_records(self, records: list[Any]) -> None:
        self.records += records
        if len(self.records) >= MOST_RECORDS:
            self.convert_records()

    def take_batch(self, batch: Any) -> None:
        self.convert_records()
        table = columns.as_table(batch)
        if is_open(batch):
            self.is_open, table = True, columns.with_nulls_for(table, self.expressions())
        self._take(table)

    def convert_records(self) -> None:
        if self.records:
            records, self.records = self.records, []
            self._take(columns.as_table_like(records, self.schema))

    def _take(self, table: pa.Table) -> None:
        self.schema = table.schema
        self.process_table(table)


class TableFilter(TableInput, hws.Filter):
    """A subclass writes `process_table` and `finish_tables`."""

    inputs: tuple[str, ...] = ("in",)
    outputs: tuple[str, ...] = ("out",)
    prefers_batches = True
    #: If its producers never had a row: the names of their columns, as far as they could tell them.
    names_told: list[str] | None = None

    class Planning(hws.Planning):
        takes_tables = sends_tables = needs_schema = gives_batches_away = True

        def can_fail(self, schema: Any) -> bool:
            return pushdown.any_can_fail(self.filter.expressions(), columns.as_schema(schema))

    def start(self) -> None:
        self.records, self.schema, self.has_sent = [], None, False

    def finish_tables(self) -> None:
        raise NotImplementedError

    def output_names(self, names: Iterable[str]) -> Iterable[str]:
        """For an input of which nothing is known but these names."""
        return names

    def process_records(self, port: str, records: list[Any]) -> None:
        self.take_records(records)

    def process_batch(self, port: str, batch: Any) -> None:
        if columns.is_names_alone(batch):
            self.names_told = columns.user_columns(batch)
        else:
            self.take_batch(batch)

    def finish(self) -> None:
        self.convert_records()
        if self.schema is None and "in" in self.input_schemas:
            self._take(columns.no_rows(self.input_schemas["in"]))
        self.finish_tables()
        has_nothing = self.schema is None and not self.has_sent and self.names_told is not None
        if has_nothing and (names := list(self.output_names(self.names_told or ()))):
            self.send_batch(columns.names_alone(names))

    def send_table(self, table: pa.Table) -> None:
        if len(table) or not self.has_sent:
            self.has_sent = True
            for batch in columns.as_batches(table, self.is_open):
                self.send_batch(batch)
