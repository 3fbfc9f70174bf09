"""The provenance file: its schema, and the ways into it.

Nothing here needs file locks, which some cluster file systems lack. There is one writer, and it keeps a write-ahead
log. A reader copies the file and its log, so it sees one moment of the run from any host and holds nothing up.
"""

from __future__ import annotations

import fcntl
import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.support.spill import scratch_folder

FILE, SUMMARY = "provenance.sqlite", "workflow.json"
VERSION = 1
#: Holds the last reports of the filters of a run that ended early, which may not have reached the recorder.
UNSENT = "unsent"

#: A log's header changes whenever SQLite starts to write it afresh.
_LOG_HEADER_BYTES = 32
_LEAST_LOG_PAGES = 1000
_COPY_ATTEMPTS = 50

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
create table redacted (path text primary key, text text);
create view lineage as
    select relation, place, parent_relation, parent_place from tuples where parent_relation is not null
    union all select * from more_parents;
"""

Tables = Mapping[str, Sequence[Sequence[Any]]]


class RecordWriter:
    def __init__(self, run_dir: Path) -> None:
        path = run_dir / FILE
        # Where there are locks, they let other programs read the file too.
        self.connection = sqlite3.connect(path, check_same_thread=False) if _has_locks(run_dir) else open_alone(path)
        self.connection.executescript(f"pragma synchronous = off; pragma journal_mode = wal; begin; {_SCHEMA}")
        self.log_pages = _LEAST_LOG_PAGES

    def insert(self, tables: Tables) -> None:
        _insert(self.connection, tables)
        # The log may grow with the file, so that a reader has time to copy both before the log starts afresh.
        (pages,) = self.connection.execute("pragma page_count").fetchone()
        if pages > 8 * self.log_pages:
            self.log_pages = pages // 4
            self.connection.execute(f"pragma wal_autocheckpoint = {self.log_pages}").fetchall()

    def close(self, status: str, ended: float) -> None:
        with self.connection:
            self.connection.execute("update run set status = ?, ended = ?", (status, ended))
        self.connection.execute("pragma busy_timeout = 0")
        with suppress(sqlite3.OperationalError):  # A reader is connected. The file is whole in either mode.
            self.connection.execute("pragma journal_mode = delete")
        self.connection.close()


def open_alone(path: Path) -> sqlite3.Connection:
    """For a file that no other process opens with SQLite. It takes no lock."""
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?vfs=unix-none", uri=True, check_same_thread=False)
    connection.execute("pragma locking_mode = exclusive").fetchall()  # Keeps the log's index in memory.
    return connection


def clear(run_dir: Path) -> None:
    """Removes the record of an earlier run in the same directory."""
    for old in (*run_dir.glob(f"{FILE}*"), *run_dir.glob(f"{UNSENT}/*.json"), *run_dir.glob(SUMMARY)):
        old.unlink()


@contextmanager
def reading(run_dir: Path, *, as_copy: bool = False) -> Iterator[sqlite3.Connection]:
    """The record as it is now. Only `as_copy` may the caller write to it, and that changes nothing for others."""
    path = run_dir / FILE if run_dir.is_dir() else run_dir
    if not path.is_file():
        raise InputError(f"there is no {path}; name the run directory of a workflow")
    with ExitStack() as stack:
        try:
            if as_copy or _log_header(path) is not None or unsent(run_dir):
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hws-", dir=scratch_folder())))
                connection = stack.enter_context(closing(open_alone(_copy(path, folder))))
                _add_unsent(connection, unsent(run_dir))
            else:
                uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
                connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
            (version,) = connection.execute("pragma user_version").fetchone()
        except sqlite3.Error as error:
            raise InputError(f"{path}: {error}") from None
        if version != VERSION:
            raise InputError(f"{path}: its schema is of version {version}, and this hws reads version {VERSION}")
        connection.row_factory = sqlite3.Row
        yield connection


def unsent(run_dir: Path) -> list[Path]:
    return sorted((run_dir / UNSENT).glob("*.json"))


def _add_unsent(connection: sqlite3.Connection, paths: Sequence[Path]) -> None:
    """The reports that came too late for the recorder."""
    for path in paths:
        with suppress(FileNotFoundError):  # The recorder has just taken it.
            seen = dict(connection.execute("select id, reports from reporters"))
            for report in json.loads(path.read_bytes()):
                if report["number"] > seen.get(report["reporter"], 0):
                    _insert(connection, report["tables"])
                if report["fatal"]:
                    with connection:
                        connection.execute("update run set status = 'failed'")


def _insert(connection: sqlite3.Connection, tables: Tables) -> None:
    with connection:
        for table, rows in tables.items():
            if rows:
                marks = ", ".join("?" * len(rows[0]))
                connection.executemany(f"insert or replace into {table} values ({marks})", rows)


def _has_locks(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _copy(path: Path, folder: Path) -> Path:
    """Whatever changes in the file during the copy comes from the log, and is there until the log starts afresh."""
    copy = folder / FILE
    for _ in range(_COPY_ATTEMPTS):
        header = _log_header(path)
        shutil.copyfile(path, copy)
        _log_of(copy).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(_log_of(path), _log_of(copy))
        if _log_header(path) == header:
            return copy
    raise InputError(f"{path}: the job writes it faster than it can be copied; ask again later")


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _log_header(path: Path) -> bytes | None:
    try:
        with open(_log_of(path), "rb") as log:
            return log.read(_LOG_HEADER_BYTES)
    except FileNotFoundError:
        return None
