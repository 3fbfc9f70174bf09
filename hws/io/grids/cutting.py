"""Cuts an array anew, as `whole`, `tiles` and `overlap` ask. The array lies in files, or in earlier pieces.

    stored tiles --read--> portions --Grid.fragments--> fragments --Grid.piece--> pieces

A portion is some whole chunks of one variable, so each chunk is unpacked once. It is taken apart into a fragment for
each cell that it touches. A cell is what one variable has in a piece, and pieces share the cell of a variable that
lacks a dimension along which they differ. Where the cuts lie depends on the array and the options, and on nothing else.
"""

from __future__ import annotations

import bisect
import copy
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hws.errors import suggest
from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.grids import pieces
from hws.io.grids.mosaic import Fragment, Mosaic, Portion, Steps, crossing, pasted
from hws.io.grids.pieces import Cut, Place, Span
from hws.io.grids.spool import Axis, Catalogue, Contents, Tile
from hws.objects import digests

#: About the size of a piece, where the options leave that open. A rolling mean takes ten times as much memory. Tiles
#: have all of the other dimensions up to the most.
PIECE_BYTES, MOST_PIECE_BYTES = 24 << 20, 128 << 20
#: In a shuffle, larger portions make fewer fragments. Without one, a portion has a quarter of this, to save memory.
PORTION_BYTES = 32 << 20
#: If reading each piece by itself would unpack the input more often than this, the instances exchange fragments.
MOST_UNPACKINGS = 1.5

#: A variable's name, and the number of its band along each of its dimensions.
Cell = tuple[str, tuple[int, ...]]


class Options(NamedTuple):
    whole: Sequence[str]
    tiles: Mapping[str, int]
    overlap: Mapping[str, int]

    @classmethod
    def checked(cls, whole: Any, tiles: Any, overlap: Any) -> Options:
        whole = [whole] if isinstance(whole, str) else [] if whole is None else whole
        if not (isinstance(whole, list | tuple) and all(isinstance(dim, str) for dim in whole)):
            raise ValueError(f"`whole` must name a dimension, or be a list of such names, not {whole!r:.80}")
        for name, steps, least in ("tiles", tiles, 1), ("overlap", overlap, 0):
            if not (steps is None or (isinstance(steps, Mapping) and all(is_count(n, least) for n in steps.values()))):
                problem = f"must give a number of steps, {least} or more, for each dimension that it names"
                raise ValueError(f'`{name}` {problem}, as in {{"y": 64, "x": 64}}, not {steps!r:.80}')
        if both := sorted(set(whole) & set(tiles or ())):
            raise ValueError(f'"{both[0]}" cannot be both `whole` and in `tiles`')
        return cls(whole, *({dim: int(n) for dim, n in (steps or {}).items()} for steps in (tiles, overlap)))

    def dims(self) -> list[str]:
        return [*self.whole, *self.tiles, *self.overlap]


def is_count(value: Any, least: int) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value >= least)


class Outline(Catalogue):
    """A catalogue with all else that new pieces must have as the old ones had it."""

    def __init__(self, instance: int) -> None:
        super().__init__(Contents(instance, ""))
        self.encodings: dict[str, dict[Any, Any]] = {}
        #: If the records are DataArrays, their name in a list.
        self.array_name: list[Any] = []
        self.is_plain = False

    def add(self, dataset: xr.Dataset, place: Place | None) -> None:
        for name, variable in dataset.variables.items():
            self.encodings.setdefault(str(name), pieces.without_place(variable.encoding))
        super().add(dataset, place)


def digest_of(values: np.ndarray) -> str:
    return digests.of_value(values.tolist() if values.dtype == object else np.ascontiguousarray(values).tobytes())


class Band(NamedTuple):
    """The steps of a piece along one dimension: its own, and those with the overlap."""

    own: range
    wide: range


class _Described(NamedTuple):
    dims: tuple[str, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    encoding: dict[Any, Any]
    is_coordinate: bool


class Grid:
    """The pieces that an array is cut into. They are numbered, and each instance makes a run of them."""

    def __init__(self, mosaic: Mosaic, outline: Outline, options: Options, numbered: Collection[str] = ()) -> None:
        """`numbered` are dimensions that get the numbers of their steps for a coordinate."""

        def described(name: str, attrs: dict[str, Any]) -> tuple[dict[str, Any], dict[Any, Any]]:
            encoding = outline.encodings.get(name, {})
            return {key: value for key, value in attrs.items() if key not in encoding}, encoding

        self.sizes = {name: axis.length for name, axis in mosaic.axes.items()}
        self.attrs, self.array_name = mosaic.attrs, outline.array_name
        self.place = Place(unlimited=mosaic.unlimited, is_plain=outline.is_plain)
        self.coordinates = {dim: xr.IndexVariable(dim, np.arange(self.sizes[dim])) for dim in numbered}
        for dim, attrs in mosaic.axis_attrs.items():
            labels = np.asarray(mosaic.axes[dim].labels)
            self.coordinates[dim] = xr.IndexVariable(dim, labels, *described(dim, attrs))
        self.variables = {
            it.name: _Described(it.dims, it.dtype, *described(it.name, it.attrs), it.is_coordinate)
            for it in mosaic.variables
        }
        largest_first = sorted(self.variables.values(), key=lambda it: -self._nbytes(self.sizes, [it]))
        self._dims = list(dict.fromkeys([*(dim for it in largest_first for dim in it.dims), *self.sizes]))
        stored = next((it for it in mosaic.variables if self.variables[it.name] is largest_first[0]), None)
        chunks = _StoredChunks(mosaic, stored.tiles if stored else [])
        self.bands = self._bands(options, chunks)
        self.cut_dims = [dim for dim in self._dims if len(self.bands[dim]) > 1]
        self._shape = [len(self.bands[dim]) for dim in self.cut_dims]
        self.count = math.prod(self._shape)
        self.cut = self._describe(options, chunks)
        self._crossings: dict[Any, list[tuple[int, Any, Any]]] = {}

    def numbers_of(self, instance: int, instances: int) -> range:
        return range(*(-(-self.count * at // instances) for at in (instance, instance + 1)))

    def numbers_with(self, cell: Cell) -> list[int]:
        """The pieces that have the cell, in order."""
        bands = dict(zip(self.variables[cell[0]].dims, cell[1], strict=True))
        numbers = [0]
        for dim, count in zip(self.cut_dims, self._shape, strict=True):
            numbers = [it * count + band for it in numbers for band in ([bands[dim]] if dim in bands else range(count))]
        return numbers

    def fragments(self, portion: Portion) -> Iterator[tuple[Cell, Steps, Steps]]:
        """Each cell that the portion touches, with the steps that they share: as the portion has them, and the cell."""
        along = map(self._bands_crossed, portion.dims, portion.steps())
        for crossed in itertools.product(*along):
            bands, inside, places = zip(*crossed, strict=True) if crossed else ((), (), ())
            yield (portion.tile.name, bands), inside, places

    def cells(self, number: int) -> list[Cell]:
        bands = self._bands_of(number)
        return [(name, tuple(bands[dim] for dim in it.dims)) for name, it in self.variables.items()]

    def piece(self, number: int, fragments_of: Callable[[Cell], Iterable[Fragment]]) -> Any:
        bands = {dim: self.bands[dim][band] for dim, band in self._bands_of(number).items()}
        variables: dict[str, xr.Variable] = {
            dim: it[bands[dim].wide.start : bands[dim].wide.stop] for dim, it in self.coordinates.items()
        }
        for cell in self.cells(number):
            dims, dtype, attrs, encoding, _ = self.variables[cell[0]]
            values = pasted(cell[0], [len(bands[dim].wide) for dim in dims], dtype, fragments_of(cell))
            variables[cell[0]] = xr.Variable(dims, values, copy.deepcopy(attrs), encoding)
        piece = xr.Dataset(variables, attrs=copy.deepcopy(self.attrs))
        piece = piece.set_coords([name for name, it in self.variables.items() if it.is_coordinate])
        piece.encoding["unlimited_dims"] = set(self.place.unlimited)
        spans = {}
        for dim in self.cut_dims:
            (own, wide), labels = bands[dim], piece.indexes.get(dim)
            spans[dim] = Span((0, ""), self.sizes[dim], own, np.arange(wide.start, wide.stop), labels, own != wide)
        record = piece[next(iter(piece.data_vars))].rename(*self.array_name) if self.array_name else piece
        return pieces.placed(record, replace(self.place, spans=spans))

    def _bands_of(self, number: int) -> dict[str, int]:
        bands = map(int, np.unravel_index(number, self._shape)) if self._shape else ()
        return dict.fromkeys(self.sizes, 0) | dict(zip(self.cut_dims, bands, strict=True))

    def _bands_crossed(self, dim: str, at: np.ndarray) -> list[tuple[int, Any, Any]]:
        if (key := (dim, at.tobytes())) not in self._crossings:
            bands = self.bands[dim]
            first = bisect.bisect_right(bands, at.min(), key=lambda band: band.wide.stop)
            numbers = range(first, bisect.bisect_right(bands, at.max(), key=lambda band: band.wide.start))
            crossed = ((number, *crossing(at, bands[number].wide)) for number in numbers)
            self._crossings[key] = [it for it in crossed if len(at[it[1]])]
        return self._crossings[key]

    def _nbytes(self, lengths: Mapping[str, int], variables: Iterable[_Described]) -> int:
        return sum(math.prod(lengths[dim] for dim in it.dims) * it.dtype.itemsize for it in variables)

    def _bands(self, options: Options, chunks: _StoredChunks) -> dict[str, list[Band]]:
        # A cut along both sides of a square, such as a matrix of covariances, would lose what lies off its diagonal.
        repeated = {dim for it in self.variables.values() for dim in it.dims if it.dims.count(dim) > 1}
        for dim in options.dims():
            if dim not in self.sizes:
                raise Unfit(f'there is no dimension "{dim}"; {suggest(dim, self._dims)}')
            if dim in repeated and dim in options.tiles:
                raise Unfit(f'a variable has "{dim}" twice, so it cannot be in `tiles`')
        free = [dim for dim in self._dims if dim not in {*options.whole, *options.tiles, *repeated}]
        # Files stay apart, unless they are so short that a piece would be mostly overlap.
        borders = {dim: [0, size] for dim, size in self.sizes.items()}
        for dim in () if options.tiles else free:
            if len(starts := chunks.file_starts(dim)) * options.overlap.get(dim, 0) < self.sizes[dim]:
                borders[dim] = [*starts, self.sizes[dim]]
        lengths = {
            dim: min(options.tiles.get(dim, size), int(max(np.diff(borders[dim])))) for dim, size in self.sizes.items()
        }
        if not options.tiles or self._nbytes(lengths, self.variables.values()) > MOST_PIECE_BYTES:
            limit: float = PIECE_BYTES
            # Whole series are cut from whole chunks if cuts along further dimensions allow it.
            for keeps_chunks, dim in itertools.product([True, False] if options.whole else [False], free):
                more, chunk = 2 * options.overlap.get(dim, 0), chunks.length(dim)
                step_bytes = self._nbytes(lengths | {dim: 1}, [it for it in self.variables.values() if dim in it.dims])
                if step_bytes * min(lengths[dim] + more, self.sizes[dim]) > limit:
                    fit = max(1, more, PIECE_BYTES // step_bytes - more)
                    if chunk <= fit or (keeps_chunks and chunk < lengths[dim]):
                        fit = max(chunk, fit // chunk * chunk)
                    if fit < lengths[dim] and chunk == 1:  # Files that must be cut anyway would leave short ends.
                        borders[dim] = [0, self.sizes[dim]]
                    lengths[dim] = min(lengths[dim], fit)
                    limit = 1.5 * PIECE_BYTES  # A little too much is no reason to cut along a further dimension.
        bands = {}
        for dim, size in self.sizes.items():
            more = options.overlap.get(dim, 0)
            starts = [at for ends in itertools.pairwise(borders[dim]) for at in range(*ends, lengths[dim] or 1)] or [0]
            bands[dim] = [
                Band(range(start, stop), range(max(0, start - more), min(size, stop + more)))
                for start, stop in itertools.pairwise([*starts, size])
            ]
        return bands

    def _describe(self, options: Options, chunks: _StoredChunks) -> Cut:
        lengths = {dim: max(len(band.wide) for band in self.bands[dim]) for dim in self._dims}
        nbytes = self._nbytes(lengths, self.variables.values())
        shape = ", ".join(f"{dim} {length:,}" for dim, length in lengths.items())
        text = f"{self.count:,} piece{'s' * (self.count > 1)} of up to {nbytes / 1e6:,.1f} MB ({shape})"
        seen = [dim + (f" (overlap {n})" if (n := options.overlap.get(dim)) else "") for dim in self.cut_dims]
        unpackings = math.prod(chunks.unpackings(dim, self.bands[dim]) for dim in self.cut_dims)
        text += ", shuffled" * (unpackings > MOST_UNPACKINGS) + seen_in_part(seen)
        # What hws has chosen is no reason to refuse a job, if the options would allow smaller pieces.
        least = {dim: n if dim in options.dims() else min(n, 1) for dim, n in lengths.items()}
        is_asked_for = nbytes > 2 * PIECE_BYTES or 2 * self._nbytes(least, self.variables.values()) > nbytes
        free = [dim for dim in self._dims if dim not in options.whole and lengths[dim] > 1]
        remedy = f'cut it smaller with `tiles`, as along "{free[0]}"' if free else "name fewer dimensions in `whole`"
        return Cut(text, nbytes if is_asked_for else 0, remedy, unpackings > MOST_UNPACKINGS)


def seen_in_part(dims: Sequence[str]) -> str:
    return f"; a function sees only a part of {' and '.join(dims)}" if dims else "; a function sees all of it"


class _StoredChunks:
    """How the largest variable is stored, which is what the cuts are fitted to."""

    def __init__(self, mosaic: Mosaic, tiles: Sequence[Any]) -> None:
        #: By dimension: where the steps of each file go, and the length of its chunks.
        self._files: dict[str, dict[Axis, tuple[np.ndarray, int]]] = {dim: {} for dim in mosaic.axes}
        for tile in tiles:
            for number, axis in enumerate(tile.axes):
                # Values that are not in chunks can be read anyhow, but to open many files for each piece is slow.
                unchunked = axis.length if number and len(tiles) > 1 else 1
                chunk = min(axis.length, tile.chunks.get(axis.name, unchunked))
                if axis.length:
                    self._files[axis.name][axis] = mosaic.axes[axis.name].positions[axis], chunk

    def file_starts(self, dim: str) -> list[int]:
        return sorted({0, *(int(positions.min()) for positions, _ in self._files[dim].values())})

    def length(self, dim: str) -> int:
        return max((chunk for _, chunk in self._files[dim].values()), default=1)

    def unpackings(self, dim: str, bands: list[Band]) -> float:
        """How often a step would be unpacked on average, if each band were read by itself and with no overlap."""
        chunk_of = np.arange(bands[-1].own.stop)
        for positions, chunk in self._files[dim].values():
            chunk_of[positions] = positions[np.arange(len(positions)) // chunk * chunk]
        lengths = np.bincount(chunk_of)
        return sum(int(lengths[np.unique(chunk_of[own.start : own.stop])].sum()) for own, _ in bands) / len(chunk_of)


def joined(outlines: Sequence[Outline], digest: Callable[[Any], object]) -> Mosaic:
    """`digest` tells whether a tile that comes again, such as a land mask, is the same."""
    digest = functools.cache(digest)
    return Mosaic([it.contents for it in outlines], lambda one, other: digest(one) == digest(other))


def portions(mosaic: Mosaic, are_shuffled: bool) -> list[Portion]:
    """All values of the array, a file or a piece after the other."""
    tiles = [(variable, tile) for variable in mosaic.variables for tile in variable.tiles]
    found = [it for variable, tile in tiles for it in variable.portions(tile, portion_shape(tile, are_shuffled))]
    return sorted(found, key=lambda portion: (portion.tile.instance, portion.tile.origin))


def portion_shape(tile: Tile, is_shuffled: bool = False) -> tuple[int, ...]:
    chunk = [it.length if tile.dims.count(it.name) > 1 else tile.chunks.get(it.name, 1) for it in tile.axes]
    return arrays.grown(chunk, tile.shape, PORTION_BYTES // (1 if is_shuffled else 4) // tile.dtype.itemsize)
