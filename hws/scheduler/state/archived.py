"""A pickle as a file whose bytes lie in a checkpoint's archive, so that it is never whole in memory."""

import io
from collections.abc import Iterable
from typing import Any

from hws.batch_store import Archive
from hws.errors import InputError

_BLOCK_BYTES = 4 << 20


class ArchiveError(InputError):
    """The archive cannot be written, which is no fault of the state."""


class PickleSink:
    """One that stays within a block is not written at all, and is left in `held`."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.held = bytearray()
        self.places: list[Any] = []

    def write(self, data: Any) -> None:
        rest = memoryview(data).cast("B")
        while len(self.held) + len(rest) > _BLOCK_BYTES:
            room = _BLOCK_BYTES - len(self.held)
            self.held += rest[:room]
            try:
                self.places.append(self.archive.write(self.held))
            except InputError as error:
                raise ArchiveError(*error.args) from None
            self.held, rest = bytearray(), rest[room:]
        self.held += rest

    def getvalue(self) -> tuple[list[Any], bytearray]:
        return self.places, self.held


class PickleSource(io.RawIOBase):
    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = iter(blocks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class NoArchive:
    """Drops what it is given."""

    memory: int | None = None

    def write(self, data: Any) -> None: ...

    def keep(self, place: Any) -> None: ...

    def read(self, place: Any) -> None: ...
