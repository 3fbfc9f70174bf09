"""Makes one Parquet file of row groups that were encoded apart, on any rank.

Each comes as a small file of its own. Its pages hold no offsets, so they are copied as they are. Only the footer says
where they lie, and the footers are merged with those offsets moved.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hws.io.columns.records import Unfit
from hws.io.parquet import thrift

_MAGIC = b"PAR1"
# The numbers of fields in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSET, _GROUP_ORDINAL = 1, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_COLUMN_OFFSETS = (9, 10, 11, 14)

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
    def __init__(self, path: str, schema: pa.Schema, compression: str, notes: Mapping[bytes, bytes]) -> None:
        """`notes` are stored as the schema's metadata."""
        self.schema, self._compression = schema, compression
        noted = schema.with_metadata(notes) if notes else schema
        _, self._footer = _split(encode(pa.Table.from_batches([], noted), compression))
        self._file = open(path, "wb")  # noqa: SIM115
        self._file.write(_MAGIC)

    def write_table(self, table: pa.Table) -> None:
        self.append(encode(table, self._compression))

    def append(self, encoded: Any) -> None:
        """Takes what `encode` gave for a table of this file's schema."""
        pages, footer = _split(encoded)
        shift = self._file.tell() - len(_MAGIC)
        self._file.write(pages)
        self._footer[_FILE_ROWS].content += footer[_FILE_ROWS].content
        for group in footer[_FILE_GROUPS].content:
            _move(group.content, shift)
            self._footer[_FILE_GROUPS].content.append(thrift.packed(group.content))

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                footer = thrift.dump(self._footer)
                self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
            self._footer = {}


def _split(encoded: Any) -> tuple[memoryview, thrift.Struct]:
    """A file's pages and its footer."""
    data = memoryview(encoded)
    start = len(data) - 8 - int.from_bytes(bytes(data[-8:-4]), "little")
    return data[len(_MAGIC) : start], thrift.load(bytes(data[start:-8]))


def _move(group: thrift.Struct, shift: int) -> None:
    group.pop(_GROUP_ORDINAL, None)  # Only encrypted files need it.
    offsets = [group.get(_GROUP_OFFSET)]
    for chunk in group[_GROUP_COLUMNS].content:
        column = chunk.content[_CHUNK_METADATA].content
        offsets += [chunk.content.get(_CHUNK_OFFSET), *map(column.get, _COLUMN_OFFSETS)]
    for offset in offsets:
        if offset and offset.content:  # 0 stands for no offset.
            offset.content += shift
