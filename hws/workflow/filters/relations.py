"""The filters that take a relation as a whole: to number a source's rows, to group, query or save it.

A record is a place and a pickled tuple.
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Hashable, Iterator
from contextlib import closing
from pathlib import Path, PurePath
from pickle import PicklingError, dumps, loads
from typing import Any

from hws import batches
from hws.errors import InputError, Unstoppable, is_out_of_memory, suggest
from hws.filter import Filter
from hws.io.files import compression
from hws.io.formats import format_of, format_to_write
from hws.io.writing.hints import Hints, names_in
from hws.io.writing.sender import sender_for
from hws.keys import comparable, hash_key
from hws.objects import signatures
from hws.parts import Route, Sender
from hws.support import returns, staging
from hws.topology.flows.parts import Share
from hws.topology.registry import find_class
from hws.workflow.filters.reporting import ReportingFilter
from hws.workflow.history import ActivityTally
from hws.workflow.model import DONE, FAILED, Activity, Parents, Row, Save, SourceRelation, WorkflowRun
from hws.workflow.provenance.journal import Journal, printable
from hws.workflow.spool import Record, Spool, TableShape, spool_for

_ROWS_AT_ONCE = 100


class Numberer(ReportingFilter):
    """Gives the rows of a source their places, and the form in which tuples travel."""

    def __init__(self, run: WorkflowRun, source: SourceRelation) -> None:
        self.run = run
        self.source = source
        self.count = 0
        run.columns.setdefault(source.name, source.columns)

    def output_schema(self, schemas: Any) -> None:
        """Having this gives it `input_schemas`, which has the columns of a file without rows."""

    def start(self) -> None:
        super().start()
        for schema in self.input_schemas.values():
            self.run.columns[self.source.name] = names_in(schema)

    def generate(self) -> Iterator[batches.Records]:
        numbered = map(self._number, self.source.rows())
        while records := list(itertools.islice(numbered, _ROWS_AT_ONCE)):
            if self.is_used:
                yield batches.Records(records)

    def process(self, port: str, record: Any) -> None:
        numbered = self._number(_as_row(record))
        if self.is_used:
            self.send(numbered)

    def _number(self, row: Row) -> Record:
        name, place = self.source.name, (self.count,)
        if not (self.count or self.source.columns):
            self.run.columns[name] = list(row)
        try:
            packed = dumps(self._with_paths(row) if self.source.files else row)
        except (InputError, PicklingError, TypeError, AttributeError) as error:
            raise InputError(f'relation "{name}" ({self.source.description}), row {self.count + 1}: {error}') from None
        self.count += 1
        if self.on_store:
            self.store(name, place, packed)
        return place, packed

    def _with_paths(self, row: Row) -> Row:
        paths = {}
        for column in self.source.files:
            if column not in row:
                raise InputError(f'files= names "{column}", which is no column; {suggest(column, row)}')
            if row[column]:
                paths[column] = Path(os.path.abspath(row[column]))
                if not paths[column].exists():
                    raise InputError(f"there is no file {paths[column]}")
        return row | paths


def _as_row(record: Any) -> Row:
    if isinstance(record, dict):
        return record
    if names := getattr(getattr(record, "dtype", None), "names", None):
        return {name: _plain(record[name]) for name in names}
    return {"line" if isinstance(record, str) else "value": record}


def _plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that the other formats would give."""
    is_scalar = hasattr(value, "dtype") and not batches.is_array(value) and value.dtype.kind not in "mM"
    return value.item() if is_scalar else value


class Barrier(Filter):
    """Passes a relation on once all of it has come."""

    def __init__(self, run: WorkflowRun, relation: str) -> None:
        self.spool = spool_for(run, relation)

    def process_records(self, port: str, records: list[Record]) -> None:
        self.spool.add(records)

    def finish(self) -> None:
        for record in self.spool:
            self.send(record)
        self.spool.clear()


class ByGroup(Route):
    def __init__(self, activity: Activity) -> None:
        self.activity = activity

    def pick(self, record: Record) -> int:
        return hash_key(_key(self.activity, record[1])) % self.consumers if self.consumers > 1 else 0


class Grouper(Filter):
    """Sends each group as one record: its first place, its rows in order, and all their places."""

    def __init__(self, run: WorkflowRun, activity: Activity) -> None:
        self.activity = activity
        self.spool = spool_for(run, activity.inputs[0])
        self.numbers: dict[Hashable, int] = {}

    def process_records(self, port: str, records: list[Record]) -> None:
        numbers, activity = self.numbers, self.activity
        self.spool.add(
            [((numbers.setdefault(_key(activity, packed), len(numbers)), place), packed) for place, packed in records]
        )

    def finish(self) -> None:
        for _, group in itertools.groupby(self.spool, lambda record: record[0][0]):
            places, rows = zip(*((place, loads(packed)) for (_, place), packed in group), strict=True)
            self.send((places[0], dumps(list(rows)), places))
        self.spool.clear()


def _key(activity: Activity, packed: bytes) -> Hashable:
    row = loads(packed)
    try:
        return tuple([_label(row[name]) for name in activity.by])
    except KeyError as missing:
        problem = f'by= names "{missing.args[0]}", which the tuple {row!r:.200} lacks; {suggest(missing.args[0], row)}'
    except InputError as error:
        problem = f"it cannot group by {list(activity.by)}: {error}"
    raise Unstoppable(f'activity "{activity.name}": {problem}')


def _label(value: Any) -> Hashable:
    """Equal for values of one group, and of a type that the engine can route by."""
    if type(value) in (str, int):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(_label, value))
    if isinstance(value, PurePath):
        return str(value)
    hash_key(value)  # So that what several ranks would refuse is refused on one too.
    return comparable(value)


class Query(ReportingFilter):
    """Its ports are the numbers of its inputs. Nothing leaves it until an attempt has succeeded."""

    def __init__(self, run: WorkflowRun, activity: Activity) -> None:
        self.run = run
        self.activity = activity
        self.spools = {relation: spool_for(run, relation) for relation in activity.inputs}

    def start(self) -> None:
        super().start()
        self.tally = self.tallies[self.activity.name]
        self.cancel_timer()  # The timer for reports would keep a query of no relations waiting for ever.

    def process_records(self, port: str, records: list[Record]) -> None:
        self.spools[self.activity.inputs[int(port)]].add(records)
        self.tally.tuples_in += len(records)

    def finish(self) -> None:
        name, results = self.activity.name, spool_for(self.run, self.activity.name)
        for attempt in itertools.count(1):
            started, error = time.time(), self._attempt(results)
            seconds = time.time() - started
            self.tally.add(ActivityTally(activations=1, seconds=seconds, longest=seconds))
            status = (DONE, None) if error is None else (FAILED, printable(error))
            self.tables["activations"].append((name, None, attempt, self.reporter, started, seconds, *status, None))
            if error is None:
                break
            results.clear()
            if attempt > self.activity.retries:
                self.count_failure(name, (), None, 0, error)
                attempts = f" in {attempt} attempts" if attempt > 1 else ""
                raise self.fatal(f'activity "{name}" failed{attempts}: {error}')
        for spool in self.spools.values():
            spool.clear()
        for (place, parents), packed in results:
            self.tally.tuples_out += 1
            self.tally.bytes_out += len(packed)
            if self.on_store:
                self.store(name, place, packed, parents)
            if self.is_used:
                self.send((place, packed))
        results.clear()
        super().finish()

    def _attempt(self, results: Spool) -> str | None:
        """Returns what went wrong, if anything. Each result's key is its place and its parents."""
        from hws.workflow.sql.database import ERRORS, QueryDatabase  # DuckDB is slow to load.

        activity, run = self.activity, self.run
        shapes = {relation: TableShape(spool, run.known_columns(relation)) for relation, spool in self.spools.items()}
        tables = {table: shapes[relation] for table, relation in activity.tables.items()}
        try:
            with (
                staging.temporary_folder() as folder,
                closing(QueryDatabase(folder)) as database,
                database.limited_to(activity.timeout),
            ):
                run.columns[activity.name], traced, rows = database.answer(activity.sql, tables)
                origins = [activity.tables[table] for table in traced if self.on_store]
                places = {relation: [place for place, _ in self.spools[relation]] for relation in origins}
                parents: Parents = [(relation, None) for relation in activity.inputs]
                for number, (row, numbers) in enumerate(rows):
                    if origins:
                        pairs = zip(origins, numbers, strict=True)
                        parents = [(relation, places[relation][at]) for relation, at in pairs if at is not None]
                    results.add([(((number,), parents), dumps(row))])
        except ERRORS as error:
            if not is_out_of_memory(error):
                return str(error)
            # DuckDB's own advice is to change settings, which a workflow cannot.
            remedy = "filter or reduce the relations first, or use table filters, which spill on every rank"
            return f"it ran out of memory ({''.join(str(error).splitlines()[:1])}); {remedy}"
        return None


class Saver(Sender):
    """Gives the tuples, in the order of their places, to one of the engine's writers or else to the run's caller."""

    gather = True

    def __init__(self, run: WorkflowRun, journal: Journal, save: Save, path: str | None) -> None:
        self.run = run
        self.journal = journal
        self.save = save
        self.spool = spool_for(run, save.relation)
        self.writer = Sender()
        if path:
            self.options = {**save.options, "path": path}
            self.format = self.options.pop("use", None) or _format(path)
            self.writer_class = find_class("writer", self.format)
            self.accepted = signatures.signature(self.writer_class).parameters
            if option := next((name for name in self.options if name not in self.accepted), None):
                raise ValueError(f'{path}: its writer takes no "{option}"; {suggest(option, self.accepted)}')
            self.writer = sender_for(self.writer_class(**self.options))

    def files(self) -> Any:
        return self.writer.files()

    def send_records(self, records: list[Record]) -> None:
        self.spool.add(records)

    def finish(self) -> None:
        shape = TableShape(self.spool, self.run.known_columns(self.save.relation))
        if self.save.path:
            if shape.is_empty and shape.columns and "columns" in self.accepted:
                self.writer = sender_for(self.writer_class(**{"columns": shape.columns, **self.options}))
            self.writer.start()
            for rows in shape.chunks(as_table=self.format != "jsonl"):
                self.writer.send_records(rows)
            self.writer.finish()
        else:
            returns.hand_back(Share(0, list(shape.chunks(as_table=True)), Hints(columns=shape.columns)))
        self.spool.clear()

    def commit(self) -> None:
        self.writer.commit()
        self.journal.committed(self.save, self.writer.files)

    def discard(self) -> None:
        self.writer.discard()


def _format(path: str) -> str:
    extension = compression.extensions(path)[0]
    if format_of(path) == "lines" and extension not in ("", ".txt"):
        formats = '.csv, .tsv, .jsonl, .parquet, .h5, .npy or .txt, or name a format, as in use="csv"'
        raise ValueError(f"{path}: hws writes no {extension} files; save as {formats}")
    return format_to_write(path)
