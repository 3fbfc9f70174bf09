"""Writes Parquet, of row groups that were encoded apart. Producers may do that for their batches, on any rank.

Each group comes as a small file of its own. Its pages hold no offsets, so they are copied as they are. Only the footer
says where they lie, and the footers are merged with those offsets moved.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hws import batches
from hws.io.columns import tables
from hws.io.columns.narrowing import decoded
from hws.io.columns.records import Unfit
from hws.io.parquet import partition_types, thrift
from hws.io.writing.format import PreparedRows, PreparingFormat
from hws.io.writing.table_writer import TableWriter

_MAGIC = b"PAR1"
# By the numbers of fields in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROWS, _GROUPS, _GROUP = (3,), (4,), (4, thrift.EACH)
_ORDINAL, _CHUNK = (*_GROUP, 7), (*_GROUP, 1, thrift.EACH)
_OFFSETS = {(*_GROUP, 5), (*_CHUNK, 2), *((*_CHUNK, 3, number) for number in (9, 10, 11, 14))}

_SAMPLE_ROWS = 4096


@dataclass(eq=False, kw_only=True)
class ParquetWriter(TableWriter, PreparingFormat):
    """Writes rows as one Parquet file, in types that are wide enough for all of them."""

    compression: str = "snappy"

    compressions = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")
    #: Fewer bytes of rows are left to the writer, which can join them with others.
    least_prepared_bytes = 1 << 19
    progress_names = ()
    part_extension = ".parquet"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.prepared_bytes = self.group_bytes
        self._metadata: dict[bytes, bytes] = {}

    def append_table(self, table: pa.Table) -> None:
        self._append(_encode(table.replace_schema_metadata(self._metadata or None), self.compression))

    def _append(self, encoded: Any) -> None:
        """It notes the first footer, which stays unparsed unless others follow, and the later groups and rows."""
        data = memoryview(encoded)
        start = len(data) - 8 - int.from_bytes(bytes(data[-8:-4]), "little")
        pages, footer = data[len(_MAGIC) : start], bytes(data[start:-8])
        if self._appended is None:
            self._file.write(_MAGIC)
            self._appended = footer, [], 0
        else:
            first, groups, rows = self._appended
            new_groups, new_rows = _moved_groups(footer, self._file.tell() - len(_MAGIC))
            self._appended = first, groups + new_groups, rows + new_rows
        self._file.write(pages)

    def footer(self) -> bytes:
        footer, later_groups, later_rows = self._appended
        if later_groups:
            groups, rows = _moved_groups(footer, 0)
            (_, rows_start, rows_stop), (_, start, stop) = thrift.find(footer, {_ROWS, _GROUPS})
            count, listed = thrift.integer(rows + later_rows), thrift.list_of_structs(groups + later_groups)
            footer = b"".join([footer[:rows_start], count, footer[rows_stop:start], listed, footer[stop:]])
        return footer + len(footer).to_bytes(4, "little") + _MAGIC

    def groups_in(self, file: pa.NativeFile, schema: pa.Schema) -> Iterator[pa.Table]:
        with pq.ParquetFile(file) as stored:
            for group in range(stored.num_row_groups):  # Parquet stores some types as others.
                yield tables.conform(stored.read_row_group(group, schema.names, use_threads=False), schema)

    def note_partition(self, values: Mapping[str, Any]) -> None:
        """Each is a Python value or an Arrow scalar."""
        hints = self.hints().types
        plain = {name: [value] for name, value in values.items() if not isinstance(value, pa.Scalar)}
        columns = {name: tables.as_column(name, one_value) for name, one_value in plain.items()}
        typed = tables.narrow(pa.table(columns), {name: decoded(kind) for name, kind in hints.items()})
        types = {name: typed[name].type if name in plain else value.type for name, value in values.items()}
        self._metadata = partition_types.as_metadata(types)

    def can_prepare(self, rows: Any) -> bool:
        """The types of records depend on the rows before them."""
        return not isinstance(rows, list)

    def prepare(self, rows: Any) -> PreparedRows | None:
        if rows.nbytes < self.least_prepared_bytes:
            return None
        self._has_records |= batches.is_of_dicts(rows)
        table = tables.as_table(rows, self.columns)
        table = batches.as_dicts(table) if self._has_records else table
        stored = tables.narrow(table, self.wanted_types(table.schema))
        return PreparedRows(len(table), _encode(stored, self.compression), (stored.schema, table.schema))

    def write_prepared(self, prepared: PreparedRows) -> None:
        stored, unhinted = prepared.details
        self._has_records |= batches.is_of_dicts(pa.Table.from_batches([], unhinted))
        self._write_held()
        if not self._file:
            self._begin_file(stored)
        if stored == self._schema:
            self._unhinted = tables.common_schema(self._unhinted, unhinted)
            self._append(prepared.data)
            return
        for group in self.groups_in(pa.BufferReader(prepared.data), unhinted):
            self._held.append(group)
            self._write_held()


def _encode(table: pa.Table, compression: str) -> pa.Buffer:
    """The table as a whole file. It has no page index, since that would hold offsets outside the footer."""
    sink = pa.BufferOutputStream()
    options = {"compression": compression, "use_dictionary": _dictionary_columns(table), "write_page_index": False}
    try:
        with pq.ParquetWriter(sink, table.schema, **options) as writer:
            if len(table):
                writer.write_table(table)
    except pa.ArrowNotImplementedError as error:
        raise Unfit(str(error)) from None
    return sink.getvalue()


def _dictionary_columns(table: pa.Table) -> list[str] | bool:
    """Arrow would fill a dictionary even for values that never repeat, which is slow and saves nothing."""
    is_nested = any(kind.num_fields or isinstance(kind, pa.BaseExtensionType) for kind in table.schema.types)
    if len(table) < 2 * _SAMPLE_ROWS or is_nested:
        return True
    sample = table.slice(len(table) // 2, _SAMPLE_ROWS)
    return [name for name, values in zip(sample.schema.names, sample.columns, strict=True) if _repeats(values)]


def _repeats(values: pa.ChunkedArray) -> bool:
    try:
        return len(values.unique()) <= 0.95 * len(values)
    except pa.ArrowNotImplementedError:
        return True


def _moved_groups(footer: bytes, shift: int) -> tuple[list[bytes], int]:
    """The footer's row groups with their offsets moved, and its number of rows."""
    groups, changes, rows = [], [], 0
    for path, start, stop in thrift.find(footer, {_ROWS, _GROUP, _ORDINAL, *_OFFSETS}):
        if path == _ROWS:
            rows = thrift.integer_at(footer, start)
        elif path == _ORDINAL:  # Only encrypted files need it. It is the last field, and one byte announces it.
            changes.append((start - 1, stop, b""))
        elif path != _GROUP:
            offset = thrift.integer_at(footer, start)
            changes.append((start, stop, thrift.integer(offset and offset + shift)))  # 0 stands for no offset.
        else:
            group, done = bytearray(), start
            for begin, end, new in [*changes, (stop, stop, b"")]:
                group += footer[done:begin] + new
                done = end
            groups.append(bytes(group))
            changes.clear()
    return groups, rows
