"""Reads HDF5 datasets by slices, as the values that the file says they hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from hws.io import options
from hws.io.columns import arrays
from hws.io.columns.records import Unfit, unfit_in
from hws.io.files import sources
from hws.io.files.opening import Source, as_input_error
from hws.io.hdf5 import chunks, pandas_frames
from hws.io.hdf5.columns import named_items, top_level_items
from hws.io.hdf5.files import Hdf5Input
from hws.io.hdf5.values import Column, column_of, differing_unit, units_of
from hws.io.reading.array_reader import ArrayLayout, ArrayReader

_UNREADABLE = "cannot be read as HDF5"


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
        options.expect(self, str, "a name; for several, use `datasets`", "dataset")
        options.expect(self, bool, "true or false", "raw")
        options.expect_names(self, "datasets")
        options.expect_encoding(self.encoding)
        if self.dataset and self.datasets:
            raise ValueError("give `dataset` or `datasets`, not both")
        #: The last file stays open, since a chunk may hold rows of the next piece too.
        self._open: dict[str, tuple[dict[str, Column], dict[Any, chunks.RowCursor]]] = {}
        self._closing = ExitStack()

    def is_plain(self, dtype: np.dtype) -> bool:
        return not self.datasets and len(dtype.names or ()) == 1 and (not self.index or bool(dtype[0].names))

    def files(self) -> list[str]:
        return list(dict.fromkeys([*super().files(), *map(str, self._linked_sources())]))

    def stamps(self) -> dict[str, str]:
        stamps = super().stamps()
        # A checkpoint that was taken among the stored numbers must not go on among the values.
        for name in stamps.keys() & getattr(self.planned.layout, "decoded", ()):
            stamps[name] += ", decoded"
        return {str(source): f"linked, {source.stamp()}" for source in self._linked_sources()} | stamps

    def _linked_sources(self) -> list[Source]:
        return [source for several in getattr(self.planned.layout, "linked", {}).values() for source in several]

    def describe(self, files: list[Source]) -> ArrayLayout:
        found, linked, decoded = [], {}, []
        units: dict[str, tuple[Source, dict[str, str]]] = {}
        self._scan_left = self.scan_bytes
        for source in files:
            with as_input_error(source, _UNREADABLE), unfit_in(source), Hdf5Input(source, self.raw) as file:
                columns, is_selection = self._columns(file)
                lengths = {name: len(column.dataset) for name, column in columns.items()}
                if len(set(lengths.values())) > 1:
                    listed = ", ".join(f'"{name}" has {length}' for name, length in lengths.items())
                    raise Unfit(f"the datasets differ in their number of rows: {listed}; choose some with `datasets`")
                if not self.raw and any(lengths.values()):
                    _check_units(source, columns, units)
                types = {name: self._type_of(column) for name, column in columns.items()}
                if is_selection or any(_is_decoded(column, types[name]) for name, column in columns.items()):
                    decoded.append(str(source))
                linked[source.path] = sources.find(sorted(file.linked)) if file.linked else []
                found.append((source, max(lengths.values(), default=0), arrays.record_type(types)))
        return ArrayLayout.of(found)._replace(linked=linked, decoded=decoded)

    def _type_of(self, column: Column) -> np.dtype:
        """A missing integer is NaN, so its column needs a floating-point type."""
        dataset, dtype, decode, packing = column
        if not (packing and packing.may_be_missing and dtype.base.kind in "iu"):
            return dtype
        if dataset.nbytes <= self._scan_left:
            self._scan_left -= dataset.nbytes
            return np.dtype((decode(dataset[:]).dtype, dtype.shape))
        return np.dtype((float, dtype.shape)) if packing.declares_missing else dtype

    def _columns(self, file: Hdf5Input) -> tuple[dict[str, Column], bool]:
        """Also, whether some top-level arrays are no columns. Several columns may be parts of one dataset."""
        names = self.datasets or ([self.dataset] if self.dataset else None)
        items, is_selection = (named_items(file, names), False) if names else top_level_items(file)
        if frames := list(filter(pandas_frames.is_frame, items.values())):
            columns = pandas_frames.columns_of(frames[0])
        else:
            columns = {name: column_of(dataset, self.encoding, self.raw) for name, dataset in items.items()}
        for dataset in dict.fromkeys(column.dataset for column in columns.values()):
            file.chunk_shapes[dataset] = file.check(dataset)
        return columns, is_selection

    def generate(self) -> Iterator[Any]:
        with self._closing:
            yield from super().generate()

    def slices(self, source: Source, ranges: list[slice]) -> Iterator[arrays.Columns]:
        with as_input_error(source, _UNREADABLE), unfit_in(source):
            columns, cursors = self._open.get(source.path) or self._open_anew(source)
            for rows in ranges:
                stored = {dataset: cursor.read(rows) for dataset, cursor in cursors.items()}
                yield {name: self._values(name, column, stored[column.dataset]) for name, column in columns.items()}
        for linked in self.layout.linked[source.path]:
            linked.check_unchanged()

    def _values(self, name: str, column: Column, stored: np.ndarray) -> np.ndarray:
        values = column.decode(stored)
        if values.dtype.kind == "f" and self.layout.dtype[name].base.kind in "iu":
            raise Unfit(
                f'"{name}" has integers that were never written, but no _FillValue; give it that attribute '
                "to read them as NaN, or read netCDF's mark for them with raw = true"
            )
        return values

    def _open_anew(self, source: Source) -> tuple[dict[str, Column], dict[Any, chunks.RowCursor]]:
        self._closing.close()
        self._closing.callback(self._open.clear)
        columns, _ = self._columns(file := self._closing.enter_context(Hdf5Input(source, self.raw)))
        stops = [piece.stop for piece in self.piece_cursor.pieces if piece.source.path == source.path and piece.stop]
        stop = max(stops, default=self.extent(source))
        memory = chunks.MEMORY_BYTES // max(1, sum(map(bool, file.chunk_shapes.values())))
        cursors = {it: chunks.RowCursor(it, shape, stop, memory) for it, shape in file.chunk_shapes.items()}
        return self._open.setdefault(source.path, (columns, cursors))


def _check_units(source: Source, columns: dict[str, Column], seen: dict[str, tuple[Source, dict[str, str]]]) -> None:
    for name, column in columns.items():
        if units := units_of(column.dataset):
            first, known = seen.setdefault(name, (source, units))
            if key := differing_unit(units, known):
                raise Unfit(
                    f'"{name}" has the {key} "{units[key]}", and in {first} "{known[key]}", so their numbers '
                    'cannot share a column; read with use = "netcdf" and no `datasets`, which decodes times and '
                    "keeps units, and take the rows with `to_dataframe`; raw = true gives the stored numbers"
                )


def _is_decoded(column: Column, dtype: np.dtype) -> bool:
    if (packing := column.packing) is None:
        return False
    return packing.is_packed or dtype != column.dtype or (packing.declares_missing and dtype.base.kind == "f")
