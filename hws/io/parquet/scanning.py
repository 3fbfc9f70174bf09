"""Lets DuckDB read row groups itself, as the source of the query for the table steps that follow.

Such a reader counts its rows as a plain one does, and only delivers one result for a run of them. So a position means
the same to both, whatever the budget, and either can go on from it.
"""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from hws.batches import Batch
from hws.io.columns.narrowing import decoded
from hws.io.files.opening import Source
from hws.io.files.versions import LocalVersion
from hws.io.parquet import thrift
from hws.io.parquet.reader import ParquetReader, RowRange

#: A query costs some milliseconds, in which Arrow decodes a smaller file.
_LEAST_ROWS = 50_000
#: The most that the rows of one query may take once decoded: if they are its result, and if it sums them up.
_DELIVERED_BYTES, _SUMMED_BYTES = 64 << 20, 512 << 20
#: Each query takes milliseconds to begin, so they grow while little is left. A small first one leaves a join time to
#: tell its keys.
_GROWTH = 4
#: About what DuckDB's hash table takes for a group, beside its values.
_GROUP_BYTES = 64
#: Both libraries read these alike.
_LOGICAL_TYPES = ("NONE", "STRING", "INT", "DECIMAL", "DATE", "TIMESTAMP")
#: A smaller file has too few queries to gain by keeping its footer.
_LARGE_BYTES, _SETTLED_NS = 64 << 20, 3 * 10**9
#: Its place in the header of a page.
_CHECKSUM = (4,)


@dataclass
class Unread:
    """Rows of a file that have not been decoded."""

    source: Source
    start: int
    stop: int
    row_bytes: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, rest: slice) -> Unread:
        """A resume may begin within these rows."""
        return replace(self, start=self.start + rest.start)

    @property
    def path(self) -> str:
        return os.path.abspath(str(self.source.local_path))

    @property
    def version(self) -> object:
        """None unless the file's footer may be kept. File times are coarse, so a new file may change and keep them."""
        seen = self.source.version
        if not isinstance(seen, LocalVersion):
            return None
        is_settled = seen.seen_ns - seen.changed_ns > _SETTLED_NS
        return (self.source.identity, seen.changed_ns) if is_settled and seen.size >= _LARGE_BYTES else None

    def as_sql(self, rows: int) -> str:
        """The first so many. Without `can_have_nan`, DuckDB would trust statistics that leave NaN out."""
        path = self.path.replace("'", "''")
        scan = f"read_parquet('{path}', file_row_number = true, hive_partitioning = false, can_have_nan = true)"
        return f"{scan} where file_row_number between {self.start} and {self.start + rows - 1}"


class Query(Protocol):
    """The steps after a reader. The `schema` is that of the reader's rows."""

    def has_work(self, schema: pa.Schema, rows: int) -> bool:
        """Whether a query of so many rows is possible, and would do more than read them."""

    def shrinks(self, schema: pa.Schema, scan: Unread, most: int) -> bool:
        """Whether the result for the `most` rows would be far smaller than they are. `scan` has their first."""

    def of_scan(self, schema: pa.Schema, scan: Unread) -> pa.Table | pa.RecordBatch | None:
        """The result, ready to be delivered. None if the query has failed, after which it has no work."""


@dataclass(eq=False, kw_only=True)
class ScanningReader(ParquetReader):
    """The planner puts it in a `ParquetReader`'s place."""

    query: Query

    spills = True
    #: The file of the last item, if that was a query's result.
    _scanned = None
    #: The size of the rows for the next query, by what the last has left of its own.
    _next_bytes = None

    def generate(self) -> Iterator[Any]:
        delivered = self.position
        for item, position in self._in_runs(super().generate()):
            self._scanned = item.source if type(item) is Unread else None
            if type(item) is Unread:
                result = self.query.of_scan(self.layout.schema, item)
                item.source.check_unchanged()
                if result is None:  # The query suits no more, so Arrow reads on, and finds the fault if there is one.
                    self.position, self._scanned = delivered, None
                    yield from super().generate()
                    return
                self._next_bytes = len(item) * item.row_bytes * min(_GROWTH, _DELIVERED_BYTES / (1 + result.nbytes))
                item = Batch(result, stands_for=len(item))
            # The plain reader may be an item ahead.
            ahead, self.position = self.position, position
            yield item
            delivered, self.position = position, ahead

    def place_of_record(self, number: int) -> str | None:
        return str(self._scanned) if self._scanned else super().place_of_record(number)

    def _in_runs(self, items: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        """Joins neighbouring row groups that are unread. Each item comes with the position after it."""
        run: Unread | None = None
        position, most_bytes = self.position, 0
        for item in items:
            rows = item.data if type(item) is Batch and type(item.data) is Unread else None
            if run and rows and (rows.source.path, rows.start) == (run.source.path, run.stop):
                longer = replace(run, stop=rows.stop, row_bytes=max(run.row_bytes, rows.row_bytes))
                if len(longer) * longer.row_bytes <= most_bytes:
                    run, position = longer, self.position
                    continue
            if run:
                yield run, position
            run, position = rows, self.position
            if run:
                most_bytes = self._most_bytes(run)
            else:
                yield item, position
        if run:
            yield run, position

    def _most_bytes(self, first: Unread) -> int:
        own = sum(self.count(piece) for piece in self.piece_cursor.pieces if piece.source.path == first.source.path)
        # At worst, each row is a group of its own.
        most = min(
            _SUMMED_BYTES // first.row_bytes, self._within_budget(sys.maxsize) // (first.row_bytes + _GROUP_BYTES)
        )
        if self.query.shrinks(self.layout.schema, first, min(own, most)):
            return most * first.row_bytes
        return self._within_budget(min(_SUMMED_BYTES, int(self._next_bytes or _DELIVERED_BYTES / _GROWTH)))

    def _within_budget(self, size: int) -> int:
        return min(size, self.memory // 2) if self.memory else size

    def reader_of_groups(
        self, source: Source, file: pq.ParquetFile, coarse: pq.ParquetFile | None
    ) -> Callable[[RowRange, range], Iterator[Any]]:
        decode, leaves = super().reader_of_groups(source, file, coarse), self._leaves_to_scan(source, file)

        def read(group: RowRange, rows: range) -> Iterator[Any]:
            stored = file.metadata.row_group(group.number)
            chunks = zip(self.layout.schema.types, map(stored.column, leaves), strict=False)
            row_bytes = sum(_value_bytes(kind, chunk) for kind, chunk in chunks)
            fits = leaves and row_bytes * len(rows) <= self._within_budget(_SUMMED_BYTES)
            if fits and self.query.has_work(self.layout.schema, self._within_budget(_DELIVERED_BYTES) // row_bytes):
                yield Unread(source, group.first + rows.start, group.first + rows.stop, row_bytes)
            else:
                yield from decode(group, rows)

        return read

    def _leaves_to_scan(self, source: Source, file: pq.ParquetFile) -> list[int]:
        """The numbers of the columns in a row group, or none if DuckDB might not read the file as Arrow does."""
        layout, schema = self.layout.files[source.path], self.layout.schema
        is_plain = not (
            self.index or self.batch_rows or self.skipped_input.allowed or self.batches is False or layout.int96
        )
        path = source.local_path and not source.copy and os.path.abspath(source.local_path)
        if not (is_plain and path and path == glob.escape(path) and "\\" not in path and layout.rows >= _LEAST_ROWS):
            return []
        stored = file.schema_arrow
        leaves = {file.schema.column(at).path: at for at in range(len(file.schema))}
        if len(set(map(str.lower, stored.names))) < len(stored):
            return []
        for field in schema:
            is_stored = layout.spelling.get(field.name) == field.name and field.name in leaves
            if not (is_stored and stored.get_field_index(field.name) >= 0):
                return []
            is_alike = file.schema.column(leaves[field.name]).logical_type.type in _LOGICAL_TYPES
            if not is_alike or decoded(stored.field(field.name).type) != field.type:
                return []
        return [] if _has_checksums(path, file) else [leaves[name] for name in schema.names]


def _value_bytes(kind: pa.DataType, chunk: Any) -> int:
    """About. Text that a dictionary has encoded takes far more than it does in the file."""
    if chunk.physical_type != "BYTE_ARRAY" or pa.types.is_decimal(kind):
        return max(1, kind.bit_width // 8)
    size = chunk.total_uncompressed_size // max(1, chunk.num_values)
    if chunk.has_dictionary_page:
        statistics = chunk.statistics
        is_known = statistics is not None and statistics.has_min_max
        dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
        size = max(size, *([len(statistics.min_raw), len(statistics.max_raw)] if is_known else [dictionary_bytes]))
    return 8 + size


def _has_checksums(path: str, file: pq.ParquetFile) -> bool:
    """Only Arrow verifies them. A writer gives them to all pages or to none."""
    chunk = next(it for it in map(file.metadata.row_group, range(file.num_row_groups)) if it.num_rows).column(0)
    with open(path, "rb") as data:
        data.seek(chunk.data_page_offset)
        try:
            return bool(thrift.find(data.read(1 << 16), [_CHECKSUM]))
        except (ValueError, IndexError):  # The page is damaged, which is for Arrow to say.
            return True
