"""Outputs that grow in a checkpoint's folder, so that a resume goes on where the last snapshot left them.

A file is written in whole pages, each with a checksum. A snapshot notes the checksums, and begins an undo log. Before
one of its pages is first changed after that, the old bytes are made durable in the log. A resume puts them back, and
cuts off the later pages. So a format may write at any offset.

Only the run that has claimed the folder writes there. At the end the file gets a second name beside the target, or is
copied there.
"""

from __future__ import annotations

import io
import os
import shutil
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from zlib_ng.zlib_ng import crc32

from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.io.files import compression
from hws.io.writing.output import Output, start_sync, sync
from hws.messages import secrets

#: A resume checks at least this much of a file's end. The rest is checked once, when the file is closed.
TAIL_BYTES = 32 << 20
PAGE_BYTES = 256 << 10
_HELD_PAGES = 16
#: An entry of an undo log is a page's number, and then its bytes.
_NUMBER = struct.Struct("<Q")


class Checkpoint(Protocol):
    folder: Path

    def create_output(self) -> Path: ...

    def has_claim(self) -> bool: ...

    def check_claim(self) -> None:
        """Raises if another run has taken over."""


def damaged(path: Path | None) -> InputError:
    return InputError(f"{path}: the checkpoint is damaged; remove its folder to start again")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: the checkpoint cannot be written: {error.strerror}") from None


class Mark(NamedTuple):
    """A file at a snapshot."""

    name: str
    undo_log: str
    size: int
    page_bytes: int
    #: The CRC-32 of each page from `first_page` on. Past its end, a file reads as zeros.
    checksums: Sequence[int]
    first_page: int = 0

    def tail(self) -> Mark:
        first = max(0, len(self.checksums) - TAIL_BYTES // self.page_bytes - 1)
        return self._replace(checksums=list(self.checksums[first:]), first_page=first)

    def check(self, folder: Path) -> None:
        """Changes nothing, since the folder may still be another run's."""
        try:
            with open(folder / self.name, "rb") as file:
                file.seek(self.first_page * self.page_bytes)
                numbers = range(self.first_page, self.first_page + len(self.checksums))
                changed = {it for it in numbers if not self._has(it, file.read(self.page_bytes))}
                if file.seek(0, os.SEEK_END) < self.size:
                    changed.add((self.size - 1) // self.page_bytes)
            if changed.difference(number for number, _ in self.old_pages(folder)):
                raise damaged(folder / self.name)
        except OSError as error:
            raise InputError(f"{error.filename}: the checkpoint cannot be read: {error.strerror}") from None

    def old_pages(self, folder: Path) -> Iterator[tuple[int, bytes]]:
        """From the undo log, if it was begun. An entry that a crash has torn is of a page that was not changed yet."""
        with suppress(FileNotFoundError), open(folder / self.undo_log, "rb") as log:
            while len(entry := log.read(_NUMBER.size + self.page_bytes)) == _NUMBER.size + self.page_bytes:
                (number,), page = _NUMBER.unpack_from(entry), entry[_NUMBER.size :]
                if 0 <= number - self.first_page < len(self.checksums) and self._has(number, page):
                    yield number, page

    def _has(self, number: int, page: bytes) -> bool:
        return crc32(page.ljust(self.page_bytes, b"\0")) == self.checksums[number - self.first_page]


class _UndoLog(NamedTuple):
    path: Path
    #: How many pages the file had at the snapshot, and those of them that the log has.
    pages: int
    saved: set[int]


class KeptFile:
    """It is made when the first pages go to disk, unless a resume gives it one before."""

    def __init__(self, checkpoint: Checkpoint, hidden_file: Callable[[], str]) -> None:
        """`hidden_file` makes one outside the checkpoint, for a run that has lost that before it wrote anything."""
        self.path: Path | None = None
        self.closed = self._is_hidden = self._is_resumed = False
        self._checkpoint, self._hidden_file = checkpoint, hidden_file
        self._file: io.FileIO | None = None
        self._page_bytes = PAGE_BYTES
        self.size = self._position = 0
        self._checksums = array("I")
        #: The pages that have changed since they were last on disk.
        self._held: dict[int, bytearray] = {}
        #: One for each mark that a resume may still go back to.
        self._logs: list[_UndoLog] = []

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        return self._position

    def write(self, data: Any) -> int:
        whole_pages = {}
        for number, within, part in self._parts(data):
            self.size = max(self.size, self._position + len(part))
            if len(part) == self._page_bytes and number not in self._held:  # It needs no copy.
                whole_pages[number] = part
            elif not self.closed:  # Compressors and HDF5 write their ends even when they are given up.
                self._held[number] = self._held.get(number) or self._checked_page(number)
                memoryview(self._held[number])[within : within + len(part)] = part
        if whole_pages and not self.closed:
            self._write_pages(whole_pages)
        if len(self._held) > _HELD_PAGES and not self.closed:
            self._write_pages(self._held)
        return memoryview(data).nbytes

    def readinto(self, buffer: Any) -> int:
        for number, within, part in self._parts(buffer):
            if number in self._held:
                part[:] = memoryview(self._held[number])[within : within + len(part)]
            else:
                part[:] = self._read(number * self._page_bytes + within, len(part))
        return len(buffer)

    def truncate(self, size: int) -> int:
        """What is cut off first becomes zeros on disk, so that the undo logs get it."""
        position, self._position = self._position, size
        while self._position < self.size:
            self.write(bytes(min(self._page_bytes, self.size - self._position)))
        if size < self.size and not self.closed:
            self._write_pages(self._held)
        self.size, self._position = size, position
        return size

    def flush(self) -> None:
        """No other process reads it before a snapshot or the end."""

    def sync(self) -> Mark | None:
        """None if nothing has been written."""
        if not self.size:
            return None
        self._write_pages(self._held, is_durable=True)
        if self._is_hidden:  # No snapshot of this run will count.
            return None
        assert self.path
        log_path = self.path.with_name(f"undo-{os.urandom(6).hex()}{self.path.suffix}")
        self._logs.append(_UndoLog(log_path, len(self._checksums), set()))
        return Mark(self.path.name, log_path.name, self.size, self._page_bytes, self._checksums[:])

    def forget_earlier_marks(self) -> None:
        """No resume will go back further than to the last `sync`."""
        self._logs = self._logs[-1:]

    def go_on(self, mark: Mark) -> None:
        """What the format's `open` has written is dropped."""
        folder = self._checkpoint.folder
        self.abandon()
        self._file, self._held, self.path = None, {}, folder / mark.name
        self.closed, self._is_hidden, self._is_resumed = False, False, True
        self._page_bytes, self._checksums = mark.page_bytes, array("I", mark.checksums)
        self.size = self._position = mark.size
        with writing(self.path):
            if self.path.stat().st_nlink > 1:  # A kill came at the very end, and this may be the finished output too.
                self.path = shutil.copyfile(self.path, self._checkpoint.create_output())
        with self._changing() as file:
            for number, page in mark.old_pages(folder):
                self._put(file, number, page)
            file.truncate(self.size)
            os.fsync(file.fileno())
            if self.path.name == mark.name:  # If it is a copy, the snapshot's own file stays as it is.
                (folder / mark.undo_log).unlink(missing_ok=True)
                self._logs = [_UndoLog(folder / mark.undo_log, len(self._checksums), set())]

    def close(self) -> None:
        if self.closed:
            return
        self._write_pages(self._held, is_durable=True)
        for number in range(len(self._checksums) if self._is_resumed else 0):
            self._checked_page(number)
        self.abandon()

    def abandon(self) -> None:
        self.closed = True
        if self._file:
            self._file.close()

    @contextmanager
    def _changing(self) -> Iterator[io.FileIO]:
        """Refuses if the file is now another run's."""
        if not self.path:
            self._is_hidden = not self._checkpoint.has_claim()
            self.path = Path(self._hidden_file()) if self._is_hidden else self._checkpoint.create_output()
        elif not self._is_hidden:
            self._checkpoint.check_claim()
        with writing(self.path):
            self._file = self._file or io.FileIO(self.path, "r+")
            yield self._file

    def _parts(self, data: Any) -> Iterator[tuple[int, int, memoryview]]:
        """Moves the position over `data`, and gives each page's number, the offset within it, and its part."""
        rest = memoryview(data).cast("B")
        while rest:
            number, within = divmod(self._position, self._page_bytes)
            part, rest = rest[: self._page_bytes - within], rest[self._page_bytes - within :]
            yield number, within, part
            self._position += len(part)

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset) if self._file and not self.closed else b""
        return data.ljust(size, b"\0")

    def _checked_page(self, number: int) -> bytearray:
        if number >= len(self._checksums):
            return bytearray(self._page_bytes)
        page = bytearray(self._read(number * self._page_bytes, self._page_bytes))
        if crc32(page) != self._checksums[number]:
            if not self._is_hidden:
                self._checkpoint.check_claim()  # Another run that has taken over is likelier than damage.
            raise damaged(self.path)
        return page

    def _write_pages(self, pages: dict[int, Any], is_durable: bool = False) -> None:
        """It takes them out of `pages`."""
        with self._changing() as file:
            for log in self._logs:
                self._save_old_pages(log, pages)
            before = len(self._checksums)
            if (added := max([(self.size - 1) // self._page_bytes, *pages]) + 1 - before) > 0:
                self._checksums.extend([crc32(bytes(self._page_bytes))] * added)
            for number, page in sorted(pages.items()):
                self._put(file, number, page)
                self._checksums[number] = crc32(page)
            file.truncate(self.size)
            if is_durable:
                os.fsync(file.fileno())
            else:
                start_sync(file, before * self._page_bytes)
        pages.clear()

    def _save_old_pages(self, log: _UndoLog, pages: dict[int, Any]) -> None:
        if numbers := [number for number in pages if number < log.pages and number not in log.saved]:
            if not log.saved:
                self._checkpoint.create_output().replace(log.path)
                sync(log.path.parent)
            with open(log.path, "ab") as entries:
                for number in numbers:
                    entries.writelines((_NUMBER.pack(number), self._checked_page(number)))
            sync(log.path)
            log.saved.update(numbers)

    def _put(self, file: io.FileIO, number: int, page: Any) -> None:
        file.seek(number * self._page_bytes)
        rest = memoryview(page)
        while rest:
            rest = rest[file.write(rest) :]


class KeptOutput(Output):
    def __init__(self, output: Output, checkpoint: Checkpoint) -> None:
        super().__init__(output.path, output.storage)
        self._checkpoint = checkpoint
        self.file = KeptFile(checkpoint, self._hidden_file)
        self._archive: compression.ArchiveWriter | None = None

    def open(self) -> Any:
        if compression.is_compressed(self.path):
            self._archive = compression.ArchiveWriter(self.file, self.path)  # type: ignore[arg-type]
        return self._archive or self.file

    def open_anew(self, is_buffered: bool = True) -> KeptFile:
        """The file before stays as it is, since the last snapshot may need it."""
        self.file.abandon()
        self.file = KeptFile(self._checkpoint, self._hidden_file)
        return self.file

    def seekable_path(self) -> str:
        """Only for reading, once the file is closed."""
        if not self.file.closed:
            raise Unfit("its format writes the file by its path, and so cannot go on in place; remove `progress_names`")
        return str(self.file.path)

    def end_member(self) -> None:
        """Of an archive, since a resume can go on only between two."""
        if self._archive:
            self._archive.end_member()

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self.file.close()
        self._staged, self._is_draft = self._hidden_file(), not self._archive
        if not _link(self.seekable_path(), self._staged):
            shutil.copyfile(self.seekable_path(), self._staged)
        super().close()


def _link(kept: str, hidden: str) -> bool:
    """Puts the kept file in the place of the empty hidden one, if it can be just like that."""
    own, wanted = os.stat(kept), os.stat(hidden)
    must_stay_private = secrets.are_known() and own.st_mode != wanted.st_mode
    if (own.st_dev, own.st_gid) != (wanted.st_dev, wanted.st_gid) or must_stay_private:
        return False
    os.remove(hidden)
    with suppress(OSError):  # The file system has no hard links, or these are two mounts of it.
        os.link(kept, hidden)
    if not (is_linked := os.path.exists(hidden)):
        Path(hidden).touch()
    with suppress(OSError):
        os.chmod(hidden, wanted.st_mode)
    return is_linked
