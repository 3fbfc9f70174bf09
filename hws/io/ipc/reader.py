"""Reads Arrow files and streams, split by their record batches.

Only a batch's body says how many rows it has. So each counts as equally many parts, and a piece is a run of those.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from hws.batches import arrow_layouts
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.shares import Piece
from hws.io.reading.typed_reader import (
    FileColumns,
    ImpliedColumns,
    TypedReader,
    as_common_batches,
    implied_columns,
    named_ranges,
    unfit_as_input_error,
)

_PARTS = 1024
_FILE_MAGIC = b"ARROW1"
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

    def planned_schema(self) -> pa.Schema | None:
        if not (layout := self.planned.layout):
            return None
        return layout.schema.append(pa.field(self.index, pa.int64())) if self.index else layout.schema

    def columns_new_since_0_2(self) -> set[str]:
        files = self.planned.layout.files.values() if self.planned.layout else ()
        return {name for file in files for name in file.implied.schema().names}

    def extent(self, source: Source) -> int:
        return self.layout.files[source.path].batches * _PARTS

    def count(self, piece: Piece) -> int:
        return sum(map(len, self._stored(piece)))

    def place_in(self, piece: Piece, row: int) -> str:
        before = self.count(Piece(piece.source, 0, piece.start)) if piece.start else 0
        return f"{piece.source}: row {before + row} (counting from 0)"

    def share_of_piece(self, piece: Piece, chunks: int) -> float:
        return super().share_of_piece(piece, chunks * _ITEMS_IN_A_BATCH)

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        spelling = self.layout.files[piece.source.path].spelling
        for stored in self._stored(piece):
            with _reporting(piece.source):
                batch = stored.select(list(dict.fromkeys(spelling.values())))
                batch.validate(full=True)  # The format has no checksums, and bad offsets would crash whoever reads on.
                size = arrow_layouts.measurable(batch).nbytes
                step = max(1, len(batch) * _ITEMS_IN_A_BATCH * self.item_bytes // max(1, size))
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
        is_stream = file.read(len(_FILE_MAGIC)) != _FILE_MAGIC
        file.seek(0)
        yield file, is_stream


@contextmanager
def _reporting(source: Source) -> Iterator[None]:
    with as_input_error(source, "cannot be read as Arrow"), unfit_as_input_error(source):
        yield
