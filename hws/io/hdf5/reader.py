"""Reads HDF5 datasets by slices, as the values that the file says they hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hws.errors import InputError
from hws.io import options
from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.files import sources
from hws.io.files.sources import Source, reading
from hws.io.hdf5 import chunks as hdf5_chunks
from hws.io.hdf5 import columns as hdf5_columns
from hws.io.hdf5 import pandas as hdf5_pandas
from hws.io.hdf5.chunks import RowCursor
from hws.io.hdf5.files import InputFile
from hws.io.hdf5.values import Column, column_of
from hws.io.reading.array_reader import ArrayReader, Layout
from hws.io.reading.shares import Piece


class Contents(NamedTuple):
    columns: dict[str, Column]
    #: Of each dataset, of which several columns may be parts.
    chunks: dict[Any, tuple[int, ...] | None]
    #: The other files that hold some of the data.
    linked: set[str]
    #: Some top-level arrays are no columns.
    is_selection: bool


@dataclass(eq=False, kw_only=True)
class Hdf5Reader(ArrayReader):
    """`dataset` gives plain arrays, and `datasets` structured ones. With neither, all top-level ones."""

    dataset: str | None = None
    datasets: Sequence[str] | None = None
    encoding: str = "utf-8"
    #: Give numbers as they are stored: packed, and with their fill values.
    raw: bool = False

    #: Planning reads this much, at most, to see whether integers that may be missing ever are.
    scan_bytes = 32 << 20

    def __post_init__(self) -> None:
        super().__post_init__()
        #: Where this instance's rows end in each file.
        self._stops: dict[str, int] = {}
        # A file stays open from one piece to the next, since a chunk may hold rows of both.
        self._open: tuple[Source, Contents] | None = None
        self._cursors: dict[Any, RowCursor] = {}
        self._closing = ExitStack()

    def check_options(self) -> None:
        super().check_options()
        options.expect(self, str, "a name; for several, use `datasets`", "dataset")
        options.expect(self, bool, "true or false", "raw")
        options.expect_names(self, "datasets")
        options.expect_encoding(self.encoding)
        if self.dataset and self.datasets:
            raise ValueError("give `dataset` or `datasets`, not both")

    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def is_plain(self) -> bool:
        dtype = self.layout.dtype
        return not self.datasets and len(dtype) == 1 and (not self.index or bool(dtype[0].names))

    def files(self) -> list[str]:
        return list(dict.fromkeys([*super().files(), *map(str, self._linked_sources())]))

    def stamps(self) -> dict[str, str]:
        stamps = super().stamps()
        # A checkpoint that was taken among the stored numbers must not go on among the values.
        for name in stamps.keys() & self._planned_layout().decoded:
            stamps[name] += ", decoded"
        return {str(source): f"linked, {source.stamp()}" for source in self._linked_sources()} | stamps

    def _linked_sources(self) -> list[Source]:
        return [source for several in self._planned_layout().linked.values() for source in several]

    def _planned_layout(self) -> Layout:
        return self.planned.layout or Layout({}, np.dtype([]))

    def describe(self, files: list[Source]) -> Layout:
        self._linked, self._decoded, self._scan_left = dict[str, list[Source]](), list[str](), self.scan_bytes
        layout = super().describe(files)
        return layout._replace(linked=self._linked, decoded=tuple(self._decoded))

    def inspect(self, source: Source) -> tuple[int, np.dtype]:
        with InputFile(source, self.raw) as file, _reporting(source):
            columns, _, linked, is_decoded = self._contents(file)
            lengths = {name: len(column.dataset) for name, column in columns.items()}
            if len(set(lengths.values())) > 1:
                listed = ", ".join(f'"{name}" has {length}' for name, length in lengths.items())
                raise Unfit(f"the datasets differ in their number of rows: {listed}; choose some with `datasets`")
            types = {name: self._type_of(column) for name, column in columns.items()}
            if is_decoded or any(_is_decoded(column, types[name]) for name, column in columns.items()):
                self._decoded.append(str(source))
            if linked:
                self._linked[source.path] = sources.find(sorted(linked))
            return max(lengths.values(), default=0), arrays.record_type(types)

    def _type_of(self, column: Column) -> np.dtype:
        """A missing integer is NaN, so its column needs a floating-point type."""
        dataset, dtype, decode, packing = column
        if not (packing and packing.may_be_missing and dtype.base.kind in "iu"):
            return dtype
        if dataset.nbytes <= self._scan_left:
            self._scan_left -= dataset.nbytes
            return np.dtype((decode(dataset[:]).dtype, dtype.shape))
        return np.dtype((float, dtype.shape)) if packing.declares_missing else dtype

    def _contents(self, file: InputFile) -> Contents:
        file.open()
        if names := self.datasets or ([self.dataset] if self.dataset else None):
            items, is_selection = hdf5_columns.named(file, names), False
        else:
            items, is_selection = hdf5_columns.top_level(file)
        if frames := list(filter(hdf5_pandas.is_frame, items.values())):
            columns = hdf5_pandas.columns_of(frames[0])
        else:
            columns = {name: column_of(dataset, self.encoding, self.raw) for name, dataset in items.items()}
        chunks = {dataset: file.check(dataset) for dataset in dict.fromkeys(c.dataset for c in columns.values())}
        return Contents(columns, chunks, file.linked, is_selection)

    def _items(self, pieces: list[Piece], *rest: Any, **named: Any) -> Iterator[Any]:
        self._stops = {piece.source.path: piece.start + self.count(piece) for piece in pieces}
        try:
            yield from super()._items(pieces, *rest, **named)
        finally:
            self._close()

    def slices(self, source: Source, ranges: list[slice]) -> Iterator[arrays.Columns]:
        with _reporting(source):
            columns = self._opened(source).columns
            for rows in ranges:
                stored = {dataset: cursor.read(rows) for dataset, cursor in self._cursors.items()}
                yield {name: self._values(name, column, stored[column.dataset]) for name, column in columns.items()}
        for linked in self.layout.linked.get(source.path, ()):
            linked.check_unchanged()

    def _values(self, name: str, column: Column, stored: np.ndarray) -> np.ndarray:
        values = column.decode(stored)
        if values.dtype.kind == "f" and self.layout.dtype[name].base.kind in "iu":
            raise Unfit(
                f'"{name}" has integers that were never written, but no _FillValue; give it that attribute '
                "to read them as NaN, or read netCDF's mark for them with raw = true"
            )
        return values

    def _opened(self, source: Source) -> Contents:
        if not self._open or self._open[0] != source:
            self._close()
            contents = self._contents(self._closing.enter_context(InputFile(source, self.raw)))
            stop = self._stops.get(source.path, self.extent(source))
            memory = hdf5_chunks.MEMORY_BYTES // max(1, sum(map(bool, contents.chunks.values())))
            for dataset, chunks in contents.chunks.items():
                self._cursors[dataset] = RowCursor(dataset, chunks, stop, memory)
                self._closing.callback(self._cursors[dataset].close)
            self._open = source, contents
        return self._open[1]

    def _close(self) -> None:
        self._open, self._cursors = None, {}
        self._closing.close()


def _is_decoded(column: Column, dtype: np.dtype) -> bool:
    if (packing := column.packing) is None:
        return False
    return packing.is_packed or dtype != column.dtype or (packing.declares_missing and dtype.base.kind == "f")


@contextmanager
def _reporting(source: Source) -> Iterator[None]:
    with reading(source, "cannot be read as HDF5"):
        try:
            yield
        except Unfit as error:
            raise InputError(f"{source}: {error}") from None
