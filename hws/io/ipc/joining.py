"""Makes one Arrow file or stream of tables that are encoded one by one, so that it can go on after a resume.

A stream is a schema and then messages, which hold no offsets and are copied as they are. A file is a stream between a
magic word and a footer, which lists where the messages lie.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from hws.io.columns.records import Unfit

#: Readers share a file out by its batches.
_BATCH_ROWS = 1 << 16
_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
#: `Block` in Arrow's File.fbs: a message's offset, and the lengths of its metadata and of its body.
_BLOCK = struct.Struct("<qi4xq")
#: The fields of `Footer` that list the blocks of each kind of message.
_FOOTER_FIELDS = {"dictionary": 2, "record batch": 3}


class JoinedFile:
    def __init__(self, file: BinaryIO, schema: pa.Schema, codec: str, is_stream: bool) -> None:
        self.schema, self._file, self._is_stream = schema, file, is_stream
        self._options = pa.ipc.IpcWriteOptions(compression=None if codec == "none" else codec, use_threads=False)
        self._blocks = {kind: bytearray() for kind in _FOOTER_FIELDS}
        #: The messages that came before the first batch.
        self._dictionaries: set[bytes] = set()

    def footer_so_far(self) -> tuple[dict[str, bytearray], set[bytes]]:
        return {kind: blocks.copy() for kind, blocks in self._blocks.items()}, self._dictionaries.copy()

    def restore_footer(self, blocks: dict[str, bytearray], dictionaries: set[bytes]) -> None:
        self._blocks, self._dictionaries = blocks, dictionaries

    def write_table(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.schema, options=self._options) as writer:
            writer.write_table(table, _BATCH_ROWS)
        for kind, message, body_size in _messages(sink.getvalue()):
            if kind == "schema":
                if not self._file.tell():
                    self._file.write((b"" if self._is_stream else _MAGIC + b"\0\0") + message)
            elif self._is_stream:
                self._file.write(message)
            elif kind == "record batch" or self._is_new_dictionary(bytes(message)):
                self._blocks[kind] += _BLOCK.pack(self._file.tell(), len(message) - body_size, body_size)
                self._file.write(message)

    def abandon(self) -> None:
        self._file.close()

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            if not self._file.tell():
                self.write_table(pa.Table.from_batches([], self.schema))
            self._file.write(_END_OF_STREAM)
            if not self._is_stream:
                footer = self._footer()
                self._file.write(footer + struct.pack("<i", len(footer)) + _MAGIC)

    def _is_new_dictionary(self, message: bytes) -> bool:
        if message in self._dictionaries:
            return False
        if self._blocks["record batch"]:
            raise Unfit(
                "a dictionary inside a nested column changes, and an Arrow file holds only one for each; "
                "see the `stream_format` option"
            )
        self._dictionaries.add(message)
        return True

    def _footer(self) -> bytearray:
        """That of a file without batches, with the lists of blocks added. It is a FlatBuffer."""
        sink = pa.BufferOutputStream()
        pa.ipc.new_file(sink, self.schema, options=self._options).close()
        empty = sink.getvalue().to_pybytes().removesuffix(_MAGIC)
        footer = bytearray(empty[-4 - int.from_bytes(empty[-4:], "little") : -4])
        (table,) = struct.unpack_from("<I", footer)
        vtable = table - struct.unpack_from("<i", footer, table)[0]
        for kind, number in _FOOTER_FIELDS.items():
            pointer = table + struct.unpack_from("<H", footer, vtable + 4 + 2 * number)[0]
            footer += bytes((4 - len(footer)) % 8)  # The blocks, after their count, begin on a multiple of 8.
            struct.pack_into("<I", footer, pointer, len(footer) - pointer)
            footer += struct.pack("<I", len(self._blocks[kind]) // _BLOCK.size) + self._blocks[kind]
        return footer


def _messages(stream: pa.Buffer) -> Iterator[tuple[str, memoryview, int]]:
    """Each one's kind, its bytes, and how many of them are its body."""
    source, start = pa.BufferReader(stream), 0
    for message in pa.ipc.MessageReader.open_stream(source):
        yield message.type, memoryview(stream)[start : source.tell()], len(message.body or b"")
        start = source.tell()
