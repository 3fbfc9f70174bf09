"""Reads on in one open file. It gives no byte unless the file still holds those that were read before."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack

from hws.io.endless.parsers import LineParser
from hws.io.endless.rotation import Place
from hws.io.files import compression


class Cursor:
    """An open file, and the line that it is in."""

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
