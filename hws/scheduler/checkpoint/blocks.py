"""The one file format of a checkpoint: blocks of bytes, each after its length and its CRC-32."""

import os
import pickle
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from zlib_ng.zlib_ng import crc32

from hws.errors import InputError
from hws.io.writing.in_checkpoint import writing
from hws.support import secrets, stored_names

_PREFIX = struct.Struct("<QI")


class Extent(NamedTuple):
    """A run of blocks in one of the checkpoint's files."""

    file: str
    start: int
    stop: int


class BlockWriter:
    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / name
        self.size = 0
        with writing(self.path):
            self.file = open(self.path, "xb", opener=open_new)  # noqa: SIM115

    def add(self, *pieces: Any) -> None:
        """One block, of the pieces joined."""
        length = sum(memoryview(piece).nbytes for piece in pieces)
        checksum = _seed(length)
        for piece in pieces:
            checksum = crc32(piece, checksum)
        with writing(self.path):
            self.file.writelines((_PREFIX.pack(length, checksum), *pieces))
        self.size += _PREFIX.size + length

    def add_value(self, value: Any) -> None:
        """Large buffers are written from where they are, with no copy."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        self.add(struct.pack("<Q", len(buffers)), pickled)
        for buffer in buffers:
            self.add(buffer.raw())

    def since(self, start: int) -> Extent:
        return Extent(self.path.name, start, self.size)

    def sync(self) -> None:
        with writing(self.path):
            self.file.flush()
            os.fsync(self.file.fileno())

    def close(self) -> None:
        """What was not synced is of no use to anyone."""
        self.file.raw.close()


def open_new(path: str, flags: int) -> int:
    """State may hold the job's secrets, and a resume needs them. So only the owner may read such a job's files."""
    return os.open(path, flags, 0o600 if secrets.are_known() else 0o666)


def read_blocks(folder: Path, extent: Extent) -> Iterator[bytearray]:
    path, position = folder / extent.file, extent.start
    try:
        with open(path, "rb") as file:
            file.seek(position)
            while position < extent.stop:
                length, checksum = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size, b"\xff"))
                block = bytearray(min(length, max(0, extent.stop - position)))
                if file.readinto(block) != length or crc32(block, _seed(length)) != checksum:
                    raise InputError(f"{path}: the checkpoint is damaged at byte {position}")
                yield block
                position += _PREFIX.size + length
    except OSError as error:
        raise InputError(f"{path}: the checkpoint cannot be read: {error.strerror}") from None


def read_value(blocks: Iterator[bytearray]) -> Any:
    first = memoryview(next(blocks))
    (count,) = struct.unpack_from("<Q", first)
    return stored_names.loads(first[8:], [next(blocks) for _ in range(count)])


def _seed(length: int) -> int:
    """Covers the length too, so that a hole of zeros is not a run of valid, empty blocks."""
    return crc32(struct.pack("<Q", length))
