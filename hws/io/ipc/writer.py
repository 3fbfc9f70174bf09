"""Writes an Arrow file, or an Arrow stream."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from hws.io import options
from hws.io.columns.narrowing import decoded
from hws.io.files import compression
from hws.io.ipc.joining import JoinedFile
from hws.io.writing.table_writer import TableWriter


@dataclass(eq=False, kw_only=True)
class IpcWriter(TableWriter):
    compression: str = "none"
    #: By default only a name that ends in .arrows gets a stream.
    stream_format: bool | None = None

    compressions = ("none", "lz4", "zstd")
    progress_names = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, bool, "true or false", "stream_format")
        is_named_so = compression.extensions(self.path)[0] == ".arrows"
        self._is_stream = is_named_so if self.stream_format is None else self.stream_format

    def begin_file(self, schema: pa.Schema) -> JoinedFile:
        return JoinedFile(self.output.open_anew(), schema, self.compression, self._is_stream)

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
