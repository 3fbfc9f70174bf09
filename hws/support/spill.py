"""The temporary file that takes what does not fit in memory. It has no name, so it cannot be left behind."""

import os
import pickle
import struct
import tempfile
import weakref
from contextlib import suppress
from typing import IO, Any

from hws.support.errors import InputError

_LENGTH = struct.Struct("<q")


def scratch_folder() -> str:
    """The one place for what a job keeps on disk only while it runs."""
    return os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()


def scratch_variable() -> str:
    """The one to set for another scratch folder."""
    return "SLURM_TMPDIR" if os.environ.get("SLURM_TMPDIR") else "TMPDIR"


class SpillFile:
    """Blocks of bytes and pickled values, added at the end and read by their offsets in any order.

    Large buffers, such as an array's or an Arrow batch's, pass between their own memory and the file with no copy.
    """

    def __init__(self, folder: str | None = None) -> None:
        self._own_folder = folder
        #: The offset that the next block or value will get.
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
            return self._end_entry()
        except OSError as error:
            raise self._cannot_write(error) from None

    def read(self, offset: int) -> tuple[memoryview, int]:
        """The block at an offset, in writable memory of its own, and the offset of what follows it."""
        self._file.seek(offset)
        (length,) = _LENGTH.unpack(self._file.read(_LENGTH.size))
        block = bytearray(length)
        self._file.readinto(block)
        return memoryview(block), offset + _LENGTH.size + length

    def append_value(self, value: Any) -> int:
        """Returns the value's offset."""
        try:
            self._file.seek(self.size)
            pickle.dump(value, self._file, protocol=5)
            return self._end_entry()
        except OSError as error:
            raise self._cannot_write(error) from None

    def read_value(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)

    def clear(self) -> None:
        """Gives the room on the disk back. Offsets start again at 0."""
        self._file.truncate(0)
        self.size = 0

    def _end_entry(self) -> int:
        self._file.flush()  # A full disk must show now, and not at some later read.
        offset, self.size = self.size, self._file.tell()
        return offset

    def _cannot_write(self, error: OSError) -> InputError:
        remedy = "make room there" if self._own_folder else f"set {scratch_variable()} to a larger disk"
        return InputError(f"cannot spill to {self._own_folder or scratch_folder()}: {error.strerror}; {remedy}")


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # After a failed write, closing tries the write again.
        file.close()
