"""A text output that is written in place. It grows by whole lines, or by whole members of an archive."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from typing import Any

from hws.io.files import compression
from hws.io.writing.output import Output

_HELD_BYTES = 1 << 20


class GrowingOutput(Output):
    def __init__(self, path: str, checksum: int = 0) -> None:
        super().__init__(path, None)
        #: The CRC-32 of all that the file holds.
        self.checksum = checksum
        self._held = bytearray()

    def stage(self) -> None:
        os.makedirs(os.path.dirname(self.target), exist_ok=True)

    def open(self) -> Any:
        self._file = self._files.enter_context(open(self.target, "ab"))  # noqa: SIM115
        return self

    def write(self, data: bytes) -> None:
        self._held += data
        if len(self._held) >= _HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._append()

    def sync(self) -> int:
        """Makes all durable, and returns the file's size."""
        self.flush()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        if not self.sync():
            self._append()  # An empty archive has one member.
        self._files.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.flush()
        super().discard()

    def _append(self) -> None:
        data, self._held = bytes(self._held), bytearray()
        if compression.is_compressed(self.path):
            data = compression.compressed(data, self.path)
        self._file.write(data)
        self._file.flush()
        self.checksum = zlib.crc32(data, self.checksum)
