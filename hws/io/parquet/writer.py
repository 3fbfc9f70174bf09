"""Writes Parquet. Producers may encode row groups of their batches, which are then only appended."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hws import batches
from hws.io.columns import tables
from hws.io.columns.narrowing import decoded
from hws.io.parquet import joining, partition_types
from hws.io.writing.prepared import PreparedRows, PreparingFormat
from hws.io.writing.table_writer import TableWriter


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

    def begin_file(self, schema: pa.Schema) -> joining.JoinedFile:
        return joining.JoinedFile(self.output.open_anew(), schema, self.compression, self._metadata)

    def groups_in(self, source: str | pa.NativeFile, schema: pa.Schema) -> Iterator[pa.Table]:
        with pq.ParquetFile(source) as file:
            for group in range(file.num_row_groups):  # Parquet stores some types as others.
                yield tables.conform(file.read_row_group(group, schema.names, use_threads=False), schema)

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
        return PreparedRows(len(table), joining.encode(stored, self.compression), (stored.schema, table.schema))

    def write_prepared(self, prepared: PreparedRows) -> None:
        stored, unhinted = prepared.details
        self._has_records |= batches.is_of_dicts(pa.Table.from_batches([], unhinted))
        if self._held:
            self._write_group()
        self._writer = self._writer or self.begin_file(stored)
        if stored == self._writer.schema:
            self._unhinted = tables.common_schema(self._unhinted, unhinted)
            self._writer.append(prepared.data)
            return
        for group in self.groups_in(pa.BufferReader(prepared.data), unhinted):
            self._held.append(group)
            self._write_group()
