"""Makes one Parquet file of row groups that were encoded apart, on any rank.

Each comes as a small file of its own. Its pages hold no offsets, so they are copied as they are. Only the footer says
where they lie, and the footers are merged with those offsets moved.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hws.io.columns.records import Unfit
from hws.io.parquet import thrift

_MAGIC = b"PAR1"
# By the numbers of fields in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROWS, _GROUPS, _GROUP = (3,), (4,), (4, thrift.EACH)
_ORDINAL, _CHUNK = (*_GROUP, 7), (*_GROUP, 1, thrift.EACH)
_OFFSETS = {(*_GROUP, 5), (*_CHUNK, 2), *((*_CHUNK, 3, number) for number in (9, 10, 11, 14))}

_SAMPLE_ROWS = 4096


def encode(table: pa.Table, compression: str) -> pa.Buffer:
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
    if len(table) < 2 * _SAMPLE_ROWS or any(kind.num_fields or _is_extension(kind) for kind in table.schema.types):
        return True
    sample = table.slice(len(table) // 2, _SAMPLE_ROWS)
    return [name for name, values in zip(sample.schema.names, sample.columns, strict=True) if _repeats(values)]


def _is_extension(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType)


def _repeats(values: pa.ChunkedArray) -> bool:
    try:
        return len(values.unique()) <= 0.95 * len(values)
    except pa.ArrowNotImplementedError:
        return True


class JoinedFile:
    def __init__(self, file: BinaryIO, schema: pa.Schema, compression: str, notes: Mapping[bytes, bytes]) -> None:
        """`notes` are stored as the schema's metadata, if the first rows come by `write_table`."""
        self.schema, self._compression, self._notes = schema, compression, notes
        #: That of the first piece, which stays as it is, and unparsed, unless others follow.
        self._first_footer = b""
        self._later_groups: list[bytes] = []
        self._later_rows = 0
        self._file = file
        self._file.write(_MAGIC)

    def footer_so_far(self) -> tuple[bytes, list[bytes], int]:
        return self._first_footer, self._later_groups.copy(), self._later_rows

    def restore_footer(self, first: bytes, groups: list[bytes], rows: int) -> None:
        self._first_footer, self._later_groups, self._later_rows = first, list(groups), rows

    def write_table(self, table: pa.Table) -> None:
        self.append(encode(table.replace_schema_metadata(self._notes or None), self._compression))

    def append(self, encoded: Any) -> None:
        """Takes what `encode` gave for a table of this file's schema."""
        pages, footer = _split(encoded)
        if self._first_footer:
            groups, rows = _moved_groups(footer, self._file.tell() - len(_MAGIC))
            self._later_groups += groups
            self._later_rows += rows
        else:
            self._first_footer = footer
        self._file.write(pages)

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            if not self._first_footer:
                self.write_table(pa.Table.from_batches([], self.schema))
            footer = self._merged_footer() if self._later_groups else self._first_footer
            self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
        self._first_footer, self._later_groups = b"", []

    def abandon(self) -> None:
        self._file.close()

    def _merged_footer(self) -> bytes:
        first = self._first_footer
        groups, rows = _moved_groups(first, 0)
        (_, rows_start, rows_stop), (_, start, stop) = thrift.find(first, {_ROWS, _GROUPS})
        count, listed = thrift.integer(rows + self._later_rows), thrift.list_of_structs(groups + self._later_groups)
        return b"".join([first[:rows_start], count, first[rows_stop:start], listed, first[stop:]])


def _split(encoded: Any) -> tuple[memoryview, bytes]:
    """A file's pages and its footer."""
    data = memoryview(encoded)
    start = len(data) - 8 - int.from_bytes(bytes(data[-8:-4]), "little")
    return data[len(_MAGIC) : start], bytes(data[start:-8])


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
