"""Follows a growing file through rotation. Every byte is read once, also across a checkpoint.

The file may be renamed, copied or compressed. A name says little and inodes are used again, so a file is known by its
first bytes and by those last read.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io import formats
from hws.io.endless.reader import EndlessTextReader
from hws.io.files import compression, sources, urls
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.parsers import LineParser

_MARK_BYTES = 1024
#: How long a renamed file is still read, for a writer that has not noticed yet.
_RENAMED_FILE_SECONDS = 60
_LISTING_SECONDS = 1
#: An archive may be half made.
_UNREADABLE = (OSError, InputError, EOFError)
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
        if self.head.startswith(place.head):
            with suppress(*_UNREADABLE), Source(self.path, 0).open() as file:
                file.seek(place.offset - len(place.tail))
                return file.read(len(place.tail)) == place.tail
        return False

    def was(self, place: Place) -> bool:
        """Whether it is the file of that place, perhaps renamed or compressed since."""
        return self.head == place.head and (self.inode == place.inode or compression.is_compressed(self.path))


def look_at(path: str) -> FoundFile | None:
    """None if there is no such file, or nothing in it."""
    with suppress(*_UNREADABLE):
        if os.path.isfile(path):
            with Source(path, 0).open() as file:
                status = os.stat(path)
                if head := file.read(_MARK_BYTES):
                    return FoundFile(path, status.st_ino, status.st_mtime_ns, head)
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


@dataclass(eq=False)
class FollowReader(EndlessTextReader):
    """Reads a text file as it grows, and the files that take its place by rotation."""

    path: str
    _: KW_ONLY
    format: str = ""

    #: How long the end of a line is awaited in a file that was renamed.
    line_end_seconds = 1.0

    def __post_init__(self) -> None:
        path, *others = sources.entries(self.path)
        if others or urls.is_url(path) or sources.names_many(path):
            raise ValueError(f'only one local file can be followed, not {self.path!r}; use = "watch" takes a folder')
        if compression.is_compressed(path):
            raise ValueError(f"{path}: a compressed file cannot be followed")
        self.path = os.path.abspath(path)
        self.format = self.format or formats.format_of(path)
        super().__post_init__()
        self._current: Cursor | None = None
        #: The file that was last renamed, while its writer may still add to it.
        self._previous: Cursor | None = None
        #: The parser for the next file.
        self._parser = self.new_parser(self.path)
        #: The inode of the file that was last read under `path`. If that is still there, rotated files are copies.
        self._inode: int | None = None
        #: Where reading ends, once the job is stopping and has caught up with the rotations.
        self._stop_offset: int | None = None
        self._lists_at = 0.0

    def plan(self) -> None:
        if os.path.exists(self.path) and (sources.is_device(self.path) or not os.path.isfile(self.path)):
            raise InputError(f'{self.path}: only an ordinary file can be followed; use = "stdin" reads a pipe')
        if os.path.exists(self.path) and not os.access(self.path, os.R_OK):
            raise InputError(f"{self.path}: no permission to read it")

    def files(self) -> list[str]:
        return [self.path]

    def start(self) -> None:
        self._rotation = Rotation(self.path)
        if live := _status(self.path):
            self._inode = live.st_ino
        else:
            self.log.info("waiting for %s", self.path)

    def generate(self) -> Iterator[Any]:
        while True:
            with as_input_error(self.path):
                records = self._read_previous()
                records = self._read_current() if records is None else records
            yield self.wait() if records is None else self.item(records)

    def finish(self) -> None:
        for cursor in filter(None, (self._previous, self._current)):
            self.warn_of_unread(cursor.parser)
            cursor.close()
        super().finish()

    def save_state(self) -> Any:
        cursors = [cursor and (cursor.place, cursor.parser) for cursor in (self._previous, self._current)]
        return cursors, self._rotation, self._parser, self._inode

    def restore_state(self, state: Any) -> None:
        (previous, current), self._rotation, self._parser, self._inode = state
        if previous and (file := self._rotation.locate(previous[0])) and file.inode == previous[0].inode:
            self._previous = Cursor(file.path, previous[1], previous[0])
        if current and current[0].offset:
            self._current = self._reopen(*current)
            if not self._current:
                raise InputError(
                    f"{self.path}: the file that was read up to byte {current[0].offset} at the checkpoint is gone, "
                    "and lines after that would be lost; put it back into its folder, or remove the checkpoint"
                )

    def _read_previous(self) -> list[Any] | None:
        if not (cursor := self._previous) or self._stop_offset is not None:
            return None
        if data := cursor.peek(self.read_bytes):
            return cursor.parser.feed(cursor.accept(data), self.fault)
        return self._drop_previous() if time.monotonic() - cursor.grew_at > _RENAMED_FILE_SECONDS else None

    def _drop_previous(self) -> list[Any]:
        cursor, self._previous = self._previous, None
        if not cursor:
            return []
        cursor.close()
        return cursor.parser.end(self.fault)

    def _read_current(self) -> list[Any] | None:
        """None if there is nothing to do for now."""
        cursor = self._current = self._current or self._open_next()
        if not cursor:
            return None
        live = _status(self.path)  # Before the read, so that a file is left only after a read that came later.
        is_live = live is not None and live.st_ino == cursor.place.inode
        if live and is_live:
            self._inode = live.st_ino
            if self.stopping and self._stop_offset is None:
                self._stop_offset = live.st_size
        data = cursor.peek(self.read_bytes)
        if data is None:
            return self._on_truncation(cursor)
        is_doubtful = is_live and not cursor.place.is_distinct and (data or self._is_time_to_list())
        if is_doubtful and (missed := self._missed()) and missed[0].holds(cursor.place):
            cursor.close()  # It was copied and truncated, and what it has now only looks the same.
            self._current, self._stop_offset = Cursor(missed[0].path, cursor.parser, cursor.place), None
            return []
        if self._stop_offset is not None and cursor.place.offset >= self._stop_offset:
            return None
        if data:
            return cursor.parser.feed(cursor.accept(data), self.fault)
        return None if is_live else self._on_end(cursor, live)

    def _open_next(self) -> Cursor | None:
        missed = self._missed() if os.path.exists(self.path) or self._is_time_to_list() else []
        try:
            return Cursor(missed[0].path if missed else self.path, self._parser)
        except FileNotFoundError:
            return None

    def _is_time_to_list(self) -> bool:
        """Without a sign of rotation, the folder is not listed at every look."""
        is_time = self.stopping or time.monotonic() >= self._lists_at
        if is_time:
            self._lists_at = time.monotonic() + _LISTING_SECONDS
        return is_time

    def _missed(self) -> list[FoundFile]:
        """The rotated files that are unread, but for a copy whose original has not been truncated yet."""
        files, live = self._rotation.missed(), look_at(self.path)
        is_early = files and live and live.inode == self._inode and live.head.startswith(files[-1].head)
        return files[:-1] if is_early else files

    def _on_truncation(self, cursor: Cursor) -> list[Any]:
        cursor.close()
        self._current, self._stop_offset = self._reopen(cursor.place, cursor.parser), None
        if not self._current:
            self.log.warning("%s was truncated, and no copy is beside it; reading it from its start", self.path)
            self.warn_of_unread(cursor.parser)
            self._parser = cursor.parser.successor(keeps_rest=False)
        return []

    def _on_end(self, cursor: Cursor, live: os.stat_result | None) -> list[Any] | None:
        """The file has been read to its end, and its name now means another file or none."""
        is_copy = live is not None and live.st_ino == self._inode
        is_deleted = not (cursor.status().st_nlink or is_copy or cursor.is_archive)
        if is_deleted and cursor.place.offset and (file := look_at(self.path)) and file.holds(cursor.place):
            cursor.close()  # Replaced by a longer version, as rsync does.
            self._current = Cursor(self.path, cursor.parser, cursor.place)
            return []
        is_awaited = cursor.parser.rest and time.monotonic() - cursor.grew_at < self.line_end_seconds
        has_successor = (live and live.st_size) or (self._is_time_to_list() and self._missed())
        if not (self.stopping or is_copy) and (is_awaited or not has_successor):
            return None
        # The writer of a file that was copied knows nothing of it, and goes on in the middle of its line.
        records = self._drop_previous() + ([] if is_copy else cursor.parser.end(self.fault))
        self._parser = cursor.parser.successor(keeps_rest=is_copy)
        self._rotation.locate(cursor.place)  # To learn how rotated files are named.
        self._rotation.note(cursor.place)
        if is_copy or is_deleted or cursor.is_archive:
            cursor.close()
        else:
            self._previous = cursor
        self._current = self._stop_offset = None
        return records

    def _reopen(self, place: Place, parser: LineParser) -> Cursor | None:
        live = look_at(self.path)
        file = self._rotation.locate(place) or (live if live and live.holds(place) else None)
        return file and Cursor(file.path, parser, place)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


class Cursor:
    """An open file, and the line that it is in. It gives no byte unless the file still holds those read before."""

    def __init__(self, path: str, parser: LineParser, place: Place | None = None) -> None:
        self.parser = parser
        self.is_archive = compression.is_compressed(path)
        self._files = ExitStack()
        self._raw = self._files.enter_context(open(path, "rb", buffering=0))  # noqa: SIM115
        self.place = place or Place(0)
        self.place.inode = self.status().st_ino
        self.grew_at = time.monotonic()
        if self.is_archive:
            self._archive = self._files.enter_context(compression.wrap(self._raw, path, "rb"))
            self._archive.seek(self.place.offset)

    def status(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    def peek(self, count: int) -> bytes | None:
        """The next bytes. None if the file no longer has those that were read."""
        if self.is_archive:
            return self._archive.read(count)
        place, number = self.place, self._raw.fileno()
        data = os.pread(number, len(place.tail) + count, place.offset - len(place.tail))
        is_intact = data.startswith(place.tail) and os.pread(number, len(place.head), 0) == place.head
        return data[len(place.tail) :] if is_intact else None

    def accept(self, data: bytes) -> bytes:
        """Moves past what `peek` gave, and returns the text in it."""
        # A writer that does not append leaves a hole in a truncated file.
        text = data if self.place.tail.strip(b"\0") else data.lstrip(b"\0")
        self.place.advance(data)
        self.grew_at = time.monotonic()
        return text

    def close(self) -> None:
        self._files.close()
