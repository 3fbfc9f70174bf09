"""Files behind URLs, through fsspec, which is imported only when there is one."""

from __future__ import annotations

import importlib.util
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from hws.errors import InputError
from hws.io.files import folders
from hws.io.files.versions import RemoteVersion
from hws.messages import secrets
from hws.support import staging

if TYPE_CHECKING:
    from hws.io.files.web import WebFile

#: Options for an fsspec file system, such as `endpoint_url`.
Storage = dict[str, Any] | None
_BLOCK_BYTES = 4 << 20


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+://", path) is not None


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    """The query of a web address is no part of the file's name, and may hold a secret."""
    return path.partition("?")[0] if is_web(path) else path


def has_wildcard(path: str) -> bool:
    return not is_web(path) and re.search(r"[*?[]", path) is not None


@contextmanager
def file_system(url: str, storage: Storage) -> Iterator[tuple[Any, str]]:
    """The file system and the path in it. What fails inside is reported under the URL."""
    import fsspec

    try:
        if is_hdfs(url):
            _check_hdfs(url)
        yield fsspec.core.url_to_fs(url, **(storage or {}))
    except InputError:
        raise
    except Exception as error:  # Each file system has errors of its own.
        name = secrets.public_url(url)
        reason = "no such file" if isinstance(error, FileNotFoundError) else str(error).replace(url, name)
        raise InputError(f"{name}: {secrets.hide(reason) or type(error).__name__}") from None


def find(url: str, storage: Storage) -> list[tuple[str, int | None, RemoteVersion]]:
    """Each file's URL, size and version, sorted as text. With no size, it can only be read from its start."""
    if is_web(url):
        file = _web_file(url, storage, has_answered=False)
        version = file.version()
        # With nothing to tell versions apart by, only a single answer is sure to be of one.
        seekable = version.marks and (version.size or 0) > 1 and file.sends_ranges()
        return [(url, version.size if seekable else None, version)]
    with file_system(url, storage) as (system, path):
        system.invalidate_cache()
        info = system.info(path) if system.isfile(path) else None
        # Some tools mark a folder in a bucket by an empty object of its name.
        if info and (info["size"] or not system.isdir(path)):
            return [(url, info["size"], RemoteVersion.of(info))]
        if info or system.isdir(path):
            root, found = path, system.find(path, detail=True)
        elif has_wildcard(path):
            root, found = re.split(r"[*?[]", path)[0].rpartition("/")[0], system.glob(path, detail=True)
        else:
            raise FileNotFoundError
        # Some file systems keep the host out of their paths, and others make it the first folder.
        origin = url[: url.rindex(path)] if path in url else system.unstrip_protocol("")
        files = [
            (origin + name, about["size"], RemoteVersion.of(about))
            for name, about in sorted(found.items())
            if about["type"] == "file"
            and not name.endswith("/")
            and not any(map(folders.is_unlisted, name[len(root) :].split("/")))
        ]
        if not files and root != path:
            raise InputError(f"{secrets.public_url(url)}: no file matches")
        return files


def version_now(url: str, storage: Storage) -> RemoteVersion:
    if is_web(url):
        return _web_file(url, storage).version()
    with file_system(url, storage) as (system, path):
        system.invalidate_cache(path)
        return RemoteVersion.of(system.info(path))


@contextmanager
def opened(url: str, size: int | None, version: RemoteVersion, storage: Storage) -> Iterator[Any]:
    with ExitStack() as stack:
        if is_web(url) and size is None:
            body = stack.enter_context(closing(_web_file(url, storage).body(version)))
            file: Any = _Ranges(None, lambda _: next(body, b""))
        elif is_web(url):
            web = _web_file(url, storage)
            file = _Ranges(size, lambda part: b"".join(web.body(version, part)))
        else:
            with file_system(url, storage) as (system, path):
                options = {} if is_hdfs(url) else {"block_size": 0 if size is None else _BLOCK_BYTES}
                file = system.open(path, "rb", **options)
        if is_hdfs(url):  # The files of hdfs-native have no `readinto`, and cannot seek past their end.
            file = _Ranges(size or 0, partial(_read_range, stack.enter_context(closing(file))))
        yield stack.enter_context(io.BufferedReader(file) if isinstance(file, _Ranges) else file)


class _Ranges(io.RawIOBase):
    """A file that fetches the ranges that are read, a block at least. A buffer above it would pass small reads on.

    With no size it cannot seek, and `fetch` gives whatever comes next.
    """

    def __init__(self, size: int | None, fetch: Callable[[range], bytes]) -> None:
        self._size, self._fetch, self._position = sys.maxsize if size is None else size, fetch, 0
        #: The bytes that were last fetched, and where they begin.
        self._data, self._start = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._size != sys.maxsize

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._position - self._start < len(self._data):
            part = range(self._position, min(self._position + max(len(buffer), _BLOCK_BYTES), self._size))
            self._data, self._start = memoryview(self._fetch(part) if part else b""), part.start
        data = self._data[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def make_folder_for(system: Any, path: str) -> None:
    if path.startswith("/"):  # Buckets have no folders to make.
        system.makedirs(os.path.dirname(path), exist_ok=True)


def upload(local_path: str, url: str, storage: Storage) -> None:
    with file_system(url, storage) as (system, path):
        make_folder_for(system, path)
        if is_hdfs(url):
            _replace_on_hdfs(system, local_path, path)
        else:
            system.put_file(local_path, path)


def _web_file(url: str, storage: Storage, *, has_answered: bool = True) -> WebFile:
    try:
        from hws.io.files.web import WebFile
    except ModuleNotFoundError as error:
        raise InputError(f"{secrets.public_url(url)}: {error}; install hws[http]") from None
    return WebFile(url, storage, has_answered=has_answered)


# What HDFS needs beyond fsspec's usual calls. The client is hdfs-native, or else pyarrow's.


def is_hdfs(url: str) -> bool:
    return url.startswith(("hdfs://", "viewfs://"))


def _check_hdfs(url: str) -> None:
    if "?" in url or "#" in url:
        raise ValueError('the HDFS client would end the name at "?" or "#"; use "*" in a glob, or rename the file')
    # pyarrow's client needs Hadoop's jars on the class path.
    if not (importlib.util.find_spec("hdfs_native") or {"CLASSPATH", "HADOOP_HOME"} & os.environ.keys()):
        raise ValueError("there is no HDFS client; install hws[hdfs]")


def _replace_on_hdfs(system: Any, local_path: str, path: str) -> None:
    """A file on HDFS shows while it is written, unlike an object in a bucket. So it gets its name when it is whole."""
    hidden = os.path.join(os.path.dirname(path), staging.new_name("hws"))
    try:
        system.put_file(local_path, hidden)
        system.mv(hidden, path, overwrite=True)
    except BaseException:
        with suppress(Exception):
            system.rm_file(hidden)
        raise


def _read_range(file: Any, part: range) -> bytes:
    file.seek(part.start)
    return file.read(len(part))
