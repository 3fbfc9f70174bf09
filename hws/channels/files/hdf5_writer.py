"""Writes HDF5 from one process, so it needs neither a parallel build nor file locks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hws.channels.files import arrays, options
from hws.channels.files.array_writer import ArrayWriter
from hws.channels.files.ordering import take_column
from hws.channels.files.records import Unfit

_CHUNK_BYTES = 1 << 20


@dataclass(eq=False, kw_only=True)
class Hdf5Writer(ArrayWriter):
    """A dataset for each column, or `dataset` for rows without columns, or with `name` one for each record."""

    dataset: str = "data"
    name: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, str, "a name", "dataset")
        options.expect(self, str | int, "a column's name or position", "name")
        if self.name is not None and self.index is not None:
            raise ValueError("give `name` or `index`, not both")
        self._file: Any = None
        self._names: list[str] = []

    def open(self) -> None:
        import h5py

        # Order is tracked so that columns are read back in the order they were written.
        self._file = h5py.File(self.output.seekable_path(), "w", locking=False, track_order=True)

    def write(self, rows: Any) -> None:
        if self.name is None:
            super().write(rows)
            return
        for key, record in zip(*self._named(rows), strict=True):
            parts = key if isinstance(key, tuple | list) else [key]
            path = "/".join(part.decode() if isinstance(part, bytes) else str(part) for part in parts)
            if isinstance(record, dict) and len(record) == 1:
                (record,) = record.values()
            columns = arrays.as_columns([record], self.columns)
            if not isinstance(columns, dict):
                self._create(path, columns[0, ...])
                continue
            for column, values in columns.items():
                self._create(f"{path}/{column}", values[0, ...])

    def _named(self, rows: Any) -> tuple[Any, list[Any]]:
        assert self.name is not None
        keys, rest = take_column(rows, self.name)
        if isinstance(rest, list):
            return keys, rest
        columns = arrays.as_columns(rest, None) if isinstance(rest, np.ndarray) else rest.to_pydict()
        assert isinstance(columns, dict)
        return keys, [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def append(self, rows: np.ndarray) -> None:
        columns = arrays.fields(rows, self.dataset)
        if self._names and set(columns) != set(self._names):
            raise Unfit(f"rows with the columns {list(columns)} do not go with those with {self._names}")
        for name, values in columns.items():
            if not self._names:
                self._create(name, values, growing=True)
                continue
            try:
                self._extend(name, _storable(values))
            except Unfit as error:
                raise Unfit(f'dataset "{name}": {error}') from None
        self._names = list(columns)

    def close(self) -> None:
        if self.name is None:
            super().close()
        self._file.close()

    def abandon(self) -> None:
        if self._file:
            self._file.close()

    def _create(self, name: str, values: np.ndarray, growing: bool = False) -> None:
        import h5py

        values = _storable(values)
        layout = {}
        if growing and len(values) and all(values.shape):
            rows = min(len(values), max(1, _CHUNK_BYTES // values[:1].nbytes))
            chunks = (rows, *values.shape[1:]) if values[:1].nbytes <= 64 * _CHUNK_BYTES else True
            layout = {"maxshape": (None, *values.shape[1:]), "chunks": chunks}
        elif growing:
            layout = {"maxshape": (None,) * values.ndim}
        dtype = h5py.string_dtype() if values.dtype.kind == "O" else values.dtype
        if name and name in self._file:
            raise Unfit(f'more than one record or column is named "{name}"')
        try:
            self._file.create_dataset(name, data=values, dtype=dtype, **layout)
        except (TypeError, ValueError) as error:
            raise Unfit(f'cannot make the dataset "{name}": {error}') from None

    def _extend(self, name: str, values: np.ndarray) -> None:
        dataset = self._file[name]
        stored = np.dtype((dataset.dtype, dataset.shape[1:]))
        dtype = arrays.common_type(stored, np.dtype((values.dtype, values.shape[1:]))).base
        if dtype != dataset.dtype:
            dataset = self._widened(name, dtype)
        start = len(dataset)
        dataset.resize(start + len(values), axis=0)
        try:
            dataset[start:] = arrays.cast(values, dtype)
        except ValueError as error:
            raise Unfit(str(error)) from None

    def _widened(self, name: str, dtype: np.dtype) -> Any:
        old = self._file[name]
        del self._file[name]  # It lives on while it is open.
        new = self._file.create_dataset(name, old.shape, dtype, maxshape=old.maxshape, chunks=old.chunks)
        for start in range(0, len(old), old.chunks[0]):
            rows = slice(start, start + old.chunks[0])
            new[rows] = arrays.cast(old[rows], dtype)
        return new


def _storable(values: np.ndarray) -> np.ndarray:
    """HDF5 has no type for times, so they become ISO 8601 text."""
    if values.dtype.kind == "M":
        values = np.asarray(np.datetime_as_string(values))
    return values.astype(object) if values.dtype.kind == "U" else values
