"""workflow.json: what each activity did, summed over the latest report of every filter."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from hws.support.json_files import write_json
from hws.workflow.model.history import ActivityTally, History
from hws.workflow.planning.run import WorkflowRun

FILE = "workflow.json"
VERSION = 1
MOST_FAILURES = 100

_SHOWN = ("activations", "reused", "failed", "seconds", "tuples_in", "tuples_out")


def total(run: WorkflowRun, reports: Collection[dict[str, Any]]) -> History:
    totals = {name: ActivityTally() for name in run.definition.activities}
    for report in reports:
        for name, figures in report["tallies"].items():
            totals[name].add(ActivityTally(**figures))
    return totals


def write(run: WorkflowRun, reports: Collection[dict[str, Any]], status: str) -> None:
    assert run.launch.run_dir
    totals, whole = total(run, reports), ActivityTally()
    for tally in totals.values():
        whole.add(tally)
    failures = [failure for report in reports for failure in report["failures"]]
    failures.sort(key=lambda failure: (list(totals).index(failure["activity"]), failure["place"]))
    line = f"activations: {whole.activations:,} run, {whole.reused:,} reused, {whole.failed:,} failed"
    if whole.failed:
        line += f" ({', '.join(f'{tally.failed:,} in {name}' for name, tally in totals.items() if tally.failed)})"
    document = {
        "version": VERSION,
        "activities": {name: {key: getattr(tally, key) for key in _SHOWN} for name, tally in totals.items()},
        "failures": [{key: one[key] for key in ("activity", "tuple", "message")} for one in failures[:MOST_FAILURES]],
        "summary": line if status == "done" else f"{line}, before the workflow {status}",
    }
    with suppress(OSError):  # A workflow's results are worth more than its counters.
        write_json(run.launch.run_dir / FILE, document)
