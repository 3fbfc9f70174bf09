"""BGZF, the gzip of samtools and tabix: small members that each state their size, and an empty one that marks the end.

Every member is a whole gzip file, so only that marker tells a complete file from one that was cut between two.
"""

from __future__ import annotations

import struct
import zlib
from typing import Any, BinaryIO

#: A block's header, but for the two bytes of its size. From byte 10 on, it announces the extra field "BC".
_HEADER = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0"
#: So much text fits a block of 64 KiB even if it does not compress.
_TEXT_BYTES = 0xFF00
END_MARKER = _HEADER + b"\x1b\0\x03\0" + bytes(8)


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
        self._file = file
        self._begin()

    def _begin(self) -> None:
        self._unread = b""
        #: False from the first member that is no block, since nothing says where the next one begins.
        self._is_in_blocks = True
        self._lacks_marker = False

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int) -> int:
        """gzip only ever goes back to the start."""
        self._begin()
        return self._file.seek(offset)

    def read(self, size: int) -> bytes:
        if self._is_in_blocks and not self._unread:
            self._unread = self._next_block()
        data, self._unread = self._unread[:size], self._unread[size:]
        # gzip takes a short answer for the file's end where it reads the first two bytes of a member.
        return data if self._is_in_blocks else data + self._file.read(size - len(data))

    def _next_block(self) -> bytes:
        block = self._file.read(len(_HEADER) + 2)
        if not block and self._lacks_marker:
            raise EOFError("it is truncated: the BGZF end marker is missing; get the file again, or let bgzip finish")
        self._is_in_blocks = block[:4] == _HEADER[:4] and block[10:-2] == _HEADER[10:]
        if self._is_in_blocks:
            block += self._file.read(max(0, int.from_bytes(block[-2:], "little") + 1 - len(block)))
            self._lacks_marker = block != END_MARKER
        return block
