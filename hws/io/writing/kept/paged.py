"""A file that is written at any offset, as HDF5's are, and can still go back to what it was at a snapshot.

It is written in whole pages, each with a checksum. A snapshot notes the checksums, and begins an undo log. Before a
page is first changed after that, its old bytes are made durable in the log. A resume puts them back.
"""

from __future__ import annotations

import io
import os
import struct
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from zlib_ng.zlib_ng import crc32

from hws.io.writing.kept import base

_PAGE_BYTES = 256 << 10
_HELD_PAGES = 32
#: An entry of an undo log is a page's number, and then its bytes.
_NUMBER = struct.Struct("<Q")


class PagesMark(NamedTuple):
    name: str
    undo_log: str
    size: int
    page_bytes: int
    checksums: array[int]

    def files(self) -> list[str]:
        return [self.name, self.undo_log]


@dataclass
class _UndoLog:
    path: Path
    #: How many pages the file had at the snapshot.
    pages: int
    saved: set[int] = field(default_factory=set)


class PagedFile(base.KeptFile):
    def __init__(self, keeper: base.Keeper, hidden_file: Callable[[], str]) -> None:
        super().__init__(keeper, hidden_file)
        self._page_bytes = _PAGE_BYTES
        self._size = self._position = 0
        #: The CRC-32 of each page on disk. Past its end, a file reads as zeros.
        self._checksums = array("I")
        #: The pages that have changed since they were last on disk.
        self._held: dict[int, bytearray] = {}
        #: One for each mark that a resume may still go back to.
        self._logs: list[_UndoLog] = []
        self._is_resumed = False

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def write(self, data: memoryview) -> int:
        if not self.closed:  # HDF5 writes its end even when it is given up.
            for number, within, part in self._parts(data):
                if number not in self._held:
                    if len(self._held) >= _HELD_PAGES:
                        self._write_held()
                    self._held[number] = self._checked_page(number)
                self._held[number][within : within + len(part)] = part
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def readinto(self, buffer: memoryview) -> int:
        for number, within, part in self._parts(buffer):
            if number in self._held:
                part[:] = memoryview(self._held[number])[within : within + len(part)]
            else:
                part[:] = self._read(number * self._page_bytes + within, len(part))
        self._position += len(buffer)
        return len(buffer)

    def truncate(self, size: int) -> int:
        """What is cut off becomes zeros, so that the undo logs get it."""
        position, self._position = self._position, size
        while self._position < self._size:
            self.write(memoryview(bytes(min(self._page_bytes, self._size - self._position))))
        self._size, self._position = size, position
        return size

    def sync(self) -> PagesMark | None:
        """None if nothing has been written."""
        if not self._size:
            return None
        self._write_held()
        with self._changing() as file:
            os.fsync(file.fileno())
        if self.is_hidden:  # No snapshot of this run will count.
            return None
        assert self.path
        log = _UndoLog(self._keeper.create_output(), len(self._checksums))
        self._logs.append(log)
        return PagesMark(self.path.name, log.path.name, self._size, self._page_bytes, self._checksums[:])

    def forget_earlier_logs(self) -> None:
        self._logs = self._logs[-1:]

    def go_on(self, stored_mark: tuple[Any, ...]) -> None:
        mark = PagesMark(*stored_mark)
        self._take_over(mark.name)
        self._held.clear()
        self._size, self._page_bytes, self._checksums = mark.size, mark.page_bytes, mark.checksums[:]
        self._is_resumed = True
        log = _UndoLog(self._keeper.folder / mark.undo_log, len(self._checksums))
        with self._changing() as file, base.writing(log.path), open(log.path, "rb") as entries:
            while len(entry := entries.read(_NUMBER.size + self._page_bytes)) > _NUMBER.size:
                (number,), page = _NUMBER.unpack_from(entry), entry[_NUMBER.size :]
                # An entry that a crash has torn is of a page that was not changed yet.
                if number < log.pages and crc32(page) == self._checksums[number]:
                    self._put(file, number, page)
            file.truncate(log.pages * self._page_bytes)
            os.fsync(file.fileno())
        self._check(first=max(0, log.pages - base.TAIL_BYTES // self._page_bytes - 1))
        if self.path and self.path.name == mark.name:  # If it is a copy, the snapshot's own file stays as it is.
            with base.writing(log.path):
                os.truncate(log.path, 0)
            self._logs = [log]

    def close(self) -> None:
        if self.closed:
            return
        self._write_held()
        with self._changing() as file:
            file.truncate(self._size)
            os.fsync(file.fileno())
        if self._is_resumed:
            self._check(first=0)
        self.abandon()

    def _parts(self, data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        """From the current position on: each page's number, the offset within it, and its part of `data`."""
        done = 0
        while done < len(data):
            number, within = divmod(self._position + done, self._page_bytes)
            part = data[done : done + self._page_bytes - within]
            yield number, within, part
            done += len(part)

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset) if self._file and not self.closed else b""
        return data.ljust(size, b"\0")

    def _checked_page(self, number: int) -> bytearray:
        if number >= len(self._checksums):
            return bytearray(self._page_bytes)
        page = bytearray(self._read(number * self._page_bytes, self._page_bytes))
        if crc32(page) != self._checksums[number]:
            if not self.is_hidden:
                self._keeper.check_claim()  # Another run that has taken over is likelier than damage.
            raise base.damaged(self.path)
        return page

    def _check(self, first: int) -> None:
        for number in range(first, len(self._checksums)):
            self._checked_page(number)

    def _write_held(self) -> None:
        with self._changing() as file:
            for log in self._logs:
                self._save_old_pages(log)
            if (added := max(self._held, default=-1) + 1 - len(self._checksums)) > 0:
                self._checksums.extend([crc32(bytes(self._page_bytes))] * added)
            for number, page in sorted(self._held.items()):
                self._put(file, number, page)
                self._checksums[number] = crc32(page)
        self._held.clear()

    def _save_old_pages(self, log: _UndoLog) -> None:
        if numbers := [number for number in self._held if number < log.pages and number not in log.saved]:
            with open(log.path, "ab") as entries:
                for number in numbers:
                    entries.writelines((_NUMBER.pack(number), self._checked_page(number)))
                entries.flush()
                os.fsync(entries.fileno())
            log.saved.update(numbers)

    def _put(self, file: io.FileIO, number: int, page: bytes | bytearray) -> None:
        file.seek(number * self._page_bytes)
        base.write_all(file, page)
