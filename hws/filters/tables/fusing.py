"""Computes a run of table steps in one query.

    Parquet reader or Select -> Select -> ... -> partial totals for a GroupBy, or the first rows for a Sort

The filters of a run all stay in the job, and `scheduler/plan/fused_runs.py` gives the first of them the later ones'
steps. It marks each result with a column, so that those pass it on as it is. Rows without the mark go through the
steps one by one. That is the way for all that a query would not compute exactly, and for rows on which the query has
failed, so that the error comes from the user's own step.

A reader's run may also end at a join. Once that knows the other side's keys, the query leaves out the rows of all other
keys, and most of a large file need never become batches.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

import hws
from hws import batches
from hws.batches.arrow_layouts import empty_table
from hws.filters.join import partner_keys
from hws.filters.tables import columns, reductions, sql, types

#: With a filter's name after it, a column that says that all steps up to that filter's have been computed.
_DONE = f"{sql.OWN}done_"
#: The last step is part of the query only if it leaves at most this share of the rows.
_MOST_LEFT = 0.7
#: That is judged again after so many queries.
_JUDGED_EVERY = 16
#: A query hashes a join's keys anew, which pays only if it scans so many rows for each.
_ROWS_FOR_A_KEY = 4
_KEYS = f"{sql.OWN}keys"
_EXACT_TYPES = (
    *(pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal128, pa.types.is_date32),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_binary, pa.types.is_large_binary),
)
_KEY_TYPES = (pa.types.is_integer, pa.types.is_date32, pa.types.is_string)


#: Rows of a file, as `hws.io.parquet.scanning.Unread`.
Scan = Any


class Step(Protocol):
    def as_query(self, source: str, empty: pa.Table) -> tuple[str, pa.Table] | None:
        """The query over a source with the table's columns, and its result for no rows. None if it cannot be one."""


def is_computed(batch: Any) -> bool:
    """Whether it is the result of a query for a whole run."""
    last = batch.schema.field(-1).name if batches.is_table(batch) and batch.num_columns else ""
    return last == reductions.PARTIAL or last.startswith(_DONE)


def after(name: str, computed: pa.Table) -> pa.Table:
    """As it leaves the filter of this name."""
    return computed.drop_columns([_DONE + name]) if computed.schema.names[-1] == _DONE + name else computed


class FusedRun:
    """Each instance has one of its own. It keeps nothing that a checkpoint needs."""

    def __init__(self, selects: dict[str, Step], last: Step | None, token: str | None) -> None:
        #: By their filters' names.
        self.selects = selects
        #: One that gives fewer rows, which stand for those that it got.
        self.last = last
        #: Of the `PartnerKeys` of the join that it ends at, while these may leave much out.
        self.token = token
        self.has_failed = False
        self._shrinks = False
        self._queries_until_judged = 0
        self._compiled: dict[tuple[pa.Schema, bool], tuple[str, pa.Schema] | None] = {}

    def of_table(self, table: pa.Table) -> pa.Table | None:
        """The marked result, or None if the rows must go through the steps one by one."""
        if not (len(table) and self.suits(table.schema)):
            return None

        def run(query: str, rows: int) -> pa.Table:
            return sql.run(query, table.slice(0, rows))

        self._judge(table.schema, run, len(table), len(table))
        return self._result(table.schema, run, len(table))

    # What a reader calls.

    def suits(self, schema: pa.Schema) -> bool:
        return not self.has_failed and self._query(schema, with_last=not self.selects) is not None

    def has_work(self, schema: pa.Schema, rows: int) -> bool:
        """Whether a query of so many rows would do more than read them."""
        return bool(self.selects or self.last or self._partner_keys(schema, rows))

    def shrinks(self, schema: pa.Schema, scan: Scan, rows: int, most: int) -> bool:
        """Whether the result for the `most` rows would be far smaller than they are. `scan` has the first `rows`."""
        self._judge(schema, functools.partial(_scanned, schema, scan), rows, most)
        return self._shrinks

    def of_scan(self, schema: pa.Schema, scan: Scan, rows: int) -> Any:
        """As `of_table`, but ready to be delivered."""
        keys = self._partner_keys(schema, rows)
        result = self._result(schema, functools.partial(_scanned, schema, scan, keys=keys), rows)
        if result is None:
            return None
        if keys and len(result) > _MOST_LEFT * rows:
            self.token = None
        return pa.Table.from_batches(columns.as_batches(result)) if len(result) else columns.as_batch(result)

    def _partner_keys(self, schema: pa.Schema, rows: int) -> dict[str, pa.ChunkedArray]:
        """The parts of the key that SQL compares just as the join does."""
        known = partner_keys(self.token) if self.token else None
        if not (known and known.are_all and known.keys is not None and _ROWS_FOR_A_KEY * len(known.keys) <= rows):
            return {}
        compiled = self._query(schema, False)
        kinds = {field.name: field.type for field in compiled[1]} if compiled else {}
        return {
            name: column
            for name, column in zip(known.keys.schema.names, known.keys.columns, strict=True)
            if name in kinds and any(test(kinds[name]) and test(column.type) for test in _KEY_TYPES)
        }

    def _judge(self, schema: pa.Schema, run: Callable[[str, int], pa.Table], rows: int, most: int) -> None:
        self._queries_until_judged -= 1
        compiled = self._query(schema, True) if self.last else None
        if compiled is None or most <= reductions.SAMPLED_ROWS:
            self._shrinks = compiled is not None
        elif self._queries_until_judged < 0:
            self._queries_until_judged, sampled = _JUDGED_EVERY, min(rows, reductions.SAMPLED_ROWS)
            try:
                key_count = reductions.likely_keys(sampled, len(run(compiled[0], sampled)))
                self._shrinks = key_count < _MOST_LEFT * most and not (
                    isinstance(self.last, reductions.Aggregation)
                    and self.last.is_quicker_alone(empty_table(compiled[1]), key_count, most)
                )
            except hws.InputError:
                self._shrinks = False

    def _result(self, schema: pa.Schema, run: Callable[[str, int], pa.Table], rows: int) -> pa.Table | None:
        compiled = self._query(schema, self._shrinks)
        assert compiled
        query, expected = compiled
        try:
            # DuckDB has its own widths of text, and zones and units of time.
            result = columns.conform(run(query, rows), expected)
        except hws.InputError:
            self.has_failed = True
            return None
        self._shrinks &= len(result) <= _MOST_LEFT * rows
        if reductions.is_partial(expected) or not self.selects:
            return result
        return result.append_column(_DONE + [*self.selects][-1], pa.nulls(len(result)))

    def _query(self, schema: pa.Schema, with_last: bool) -> tuple[str, pa.Schema] | None:
        if (schema, with_last) not in self._compiled:
            steps = [*self.selects.values(), *([self.last] if self.last and with_last else [])]
            try:
                self._compiled[schema, with_last] = _compile(steps, empty_table(columns.as_schema(schema)))
            except hws.InputError:
                self._compiled[schema, with_last] = None
        return self._compiled[schema, with_last]


def _compile(steps: Sequence[Step], empty: pa.Table) -> tuple[str, pa.Schema] | None:
    query = f"select * from {sql.ROWS}"
    for step in steps:
        if not (_is_exact(empty.schema) and (found := step.as_query(f"({query})", empty))):
            return None
        query, empty = found
    return (query, empty.schema) if reductions.is_partial(empty.schema) or _is_exact(empty.schema) else None


def _is_exact(schema: pa.Schema) -> bool:
    """Whether DuckDB tells all these columns apart, and gives their values back unchanged."""

    def is_exact(kind: pa.DataType) -> bool:
        if pa.types.is_timestamp(kind):
            return not (kind.tz and kind.unit == "ns")
        return kind == types.WIDE_INTEGER or any(test(kind) for test in _EXACT_TYPES)

    return len(set(map(str.lower, schema.names))) == len(schema) and all(map(is_exact, schema.types))


def _scanned(schema: pa.Schema, scan: Scan, query: str, rows: int, keys: Mapping[str, Any] = {}) -> pa.Table:
    """The file's columns get the types that DuckDB would give them if they came in a batch."""
    items = (
        f"{sql.quoted(it.name)}::{sql.type_of(it.type)} as {sql.quoted(it.name)}" for it in columns.as_schema(schema)
    )
    if keys:
        query = f"from ({query}) semi join {_KEYS} using ({', '.join(map(sql.quoted, keys))})"
    query = f"with {sql.ROWS} as (select {', '.join(items)} from {scan.as_sql(rows)}) {query}"
    return sql.run_on_file(query, {_KEYS: pa.table(keys)} if keys else {}, scan.path, scan.version)
