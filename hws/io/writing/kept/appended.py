"""A file that is only appended to, but for a head that is written again at the end.

A snapshot notes its length and its checksum, and a resume cuts off what came later.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from zlib_ng.zlib_ng import crc32

from hws.errors import InputError
from hws.io.writing.kept import base

_BUFFER_BYTES = 1 << 20


class Mark(NamedTuple):
    """How far a file has come. The checksums are the CRC-32 of all before `size`, and of all before `tail_start`."""

    name: str
    size: int
    checksum: int
    tail_start: int
    checksum_before_tail: int
    #: The bytes at the start that no checksum covers.
    head_size: int = 0

    def files(self) -> list[str]:
        return [self.name]

    def check(self, folder: Path, *, whole: bool = False) -> None:
        path = folder / self.name
        start, checksum = (self.head_size, 0) if whole else (self.tail_start, self.checksum_before_tail)
        left = self.size - start
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(start)
                while left and (data := file.read(min(left, _BUFFER_BYTES))):
                    left, checksum = left - len(data), crc32(data, checksum)
        except OSError as error:
            raise InputError(f"{path}: the checkpoint cannot be read: {error.strerror}") from None
        if left or checksum != self.checksum:
            raise base.damaged(path)


class AppendedFile(base.KeptFile):
    def __init__(self, keeper: base.Keeper, hidden_file: Callable[[], str]) -> None:
        super().__init__(keeper, hidden_file)
        self._held = bytearray()
        self._size = self._checksum = self._head_size = 0
        #: Two earlier sizes, each with its checksum. The tail begins at the first.
        self._milestones = [(0, 0), (0, 0)]
        self._is_resumed = False

    def __enter__(self) -> AppendedFile:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if self.closed:  # Compressors write their ends even when they are given up.
            return view.nbytes
        if view.nbytes >= _BUFFER_BYTES:
            self._write_held()
            self._append(view.cast("B"))
        else:
            self._held += view
            if len(self._held) >= _BUFFER_BYTES:
                self._write_held()
        return view.nbytes

    def write_head(self, head: bytes) -> None:
        if not self._head_size:
            self._append(memoryview(head))
            self._head_size, self._checksum = len(head), 0
            self._milestones = [(len(head), 0)] * 2
            return
        assert len(head) == self._head_size
        with self._changing() as file:
            os.pwrite(file.fileno(), head, 0)

    def flush(self) -> None:
        """No other process reads it before a snapshot or the end."""

    def tell(self) -> int:
        return self._size + len(self._held)

    def read_at(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            self._write_held()
        assert self.path
        with base.writing(self.path), open(self.path, "rb") as file:
            file.seek(offset)
            return file.read(min(size, self._size - offset))

    def sync(self) -> Mark | None:
        """None if nothing has been written."""
        self._write_held()
        if not (self._file and self.path):
            return None
        with base.writing(self.path):
            os.fsync(self._file.fileno())
        return Mark(self.path.name, self._size, self._checksum, *self._milestones[0], self._head_size)

    def go_on(self, stored_mark: tuple[Any, ...]) -> None:
        mark = Mark(*stored_mark)
        self._take_over(mark.name)
        with self._changing() as file:
            file.truncate(mark.size)
            file.seek(mark.size)
        self._held.clear()
        self._head_size = mark.head_size
        self._size, self._checksum, self._is_resumed = mark.size, mark.checksum, True
        self._milestones = [(mark.tail_start, mark.checksum_before_tail), (mark.size, mark.checksum)]

    def close(self) -> None:
        if self.closed:
            return
        self._append(memoryview(b""))  # An empty output has a file too.
        mark = self.sync()
        assert mark and self._file
        if self._is_resumed:
            self._file.truncate(mark.size)  # The run that this one took over from may have written once more.
            mark.check(self._keeper.folder, whole=True)
        self.abandon()

    def _write_held(self) -> None:
        if self._held:
            held, self._held = self._held, bytearray()
            self._append(memoryview(held))

    def _append(self, data: memoryview) -> None:
        with self._changing() as file:
            self._size, self._checksum = self._size + len(data), crc32(data, self._checksum)
            base.write_all(file, data)
        if self._size - self._milestones[1][0] >= base.TAIL_BYTES:
            self._milestones = [self._milestones[1], (self._size, self._checksum)]
            if hasattr(os, "posix_fadvise"):  # Starts the writing to disk, so that the job hardly waits at a snapshot.
                os.posix_fadvise(file.fileno(), self._milestones[0][0], 0, os.POSIX_FADV_DONTNEED)
