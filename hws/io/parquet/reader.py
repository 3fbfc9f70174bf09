"""Reads Parquet, split by row groups where there are enough of them, and by rows where there are not."""

from __future__ import annotations

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hws.errors import InputError
from hws.io import options
from hws.io.columns.narrowing import decoded
from hws.io.files import hive
from hws.io.files.opening import Source, as_input_error
from hws.io.files.versions import LocalVersion
from hws.io.parquet import int96, partition_types, statistics
from hws.io.reading.format import Piece, RowsLeftOut
from hws.io.reading.typed_reader import (
    FileColumns,
    ImpliedColumns,
    TypedReader,
    as_common_batches,
    implied_columns,
    unfit_as_input_error,
)

#: Batches are several times `item_bytes`, since Arrow decodes them faster than anyone can handle small ones.
_ITEMS_IN_A_BATCH = 8
_MOST_BATCH_ROWS = 1 << 17
#: Footers are kept for files of this size and age. File times are coarse, so a new file may change and keep them.
_KEPT_FROM_BYTES, _KEPT_FROM_NS = 8 << 20, 3 * 10**9


@dataclass(frozen=True)
class RowRange:
    """The rows of a row group, or its first ones."""

    number: int
    #: The number of its first row in the file.
    first: int
    count: int


class ParquetFileLayout(NamedTuple):
    #: The row groups to read.
    groups: list[RowRange]
    #: How many rows of those come before each, and then the count of them all.
    bounds: list[int]
    #: All the file's rows.
    rows: int
    #: For each column to read that this file has, its name there.
    spelling: dict[str, str]
    row_bytes: int
    implied: ImpliedColumns
    #: The columns to read that hold INT96 times.
    int96: list[str]

    def border(self, wanted_rows: int) -> int:
        """The row of the file at which pieces meet after so many wanted rows. Every row is in some piece."""
        if wanted_rows in (0, self.bounds[-1]):
            return self.rows if wanted_rows else 0
        at = bisect_right(self.bounds, wanted_rows) - 1
        return self.groups[at].first + wanted_rows - self.bounds[at]


class ParquetLayout(NamedTuple):
    files: dict[str, ParquetFileLayout]
    #: These two are as in `CommonColumns`.
    schema: pa.Schema
    dictionaries: dict[str, pa.DataType]
    #: The INT96 columns that are read in microseconds, by their names in lower case.
    far: frozenset[str]


@dataclass(eq=False, kw_only=True)
class ParquetReader(TypedReader):
    #: Comparisons such as ["sold", ">", 0]. A row group in which no row can pass them all is left out.
    skip_unless: Sequence[Sequence[Any]] | None = None

    as_scan = "hws.io.parquet.scanning:ScanningReader"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.skip_unless is not None:
            statistics.comparisons_in(self.skip_unless)

    def describe(self, files: list[Source]) -> ParquetLayout:
        layout, far = self._layout(files, frozenset()), set[str]()
        for source in (source for source in files if layout.files[source.path].int96):
            with _opened(source, "us") as file:
                names = [name for name in layout.files[source.path].int96 if name.casefold() not in far]
                far |= {name.casefold() for name in names if int96.is_far(file, name)}
        return self._layout(files, frozenset(far)) if far else layout

    def _layout(self, files: list[Source], far: frozenset[str]) -> ParquetLayout:
        columns, contents = [], []
        texts, guessed = hive.texts_of(files, self.path), hive.values_of(files, self.path)
        for source in files:
            with _opened(source) as file:
                stored = int96.schema_of(file, far).with_metadata(file.schema_arrow.metadata or {})
                sizes = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
                rows = sum(group.num_rows for group in sizes)
                partition = partition_types.typed(texts[source.path], guessed[source.path], stored)
                implied = implied_columns(stored, partition, rows)
                groups = self._wanted_rows(file, pa.schema([*stored, *implied.schema()]), implied.partition)
                packed = sum(group.total_byte_size for group in sizes) // max(1, rows)
                columns.append(FileColumns(source, stored, implied, rows > 0))
                contents.append((groups, rows, packed, int96.columns_of(file)))
        schema, spellings, dictionaries, given = self.common_columns(columns)
        layouts = {}
        for (source, stored, implied, _), (groups, rows, packed, int96_names) in zip(columns, contents, strict=True):
            spelling = spellings[source.path]
            bounds = list(itertools.accumulate([0, *(group.count for group in groups)]))
            # By the file's own types, since stored checkpoints count the batches that this size gives.
            own = {field.name: decoded(field.type) for field in (*stored, *implied.schema())}
            kinds = (given.get(field.name, own.get(spelling.get(field.name), field.type)) for field in schema)
            unpacked = sum(8 if pa.types.is_primitive(kind) else 64 for kind in kinds)
            int96_names = [name for name in int96_names if name in spelling.values()]
            row_bytes = max(packed, unpacked, 1)
            layouts[source.path] = ParquetFileLayout(groups, bounds, rows, spelling, row_bytes, implied, int96_names)
        return ParquetLayout(layouts, schema, dictionaries, far)

    def planned_schema(self) -> pa.Schema | None:
        if not (layout := self.planned.layout):
            return None
        types = {field.name: layout.dictionaries.get(field.name, field.type) for field in layout.schema}
        return pa.schema(types | ({self.index: pa.int64()} if self.index else {}))

    def _wanted_rows(self, file: pq.ParquetFile, own: pa.Schema, partition: dict[str, pa.Scalar]) -> list[RowRange]:
        """The row groups that `skip_unless` leaves. The statistics say nothing of a column that `types` converts."""
        converted = {name.casefold() for name in self.types or ()}
        tests = []
        for comparison in statistics.comparisons_in(self.skip_unless or ()):
            with suppress(InputError):
                name = options.match(comparison.column, own.names, "")
                if not (isinstance(self.types, str) or name.casefold() in converted or own.names.count(name) > 1):
                    tests.append((name, comparison))
        may_pass = all(statistics.value_may_pass(test, partition[name]) for name, test in tests if name in partition)
        leaves = statistics.leaf_numbers(file) if tests else {}
        everything, wanted, row = [], [], 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            everything.append(rows := RowRange(number, row, group.num_rows))
            row += rows.count
            if may_pass and all(
                statistics.group_may_pass(test, own.field(name).type, group.column(leaves[name]), rows.count)
                for name, test in tests
                if name in leaves
            ):
                wanted.append(rows)
        if row and self.index and not any(rows.count for rows in wanted):
            # One row gives the file a piece, in which its other rows are counted.
            return [RowRange(next(rows.number for rows in everything if rows.count), 0, 1)]
        return wanted

    def extent(self, source: Source) -> int:
        """In rows that are wanted, so that the instances get even shares of those."""
        return self.layout.files[source.path].bounds[-1]

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        bounds = self.layout.files[source.path].bounds
        if len(bounds) <= 2 * len(wanted) + 1:
            return wanted
        return [self._cut_near(bounds, row, bounds[-1] // (len(wanted) + 1)) for row in wanted]

    @staticmethod
    def _cut_near(bounds: list[int], row: int, piece_rows: int) -> int:
        """A cut inside a group has its start decoded twice, which is better than very uneven shares."""
        after = bisect_left(bounds, row)
        nearest = min(bounds[after - 1 : after + 1], key=lambda bound: abs(bound - row))
        return nearest if abs(nearest - row) <= piece_rows // 8 else row

    def count(self, piece: Piece) -> int:
        """With the rows that are left out."""
        file = self.layout.files[piece.source.path]
        return file.border(piece.stop or self.extent(piece.source)) - file.border(piece.start)

    def place_in(self, piece: Piece, row: int) -> str:
        return f"{piece.source}: row {self.layout.files[piece.source.path].border(piece.start) + row} (counting from 0)"

    def read(self, piece: Piece) -> Iterator[pa.RecordBatch | RowsLeftOut]:
        layout: ParquetFileLayout = self.layout.files[piece.source.path]
        bounds, start, stop = layout.bounds, piece.start, piece.stop or self.extent(piece.source)
        done = layout.border(start)
        with ExitStack() as stack:
            file = stack.enter_context(_opened(piece.source))
            is_far = any(name.casefold() in self.layout.far for name in layout.int96)
            coarse = stack.enter_context(_opened(piece.source, "us")) if is_far else None
            read_group = self.reader_of_groups(piece.source, file, coarse)
            for at in range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop)):
                group = layout.groups[at]
                rows = range(max(0, start - bounds[at]), min(group.count, stop - bounds[at]))
                yield RowsLeftOut(group.first + rows.start - done)
                done = group.first + rows.start
                try:
                    with as_input_error(piece.source, "cannot be read as Parquet"), unfit_as_input_error(piece.source):
                        for batch in read_group(group, rows):
                            done += len(batch)
                            yield batch
                except InputError as error:
                    lost = f"rows {done} to {group.first + rows.stop - 1} are skipped"
                    self.skipped_input.add_rest(
                        piece.source, InputError(f"{error} ({lost})") if self.skipped_input.allowed else error
                    )
        yield RowsLeftOut(layout.border(stop) - done)

    def rows_in_a_batch(self, file: ParquetFileLayout) -> int:
        step = max(1, self.item_bytes // file.row_bytes)
        if self.batches is False and not self.batch_rows:
            return step
        items = max(_ITEMS_IN_A_BATCH, 2 * self.widening(len(file.spelling)))
        return self.batch_rows or max(step, min(items * step, _MOST_BATCH_ROWS))

    def reader_of_groups(
        self, source: Source, file: pq.ParquetFile, coarse: pq.ParquetFile | None
    ) -> Callable[[RowRange, range], Iterator[Any]]:
        """What gives the batches for some rows of a row group."""
        return partial(self._read_group, source, file, coarse)

    def _read_group(
        self, source: Source, file: pq.ParquetFile, coarse: pq.ParquetFile | None, group: RowRange, rows: range
    ) -> Iterator[pa.RecordBatch]:
        """`coarse` is the same file in microseconds, if any column needs those."""
        layout, row = self.layout.files[source.path], 0
        implied = layout.implied.schema().names
        stored = [name for name in layout.spelling.values() if name not in implied]
        batches, *in_microseconds = (
            it.iter_batches(self.rows_in_a_batch(layout), [group.number], stored, use_threads=False)
            for it in filter(None, (file, coarse))
        )
        if coarse:
            far = [name for name in layout.int96 if name.casefold() in self.layout.far]
            batches = map(partial(int96.merged, far, source), batches, *in_microseconds)
        for batch in batches:
            part = batch.slice(max(0, rows.start - row), max(0, rows.stop - max(row, rows.start)))
            part = layout.implied.added_to(part, group.first + max(row, rows.start))
            yield from as_common_batches(part, layout.spelling, self.layout.schema)
            if (row := row + len(batch)) >= rows.stop:
                break


@contextmanager
def _opened(source: Source, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
    with ExitStack() as stack, as_input_error(source, "cannot be read as Parquet"):
        file = stack.enter_context(pa.OSFile(source.local_path) if source.local_path else source.open())
        version, footer = source.version, None
        if isinstance(version, LocalVersion) and version.size >= _KEPT_FROM_BYTES:
            is_settled = version.seen_ns - version.changed_ns > _KEPT_FROM_NS
            footer = _footer(source.absolute_path, source.identity, version.changed_ns) if is_settled else None
        settings = {"buffer_size": 1 << 18, "pre_buffer": False, "page_checksum_verification": True}
        yield pq.ParquetFile(file, metadata=footer, coerce_int96_timestamp_unit=int96_unit, **settings)


@lru_cache(maxsize=16)
def _footer(path: str, *version: object) -> pq.FileMetaData:
    """A large one takes over 10 ms to parse, and a job opens each file several times."""
    with pa.OSFile(path) as file:
        return pq.read_metadata(file)
