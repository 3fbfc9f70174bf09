"""Runs a Query once all of its relations have come."""

from __future__ import annotations

import tempfile
import time
from contextlib import closing
from pickle import dumps
from typing import TYPE_CHECKING

from hws import janitor
from hws.errors import InputError
from hws.workflow.events import Parents, Stored
from hws.workflow.filters.reporting import Reporting
from hws.workflow.filters.shape import Shape
from hws.workflow.model import Activity
from hws.workflow.run import Run
from hws.workflow.spool import Record, Spool

if TYPE_CHECKING:
    from hws.workflow.filters.database import Database


class Query(Reporting):
    """Its ports are the numbers of its inputs."""

    def __init__(self, run: Run, activity: Activity) -> None:
        self.run = run
        self.activity = activity
        self.spools = {relation: run.spool(relation) for relation in activity.inputs}

    def start(self) -> None:
        super().start()
        self.cancel_timer()  # It would keep a query of no relations waiting for ever.

    def process_records(self, port: str, records: list[Record]) -> None:
        self.spools[self.activity.inputs[int(port)]].add(records)
        self.reporter.tallies[self.activity.name].tuples_in += len(records)

    def finish(self) -> None:
        from hws.workflow.filters.database import ERRORS, Database

        name, started = self.activity.name, time.time()
        results = self.run.spool(name)
        try:
            with tempfile.TemporaryDirectory(prefix="hws-") as folder, closing(Database(folder)) as database:
                janitor.remove_at_exit(folder)
                self._answer(database, results)
        except ERRORS as error:
            self.reporter.count_query(name, started, str(error))
            self.reporter.leave(fatal=(message := f'activity "{name}" failed: {error}'))
            raise InputError(message) from None
        self.reporter.count_query(name, started)
        # Only now, so that the time of its consumers is not taken for its own, and the database is gone.
        for record in results if "out" in self.outputs else ():
            self.send(record)
        results.clear()
        super().finish()

    def _answer(self, database: Database, results: Spool) -> None:
        activity, tally = self.activity, self.reporter.tallies[self.activity.name]
        shapes = {relation: Shape(spool, self.run.known_columns(relation)) for relation, spool in self.spools.items()}
        tables = {table: shapes[relation] for table, relation in activity.tables.items()}
        self.run.columns[activity.name], traced, rows = database.answer(activity.sql, tables)
        origins = [activity.tables[table] for table in traced if self.on_store]
        places = {relation: [place for place, _ in self.spools[relation]] for relation in origins}
        for spool in self.spools.values():
            spool.clear()
        whole: Parents = [(relation, None) for relation in activity.inputs]
        for number, (row, numbers) in enumerate(rows):
            packed = dumps(row)
            tally.tuples_out += 1
            tally.bytes_out += len(packed)
            results.add([((number,), packed)])
            if self.on_store:
                pairs = zip(origins, numbers, strict=True)
                parents = [(relation, places[relation][at]) for relation, at in pairs if at is not None]
                self.announce(Stored(activity.name, (number,), packed, parents if traced else whole))
