"""How what filters do reaches the journal: their base class, the recorder, and the writer that sees the job's end.

Reports are plain JSON data and are numbered, so that those of a run that ends early can be left in a file too,
and none counts twice.
"""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import asdict
from pickle import dumps, loads
from typing import Any

from hws.errors import Unstoppable
from hws.filter import Filter
from hws.messages import secrets
from hws.parts import Sender
from hws.support.staging import write_json
from hws.workflow.history import ActivityTally
from hws.workflow.model import EVENTS, Activation, Handlers, Parents, Place, Row, StoredTuple, WorkflowRun, place_text
from hws.workflow.programs.function import PythonFunction
from hws.workflow.provenance import database, journal, redaction
from hws.workflow.provenance.journal import Journal, TupleEncoder, printable

_REPORT_SECONDS = 0.1
_MOST_ROWS = 2000
_KEPT_REPORTS = 4


class ReportingFilter(Filter):
    run: WorkflowRun

    def start(self) -> None:
        definition = self.run.definition
        self.handlers: Handlers = {event: list(definition.handlers.get(event, ())) for event in EVENTS}
        for event in ("on_finish", "on_error"):  # Ours come last, to see what the user's handlers have decided.
            if self.run.has_provenance:
                self.handlers[event].append(self._record_activation)
            if not all(isinstance(program, PythonFunction) for program in definition.programs.values()):
                self.handlers[event].append(redaction.clean_folder)
        if self.run.has_provenance:
            self.handlers["on_store"].append(self._record_tuple)
            self.handlers["on_decision"].append(self._record_decision)
        self.on_store = self.handlers["on_store"]
        self.is_used = "out" in self.outputs
        self.reporter = int.from_bytes(os.urandom(6), "big")
        self.encoder = TupleEncoder()
        #: The rows for the next report. Tallies and failures are since the start, and every report has them whole.
        self.tables: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self.tallies: defaultdict[str, ActivityTally] = defaultdict(ActivityTally)
        self.failures: list[dict[str, Any]] = []
        self.recent: deque[dict[str, Any]] = deque(maxlen=_KEPT_REPORTS)
        self.has_saved_unsent = False
        self.set_timer(_REPORT_SECONDS, repeat=True)

    def on_timer(self, tag: Hashable) -> None:
        self._report()

    def finish(self) -> None:
        self._report()

    def on_abort(self) -> None:
        self._save_unsent(None)

    def store(self, relation: str, place: Place, packed: bytes, parents: Parents = ()) -> None:
        stored = StoredTuple(relation, place, packed, parents)
        for handler in self.on_store:
            handler(stored)

    def count_failure(self, activity: str, place: Place, row: Row | None, size: int, error: str) -> None:
        """Of a tuple whose last attempt has failed, or of a query, which has no tuple."""
        self.tallies[activity].failed += 1
        if len(self.failures) < journal.MOST_FAILURES:
            described = None if row is None else json.loads(TupleEncoder().as_json(row, size))
            message = secrets.hide(error)
            self.failures.append({"activity": activity, "place": list(place), "tuple": described, "message": message})

    def fatal(self, message: str, record: Any = None) -> Unstoppable:
        """The error that ends the run. It is recorded before the other ranks hear of it."""
        self._save_unsent(secrets.hide(message))
        error = Unstoppable(message)
        error.record = record
        return error

    def _record_activation(self, it: Activation) -> None:
        texts = it.error and printable(it.error), it.known_folder and printable(it.known_folder)
        row = it.activity, place_text(it.place), it.attempt, self.reporter, it.started, it.seconds, it.status, *texts
        (rows := self.tables["activations"]).append(row)
        if len(rows) >= _MOST_ROWS:
            self._report()

    def _record_decision(self, it: Activation, decision: str, detail: str) -> None:
        detail = printable(secrets.hide_in_code(detail))
        self.tables["decisions"].append((time.time(), it.activity, place_text(it.place), decision, detail))

    def _record_tuple(self, stored: StoredTuple) -> None:
        relation, place, encoder = stored.relation, place_text(stored.place), self.encoder
        value = encoder.as_json(loads(stored.packed), len(stored.packed))
        parent, its_place = stored.parents[0] if stored.parents else (None, None)
        (rows := self.tables["tuples"]).append((relation, place, value, parent, its_place and place_text(its_place)))
        for parent, its_place in stored.parents[1:]:
            self.tables["more_parents"].append((relation, place, parent, its_place and place_text(its_place)))
        if encoder.paths:
            self.tables["files"] += [journal.file_row(path, "value", relation, place) for path in encoder.paths]
            encoder.paths.clear()
        if len(rows) >= _MOST_ROWS:
            self._report()

    def _report(self) -> None:
        if self.tables or self._figures() != (self.recent[-1]["tallies"] if self.recent else {}):
            self.send(dumps(self._end_report(None)), "report")

    def _save_unsent(self, fatal: str | None) -> None:
        """The run is ending early, so reports on their way may never arrive."""
        if (folder := self.run.launch.run_dir) and not self.has_saved_unsent:
            self.has_saved_unsent, report = True, self._end_report(fatal)
            with suppress(OSError):
                (folder / database.UNSENT).mkdir(exist_ok=True)
                write_json(folder / database.UNSENT / f"{self.reporter}.json", list(self.recent))
                # The recorder's rank may be deep in a call until it is killed.
                if fatal and not (folder / database.SUMMARY).exists():
                    journal.write_summary(self.run, [report], "failed")

    def _figures(self) -> dict[str, Any]:
        return {name: asdict(tally) for name, tally in self.tallies.items() if tally != ActivityTally()}

    def _end_report(self, fatal: str | None) -> dict[str, Any]:
        number = self.recent[-1]["number"] + 1 if self.recent else 1
        tables = {**self.tables, "reporters": [(self.reporter, os.uname().nodename, self.instance, number)]}
        self.tables.clear()
        report = {"reporter": self.reporter, "number": number, "fatal": fatal, "tables": tables}
        self.recent.append(report | {"tallies": self._figures(), "failures": self.failures})
        return self.recent[-1]


class Recorder(Filter):
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def start(self) -> None:
        self.journal.open()

    def process(self, port: str, record: bytes) -> None:
        self.journal.take(loads(record))


class Closer(Sender):
    """Gets no records. Only a writer is told how the whole job has ended."""

    gather = True

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def commit(self) -> None:
        self.journal.committed()

    def discard(self) -> None:
        self.journal.abort()
