"""Compression by a file's extension."""

from __future__ import annotations

import importlib
import io
import os
import sys
from contextlib import closing
from typing import Any, BinaryIO

from hws.io.files import bgzf, urls

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {
    ".gz": "gzip",
    ".bgz": "gzip",
    ".bz2": "bz2",
    ".xz": "lzma",
    ".zst": _ZSTD,
    ".zstd": _ZSTD,
    ".lz4": "lz4.frame",
}


def extensions(path: str) -> tuple[str, str]:
    """The extensions of the format and of the compression, in lower case. Either may be empty."""
    stem, last = os.path.splitext(urls.without_query(path).lower())
    return (os.path.splitext(stem)[1], last) if last in _MODULES else (last, "")


def is_compressed(path: str) -> bool:
    return bool(extensions(path)[1])


def wrap(file: BinaryIO, path: str, mode: str) -> Any:
    """`file` seen through the compression that `path` names. Closing the result leaves `file` open."""
    module = importlib.import_module(_MODULES[extensions(path)[1]])
    if mode == "wb" and _end_marker(path):
        return bgzf.BlockWriter(file)
    if module.__name__ == "gzip":  # With no name and no time in its header, equal output is equal bytes.
        stored = bgzf.MarkerCheck(file) if mode == "rb" else file
        return module.GzipFile("", mode, compresslevel=6, fileobj=stored, mtime=0)
    wrapped = module.open(file, mode)
    if mode == "rb" and module.__name__ in ("bz2", "lzma"):
        # They take a member with a damaged start for padding, and end there. No public switch stops that.
        wrapped._buffer.raw._trailing_error = ()
    return wrapped


def compressed(data: Any, path: str) -> bytes:
    """A whole archive, which may also be appended to another."""
    member = io.BytesIO()
    with closing(wrap(member, path, "wb")) as archive:
        archive.write(data)
    return member.getvalue() + _end_marker(path)


def _end_marker(path: str) -> bytes:
    return bgzf.END_MARKER if extensions(path)[1] == ".bgz" else b""


class ArchiveWriter:
    """Compresses what it is given, and also takes whole members that were compressed elsewhere."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path = file, path
        self._member: Any = None
        self._is_empty = True

    def write(self, data: Any) -> None:
        if self._member is None:
            self._member, self._is_empty = wrap(self._file, self._path, "wb"), False
        self._member.write(data)

    def append_member(self, member: Any) -> None:
        self.end_member()
        # A marker in the middle would let a file that is cut there pass for whole.
        self._file.write(memoryview(member)[: len(member) - len(_end_marker(self._path))])
        self._is_empty = False

    def flush(self) -> None:
        if self._member is not None:
            self._member.flush()

    def close(self) -> None:
        if self._is_empty:  # An empty archive has one member.
            self.write(b"")
        self.end_member()
        if marker := _end_marker(self._path):
            self._file.write(marker)

    def end_member(self) -> None:
        member, self._member = self._member, None
        if member is not None:
            member.close()
