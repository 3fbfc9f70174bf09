"""The handler that turns one filter's events into reports for the recorder.

Reports are plain JSON data and are numbered, so that those of a run that ends early can be left in a file too,
and none counts twice.
"""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pickle import loads
from typing import Any

from hws.support import secrets
from hws.support.json_files import write_json
from hws.workflow.model.activation import DONE, FAILED, Activation
from hws.workflow.model.events import StoredTuple
from hws.workflow.model.history import ActivityTally
from hws.workflow.model.tuples import Place, Row, place_text
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.provenance import summary
from hws.workflow.provenance.database import UNSENT
from hws.workflow.provenance.values import TupleEncoder, file_row, printable

_MOST_ROWS = 2000
_KEPT_REPORTS = 4


class Reporter:
    def __init__(self, run: WorkflowRun, rank: int, send: Callable[[dict[str, Any]], None]) -> None:
        self.run = run
        self.run_dir = run.launch.run_dir
        self.rank = rank
        self.send = send
        self.id = int.from_bytes(os.urandom(6), "big")
        self.encoder = TupleEncoder()
        #: Each activity's figures since the start. Every report has them whole.
        self.tallies: defaultdict[str, ActivityTally] = defaultdict(ActivityTally)
        self.failures: list[dict[str, Any]] = []
        #: The tallies as the last report had them.
        self.reported: dict[str, ActivityTally] = {}
        self.has_saved_unsent = False
        self.count = 0
        self.recent: deque[dict[str, Any]] = deque(maxlen=_KEPT_REPORTS)
        self._begin_report()

    def on_finish(self, activation: Activation) -> None:
        row = (  # Without the activation's properties, whose calls would show in the time of a quick function.
            activation.context.activity.name,
            place_text(activation.place),
            activation.attempt,
            self.id,
            activation.started,
            activation.seconds,
            activation.state._value_,
            activation.error and printable(activation.error),
            activation.known_folder and printable(activation.known_folder),
        )
        self.activations.append(row)
        if len(self.activations) >= _MOST_ROWS:
            self.flush()

    on_error = on_finish

    def on_decision(self, activation: Activation, decision: str, detail: str) -> None:
        detail = secrets.hide_in_code(detail)
        row = time.time(), activation.activity, place_text(activation.place), decision, printable(detail)
        self.tables["decisions"].append(row)

    def on_store(self, stored: StoredTuple) -> None:
        relation, place, encoder = stored.relation, place_text(stored.place), self.encoder
        value = encoder.as_json(loads(stored.packed), len(stored.packed))
        parent, its_place = stored.parents[0] if stored.parents else (None, None)
        self.tuples.append((relation, place, value, parent, its_place and place_text(its_place)))
        for parent, its_place in stored.parents[1:]:
            self.tables["more_parents"].append((relation, place, parent, its_place and place_text(its_place)))
        if encoder.paths:
            self.tables["files"] += [file_row(path, "value", relation, place) for path in encoder.take_paths()]
        if len(self.tuples) >= _MOST_ROWS:
            self.flush()

    def count_failure(self, activity: str, place: Place, row: Row | None, size: int, error: str) -> None:
        """Of a tuple whose last attempt has failed, or of a query, which has no tuple."""
        self.tallies[activity].failed += 1
        if len(self.failures) < summary.MOST_FAILURES:
            described = None if row is None else json.loads(TupleEncoder().as_json(row, size))
            message = secrets.hide(error)
            self.failures.append({"activity": activity, "place": list(place), "tuple": described, "message": message})

    def count_query(self, name: str, attempt: int, started: float, error: str | None) -> None:
        tally, seconds = self.tallies[name], time.time() - started
        tally.add(ActivityTally(activations=1, seconds=seconds, longest=seconds))
        status = (DONE if error is None else FAILED).value
        self.activations.append(
            (name, None, attempt, self.id, started, seconds, status, error and printable(error), None)
        )

    def flush(self) -> None:
        has_counted = any(tally != self.reported.get(name, ActivityTally()) for name, tally in self.tallies.items())
        if has_counted or self.activations or self.tuples:
            self.send(self._end_report())

    def save_unsent(self, fatal: str | None = None) -> None:
        """The run is ending early, so reports on their way may never arrive. `fatal` says why, if it is known."""
        folder = self.run_dir
        if folder and not self.has_saved_unsent:
            self.has_saved_unsent = True
            report = self._end_report(fatal and secrets.hide(fatal))
            with suppress(OSError):
                (folder / UNSENT).mkdir(exist_ok=True)
                write_json(folder / UNSENT / f"{self.id}.json", list(self.recent))
                # The recorder's rank may be deep in a call until it is killed.
                if fatal and not (folder / summary.FILE).exists():
                    summary.write(self.run, [report], "failed")

    def _begin_report(self) -> None:
        self.activations: list[tuple[Any, ...]] = []
        self.tuples: list[tuple[Any, ...]] = []
        self.tables = defaultdict(list, activations=self.activations, tuples=self.tuples)

    def _end_report(self, fatal: str | None = None) -> dict[str, Any]:
        self.count += 1
        self.reported = {name: replace(tally) for name, tally in self.tallies.items()}
        report = {
            "reporter": self.id,
            "number": self.count,
            "fatal": fatal,
            "tallies": {name: tally.figures() for name, tally in self.tallies.items()},
            "failures": self.failures,
            "tables": {**self.tables, "reporters": [(self.id, os.uname().nodename, self.rank, self.count)]},
        }
        self.recent.append(report)
        self._begin_report()
        return report
