"""Outputs that grow in a checkpoint's folder, so that a resume goes on where the last snapshot left them.

Only the run that has claimed the folder writes their files. At the end the file gets a second name beside the target,
or is copied there.
"""

from __future__ import annotations

import io
import os
import pickle
import shutil
import struct
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from zlib_ng.zlib_ng import crc32

from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.io.files import compression
from hws.io.writing.output import Output
from hws.support import secrets, stored_names

#: A resume checks at least this much of a file's end. The rest is checked once, when the file is closed.
TAIL_BYTES = 32 << 20


class Keeper(Protocol):
    """A checkpoint, as an output sees it."""

    folder: Path

    def create_output(self) -> Path: ...

    def has_claim(self) -> bool: ...

    def check_claim(self) -> None:
        """Raises if another run has taken over."""


class KeptFile:
    """It is made when the first bytes go to disk, unless a resume gives it one before."""

    def __init__(self, keeper: Keeper, hidden_file: Callable[[], str]) -> None:
        """`hidden_file` makes one outside the checkpoint, for a run that has lost that before it wrote anything."""
        self.path: Path | None = None
        self.closed = self.is_hidden = False
        self._keeper, self._hidden_file = keeper, hidden_file
        self._file: io.FileIO | None = None

    def abandon(self) -> None:
        self.closed = True
        if self._file:
            self._file.close()

    def remove_if_hidden(self) -> None:
        if self.path and self.is_hidden:
            self.path.unlink(missing_ok=True)

    @contextmanager
    def _changing(self) -> Iterator[io.FileIO]:
        """Refuses if the file is now another run's."""
        if not self.path:
            self.is_hidden = not self._keeper.has_claim()
            self.path = Path(self._hidden_file()) if self.is_hidden else self._keeper.create_output()
        elif not self.is_hidden:
            self._keeper.check_claim()
        with writing(self.path):
            self._file = self._file or io.FileIO(self.path, "r+")
            yield self._file

    def _take_over(self, name: str) -> None:
        if self._file:  # The format's `open` has begun another.
            self._file.close()
            self.remove_if_hidden()
            self._file, self.is_hidden = None, False
        self.path = earlier = self._keeper.folder / name
        with writing(earlier):
            if earlier.stat().st_nlink > 1:  # A kill came at the very end, and this may be the finished output too.
                self.path = self._keeper.create_output()
                shutil.copyfile(earlier, self.path)


def write_all(file: io.FileIO, data: bytes | bytearray | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def damaged(path: Path | None) -> InputError:
    return InputError(f"{path}: the checkpoint is damaged; remove its folder to start again")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: the checkpoint cannot be written: {error.strerror}") from None


_BUFFER_BYTES = 1 << 20


class Mark(NamedTuple):
    """How far a file has come. The checksums are the CRC-32 of all before `size`, and of all before `tail_start`."""

    name: str
    size: int
    checksum: int
    tail_start: int
    checksum_before_tail: int
    #: The bytes at the start that no checksum covers.
    head_size: int = 0

    def files(self) -> list[str]:
        return [self.name]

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
            raise damaged(path)


class AppendedFile(KeptFile):
    """Is only appended to, but for a head that is written again at the end. A resume cuts it back to a mark."""

    def __init__(self, keeper: Keeper, hidden_file: Callable[[], str]) -> None:
        super().__init__(keeper, hidden_file)
        self._held = bytearray()
        self._size = self._checksum = self._head_size = 0
        #: Two earlier sizes, each with its checksum. The tail begins at the first.
        self._milestones = [(0, 0), (0, 0)]
        self._is_resumed = False

    def __enter__(self) -> AppendedFile:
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
        assert len(head) == self._head_size
        with self._changing() as file:
            os.pwrite(file.fileno(), head, 0)

    def flush(self) -> None:
        """No other process reads it before a snapshot or the end."""

    def tell(self) -> int:
        return self._size + len(self._held)

    def read_at(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            self._write_held()
        assert self.path
        with writing(self.path), open(self.path, "rb") as file:
            file.seek(offset)
            return file.read(min(size, self._size - offset))

    def sync(self) -> Mark | None:
        """None if nothing has been written."""
        self._write_held()
        if not (self._file and self.path):
            return None
        with writing(self.path):
            os.fsync(self._file.fileno())
        return Mark(self.path.name, self._size, self._checksum, *self._milestones[0], self._head_size)

    def go_on(self, stored_mark: tuple[Any, ...]) -> None:
        mark = Mark(*stored_mark)
        self._take_over(mark.name)
        with self._changing() as file:
            file.truncate(mark.size)
            file.seek(mark.size)
        self._held.clear()
        self._head_size = mark.head_size
        self._size, self._checksum, self._is_resumed = mark.size, mark.checksum, True
        self._milestones = [(mark.tail_start, mark.checksum_before_tail), (mark.size, mark.checksum)]

    def close(self) -> None:
        if self.closed:
            return
        self._append(memoryview(b""))  # An empty output has a file too.
        mark = self.sync()
        assert mark and self._file
        if self._is_resumed:
            self._file.truncate(mark.size)  # The run that this one took over from may have written once more.
            mark.check(self._keeper.folder, whole=True)
        self.abandon()

    def _write_held(self) -> None:
        if self._held:
            held, self._held = self._held, bytearray()
            self._append(memoryview(held))

    def _append(self, data: memoryview) -> None:
        with self._changing() as file:
            self._size, self._checksum = self._size + len(data), crc32(data, self._checksum)
            write_all(file, data)
        if self._size - self._milestones[1][0] >= TAIL_BYTES:
            self._milestones = [self._milestones[1], (self._size, self._checksum)]
            if hasattr(os, "posix_fadvise"):  # Starts the writing to disk, so that the job hardly waits at a snapshot.
                os.posix_fadvise(file.fileno(), self._milestones[0][0], 0, os.POSIX_FADV_DONTNEED)


# A `PagedFile` is written at any offset, as HDF5's are, and can still go back to what it was at a snapshot.
#
# It is written in whole pages, each with a checksum. A snapshot notes the checksums, and begins an undo log. Before a
# page is first changed after that, its old bytes are made durable in the log. A resume puts them back.

_PAGE_BYTES = 256 << 10
_HELD_PAGES = 32
#: An entry of an undo log is a page's number, and then its bytes.
_NUMBER = struct.Struct("<Q")


class PagesMark(NamedTuple):
    name: str
    undo_log: str
    size: int
    page_bytes: int
    checksums: array[int]

    def files(self) -> list[str]:
        return [self.name, self.undo_log]


@dataclass
class _UndoLog:
    path: Path
    #: How many pages the file had at the snapshot.
    pages: int
    saved: set[int] = field(default_factory=set)


class PagedFile(KeptFile):
    def __init__(self, keeper: Keeper, hidden_file: Callable[[], str]) -> None:
        super().__init__(keeper, hidden_file)
        self._page_bytes = _PAGE_BYTES
        self._size = self._position = 0
        #: The CRC-32 of each page on disk. Past its end, a file reads as zeros.
        self._checksums = array("I")
        #: The pages that have changed since they were last on disk.
        self._held: dict[int, bytearray] = {}
        #: One for each mark that a resume may still go back to.
        self._logs: list[_UndoLog] = []
        self._is_resumed = False

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def write(self, data: memoryview) -> int:
        if not self.closed:  # HDF5 writes its end even when it is given up.
            for number, within, part in self._parts(data):
                if number not in self._held:
                    if len(self._held) >= _HELD_PAGES:
                        self._write_held()
                    self._held[number] = self._checked_page(number)
                self._held[number][within : within + len(part)] = part
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def readinto(self, buffer: memoryview) -> int:
        for number, within, part in self._parts(buffer):
            if number in self._held:
                part[:] = memoryview(self._held[number])[within : within + len(part)]
            else:
                part[:] = self._read(number * self._page_bytes + within, len(part))
        self._position += len(buffer)
        return len(buffer)

    def truncate(self, size: int) -> int:
        """What is cut off becomes zeros, so that the undo logs get it."""
        position, self._position = self._position, size
        while self._position < self._size:
            self.write(memoryview(bytes(min(self._page_bytes, self._size - self._position))))
        self._size, self._position = size, position
        return size

    def sync(self) -> PagesMark | None:
        """None if nothing has been written."""
        if not self._size:
            return None
        self._write_held()
        with self._changing() as file:
            os.fsync(file.fileno())
        if self.is_hidden:  # No snapshot of this run will count.
            return None
        assert self.path
        log = _UndoLog(self._keeper.create_output(), len(self._checksums))
        self._logs.append(log)
        return PagesMark(self.path.name, log.path.name, self._size, self._page_bytes, self._checksums[:])

    def forget_earlier_logs(self) -> None:
        self._logs = self._logs[-1:]

    def go_on(self, stored_mark: tuple[Any, ...]) -> None:
        mark = PagesMark(*stored_mark)
        self._take_over(mark.name)
        self._held.clear()
        self._size, self._page_bytes, self._checksums = mark.size, mark.page_bytes, mark.checksums[:]
        self._is_resumed = True
        log = _UndoLog(self._keeper.folder / mark.undo_log, len(self._checksums))
        with self._changing() as file, writing(log.path), open(log.path, "rb") as entries:
            while len(entry := entries.read(_NUMBER.size + self._page_bytes)) > _NUMBER.size:
                (number,), page = _NUMBER.unpack_from(entry), entry[_NUMBER.size :]
                # An entry that a crash has torn is of a page that was not changed yet.
                if number < log.pages and crc32(page) == self._checksums[number]:
                    self._put(file, number, page)
            file.truncate(log.pages * self._page_bytes)
            os.fsync(file.fileno())
        self._check(first=max(0, log.pages - TAIL_BYTES // self._page_bytes - 1))
        if self.path and self.path.name == mark.name:  # If it is a copy, the snapshot's own file stays as it is.
            with writing(log.path):
                os.truncate(log.path, 0)
            self._logs = [log]

    def close(self) -> None:
        if self.closed:
            return
        self._write_held()
        with self._changing() as file:
            file.truncate(self._size)
            os.fsync(file.fileno())
        if self._is_resumed:
            self._check(first=0)
        self.abandon()

    def _parts(self, data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        """From the current position on: each page's number, the offset within it, and its part of `data`."""
        done = 0
        while done < len(data):
            number, within = divmod(self._position + done, self._page_bytes)
            part = data[done : done + self._page_bytes - within]
            yield number, within, part
            done += len(part)

    def _read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset) if self._file and not self.closed else b""
        return data.ljust(size, b"\0")

    def _checked_page(self, number: int) -> bytearray:
        if number >= len(self._checksums):
            return bytearray(self._page_bytes)
        page = bytearray(self._read(number * self._page_bytes, self._page_bytes))
        if crc32(page) != self._checksums[number]:
            if not self.is_hidden:
                self._keeper.check_claim()  # Another run that has taken over is likelier than damage.
            raise damaged(self.path)
        return page

    def _check(self, first: int) -> None:
        for number in range(first, len(self._checksums)):
            self._checked_page(number)

    def _write_held(self) -> None:
        with self._changing() as file:
            for log in self._logs:
                self._save_old_pages(log)
            if (added := max(self._held, default=-1) + 1 - len(self._checksums)) > 0:
                self._checksums.extend([crc32(bytes(self._page_bytes))] * added)
            for number, page in sorted(self._held.items()):
                self._put(file, number, page)
                self._checksums[number] = crc32(page)
        self._held.clear()

    def _save_old_pages(self, log: _UndoLog) -> None:
        if numbers := [number for number in self._held if number < log.pages and number not in log.saved]:
            with open(log.path, "ab") as entries:
                for number in numbers:
                    entries.writelines((_NUMBER.pack(number), self._checked_page(number)))
                entries.flush()
                os.fsync(entries.fileno())
            log.saved.update(numbers)

    def _put(self, file: io.FileIO, number: int, page: bytes | bytearray) -> None:
        file.seek(number * self._page_bytes)
        write_all(file, page)


#: Before each pickle: its length, and its CRC-32.
_PREFIX = struct.Struct("<QI")


class Marks(NamedTuple):
    """How far an output's files have come. None is for one that has not begun."""

    file: Mark | PagesMark | None
    spill: Mark | None


class KeptOutput(Output):
    def __init__(self, output: Output, keeper: Keeper) -> None:
        super().__init__(output.path, output.storage)
        self._keeper = keeper
        self._file: AppendedFile | PagedFile = AppendedFile(keeper, self._hidden_file)
        self._spill = KeptSpill(AppendedFile(keeper, self._hidden_file))
        self._archive: compression.ArchiveWriter | None = None

    def open(self) -> Any:
        if compression.is_compressed(self.path):
            self._archive = compression.ArchiveWriter(self._file, self.path)  # type: ignore[arg-type]
        return self._archive or self._file

    def open_anew(self) -> Any:
        """The file before stays as it is, since the last snapshot may need it."""
        self._file.abandon()
        self._file = AppendedFile(self._keeper, self._hidden_file)
        return self._file

    def open_random_access(self) -> Any:
        self._file = PagedFile(self._keeper, self._hidden_file)
        return self._file

    def new_spill(self, folder: str | None) -> KeptSpill:
        return self._spill

    def write_head(self, file: AppendedFile, head: bytes) -> None:
        file.write_head(head)

    def seekable_path(self) -> str:
        """Only for reading, once the file is closed."""
        if not self._file.closed:
            raise Unfit("its format writes the file by its path, and so cannot go on in place; remove `progress_names`")
        return str(self._file.path)

    def files_in_use(self) -> list[str]:
        return [file.path.name for file in (self._file, self._spill.file) if file.path]

    def sync(self) -> Marks:
        if self._archive:
            self._archive.end_member()
        return Marks(self._file.sync(), self._spill.file.sync())

    def forget_earlier_marks(self) -> None:
        """No resume will go back further than to the last `sync`."""
        if isinstance(self._file, PagedFile):
            self._file.forget_earlier_logs()

    def go_on(self, file_mark: tuple[Any, ...] | None, spill_mark: tuple[Any, ...] | None) -> None:
        if file_mark:
            if self._archive:  # The file has what the format's `open` wrote already, so `go_on` drops it.
                self._archive.end_member()
            self._file.go_on(file_mark)
        if spill_mark:
            self._spill.file.go_on(spill_mark)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self._file.close()
        assert self._file.path and self.staged
        if compression.is_compressed(self.path) and not self._archive:
            with open(self._file.path, "rb") as draft:
                shutil.copyfileobj(draft, super().open())
        elif not _link(self._file.path, self.staged):
            shutil.copyfile(self._file.path, self.staged)
        self._file.remove_if_hidden()
        super().close()

    def abandon(self) -> None:
        """From now on nothing reaches the checkpoint's files."""
        self._file.abandon()
        self._spill.close()

    def discard(self) -> None:
        self.abandon()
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


class KeptSpill:
    """Takes the rows that wait for their turn under `index` and `partition_by`, in the place of a `SpillFile`."""

    def __init__(self, file: AppendedFile) -> None:
        self.file = file

    def append_value(self, value: Any) -> int:
        offset, data = self.file.tell(), pickle.dumps(value, 5)
        self.file.write(_PREFIX.pack(len(data), crc32(data)))
        self.file.write(data)
        return offset

    def read_value(self, offset: int) -> Any:
        length, checksum = _PREFIX.unpack(self.file.read_at(offset, _PREFIX.size))
        data = self.file.read_at(offset + _PREFIX.size, length)
        if not data or crc32(data) != checksum:
            raise damaged(self.file.path)
        return stored_names.loads(data)

    def clear(self) -> None:
        """The last snapshot may still need what is there."""

    def close(self) -> None:
        self.file.abandon()
        self.file.remove_if_hidden()
