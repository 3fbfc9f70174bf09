"""Finds the files that a reader's `path` names, and opens them."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.files import compression, folders, local_names, table_logs, urls, versions
from hws.io.files.versions import LocalVersion, RemoteVersion
from hws.support import secrets


class Source(NamedTuple):
    """One input file. With no size it is like a pipe: it can be read once, from its start."""

    path: str
    size: int | None
    storage: urls.Storage = None
    #: A local, uncompressed copy to read instead.
    copy: str | None = None
    #: For a name like /dev/stdin, which means something else to each process: the process that it means.
    owner: tuple[str, int] | None = None
    #: As it was found. A pipe has none.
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

    def stamp(self) -> str:
        """Changes when the file does."""
        if self.is_pipe:
            raise InputError(f"{self}: a pipe cannot be read again, so a job that reads it cannot have checkpoints")
        if isinstance(self.version, LocalVersion):
            return f"{self.size} bytes at {self.version.modified_ns}"
        assert self.version
        if not self.version.marks:
            return f"sha256 {self._digest()}"
        known: dict[str, Any] = self.version.marks
        if not urls.is_web(self.path):
            with urls.file_system(self.path, self.storage) as (system, path):
                known = system.info(path)
        # Stored checkpoints have this form, so any other marks follow it.
        usual = [known.get(name) for name in ("ETag", "etag", "LastModified", "mtime")]
        return repr([self.size, *map(str, usual)]) + (
            "" if any(usual) else f" {self.version.size} {self.version.marks}"
        )

    def _digest(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file, reading(self):
            while data := file.read(1 << 20):
                digest.update(data)
        return digest.hexdigest()

    def check_unchanged(self) -> None:
        if isinstance(self.version, LocalVersion):
            with reading(self):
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
        if self.owner not in (None, _this_process()):
            raise InputError(
                f"{self}: only the first rank can read it, and this instance is on another; "
                'use a file, or a filter with instances = "all" and no broadcast'
            )
        with ExitStack() as stack:
            if self.local_path is None:
                assert isinstance(self.version, RemoteVersion)
                file = stack.enter_context(urls.open_url(self.path, self.size, self.version, self.storage))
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
            self.check_unchanged()
            return self._replace(size=copy.tell(), copy=copy.name, version=None)


class Listing(NamedTuple):
    """What a `path` names."""

    #: What is read: every file once. A list keeps its order, and a folder or a glob is in natural order.
    files: list[Source]
    #: With the bookkeeping and every name of a file, sorted as text. Checkpoints stamp these, and those of
    #: version 1 hold places in them.
    everything: list[Source]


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


def path_name(path: Any) -> str:
    """The `path` option for a message, without a URL's secrets."""
    return ", ".join(map(secrets.public_url, entries(path)))


def names_many(entry: str) -> bool:
    """Whether it may be a folder or a glob. Asks no server."""
    if urls.is_url(entry):
        return not urls.is_web(entry)
    return os.path.isdir(entry) or (urls.has_wildcard(entry) and not os.path.exists(entry))


def is_device(path: str) -> bool:
    """Whether its name alone says that it is no ordinary file, whatever it is redirected to."""
    return os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/", "/sys/"))


def find(path: str | Sequence[str], storage: urls.Storage = None) -> list[Source]:
    return listing(path, storage).files


def listing(path: str | Sequence[str], storage: urls.Storage = None) -> Listing:
    files: list[Source] = []
    everything: dict[str, Source] = {}
    for entry in entries(path):
        found = _sources_of(entry, storage)
        everything |= {_absolute(source.path): source for source in found}
        data: list[Source] = []
        bookkeeping: list[Source] = []
        for source in found:
            (data if folders.is_data(source.path, entry) else bookkeeping).append(source)
        if bookkeeping:
            table_logs.refuse_withdrawn_files(data, bookkeeping)
        if bookkeeping and not data and urls.has_wildcard(entry) and not os.path.exists(entry):
            raise InputError(f"{secrets.public_url(entry)}: no file matches, but for bookkeeping such as {found[0]}")
        data.sort(key=lambda source: folders.natural_key(source.path))
        files += _under_own_names(data)
    return Listing(each_once(files), list(everything.values()))


def each_once(files: list[Source]) -> list[Source]:
    """Each file under the first of its names. One that is linked into two partitions has rows in both."""
    partitions: dict[object, set[tuple[str, ...]]] = {}
    kept = []
    for source in files:
        seen, partition = partitions.setdefault(identity(source), set()), folders.partition_of(source.path)
        if not _has_partition(seen, partition):
            kept.append(source)
        seen.add(partition)
    return kept


def _has_partition(seen: set[tuple[str, ...]], partition: tuple[str, ...]) -> bool:
    """A relative path may leave out folders that another name of the file has."""
    return any(all(one == other for one, other in zip(known[::-1], partition[::-1], strict=False)) for known in seen)


def identity(source: Source) -> object:
    """What is the same for all names of one file. Some file systems give no inodes, or use one twice."""
    if isinstance(version := source.version, LocalVersion) and version.inode:
        return version.device, version.inode, version.size, version.modified_ns
    return _absolute(source.path)


def _under_own_names(files: list[Source]) -> list[Source]:
    """Leaves out symbolic links to files that are there too, whose own names give their place and partition."""
    counts = Counter(map(identity, files))
    repeated = [source for source in files if counts[identity(source)] > 1]
    links = {source.path: _count_links(source.path) for source in repeated}
    kept = {source.path for source in each_once(sorted(repeated, key=lambda source: links[source.path]))}
    return [source for source in files if source.path in kept or source.path not in links]


def _count_links(path: str) -> int:
    return sum(step.is_symlink() for step in (Path(path), *Path(path).parents))


def _absolute(path: str) -> str:
    return path if urls.is_url(path) else os.path.abspath(path)


def _sources_of(entry: str, storage: urls.Storage) -> list[Source]:
    if urls.is_url(entry):
        return [Source(url, size, storage, version=version) for url, size, version in urls.find(entry, storage)]
    found = []
    for name in sorted(set(local_names.matching(entry))):
        try:
            found.append(_local_source(name))
        except InputError:
            if folders.is_data(name, entry):
                raise
    return found


def _local_source(path: str) -> Source:
    with reading(path):
        status = os.stat(path)
    if is_device(path):
        return Source(path, None, owner=_this_process())
    if not os.access(path, os.R_OK):
        raise InputError(f"{path}: no permission to read it")
    if not stat.S_ISREG(status.st_mode):
        return Source(path, None)
    return Source(path, status.st_size, version=LocalVersion.of(status))


def _this_process() -> tuple[str, int]:
    return os.uname().nodename, os.getpid()
