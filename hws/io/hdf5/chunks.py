"""Reads a run of a dataset's rows in small slices, and unpacks each chunk once, whatever its shape.

A band is the chunks that hold the same rows. A slice needs all of its band, so a band is read whole and kept:
in memory or, if it is too large for that, in a temporary file.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import h5py
import numpy as np

from hws.errors import InputError
from hws.io.columns.records import Unfit
from hws.support.spill import SpillFile

#: The memory for the bands of all the datasets that an instance reads at once.
MEMORY_BYTES = 128 << 20
#: HDF5's cache keeps a band of this size from one slice to the next.
SMALL_BAND_BYTES = 1 << 20


class RowCursor:
    """Give `read` consecutive slices that end at `stop` or before. Others are right too, but slow."""

    def __init__(self, dataset: Any, chunks: tuple[int, ...] | None, stop: int, memory: int) -> None:
        self._dataset, self._stop, self._memory = dataset, stop, memory
        self._chunks = chunks or ()
        self._row_bytes = math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
        self._is_direct = not chunks or chunks[0] == 1 or chunks[0] * self._row_bytes <= SMALL_BAND_BYTES
        self._has_bits = not dataset.dtype.hasobject and dataset.id.get_type().detect_class(h5py.h5t.BITFIELD)
        #: Rows that are unpacked and not yet given out, and the number of the first.
        self._kept, self._first = np.empty(0), -1
        self._later = self._blocks(stop)

    def read(self, rows: slice) -> np.ndarray:
        if self._is_direct:
            return self._read(rows)
        if rows.start != self._first:
            self.close()
            self._first, self._later = rows.start, self._blocks(rows.start)
        values = np.empty((rows.stop - rows.start, *self._dataset.shape[1:]), self._dataset.dtype)
        while self._first < rows.stop:
            if not len(self._kept):
                self._kept = np.empty(0)  # An empty view would keep the last block alive beside the next.
                self._kept = next(self._later)
            count, filled = min(len(self._kept), rows.stop - self._first), self._first - rows.start
            values[filled : filled + count] = self._kept[:count]
            self._kept, self._first = self._kept[count:], self._first + count
        return values

    def close(self) -> None:
        self._later.close()
        self._kept = np.empty(0)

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

    def _blocks(self, start: int) -> Generator[np.ndarray, None, None]:
        band, fitting = self._chunks[0], max(1, self._memory // self._row_bytes)
        is_one_chunk = all(map(int.__ge__, self._chunks[1:], self._dataset.shape[1:]))
        while start < self._stop:
            stop = min(self._stop, start - start % band + band)
            # HDF5 holds a whole chunk to unpack it, so a temporary file would not save memory then.
            if stop - start <= fitting or is_one_chunk:
                yield self._read(slice(start, stop))
            elif self._dataset.dtype.hasobject:  # The chunks hold only the addresses of the values.
                stop = start + fitting
                yield self._read(slice(start, stop))
            else:
                yield from self._through_file(start, stop, fitting)
            start = stop

    def _through_file(self, start: int, stop: int, step: int) -> Iterator[np.ndarray]:
        """The band is spilled tile by tile, in runs of `step` rows. A block of rows then takes a run from each tile."""
        tiles, dtype = self._tiles(stop - start), self._dataset.dtype
        try:
            with closing(SpillFile()) as spill:
                offsets = [_spill_runs(spill, self._read(slice(start, stop), *tile), step) for tile in tiles]
                for first in range(start, stop, step):
                    block = np.empty((min(step, stop - first), *self._dataset.shape[1:]), dtype)
                    for number, tile in enumerate(tiles):
                        part = block[(slice(None), *tile)]
                        data, offsets[number] = spill.read(offsets[number])
                        part[...] = np.frombuffer(data, dtype.base).reshape(part.shape)
                    yield block
                    del block, part
        except InputError as error:
            raise Unfit(
                f'the chunks of "{self._dataset.name}" span so many rows that '
                f"{(stop - start) * self._row_bytes >> 20} MiB must wait on disk: {error}"
            ) from None

    def _tiles(self, rows: int) -> list[tuple[slice, ...]]:
        """Cuts a band, along its other axes, into boxes of whole chunks that each fit in memory."""
        lengths, shape = self._dataset.shape[1:], list(self._chunks[1:])
        for axis in reversed(range(len(shape))):
            room = self._memory // (rows * math.prod(shape) * self._dataset.dtype.itemsize)
            shape[axis] = min(lengths[axis], shape[axis] * max(1, room))
        axes = [
            [slice(first, first + step) for first in range(0, length, step)]
            for length, step in zip(lengths, shape, strict=True)
        ]
        return list(itertools.product(*axes))


def _spill_runs(spill: SpillFile, values: np.ndarray, step: int) -> int:
    """Writes each `step` rows as one block, and returns the offset of the first."""
    offset = spill.size
    for first in range(0, len(values), step):
        spill.append(values[first : first + step].reshape(-1).view(np.uint8).data)
    return offset
