"""Finds the files that a reader's `path` names, and opens them."""

from __future__ import annotations

import glob
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from hws.channels.files import compression, urls
from hws.errors import InputError


class Source(NamedTuple):
    """One input file. With no size it is like a pipe: it can be read once, from its start."""

    path: str
    size: int | None
    storage: urls.Storage = None
    #: A local, uncompressed copy to read instead.
    copy: str | None = None
    #: For a name like /dev/stdin, which means something else to each process: the process that it means.
    owner: tuple[str, int] | None = None

    def __str__(self) -> str:
        return urls.without_query(self.path)

    @property
    def compressed(self) -> bool:
        return self.copy is None and compression.is_compressed(self.path)

    @property
    def seekable(self) -> bool:
        return self.size is not None and not self.compressed

    @property
    def is_pipe(self) -> bool:
        return self.size is None and not urls.is_url(self.path)

    def stamp(self) -> str:
        """Changes when the file does."""
        if self.is_pipe:
            raise InputError(f"{self}: a pipe cannot be read again, so a job that reads it cannot have checkpoints")
        if not urls.is_url(self.path):
            return f"{self.size} bytes at {os.stat(self.path).st_mtime_ns}"
        with urls.file_system(self.path, self.storage) as (system, path):
            known = system.info(path)
        return repr([self.size, *(str(known.get(name)) for name in ("ETag", "etag", "LastModified", "mtime"))])

    @property
    def local_path(self) -> str | None:
        return self.copy or (None if urls.is_url(self.path) else self.path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file's bytes, uncompressed."""
        if self.owner not in (None, _this_process()):
            raise InputError(
                f"{self}: only the first rank can read it, and this instance is on another; "
                'use a file, or a filter with instances = "all" and no broadcast'
            )
        with ExitStack() as stack:
            if self.local_path is None:
                file = stack.enter_context(urls.open_url(self.path, self.size, self.storage))
            else:
                with reading(self):  # Standard input may be a socket, which cannot be opened by name.
                    target = os.dup(0) if self.local_path == "/dev/stdin" else self.local_path
                    file = stack.enter_context(open(target, "rb"))
            yield stack.enter_context(compression.wrap(file, self.path, "rb")) if self.compressed else file

    def copied_to(self, folder: str) -> Source:
        """For formats that must seek, or look before they read."""
        with (
            self.open() as file,
            tempfile.NamedTemporaryFile(dir=folder, delete=False) as copy,
            reading(self),
        ):
            shutil.copyfileobj(file, copy)
            return self._replace(size=copy.tell(), copy=copy.name)


@contextmanager
def reading(place: object, problem: str = "cannot be read") -> Iterator[None]:
    """Reports a library's failure on a file. Archives, formats and file systems share no base error."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{place}: {problem}: {getattr(error, 'strerror', None) or error}") from None


def entries(path: Any) -> list[str]:
    """The `path` option as a list."""
    listed = path if isinstance(path, list | tuple) else [path]
    if not listed or not all(isinstance(entry, str | os.PathLike) and entry for entry in listed):
        raise ValueError(f"`path` must be a file, a folder, a glob, a URL or a list of them, not {path!r}")
    return [os.path.expanduser(os.fspath(entry).removeprefix("file://")) for entry in listed]


def names_many(entry: str) -> bool:
    """Whether it is written as a folder or a glob. Asks no server."""
    if urls.is_url(entry):
        return urls.has_wildcard(entry) or (entry.endswith("/") and not urls.is_web(entry))
    return os.path.isdir(entry) or (urls.has_wildcard(entry) and not os.path.exists(entry))


def is_device(path: str) -> bool:
    """Whether its name alone says that it is no ordinary file, whatever it is redirected to."""
    return os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/", "/sys/"))


def find(path: str | Sequence[str], storage: urls.Storage = None) -> list[Source]:
    """Every file once. A list keeps its order; the files of a folder or a glob are sorted."""
    found: dict[str, Source] = {}
    for entry in entries(path):
        if urls.is_url(entry):
            found |= {url: Source(url, size, storage) for url, size in urls.find(entry, storage)}
        else:
            found |= {os.path.abspath(name): _local_source(name) for name in sorted(_local_names(entry))}
    return list(found.values())


def _local_source(path: str) -> Source:
    with reading(path):
        status = os.stat(path)
    if is_device(path):
        return Source(path, None, owner=_this_process())
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: no permission to read it")
    return Source(path, status.st_size if stat.S_ISREG(status.st_mode) else None)


def _this_process() -> tuple[str, int]:
    return os.uname().nodename, os.getpid()


def _local_names(entry: str) -> Iterator[str]:
    if os.path.exists(entry):
        matches = [entry]
    elif not urls.has_wildcard(entry):
        raise InputError(f"{entry}: no such file or folder")
    else:
        folder = os.path.dirname(entry)
        while folder and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        matches = glob.glob(glob.escape(folder) + entry[len(folder) :], recursive=True)
        matches = [match for match in matches if os.path.basename(match) not in urls.BOOKKEEPING]
        if not matches:
            raise InputError(f"{entry}: no file matches")
    for match in matches:
        yield from _files_under(match, ()) if os.path.isdir(match) else [match]


def _files_under(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link back up.
        return
    with reading(folder):
        children = [child for child in os.scandir(folder) if not urls.is_hidden(child.name)]
    for child in children:
        yield from _files_under(child.path, (*above, real)) if child.is_dir() else [child.path]
