"""Computes a run of table steps in one query.

    Parquet reader or Select -> Select -> ... -> partial totals for a GroupBy, or the first rows for a Sort

The filters of a run all stay in the job, and `scheduler/plan/fused_runs.py` gives the first of them the later ones'
steps. It marks each result with a column, so that those pass it on as it is. Rows without the mark go through the
steps one by one. That is the way for all that a query would not compute exactly, and for rows on which the query has
failed, so that the error comes from the user's own step.

A reader's run may also end at a join. Once that knows the other side's keys, the query leaves out the rows of all other
keys, and most of a large file need never become batches.

DuckDB computes nothing that the rest of a query has no use for, which would hide an error that the steps give one by
one. So after a step that can fail, a query goes on only while all of that step's rows and values are used.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.join import Join
from hws.filters.tables import columns, reductions, sql, types
from hws.filters.tables.select import DONE, Select, SelectStep
from hws.values import listed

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
#: SQL compares these just as a join does.
_KEY_TYPES = (pa.types.is_integer, pa.types.is_date32, pa.types.is_string)

#: Gives a query's result for the first so many rows.
_Runner = Callable[[str, int], pa.Table]


class Scan(Protocol):
    """Rows of a file that a query can read itself. `sql.run_on_file` takes the `path` and the `version`."""

    @property
    def path(self) -> str: ...

    @property
    def version(self) -> object: ...

    def __len__(self) -> int: ...

    def as_sql(self, rows: int) -> str:
        """The first so many, as they can stand after `from`."""


class Step(Protocol):
    """The last of a run. It gives fewer rows, which stand for those that it got."""

    def as_query(self, source: str, empty: pa.Table) -> tuple[str, pa.Table] | None:
        """The query over a source with the table's columns, and its result for no rows. None if it cannot be one."""


class _Query(NamedTuple):
    text: str
    schema: pa.Schema
    #: The last `Select` that it computes.
    select: str | None = None
    #: It computes all the selects, and none can fail, so any of its rows may be left out unseen.
    may_narrow: bool = False


class FusedRun:
    """A `scanning.Query`. Each instance has one of its own, which keeps nothing that a checkpoint needs."""

    def __init__(self, selects: dict[str, SelectStep], last: Step | None, token: str | None) -> None:
        #: By their filters' names.
        self.selects = selects
        self.last = last
        #: Of the `PartnerKeys` of the join that it ends at, while these may leave much out.
        self.token = token
        self.has_failed = False
        self._shrinks = False
        self._queries_until_judged = 0
        self._compiled: dict[pa.Schema, tuple[_Query | None, _Query | None]] = {}

    def of_table(self, table: pa.Table) -> pa.Table | None:
        """The marked result, or None if the rows must go through the steps one by one."""

        def run(query: str, rows: int) -> pa.Table:
            return sql.run(query, table.slice(0, rows))

        if not (len(table) and self.has_work(table.schema, len(table))):
            return None
        self._judge(table.schema, run, len(table), len(table))
        return self._result(table.schema, run, len(table))

    def has_work(self, schema: pa.Schema, rows: int) -> bool:
        plain, whole = self._queries(schema)
        return not self.has_failed and bool(whole or (plain and plain.select) or self._partner_keys(schema, rows))

    def shrinks(self, schema: pa.Schema, scan: Scan, most: int) -> bool:
        self._judge(schema, functools.partial(_scanned, schema, scan), len(scan), most)
        return self._shrinks

    def of_scan(self, schema: pa.Schema, scan: Scan) -> pa.Table | pa.RecordBatch | None:
        keys = self._partner_keys(schema, len(scan))
        result = self._result(schema, functools.partial(_scanned, schema, scan, keys=keys), len(scan))
        if result is None:
            return None
        if keys and len(result) > _MOST_LEFT * len(scan):
            self.token = None
        return pa.Table.from_batches(columns.as_batches(result)) if len(result) else columns.as_batch(result)

    def _partner_keys(self, schema: pa.Schema, rows: int) -> dict[str, pa.ChunkedArray]:
        """None unless all parts of the key suit. Leaving rows out by some would hide that others can never be equal."""
        known, query = partner_keys(self.token) if self.token else None, self._queries(schema)[0]
        if not (known and known.are_all and query and query.may_narrow):
            return {}
        kinds = {field.name: field.type for field in query.schema}
        suits = (
            _ROWS_FOR_A_KEY * len(keys) <= rows
            and any(test(keys.type) and test(kinds.get(name, pa.null())) for test in _KEY_TYPES)
            for name, keys in known.keys.items()
        )
        return known.keys if all(suits) else {}

    def _judge(self, schema: pa.Schema, run: _Runner, rows: int, most: int) -> None:
        """Whether the last step would shrink the `most` rows, of which `run` has the first `rows`."""
        self._queries_until_judged -= 1
        whole = self._queries(schema)[1]
        if whole is None or most <= reductions.SAMPLED_ROWS:
            self._shrinks = whole is not None
        elif self._queries_until_judged < 0:
            self._queries_until_judged, sampled = _JUDGED_EVERY, min(rows, reductions.SAMPLED_ROWS)
            try:
                key_count = reductions.likely_keys(sampled, len(run(whole.text, sampled)))
                self._shrinks = key_count < _MOST_LEFT * most and not (
                    isinstance(self.last, reductions.Aggregation)
                    and self.last.is_quicker_alone(empty_table(whole.schema), key_count, most)
                )
            except hws.InputError:
                self._shrinks = False

    def _result(self, schema: pa.Schema, run: _Runner, rows: int) -> pa.Table | None:
        plain, whole = self._queries(schema)
        query = whole if self._shrinks else plain
        assert query
        try:
            # DuckDB has its own widths of text, and zones and units of time.
            result = columns.conform(run(query.text, rows), query.schema)
        except hws.InputError:
            self.has_failed = True
            return None
        self._shrinks &= len(result) <= _MOST_LEFT * rows
        if reductions.is_partial(query.schema) or not query.select:
            return result
        return result.append_column(DONE + query.select, pa.nulls(len(result)))

    def _queries(self, schema: pa.Schema) -> tuple[_Query | None, _Query | None]:
        """For as many of the selects as one query can hold, and for the whole run with its last step."""
        if schema not in self._compiled:
            self._compiled[schema] = None, None
            with suppress(hws.InputError):  # The step that has the fault says what it is.
                if _is_exact(given := columns.as_schema(schema)):
                    self._compiled[schema] = self._compile(given)
        return self._compiled[schema]

    def _compile(self, schema: pa.Schema) -> tuple[_Query, _Query | None]:
        query, can_fail = _Query(f"select * from {sql.ROWS}", schema), False
        unchecked: set[str] = set()  # The columns that must be used, as DuckDB would not notice an error in them.
        for name, step in self.selects.items():
            selection = step.on(query.schema)
            uses_all = not selection.has_condition and unchecked <= {*selection.sources.values(), *selection.used}
            if not (selection.can_be_fused and _is_exact(selection.of_no_rows.schema)) or (can_fail and not uses_all):
                return query, None
            query = _Query(selection.query_over(f"({query.text})"), selection.of_no_rows.schema, name)
            can_fail |= selection.can_fail
            if unchecked or selection.values_can_fail:
                unchecked = {name for name, source in selection.sources.items() if source in (None, *unchecked)}
        query = query._replace(may_narrow=not can_fail)
        if not self.last or (can_fail and not _uses_all(self.last, unchecked, query.schema)):
            return query, None
        found = self.last.as_query(f"({query.text})", empty_table(query.schema))
        return query, found and _Query(found[0], found[1].schema, query.select)


def _uses_all(last: Step, names: set[str], schema: pa.Schema) -> bool:
    """Whether it looks at these columns of every row."""
    if not isinstance(last, reductions.Aggregation):
        return False
    return names <= set(sql.used_columns([*listed(last.key), *last.aggregates.values()], schema.names))


def _is_exact(schema: pa.Schema) -> bool:
    """Whether DuckDB tells all these columns apart, and gives their values back unchanged."""

    def is_exact(kind: pa.DataType) -> bool:
        if pa.types.is_timestamp(kind):
            return not (kind.tz and kind.unit == "ns")
        return kind == types.WIDE_INTEGER or any(test(kind) for test in _EXACT_TYPES)

    return len(set(map(str.lower, schema.names))) == len(schema) and all(map(is_exact, schema.types))


def _scanned(
    schema: pa.Schema, scan: Scan, query: str, rows: int, keys: Mapping[str, pa.ChunkedArray] = {}
) -> pa.Table:
    """The file's columns get the types that DuckDB would give them if they came in a batch."""
    items = (
        f"{sql.quoted(it.name)}::{sql.type_of(it.type)} as {sql.quoted(it.name)}" for it in columns.as_schema(schema)
    )
    if keys:
        query = f"from ({query}) semi join {_KEYS} using ({', '.join(map(sql.quoted, keys))})"
    query = f"with {sql.ROWS} as (select {', '.join(items)} from {scan.as_sql(rows)}) {query}"
    return sql.run_on_file(query, {_KEYS: pa.table(keys)} if keys else {}, scan.path, scan.version)


class PlannedSelect(Select):
    """The planner puts it in the place of a `Select` whose consumers it knows."""

    transient = ("step", "run")

    def __init__(self, step: SelectStep, run: FusedRun | None) -> None:
        super().__init__(where=step.where)
        self.columns, self.step, self.run = list(step.columns), step, run

    def _selected(self, table: pa.Table) -> pa.Table:
        result = self.run.of_table(table) if self.run and not self.is_open else None
        return self.step.on(table.schema).of(table) if result is None else self.without_own_mark(result)


class PartnerKeys:
    """By this a join tells a reader on its rank which keys the other side has, so that the reader leaves the rest out.

    That is true of the whole job, and rows that come all the same do no harm, so no checkpoint needs it.
    """

    #: Once the other side has ended: its keys, by their names on this side. They count only if each instance has all.
    keys: dict[Any, pa.ChunkedArray] = {}
    are_all = False


_partner_keys: weakref.WeakValueDictionary[str, PartnerKeys] = weakref.WeakValueDictionary()


def partner_keys(token: str) -> PartnerKeys:
    """The same object for all in this process that the planner has given the token."""
    return _partner_keys.setdefault(token, PartnerKeys())


class PlannedJoin(Join):
    """The planner puts it in the place of a `Join` whose `side` is scanned from large files."""

    transient = ("side", "partners")

    def __init__(self, side: str, token: str, is_copied: bool, options: Mapping[str, Any]) -> None:
        super().__init__(**options)
        self.side, self.partners = side, partner_keys(token)
        self.partners.are_all |= is_copied

    def on_input_halt(self, port: str) -> None:
        super().on_input_halt(port)
        self.partners.keys = {}
        if self.open_ports == {self.side} and self.tables and self.tables.indexed_side:
            self.partners.keys = dict(zip(listed(self.keys[self.side]), self.tables.indexed_keys(), strict=True))
            self.partners.are_all |= self.instances == 1
