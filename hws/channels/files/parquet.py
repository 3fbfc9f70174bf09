"""Parquet, split by row groups where there are enough of them, and by rows where there are not."""

from __future__ import annotations

import itertools
import shutil
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hws.channels.files import options, tables
from hws.channels.files.reader import Piece
from hws.channels.files.records import Unfit
from hws.channels.files.selection import TableReader
from hws.channels.files.sources import Source, reading
from hws.channels.files.writer import FileWriter
from hws.errors import InputError

#: What Spark and Dask leave beside the parts. They list the parts' rows, and hold none.
_SUMMARIES = ("/_metadata", "/_common_metadata")


class FileLayout(NamedTuple):
    #: The first row of each row group, and then the row count.
    bounds: list[int]
    spelling: dict[str, str]
    row_bytes: int


class Layout(NamedTuple):
    files: dict[str, FileLayout]
    schema: pa.Schema


class ParquetReader(TableReader):
    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def describe(self, files: list[Source]) -> Layout:
        layouts, schema = {}, pa.schema([])
        for source in files:
            if source.path.endswith(_SUMMARIES):
                layouts[source.path] = FileLayout([0], {}, 0)
                continue
            with _opened(source) as file:
                own = file.schema_arrow
                groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            bounds = list(itertools.accumulate([0, *(group.num_rows for group in groups)]))
            spelling = self.select(own.names, source, schema.names) if bounds[-1] else {}
            given = self.named_types(spelling, own.names, source) if bounds[-1] else {}
            types = {name: given.get(name, own.field(spelt).type) for name, spelt in spelling.items()}
            with _reporting(source):
                schema = tables.common_schema(schema, pa.schema(types))
            stored = sum(group.total_byte_size for group in groups) // max(1, bounds[-1])
            layouts[source.path] = FileLayout(bounds, spelling, max(8 * len(spelling), stored, 1))
        return Layout(layouts, schema)

    def extent(self, source: Source) -> int:
        return self.layout.files[source.path].bounds[-1]

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        bounds = self.layout.files[source.path].bounds
        if len(bounds) <= 2 * len(wanted) + 1:
            return wanted
        return [bounds[bisect_left(bounds, row)] for row in wanted]

    def count(self, piece: Piece) -> int:
        return (piece.stop or self.extent(piece.source)) - piece.start

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        bounds, spelling, row_bytes = self.layout.files[piece.source.path]
        start, stop = piece.start, piece.start + self.count(piece)
        step, stored = max(1, self.item_bytes // row_bytes), list(spelling.values())
        with _opened(piece.source) as file, _reporting(piece.source):
            for group in range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop)):
                row = bounds[group]
                for batch in file.iter_batches(step, [group], stored, use_threads=False):
                    part = batch.slice(max(0, start - row), max(0, stop - max(row, start)))
                    part = part.select(stored).rename_columns(list(spelling))
                    yield from tables.conform(part, self.layout.schema).to_batches()
                    if (row := row + len(batch)) >= stop:
                        break


@contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack, reading(source, "cannot be read as Parquet"):
        file = stack.enter_context(pa.OSFile(source.local_path) if source.local_path else source.open())
        yield pq.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True)


@contextmanager
def _reporting(source: Source) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise InputError(f"{source}: {error}; see the `types` option") from None


@dataclass(eq=False, kw_only=True)
class ParquetWriter(FileWriter):
    columns: Sequence[str] | None = None
    compression: str = "snappy"

    group_bytes = 16 << 20

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")
        if self.compression not in (known := ("snappy", "zstd", "gzip", "brotli", "lz4", "none")):
            raise ValueError(f"`compression` must be one of {', '.join(known)}, not {self.compression!r}")
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        # Some readers refuse a file without any column.
        self._empty = pa.table({name: pa.nulls(0) for name in self.columns or ["column0"]})

    def write(self, rows: Any) -> None:
        table = tables.as_table(rows, self.columns)
        if not len(table):
            self._empty = table
            return
        self._held.append(table)
        self._held_bytes += table.nbytes + 500 * table.num_columns
        if self._held_bytes >= self.group_bytes:
            self._write_group()

    def close(self) -> None:
        if self._held:
            self._write_group()
        (self._writer or self._begin(self._empty.schema)).close()

    def abandon(self) -> None:
        if self._writer:
            self._writer.close()

    def _begin(self, schema: pa.Schema) -> pq.ParquetWriter:
        try:
            return pq.ParquetWriter(self.output.seekable_path(), schema, compression=self.compression)
        except pa.ArrowNotImplementedError as error:
            raise Unfit(str(error)) from None

    def _write_group(self) -> None:
        table = tables.join(self._held)
        self._held, self._held_bytes = [], 0
        self._writer = self._writer or self._begin(table.schema)
        schema = tables.common_schema(self._writer.schema, table.schema)
        if schema != self._writer.schema:
            self._widen(self._writer, schema)
        self._writer.write_table(tables.conform(table, schema))

    def _widen(self, narrow: pq.ParquetWriter, schema: pa.Schema) -> None:
        """A file has one schema, so what it holds is written again."""
        narrow.close()
        with tempfile.NamedTemporaryFile(dir=self.output.scratch_folder, prefix=".hws-") as copy:
            shutil.copyfile(self.output.seekable_path(), copy.name)
            self._writer = self._begin(schema)
            with pq.ParquetFile(copy.name) as old:
                for group in range(old.num_row_groups):
                    self._writer.write_table(
                        tables.conform(old.read_row_group(group, use_threads=False), schema)
                    )
