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
from hws.io.files.opening import Source, as_input_error
from hws.io.hdf5 import chunks, pandas_frames
from hws.io.hdf5.attributes import differing_unit, units_of
from hws.io.hdf5.chunks import RowCursor
from hws.io.hdf5.columns import named_items, top_level_items
from hws.io.hdf5.files import Hdf5Input
from hws.io.hdf5.values import Column, column_of
from hws.io.reading.array_reader import ArrayLayout, ArrayReader
from hws.io.reading.shares import Piece


class Contents(NamedTuple):
    columns: dict[str, Column]
    #: The shape of the chunks of each dataset. Several columns may be parts of one dataset.
    chunk_shapes: dict[Any, tuple[int, ...] | None]
    #: The other files that hold some of the data.
    linked: set[str]
    #: True if some top-level arrays are no columns.
    is_selection: bool


@dataclass(eq=False, kw_only=True)
class Hdf5Reader(ArrayReader):
    """`dataset` gives plain arrays, and `datasets` structured ones. With neither, all top-level ones."""

    dataset: str | None = None
    datasets: Sequence[str] | None = None
    encoding: str = "utf-8"
    #: True gives numbers as they are stored: packed, and with their fill values.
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

    def _planned_layout(self) -> ArrayLayout:
        return self.planned.layout or ArrayLayout({}, np.dtype([]))

    def describe(self, files: list[Source]) -> ArrayLayout:
        # `inspect` updates these four, file by file.
        self._units: dict[str, tuple[Source, dict[str, str]]] = {}
        self._linked: dict[str, list[Source]] = {}
        self._decoded: list[str] = []
        self._scan_left = self.scan_bytes
        layout = super().describe(files)
        return layout._replace(linked=self._linked, decoded=tuple(self._decoded))

    def inspect(self, source: Source) -> tuple[int, np.dtype]:
        with Hdf5Input(source, self.raw) as file, _reporting(source):
            columns, _, linked, is_selection = self._contents(file)
            lengths = {name: len(column.dataset) for name, column in columns.items()}
            if len(set(lengths.values())) > 1:
                listed = ", ".join(f'"{name}" has {length}' for name, length in lengths.items())
                raise Unfit(f"the datasets differ in their number of rows: {listed}; choose some with `datasets`")
            if not self.raw and any(lengths.values()):
                self._check_units(source, columns)
            types = {name: self._type_of(column) for name, column in columns.items()}
            if is_selection or any(_is_decoded(column, types[name]) for name, column in columns.items()):
                self._decoded.append(str(source))
            if linked:
                self._linked[source.path] = sources.find(sorted(linked))
            return max(lengths.values(), default=0), arrays.record_type(types)

    def _check_units(self, source: Source, columns: dict[str, Column]) -> None:
        for name, column in columns.items():
            if units := units_of(column.dataset):
                first, known = self._units.setdefault(name, (source, units))
                if key := differing_unit(units, known):
                    raise Unfit(
                        f'"{name}" has the {key} "{units[key]}", and in {first} "{known[key]}", so their numbers '
                        'cannot share a column; read with use = "netcdf" and no `datasets`, which decodes times and '
                        "keeps units, and take the rows with `to_dataframe`; raw = true gives the stored numbers"
                    )

    def _type_of(self, column: Column) -> np.dtype:
        """A missing integer is NaN, so its column needs a floating-point type."""
        dataset, dtype, decode, packing = column
        if not (packing and packing.may_be_missing and dtype.base.kind in "iu"):
            return dtype
        if dataset.nbytes <= self._scan_left:
            self._scan_left -= dataset.nbytes
            return np.dtype((decode(dataset[:]).dtype, dtype.shape))
        return np.dtype((float, dtype.shape)) if packing.declares_missing else dtype

    def _contents(self, file: Hdf5Input) -> Contents:
        file.open()
        if names := self.datasets or ([self.dataset] if self.dataset else None):
            items, is_selection = named_items(file, names), False
        else:
            items, is_selection = top_level_items(file)
        if frames := list(filter(pandas_frames.is_frame, items.values())):
            columns = pandas_frames.columns_of(frames[0])
        else:
            columns = {name: column_of(dataset, self.encoding, self.raw) for name, dataset in items.items()}
        datasets = dict.fromkeys(column.dataset for column in columns.values())
        return Contents(columns, {dataset: file.check(dataset) for dataset in datasets}, file.linked, is_selection)

    def read_share(self, pieces: list[Piece], first_row: int, skipped: set[str]) -> Iterator[Any]:
        self._stops = {piece.source.path: piece.start + self.count(piece) for piece in pieces}
        try:
            yield from super().read_share(pieces, first_row, skipped)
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
            contents = self._contents(self._closing.enter_context(Hdf5Input(source, self.raw)))
            stop = self._stops.get(source.path, self.extent(source))
            memory = chunks.MEMORY_BYTES // max(1, sum(map(bool, contents.chunk_shapes.values())))
            for dataset, shape in contents.chunk_shapes.items():
                self._cursors[dataset] = RowCursor(dataset, shape, stop, memory)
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
    with as_input_error(source, "cannot be read as HDF5"):
        try:
            yield
        except Unfit as error:
            raise InputError(f"{source}: {error}") from None
