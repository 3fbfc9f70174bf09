"""The one writer of a run's record: the provenance file, the summary, and the costs that later runs plan by.

A run is recorded as done only once all of its outputs have their final names.
"""

from __future__ import annotations

import os
import time
from typing import Any

from hws.io.files import sources, urls
from hws.support import secrets
from hws.workflow.model import events, history
from hws.workflow.model.definition import Save
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.provenance import database, redaction, summary
from hws.workflow.provenance.first_rows import first_rows
from hws.workflow.provenance.values import file_row


class Journal:
    """The recorder and the workflow's writers share it, which is why they are all on one rank."""

    def __init__(self, run: WorkflowRun, plan: dict[str, Any]) -> None:
        self.run = run
        self.plan = plan
        self.folder = run.launch.run_dir
        self.writer: database.RecordWriter | None = None
        self.latest: dict[int, dict[str, Any]] = {}
        self.uncommitted = len(run.definition.saves) + 1

    def open(self) -> None:
        if self.folder and self.run.has_provenance:
            self.writer = database.RecordWriter(self.folder)
            self.writer.insert(first_rows(self.run, self.plan))
        events.EventBus(self.run.subscribed).emit("on_plan", self.plan)

    def take(self, report: dict[str, Any]) -> None:
        if report["number"] > self.latest.get(report["reporter"], {"number": 0})["number"]:
            tables = report.pop("tables")
            self.latest[report["reporter"]] = report
            if self.writer:
                self.writer.insert(tables)

    def committed(self, save: Save | None = None) -> None:
        """The run is done once every writer has said so."""
        if save and save.path and self.writer:
            (path,) = sources.entries(save.path)
            path = secrets.public_url(path) if urls.is_url(path) else os.path.abspath(path)
            files = [file_row(path, "output", save.relation)]
            self.writer.insert({"files": files, "redacted": redaction.redacted_rows(files, self.run.params.data)})
        self.uncommitted -= 1
        if not self.uncommitted:
            self._close("done")

    def abort(self) -> None:
        if self.folder:
            database.take_unsent(self.folder, self.take)
        has_failed = any(report["fatal"] for report in self.latest.values())
        self._close("failed" if has_failed else "stopped")

    def _close(self, status: str) -> None:
        if self.writer:
            self.writer.close(status, time.time())
            self.writer = None
        if self.folder:
            summary.write(self.run, self.latest.values(), status)
        if self.run.plan.history and status == "done":
            history.update(self.run.plan.history, summary.total(self.run, self.latest.values()))
