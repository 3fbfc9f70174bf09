"""Watches a folder, and reads each file once it is finished, with the reader of its format."""

from __future__ import annotations

import fnmatch
import glob
import json
import math
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from hws.batches import Records, Wait
from hws.errors import InputError, suggest
from hws.io import formats
from hws.io.endless.reader import EndlessReader
from hws.io.files import folders, sources, urls
from hws.io.files.opening import as_input_error
from hws.io.reading.reader import FileReader
from hws.io.reading.shares import Position
from hws.objects import signatures

_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", "~")
_SCAN_SECONDS = 0.1
#: The most that a stop waits for files to settle.
_LAST_SETTLE_SECONDS = 2.0
_NAMES_KEPT = 1000


class Stamp(NamedTuple):
    """What tells a file from a later version of it. It stays the same when the file is renamed."""

    inode: int
    size: int
    changed_at: int


class WatchReader(EndlessReader):
    """Options that it does not know go to the format's reader."""

    def __init__(
        self,
        path: str,
        pattern: str | None = None,
        format: str | None = None,
        settle: float = 1.0,
        errors: str = "fail",
        **options: Any,
    ) -> None:
        super().__init__(errors=errors)
        folder, *others = sources.entries(path)
        if pattern is None and not os.path.isdir(folder) and urls.has_wildcard(os.path.basename(folder)):
            folder, pattern = os.path.split(folder)
        if others or urls.is_url(folder) or (urls.has_wildcard(folder) and not os.path.isdir(folder)):
            raise ValueError(f"only one local folder can be watched, not {path!r}")
        if type(settle) not in (int, float) or not 0 <= settle < math.inf:
            raise ValueError(f"`settle` must be a number of seconds, not {settle!r}")
        if not isinstance(pattern, str | None):
            raise ValueError(f'`pattern` must be text such as "*.csv", not {pattern!r}')
        self.folder, self.pattern, self.settle = os.path.abspath(folder), pattern or "*", settle
        self.format, self.options = format, options
        if format is not None and format not in formats.FORMATS:
            raise ValueError(f"unknown format {format!r}; {suggest(format, formats.FORMATS)}")
        if options:
            self._reader_for(self.pattern)
        #: The files that were read, each with a checksum of its start.
        self._done: dict[str, tuple[Stamp, int]] = {}
        #: The files that are still unread, each with the time when it was last seen to change.
        self._settling: dict[str, tuple[Stamp, float]] = {}
        #: The file that is half read. `_position` is the place in it.
        self._reading: tuple[str, Stamp] | None = None
        self._position = Position()
        #: With checkpoints, a file in the run directory that gets a line for each input as it is begun.
        self._read_list: str | None = None

    def plan(self) -> None:
        if os.path.exists(self.folder) and not os.path.isdir(self.folder):
            raise InputError(f'{self.folder}: is no folder; use = "follow" takes a file')

    def patterns(self) -> list[str]:
        return [os.path.join(glob.escape(self.folder), below, self.pattern) for below in ("", "*")]

    def start(self) -> None:
        if not os.path.exists(self.folder):
            self.log.info("waiting for %s", self.folder)

    def generate(self) -> Iterator[Any]:
        if self._reading:
            yield from self._read(*self._reading)
        while not self.stopping:
            began = time.monotonic()
            finished = self._scan(self.settle)
            pause = max(_SCAN_SECONDS, 100 * (time.monotonic() - began))  # A huge folder is scanned less often.
            for file in finished:
                yield from self._read(*file)
            if not self.stopping:
                yield Wait(pause)
        yield from self._read_last()

    def save_state(self) -> Any:
        listed_bytes = 0
        if self.run_dir:
            self._read_list = str(self.run_dir / f"watched-{zlib.crc32(self.stream.encode()):08x}.jsonl")
            with suppress(OSError):
                listed_bytes = os.path.getsize(self._read_list)
        return self._done, self._reading, self._position, self._read_list, listed_bytes

    def restore_state(self, state: Any) -> None:
        self._done, self._reading, self._position, self._read_list, listed_bytes = state
        if self._reading and not (os.path.exists(self._reading[0]) and _has_stamp(*self._reading)):
            raise InputError(f"{self._reading[0]}: it was half read at the checkpoint, and has changed or gone since")
        if self._read_list:
            self._check_still_there(self._read_list, listed_bytes)

    def _check_still_there(self, read_list: str, start: int) -> None:
        """The output goes back to the checkpoint, so the files that were read after it must be read again."""
        stamps = {stamp for _, stamp in self._files(self.folder)}
        with suppress(OSError, ValueError), open(read_list, "rb") as file:  # A kill may have cut the last line.
            file.seek(start)
            for path, stamp in map(json.loads, file):
                if Stamp(*stamp) not in stamps and not os.path.exists(path):
                    remedy = f"put it back, or remove {read_list} to go on without them"
                    raise InputError(
                        f"{path}: it was read after the checkpoint and is gone, with its records; {remedy}"
                    )

    def _read_last(self) -> Iterator[Any]:
        """What is there at the stop gets its time to settle. A `Wait` would end the reader."""
        settle = min(self.settle, _LAST_SETTLE_SECONDS)
        self._scan(settle)
        present_at_stop = set(self._settling)
        until = max((since + settle for _, since in self._settling.values()), default=0)
        while time.monotonic() < until:
            time.sleep(0.001)
            yield Records([])
        for path, stamp in self._scan(self.settle):
            if path in present_at_stop:
                yield from self._read(path, stamp)
        for path in sorted(self._settling):
            self.log.warning("%s is left unread, since it may not be finished", path)

    def _scan(self, settle: float) -> list[tuple[str, Stamp]]:
        """The files that are new and finished, oldest first."""
        now, present = time.monotonic(), dict(self._files(self.folder))
        unknown = {path: stamp for path, stamp in present.items() if self._done.get(path, (None,))[0] != stamp}
        known = {done[0]: done for done in self._done.values()} if unknown else {}
        settling = {}
        for path, stamp in unknown.items():
            if stamp in known and known[stamp][1] == _checksum(path):
                self._done[path] = known[stamp]
            else:
                before = self._settling.get(path)
                settling[path] = before if before and before[0] == stamp else (stamp, now)
        if len(self._done) > 2 * len(present) + _NAMES_KEPT:
            self._done = {path: done for path, done in self._done.items() if path in present}
        finished = {path for path, (_, since) in settling.items() if now - since >= settle}
        for path in _being_written(finished):
            finished.remove(path)
            settling[path] = present[path], now
        self._settling = settling
        return [(path, present[path]) for path in sorted(finished, key=lambda path: (present[path].changed_at, path))]

    def _files(self, folder: str) -> Iterator[tuple[str, Stamp]]:
        """Empty files are left out: they have nothing to read, or are about to be written."""
        with as_input_error(folder), suppress(FileNotFoundError):
            for entry in list(os.scandir(folder)):
                if _is_ignored(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    yield from self._files(entry.path)
                elif entry.is_file() and fnmatch.fnmatch(entry.name.lower(), self.pattern.lower()):
                    with suppress(FileNotFoundError):
                        if (stamp := _stamp(entry.stat())).size:
                            yield entry.path, stamp

    def _read(self, path: str, stamp: Stamp) -> Iterator[Any]:
        if not _has_stamp(path, stamp):  # It changed while others were read, so a later scan has it.
            return
        checksum = _checksum(path)
        try:
            if self._is_new(path, stamp, checksum):
                if self._read_list:
                    with suppress(OSError), open(self._read_list, "a", encoding="utf-8") as file:
                        file.write(json.dumps([path, stamp]) + "\n")
                reader = self._reader_for(path)
                reader.position, self._reading = self._position, (path, stamp)
                for item in reader.generate():
                    self._position = reader.position
                    yield item
        except InputError as error:
            self.fault(str(error))
        self._done[path] = stamp, checksum
        self._settling.pop(path, None)
        self._reading, self._position = None, Position()

    def _is_new(self, path: str, stamp: Stamp, checksum: int) -> bool:
        """A name may be used again for another file. A file that was only touched or copied is the same."""
        if path not in self._done:
            return True
        then, old_checksum = self._done[path]
        if stamp.inode != then.inode and stamp.changed_at != then.changed_at:
            return True
        if stamp.size > then.size and old_checksum == _checksum(path, then.size):
            remedy = 'write it under a name that ends in ".tmp" and rename it, or raise `settle`'
            raise InputError(f"{path}: it grew after it was taken for finished and read; {remedy}")
        return (stamp.size, checksum) != (then.size, old_checksum)

    def _reader_for(self, path: str) -> FileReader:
        name = self.format or formats.format_of(path)
        kind = formats.reader_class(name)
        taken = signatures.signature(kind).parameters.keys() - {"path", "index", "per_node", "storage"}
        for option in self.options.keys() - taken:
            hint = suggest(option, [*taken, "pattern", "format", "settle", "errors"])
            raise InputError(f'the format "{name}" of {path} takes no "{option}" (`format` names another); {hint}')
        reader = kind(path, **self.options)
        reader.takes_records = self.takes_records
        return reader


def _is_ignored(name: str) -> bool:
    return folders.is_unlisted(name) or folders.is_bookkeeping(name) or name.lower().endswith(_UNFINISHED)


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


def _has_stamp(path: str, stamp: Stamp) -> bool:
    with suppress(FileNotFoundError):
        return _stamp(os.stat(path)) == stamp
    return False


def _checksum(path: str, size: int | None = None) -> int:
    """Of the start and the end of the file's first `size` bytes."""
    with suppress(OSError), open(path, "rb") as file:  # Reading it will say what is wrong.
        size = os.fstat(file.fileno()).st_size if size is None else size
        count = min(size, 1 << 16)
        return zlib.crc32(os.pread(file.fileno(), count, 0) + os.pread(file.fileno(), count, size - count))
    return 0


def _being_written(paths: set[str]) -> set[str]:
    """Those that a process has open for writing, as far as this node's /proc shows."""
    real = {os.path.realpath(path): path for path in paths}
    found = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*") if paths else ():
        with suppress(OSError):
            if (path := real.get(os.readlink(link))) and os.lstat(link).st_mode & 0o200:
                found.add(path)
    return found
