"""Knows a growing file again after it was renamed, copied or compressed, and finds the files that came after it.

A name says little and inodes are used again, so a file is known by its first bytes and by those last read.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from hws.errors import InputError
from hws.io.files import compression
from hws.io.files.opening import Source

_MARK_BYTES = 1024
_NUMBERS = r"\d[\d._:T-]*"


@dataclass
class Place:
    """How far a file has been read."""

    inode: int
    offset: int = 0
    head: bytes = b""
    tail: bytes = b""

    @property
    def is_distinct(self) -> bool:
        """Enough has been read to tell the file from one that begins alike."""
        return self.offset >= _MARK_BYTES

    def advance(self, data: bytes) -> None:
        self.offset += len(data)
        self.head += data[: _MARK_BYTES - len(self.head)]
        self.tail = (self.tail + data[-_MARK_BYTES:])[-_MARK_BYTES:]


class FoundFile(NamedTuple):
    path: str
    inode: int
    changed_at: int
    head: bytes

    def holds(self, place: Place) -> bool:
        """Whether it has the bytes that were read up to that place."""
        return self.head.startswith(place.head) and _peek(self.path, place.offset, len(place.tail)) == place.tail

    def was(self, place: Place) -> bool:
        """Whether it is the file of that place, perhaps renamed or compressed since."""
        return self.head == place.head and (self.inode == place.inode or compression.is_compressed(self.path))


def look_at(path: str) -> FoundFile | None:
    """None if there is no such file, or nothing in it."""
    with suppress(OSError, InputError, EOFError):  # An archive may be half made.
        if os.path.isfile(path):
            with Source(path, 0).open() as file:
                status = os.stat(path)
                if head := file.read(_MARK_BYTES):
                    return FoundFile(path, status.st_ino, status.st_mtime_ns, head)
    return None


def _peek(path: str, end: int, count: int) -> bytes | None:
    with suppress(OSError, InputError, EOFError), Source(path, 0).open() as file:
        file.seek(end - count)
        return file.read(count)
    return None


class Rotation:
    """The files beside a followed one. Those that were there when following began are never read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.stem = os.path.splitext(os.path.basename(path))[0]
        #: What follows the stem in the names of rotated files.
        self.endings = {re.escape(os.path.splitext(path)[1]) + rf"[._-]({_NUMBERS}|old)"}
        #: The files that are not to be read: those from before the start, and those that are done.
        self.seen = [Place(file.inode, head=file.head) for file in self._files_with_stem()]

    def locate(self, place: Place) -> FoundFile | None:
        """The file that has what was read: the same one under any name, or else a copy."""
        same = filter(None, (look_at(path) for path in self._paths_in_folder() if _inode(path) == place.inode))
        copies = sorted(
            self._unseen(self._files_with_stem()), key=lambda file: (not self._is_rotated(file), self._age(file))
        )
        for file in [*same, *copies]:
            if file.holds(place):
                if file.path != self.path and os.path.basename(file.path).startswith(self.stem):
                    self.endings.add(_NUMBERS.join(map(re.escape, re.split(_NUMBERS, self._ending(file)))))
                return file
        return None

    def note(self, place: Place) -> None:
        """Notes that the file of this place has been read to its end."""
        heads = {file.head for file in self._files_with_stem()}
        self.seen = [*(old for old in self.seen if old.head in heads), place]

    def missed(self) -> list[FoundFile]:
        """Rotated files that nobody has read, oldest first."""
        return sorted(filter(self._is_rotated, self._unseen(self._files_with_stem())), key=self._age)

    def _age(self, file: FoundFile) -> tuple[int, list[int]]:
        """Among files of one instant, a higher count is older and a higher date is newer."""
        numbers = map(int, re.findall(r"\d+", self._ending(file)))
        return file.changed_at, [-number if number < 1000 else number for number in numbers]

    def _unseen(self, files: list[FoundFile]) -> list[FoundFile]:
        return [file for file in files if not any(map(file.was, self.seen))]

    def _is_rotated(self, file: FoundFile) -> bool:
        return any(re.fullmatch(ending, self._ending(file)) for ending in self.endings)

    def _ending(self, file: FoundFile) -> str:
        name = os.path.basename(file.path)[len(self.stem) :]
        return name[: len(name) - len(compression.extensions(name and file.path)[1])]

    def _files_with_stem(self) -> list[FoundFile]:
        paths = [path for path in self._paths_in_folder() if os.path.basename(path).startswith(self.stem)]
        return [file for path in paths if path != self.path and (file := look_at(path))]

    def _paths_in_folder(self) -> list[str]:
        folder = os.path.dirname(self.path)
        try:
            return [os.path.join(folder, name) for name in os.listdir(folder)]
        except (FileNotFoundError, PermissionError):
            return [self.path]


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
