"""The base of the filters that have events to tell of."""

from __future__ import annotations

from collections.abc import Hashable
from pickle import dumps

from hws.filter import Filter
from hws.workflow import events
from hws.workflow.programs.function import Function
from hws.workflow.provenance.redaction import FolderCleaner
from hws.workflow.provenance.reporter import Reporter
from hws.workflow.run import Run

_REPORT_SECONDS = 0.1


class Reporting(Filter):
    run: Run

    def start(self) -> None:
        self.reporter = Reporter(self.run, self.instance, lambda report: self.send(dumps(report), "report"))
        # Provenance comes last, to see what the user's handlers have decided.
        own = events.subscriptions(self.reporter) if self.run.has_provenance else []
        programs = (activity.program for activity in self.run.definition.activities.values())
        if any(program and not isinstance(program, Function) for program in programs):
            own += events.subscriptions(FolderCleaner())
        self.bus = events.Bus([*self.run.subscribed, *own])
        self.on_store = self.bus.handlers["on_store"]
        self.set_timer(_REPORT_SECONDS, repeat=True)

    def on_timer(self, tag: Hashable) -> None:
        self.reporter.flush()

    def finish(self) -> None:
        self.reporter.flush()

    def on_abort(self) -> None:
        self.reporter.leave()

    def announce(self, stored: events.Stored) -> None:
        for handler in self.on_store:
            handler(stored)
