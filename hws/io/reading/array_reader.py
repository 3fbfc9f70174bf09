"""What the HDF5 and .npy readers share: files of equally long arrays, read by slices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hws.errors import InputError
from hws.io.columns import arrays
from hws.io.columns.records import Unfit, unfit_in, widening
from hws.io.files.opening import Source
from hws.io.reading.format import Piece
from hws.io.reading.reader import FileReader


class ArrayLayout(NamedTuple):
    #: The row count of each file, by its path.
    rows: dict[str, int]
    #: The type of a row, wide enough for every file: a field for each array.
    dtype: np.dtype
    #: For a file's path, the other files that hold some of its data.
    linked: Mapping[str, list[Source]] = {}
    #: The files whose rows are not just what they store.
    decoded: Sequence[str] = ()

    @classmethod
    def of(cls, files: Iterable[tuple[Source, int, np.dtype]]) -> ArrayLayout:
        """Each comes with its row count and the type of its rows."""
        rows, dtype, first = {}, None, None
        for source, count, own in files:
            rows[source.path] = count
            if count:
                try:
                    dtype, first = own if dtype is None else arrays.common_type(dtype, own), first or source
                except Unfit as error:
                    raise InputError(f"{source}: its rows differ from those of {first}: {error}") from None
        return cls(rows, own if dtype is None else dtype)


class ArrayReader(FileReader):
    """Its `describe` gives an `ArrayLayout`."""

    widening = staticmethod(widening)

    def slices(self, source: Source, ranges: list[slice]) -> Iterator[arrays.Columns]:
        raise NotImplementedError

    def is_plain(self, dtype: np.dtype) -> bool:
        """Whether batches are the one array as it is, instead of having a field for each array."""
        return True

    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def planned_schema(self) -> np.dtype | None:
        if not self.planned.layout:
            return None
        dtype = self.planned.layout.dtype
        dtype = dtype[0] if self.is_plain(dtype) else dtype
        if not self.index:
            return None if dtype.shape else dtype
        fields = {name: dtype[name] for name in dtype.names} if dtype.names else {"values": dtype}
        return arrays.record_type(fields | {self.index: np.dtype(np.int64)})

    def extent(self, source: Source) -> int:
        return self.layout.rows[source.path]

    def count(self, piece: Piece) -> int:
        return (piece.stop or self.extent(piece.source)) - piece.start

    def place_in(self, piece: Piece, row: int) -> str:
        return f"{piece.source}: row {piece.start + row} (counting from 0)"

    def read(self, piece: Piece) -> Iterator[np.ndarray]:
        dtype, stop = self.layout.dtype, piece.start + self.count(piece)
        row_bytes = dtype.itemsize + (100 if dtype.hasobject else 0)  # A guess at the size of a row's objects.
        step = max(1, self.item_bytes * self.widening(len(dtype.names)) // max(1, row_bytes))
        ranges = [slice(start, min(start + step, stop)) for start in range(piece.start, stop, step)]
        for columns in self.slices(piece.source, ranges):
            with unfit_in(piece.source):
                columns = {name: arrays.cast(columns[name], dtype[name].base) for name in dtype.names}
            yield columns[dtype.names[0]] if self.is_plain(dtype) else arrays.structured(columns)
