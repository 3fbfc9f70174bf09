"""A DuckDB database for one query: relations go in as tables, and rows of Python values come out.

A column takes the first `Form` that holds all of its values. Those that the form changes are kept on disk, and the
query gives them back where it only passes them on.

It runs on one thread. Several would change the order of its rows, its sums, and which of 0.0 and -0.0 a group shows.
"""

from __future__ import annotations

import datetime
import decimal
import hashlib
import itertools
import marshal
import numbers
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from pickle import dumps, loads
from typing import Any

import duckdb
import pyarrow as pa

from hws import batches, nanoseconds
from hws.batch_store import BatchStore
from hws.errors import InputError
from hws.io.columns import tables
from hws.io.columns.records import Unfit
from hws.objects import digests
from hws.sql import expressions
from hws.sql.expressions import quoted
from hws.support.spill import SpillFile
from hws.workflow.model import Row
from hws.workflow.spool import MEMORY_BYTES, TableShape, in_chunks
from hws.workflow.sql import syntax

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
#: Values of just one of these types come back from SQL as they were.
_EXACT_TYPES = (bool, int, float, str, bytes, datetime.date)
_HUGEINT_LIMIT = 10**38
#: SQL sees a value that it only carries as this text and the value's offset in the file.
_REFERENCE = f"{syntax.ORIGIN}value:"
#: In place of an offset: the original is what SQL gives.
_UNCHANGED = -1


class _Misfit(Exception):
    """Names a column whose values do not fit the form that was tried."""


class QueryDatabase:
    def __init__(self, folder: str) -> None:
        # With no file of its own it takes no lock, which the folder's file system may lack.
        settings = {"memory_limit": MEMORY_LIMIT, "temp_directory": f"{folder}/spilled"}
        self.connection = expressions.connect(":memory:", python_enable_replacements=False, **settings)
        self.connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false; select setseed(0)").fetchall()
        #: The pickled originals.
        self.values = SpillFile(folder)
        self.has_references = False
        #: The columns, each with its table, that SQL does not give back as they were.
        self.inexact: set[tuple[str, str]] = set()
        self.has_decimals = False
        self.has_timed_out = False

    def answer(
        self, query: str, shapes: Mapping[str, TableShape]
    ) -> tuple[list[str], list[str], Iterator[tuple[Row, Any]]]:
        """The columns, the tables whose row numbers are known, and each row with those numbers."""
        columns = {table: shape.columns for table, shape in shapes.items()}
        tree = expressions.tree_of(query)
        carried = syntax.only_carried(tree, columns)
        for table, shape in shapes.items():
            _check_names(table, shape.columns, tree)
            if shape.is_empty:
                others = {name.lower() for other in columns.values() for name in other}
                asked = syntax.columns_asked_of(tree, table, others)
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
        reference = Form(self._reference_to, is_exact=True)
        choices = {name: forms_for(it, reference if name in carried else None) for name, it in shape.types.items()}
        while True:
            forms, parts = {name: left[0] for name, left in choices.items()}, BatchStore(MEMORY_BYTES)
            try:
                self._create(table, self._convert(shape, forms, parts), forms, parts)
                break
            except _Misfit as misfit:
                del choices[misfit.args[0]][0]
                if not choices[misfit.args[0]]:
                    raise InputError(f'table "{table}", column "{misfit.args[0]}": {misfit.__cause__}') from None
        self.inexact |= {(table, name) for name, form in forms.items() if not form.is_exact}

    def _reference_to(self, value: Any) -> str:
        self.has_references = True
        return f"{_REFERENCE}{self.values.append(dumps(value))}"

    def _convert(self, shape: TableShape, forms: Mapping[str, Form], parts: BatchStore) -> dict[str, pa.Schema]:
        """Fills `parts` with the Arrow columns of each chunk, and returns a schema for each column that fits all."""
        schemas = dict.fromkeys(forms, pa.schema([]))
        for chunk in in_chunks(shape.records):
            if self.has_timed_out:
                raise TimeoutError
            rows, part = [loads(packed) for _, packed in chunk], {}
            for name, form in forms.items():
                with _trying(name):
                    values = [row.get(name) for row in rows]
                    if form.convert:
                        values = [None if value is None else form.convert(value) for value in values]
                    part[name] = pa.table({name: tables.as_column(name, values)})
                    schemas[name] = tables.common_schema(schemas[name], part[name].schema)
            parts.add_value((len(rows), part))
        return schemas

    def _create(
        self, table: str, schemas: Mapping[str, pa.Schema], forms: Mapping[str, Form], parts: BatchStore
    ) -> None:
        table = quoted(table)
        for name, schema in schemas.items():
            if not forms[name].is_exact:
                with _trying(name):  # SQL lacks some of Arrow's types.
                    self.connection.from_arrow(schema.empty_table()).create(_PROBE)
                    self.connection.execute(f"drop table {_PROBE}")
        empty = {name: schema.empty_table()[0] for name, schema in schemas.items()}
        self.connection.execute(f"drop table if exists {table}")
        self.connection.from_arrow(pa.table(empty or {_FILLER: pa.nulls(0)})).create(table)
        for name, form in zip(self.connection.sql(f"from {table}").columns, forms.values(), strict=False):
            if form.sql_type:
                self.connection.execute(f"alter table {table} alter {quoted(name)} type {form.sql_type}")
        for size, part in parts.take():
            columns = {}
            for name, column in part.items():
                with _trying(name):
                    columns[name] = tables.conform(column, schemas[name])[0]
            self.connection.from_arrow(pa.table(columns or {_FILLER: pa.nulls(size)})).insert_into(table)

    def _restorers(
        self, tree: dict[str, Any], shapes: Mapping[str, TableShape], columns: Mapping[str, list[str]], names: list[str]
    ) -> dict[int, list[tuple[Originals, int]]]:
        """By the position of a result's column: where to look for its originals, and for which mention of a table."""

        @cache
        def originals_of(table: str, column: str) -> Originals:
            def pairs() -> Iterator[tuple[Any, Any]]:
                result = self.connection.sql(f"select #{columns[table].index(column) + 1} from {quoted(table)}")
                seen = itertools.chain.from_iterable(values for (values,) in self._columns(result))
                return zip((loads(packed).get(column) for _, packed in shapes[table].records), seen, strict=True)

            return Originals(column, self.values, pairs)

        restorers: dict[int, list[tuple[Originals, int]]] = {}
        for at, origins in enumerate(syntax.origins(tree, columns, names) if self.inexact else ()):
            for table, column, mention in origins:
                if (table, column) in self.inexact and originals_of(table, column).offsets:
                    restorers.setdefault(at, []).append((originals_of(table, column), mention))
        return restorers

    def _rows(
        self, result: Any, names: list[str], restorers: Mapping[int, list[tuple[Originals, int]]]
    ) -> Iterator[tuple[Row, Any]]:
        kept = [at for at, name in enumerate(names) if not name.startswith(_FILLER)]
        # One row at a time, since a join may repeat a large value many times.
        texts = [at for at in kept if self.has_references and result.types[at].id == "varchar"]
        for columns in self._columns(result):
            for values in zip(*columns, strict=True):
                row, numbers = {names[at]: values[at] for at in kept}, values[len(names) :]
                for at, sources in restorers.items():
                    found = [(one, numbers[mention] if numbers and mention >= 0 else None) for one, mention in sources]
                    row[names[at]] = restore(values[at], found)
                for at in texts:
                    if values[at] and row[names[at]] is values[at] and values[at].startswith(_REFERENCE):
                        row[names[at]] = loads(self.values.read(int(values[at].removeprefix(_REFERENCE)))[0])
                yield row, numbers

    def _columns(self, result: Any) -> Iterator[list[list[Any]]]:
        converters = [self._converter(kind) for kind in result.types]
        for whole in pa.RecordBatchReader.from_stream(result):
            for start in range(0, len(whole), _BATCH_ROWS):
                if self.has_timed_out:
                    raise TimeoutError
                columns = list(map(batches.values, whole.slice(start, _BATCH_ROWS).columns))
                for at, convert in enumerate(converters):
                    if convert:
                        columns[at] = [None if value is None else convert(value) for value in columns[at]]
                yield columns

    def _converter(self, kind: Any) -> Callable[[Any], Any] | None:
        """Converts to what a Python function would have computed. Arrow gives Decimal for sum(n) and for n * 1.5."""
        if kind.id in ("list", "array") and (of_item := self._converter(kind.children[0][1])):
            return lambda items: [_converted(of_item, item) for item in items]
        if kind.id in ("struct", "tuple") and any(of_fields := [self._converter(inner) for _, inner in kind.children]):
            return lambda fields: dict(zip(fields, map(_converted, of_fields, fields.values()), strict=True))
        if kind.id in ("hugeint", "uhugeint"):
            return int
        if kind.id in ("bignum", "varint"):
            return _big_integer
        if kind.id == "decimal" and not self.has_decimals:
            return float
        return _duration if kind.id == "interval" else None


def _converted(convert: Callable[[Any], Any] | None, value: Any) -> Any:
    return value if convert is None or value is None else convert(value)


def _check_names(table: str, columns: Sequence[Any], tree: dict[str, Any]) -> None:
    named = {name for node in expressions.nodes(tree) for name in node.get("column_names", ())}
    first: dict[str, str] = {}
    for name in columns:
        if not isinstance(name, str):
            raise InputError(
                f'table "{table}": SQL needs text as the name of a column, not {name!r}; rename it in a map'
            )
        if first.setdefault(name.lower(), name) != name and name in named:
            problem = f'SQL ignores case, so it would take the column "{first[name.lower()]}" for "{name}"'
            raise InputError(f'table "{table}": {problem}; rename one of them in a map')


@contextmanager
def _trying(column: str) -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise
    except _MISFITS as error:
        raise _Misfit(column) from error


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


@dataclass(frozen=True)
class Form:
    #: Gets each value but None. Raises ValueError, TypeError or OverflowError for a value that the form cannot hold.
    convert: Callable[[Any], Any] | None
    #: Whether SQL gives back the very value.
    is_exact: bool
    #: What SQL must cast the converted values to.
    sql_type: str | None = None


def forms_for(types: Collection[type], carried: Form | None) -> list[Form]:
    """`carried` is the form of a column that the query never looks at."""
    kinds = set(types) - {type(None)}
    exact = [Form(None, is_exact=True)] if len(kinds) <= 1 and kinds <= set(_EXACT_TYPES) else []
    if carried:
        return [*exact, carried]
    if kinds == {int}:
        exact += [Form(_hugeint_text, True, "hugeint"), Form(str, True, "varint")]
    are_numbers = all(issubclass(kind, numbers.Real | decimal.Decimal) for kind in kinds)
    as_float = [Form(float, is_exact=False)] if are_numbers else []
    return [*exact, Form(nearest, is_exact=False), *as_float, Form(_text, is_exact=False)]


def nearest(value: Any) -> Any:
    """What SQL has for such a value: text for a file, a list for an array, a tuple or a set."""
    if isinstance(value, PurePath):
        return str(value)
    if batches.is_array(value) and value.dtype.kind in "biufU" and value.dtype.char != "g":
        return value.tolist()
    if isinstance(value, list | tuple) or (batches.is_array(value) and value.ndim):
        return list(map(nearest, value))
    if isinstance(value, set | frozenset):
        return sorted(map(nearest, value), key=repr)
    if isinstance(value, dict):
        return {name: nearest(item) for name, item in value.items()}
    if hasattr(value, "dtype") and hasattr(value, "item"):
        return nanoseconds.from_numpy(value) if value.dtype.kind in "mM" else value.item()
    return value


def _hugeint_text(value: int) -> str:
    if abs(value) >= _HUGEINT_LIMIT:
        raise OverflowError
    return str(value)


def _text(value: Any) -> str:
    """Equal for equal values, which is all that SQL can ask of an object."""
    if isinstance(value, str | PurePath | numbers.Number | datetime.date):
        return str(value).encode(errors="backslashreplace").decode()
    return f"{type(value).__name__} {digests.of_bytes(dumps(value)).hex()[:32]}"


class Originals:
    """Finds the values of one column, and the items in them, by what SQL gives for them."""

    def __init__(self, name: str, file: SpillFile, pairs: Callable[[], Iterable[tuple[Any, Any]]]) -> None:
        """`pairs` gives each row's value, and what SQL gives for it."""
        self.name = name
        self.file = file
        self.offsets: dict[bytes, int] = {}
        #: SQL may give one thing for two values, such as 1 and 1.0. Then only the row's number tells them apart.
        self.by_row: dict[tuple[int, bytes], int] = {}
        #: The keys of such values that are not even equal.
        self.ambiguous: set[bytes] = set()
        #: The keys that also stand for a value that SQL has not changed.
        self.unchanged: set[bytes] = set()
        unchanged = sum(not self._add(number, *pair) for number, pair in enumerate(pairs()) if pair[0] is not None)
        if self.offsets and unchanged:
            for number, (original, seen) in enumerate(pairs()):
                self._add_unchanged(number, original, seen)

    def _add(self, number: int, original: Any, seen: Any) -> bool:
        """Returns whether SQL has changed it."""
        if (packed := dumps(original)) == dumps(seen):
            return False
        if (key := _key(seen)) not in self.offsets:
            self.offsets[key] = self.file.append(packed)
        elif dumps(first := loads(self.file.read(self.offsets[key])[0])) != packed:
            self.by_row[number, key] = self.file.append(packed)
            if not _are_equal(first, original):
                self.ambiguous.add(key)
        for item, its_form in _items(original, seen):
            self._add(number, item, its_form)
        return True

    def _add_unchanged(self, number: int, original: Any, seen: Any) -> None:
        if (key := _key(seen)) in self.offsets and dumps(original) == dumps(seen):
            self.by_row[number, key] = _UNCHANGED
            self.unchanged.add(key)


def restore(value: Any, columns: Sequence[tuple[Originals, int | None]]) -> Any:
    """The original of a value of these columns, each with the number of its row if that is known."""
    if value is None:
        return None
    key = _key(value)
    for originals, number in columns:
        if key not in originals.offsets:
            continue
        if number is not None:
            offset = originals.by_row.get((number, key), originals.offsets[key])
        elif key in originals.unchanged:
            offset = _UNCHANGED
        elif key in originals.ambiguous:
            raise InputError(
                f'column "{originals.name}" has different values that are all {value!r:.80} to SQL; '
                "give them a type that SQL has, in a map before the query"
            )
        else:
            offset = originals.offsets[key]
        return value if offset == _UNCHANGED else loads(originals.file.read(offset)[0])
    if isinstance(value, dict):
        return {name: restore(item, columns) for name, item in value.items()}
    return [restore(item, columns) for item in value] if isinstance(value, list) else value


def _items(original: Any, seen: Any) -> Iterable[tuple[Any, Any]]:
    """The items that a query may take out of a list or a dict. A number is the same number to SQL."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(original, list | tuple) and isinstance(seen, list):
        pairs = zip(original, seen, strict=False)
    elif isinstance(original, dict) and isinstance(seen, dict):
        pairs = ((item, seen.get(name)) for name, item in original.items())
    return (pair for pair in pairs if type(pair[0]) not in (int, float, str))


def _are_equal(first: Any, second: Any) -> bool:
    first, second = nearest(first), nearest(second)
    return _key(first) == _key(second) or (first == second) is True


def _key(value: Any) -> bytes:
    try:
        data = marshal.dumps(value, 2)  # Later versions, like pickle, depend on which objects are shared.
    except ValueError:
        data = ascii(value).encode()
    return hashlib.blake2b(data, digest_size=16).digest()
