"""Compression by a file's extension."""

from __future__ import annotations

import importlib
import io
import os
import re
import struct
import sys
import zlib
from contextlib import closing
from typing import Any, BinaryIO

from hws.io.files import urls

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
        return BlockWriter(file)
    if module.__name__ == "gzip":  # With no name and no time in its header, equal output is equal bytes.
        stored = MarkerCheck(file) if mode == "rb" else file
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
    return END_MARKER if extensions(path)[1] == ".bgz" else b""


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


# The rest is BGZF, the gzip of samtools and tabix: small members that each state their size, and an empty one that
# marks the end. Every member is a whole gzip file, so only that marker tells a complete file from one that was cut.

#: A block's header, but for the two bytes of its size. From byte 10 on, it announces the extra field "BC".
_HEADER = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0"
#: So much text fits a block of 64 KiB even if it does not compress.
_TEXT_BYTES = 0xFF00
END_MARKER = _HEADER + b"\x1b\0\x03\0" + bytes(8)
_ANY_HEADER = re.compile(re.escape(_HEADER[:4]) + b".{6}" + re.escape(_HEADER[10:]) + b"(..)", re.DOTALL)
_NO_MARKER = "it is truncated: the BGZF end marker is missing; get the file again, or let bgzip finish"


class BlockWriter:
    """Writes no end marker, so that more blocks may follow."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._held = file, bytearray()

    def write(self, data: Any) -> None:
        self._held.extend(data)
        while len(self._held) >= _TEXT_BYTES:
            self._write_block()

    def flush(self) -> None:
        self.close()
        self._file.flush()

    def close(self) -> None:
        if self._held:
            self._write_block()

    def _write_block(self) -> None:
        text = self._held[:_TEXT_BYTES]
        del self._held[:_TEXT_BYTES]
        packer = zlib.compressobj(6, wbits=-zlib.MAX_WBITS)
        rest = packer.compress(text) + packer.flush() + struct.pack("<II", zlib.crc32(text), len(text))
        self._file.write(_HEADER + struct.pack("<H", len(_HEADER) + 2 + len(rest) - 1) + rest)


class MarkerCheck:
    """Passes on the bytes of any gzip file, and raises at its end if that is a BGZF block other than the marker."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.seek, self.seekable = file, file.seek, file.seekable
        #: Enough of the last bytes to hold a block.
        self._tail = bytearray()

    def read(self, size: int) -> bytes:
        self._tail += (data := self._file.read(size))
        del self._tail[: -(1 << 16)]
        for header in () if data or not size or self._tail.endswith(END_MARKER) else _ANY_HEADER.finditer(self._tail):
            if header.start() + int.from_bytes(header[1], "little") + 1 == len(self._tail):
                raise EOFError(_NO_MARKER)
        return data
