"""What the files of an output in a checkpoint's folder share: only the run that has claimed the folder writes them."""

from __future__ import annotations

import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from hws.errors import InputError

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
