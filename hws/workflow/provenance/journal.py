"""The one writer of a run's record: the provenance file, the summary, and the costs that later runs plan by.

A run is recorded as done only once all of its outputs have their final names.
"""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from hws.io.files import sources, urls
from hws.support import secrets
from hws.workflow.model import events, history
from hws.workflow.model.definition import Save
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.provenance import database, redaction, summary
from hws.workflow.provenance.database import Tables
from hws.workflow.provenance.redaction import clean_arguments, clean_source
from hws.workflow.provenance.values import TupleEncoder, file_row, printable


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


def first_rows(run: WorkflowRun, plan: dict[str, Any]) -> Tables:
    definition, file = run.definition, os.path.abspath(run.launch.file)
    fragment_of = {name: fragment.output for fragment in run.plan.fragments for name in fragment.written}
    params = run.params.data
    # A workflow that was built in a notebook has no file.
    text = Path(file).read_text(encoding="utf-8", errors="replace") if os.path.isfile(file) else ""
    source = clean_source(text, params)
    environment = _environment(clean_arguments(sys.argv[1:], params))
    facts = TupleEncoder().as_json(secrets.shown(params, as_params=True), 0), json.dumps(plan), json.dumps(environment)
    used = [*_programs(run), *_inputs(run)]
    relations: list[tuple[Any, ...]] = [(one.name, one.description, None) for one in definition.sources.values()]
    relations += [(fragment.output, None, fragment.output) for fragment in run.plan.fragments]
    relations += [(one.failures, None, fragment_of[one.name]) for one in definition.activities.values() if one.failures]
    return {
        "run": [(definition.name, printable(file), source, "running", time.time(), None, run.launch.ranks, *facts)],
        "activities": [
            (name, activity.operator, definition.program_text(name), json.dumps(activity.inputs), fragment_of[name])
            for name, activity in definition.activities.items()
        ],
        "relations": relations,
        "files": [file_row(file, "workflow", None), *used],
        "redacted": redaction.redacted_rows(used, params),
    }


def _programs(run: WorkflowRun) -> list[tuple[Any, ...]]:
    programs = run.definition.programs
    return [file_row(path, "program", name) for name, program in programs.items() for path in program.scripts(run.here)]


def _inputs(run: WorkflowRun) -> list[tuple[Any, ...]]:
    return [
        file_row(os.path.abspath(found.path) if found.local_path else secrets.public_url(found.path), "input", name)
        for name, source in run.definition.sources.items()
        if source.reader
        for found in sources.find(source.reader["path"], source.reader.get("storage"))
    ]


def _environment(arguments: list[str]) -> dict[str, Any]:
    """Without the environment's variables, which may hold secrets."""
    loaded = {name: module for name, module in list(sys.modules.items()) if name.isidentifier() and name[0] != "_"}
    versions = {name: getattr(module, "__dict__", {}).get("__version__") for name, module in sorted(loaded.items())}
    return {
        "python": sys.version.split()[0],
        "executable": sys.executable,
        "system": " ".join(os.uname()[index] for index in (0, 2, 4)),
        "directory": os.getcwd(),
        "arguments": arguments,
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "packages": {
            name: version
            for name, version in versions.items()
            if isinstance(version, str) and name not in sys.stdlib_module_names
        },
    }
