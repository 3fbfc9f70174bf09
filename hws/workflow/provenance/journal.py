"""The one writer of a run's record: the provenance file, the summary, and the costs that later runs plan by.

A run is recorded as done only once all of its outputs have their final names.
"""

from __future__ import annotations

import json
import math
import os
import reprlib
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from hws.io.files import sources, urls
from hws.messages import secrets
from hws.support.staging import write_json
from hws.workflow import history
from hws.workflow.fingerprints import files
from hws.workflow.history import ActivityTally, History
from hws.workflow.model import Row, Save, WorkflowRun
from hws.workflow.provenance import database, redaction

MOST_FAILURES = 100
_SUMMARY_VERSION = 1
_IN_SUMMARY = ("activations", "reused", "failed", "seconds", "tuples_in", "tuples_out")
#: In a tuple of more than this, long values are cut short. The record is for reading, not for computing with.
_LARGE_BYTES = 16 << 10
_LONGEST_VALUE = 1000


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
            self.writer.insert(_first_rows(self.run, self.plan))
        for handler in self.run.definition.handlers.get("on_plan", ()):
            handler(self.plan)

    def take(self, report: dict[str, Any]) -> None:
        if report["number"] > self.latest.get(report["reporter"], {"number": 0})["number"]:
            tables = report.pop("tables")
            self.latest[report["reporter"]] = report
            if self.writer:
                self.writer.insert(tables)

    def committed(self, save: Save | None = None, list_files: Callable[[], Iterable[str]] = list) -> None:
        """The run is done once every writer has said so."""
        if save and save.path and self.writer:
            (path,) = sources.entries(save.path.replace("{instance}", "0"))
            path = secrets.public_url(path) if urls.is_url(path) else os.path.abspath(path)
            rows, params = [file_row(path, "output", save.relation)], self.run.definition.params.data
            if not (urls.is_url(path) or os.path.isfile(path)):  # It is partitioned, or rolls.
                parts = sorted(map(os.path.abspath, filter(os.path.isfile, list_files())))
                rows += [file_row(part, "part", save.relation, printable(path)) for part in parts]
            self.writer.insert({"files": rows, "redacted": redaction.redacted_rows(rows, params)})
        self.uncommitted -= 1
        if not self.uncommitted:
            self._close("done")

    def abort(self) -> None:
        if self.folder:
            for path in database.unsent(self.folder):
                for report in json.loads(path.read_bytes()):
                    self.take(report)
                path.unlink()
        has_failed = any(report["fatal"] for report in self.latest.values())
        self._close("failed" if has_failed else "stopped")

    def _close(self, status: str) -> None:
        if self.writer:
            self.writer.close(status, time.time())
            self.writer = None
        if self.folder:
            write_summary(self.run, self.latest.values(), status)
        if self.run.plan.history and status == "done":
            history.update(self.run.plan.history, _total(self.run, self.latest.values()))


def _first_rows(run: WorkflowRun, plan: dict[str, Any]) -> database.Tables:
    definition, file = run.definition, os.path.abspath(run.launch.file)
    fragment_of = {name: fragment.output for fragment in run.plan.fragments for name in fragment.written}
    params = run.definition.params.data
    # A workflow that was built in a notebook has no file.
    text = Path(file).read_text(encoding="utf-8", errors="replace") if os.path.isfile(file) else ""
    text = redaction.clean_source(text, params)
    environment = _environment(redaction.clean_arguments(sys.argv[1:], params))
    facts = TupleEncoder().as_json(secrets.shown(params, as_params=True), 0), json.dumps(plan), json.dumps(environment)
    programs = definition.programs.items()
    used = [file_row(path, "program", name) for name, it in programs for path in it.scripts(definition.here)]
    used += [
        file_row(os.path.abspath(found.path) if found.local_path else secrets.public_url(found.path), "input", name)
        for name, source in definition.sources.items()
        if source.reader
        for found in sources.find(source.reader["path"], source.reader.get("storage"))
    ]
    relations: list[tuple[Any, ...]] = [(one.name, one.description, None) for one in definition.sources.values()]
    relations += [(fragment.output, None, fragment.output) for fragment in run.plan.fragments]
    relations += [(one.failures, None, fragment_of[one.name]) for one in definition.activities.values() if one.failures]
    return {
        "run": [(definition.name, printable(file), text, "running", time.time(), None, run.launch.ranks, *facts)],
        "activities": [
            (it["name"], it["operator"], it["program"], json.dumps(it["inputs"]), fragment_of[it["name"]])
            for it in plan["activities"]
        ],
        "relations": relations,
        "files": [file_row(file, "workflow", None), *used],
        "redacted": redaction.redacted_rows(used, params),
    }


def _environment(arguments: list[str]) -> dict[str, Any]:
    """Without the environment's variables, which may hold secrets."""
    names = sorted(
        name for name in set(sys.modules) - sys.stdlib_module_names if name.isidentifier() and name[0] != "_"
    )
    versions = {name: getattr(sys.modules[name], "__dict__", {}).get("__version__") for name in names}
    return {
        "python": sys.version.split()[0],
        "executable": sys.executable,
        "system": " ".join(os.uname()[index] for index in (0, 2, 4)),
        "directory": os.getcwd(),
        "arguments": arguments,
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "packages": {name: version for name, version in versions.items() if isinstance(version, str)},
    }


def _total(run: WorkflowRun, reports: Collection[dict[str, Any]]) -> History:
    totals = {name: ActivityTally() for name in run.definition.activities}
    for report in reports:
        for name, figures in report["tallies"].items():
            totals[name].add(ActivityTally(**figures))
    return totals


def write_summary(run: WorkflowRun, reports: Collection[dict[str, Any]], status: str) -> None:
    """workflow.json: what each activity did, summed over the latest report of every filter."""
    assert run.launch.run_dir
    totals, whole = _total(run, reports), ActivityTally()
    for tally in totals.values():
        whole.add(tally)
    failures = [failure for report in reports for failure in report["failures"]]
    failures.sort(key=lambda failure: (list(totals).index(failure["activity"]), failure["place"]))
    line = f"activations: {whole.activations:,} run, {whole.reused:,} reused, {whole.failed:,} failed"
    if whole.failed:
        line += f" ({', '.join(f'{tally.failed:,} in {name}' for name, tally in totals.items() if tally.failed)})"
    document = {
        "version": _SUMMARY_VERSION,
        "activities": {name: {key: getattr(tally, key) for key in _IN_SUMMARY} for name, tally in totals.items()},
        "failures": [{key: one[key] for key in ("activity", "tuple", "message")} for one in failures[:MOST_FAILURES]],
        "summary": line if status == "done" else f"{line}, before the workflow {status}",
    }
    with suppress(OSError):  # A workflow's results are worth more than its counters.
        write_json(run.launch.run_dir / database.SUMMARY, document)


class TupleEncoder:
    """Tuples as JSON."""

    def __init__(self) -> None:
        #: The files of the tuples that were encoded since the caller emptied this.
        self.paths: dict[str, None] = {}
        self.encode = json.JSONEncoder(allow_nan=False, check_circular=False, default=self._other).encode

    def as_json(self, row: Row, size: int) -> str:
        try:
            text = self.encode(row) if size <= _LARGE_BYTES else None
        except (TypeError, ValueError, RecursionError):
            text = None
        text = text or self.encode({str(name): self._bounded(value) for name, value in row.items()})
        return secrets.hide_in_json(text)

    def _bounded(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)  # SQLite's JSON functions refuse NaN.
        value = secrets.hide(value) if isinstance(value, str) else value  # Once cut, a secret cannot be found.
        try:
            return value if len(self.encode(value)) <= _LONGEST_VALUE else reprlib.repr(value)
        except (TypeError, ValueError, RecursionError):
            return reprlib.repr(value)

    def _other(self, value: Any) -> Any:
        if isinstance(value, PurePath):
            self.paths[os.path.abspath(value)] = None
            return os.path.abspath(value)
        if hasattr(value, "tolist") and getattr(value, "size", 1) <= _LONGEST_VALUE:
            # Python has no type for NumPy's finest times, nor for its longest floats.
            needs_text = getattr(getattr(value, "dtype", None), "char", "") in ("m", "M", "g", "G")
            return (value.astype(str) if needs_text else value).tolist()
        return value.isoformat() if hasattr(value, "isoformat") else f"{value!s:.{_LONGEST_VALUE}}"


def file_row(path: str, role: str, owner: str | None, place: str | None = None) -> tuple[Any, ...]:
    """Folders, devices, URLs and what is missing have no hash."""
    stamp = files.stamp(path) if os.path.isfile(path) else None
    hashed = stamp and (files.digest(path) if stamp[0] <= files.LARGEST_READ else files.sha256(path))
    return printable(path), hashed, stamp and stamp[0], role, owner, place


def printable(text: str) -> str:
    """SQLite takes only valid Unicode, and the record no secret."""
    return secrets.hide(text).encode(errors="backslashreplace").decode()
