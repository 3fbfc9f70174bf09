"""The INT96 times of Spark, Hive and Impala, which have nanoseconds and any year. No Arrow type has both.

Arrow reads them as nanoseconds, which silently wrap round outside 1677 to 2262. So a column that has such a far time
is read in microseconds, and only a column that needs both is refused.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hws.errors import InputError

_MOST_MICROSECONDS = 2**63 // 1000 - 1


def columns_of(file: pq.ParquetFile) -> list[str]:
    """Those that hold INT96 values, at any depth."""
    leaves = enumerate(file.reader.column_paths)
    return list(dict.fromkeys(path[0] for at, path in leaves if file.schema.column(at).physical_type == "INT96"))


def is_far(file: pq.ParquetFile, name: str) -> bool:
    """The file must have been opened in microseconds. INT96 has no statistics, so the column is read."""
    batches = file.iter_batches(columns=[name], use_threads=False)
    return any((np.abs(ticks) > _MOST_MICROSECONDS).any() for batch in batches for ticks in _ticks(batch[name]))


def schema_of(file: pq.ParquetFile, far: Collection[str]) -> pa.Schema:
    """With microseconds in the INT96 columns whose names, in lower case, are in `far`."""
    names = [name for name in columns_of(file) if name.casefold() in far] if far else []
    if not names:
        return file.schema_arrow
    coarse = pq.ParquetFile(pa.BufferReader(b""), metadata=file.metadata, coerce_int96_timestamp_unit="us")
    return pa.schema(coarse.schema_arrow.field(it.name) if it.name in names else it for it in file.schema_arrow)


def merged(far: list[str], source: object, fine: pa.RecordBatch, coarse: pa.RecordBatch) -> pa.RecordBatch:
    """The same rows were read in nanoseconds and in microseconds. The `far` columns are taken from the latter."""
    for name in far:
        for wrapped, ticks in zip(_ticks(fine[name]), _ticks(coarse[name]), strict=True):
            # The product wraps round just as the nanoseconds did. A time that is not INT96 is the same in both.
            if not (np.array_equal(wrapped, ticks * 1000) or np.array_equal(wrapped, ticks)):
                raise InputError(
                    f'{source}: column "{name}" has times with nanoseconds and times outside 1677 to 2262, and no '
                    "type holds both; leave it out with `columns`, or write the file again in microseconds"
                )
        fine = fine.set_column(fine.schema.get_field_index(name), name, coarse[name])
    return fine


def _ticks(array: pa.Array) -> Iterator[np.ndarray]:
    """The counts of each timestamp array within."""
    kind = array.type
    if pa.types.is_timestamp(kind):
        yield array.view(pa.int64()).drop_null().to_numpy()
    elif pa.types.is_map(kind):
        yield from _ticks(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    elif pa.types.is_nested(kind):
        for inner in array.flatten() if pa.types.is_struct(kind) else [array.flatten()]:
            yield from _ticks(inner)
