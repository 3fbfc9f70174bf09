"""The file under an HDF5 writer. It hides a failed write from HDF5, which would crash when it closed the file."""

from __future__ import annotations

import io
import os
from typing import Any


class GuardedFile(io.FileIO):
    """After a failure, what is written stays in memory. Call `check` after every step, so that this is little."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "w+")
        self._failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def write(self, data: Any) -> int:
        start, whole = self.tell(), memoryview(data).cast("B")
        done = 0
        try:
            while not self._failure and done < len(whole):
                done += os.pwrite(self.fileno(), whole[done:], start + done)
        except OSError as error:
            self._failure = error.with_traceback(None)  # Its frames would keep HDF5's buffer.
        if self._failure:
            self._unwritten.append((start, bytes(whole)))
        self.seek(start + len(whole))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        start, whole = self.tell(), memoryview(buffer).cast("B")
        done = 0
        while done < len(whole) and (count := super().readinto(whole[done:])):
            done += count
        whole[done:] = bytes(len(whole) - done)
        for offset, data in self._unwritten:
            first, last = max(start, offset), min(start + len(whole), offset + len(data))
            if first < last:
                whole[first - start : last - start] = data[first - offset : last - offset]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0
