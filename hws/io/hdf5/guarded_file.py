"""The file under an HDF5 writer. It hides a failed write from HDF5, which would crash when it closed the file."""

from __future__ import annotations

import io
import os
from typing import Any

from hws.errors import InputError


class GuardedFile(io.RawIOBase):
    """After a failure, what is written stays in memory. Call `check` after every step, so that this is little."""

    def __init__(self, file: Any) -> None:
        """`file` has no buffer. Its owner closes it."""
        self._file = file
        self._failure: Exception | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def write(self, data: Any) -> int:
        start, whole = self._file.tell(), memoryview(data).cast("B")
        done = 0
        try:
            while not self._failure and done < len(whole):
                done += self._file.write(whole[done:])
        except (OSError, InputError) as error:
            self._fail(error)
        if self._failure:
            self._unwritten.append((start, bytes(whole)))
            self._file.seek(start + len(whole))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        start, whole = self._file.tell(), memoryview(buffer).cast("B")
        done = 0
        while done < len(whole) and (count := self._file.readinto(whole[done:])):
            done += count
        whole[done:] = bytes(len(whole) - done)
        for offset, data in self._unwritten:
            first, last = max(start, offset), min(start + len(whole), offset + len(data))
            if first < last:
                whole[first - start : last - start] = data[first - offset : last - offset]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return self._file.truncate(size)
        except (OSError, InputError) as error:
            self._fail(error)
            return size or 0

    def _fail(self, error: Exception) -> None:
        # The frames of its traceback, and of the error behind it, would keep HDF5's buffer.
        error.__context__ = None
        self._failure = self._failure or error.with_traceback(None)
