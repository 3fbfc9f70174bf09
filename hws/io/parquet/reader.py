"""Reads Parquet, split by row groups where there are enough of them, and by rows where there are not."""

from __future__ import annotations

import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from hws.errors import InputError
from hws.io.columns import tables
from hws.io.columns.narrowing import decoded
from hws.io.columns.records import Unfit
from hws.io.files import sources
from hws.io.files.opening import Source, as_input_error
from hws.io.parquet import int96
from hws.io.reading.selection import TableReader, named_types
from hws.io.reading.shares import Piece

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetFileLayout(NamedTuple):
    #: The first row of each row group, and then the row count.
    bounds: list[int]
    #: For each column to read, its name in this file.
    spelling: dict[str, str]
    row_bytes: int
    #: The columns that its folders name, as in year=2024.
    partition: dict[str, Any]
    #: The columns to read that hold INT96 times.
    int96: list[str]


class ParquetLayout(NamedTuple):
    files: dict[str, ParquetFileLayout]
    #: The batches' schema. Dictionaries are decoded: they would travel whole with every batch, and differ by file.
    schema: pa.Schema
    #: The stored types of the columns that were dictionaries.
    dictionaries: dict[str, pa.DataType]
    #: The INT96 columns that are read in microseconds, by their names in lower case.
    far: frozenset[str]


class ParquetReader(TableReader):
    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def describe(self, files: list[Source]) -> ParquetLayout:
        layout = self._layout(files, frozenset())
        far = self._far_columns([source for source in files if layout.files[source.path].int96], layout)
        return self._layout(files, far) if far else layout

    def _layout(self, files: list[Source], far: frozenset[str]) -> ParquetLayout:
        layouts, schema = {}, pa.schema([])
        dictionaries: dict[str, pa.DataType] = {}
        for source, partition in zip(files, self._partitions(files), strict=True):
            with _opened(source) as file:
                stored, int96_names = int96.schema_of(file, far), int96.columns_of(file)
                groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            bounds = list(itertools.accumulate([0, *(group.num_rows for group in groups)]))
            partition = {name: value for name, value in partition.items() if name not in stored.names}
            own = pa.schema([*stored, *((name, pa.scalar(value).type) for name, value in partition.items())])
            spelling = self.select(own.names, source, schema.names) if bounds[-1] else {}
            given = named_types(self.types, spelling, own.names, source) if bounds[-1] else {}
            types = {name: given.get(name, decoded(own.field(spelt).type)) for name, spelt in spelling.items()}
            coded = {name: own.field(spelt).type for name, spelt in spelling.items() if name not in given}
            dictionaries |= {name: kind for name, kind in coded.items() if pa.types.is_dictionary(kind)}
            with _reporting(source):
                schema = tables.common_schema(schema, pa.schema(types))
            packed = sum(group.total_byte_size for group in groups) // max(1, bounds[-1])
            unpacked = sum(8 if pa.types.is_primitive(kind) else 64 for kind in types.values())
            int96_names = [name for name in int96_names if name in spelling.values()]
            layouts[source.path] = ParquetFileLayout(bounds, spelling, max(packed, unpacked, 1), partition, int96_names)
        if not schema:  # No file has rows, so there is nothing to read, but writers keep the columns.
            schema = pa.schema({name: own.field(name).type for name in self.columns or own.names if name in own.names})
        return ParquetLayout(layouts, schema, dictionaries, far)

    def planned_schema(self) -> pa.Schema | None:
        if not (layout := self.planned.layout):
            return None
        types = {field.name: layout.dictionaries.get(field.name, field.type) for field in layout.schema}
        return pa.schema(types | ({self.index: pa.int64()} if self.index else {}))

    def _far_columns(self, files: list[Source], layout: ParquetLayout) -> frozenset[str]:
        far: set[str] = set()
        for source in files:
            with _opened(source, "us") as file:
                names = [name for name in layout.files[source.path].int96 if name.casefold() not in far]
                far |= {name.casefold() for name in names if int96.is_far(file, name)}
        return frozenset(far)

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
        bounds, spelling, row_bytes, partition, int96_names = self.layout.files[piece.source.path]
        start, stop = piece.start, piece.start + self.count(piece)
        step = max(1, self.item_bytes // row_bytes)
        stored = [name for name in spelling.values() if name not in partition]
        with _opened(piece.source) as file, ExitStack() as stack, _reporting(piece.source):
            far = [name for name in int96_names if name.casefold() in self.layout.far]
            coarse = stack.enter_context(_opened(piece.source, "us")) if far else file
            for group in range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop)):
                row = bounds[group]
                batches = file.iter_batches(step, [group], stored, use_threads=False)
                if far:
                    in_microseconds = coarse.iter_batches(step, [group], stored, use_threads=False)
                    batches = map(partial(int96.merged, far, piece.source), batches, in_microseconds)
                for batch in batches:
                    part = batch.slice(max(0, start - row), max(0, stop - max(row, start)))
                    for name, value in partition.items():
                        part = part.append_column(name, pa.repeat(value, len(part)))
                    part = part.select(list(spelling.values())).rename_columns(list(spelling))
                    yield from tables.conform(part, self.layout.schema).to_batches()
                    if (row := row + len(batch)) >= stop:
                        break


@contextmanager
def _opened(source: Source, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack, as_input_error(source, "cannot be read as Parquet"):
        file = stack.enter_context(pa.OSFile(source.local_path) if source.local_path else source.open())
        yield pq.ParquetFile(
            file,
            buffer_size=1 << 18,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )


@contextmanager
def _reporting(source: Source) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise InputError(f"{source}: {error}; see the `types` option") from None
