"""An output in a checkpoint's folder. At the end its file gets a second name beside the target, or is copied there."""

from __future__ import annotations

import os
import pickle
import shutil
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from zlib_ng.zlib_ng import crc32

from hws.io.columns.records import Unfit
from hws.io.files import compression
from hws.io.writing.kept import base
from hws.io.writing.kept.appended import AppendedFile, Mark
from hws.io.writing.kept.base import Keeper
from hws.io.writing.kept.paged import PagedFile, PagesMark
from hws.io.writing.output import Output
from hws.support import secrets, stored_names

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
            raise base.damaged(self.file.path)
        return stored_names.loads(data)

    def clear(self) -> None:
        """The last snapshot may still need what is there."""

    def close(self) -> None:
        self.file.abandon()
        self.file.remove_if_hidden()
