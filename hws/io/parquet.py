"""Parquet, split by row groups where there are enough of them, and by rows where there are not."""

from __future__ import annotations

import itertools
import re
import shutil
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from hws.errors import InputError
from hws.io import int96, options
from hws.io.columns import tables
from hws.io.columns.narrowing import decoded, narrowed
from hws.io.columns.records import Unfit
from hws.io.files import sources
from hws.io.files.sources import Source, reading
from hws.io.reading.selection import TableReader, named_types
from hws.io.reading.shares import Piece
from hws.io.writing.writer import FileWriter

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class FileLayout(NamedTuple):
    #: The first row of each row group, and then the row count.
    bounds: list[int]
    spelling: dict[str, str]
    row_bytes: int
    #: The columns that its folders name, as in year=2024.
    partition: dict[str, Any]
    #: The columns to read that hold INT96 times.
    int96: list[str]


class Layout(NamedTuple):
    files: dict[str, FileLayout]
    #: Without dictionaries, which would travel whole with every batch, and differ from file to file.
    schema: pa.Schema
    dictionaries: dict[str, pa.DataType]
    #: The INT96 columns that are read in microseconds, by their names in lower case.
    far: frozenset[str]


class ParquetReader(TableReader):
    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def describe(self, files: list[Source]) -> Layout:
        layout = self._layout(files, frozenset())
        far = self._far_columns([source for source in files if layout.files[source.path].int96], layout)
        return self._layout(files, far) if far else layout

    def _layout(self, files: list[Source], far: frozenset[str]) -> Layout:
        layouts, schema = {}, pa.schema([])
        dictionaries: dict[str, pa.DataType] = {}
        for source, partition in zip(files, self._partitions(files), strict=True):
            with _opened(source) as file:
                stored, old_times = int96.schema_of(file, far), int96.columns_of(file)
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
            old_times = [name for name in old_times if name in spelling.values()]
            layouts[source.path] = FileLayout(bounds, spelling, max(packed, unpacked, 1), partition, old_times)
        if not schema:  # No file has rows, so there is nothing to read, but writers keep the columns.
            schema = pa.schema({name: own.field(name).type for name in self.columns or own.names if name in own.names})
        return Layout(layouts, schema, dictionaries, far)

    def planned_schema(self) -> pa.Schema | None:
        if not (layout := self.planned.layout):
            return None
        types = {field.name: layout.dictionaries.get(field.name, field.type) for field in layout.schema}
        return pa.schema(types | ({self.index: pa.int64()} if self.index else {}))

    def _far_columns(self, files: list[Source], layout: Layout) -> frozenset[str]:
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
        bounds, spelling, row_bytes, partition, old_times = self.layout.files[piece.source.path]
        start, stop = piece.start, piece.start + self.count(piece)
        step = max(1, self.item_bytes // row_bytes)
        stored = [name for name in spelling.values() if name not in partition]
        with _opened(piece.source) as file, ExitStack() as stack, _reporting(piece.source):
            far = [name for name in old_times if name.casefold() in self.layout.far]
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
    with ExitStack() as stack, reading(source, "cannot be read as Parquet"):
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


class Written(NamedTuple):
    """The schema of a part, and the one that its values would have had without hints."""

    stored: pa.Schema
    shown: pa.Schema


@dataclass(eq=False, kw_only=True)
class ParquetWriter(FileWriter):
    columns: Sequence[str] | None = None
    compression: str = "snappy"

    group_bytes = 16 << 20
    has_schema = changes_types = True

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")
        if self.compression not in (known := ("snappy", "zstd", "gzip", "brotli", "lz4", "none")):
            raise ValueError(f"`compression` must be one of {', '.join(known)}, not {self.compression!r}")
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._has_records = False
        self._shown = pa.schema([])
        # Some readers refuse a file without any column.
        self._empty = pa.table({name: pa.nulls(0) for name in self.columns or ["column0"]})

    def write(self, rows: Any) -> None:
        is_list = isinstance(rows, list)
        self._has_records |= is_list
        table = tables.as_table(rows, self.columns, self.hints().types if is_list else None)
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
        empty = tables.narrow(self._empty, self._wanted_types(self._empty.schema))
        (self._writer or self._begin(empty.schema)).close()

    def abandon(self) -> None:
        if self._writer:
            self._writer.close()

    def part_schema(self) -> Written | None:
        if not self._writer:
            return None
        if self.is_unsettled:  # Other ranks may have seen schemas that this one has not.
            self._change_types(
                self._wanted_types(self._writer.schema), lambda values, kind: narrowed(values, kind).type
            )
        return Written(self._writer.schema, self._shown)

    def match_parts(self, schemas: Sequence[Written]) -> None:
        agreed = _agreed_types(schemas)
        if self._writer:
            self._change_types(agreed, _exactly_as)
        else:
            self._empty = pa.table({name: pa.nulls(0, kind) for name, kind in agreed.items()})

    def _wanted_types(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        """Batches have their types already, but for dictionaries, which are decoded on the way."""
        hints = self.hints().types
        if self._has_records:
            return {name: kind for name, kind in hints.items() if name != "column0" or len(schema) == 1}
        return {field.name: hints[field.name] for field in schema if _is_coded(hints.get(field.name), field.type)}

    def _begin(self, schema: pa.Schema) -> pq.ParquetWriter:
        try:
            return pq.ParquetWriter(self.output.seekable_path(), schema, compression=self.compression)
        except pa.ArrowNotImplementedError as error:
            raise Unfit(str(error)) from None

    def _write_group(self) -> None:
        table = tables.join(self._held)
        self._held, self._held_bytes = [], 0
        self._shown = tables.common_schema(self._shown, table.schema)
        wanted = self._wanted_types(table.schema)
        if self._writer and self._has_records:  # A column that has outgrown its hint stays as it is.
            wanted |= {field.name: field.type for field in self._writer.schema if field.type != pa.null()}
        table = tables.narrow(table, wanted)
        self._writer = self._writer or self._begin(table.schema)
        # Where the group does not fit the file, the values decide. A hint such as decimal(38, 2) has no room to grow.
        types = {field.name: field.type for field in self._writer.schema}
        for field in table.schema:
            if types.get(field.name) not in (field.type, pa.null(), None):
                types[field.name] = self._shown.field(field.name).type
        schema = tables.covering_schema(pa.schema(types), [table])
        if schema != self._writer.schema:
            self._rewrite(schema)
        self._writer.write_table(tables.conform(table, schema))

    def _change_types(self, wanted: dict[str, pa.DataType], outcome: Callable[[Any, pa.DataType], pa.DataType]) -> None:
        """Of the closed file. `outcome` says which type a row group's values can take, and all groups must agree."""
        assert self._writer
        schema = self._writer.schema
        for number, field in enumerate(schema):
            if wanted.get(field.name, field.type) == field.type:
                continue
            found = []
            for group in _groups(self.output.seekable_path(), pa.schema([field])):
                found.append(outcome(group[0], wanted[field.name]))
                if found[-1] == field.type or found[-1] != found[0]:
                    break
            else:
                schema = schema.set(number, field.with_type(found[0]))
        if schema != self._writer.schema:
            self._rewrite(schema)
            self._writer.close()

    def _rewrite(self, schema: pa.Schema) -> None:
        """A file has one schema, so what it holds is written again."""
        assert self._writer
        earlier = self._writer.schema
        self._writer.close()
        with tempfile.NamedTemporaryFile(dir=self.output.scratch_folder, prefix=".hws-") as copy:
            shutil.copyfile(self.output.seekable_path(), copy.name)
            self._writer = self._begin(schema)
            types = dict(zip(schema.names, schema.types, strict=True))
            for group in _groups(copy.name, earlier):
                self._writer.write_table(tables.conform(tables.narrow(group, types), schema))


def _agreed_types(parts: Sequence[Written]) -> dict[str, pa.DataType]:
    """A hint stands only if it held in all parts."""
    agreed: dict[str, pa.DataType] = {}
    for name in dict.fromkeys(name for part in parts for name in part.stored.names):
        having = [part for part in parts if name in part.stored.names]
        kinds = [part.stored.field(name).type for part in having]
        known = [kind for kind in kinds if kind != pa.null()]
        if any(kind != known[0] for kind in known):
            kinds = [part.shown.field(name).type for part in having]
        agreed[name] = kinds[0]
        with suppress(Unfit):  # Instances are free to write different tables.
            agreed[name] = reduce(partial(tables.common_type, name), kinds)
    return agreed


def _exactly_as(values: Any, kind: pa.DataType) -> pa.DataType:
    """`kind` if the values can have it without loss, or else their own type."""
    values, own = narrowed(values, kind), values.type
    with suppress(Unfit):
        if tables.common_type("", values.type, kind) == kind and tables.fits(values, kind):
            return kind
    return own


def _is_coded(hint: pa.DataType | None, kind: pa.DataType) -> bool:
    return hint is not None and pa.types.is_dictionary(hint) and hint.value_type == kind


def _groups(path: str, schema: pa.Schema) -> Iterator[pa.Table]:
    """In the types that they were written with, some of which Parquet stores as others."""
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield tables.conform(file.read_row_group(group, schema.names, use_threads=False), schema)
