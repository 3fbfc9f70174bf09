"""Writes an Arrow file, or an Arrow stream."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from hws.io import options
from hws.io.columns.narrowing import decoded
from hws.io.columns.records import Unfit
from hws.io.files import compression
from hws.io.writing.table_writer import TableWriter

#: Readers share a file out by its batches.
_BATCH_ROWS = 1 << 16


class IpcFile:
    def __init__(self, path: str, schema: pa.Schema, codec: str, is_stream: bool) -> None:
        self.schema = schema
        self._file = pa.OSFile(path, "wb")
        settings = pa.ipc.IpcWriteOptions(compression=None if codec == "none" else codec, use_threads=False)
        self._writer = (pa.ipc.new_stream if is_stream else pa.ipc.new_file)(self._file, schema, options=settings)

    def write_table(self, table: pa.Table) -> None:
        try:
            self._writer.write_table(table, _BATCH_ROWS)
        except pa.ArrowInvalid as error:  # Such as a dictionary inside a list, which a file may hold only once.
            raise Unfit(f"{error}; see the `stream_format` option") from None

    def abandon(self) -> None:
        self._file.close()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._writer.close()


@dataclass(eq=False, kw_only=True)
class IpcWriter(TableWriter):
    compression: str = "none"
    #: By default only a name that ends in .arrows gets a stream.
    stream_format: bool | None = None

    compressions = ("none", "lz4", "zstd")

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, bool, "true or false", "stream_format")
        is_named_so = compression.extensions(self.path)[0] == ".arrows"
        self._is_stream = is_named_so if self.stream_format is None else self.stream_format

    def begin_file(self, schema: pa.Schema) -> IpcFile:
        return IpcFile(self.output.seekable_path(), schema, self.compression, self._is_stream)

    def groups_in(self, source: str, schema: pa.Schema) -> Iterator[pa.Table]:
        with pa.OSFile(source) as file:
            if self._is_stream:
                batches = pa.ipc.open_stream(file)
            else:
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            yield from (pa.table(batch.select(schema.names)) for batch in batches)

    def wanted_types(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        """A file has one dictionary for a column, and its values are not known until the end."""
        return {name: decoded(kind) for name, kind in super().wanted_types(schema).items()}
