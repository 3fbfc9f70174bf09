"""What the workflows of earlier releases left: results that may have read more than they say, and secrets.

Today's results say whether their call was watched. hws 0.1 saw only what Python opened. hws 0.2 watched every call, and
took one for watched even if it had run a launcher such as `srun`.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from hws.messages import secrets

#: For the plan of a workflow whose store has a segment of hws 0.1.
VERSION_1_LIMIT = (
    "runs again where hws 0.1 stored its result, without watching what it read, "
    "if it names a variable, looks for files, or could have read a file that is newer"
)

#: The kinds of entry of hws 0.1. A REMEMBERED one is a file that a function read and may have kept, and the
#: REMEMBERING results after it depend on that.
_UNWATCHED, _REMEMBERING, _REMEMBERED = _VERSION_1_KINDS = 1, 2, 3
_KEY_BYTES = 32
#: The kinds of need that can name a launcher.
_FILE, _STATUS, _SHARED = 0, 6, 10
_MOST_FILES = 100_000
#: The files of a copy get their times one after another.
_COPY_NANOSECONDS = 2 * 10**9
_PATH = re.compile(r"(?<![\w.$)}/])(?:\.\./|/|~/)[\w.+~@/-]+")
_SCRIPT_LOOKS_FOR_FILES = re.compile(
    r"(\[|\btest|!) +-[defrsLx] |\b(exists|is_?file|is_?dir|glob|list\.?(dir|files))\b|\b(ls|find) |[/ ]\*\.\w|/\*"
)
_SHELL_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_ASSIGNED = re.compile(r"\b(\w+)=|\bfor +(\w+) +in\b|\bread +([\w -]+)")
_LOOKS_UP_VARIABLE = re.compile(r"\b(?:environ|getenv|ENV|ENVIRON)\b(?:\W+get\b)?\W*(\w*)")
_GIVEN_BY_HWS = {"HWS_SEED", "PWD", "NF"}
_TEXTS = ("activities.program", "relations.source", "activations.error", "files.path", "decisions.detail")

Needs = dict[tuple[int, str], Any]


@cache
def is_version1(segment: str) -> bool:
    with open(segment, "rb") as file:
        return int.from_bytes(file.read(_KEY_BYTES + 1)[_KEY_BYTES:], "little") in _VERSION_1_KINDS


def without_stale(entries: Iterable[Any], has_changed: Callable[[Any], bool]) -> Iterator[Any]:
    """The entries of a segment that may hold. `has_changed` is asked about those that stand for a file."""
    is_stale = False
    for entry in entries:
        if entry.kind == _REMEMBERED:
            is_stale = is_stale or has_changed(entry)
        elif not (is_stale and entry.kind == _REMEMBERING):
            yield entry


@dataclass
class EarlierResults:
    """Of one activity. It gets the program's fingerprint, the run's `PathKinds` and the `ResultStore`."""

    program: Any
    path_kinds: Any
    store: Any
    workflow_file: str
    is_transparent: bool
    #: Whether the code names a function that looks for files or reads the environment.
    may_look: bool
    is_launcher: Callable[[str, str], bool]
    #: The keys of the shared needs that name no launcher.
    clean: set[str] = field(default_factory=set)

    def was_watched(self, segment: str, needs: Needs, texts: set[str]) -> bool:
        """Whether the needs are all that the result depends on. `texts` are those of its tuple."""
        if not is_version1(segment):
            return not (self._names_launcher(needs) or self._has_launcher(self.program.code))
        # hws 0.1 saw all that a transparent function read, but not whether a path was relative to a copied project.
        checked = {path for kind, path in needs if kind == _FILE}
        places = (*self.path_kinds.homes, self.path_kinds.work)
        if self.is_transparent and all(path.startswith(places) for path in checked):
            return True
        return not self.may_look and self._unwatched.holds(segment, checked, texts)

    def _names_launcher(self, needs: Needs) -> bool:
        links = {}
        for key in (name for kind, name in needs if kind == _SHARED):
            while key and key not in self.clean and (link := self.store.link(key)):
                earlier, links[key], _ = link
                key = earlier
        found = (need for some in (needs, *links.values()) for need, value in some.items() if value)
        if self._has_launcher(path for kind, path in found if kind in (_FILE, _STATUS)):
            return True
        self.clean.update(links)
        return False

    def _has_launcher(self, paths: Iterable[str]) -> bool:
        return any(self.is_launcher(path, os.path.realpath(path)) and shutil.which(path) for path in paths)

    @cached_property
    def _unwatched(self) -> UnwatchedResults:
        def is_input(path: str) -> bool:
            is_covered = path in (*self.program.code, self.workflow_file) or f"{path}/".startswith(kinds.work)
            return not (is_covered or kinds.is_ignored(path) or kinds.is_installed(path) or kinds.is_output(path))

        kinds = self.path_kinds
        return UnwatchedResults(self.program, kinds.homes, is_input, self.store.segments)


class UnwatchedResults:
    """One program's results of hws 0.1, whose needs hold only the files that Python opened or that were named.

    One is reused only if its code names no variable and looks for no file, and if no file that it could have read is
    newer than the run that made it: none in the `homes`, or in a folder that its code or its tuple names.
    """

    def __init__(
        self, program: Any, homes: tuple[str, ...], is_input: Callable[[str], bool], segments: list[str]
    ) -> None:
        """`program` is a fingerprint. `is_input` is false for outputs, software and what counts in another way."""
        self.homes, self.is_input, self.segments = homes, is_input, segments
        self.named = set(program.named)
        #: Nothing shows what a variable was, or that a file has been removed.
        self.cannot_be_checked = _names_variables(program.text) or _SCRIPT_LOOKS_FOR_FILES.search(program.text)
        self.words = re.sub(r"(in|out)put\.csv", "", "\n".join([program.text, *program.strings]))
        texts = [*program.strings, *_PATH.findall(program.text), *program.named]
        self.folders = {*map(os.path.normpath, homes), *self._folders_named(texts)}
        self.end_of_run, self.times_in = cache(self._end_of_run), cache(self._times_in)

    def holds(self, segment: str, checked: set[str], texts: set[str]) -> bool:
        """The `checked` files are unchanged. `texts` are those of the tuple."""
        if self.cannot_be_checked:
            return False
        known = {*checked, *self.named, *map(os.path.abspath, texts)}  # One that is no need was taken for a log.
        ended, is_copy = self.end_of_run(segment)
        for folder in self.folders.union(self._folders_named(texts)):
            if (times := self.times_in(folder)) is None:
                return False
            for time, path in times:
                if time <= ended and not is_copy:
                    break
                is_newer = not is_copy or time > ended + _COPY_NANOSECONDS
                if path not in known and (is_newer or self._is_hinted_at(os.path.relpath(path, folder), texts)):
                    return False
        return True

    def _folders_named(self, texts: Iterable[str]) -> Iterator[str]:
        for text in texts:
            if text.startswith(("/", "../", "~/")) and "\0" not in text:
                path = os.path.abspath(os.path.expanduser(text))
                folder = path if os.path.isdir(path) else os.path.dirname(path)
                if folder != "/" and not f"{folder}/".startswith(self.homes) and self.is_input(folder):
                    yield folder

    def _is_hinted_at(self, name: str, texts: set[str]) -> bool:
        """Whether the code or the tuple could mean this file. In a copied project, its time tells nothing."""
        words = "\n".join([self.words, *texts])
        first, is_folder, _ = name.partition("/")
        stem, ending = (first, "") if is_folder else os.path.splitext(first)
        is_spelled = re.search(rf"""(?m)(^|[/"']){re.escape(stem)}($|[/"'.])|\s{re.escape(stem)}/""", words)
        return bool(is_spelled or (ending and ending in words))

    def _end_of_run(self, segment: str) -> tuple[int, bool]:
        """When the last rank of its run stored a result, and whether that is only the time of a copy."""
        ended = _time_of(segment)
        if _time_of(os.path.join(os.path.dirname(segment), "format.json")) > _begin_of(segment):
            return ended, True
        return max([ended, *(_time_of(other) for other in self.segments if _begin_of(other) <= ended)]), False

    def _times_in(self, folder: str) -> list[tuple[int, str]] | None:
        """Its files with their times, newest first. None if it has too many."""
        found = []
        for parent, folders, names in os.walk(folder, followlinks=True):
            folders[:] = [name for name in folders if self._is_data(f"{parent}/{name}")]
            paths = filter(self._is_data, (f"{parent}/{name}" for name in names))
            found += [(time, path) for path in paths if (time := _time_of(path))]
            if len(found) > _MOST_FILES:
                return None
        return sorted(found, reverse=True)

    def _is_data(self, path: str) -> bool:
        return self.is_input(path) and not (path.endswith("/.git") or os.path.exists(f"{path}/pyvenv.cfg"))


def _names_variables(text: str) -> bool:
    assigned = {name for found in _ASSIGNED.findall(text) for name in " ".join(found).split()}
    in_shell = {name for name in _SHELL_VARIABLE.findall(text) if name.isupper()} - assigned
    return bool(in_shell.union(_LOOKS_UP_VARIABLE.findall(text)) - _GIVEN_BY_HWS)


def _begin_of(segment: str) -> int:
    return int(os.path.basename(segment).partition("-")[0])


def _time_of(path: str) -> int:
    """`mv` and `cp -p` keep a file's time of writing, but not its time of change."""
    with suppress(OSError):
        return max((status := os.stat(path)).st_mtime_ns, status.st_ctime_ns)
    return 0


def clean_record(connection: sqlite3.Connection, redaction: Any) -> None:
    """For the copy that an export reads. `redaction` is the module that cleans today's records as they are written."""
    if connection.execute("select 1 from sqlite_master where name = 'redacted'").fetchone():
        return
    run = connection.execute("select * from run").fetchone()
    params, environment = json.loads(run["params"]), json.loads(run["environment"])
    secrets.note_params(params, {})
    secrets.note_within([source for (source,) in connection.execute("select source from relations")])
    environment["arguments"] = redaction.clean_arguments(environment.get("arguments", ()), params)
    connection.create_function("hide", 1, lambda text: text and secrets.hide(text))
    connection.create_function("hide_in_json", 1, secrets.hide_in_json)
    shown = secrets.shown(params, as_params=True)
    facts = redaction.clean_source(run["source"], params), json.dumps(shown), json.dumps(environment)
    with connection:
        connection.execute("update run set source = ?, params = ?, environment = ?, plan = hide_in_json(plan)", facts)
        connection.execute("update tuples set value = hide_in_json(value) where hide(value) != value")
        for table, column in (text.split(".") for text in _TEXTS):
            connection.execute(f"update {table} set {column} = hide({column}) where hide({column}) != {column}")
        connection.execute("create table redacted (path text primary key, text text)")
        rows = redaction.redacted_rows(connection.execute("select * from files where role != 'value'"), params)
        connection.executemany("insert into redacted values (?, ?)", rows)
    connection.execute("vacuum")  # Or the old text would stay in free pages.
