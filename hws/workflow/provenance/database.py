"""The provenance file: its schema, and the one way into it."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.errors import InputError

FILE = "provenance.sqlite"
VERSION = 1
#: Holds the last reports of the filters of a run that ended early, which may not have reached the recorder.
UNSENT = "unsent"

_SCHEMA = f"""
pragma user_version = {VERSION};
create table run (name text, file text, source text, status text, started real, ended real, ranks integer,
                  params text, plan text, environment text);
create table activities (name text primary key, operator text, program text, inputs text, fragment text);
create table relations (name text primary key, source text, fragment text);
create table activations (activity text, place text, attempt integer, reporter integer, started real, seconds real,
                          status text, error text, folder text);
create table tuples (relation text, place text, value text, parent_relation text, parent_place text);
create table more_parents (relation text, place text, parent_relation text, parent_place text);
create table files (path text, sha256 text, bytes integer, role text, owner text, place text);
create table decisions (time real, activity text, place text, decision text, detail text);
create table reporters (id integer primary key, host text, rank integer, reports integer);
create view lineage as
    select relation, place, parent_relation, parent_place from tuples where parent_relation is not null
    union all select * from more_parents;
"""

Tables = Mapping[str, Sequence[Sequence[Any]]]


class Writer:
    """With a write-ahead log, so that no reader can hold up the job."""

    def __init__(self, run_dir: Path) -> None:
        is_new = not (run_dir / FILE).exists()
        self.connection = sqlite3.connect(run_dir / FILE, check_same_thread=False)
        self.connection.executescript("pragma synchronous = off; pragma journal_mode = wal;")
        if is_new:
            self.connection.executescript(f"begin; {_SCHEMA}")

    def insert(self, tables: Tables) -> None:
        with self.connection:
            for table, rows in tables.items():
                if rows:
                    marks = ", ".join("?" * len(rows[0]))
                    self.connection.executemany(f"insert or replace into {table} values ({marks})", rows)

    def close(self, status: str, ended: float | None) -> None:
        with self.connection:
            self.connection.execute("update run set status = ?, ended = coalesce(?, ended)", (status, ended))
        self.connection.execute("pragma busy_timeout = 0")
        with suppress(sqlite3.OperationalError):  # A reader is connected. The file is whole in either mode.
            self.connection.execute("pragma journal_mode = delete")
        self.connection.close()


def clear(run_dir: Path) -> None:
    """Removes the record of an earlier run in the same directory."""
    for old in (*run_dir.glob(f"{FILE}*"), *run_dir.glob(f"{UNSENT}/*.json"), *run_dir.glob("workflow.json")):
        old.unlink()


def open_for_reading(run_dir: Path) -> sqlite3.Connection:
    path = run_dir / FILE if run_dir.is_dir() else run_dir
    if not path.is_file():
        raise InputError(f"there is no {path}; name the run directory of a workflow")
    try:
        connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        (version,) = connection.execute("pragma user_version").fetchone()
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}") from None
    if version != VERSION:
        raise InputError(f"{path}: its schema is of version {version}, and this hws reads version {VERSION}")
    connection.row_factory = sqlite3.Row
    return connection


def take_unsent(run_dir: Path, accept: Callable[[Any], None]) -> None:
    for path in sorted((run_dir / UNSENT).glob("*.json")):
        for report in json.loads(path.read_bytes()):
            accept(report)
        path.unlink()


def complete(run_dir: Path) -> None:
    """Adds the reports that came too late for the recorder, or that it did not live to see."""
    if not (any((run_dir / UNSENT).glob("*.json")) and (run_dir / FILE).exists()):
        return
    writer = Writer(run_dir)
    (status,) = writer.connection.execute("select status from run").fetchone()
    seen = dict(writer.connection.execute("select id, reports from reporters"))

    def accept(report: Any) -> None:
        nonlocal status
        status = "failed" if report["fatal"] else status
        if report["number"] > seen.get(report["reporter"], 0):
            writer.insert(report["tables"])

    take_unsent(run_dir, accept)
    writer.close(status, None)


def place_order(place: str) -> list[int]:
    return list(map(int, place.split(".")))
