"""One input file, local or behind a URL: opens it, stamps it, and notices when it changes."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.files import compression, urls, versions
from hws.io.files.versions import LocalVersion, RemoteVersion
from hws.messages import secrets
from hws.objects import digests


class Source(NamedTuple):
    """One input file. With no size it is like a pipe: it can be read once, from its start."""

    path: str
    size: int | None
    storage: urls.Storage = None
    #: A local, uncompressed copy to read instead.
    copy: str | None = None
    #: For a name like /dev/stdin, which means something else to each process: the process that it means.
    owner: tuple[str, int] | None = None
    #: Its version when it was found. A pipe has none.
    version: LocalVersion | RemoteVersion | None = None

    def __str__(self) -> str:
        return secrets.public_url(self.path)

    @property
    def compressed(self) -> bool:
        return self.copy is None and compression.is_compressed(self.path)

    @property
    def seekable(self) -> bool:
        return self.size is not None and not self.compressed

    @property
    def is_pipe(self) -> bool:
        return self.size is None and not urls.is_url(self.path)

    @property
    def identity(self) -> object:
        """What is the same for all names of one file. Some file systems give no inodes, or use one twice."""
        if isinstance(version := self.version, LocalVersion) and version.inode:
            return version.device, version.inode, version.size, version.modified_ns
        return self.absolute_path

    @property
    def absolute_path(self) -> str:
        return self.path if urls.is_url(self.path) else os.path.abspath(self.path)

    @property
    def partition(self) -> tuple[str, ...]:
        """The folders such as year=2024 that the file lies in."""
        return tuple(folder for folder in self.path.split("/")[:-1] if "=" in folder)

    def stamp(self) -> str:
        """Changes when the file does."""
        if self.is_pipe:
            raise InputError(f"{self}: a pipe cannot be read again, so a job that reads it cannot have checkpoints")
        if isinstance(self.version, LocalVersion):
            return f"{self.size} bytes at {self.version.modified_ns}"
        assert self.version
        if not self.version.marks:
            with self.open() as file, as_input_error(self):
                return f"sha256 {digests.of_stream(file)}"
        known: dict[str, Any] = self.version.marks
        if not urls.is_web(self.path):
            with urls.file_system(self.path, self.storage) as (system, path):
                known = system.info(path)
        # Stored checkpoints have this form, so any other marks follow it.
        usual = [known.get(name) for name in ("ETag", "etag", "LastModified", "mtime")]
        stamp = repr([self.size, *map(str, usual)])
        return stamp if any(usual) else f"{stamp} {self.version.size} {self.version.marks}"

    def check_unchanged(self) -> None:
        if isinstance(self.version, LocalVersion):
            with as_input_error(self):
                is_same = self.version.holds_for(self.path)
        elif self.version and (self.version.marks or not urls.is_web(self.path)):
            is_same = self.version.agrees_with(urls.version_now(self.path, self.storage))
        else:
            return
        if not is_same:
            raise versions.changed(self) from None

    @property
    def local_path(self) -> str | None:
        return self.copy or (None if urls.is_url(self.path) else self.path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file's bytes, uncompressed."""
        if self.owner not in (None, this_process()):
            raise InputError(
                f"{self}: only the first rank can read it, and this instance is on another; "
                'use a file, or a filter with instances = "all" and no broadcast'
            )
        with ExitStack() as stack:
            if self.local_path is None:
                assert isinstance(self.version, RemoteVersion)
                file = stack.enter_context(urls.opened(self.path, self.size, self.version, self.storage))
            else:
                with as_input_error(self):  # Standard input may be a socket, which cannot be opened by name.
                    target = os.dup(0) if self.local_path == "/dev/stdin" else self.local_path
                    file = stack.enter_context(open(target, "rb"))
            yield stack.enter_context(compression.wrap(file, self.path, "rb")) if self.compressed else file

    def copied_to(self, folder: str) -> Source:
        """For formats that must seek, or look before they read."""
        with (
            self.open() as file,
            tempfile.NamedTemporaryFile(dir=folder, delete=False) as copy,
            as_input_error(self),
        ):
            shutil.copyfileobj(file, copy)
            self.check_unchanged()
            return self._replace(size=copy.tell(), copy=copy.name, version=None)


@contextmanager
def as_input_error(place: object, problem: str = "cannot be read") -> Iterator[None]:
    """Reports a library's failure on a file. Archives, formats and file systems share no base error."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise input_error(error, place, problem) from None


def input_error(error: Exception, place: object, problem: str) -> InputError:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return error if isinstance(error, InputError) else InputError(f"{place}: {problem}: {cause}")


def this_process() -> tuple[str, int]:
    return os.uname().nodename, os.getpid()
