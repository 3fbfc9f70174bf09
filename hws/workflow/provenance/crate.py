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

_CRATE = "https://w3id.org/ro/crate/1.1"
_CONTEXT = [f"{_CRATE}/context", "https://w3id.org/ro/terms/workflow-run/context"]
_WORKFLOW_CRATE = "https://w3id.org/workflowhub/workflow-ro-crate/1.0"
_PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": "Process Run Crate",
    "https://w3id.org/ro/wfrun/workflow/0.5": "Workflow Run Crate",
    _WORKFLOW_CRATE: "Workflow RO-Crate",
}
_LANGUAGE = "https://www.python.org/"
_TYPES = {bool: "Boolean", int: "Integer", float: "Float"}
_STATUSES = {"done": "CompletedActionStatus", "running": "ActiveActionStatus"}

#: Refers to an entity.
Link = dict[str, str]


def export(connection: sqlite3.Connection, folder: Path, license: str) -> dict[str, str]:
    """Returns the files that were left out, each with the reason."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already; name a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    run, crate = connection.execute("select * from run").fetchone(), _Crate(connection, folder)
    add, name, script = crate.add, run["name"], os.path.basename(run["file"])

    (folder / script).write_text(run["source"], encoding="utf-8")
    version = json.loads(run["environment"])["packages"]["hws"]
    language = add("#hws", "ComputerLanguage", name="hws workflow (Python)", url={"@id": _LANGUAGE}, version=version)
    kinds = ["File", "SoftwareSourceCode", "ComputationalWorkflow"]
    workflow = add(quote(script), kinds, name=name, programmingLanguage=language, encodingFormat="text/x-python")
    crate.parts[run["file"]] = workflow
    for file in connection.execute("select * from files where role = 'program'"):
        if scripts.is_script(file["path"]):
            crate.add_file(file, "")

    for param, value in json.loads(run["params"]).items():
        text = value if isinstance(value, str) else json.dumps(value)
        given = add(f"#value/{quote(param)}", "PropertyValue", name=param, value=text)
        crate.fill_slot("input", param, _TYPES.get(type(value), "Text"), given)
    all_parts = connection.execute("select * from files where role = 'part'").fetchall()
    for file in connection.execute("select * from files where role in ('input', 'output')"):
        if parts := [part for part in all_parts if part["place"] == file["path"]]:
            crate.fill_slot(file["role"], file["owner"], "Dataset", crate.add_folder(file["path"], parts))
        else:
            crate.fill_slot(file["role"], file["owner"], "File", crate.add_file(file, f"{file['role']}s"))
    crate.entities[workflow["@id"]] |= {role: list(slots.values()) for role, slots in crate.slots.items()}
    action = add(
        "#run",
        "CreateAction",
        name=f"Run of {name}",
        description=f"hws ran the workflow {name}. The record of each step is in {database.FILE}.",
        instrument=workflow,
        object=crate.values["input"],
        result=crate.values["output"],
        startTime=_time(run["started"]),
        **({"endTime": _time(run["ended"])} if run["ended"] else {}),
        actionStatus=f"http://schema.org/{_STATUSES.get(run['status'], 'FailedActionStatus')}",
    )

    with closing(database.open_alone(folder / database.FILE)) as copy:
        connection.backup(copy)
        copy.execute("pragma journal_mode = delete").fetchall()
    record = add(database.FILE, "File", name="The run's full provenance", encodingFormat="application/vnd.sqlite3")
    root = add(
        "./",
        "Dataset",
        name=f"A run of the workflow {name}",
        description=f"The workflow {name}, with the inputs and results of one run by hws.",
        datePublished=_time(time.time()),
        license=license,
        conformsTo=[add(url, "CreativeWork", name=it, version=url.rpartition("/")[2]) for url, it in _PROFILES.items()],
        mainEntity=workflow,
        mentions=[action],
        hasPart=[*crate.parts.values(), record],
    )
    add(METADATA, "CreativeWork", about=root, conformsTo=[{"@id": _CRATE}, {"@id": _WORKFLOW_CRATE}])
    document = {"@context": _CONTEXT, "@graph": list(reversed(crate.entities.values()))}
    (folder / METADATA).write_text(json.dumps(document, indent=1))
    return crate.left_out


def _time(seconds: float) -> str:
    """The profile allows no finer times than milliseconds."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")


class _Crate:
    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self.connection = connection
        self.folder = folder
        self.entities: dict[str, dict[str, Any]] = {}
        #: The files, by their paths in the run.
        self.parts: dict[str, Link] = {}
        self.left_out: dict[str, str] = {}
        #: By role: the workflow's formal parameters, and what the run had for them.
        self.slots: dict[str, dict[str, Link]] = {"input": {}, "output": {}}
        self.values: dict[str, list[Link]] = {"input": [], "output": []}

    def add(self, identity: str, kind: str | list[str], **properties: Any) -> Link:
        self.entities[identity] = {"@id": identity, "@type": kind, **properties}
        return {"@id": identity}

    def fill_slot(self, role: str, name: str, kind: str, value: Link) -> None:
        slot = self.add(f"#{role}/{kind}/{quote(name)}", "FormalParameter", name=name, additionalType=kind)
        self.slots[role][slot["@id"]] = slot
        self.entities[value["@id"]].setdefault("exampleOfWork", []).append(slot)
        self.values[role].append(value)

    def add_folder(self, path: str, parts: list[sqlite3.Row]) -> Link:
        """An output of several files. They keep the folders that name their partitions."""
        copy = self._free_path("outputs", path)
        (self.folder / copy).mkdir(parents=True)
        root = os.path.commonpath([path, parts[0]["path"]])
        links = [self.add_file(part, str(copy / Path(part["path"]).parent.relative_to(root))) for part in parts]
        self.parts[path] = self.add(f"{quote(str(copy))}/", "Dataset", name=copy.name, hasPart=links)
        return self.parts[path]

    def _free_path(self, below: str, path: str) -> Path:
        copy = Path(below, os.path.basename(path))
        return Path(below, str(len(self.parts)), copy.name) if (self.folder / copy).exists() else copy

    def add_file(self, file: sqlite3.Row, below: str) -> Link:
        """A copy if it is still what the run saw, or else a reference to where it was."""
        path = file["path"]
        if path in self.parts:
            return self.parts[path]
        redacted = self.connection.execute("select text from redacted where path = ?", [path]).fetchone()
        is_unchanged = os.path.isfile(path) and files.sha256(path) == file["sha256"]
        has_secret = redacted or (is_unchanged and redaction.holds_secret(path))
        text = redacted and redacted["text"]
        if text or (is_unchanged and not has_secret):
            copy = self._free_path(below, path)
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
        self.parts[path] = self.add(identity, "File", name=os.path.basename(path), **facts)
        return self.parts[path]
