"""A DuckDB database for one query: relations go in as tables, and rows of Python values come out."""

from __future__ import annotations

import datetime
import decimal
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pickle import dumps, loads
from typing import Any

import duckdb
import pyarrow as pa

from hws import batches
from hws.errors import InputError
from hws.io.columns import tables
from hws.io.columns.records import Unfit
from hws.workflow.model.spool import MEMORY_BYTES, Spool, TableShape, in_chunks
from hws.workflow.model.tuples import Row
from hws.workflow.sql import passing, syntax
from hws.workflow.sql.originals import Form, Originals, ValueFile, forms_for, restore

#: Fixed, since the order of a join's rows may depend on when it spills.
MEMORY_LIMIT = "1GB"
_BATCH_ROWS = 10_000
_INTERRUPT_SECONDS = 0.01
#: SQL has no table without a column.
_FILLER = f"{syntax.ORIGIN}none"
_PROBE = f"{syntax.ORIGIN}probe"
#: What a wrong query or its data can raise. A failure while rows stream out comes through Arrow.
ERRORS = (duckdb.Error, pa.ArrowException, OSError, InputError)
_MISFITS = (Unfit, duckdb.Error, pa.ArrowException, ValueError, TypeError, OverflowError)


class _Misfit(Exception):
    """Names a column whose values do not fit the form that was tried."""


class QueryDatabase:
    def __init__(self, folder: str) -> None:
        # With no file of its own it takes no lock, which the folder's file system may lack.
        self.connection = syntax.connect(memory_limit=MEMORY_LIMIT, temp_directory=os.path.join(folder, "spilled"))
        self.connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false; select setseed(0)").fetchall()
        self.values = ValueFile(folder)
        #: The columns, each with its table, that SQL does not give back as they were.
        self.inexact: set[tuple[str, str]] = set()
        self.has_decimals = False
        self.has_timed_out = False

    def answer(
        self, query: str, shapes: Mapping[str, TableShape]
    ) -> tuple[list[str], list[str], Iterator[tuple[Row, Any]]]:
        """The columns, the tables whose row numbers are known, and each row with those numbers."""
        columns = {table: shape.columns for table, shape in shapes.items()}
        tree = syntax.tree_of(self.connection, query)
        carried = passing.only_carried(tree, columns)
        for table, shape in shapes.items():
            if shape.is_empty:
                others = {name.lower() for other in columns.values() for name in other}
                asked = syntax.columns_asked_of(self.connection, query, table, others)
                columns[table] = list({name.lower(): name for name in (*asked, *shape.columns)}.values())
                columns[table].sort(key=[*shape.columns, *asked].index)
                self.connection.register(table, pa.table({name: pa.nulls(0) for name in columns[table] or [_FILLER]}))
            else:
                self._load(table, shape, carried)
        query, traced = syntax.with_origins(self.connection, query, columns) or (query, [])
        result = self.connection.sql(query)
        names = _distinct(result.columns[: len(result.columns) - len(traced)])
        restorers = self._restorers(tree, shapes, {table: own or [_FILLER] for table, own in columns.items()}, names)
        return [name for name in names if not name.startswith(_FILLER)], traced, self._rows(result, names, restorers)

    @contextmanager
    def limited_to(self, seconds: float | None) -> Iterator[None]:
        """Fails what the block asks of the database once the time is up."""
        is_over = threading.Event()

        def watch() -> None:
            wait = seconds
            while not is_over.wait(wait):  # Again and again, as DuckDB forgets an interrupt between statements.
                self.has_timed_out, wait = True, _INTERRUPT_SECONDS
                self.connection.interrupt()

        watcher = threading.Thread(target=watch, name="hws query timeout", daemon=True)
        watcher.start()
        try:
            yield
        except ERRORS:
            if not self.has_timed_out:
                raise
        finally:
            is_over.set()
            watcher.join()
        if self.has_timed_out:
            raise InputError(f"it timed out after {seconds:g} s")

    def close(self) -> None:
        self.connection.close()
        self.values.close()

    def _load(self, table: str, shape: TableShape, carried: set[str]) -> None:
        self.has_decimals |= bool(shape.having(decimal.Decimal))
        reference = Form(self.values.reference_to, is_exact=True)
        choices = {
            name: forms_for(kinds, reference if name in carried else None) for name, kinds in shape.types.items()
        }
        parts = Spool(MEMORY_BYTES)
        try:
            while True:
                forms = {name: left[0] for name, left in choices.items()}
                try:
                    self._create(table, self._convert(shape, forms, parts), forms, parts)
                    break
                except _Misfit as misfit:
                    parts.clear()
                    del choices[misfit.args[0]][0]
                    if not choices[misfit.args[0]]:
                        raise InputError(f'table "{table}", column "{misfit.args[0]}": {misfit.__cause__}') from None
        finally:
            parts.clear()
        self.inexact |= {(table, name) for name, form in forms.items() if not form.is_exact}

    def _convert(self, shape: TableShape, forms: Mapping[str, Form], parts: Spool) -> dict[str, pa.Schema]:
        """Fills `parts` with the Arrow columns of each chunk, and returns a schema for each column that fits all."""
        schemas = dict.fromkeys(forms, pa.schema([]))
        for number, chunk in enumerate(in_chunks(shape.records)):
            if self.has_timed_out:
                raise TimeoutError
            rows, part = [loads(packed) for _, packed in chunk], {}
            for name, form in forms.items():
                with _trying(name):
                    part[name] = pa.table({name: tables.as_column(name, _converted(rows, name, form))})
                    schemas[name] = tables.common_schema(schemas[name], part[name].schema)
            parts.add([((number, len(rows)), dumps(part))])
        return schemas

    def _create(self, table: str, schemas: Mapping[str, pa.Schema], forms: Mapping[str, Form], parts: Spool) -> None:
        quoted = syntax.quoted(table)
        for name, schema in schemas.items():
            if not forms[name].is_exact:
                with _trying(name):  # SQL lacks some of Arrow's types.
                    self.connection.from_arrow(schema.empty_table()).create(_PROBE)
                    self.connection.execute(f"drop table {_PROBE}")
        empty = {name: schema.empty_table()[0] for name, schema in schemas.items()}
        self.connection.execute(f"drop table if exists {quoted}")
        self.connection.from_arrow(pa.table(empty or {_FILLER: pa.nulls(0)})).create(quoted)
        for name, form in zip(self.connection.sql(f"from {quoted}").columns, forms.values(), strict=False):
            if form.sql_type:
                self.connection.execute(f"alter table {quoted} alter {syntax.quoted(name)} type {form.sql_type}")
        for (_, size), packed in parts:
            columns = {}
            for name, column in loads(packed).items():
                with _trying(name):
                    columns[name] = tables.conform(column, schemas[name])[0]
            self.connection.from_arrow(pa.table(columns or {_FILLER: pa.nulls(size)})).insert_into(quoted)

    def _restorers(
        self, tree: dict[str, Any], shapes: Mapping[str, TableShape], columns: Mapping[str, list[str]], names: list[str]
    ) -> dict[int, list[tuple[Originals, int]]]:
        """By the position of a result's column: where to look for its originals, and for which mention of a table."""

        @cache
        def originals_of(table: str, column: str) -> Originals:
            def pairs() -> Iterator[tuple[Any, Any]]:
                result = self.connection.sql(f"select #{columns[table].index(column) + 1} from {syntax.quoted(table)}")
                seen = itertools.chain.from_iterable(values for (values,) in self._columns(result))
                return zip((loads(packed).get(column) for _, packed in shapes[table].records), seen, strict=True)

            return Originals(column, self.values, pairs)

        restorers: dict[int, list[tuple[Originals, int]]] = {}
        for at, origins in enumerate(passing.origins(tree, columns, names) if self.inexact else ()):
            for table, column, mention in origins:
                if (table, column) in self.inexact and originals_of(table, column).offsets:
                    restorers.setdefault(at, []).append((originals_of(table, column), mention))
        return restorers

    def _rows(
        self, result: Any, names: list[str], restorers: Mapping[int, list[tuple[Originals, int]]]
    ) -> Iterator[tuple[Row, Any]]:
        kept = [at for at, name in enumerate(names) if not name.startswith(_FILLER)]
        # One row at a time, since a join may repeat a large value many times.
        texts = [at for at in kept if self.values.has_references and result.types[at].id == "varchar"]
        for columns in self._columns(result):
            for values in zip(*columns, strict=True):
                row, numbers = {names[at]: values[at] for at in kept}, values[len(names) :]
                for at, sources in restorers.items():
                    found = [(one, numbers[mention] if numbers and mention >= 0 else None) for one, mention in sources]
                    row[names[at]] = restore(values[at], found)
                for at in texts:
                    if values[at] is not None and row[names[at]] is values[at]:
                        row[names[at]] = self.values.resolve(values[at])
                yield row, numbers

    def _columns(self, result: Any) -> Iterator[list[list[Any]]]:
        converters = [self._converter(kind.id) for kind in result.types]
        for whole in pa.RecordBatchReader.from_stream(result):
            for start in range(0, len(whole), _BATCH_ROWS):
                if self.has_timed_out:
                    raise TimeoutError
                columns = list(map(batches.values, whole.slice(start, _BATCH_ROWS).columns))
                for at, convert in enumerate(converters):
                    if convert:
                        columns[at] = [None if value is None else convert(value) for value in columns[at]]
                yield columns

    def _converter(self, kind: str) -> Callable[[Any], Any] | None:
        """Converts to what a Python function would have computed. Arrow gives Decimal for sum(n) and for n * 1.5."""
        if kind in ("hugeint", "uhugeint"):
            return int
        if kind in ("bignum", "varint"):
            return _big_integer
        if kind == "decimal" and not self.has_decimals:
            return float
        return _duration if kind == "interval" else None


@contextmanager
def _trying(column: str) -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise
    except _MISFITS as error:
        raise _Misfit(column) from error


def _converted(rows: list[Row], name: str, form: Form) -> list[Any]:
    values = [row.get(name) for row in rows]
    return [None if value is None else form.convert(value) for value in values] if form.convert else values


def _big_integer(data: bytes) -> int:
    """DuckDB gives three bytes of header and then the magnitude. All bits are inverted if it is negative."""
    magnitude = int.from_bytes(data[3:], "big")
    return magnitude if data[0] & 0x80 else magnitude + 1 - 256 ** len(data[3:])


def _duration(interval: Any) -> datetime.timedelta:
    return datetime.timedelta(days=30 * interval.months + interval.days, microseconds=interval.nanoseconds // 1000)


def _distinct(names: Sequence[str]) -> list[str]:
    """A second "id" becomes "id_1", as it would in a subquery."""
    found: list[str] = []
    for name in names:
        spare = (f"{name}_{number}" for number in range(1, 2 * len(names)))
        found.append(name if name not in found else next(new for new in spare if new not in (*names, *found)))
    return found
