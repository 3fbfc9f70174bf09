"""Takes secrets out of the files that a run leaves or exports: its programs' folders, and the record of hws 0.1."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.support import secrets
from hws.support.staging import written_whole
from hws.workflow.model.activation import Activation
from hws.workflow.programs.folder import OWN_FILES
from hws.workflow.provenance.secret_literals import clean_arguments, clean_source

_BLOCK_BYTES = 1 << 20
_TEXT_COLUMNS = {
    "activities": "program",
    "relations": "source",
    "activations": "error",
    "files": "path",
    "decisions": "detail",
}


def redacted_rows(files: Iterable[Sequence[Any]], params: Mapping[str, Any]) -> list[tuple[str, str | None]]:
    """Of rows of `files`, those that a crate must not copy: a script with its clean text, and data with None."""
    found: list[tuple[str, str | None]] = []
    for path, role in {row[0]: row[3] for row in files if row[1]}.items():
        with suppress(OSError):
            if role == "program" and Path(path).suffix.lower() in (".py", ".r", ".sh"):
                text = Path(path).read_text(encoding="utf-8", errors="replace")
                clean = clean_source(text, params) if path.endswith(".py") else secrets.hide_in_code(text)
                if clean != text:
                    found.append((path, clean))
            elif secrets.are_known() and holds_secret(path, in_urls=False):
                found.append((path, None))
    return found


def clean_older_record(connection: sqlite3.Connection) -> None:
    """For the copy that an export reads. Before the table `redacted`, records were written with their secrets."""
    if connection.execute("select 1 from sqlite_master where name = 'redacted'").fetchone():
        return
    run = connection.execute("select * from run").fetchone()
    params, environment = json.loads(run["params"]), json.loads(run["environment"])
    secrets.note_params(params, {})
    secrets.note_within([source for (source,) in connection.execute("select source from relations")])
    environment["arguments"] = clean_arguments(environment.get("arguments", ()), params)
    connection.create_function("hide", 1, lambda text: text and secrets.hide(text))
    connection.create_function("hide_in_json", 1, secrets.hide_in_json)
    with connection:
        connection.execute(
            "update run set source = ?, params = ?, environment = ?, plan = hide_in_json(plan)",
            [
                clean_source(run["source"], params),
                json.dumps(secrets.shown(params, as_params=True)),
                json.dumps(environment),
            ],
        )
        connection.execute("update tuples set value = hide_in_json(value) where hide(value) != value")
        for table, column in _TEXT_COLUMNS.items():
            connection.execute(f"update {table} set {column} = hide({column}) where hide({column}) != {column}")
        connection.execute("create table redacted (path text primary key, text text)")
        rows = redacted_rows(connection.execute("select * from files where role != 'value'"), params)
        connection.executemany("insert into redacted values (?, ?)", rows)
    connection.execute("vacuum")  # Or the old text would stay in free pages.


class FolderCleaner:
    """The handler that takes secrets out of a program's folder, once its outputs have been read."""

    def on_finish(self, activation: Activation) -> None:
        if not (folder := activation.known_folder):
            return
        if secrets.are_known() or any("://" in text for text in secrets.texts_in(activation.rows)):
            results = set(map(os.path.abspath, secrets.texts_in(activation.outputs)))
            for path in {os.path.abspath(f"{folder}/{name}") for name in OWN_FILES} - results:
                with suppress(FileNotFoundError):
                    _clean_file(path)

    on_error = on_finish


def holds_secret(path: str, *, in_urls: bool = True) -> bool:
    """`in_urls` also looks for credentials that were never noted, which is slow where URLs are many."""
    suspects = (block for block in _blocks(path) if secrets.may_be_in(block) or (in_urls and b"://" in block))
    return any(_hidden(block) != block for block in suspects)


def _clean_file(path: str) -> None:
    if not os.path.islink(path) and holds_secret(path):
        with written_whole(path) as clean:
            clean.writelines(map(_hidden, _blocks(path)))


def _hidden(block: bytes) -> bytes:
    return secrets.hide(block.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _blocks(path: str) -> Iterator[bytes]:
    """Each ends with a line, so that none cuts a secret in two."""
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            yield block + file.readline(_BLOCK_BYTES)
