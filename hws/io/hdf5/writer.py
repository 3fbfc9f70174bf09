"""Writes HDF5 from one process, so it needs neither a parallel build nor file locks."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hws import batches
from hws.errors import InputError
from hws.io import options
from hws.io.columns import arrays
from hws.io.columns.records import Unfit, named
from hws.io.hdf5.names import dataset_names, mark_with_column
from hws.io.writing.array_writer import ArrayWriter
from hws.io.writing.ordering import take_column

_CHUNK_BYTES = 1 << 20


@dataclass(eq=False, kw_only=True)
class Hdf5Writer(ArrayWriter):
    """A dataset for each column, or `dataset` for rows without columns, or with `name` one for each record."""

    dataset: str = "data"
    name: str | int | None = None

    progress_names = ("_is_begun", "_is_table", "_names")

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, str, "a name", "dataset")
        options.expect(self, str | int, "a column's name or position", "name")
        if self.name is not None and self.index is not None:
            raise ValueError("give `name` or `index`, not both")
        self._open_file: Any = None
        self._is_begun = self._is_table = False
        #: The dataset of each column.
        self._names: dict[str, str] = {}

    def open(self) -> None:
        self._disk = GuardedFile(self.output.open_anew(is_buffered=False))

    def format_state(self) -> None:
        """The state is all in the file, once HDF5 has closed that."""
        self.abandon()
        self._disk.check()

    def abandon(self) -> None:
        if self._open_file is not None:
            self._open_file = None
            self._close_file()

    @property
    def _file(self) -> Any:
        if self._open_file is None:
            import h5py

            # Order is tracked so that columns are read back in the order they were written.
            self._open_file = h5py.File(self._disk, "r+" if self._is_begun else "w", track_order=True)
            self._is_begun = True
            # At exit too: left open, the file would call into a Python that has ended.
            self._close_file = weakref.finalize(self, self._open_file.close)
        return self._open_file

    def write(self, rows: Any) -> None:
        if self.name is None:
            super().write(rows)
            return
        keys, records = take_column(rows, self.name)
        if batches.is_array(records):
            records = list(map(named, arrays.from_rows(records, None)))
        for key, record in zip(keys, records if isinstance(records, list) else batches.rows(records), strict=True):
            parts = key if isinstance(key, tuple | list) else [key]
            path = "/".join(part.decode() if isinstance(part, bytes) else str(part) for part in parts)
            if isinstance(record, dict) and len(record) == 1:
                (record,) = record.values()
            row = arrays.from_rows([record], self.columns)
            if not row.dtype.names:
                self._create(path, row[0, ...])
            for column, name in dataset_names(row.dtype.names or ()).items():
                mark_with_column(self._create(f"{path}/{name}", row[column][0, ...]), column)

    def append(self, rows: np.ndarray) -> None:
        columns = arrays.fields(rows, self.dataset)
        if not self._names:
            self._is_table = bool(rows.dtype.names)
            self._names = dataset_names(columns) if self._is_table else {self.dataset: self.dataset}
            for column, name in self._names.items():
                self._create(name, columns[column], growing=True)
            return
        if set(columns) != set(self._names):
            raise Unfit(f"rows with the columns {list(columns)} do not go with those with {list(self._names)}")
        for column, name in self._names.items():
            try:
                self._extend(name, _storable(columns[column]))
            except (Unfit, ValueError) as error:
                raise Unfit(f'dataset "{column}": {error}') from None

    def change_types(self, types: dict[str, np.dtype]) -> None:
        for column, dtype in types.items():
            self._widened(self._names[column if self._is_table else self.dataset], dtype)

    def close(self) -> None:
        if self.name is None:
            super().close()
        is_in_order = list(self._file) == list(self._names.values())  # This makes the file, if no record has.
        for column, name in self._names.items() if self._is_table else ():
            mark_with_column(dataset := self._file[name], column)
            if not is_in_order:  # A column that was widened has moved to the end.
                del self._file[name]
                self._file[name] = dataset
        self.format_state()

    def _create(self, name: str, values: np.ndarray, growing: bool = False) -> Any:
        values, layout = _storable(values), {}
        if growing and all(values.shape):
            rows = min(len(values), max(1, _CHUNK_BYTES // values[:1].nbytes))
            chunks = (rows, *values.shape[1:]) if values[:1].nbytes <= 64 * _CHUNK_BYTES else True
            layout = {"maxshape": (None, *values.shape[1:]), "chunks": chunks}
        elif growing:
            layout = {"maxshape": (None,) * values.ndim}
        if name and name in self._file:
            raise Unfit(f'more than one record or column is named "{name}"')
        try:
            dataset = self._file.create_dataset(name, data=values, dtype=_stored_type(values.dtype), **layout)
        except (TypeError, ValueError) as error:
            raise Unfit(f'cannot make the dataset "{name}": {error}') from None
        self._disk.check()
        return dataset

    def _extend(self, name: str, values: np.ndarray) -> None:
        dataset = self._file[name]
        stored = arrays.row_type(dataset.dtype, dataset.shape[1:])
        dtype = arrays.common_type(stored, arrays.row_type(values.dtype, values.shape[1:])).base
        if dtype != dataset.dtype:
            dataset = self._widened(name, dtype)
        dataset.resize(len(dataset) + len(values), axis=0)
        self._put(dataset, len(dataset) - len(values), arrays.cast(values, dtype))

    def _widened(self, name: str, dtype: np.dtype) -> Any:
        old = self._file[name]
        del self._file[name]  # It lives on while it is open.
        new = self._file.create_dataset(name, old.shape, _stored_type(dtype), maxshape=old.maxshape, chunks=old.chunks)
        for start in range(0, len(old), old.chunks[0]):
            self._put(new, start, arrays.cast(old[start : start + old.chunks[0]], dtype))
        return new

    def _put(self, dataset: Any, start: int, values: np.ndarray) -> None:
        """With plain assignment, h5py would stack variable-length arrays that happen to be equally long."""
        if values.size:
            rows = slice(start, start + len(values))
            dataset.write_direct(np.asarray(values, dataset.dtype, order="C"), dest_sel=rows)
        self._disk.check()


def _stored_type(dtype: np.dtype) -> np.dtype:
    import h5py

    def stored(item: np.dtype) -> np.dtype:
        return h5py.string_dtype() if item.kind == "O" and arrays.ragged_item(item) is None else item

    return arrays.with_item_types(dtype, stored)


def _storable(values: np.ndarray) -> np.ndarray:
    """HDF5 has no type for times, so they become ISO 8601 text."""
    if values.dtype.names:
        return arrays.with_fields(values, _storable)
    if values.dtype.kind == "M":
        values = np.asarray(np.datetime_as_string(values))
    return values.astype(object) if values.dtype.kind == "U" else values


class GuardedFile(io.RawIOBase):
    """Hides a failed write from HDF5, which would crash when it closed the file.

    After a failure, what is written stays in memory. Call `check` after every step, so that this is little.
    """

    def __init__(self, file: Any) -> None:
        """`file` has no buffer. Its owner closes it."""
        self._file = file
        self._failure: Exception | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def write(self, data: Any) -> int:
        start, whole, done = self._file.tell(), memoryview(data).cast("B"), 0
        with self._keeping_failure():
            while not self._failure and done < len(whole):
                done += self._file.write(whole[done:])
        if self._failure:
            self._unwritten.append((start, bytes(whole)))
            self._file.seek(start + len(whole))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        start, whole, done = self._file.tell(), memoryview(buffer).cast("B"), 0
        while done < len(whole) and (count := self._file.readinto(whole[done:])):
            done += count
        whole[done:] = bytes(len(whole) - done)
        for offset, data in self._unwritten:
            first, last = max(start, offset), min(start + len(whole), offset + len(data))
            if first < last:
                whole[first - start : last - start] = data[first - offset : last - offset]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._keeping_failure():
            self._file.truncate(size)
        return size or 0

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            # The frames of its traceback, and of the error behind it, would keep HDF5's buffer.
            error.__context__ = None
            self._failure = self._failure or error.with_traceback(None)
