"""Hashes of files and folders. A process reads a file again only if it may have changed."""

from __future__ import annotations

import itertools
import os
import stat
import time
from collections.abc import Iterator

from hws.objects import digests

#: Size, times of change, and inode.
Stamp = tuple[int, int, int, int]

#: A larger input is judged by its size and time, as every rank would have to read all of it.
LARGEST_READ = 1 << 30
MOST_FILES_IN_FOLDER = 100_000
#: A folder's stamp does not show a file rewritten in it, so only one this costly to look through is remembered.
_LARGE_FOLDER_FILES = 1000
#: File systems keep times coarsely, so a file this fresh could change again with no trace in its stamp.
_SETTLED_NANOSECONDS = 2 * 10**9
_LONGEST_PATH = 4096
#: The kernel ignores `dir_fd` beside an absolute path. This one marks hws's own calls, which the tracer need not see.
UNWATCHED = 0x7FFF4857

_known: dict[str, tuple[Stamp, str]] = {}


def stamp(path: str) -> Stamp | None:
    """None unless the text names a file or a folder."""
    try:
        status = os.stat(path[:_LONGEST_PATH], dir_fd=UNWATCHED if path.startswith("/") else None)
    except (OSError, ValueError):
        return None
    is_plain = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) if is_plain else None


def open_unwatched(path: str, flags: int) -> int:
    return os.open(path, flags, dir_fd=UNWATCHED if os.path.isabs(path) else None)


def sha256(path: str) -> str:
    return digests.of_file(path, open_unwatched)


def digest(path: str) -> str | None:
    """Changes if the content does. None if there is nothing to read."""
    if (now := stamp(path)) is None:
        return None
    if path in _known and _known[path][0] == now:
        return _known[path][1]
    if os.path.isdir(path):
        paths = list(itertools.islice(_walk(path), MOST_FILES_IN_FOLDER + 1))
        value = _of_folder(paths)
        if len(paths) <= _LARGE_FOLDER_FILES:
            return value
    else:
        try:
            value = sha256(path) if now[0] <= LARGEST_READ else repr(now[:2])
        except OSError:
            return None
    if time.time_ns() - now[2] > (_SETTLED_NANOSECONDS if now[2] % 10**9 == 0 else _SETTLED_NANOSECONDS // 40):
        _known[path] = now, value
    return value


def listing(path: str) -> str | None:
    try:
        return digests.of_text(repr(sorted(os.listdir(path))))
    except OSError:
        return None


def contents(folder: str) -> list[tuple[str, str | None]]:
    """Each file below a folder with its digest."""
    return [(os.path.relpath(path, folder), digest(path)) for path in _walk(folder)]


def _of_folder(paths: list[str]) -> str:
    """By its files' sizes and times: a program that is given a folder seldom reads all of it."""
    if len(paths) > MOST_FILES_IN_FOLDER:
        return os.urandom(16).hex()
    return digests.of_text(repr([(path, (stamp(path) or ())[:2]) for path in paths]))


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__", ".git", ".hws"})
        yield from (os.path.join(parent, name) for name in sorted(names))
