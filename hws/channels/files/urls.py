"""Files behind URLs, through fsspec, which is imported only when there is one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hws.errors import InputError

#: Options for an fsspec file system, such as `endpoint_url`.
Storage = dict[str, Any] | None

#: What Spark and Dask leave beside the parts of a table.
BOOKKEEPING = ("_SUCCESS", "_metadata", "_common_metadata")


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
        yield fsspec.core.url_to_fs(url, **_settings(url, storage or {}))
    except InputError:
        raise
    except Exception as error:  # Each file system has errors of its own.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and is_web(url) else error
        reason = "no such file" if isinstance(cause, FileNotFoundError | None) else str(cause)
        raise InputError(f"{url}: {reason}".replace(url, without_query(url))) from None


def _settings(url: str, storage: dict[str, Any]) -> dict[str, Any]:
    """Asks a web server for the file's own bytes. Some call a .gz file compressed in transit."""
    if not is_web(url):
        return storage
    unpack = not without_query(url).lower().endswith(".gz")
    return storage | {
        "headers": {"Accept-Encoding": "identity", **storage.get("headers", {})},
        "client_kwargs": {"auto_decompress": unpack, **storage.get("client_kwargs", {})},
    }


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in BOOKKEEPING


def find(url: str, storage: Storage) -> list[tuple[str, int | None]]:
    """Each file's URL and size. The size is None if the file can only be read from its start."""
    with file_system(url, storage) as (system, path):
        if is_web(url):
            return [(url, _size_if_seekable(system, path))]
        if system.isfile(path):
            return [(url, system.size(path))]
        if system.isdir(path):
            root, found = path, system.find(path, detail=True)
        elif has_wildcard(path):
            root, found = re.split(r"[*?[]", path)[0].rpartition("/")[0], system.glob(path, detail=True)
        else:
            raise FileNotFoundError
        # Some file systems keep the host out of their paths, and others make it the first folder.
        origin = url[: url.rindex(path)] if path in url else system.unstrip_protocol("")
        files = [
            (origin + name, about["size"])
            for name, about in sorted(found.items())
            if about["type"] == "file"
            and not name.endswith("/")
            and not any(map(is_hidden, name[len(root) :].split("/")))
        ]
        if not files and root != path:
            raise InputError(f"{url}: no file matches")
        return files


def _size_if_seekable(system: Any, url: str) -> int | None:
    size = system.info(url)["size"]
    if not size or size < 2:
        return None
    try:
        with system.open(url, size=size, cache_type="none") as file:
            file.seek(1)
            file.read(1)
    except ValueError:  # fsspec's word for a server that does not send ranges.
        return None
    return size


def open_url(url: str, size: int | None, storage: Storage) -> Any:
    with file_system(url, storage) as (system, path):
        return system.open(path, "rb", block_size=0 if size is None else 4 << 20)
