"""Parquet, split by row groups where there are enough of them, and by rows where there are not."""

from __future__ import annotations

import itertools
import re
import shutil
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from hws.channels.files import options, sources, tables
from hws.channels.files.records import Unfit
from hws.channels.files.selection import TableReader, named_types
from hws.channels.files.shares import Piece
from hws.channels.files.sources import Source, reading
from hws.channels.files.writer import FileWriter
from hws.errors import InputError

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class FileLayout(NamedTuple):
    #: The first row of each row group, and then the row count.
    bounds: list[int]
    spelling: dict[str, str]
    row_bytes: int
    #: The columns that its folders name, as in year=2024.
    partition: dict[str, Any]


class Layout(NamedTuple):
    files: dict[str, FileLayout]
    schema: pa.Schema


class ParquetReader(TableReader):
    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def describe(self, files: list[Source]) -> Layout:
        layouts, schema = {}, pa.schema([])
        for source, partition in zip(files, self._partitions(files), strict=True):
            with _opened(source) as file:
                stored = file.schema_arrow
                groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            bounds = list(itertools.accumulate([0, *(group.num_rows for group in groups)]))
            partition = {name: value for name, value in partition.items() if name not in stored.names}
            own = pa.schema([*stored, *((name, pa.scalar(value).type) for name, value in partition.items())])
            spelling = self.select(own.names, source, schema.names) if bounds[-1] else {}
            given = named_types(self.types, spelling, own.names, source) if bounds[-1] else {}
            types = {name: given.get(name, _decoded(own.field(spelt).type)) for name, spelt in spelling.items()}
            with _reporting(source):
                schema = tables.common_schema(schema, pa.schema(types))
            packed = sum(group.total_byte_size for group in groups) // max(1, bounds[-1])
            unpacked = sum(8 if pa.types.is_primitive(kind) else 64 for kind in types.values())
            layouts[source.path] = FileLayout(bounds, spelling, max(packed, unpacked, 1), partition)
        return Layout(layouts, schema)

    def _partitions(self, files: list[Source]) -> list[dict[str, Any]]:
        """Only the folders below those that `path` names count."""
        named = {folder for entry in sources.entries(self.path) for folder in entry.split("/")}
        found: list[dict[str, Any]] = []
        for source in files:
            folders = [folder for folder in source.path.split("/")[:-1] if "=" in folder and folder not in named]
            pairs = (folder.split("=", 1) for folder in folders)
            found.append({name: None if text == _NO_VALUE else unquote(text) for name, text in pairs})
        for name in set().union(*found):
            holders = [values for values in found if values.get(name) is not None]
            if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", values[name]) for values in holders):
                for values in holders:
                    values[name] = int(values[name])
        return found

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
        bounds, spelling, row_bytes, partition = self.layout.files[piece.source.path]
        start, stop = piece.start, piece.start + self.count(piece)
        step = max(1, self.item_bytes // row_bytes)
        stored = [name for name in spelling.values() if name not in partition]
        with _opened(piece.source) as file, _reporting(piece.source):
            for group in range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop)):
                row = bounds[group]
                for batch in file.iter_batches(step, [group], stored, use_threads=False):
                    part = batch.slice(max(0, start - row), max(0, stop - max(row, start)))
                    for name, value in partition.items():
                        part = part.append_column(name, pa.repeat(value, len(part)))
                    part = part.select(list(spelling.values())).rename_columns(list(spelling))
                    yield from tables.conform(part, self.layout.schema).to_batches()
                    if (row := row + len(batch)) >= stop:
                        break


def _decoded(kind: pa.DataType) -> pa.DataType:
    """A dictionary would travel whole with every batch, and differs from file to file."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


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
                    self._writer.write_table(tables.conform(old.read_row_group(group, use_threads=False), schema))
