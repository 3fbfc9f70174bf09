"""One output file. It is written under a hidden name, and takes the place of the target only at `commit`."""

from __future__ import annotations

import functools
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.io.files import compression, sources, urls
from hws.io.files.opening import as_input_error
from hws.messages import secrets
from hws.parts import Sender
from hws.support import staging

#: The standard streams are opened by descriptor. They may be sockets, which cannot be opened by name.
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
#: A file is sent on its way to disk each time that it has grown by this much.
_EARLY_BYTES = 32 << 20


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


class ReportingSender(Sender):
    """Each hook that a subclass writes runs inside `reporting`."""

    path: str

    def __init_subclass__(cls) -> None:
        for name, hook in vars(cls).items():
            if callable(hook) and hasattr(Sender, name) and not name.startswith("_"):
                setattr(cls, name, _reported(hook))


def _reported(hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    def method(self: ReportingSender, *arguments: Any) -> Any:
        with reporting(self.path):
            return hook(self, *arguments)

    return method


def names_in_folder(folder: str, storage: urls.Storage) -> list[str]:
    """Hidden ones too. A folder that is not there has none."""
    if not urls.is_url(folder):
        return os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    with urls.file_system(folder, storage) as (system, path), suppress(FileNotFoundError):
        system.invalidate_cache()
        return [os.path.basename(name) for name in system.ls(path, detail=False)]
    return []


def sync(path: str | os.PathLike[str]) -> None:
    """Makes a file's bytes durable, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def start_sync(file: Any, offset: int = 0) -> None:
    """Starts the writing to disk of all from `offset` on, so that a later `sync` hardly waits."""
    with suppress(AttributeError, OSError):  # It is only advice, which not every system takes.
        os.posix_fadvise(file.fileno(), offset, 0, os.POSIX_FADV_DONTNEED)


class _EarlySyncedFile(io.FileIO):
    _started = 0

    def write(self, data: Any) -> int:
        if (position := self.tell()) - self._started >= _EARLY_BYTES:
            start_sync(self, self._started)
            self._started = position
        return super().write(data)


class Output:
    """Give it bytes through `open()`, or a whole file by `open_anew()` or `seekable_path()`, and then `close()` it."""

    def __init__(self, path: str, storage: urls.Storage) -> None:
        self.path, self.storage = path, storage
        self.is_remote = urls.is_url(path)
        #: True for a device or a pipe, which has no earlier content to protect.
        self.is_direct = not self.is_remote and (
            sources.is_device(path) or (os.path.exists(path) and not os.path.isfile(path))
        )
        self.target = path if self.is_remote else os.path.realpath(path)
        #: Beside the output there is room for as much as the output. None is `hws.scratch_folder()`.
        self.scratch_folder = None if self.is_remote or self.is_direct else os.path.dirname(self.target)
        self._hidden_files: list[str] = []
        #: The one of those that has the content. A draft is still to be compressed, or sent to the device.
        self._staged, self._is_draft = "", True
        self._open_files = ExitStack()

    def __str__(self) -> str:
        return secrets.public_url(self.path)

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

    def make_folder(self) -> None:
        if self.scratch_folder:
            os.makedirs(self.scratch_folder, exist_ok=True)

    def open(self) -> Any:
        """A file to append to, which is compressed if the name says so."""
        self._staged, self._is_draft = "" if self.is_direct else self._hidden_file(), False
        if self.is_direct:
            raw = io.FileIO(os.dup(_STANDARD_STREAMS[self.path]) if self.path in _STANDARD_STREAMS else self.path, "a")
        else:
            raw = _EarlySyncedFile(self._staged, "w")
        file = self._open_files.enter_context(io.BufferedWriter(raw))
        if compression.is_compressed(self.path):
            return self._open_files.enter_context(closing(compression.ArchiveWriter(file, self.path)))
        return file

    def open_anew(self, is_buffered: bool = True) -> Any:
        """An empty file, to be written and read at any offset. Who has opened the one before it can still read that."""
        self._open_files.close()
        self._remove_hidden_files()
        self._staged, self._is_draft = self._hidden_file(), True
        raw = _EarlySyncedFile(self._staged, "r+")
        return self._open_files.enter_context(io.BufferedRandom(raw) if is_buffered else raw)

    def seekable_path(self) -> str:
        self._staged = self._staged or self._hidden_file()
        return self._staged

    def close(self) -> None:
        self._open_files.close()
        if self._is_draft:
            draft = Output.seekable_path(self)
            if self.is_direct or compression.is_compressed(self.path):
                with self._open_files, open(draft, "rb") as file:
                    shutil.copyfileobj(file, Output.open(self))
        self._remove_hidden_files(but=self._staged)
        if self._staged and not self.is_remote:
            sync(self._staged)  # Or a crash could keep the rename and lose the bytes.

    def commit(self) -> None:
        if self._staged and self.is_remote:
            urls.upload(self._staged, self.path, self.storage)
            os.remove(self._staged)
        elif self._staged:
            os.replace(self._staged, self.target)
        self._staged = ""

    def discard(self) -> None:
        with suppress(OSError):
            self._open_files.close()
        self._remove_hidden_files()

    def _hidden_file(self) -> str:
        folder = self.scratch_folder
        self._hidden_files.append(path := staging.new_path(folder, os.path.basename(self.target)))
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666 if folder else 0o600))
        if folder and os.path.exists(self.target):
            shutil.copymode(self.target, path)
        return path

    def _remove_hidden_files(self, but: str = "") -> None:
        for path in set(self._hidden_files) - {but}:
            self._hidden_files.remove(path)
            with suppress(FileNotFoundError):
                os.remove(path)
