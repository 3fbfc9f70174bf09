"""The rows that describe a run before any work: the workflow, its plan, its files and its environment."""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from hws.io.files import sources
from hws.support import secrets
from hws.workflow.planning.run import WorkflowRun
from hws.workflow.provenance import redaction
from hws.workflow.provenance.database import Tables
from hws.workflow.provenance.secret_literals import clean_arguments, clean_source
from hws.workflow.provenance.values import TupleEncoder, file_row, printable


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
