"""What the readers of Parquet and Arrow share: each file states its columns and types, and all make one table.

The table has every column that any file has, in a type that is wide enough for all. A file that lacks one gives nulls.
Some columns are not stored with the rows: those that a file's folders name, and pandas' evenly spaced index.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hws.errors import InputError
from hws.io.columns import tables
from hws.io.columns.narrowing import decoded
from hws.io.columns.records import Unfit
from hws.io.files.opening import Source
from hws.io.reading.selection import TableReader, named_types, refuse_repeated_names
from hws.io.reading.skipping import WrongOption

#: The schema of a file that hws wrote with no rows and no known columns.
_NO_COLUMNS = pa.schema({"column0": pa.null()})


class ImpliedColumns(NamedTuple):
    """The columns of a file that are not stored with its rows."""

    #: Those that its folders name, as in year=2024.
    partition: dict[str, pa.Scalar]
    #: See `named_ranges`.
    ranges: dict[str, range]

    def schema(self) -> pa.Schema:
        return pa.schema(
            dict.fromkeys(self.ranges, pa.int64()) | {name: it.type for name, it in self.partition.items()}
        )

    def added_to(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        for name, values in self.ranges.items():
            numbers = np.arange(first_row, first_row + len(batch), dtype=np.int64) * values.step + values.start
            batch = batch.append_column(
                name, pa.Array.from_buffers(pa.int64(), len(batch), [None, pa.py_buffer(numbers)])
            )
        for name, value in self.partition.items():
            batch = batch.append_column(name, pa.repeat(value, len(batch)))
        return batch


class FileColumns(NamedTuple):
    source: Source
    stored: pa.Schema
    implied: ImpliedColumns
    has_rows: bool


class CommonColumns(NamedTuple):
    #: The batches' schema. Dictionaries are decoded: they would travel whole with every batch, and differ by file.
    schema: pa.Schema
    #: By the file's path: the columns to read that it has, each with the file's spelling of it.
    spellings: dict[str, dict[str, str]]
    #: The stored types of the columns that were dictionaries.
    dictionaries: dict[str, pa.DataType]
    #: The columns that `types` converts.
    given: dict[str, pa.DataType]


class TypedReader(TableReader):
    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def common_columns(self, files: Sequence[FileColumns]) -> CommonColumns:
        with_rows = [file for file in files if file.has_rows]
        without_rows = [file for file in files if not file.has_rows and file.stored != _NO_COLUMNS]
        ordered = [*with_rows, *without_rows] or files[:1]
        implied = [file.implied.schema() for file in ordered]
        own = [pa.schema([*file.stored, *more]) for file, more in zip(ordered, implied, strict=True)]
        common_name = _common_names([*(file.stored for file in ordered), *implied], own)
        names, first = list(dict.fromkeys(common_name.values())), ordered[0].source
        names = names if with_rows else self.with_asked_for(names)
        try:
            chosen = self.select(names, first)
            given = named_types(self.types, chosen, names, first)
        except InputError as error:  # Another file may have the column.
            raise WrongOption(str(error)) from None
        common = CommonColumns(pa.schema([]), {file.source.path: {} for file in files}, {}, given)
        types = dict.fromkeys(chosen, pa.null()) | given
        for file, schema in zip(ordered, own, strict=True):
            spelt = {common_name[name]: name for name in schema.names}
            spelling = {name: spelt[known] for name, known in chosen.items() if known in spelt}
            if not file.has_rows:  # It only adds the columns that no other has.
                spelling = {name: it for name, it in spelling.items() if types[name] == pa.null()}
            refuse_repeated_names(spelling.values(), schema.names, file.source)
            common.spellings[file.source.path] = spelling
            for name in (name for name in spelling if name not in given):
                kind = schema.field(spelling[name]).type
                with unfit_as_input_error(file.source):
                    types[name] = tables.common_type(name, types[name], decoded(kind))
                if pa.types.is_dictionary(kind):
                    common.dictionaries[name] = kind
        return common._replace(schema=pa.schema(types))


def _common_names(in_order: Sequence[pa.Schema], of_files: Sequence[pa.Schema]) -> dict[str, str]:
    """For each spelling, the first one of its column. Letter case counts only where it tells two apart in a file."""
    told_apart = set()
    for names in {tuple(schema.names) for schema in of_files}:
        seen: dict[str, str] = {}
        told_apart |= {name.casefold() for name in names if seen.setdefault(name.casefold(), name) != name}
    first: dict[str, str] = {}
    spellings = dict.fromkeys(name for schema in in_order for name in schema.names)
    return {it: it if it.casefold() in told_apart else first.setdefault(it.casefold(), it) for it in spellings}


def named_ranges(stored: pa.Schema) -> dict[str, range]:
    """pandas keeps an index of evenly spaced integers in the metadata alone. One with no name only counts the rows."""
    with suppress(ValueError, LookupError, TypeError):  # Any program may have written this metadata.
        return {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in json.loads(stored.metadata[b"pandas"])["index_columns"]
            if isinstance(index, dict) and index["name"] is not None
        }
    return {}


def implied_columns(stored: pa.Schema, partition: Mapping[str, pa.Scalar], rows: int) -> ImpliedColumns:
    """A range of another length belongs to a frame that the file's rows were taken from. pandas ignores it too."""
    partition = {name: value for name, value in partition.items() if name not in stored.names}
    taken = {*stored.names, *partition}
    ranges = {
        name: values for name, values in named_ranges(stored).items() if name not in taken and len(values) == rows
    }
    return ImpliedColumns(partition, ranges)


def as_common_batches(batch: pa.RecordBatch, spelling: Mapping[str, str], schema: pa.Schema) -> list[pa.RecordBatch]:
    return tables.conform(batch.select(list(spelling.values())).rename_columns(list(spelling)), schema).to_batches()


@contextmanager
def unfit_as_input_error(source: Source) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise InputError(f"{source}: {error}; see the `types` option") from None
