"""Reads a run of a dataset's rows in small slices, and unpacks each chunk once, whatever its shape.

A band is the chunks that hold the same rows. A slice needs all of its band, so a band is read whole and kept:
in memory or, if it is too large for that, in a temporary file.
"""

from __future__ import annotations

import math
from typing import Any

import h5py
import numpy as np

from hws.batch_store import BatchStore
from hws.errors import InputError
from hws.io.columns import arrays
from hws.io.columns.records import Unfit

#: The memory for the bands of all the datasets that an instance reads at once.
MEMORY_BYTES = 128 << 20
#: HDF5's cache keeps a band of this size from one slice to the next.
SMALL_BAND_BYTES = 1 << 20


class RowCursor:
    """Give `read` consecutive slices that end at `stop` or before. Others are right too, but slow."""

    def __init__(self, dataset: Any, chunks: tuple[int, ...] | None, stop: int, memory: int) -> None:
        self._dataset, self._chunks, self._stop, self._memory = dataset, chunks or (1,), stop, memory
        self._row_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
        self._has_bits = not dataset.dtype.hasobject and dataset.id.get_type().detect_class(h5py.h5t.BITFIELD)
        #: A block of rows that are unpacked, and the number of the first.
        self._block, self._first = np.empty(0), 0
        #: By its first row, each block that waits on disk, as its tiles and their places.
        self._spilled = BatchStore(0)

    def read(self, rows: slice) -> np.ndarray:
        if self._chunks[0] == 1 or self._chunks[0] * self._row_bytes <= SMALL_BAND_BYTES:
            return self._read(rows)
        values, start = self._new_rows(rows.stop - rows.start), rows.start
        while start < rows.stop:
            if not self._first <= start < self._first + len(self._block):
                self._block = np.empty(0)  # Or it would stay in memory beside the next.
                self._block, self._first = self._block_at(start), start
            stop = min(rows.stop, self._first + len(self._block))
            values[start - rows.start : stop - rows.start] = self._block[start - self._first : stop - self._first]
            start = stop
        return values

    def _new_rows(self, count: int) -> np.ndarray:
        return np.empty((count, *self._dataset.shape[1:]), self._dataset.dtype)

    def _read(self, *box: slice) -> np.ndarray:
        if not self._has_bits:
            return self._dataset[box]
        # h5py cannot convert PyTables' booleans, so they are read in the file's own type.
        ranges = list(map(range, self._dataset.shape))
        ranges[: len(box)] = [axis[part] for axis, part in zip(ranges, box, strict=False)]
        shape, selection = tuple(map(len, ranges)), self._dataset.id.get_space()
        selection.select_hyperslab(tuple(axis.start for axis in ranges), shape)
        values = np.empty(shape, self._dataset.dtype)
        self._dataset.id.read(h5py.h5s.create_simple(shape), selection, values, self._dataset.id.get_type())
        return values

    def _block_at(self, start: int) -> np.ndarray:
        band, fitting = self._chunks[0], max(1, self._memory // self._row_bytes)
        stop = min(self._stop, start - start % band + band)
        if not self._spilled.rows(start):
            # HDF5 holds a whole chunk to unpack it, so a temporary file would not save memory if the band is one.
            if stop - start <= fitting or all(map(int.__ge__, self._chunks[1:], self._dataset.shape[1:])):
                return self._read(slice(start, stop))
            if self._dataset.dtype.hasobject:  # The chunks hold only the addresses of the values.
                return self._read(slice(start, start + fitting))
            self._spill_band(start, stop, fitting)
        block = self._new_rows(min(fitting, stop - start))
        for tile, values in self._spilled.take(start):
            block[(slice(None), *tile)] = values
        return block

    def _spill_band(self, start: int, stop: int, step: int) -> None:
        """It is cut along its other axes, into tiles of whole chunks that fit in memory, and those into `step` rows."""
        shape = self._dataset.shape[1:]
        lengths = arrays.grown(self._chunks[1:], shape, self._memory // (stop - start) // self._dataset.dtype.itemsize)
        self._spilled = BatchStore(0)
        try:
            for tile in arrays.boxes(shape, lengths):
                values = self._read(slice(start, stop), *tile)
                for first in range(start, stop, step):
                    self._spilled.add_value((tile, values[first - start : first - start + step]), first)
                del values
        except InputError as error:
            raise Unfit(
                f'the chunks of "{self._dataset.name}" span so many rows that '
                f"{(stop - start) * self._row_bytes >> 20} MiB must wait on disk: {error}"
            ) from None
