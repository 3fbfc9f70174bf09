"""How reports reach the journal: the base of the filters that emit events, the recorder, and the end of the job."""

from __future__ import annotations

from collections.abc import Hashable
from pickle import dumps, loads

from hws.filter import Filter
from hws.parts import Sender
from hws.workflow.model import events
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.programs.function import PythonFunction
from hws.workflow.provenance.journal import Journal
from hws.workflow.provenance.redaction import FolderCleaner
from hws.workflow.provenance.reporter import Reporter

_REPORT_SECONDS = 0.1


class ReportingFilter(Filter):
    run: WorkflowRun

    def start(self) -> None:
        self.reporter = Reporter(self.run, self.instance, lambda report: self.send(dumps(report), "report"))
        # Provenance comes last, to see what the user's handlers have decided.
        own = events.subscriptions(self.reporter) if self.run.has_provenance else []
        if not all(isinstance(program, PythonFunction) for program in self.run.definition.programs.values()):
            own += events.subscriptions(FolderCleaner())
        self.bus = events.EventBus([*self.run.subscribed, *own])
        self.on_store = self.bus.handlers["on_store"]
        self.set_timer(_REPORT_SECONDS, repeat=True)

    def on_timer(self, tag: Hashable) -> None:
        self.reporter.flush()

    def finish(self) -> None:
        self.reporter.flush()

    def on_abort(self) -> None:
        self.reporter.save_unsent()

    def announce(self, stored: events.StoredTuple) -> None:
        for handler in self.on_store:
            handler(stored)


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
