"""The temporary file that takes what does not fit in memory. It has no name, so it cannot be left behind."""

import os
import struct
import tempfile
import weakref
from contextlib import suppress
from typing import IO

from hws.errors import InputError

_LENGTH = struct.Struct("<q")


def scratch_folder() -> str:
    """The one place for what a job keeps on disk only while it runs."""
    return os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()


def scratch_variable() -> str:
    """The one to set for another scratch folder."""
    return "SLURM_TMPDIR" if os.environ.get("SLURM_TMPDIR") else "TMPDIR"


class SpillFile:
    """Blocks of bytes, added at the end and read by their offsets in any order. For rows, see `BatchStore`."""

    def __init__(self, folder: str | None = None) -> None:
        self._own_folder = folder
        #: The offset that the next block will get.
        self.size = 0
        try:
            self._file = tempfile.TemporaryFile(dir=folder or scratch_folder(), prefix=".hws-")  # noqa: SIM115
        except OSError as error:
            raise self._cannot_write(error) from None
        #: Gives the room on the disk back. So does dropping the last reference.
        self.close = weakref.finalize(self, _close, self._file)

    def append(self, *pieces: bytes | bytearray | memoryview) -> int:
        """Writes the pieces, which must be flat bytes, as one block. Returns its offset."""
        try:
            self._file.seek(self.size)
            self._file.writelines((_LENGTH.pack(sum(map(len, pieces))), *pieces))
            self._file.flush()  # A full disk must show now, and not at some later read.
        except OSError as error:
            raise self._cannot_write(error) from None
        offset, self.size = self.size, self._file.tell()
        return offset

    def read(self, offset: int) -> tuple[memoryview, int]:
        """The block at an offset, in writable memory of its own, and the offset of what follows it."""
        self._file.seek(offset)
        (length,) = _LENGTH.unpack(self._file.read(_LENGTH.size))
        block = bytearray(length)
        self._file.readinto(block)
        return memoryview(block), offset + _LENGTH.size + length

    def _cannot_write(self, error: OSError) -> InputError:
        remedy = "make room there" if self._own_folder else f"set {scratch_variable()} to a larger disk"
        return InputError(f"cannot spill to {self._own_folder or scratch_folder()}: {error.strerror}; {remedy}")


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # After a failed write, closing tries the write again.
        file.close()
