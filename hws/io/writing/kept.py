"""An output that grows in a checkpoint's folder, so that a resume goes on where the last snapshot left it.

But for a head that is written again at the end, the file is only ever appended to. A snapshot notes its length and
its checksum, and a resume cuts off what came later.
At the end it gets a second name beside the target, or is copied there if that is on another file system.
"""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zlib import crc32

from hws.errors import InputError
from hws.io.files import compression
from hws.io.writing.output import Output
from hws.support import secrets

#: A resume checks at least this much of the file's end, and at most about twice as much.
_TAIL_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 20


class Keeper(Protocol):
    """A checkpoint, as an output sees it."""

    folder: Path

    def create_output(self) -> Path: ...

    def has_claim(self) -> bool: ...

    def check_claim(self) -> None:
        """Raises if another run has taken over."""


class Mark(NamedTuple):
    """How far a file has come. The checksums are the CRC-32 of all before `size`, and of all before `tail_start`."""

    name: str
    size: int
    checksum: int
    tail_start: int
    checksum_before_tail: int
    #: The bytes at the start that no checksum covers.
    head_size: int = 0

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
            raise InputError(f"{path}: the checkpoint is damaged; remove its folder to start again")


class KeptFile:
    """A binary file for writing. It is made when the first bytes go to disk, unless `go_on` gives it one before."""

    def __init__(self, keeper: Keeper, hidden_file: Callable[[], str]) -> None:
        """`hidden_file` makes one outside the checkpoint, for a run that has lost that before it wrote anything."""
        self._hidden_file = hidden_file
        self.path: Path | None = None
        self.closed = self.is_hidden = False
        self._keeper = keeper
        self._file: io.FileIO | None = None
        self._held = bytearray()
        self._size = self._checksum = self._head_size = 0
        #: Two earlier sizes, each with its checksum. The tail begins at the first.
        self._milestones = [(0, 0), (0, 0)]
        self._is_resumed = False

    def __enter__(self) -> KeptFile:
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
        assert self._file and self.path and len(head) == self._head_size
        self._append(memoryview(b""))  # Refuses if the file is now another run's.
        with _writing(self.path):
            os.pwrite(self._file.fileno(), head, 0)

    def flush(self) -> None:
        """Nobody reads it before a snapshot or the end."""

    def tell(self) -> int:
        return self._size + len(self._held)

    def sync(self) -> Mark | None:
        """None if nothing has been written."""
        self._write_held()
        if not (self._file and self.path):
            return None
        with _writing(self.path):
            os.fsync(self._file.fileno())
        return Mark(self.path.name, self._size, self._checksum, *self._milestones[0], self._head_size)

    def go_on(self, mark: Mark) -> None:
        self.path = earlier = self._keeper.folder / mark.name
        with _writing(earlier):
            if earlier.stat().st_nlink > 1:  # A kill came at the very end, and this may be the finished output too.
                self.path = self._keeper.create_output()
                shutil.copyfile(earlier, self.path)
            self._file = io.FileIO(self.path, "r+")
            self._file.truncate(mark.size)
            self._file.seek(mark.size)
        self._held.clear()
        self._head_size = mark.head_size
        self._size, self._checksum, self._is_resumed = mark.size, mark.checksum, True
        self._milestones = [(mark.tail_start, mark.checksum_before_tail), (mark.size, mark.checksum)]

    def close(self) -> None:
        """A resume has checked only the tail, so the whole is checked here, once."""
        if self.closed:
            return
        self._append(memoryview(b""))  # An empty output has a file too.
        mark = self.sync()
        assert mark and self._file
        if self._is_resumed:
            self._file.truncate(mark.size)  # The run that this one took over from may have written once more.
            mark.check(self._keeper.folder, whole=True)
        self.abandon()

    def abandon(self) -> None:
        self.closed = True
        if self._file:
            self._file.close()

    def _write_held(self) -> None:
        if self._held:
            held, self._held = self._held, bytearray()
            self._append(memoryview(held))

    def _append(self, data: memoryview) -> None:
        if not self.path:
            self.is_hidden = not self._keeper.has_claim()
            self.path = Path(self._hidden_file()) if self.is_hidden else self._keeper.create_output()
        elif not self.is_hidden:
            self._keeper.check_claim()  # The file would be the other run's.
        self._size, self._checksum = self._size + len(data), crc32(data, self._checksum)
        with _writing(self.path):
            self._file = self._file or io.FileIO(self.path, "r+")
            while data:
                data = data[self._file.write(data) :]
        if self._size - self._milestones[1][0] >= _TAIL_BYTES:
            self._milestones = [self._milestones[1], (self._size, self._checksum)]


class KeptOutput(Output):
    def __init__(self, output: Output, keeper: Keeper) -> None:
        super().__init__(output.path, output.storage)
        self._keeper = keeper
        self.file = KeptFile(keeper, self._hidden_file)
        self._archive: compression.ArchiveWriter | None = None

    def open(self) -> Any:
        if compression.is_compressed(self.path):
            self._archive = compression.ArchiveWriter(self.file, self.path)  # type: ignore[arg-type]
        return self._archive or self.file

    def open_anew(self) -> Any:
        """The file before stays as it is, since the last snapshot may need it."""
        self.file.abandon()
        self.file = KeptFile(self._keeper, self._hidden_file)
        return self.file

    def write_head(self, file: KeptFile, head: bytes) -> None:
        file.write_head(head)

    def seekable_path(self) -> str:
        """Only for reading, once the file is closed."""
        return str(self.file.path)

    def sync(self) -> Mark | None:
        if self._archive:
            self._archive.end_member()
        return self.file.sync()

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self.file.close()
        assert self.file.path and self.staged
        if not _link(self.file.path, self.staged):
            shutil.copyfile(self.file.path, self.staged)
        if self.file.is_hidden:
            self.file.path.unlink()
        super().close()

    def discard(self) -> None:
        self.file.abandon()
        super().discard()


def _link(kept: Path, staged: str) -> bool:
    """Puts the kept file in the place of the empty staged one, if it can be just like that."""
    own, wanted = kept.stat(), os.stat(staged)
    must_stay_private = secrets.are_known() and own.st_mode != wanted.st_mode
    if (own.st_dev, own.st_gid) != (wanted.st_dev, wanted.st_gid) or must_stay_private:
        return False
    os.remove(staged)
    try:
        os.link(kept, staged)
    except OSError:  # The file system has no hard links, or these are two mounts of it.
        Path(staged).touch()
        return False
    else:
        return True
    finally:
        with suppress(OSError):
            os.chmod(staged, wanted.st_mode)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: the checkpoint cannot be written: {error.strerror}") from None
