"""Exports a run as a Workflow Run RO-Crate: a folder with its files and their description in JSON-LD.

A file is copied only if its hash is the recorded one, and if it holds no secret.
"""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hws.errors import InputError
from hws.workflow.fingerprints import files, scripts
from hws.workflow.provenance import database, redaction

METADATA = "ro-crate-metadata.json"

_CONTEXT = ["https://w3id.org/ro/crate/1.1/context", "https://w3id.org/ro/terms/workflow-run/context"]
_WORKFLOW_CRATE = "https://w3id.org/workflowhub/workflow-ro-crate/1.0"
_PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": "Process Run Crate",
    "https://w3id.org/ro/wfrun/workflow/0.5": "Workflow Run Crate",
    _WORKFLOW_CRATE: "Workflow RO-Crate",
}
_LANGUAGE = "https://www.python.org/"
_TYPES = {bool: "Boolean", int: "Integer", float: "Float"}
_STATUSES = {"done": "CompletedActionStatus", "running": "ActiveActionStatus"}

Entity = dict[str, Any]


def export(connection: sqlite3.Connection, folder: Path, license: str) -> dict[str, str]:
    """Returns the files that were left out, each with the reason."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already; name a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    crate = _Crate(connection, folder)
    document = {"@context": _CONTEXT, "@graph": crate.graph(license)}
    (folder / METADATA).write_text(json.dumps(document, indent=1))
    return crate.left_out


def _link(entity: Entity | str) -> Entity:
    return {"@id": entity if isinstance(entity, str) else entity["@id"]}


def _time(seconds: float) -> str:
    """The profile allows no finer times than milliseconds."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")


class _Crate:
    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self.connection = connection
        self.folder = folder
        self.run = connection.execute("select * from run").fetchone()
        self.entities: list[Entity] = []
        self.parts: dict[str, Entity] = {}
        self.left_out: dict[str, str] = {}

    def graph(self, license: str) -> list[Entity]:
        run = self.run
        workflow = self._workflow()
        action = self._action(workflow)
        with closing(database.open_alone(self.folder / database.FILE)) as copy:
            self.connection.backup(copy)
            copy.execute("pragma journal_mode = delete").fetchall()
        self.parts[database.FILE] = self._add(
            database.FILE, "File", name="The run's full provenance", encodingFormat="application/vnd.sqlite3"
        )
        for profile, name in _PROFILES.items():
            self._add(profile, "CreativeWork", name=name, version=profile.rpartition("/")[2])
        root = self._add(
            "./",
            "Dataset",
            name=f"A run of the workflow {run['name']}",
            description=f"The workflow {run['name']}, with the inputs and results of one run by hws.",
            datePublished=_time(time.time()),
            license=license,
            conformsTo=list(map(_link, _PROFILES)),
            mainEntity=_link(workflow),
            mentions=[_link(action)],
            hasPart=list(map(_link, self.parts.values())),
        )
        versions = [_link("https://w3id.org/ro/crate/1.1"), _link(_WORKFLOW_CRATE)]
        self._add(METADATA, "CreativeWork", about=_link(root), conformsTo=versions)
        return self.entities[::-1]

    def _add(self, identity: str, kind: str | list[str], **properties: Any) -> Entity:
        self.entities.append({"@id": identity, "@type": kind, **properties})
        return self.entities[-1]

    def _workflow(self) -> Entity:
        run, name = self.run, os.path.basename(self.run["file"])
        (self.folder / name).write_text(run["source"], encoding="utf-8")
        version = json.loads(run["environment"])["packages"]["hws"]
        language = self._add(
            "#hws", "ComputerLanguage", name="hws workflow (Python)", url=_link(_LANGUAGE), version=version
        )
        kinds = ["File", "SoftwareSourceCode", "ComputationalWorkflow"]
        self.parts[run["file"]] = self._add(
            quote(name), kinds, name=run["name"], programmingLanguage=_link(language), encodingFormat="text/x-python"
        )
        for file in self.connection.execute("select * from files where role = 'program'"):
            if scripts.is_script(file["path"]):
                self._file(file, "")
        return self.parts[run["file"]]

    def _action(self, workflow: Entity) -> Entity:
        run = self.run
        slots: dict[str, dict[str, Entity]] = {"input": {}, "output": {}}
        values: dict[str, list[Entity]] = {"input": [], "output": []}

        def fill(role: str, name: str, kind: str, value: Entity) -> None:
            if (identity := f"#{role}/{kind}/{quote(name)}") not in slots[role]:
                slots[role][identity] = self._add(identity, "FormalParameter", name=name, additionalType=kind)
            value.setdefault("exampleOfWork", []).append(_link(identity))
            values[role].append(_link(value))

        for name, value in json.loads(run["params"]).items():
            text = value if isinstance(value, str) else json.dumps(value)
            given = self._add(f"#value/{quote(name)}", "PropertyValue", name=name, value=text)
            fill("input", name, _TYPES.get(type(value), "Text"), given)
        for file in self.connection.execute("select * from files where role in ('input', 'output')"):
            fill(file["role"], file["owner"], "File", self._file(file, f"{file['role']}s"))
        workflow |= {role: list(map(_link, slots[role])) for role in slots}
        return self._add(
            "#run",
            "CreateAction",
            name=f"Run of {run['name']}",
            description=f"hws ran the workflow {run['name']}. The record of each step is in {database.FILE}.",
            instrument=_link(workflow),
            object=values["input"],
            result=values["output"],
            startTime=_time(run["started"]),
            **({"endTime": _time(run["ended"])} if run["ended"] else {}),
            actionStatus=f"http://schema.org/{_STATUSES.get(run['status'], 'FailedActionStatus')}",
        )

    def _file(self, file: sqlite3.Row, below: str) -> Entity:
        """A copy if it is still what the run saw, or else a reference to where it was."""
        path = file["path"]
        if path in self.parts:
            return self.parts[path]
        redacted = self.connection.execute("select text from redacted where path = ?", [path]).fetchone()
        is_unchanged = os.path.isfile(path) and files.sha256(path) == file["sha256"]
        has_secret = redacted or (is_unchanged and redaction.holds_secret(path))
        text = redacted and redacted["text"]
        if text or (is_unchanged and not has_secret):
            copy = Path(below, os.path.basename(path))
            copy = Path(below, str(len(self.parts)), copy.name) if (self.folder / copy).exists() else copy
            (self.folder / copy).parent.mkdir(parents=True, exist_ok=True)
            if text:
                (self.folder / copy).write_text(text, encoding="utf-8")
            else:
                shutil.copyfile(path, self.folder / copy)
            identity = quote(str(copy))
        else:
            self.left_out[path] = "it holds a secret" if has_secret else "it is remote, gone, or changed since the run"
            identity = Path(path).as_uri() if os.path.isabs(path) else path
        facts = {"sha256": file["sha256"], "contentSize": str(file["bytes"])} if file["sha256"] and not text else {}
        self.parts[path] = self._add(identity, "File", name=os.path.basename(path), **facts)
        return self.parts[path]
