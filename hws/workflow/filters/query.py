"""Runs a Query once all of its relations have come. Nothing leaves it until an attempt has succeeded."""

from __future__ import annotations

import itertools
import time
from contextlib import closing
from pickle import dumps
from typing import TYPE_CHECKING

from hws.errors import InputError
from hws.support import staging
from hws.support.errors import is_out_of_memory
from hws.workflow.filters.reporting import ReportingFilter
from hws.workflow.model.activity import Activity
from hws.workflow.model.events import Parents, StoredTuple
from hws.workflow.model.spool import Record, Spool, TableShape
from hws.workflow.planning.run import WorkflowRun

if TYPE_CHECKING:
    from hws.workflow.sql.database import QueryDatabase


class Query(ReportingFilter):
    """Its ports are the numbers of its inputs."""

    def __init__(self, run: WorkflowRun, activity: Activity) -> None:
        self.run = run
        self.activity = activity
        self.spools = {relation: run.spool(relation) for relation in activity.inputs}

    def start(self) -> None:
        super().start()
        self.cancel_timer()  # The timer for reports would keep a query of no relations waiting for ever.

    def process_records(self, port: str, records: list[Record]) -> None:
        self.spools[self.activity.inputs[int(port)]].add(records)
        self.reporter.tallies[self.activity.name].tuples_in += len(records)

    def finish(self) -> None:
        name, results = self.activity.name, self.run.spool(self.activity.name)
        for attempt in itertools.count(1):
            started = time.time()
            error = self._attempt(results)
            self.reporter.count_query(name, attempt, started, error)
            if error is None:
                break
            results.clear()
            if attempt > self.activity.retries:
                self.reporter.count_failure(name, (), None, 0, error)
                attempts = f" in {attempt} attempts" if attempt > 1 else ""
                message = f'activity "{name}" failed{attempts}: {error}'
                self.reporter.save_unsent(fatal=message)
                raise InputError(message)
        for spool in self.spools.values():
            spool.clear()
        self._pass_on(results)
        results.clear()
        super().finish()

    def _attempt(self, results: Spool) -> str | None:
        """Returns what went wrong, if anything."""
        from hws.workflow.sql.database import ERRORS, QueryDatabase  # DuckDB is slow to load.

        try:
            with (
                staging.temporary_folder() as folder,
                closing(QueryDatabase(folder)) as database,
                database.limited_to(self.activity.timeout),
            ):
                self._answer(database, results)
        except ERRORS as error:
            return _describe(error)
        return None

    def _answer(self, database: QueryDatabase, results: Spool) -> None:
        """Each result's key is its number and its parents."""
        activity = self.activity
        shapes = {
            relation: TableShape(spool, self.run.known_columns(relation)) for relation, spool in self.spools.items()
        }
        tables = {table: shapes[relation] for table, relation in activity.tables.items()}
        columns, traced, rows = database.answer(activity.sql, tables)
        self.run.note_columns(activity.name, columns)
        origins = [activity.tables[table] for table in traced if self.on_store]
        places = {relation: [place for place, _ in self.spools[relation]] for relation in origins}
        parents: Parents = [(relation, None) for relation in activity.inputs]
        for number, (row, numbers) in enumerate(rows):
            if origins:
                pairs = zip(origins, numbers, strict=True)
                parents = [(relation, places[relation][at]) for relation, at in pairs if at is not None]
            results.add([((number, parents), dumps(row))])

    def _pass_on(self, results: Spool) -> None:
        tally = self.reporter.tallies[self.activity.name]
        for (number, parents), packed in results:
            tally.tuples_out += 1
            tally.bytes_out += len(packed)
            if self.on_store:
                self.announce(StoredTuple(self.activity.name, (number,), packed, parents))
            if "out" in self.outputs:
                self.send(((number,), packed))


def _describe(error: Exception) -> str:
    """DuckDB's own advice is to change settings, which a workflow cannot."""
    if not is_out_of_memory(error):
        return str(error)
    first_line = str(error).partition("\n")[0]
    remedy = "filter or reduce the relations first, or use a topology's table filters, which spill on every rank"
    return f"it ran out of memory ({first_line}); {remedy}"
