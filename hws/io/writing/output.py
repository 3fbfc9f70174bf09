"""One output file. It is written under a hidden name, and takes the place of the target only at `commit`."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Protocol

from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.io.files import compression, sources, urls
from hws.io.files.opening import as_input_error
from hws.support import secrets, staging
from hws.support.spill import SpillFile

#: The standard streams are opened by descriptor. They may be sockets, which cannot be opened by name.
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


def notify(message: str) -> None:
    """Tells the user something about an output that is no error."""
    print(secrets.hide(f"hws: {message}"), file=sys.stderr, flush=True)


@contextmanager
def reporting(path: str) -> Iterator[None]:
    """Turns what goes wrong in writing into an error that names the output."""
    try:
        yield
    except Unfit as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


def names_in_folder(folder: str, storage: urls.Storage) -> list[str]:
    """Hidden ones too. A folder that is not there has none."""
    if not urls.is_url(folder):
        return os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    with urls.file_system(folder, storage) as (system, path), suppress(FileNotFoundError):
        system.invalidate_cache()
        return [os.path.basename(name) for name in system.ls(path, detail=False)]
    return []


class Spill(Protocol):
    def append_value(self, value: Any) -> int: ...
    def read_value(self, offset: int) -> Any: ...
    def clear(self) -> None: ...
    def close(self) -> None: ...


class Output:
    """Give it bytes through `open()`, or a whole file at `seekable_path()`, and then `close()` it."""

    def __init__(self, path: str, storage: urls.Storage) -> None:
        self.path, self.storage = path, storage
        self.is_remote = urls.is_url(path)
        #: True for a device or a pipe, which has no earlier content to protect.
        self.is_direct = not self.is_remote and (
            sources.is_device(path) or (os.path.exists(path) and not os.path.isfile(path))
        )
        self.target = path if self.is_remote else os.path.realpath(path)
        #: The hidden file that becomes the target.
        self.staged: str | None = None
        #: A hidden file for a format that must seek, where the output cannot. `close` copies it over.
        self._draft: str | None = None
        self._files = ExitStack()
        self.is_closed = False

    def __str__(self) -> str:
        return secrets.public_url(self.path)

    @property
    def scratch_folder(self) -> str | None:
        """Beside the output there is room for as much as the output. None is `hws.scratch_folder()`."""
        return None if self.is_remote or self.is_direct else os.path.dirname(self.target)

    def check(self) -> None:
        """Refuses what would otherwise fail only after the work."""
        if self.path.endswith("/") or os.path.isdir(self.path):
            raise InputError(f"{self}: is a folder; name a file to write")
        if self.is_remote:
            self._check_remote()
            return
        if self.path not in _STANDARD_STREAMS and os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            raise InputError(f"{self}: no permission to write it")
        if folder := self.scratch_folder:
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            with as_input_error(self.path, f"cannot be written in {folder}"):
                tempfile.TemporaryFile(dir=folder, prefix=".hws-").close()
                if len(os.fsencode(os.path.basename(self.target))) > os.pathconf(folder, "PC_NAME_MAX"):
                    raise OSError("the name is too long")

    def _check_remote(self) -> None:
        if urls.is_web(self.path):
            raise InputError(f"{self}: a web address can be read, but not written")
        with urls.file_system(self.path, self.storage) as (system, path):
            try:
                is_folder = system.isdir(path)
            except PermissionError:  # A user may have the right to write, and not to list. Only a write tells.
                system.pipe_file(probe := f"{os.path.dirname(path)}/.hws-write-test", b"")
                with suppress(OSError):
                    system.rm_file(probe)
                return
            if is_folder:
                raise InputError(f"{self}: is a folder; name a file to write")
            try:
                if bucket := path.partition("/")[0]:
                    system.info(bucket)
            except FileNotFoundError:
                raise InputError(f'{self}: cannot find the bucket "{bucket}"') from None
            except OSError:  # The user's rights may cover only a prefix.
                return

    def exists(self) -> bool:
        if not self.is_remote:
            return os.path.isfile(self.path)
        with urls.file_system(self.path, self.storage) as (system, path):
            return system.isfile(path)

    def remove(self) -> None:
        if not self.is_remote:
            os.remove(self.path)
            return
        with urls.file_system(self.path, self.storage) as (system, path):
            system.rm_file(path)

    def stage(self) -> None:
        if self.is_direct:
            return
        self.staged = self._hidden_file()
        if not self.is_remote and os.path.exists(self.target):
            shutil.copymode(self.target, self.staged)

    def open(self) -> Any:
        if self.staged:
            file = self._files.enter_context(open(self.staged, "wb"))  # noqa: SIM115
        else:
            target = os.dup(_STANDARD_STREAMS[self.path]) if self.path in _STANDARD_STREAMS else self.path
            file = self._files.enter_context(open(target, "ab"))  # noqa: SIM115
        if compression.is_compressed(self.path):
            return self._files.enter_context(closing(compression.ArchiveWriter(file, self.path)))
        return file

    def open_anew(self) -> Any:
        """The file at `seekable_path()`, empty. The caller closes it."""
        return open(self.seekable_path(), "wb")

    def open_random_access(self) -> Any:
        """The same with no buffer, to be written and read at any offset."""
        return open(self.seekable_path(), "w+b", buffering=0)

    def new_spill(self, folder: str | None) -> Spill:
        """For rows that cannot be written yet. An output has one at most."""
        return SpillFile(folder)

    def write_head(self, file: Any, head: bytes) -> None:
        """Begins a file from `open_anew` with these bytes, or puts them in the place of as many that it began with."""
        file.seek(0)
        file.write(head)
        file.seek(0, os.SEEK_END)

    def seekable_path(self) -> str:
        if self.staged and not compression.is_compressed(self.path):
            return self.staged
        self._draft = self._draft or self._hidden_file()
        return self._draft

    def close(self) -> None:
        self.is_closed = True
        if self._draft:
            with open(self._draft, "rb") as draft:
                shutil.copyfileobj(draft, self.open())
            os.remove(self._draft)
            self._draft = None
        self._files.close()
        if self.staged and not self.is_remote:
            with open(self.staged, "rb+") as file:  # Or a crash could keep the rename and lose the bytes.
                os.fsync(file.fileno())

    def commit(self) -> None:
        if self.staged and self.is_remote:
            urls.upload(self.staged, self.path, self.storage)
            os.remove(self.staged)
        elif self.staged:
            os.replace(self.staged, self.target)
        self.staged = None

    def discard(self) -> None:
        with suppress(OSError):
            self._files.close()
        for path in filter(None, (self.staged, self._draft)):
            with suppress(FileNotFoundError):
                os.remove(path)
        self.staged = self._draft = None

    def _hidden_file(self) -> str:
        if folder := self.scratch_folder:
            os.makedirs(folder, exist_ok=True)
        path = staging.new_path(folder, os.path.basename(self.target))
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666 if folder else 0o600))
        return path
