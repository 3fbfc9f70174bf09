"""A DuckDB database on disk for one query: relations go in as tables, and rows of Python values come out."""

from __future__ import annotations

import datetime
import decimal
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from pickle import dumps, loads
from typing import Any

import duckdb
import pyarrow as pa

from hws.channels.files import tables
from hws.channels.files.records import Unfit
from hws.errors import InputError
from hws.workflow.filters import sql
from hws.workflow.filters.shape import Shape
from hws.workflow.model import Row
from hws.workflow.optimiser import MEMORY_BYTES
from hws.workflow.spool import Spool

#: Fixed, since the order of a join's rows may depend on when it spills.
MEMORY_LIMIT = "1GB"
_BATCH_ROWS = 10_000
_INTERRUPT_SECONDS = 0.01
#: SQL has no table without a column.
_FILLER = f"{sql.ORIGIN}none"
#: What a wrong query or its data can raise. A failure while rows stream out comes through Arrow.
ERRORS = (duckdb.Error, pa.ArrowException, OSError, InputError)


class Database:
    def __init__(self, folder: str) -> None:
        self.connection = sql.connect(os.path.join(folder, "query.duckdb"), memory_limit=MEMORY_LIMIT)
        self.connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false; select setseed(0)").fetchall()
        self.paths: set[str] = set()
        self.has_decimals = False
        self.is_late = False

    def answer(self, query: str, shapes: Mapping[str, Shape]) -> tuple[list[str], list[str], Iterator[tuple[Row, Any]]]:
        """The columns, the tables whose row numbers are known, and each row with those numbers."""
        columns = {table: shape.columns for table, shape in shapes.items()}
        for table, shape in shapes.items():
            if shape.is_empty:
                others = {name.lower() for other in columns.values() for name in other}
                asked = sql.columns_asked_of(self.connection, query, table, others)
                columns[table] = list({name.lower(): name for name in (*asked, *shape.columns)}.values())
                columns[table].sort(key=[*shape.columns, *asked].index)
            self._load(table, shape, columns[table])
        query, traced = sql.with_origins(self.connection, query, columns) or (query, [])
        result = self.connection.sql(query)
        names = _distinct(result.columns[: len(result.columns) - len(traced)])
        return [name for name in names if not name.startswith(_FILLER)], traced, self._rows(result, names)

    @contextmanager
    def limited_to(self, seconds: float | None) -> Iterator[None]:
        """Fails what the block asks of the database once the time is up."""
        is_over = threading.Event()

        def watch() -> None:
            wait = seconds
            while not is_over.wait(wait):  # Again and again, as DuckDB forgets an interrupt between statements.
                self.is_late, wait = True, _INTERRUPT_SECONDS
                self.connection.interrupt()

        watcher = threading.Thread(target=watch, name="hws query timeout", daemon=True)
        watcher.start()
        try:
            yield
        except ERRORS:
            if not self.is_late:
                raise
        finally:
            is_over.set()
            watcher.join()
        if self.is_late:
            raise InputError(f"it timed out after {seconds:g} s")

    def close(self) -> None:
        self.connection.close()

    def _load(self, table: str, shape: Shape, columns: list[str]) -> None:
        if shape.is_empty:
            self.connection.register(table, pa.table({name: pa.nulls(0) for name in columns or [_FILLER]}))
            return
        self.has_decimals |= bool(shape.having(decimal.Decimal))
        if files := shape.having(PurePath):
            rows = (loads(packed) for _, packed in shape.records)
            self.paths |= {str(row[name]) for row in rows for name in files if isinstance(row.get(name), PurePath)}
        parts, schema = Spool(MEMORY_BYTES), pa.schema([])
        try:
            for number, chunk in enumerate(shape.chunks(as_table=True)):
                if self.is_late:
                    raise TimeoutError
                part = tables.as_table(chunk) if columns else pa.table({_FILLER: pa.nulls(len(chunk))})
                schema = tables.common_schema(schema, part.schema)
                parts.add([(number, dumps(part))])
            self.connection.from_arrow(schema.empty_table()).create(sql.quoted(table))
            for _, packed in parts:
                self.connection.from_arrow(tables.conform(loads(packed), schema)).insert_into(sql.quoted(table))
        except Unfit as error:
            raise InputError(f'table "{table}": {error}') from None
        finally:
            parts.clear()

    def _rows(self, result: Any, names: list[str]) -> Iterator[tuple[Row, Any]]:
        converters = [self._converter(kind.id) for kind in result.types]
        kept = [at for at, name in enumerate(names) if not name.startswith(_FILLER)]
        for whole in pa.RecordBatchReader.from_stream(result):
            for start in range(0, len(whole), _BATCH_ROWS):
                if self.is_late:
                    raise TimeoutError
                columns = [column.to_pylist() for column in whole.slice(start, _BATCH_ROWS).columns]
                for at, convert in enumerate(converters):
                    if convert:
                        columns[at] = [None if value is None else convert(value) for value in columns[at]]
                for values in zip(*columns, strict=True):
                    yield {names[at]: values[at] for at in kept}, values[len(names) :]

    def _converter(self, kind: str) -> Callable[[Any], Any] | None:
        """To what a Python function would have computed: Arrow gives Decimal for sum(n) and for n * 1.5."""
        if kind in ("hugeint", "uhugeint"):
            return int
        if kind == "decimal" and not self.has_decimals:
            return float
        if kind == "varchar" and self.paths:
            return lambda text: Path(text) if text in self.paths else text
        return _duration if kind == "interval" else None


def _duration(interval: Any) -> datetime.timedelta:
    return datetime.timedelta(days=30 * interval.months + interval.days, microseconds=interval.nanoseconds // 1000)


def _distinct(names: Sequence[str]) -> list[str]:
    """A second "id" becomes "id_1", as it would in a subquery."""
    found: list[str] = []
    for name in names:
        spare = (f"{name}_{number}" for number in range(1, 2 * len(names)))
        found.append(name if name not in found else next(new for new in spare if new not in (*names, *found)))
    return found
