"""Arrow's own format, also known as Feather: files and streams, which are split by their record batches."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from hws.batches import arrow_layouts
from hws.io import options
from hws.io.columns.narrowing import decoded
from hws.io.columns.records import Unfit
from hws.io.files import compression
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.format import Piece
from hws.io.reading.typed_reader import (
    FileColumns,
    ImpliedColumns,
    TypedReader,
    as_common_batches,
    implied_columns,
    named_ranges,
    unfit_as_input_error,
)
from hws.io.writing.table_writer import TableWriter

_PARTS = 1024
#: Batches are several times `item_bytes`, since they take next to no time to read.
_ITEMS_IN_A_BATCH = 4


class IpcFileLayout(NamedTuple):
    batches: int
    #: For each column to read that this file has, its name there.
    spelling: dict[str, str]
    implied: ImpliedColumns
    #: How many rows come before each batch. They are counted only if an implied column depends on them.
    first_rows: list[int]


class IpcLayout(NamedTuple):
    files: dict[str, IpcFileLayout]
    #: With dictionaries decoded.
    schema: pa.Schema


class IpcReader(TypedReader):
    """Reads Arrow files (Feather 2) and streams as one table."""

    # Only a batch's body says how many rows it has. So each counts as equally many parts, which pieces are runs of.

    def describe(self, files: list[Source]) -> IpcLayout:
        columns, contents = [], []
        folders = self.folder_values(files)
        for source in files:
            with _opened(source) as (file, is_stream):
                reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)
                stored, count = reader.schema, _count_batches(file) if is_stream else reader.num_record_batches
            lengths = map(len, _batches(source, range(count))) if named_ranges(stored) else ()
            *first_rows, rows = itertools.accumulate([0, *lengths])
            implied = implied_columns(stored, {name: pa.scalar(it) for name, it in folders[source.path].items()}, rows)
            columns.append(FileColumns(source, stored, implied, count > 0))
            contents.append((source.path, count, implied, first_rows))
        schema, spellings, *_ = self.common_columns(columns)
        layouts = {
            path: IpcFileLayout(count, spellings[path], implied, rows) for path, count, implied, rows in contents
        }
        return IpcLayout(layouts, schema)

    def extent(self, source: Source) -> int:
        return self.layout.files[source.path].batches * _PARTS

    def count(self, piece: Piece) -> int:
        return sum(map(len, self._stored(piece)))

    def place_in(self, piece: Piece, row: int) -> str:
        before = self.count(Piece(piece.source, 0, piece.start)) if piece.start else 0
        return f"{piece.source}: row {before + row} (counting from 0)"

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        spelling = self.layout.files[piece.source.path].spelling
        chunk_bytes = max(_ITEMS_IN_A_BATCH, self.widening(len(self.layout.schema))) * self.item_bytes
        for stored in self._stored(piece):
            with _reporting(piece.source):
                batch = stored.select(list(dict.fromkeys(spelling.values())))
                batch.validate(full=True)  # The format has no checksums, and bad offsets would crash whoever reads on.
                size = arrow_layouts.measurable(batch).nbytes
                step = max(1, len(batch) * chunk_bytes // max(1, size))
                for start in range(0, len(batch), step):
                    # Copied, so that no batch depends on a mapping of a file that may change.
                    copied = pa.concat_batches([batch.slice(start, step)])
                    yield from as_common_batches(copied, spelling, self.layout.schema)

    def _stored(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        layout: IpcFileLayout = self.layout.files[piece.source.path]
        start, stop = piece.start, piece.stop or self.extent(piece.source)
        numbers = range(start // _PARTS, -(-stop // _PARTS))
        for number, batch in zip(numbers, _batches(piece.source, numbers), strict=True):
            first, last = max(0, start - number * _PARTS), min(_PARTS, stop - number * _PARTS)
            if rows := range(len(batch) * first // _PARTS, len(batch) * last // _PARTS):
                before = layout.first_rows[number] if layout.first_rows else 0
                self.reached = number * _PARTS + last
                yield layout.implied.added_to(batch[rows.start : rows.stop], before + rows.start)


def _batches(source: Source, numbers: range) -> Iterator[pa.RecordBatch]:
    with _opened(source) as (file, is_stream):
        settings = pa.ipc.IpcReadOptions(use_threads=False)
        if is_stream:
            yield from itertools.islice(pa.ipc.open_stream(file, options=settings), numbers.start, numbers.stop)
        else:
            yield from map(pa.ipc.open_file(file, options=settings).get_batch, numbers)


def _count_batches(file: Any) -> int:
    """Of a stream, from where its schema ends."""
    return sum(message.type == "record batch" for message in pa.ipc.MessageReader.open_stream(file))


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, bool]]:
    """The file, and whether it is a stream. It is mapped, so that the batches that are passed over are never read."""
    with ExitStack() as stack, _reporting(source):
        file = stack.enter_context(pa.memory_map(source.local_path) if source.local_path else source.open())
        is_stream = file.read(len(_MAGIC)) != _MAGIC
        file.seek(0)
        yield file, is_stream


@contextmanager
def _reporting(source: Source) -> Iterator[None]:
    with as_input_error(source, "cannot be read as Arrow"), unfit_as_input_error(source):
        yield


# The writer makes one file or stream of tables that are encoded one by one, so that it can go on after a resume.
#
# A stream is a schema and then messages, which hold no offsets and are copied as they are. A file is a stream between a
# magic word and a footer, which lists where the messages lie.

#: Readers share a file out by its batches.
_BATCH_ROWS = 1 << 16
_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
#: `Block` in Arrow's File.fbs: a message's offset, and the lengths of its metadata and of its body.
_BLOCK = struct.Struct("<qi4xq")
#: The fields of `Footer` that list the blocks of each kind of message.
_FOOTER_FIELDS = {"dictionary": 2, "record batch": 3}


@dataclass(eq=False, kw_only=True)
class IpcWriter(TableWriter):
    """Writes rows as an Arrow file (Feather 2), or as an Arrow stream."""

    #: By default only a name that ends in .arrows gets a stream.
    stream_format: bool | None = None

    compressions = ("none", "lz4", "zstd")
    progress_names = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, bool, "true or false", "stream_format")
        is_named_so = compression.extensions(self.path)[0] == ".arrows"
        self._is_stream = is_named_so if self.stream_format is None else self.stream_format
        codec = None if self.compression == "none" else self.compression
        self._options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)

    def append_table(self, table: pa.Table) -> None:
        """It notes the blocks of each kind of message, and the dictionaries that came before the first batch."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self._schema, options=self._options) as writer:
            writer.write_table(table, _BATCH_ROWS)
        (_, schema, _), *messages = _messages(sink.getvalue())
        if self._appended is None:
            self._file.write((b"" if self._is_stream else _MAGIC + b"\0\0") + schema)
            self._appended = {kind: bytearray() for kind in _FOOTER_FIELDS}, set()
        blocks, dictionaries = self._appended
        for kind, message, body_size in messages:
            if kind == "dictionary" and not self._is_stream:
                if bytes(message) in dictionaries:
                    continue
                if blocks["record batch"]:
                    raise Unfit(
                        "a dictionary inside a nested column changes, and an Arrow file holds only one for each; "
                        "see the `stream_format` option"
                    )
                dictionaries.add(bytes(message))
            blocks[kind] += _BLOCK.pack(self._file.tell(), len(message) - body_size, body_size)
            self._file.write(message)

    def footer(self) -> bytes:
        """That of a file without batches, with the lists of blocks added. It is a FlatBuffer."""
        if self._is_stream:
            return _END_OF_STREAM
        sink = pa.BufferOutputStream()
        pa.ipc.new_file(sink, self._schema, options=self._options).close()
        empty = sink.getvalue().to_pybytes().removesuffix(_MAGIC)
        footer = bytearray(empty[-4 - int.from_bytes(empty[-4:], "little") : -4])
        (table,) = struct.unpack_from("<I", footer)
        vtable = table - struct.unpack_from("<i", footer, table)[0]
        for kind, blocks in self._appended[0].items():
            pointer = table + struct.unpack_from("<H", footer, vtable + 4 + 2 * _FOOTER_FIELDS[kind])[0]
            footer += bytes((4 - len(footer)) % 8)  # The blocks, after their count, begin on a multiple of 8.
            struct.pack_into("<I", footer, pointer, len(footer) - pointer)
            footer += struct.pack("<I", len(blocks) // _BLOCK.size) + blocks
        return _END_OF_STREAM + footer + struct.pack("<i", len(footer)) + _MAGIC

    def groups_in(self, file: pa.NativeFile, schema: pa.Schema) -> Iterator[pa.Table]:
        if self._is_stream:
            batches = pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        return (pa.table(batch.select(schema.names)) for batch in batches)

    def wanted_types(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        """A file has one dictionary for a column, and its values are not known until the end."""
        return {name: decoded(kind) for name, kind in super().wanted_types(schema).items()}


def _messages(stream: pa.Buffer) -> Iterator[tuple[str, memoryview, int]]:
    """Each one's kind, its bytes, and how many of them are its body."""
    source, start = pa.BufferReader(stream), 0
    for message in pa.ipc.MessageReader.open_stream(source):
        yield message.type, memoryview(stream)[start : source.tell()], len(message.body or b"")
        start = source.tell()
