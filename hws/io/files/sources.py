"""Finds the files that a reader's `path` names, each once and in the order of reading."""

from __future__ import annotations

import json
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from hws.errors import InputError
from hws.io.files import folders, urls
from hws.io.files.opening import Source, as_input_error, this_process
from hws.io.files.versions import LocalVersion
from hws.messages import secrets


class Listing(NamedTuple):
    """What a `path` names."""

    #: What is read: every file once. A list keeps its order, and a folder or a glob is in natural order.
    files: list[Source]
    #: What a checkpoint stamps: also the bookkeeping files and every name of a file, sorted as text.
    everything: list[Source]


def entries(path: Any) -> list[str]:
    """The `path` option as a list."""
    listed = path if isinstance(path, list | tuple) else [path]
    if not listed or not all(isinstance(entry, str | os.PathLike) and entry for entry in listed):
        raise ValueError(f"`path` must be a file, a folder, a glob, a URL or a list of them, not {path!r}")
    return [os.path.expanduser(os.fspath(entry).removeprefix("file://")) for entry in listed]


def path_name(path: Any) -> str:
    """The `path` option for a message, without a URL's secrets."""
    return ", ".join(map(secrets.public_url, entries(path)))


def names_many(entry: str) -> bool:
    """Whether it may be a folder or a glob. Asks no server."""
    if urls.is_url(entry):
        return not urls.is_web(entry)
    return os.path.isdir(entry) or (urls.has_wildcard(entry) and not os.path.exists(entry))


def is_device(path: str) -> bool:
    """Whether its name alone says that it is no ordinary file, whatever it is redirected to."""
    return os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/", "/sys/"))


def find(path: str | Sequence[str], storage: urls.Storage = None) -> list[Source]:
    return listing(path, storage).files


def listing(path: str | Sequence[str], storage: urls.Storage = None, with_fractions: bool = True) -> Listing:
    """Without fractions, every run of digits is a whole number, so that t0.5 comes before t0.25."""
    files: list[Source] = []
    everything: dict[str, Source] = {}
    for entry in entries(path):
        found = _sources_of(entry, storage)
        everything |= {source.absolute_path: source for source in found}
        data = [source for source in found if folders.is_data(source.path, entry)]
        if len(data) < len(found):
            _refuse_withdrawn_files(data, found)
            if not data and urls.has_wildcard(entry) and not os.path.exists(entry):
                raise InputError(f"{path_name(entry)}: no file matches, but for bookkeeping such as {found[0]}")
        data = _under_own_names(sorted(data, key=lambda source: folders.natural_key(source.path)))
        if with_fractions and folders.have_fractions(source.path for source in data):
            data.sort(key=lambda source: folders.natural_key(source.path, with_fractions=True))
        files += data
    return Listing(_each_once(files), list(everything.values()))


def _each_once(files: list[Source]) -> list[Source]:
    """Each file under the first of its names. One that is linked into two partitions has rows in both."""
    partitions: dict[object, set[tuple[str, ...]]] = {}
    kept = []
    for source in files:
        seen, own = partitions.setdefault(source.identity, set()), source.partition[::-1]
        # From the innermost folder, since a relative path may leave out some that another name of the file has.
        if not any(known[: len(own)] == own[: len(known)] for known in seen):
            kept.append(source)
        seen.add(own)
    return kept


def _under_own_names(files: list[Source]) -> list[Source]:
    """Leaves out symbolic links to files that are there too, whose own names give their place and partition."""
    counts = Counter(source.identity for source in files)

    def links(source: Source) -> int:
        path = Path(source.path)
        return sum(step.is_symlink() for step in (path, *path.parents)) if counts[source.identity] > 1 else 0

    kept = {source.path for source in _each_once(sorted(files, key=links))}
    return [source for source in files if source.path in kept]


def _sources_of(entry: str, storage: urls.Storage) -> list[Source]:
    if urls.is_url(entry):
        return [Source(url, size, storage, version=version) for url, size, version in urls.find(entry, storage)]
    found = []
    for name in sorted(set(folders.matching(entry, urls.has_wildcard(entry)))):
        try:
            found.append(_local_source(name))
        except InputError:
            if folders.is_data(name, entry):
                raise
    return found


def _local_source(path: str) -> Source:
    with as_input_error(path):
        status = os.stat(path)
    if is_device(path):
        return Source(path, None, owner=this_process())
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: no permission to read it")
    if not stat.S_ISREG(status.st_mode):
        return Source(path, None)
    return Source(path, status.st_size, version=LocalVersion.of(status))


# The rest notices a table whose log has withdrawn files that still lie in its folder, as after an overwrite.

#: A commit of Delta Lake or of Databricks, and the folder that its names are relative to.
_COMMIT = re.compile(r"(.*/|)(?:_delta_log/\d+\.json|_committed_\d+)")
_SUMMARY = re.compile(r"(.*/|)_delta_log/\d+\.checkpoint\..*")
_REMEDY = "list the table's current files in `path`, or export it as plain Parquet"


def _refuse_withdrawn_files(data: list[Source], found: list[Source]) -> None:
    present = {source.path: source for source in data}
    logs = {source.path: source for source in found if source.path not in present}
    for log in logs.values():
        if (summary := _SUMMARY.fullmatch(log.path)) and f"{summary[1]}_delta_log/{0:020}.json" not in logs:
            raise InputError(f"{log}: this Delta table's early commits are gone, so some files may be old; {_REMEDY}")
        if commit := _COMMIT.fullmatch(log.path):
            for name in _withdrawn(log):
                if source := present.get(commit[1] + name) or present.get(commit[1] + unquote(name)):
                    raise InputError(f"{source}: {log} takes its rows out of the table; {_REMEDY}")


def _withdrawn(log: Source) -> Iterator[str]:
    with log.open() as file:
        lines = file.read().splitlines()
    for line in lines:
        with suppress(ValueError):  # A commit that was cut short has withdrawn nothing.
            match json.loads(line) if b'"remove' in line else None:
                case {"remove": {"path": str(name)}}:
                    yield name
                case {"removed": list(names)}:
                    yield from map(str, names)
