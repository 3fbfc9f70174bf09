"""Puts the pieces of all instances together: it checks that they cover each variable once, and gives its chunks.

Every instance builds the same mosaic from the same spools, so they can share the chunks out without a word.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.grids import groups, times
from hws.io.grids.axes import JoinedAxis
from hws.io.grids.groups import group_of, leaf
from hws.io.grids.spool import LEAST_CHUNK_BYTES, Axis, Contents, Piece, Slabs, Tile, are_equal, slab_ranges
from hws.io.packing import ENCODING

_CHUNK_BYTES = 1 << 20

#: A chunk's number along each dimension.
ChunkIndex = tuple[int, ...]


class PlacedSlab(NamedTuple):
    tile: Tile
    #: Its number in the tile.
    part: int
    #: For each dimension, where its steps go.
    positions: tuple[np.ndarray, ...]


class JoinedVariable:
    """One variable of the output, whose values are still in the slabs."""

    def __init__(self, tiles: list[Tile], axes: dict[str, JoinedAxis], slabs: Slabs) -> None:
        first = tiles[0]
        if all(tile.values is not None and tile.dtype.kind in "MO" for tile in tiles):
            converted = times.in_one_type(first.name, [np.asarray(tile.values) for tile in tiles])
            tiles = [
                dataclasses.replace(tile, values=it, dtype=it.dtype) for tile, it in zip(tiles, converted, strict=True)
            ]
        self.name, self.attrs, self.is_coordinate = first.name, dict(first.attrs), first.is_coordinate
        self.dims = first.dims
        self.shape = tuple(axes[dim].length for dim in self.dims)
        self._tiles, self._axes, self._slabs = tiles, [axes[dim] for dim in self.dims], slabs
        # Neighbouring chunks often draw on the same slabs.
        self._read = functools.lru_cache(16)(slabs.read)
        self._check_tiles_agree()
        self.dtype = np.result_type(*{tile.dtype for tile in tiles})
        self._check_coverage()

    @functools.cached_property
    def chunk_shape(self) -> tuple[int, ...]:
        """That of the largest slab, grown if that is small."""
        shape = list(max((tuple(map(len, slab.positions)) for slab in self._placed), key=math.prod))
        if math.prod(shape) * self.dtype.itemsize < LEAST_CHUNK_BYTES:
            for dim in reversed(range(len(shape))):
                factor = max(1, _CHUNK_BYTES // (math.prod(shape) * self.dtype.itemsize))
                shape[dim] = min(self.shape[dim], shape[dim] * factor)
        return tuple(shape)

    def chunks(self) -> list[tuple[ChunkIndex, list[PlacedSlab]]]:
        """Each chunk, in order, with the slabs that have a part of it."""
        found = defaultdict(list)
        for slab in self._placed:
            numbers = (
                np.unique(at // size).tolist() for at, size in zip(slab.positions, self.chunk_shape, strict=True)
            )
            for index in itertools.product(*numbers):
                found[index].append(slab)
        return sorted(found.items())

    def region(self, index: ChunkIndex) -> tuple[slice, ...]:
        sizes = zip(index, self.chunk_shape, self.shape, strict=True)
        return tuple(slice(number * size, min((number + 1) * size, length)) for number, size, length in sizes)

    def ready_file(self, index: ChunkIndex, slabs: list[PlacedSlab]) -> str | None:
        """The slab's file, if one slab is just this chunk."""
        tile, part, positions = slabs[0]
        if tile.values is not None or tile.dtype != self.dtype or self._order(tile) != sorted(self._order(tile)):
            return None
        for at, number, size in zip(positions, index, self.chunk_shape, strict=True):
            if not np.array_equal(at, np.arange(number * size, (number + 1) * size)):
                return None
        return self._slabs.path(tile.instance, tile.slabs[part])

    def values(self, region: tuple[slice, ...], slabs: list[PlacedSlab]) -> np.ndarray:
        result = np.empty([part.stop - part.start for part in region], self.dtype)
        for tile, number, positions in slabs:
            inside = [
                np.flatnonzero((at >= it.start) & (at < it.stop)) for at, it in zip(positions, region, strict=True)
            ]
            places = [at[steps] - part.start for at, steps, part in zip(positions, inside, region, strict=True)]
            part = self._read(tile, number).transpose(self._order(tile))[_indexer(inside)]
            result[_indexer(places)] = (
                self._as_floats(part) if tile.dtype.kind + self.dtype.kind in ("if", "uf") else part
            )
        return result

    def whole(self) -> xr.Variable:
        values = self.values(tuple(slice(0, length) for length in self.shape), self._placed if all(self.shape) else [])
        return xr.Variable(self.dims, values, self.attrs)

    @functools.cached_property
    def _placed(self) -> list[PlacedSlab]:
        placed = []
        for tile in self._tiles:
            for part, steps in enumerate(slab_ranges(tile)):
                positions = (
                    joined.positions[tile.axes[dim]][steps if dim == 0 else slice(None)]
                    for joined, dim in zip(self._axes, self._order(tile), strict=True)
                )
                placed.append(PlacedSlab(tile, part, tuple(positions)))
        return placed

    def _as_floats(self, integers: np.ndarray) -> np.ndarray:
        try:
            return arrays.cast(np.asarray(integers), self.dtype)
        except Unfit as error:
            raise Unfit(f'"{self.name}" has several types: {error}; give the pieces one with `astype`') from None

    def _order(self, tile: Tile) -> list[int]:
        """For each of the variable's dimensions, its number in the tile."""
        return list(range(len(self.dims)) if tile.dims == self.dims else map(tile.dims.index, self.dims))

    def _check_tiles_agree(self) -> None:
        for tile in self._tiles:
            if sorted(tile.dims) != sorted(self.dims) or len(set(self._order(tile))) < len(self.dims):
                raise Unfit(f'"{self.name}" has the dimensions {self.dims} in one piece, and {tile.dims} in another')
            if len({"number" if it.dtype.kind in "biufc" else it.dtype.kind for it in (tile, self._tiles[0])}) > 1:
                kinds = f"{self._tiles[0].dtype} in one piece, and {tile.dtype} in another"
                raise Unfit(f'"{self.name}" is {kinds}; give them one type with `astype`')
        _check_meaning(self.name, [tile.attrs for tile in self._tiles])

    def _check_coverage(self) -> None:
        """Steps that the same tiles have are counted as one, so the count is as small as the tiles are few."""
        if not (self.dims and all(self.shape)):
            return
        by_tile = [[tile.axes[dim] for dim in self._order(tile)] for tile in self._tiles]
        classes = [
            _step_classes(joined, own) for joined, own in zip(self._axes, zip(*by_tile, strict=True), strict=True)
        ]
        counts = np.zeros([each.max() + 1 for each in classes], np.int32)
        for axes in by_tile:
            own = zip(classes, self._axes, axes, strict=True)
            counts[np.ix_(*(np.unique(each[joined.positions[axis]]) for each, joined, axis in own))] += 1
        for is_wrong, problem in (
            (counts > 1, "an overlap: several pieces have"),
            (counts == 0, "a gap: no piece has"),
        ):
            if is_wrong.any():
                cell = zip(self._axes, classes, np.argwhere(is_wrong)[0], strict=True)
                place = ", ".join(joined.describe(int((each == at).argmax())) for joined, each, at in cell)
                raise Unfit(f'there is {problem} "{self.name}" at {place}; send each place once')


class Mosaic:
    def __init__(self, spools: Sequence[Contents], codec: Any, allows_gaps: bool) -> None:
        self.slabs = Slabs({spool.instance: spool.folder for spool in spools}, codec)
        given = [piece for spool in spools for piece in spool.pieces]
        filled = {axis.name for piece in given for axis in piece.axes if axis.length}
        pieces = [_without_empty_axes(piece, filled) for piece in given]
        #: What a selection has left empty. These may bring nothing new, and give attributes only if no other does.
        self._emptied = {
            new for new, old in zip(pieces, given, strict=True) if new is not old or _has_empty_coordinate(new)
        }
        by_name: dict[str, dict[Axis, None]] = defaultdict(dict)
        for axis in (axis for piece in pieces for axis in piece.axes):
            by_name[axis.name][axis] = None
        self.axes = {name: JoinedAxis(list(axes)) for name, axes in by_name.items()}
        # The first piece gives the attributes, so which that is must not depend on the order of arrival.
        pieces.sort(key=self._rank)
        self.attrs = {name: value for piece in reversed(pieces) for name, value in piece.attrs.items()}
        self._axis_attrs = self._first_axis_attrs(spools, pieces)
        self.variables = [JoinedVariable(tiles, self.axes, self.slabs) for tiles in self._distinct_tiles(pieces)]
        for joined in () if allows_gaps else self.axes.values():
            joined.refuse_gaps()
        self._check_groups()
        self._name_coordinates()

    def groups(self, left_out: Sequence[JoinedVariable]) -> dict[str, xr.Dataset]:
        """By path, and in memory: the coordinates of the dimensions, the attributes and all other variables."""
        coordinates = {
            name: (name, np.asarray(self.axes[name].labels), attrs) for name, attrs in self._axis_attrs.items()
        }
        variables = {variable.name: variable.whole() for variable in self.variables if variable not in left_out}
        dataset = xr.Dataset(variables, coordinates, self.attrs)
        times.share_units(dataset)
        return groups.separated(dataset, (group_of(variable.name) for variable in left_out))

    def _rank(self, piece: Piece) -> tuple[bool, list[tuple[str, int]], list[str]]:
        corner = sorted((it.name, int(self.axes[it.name].positions[it].min())) for it in piece.axes if it.length)
        return piece in self._emptied, corner, [tile.name for tile in piece.tiles]

    def _first_axis_attrs(self, spools: Sequence[Contents], pieces: list[Piece]) -> dict[str, dict[str, Any]]:
        known = {axis: attrs for spool in spools for axis, attrs in spool.axis_attrs.items()}
        by_name = defaultdict(list)
        for axis in (axis for piece in pieces for axis in piece.axes if axis.labels is not None):
            by_name[axis.name].append(known[axis])
        for name, attrs in by_name.items():
            _check_meaning(name, attrs)
        return {name: next(filter(None, attrs), {}) for name, attrs in by_name.items()}

    def _distinct_tiles(self, pieces: list[Piece]) -> Iterator[list[Tile]]:
        """Each variable's tiles. What many pieces carry along unchanged, such as a land mask, counts once."""
        found: dict[str, dict[Any, Tile]] = defaultdict(dict)
        place_of = functools.cache(lambda axis: (axis.name, self.axes[axis.name].positions[axis].tobytes()))
        same = functools.cache(lambda one, other: are_equal(*map(self.slabs.read_whole, (one, other))))
        for piece in pieces:
            repeats = []
            for tile in piece.tiles:
                place = frozenset(map(place_of, tile.axes))
                if (earlier := found[tile.name].get(place)) is None:
                    found[tile.name][place] = tile
                elif earlier is tile or same(earlier, tile):
                    repeats.append(tile)
                else:
                    raise self._overlap(tile)
            if repeats and len(repeats) == len(piece.tiles) and piece not in self._emptied:
                raise self._overlap(max(repeats, key=lambda tile: (all(tile.shape), len(tile.axes))))
        return (list(tiles.values()) for tiles in found.values())

    def _overlap(self, tile: Tile) -> Unfit:
        joined = [(self.axes[axis.name], axis) for axis in tile.axes]
        corner = ", ".join(whole.describe(whole.positions[axis][0]) for whole, axis in joined if axis.length)
        bare = [axis.name for axis in tile.axes if axis.labels is None]
        remedy = "add a dimension with `expand_dims`"
        if bare:
            remedy = f'give "{bare[0]}" a coordinate (with `assign_coords`, or by reading with numbered = true)'
        return Unfit(
            f'there is an overlap: several pieces have "{tile.name}"{corner and " at "}{corner}; '
            f"send each place once, or {remedy} to tell them apart"
        )

    def _check_groups(self) -> None:
        """In a file, a variable finds a dimension by its last name, in its own group or in the nearest above."""
        for variable in self.variables:
            for dim in variable.dims:
                if (
                    next((it for it in groups.seen_from(group_of(variable.name), leaf(dim)) if it in self.axes), None)
                    != dim
                ):
                    raise Unfit(
                        f'the group of "{variable.name}" cannot refer to the dimension "{dim}"; `rename` one of them'
                    )

    def _name_coordinates(self) -> None:
        """A file marks a coordinate that is no dimension's by an attribute of the variables that it describes."""
        for group in {group_of(variable.name) for variable in self.variables}:
            variables = [variable for variable in self.variables if group_of(variable.name) == group]
            coordinates = [variable for variable in variables if variable.is_coordinate]
            unused = {leaf(coordinate.name) for coordinate in coordinates}
            for variable in variables:
                names = [leaf(it.name) for it in coordinates if set(it.dims) <= set(variable.dims)]
                if names and not variable.is_coordinate:
                    variable.attrs["coordinates"] = " ".join(names)
                    unused -= set(names)
            if unused:
                named = {"coordinates": " ".join(sorted(unused))}
                self.attrs |= {f"{group}/": self.attrs.get(f"{group}/", {}) | named} if group else named


def _without_empty_axes(piece: Piece, filled: set[str]) -> Piece:
    """A piece that is empty along a dimension that others fill keeps only the variables that lack that dimension."""
    empty = {axis for axis in piece.axes if not axis.length and axis.name in filled}
    if not empty:
        return piece
    tiles = [tile for tile in piece.tiles if empty.isdisjoint(tile.axes)]
    return Piece(piece.attrs, tuple(axis for axis in piece.axes if any(axis in tile.axes for tile in tiles)), tiles)


def _has_empty_coordinate(piece: Piece) -> bool:
    return any(not axis.length and axis.labels is not None for axis in piece.axes)


def _check_meaning(name: str, attrs: list[dict[str, Any]]) -> None:
    """Pieces agree on what their numbers mean. A piece may have lost its units, but not its scale."""
    distinct = {id(each): each for each in attrs}.values()
    for key in ("units", "calendar", "flag_values", "flag_masks", "flag_meanings", *ENCODING):
        given = [each.get(key) for each in distinct if key in each or key in ("scale_factor", "add_offset")]
        if len(values := {str(np.asarray(value).tolist()) for value in given}) > 1:
            one, other, *_ = sorted(values)
            raise Unfit(f'"{name}" has the {key} "{one}" in one piece, and "{other}" in another; convert them to one')


def _step_classes(joined: JoinedAxis, axes: Sequence[Axis]) -> np.ndarray:
    """A number for each step, which is equal for those that lie in the same ones of `axes`."""
    classes, count = np.zeros(joined.length, np.int64), 1
    for axis in dict.fromkeys(axes):
        positions = joined.positions[axis]
        before, renumbered = np.unique(classes[positions], return_inverse=True)
        classes[positions], count = count + renumbered, count + len(before)
    return np.unique(classes, return_inverse=True)[1]


def _indexer(steps: list[np.ndarray]) -> tuple[Any, ...]:
    """Slices if they will do, since they are much the faster."""
    if all((np.diff(at) == 1).all() for at in steps):
        return tuple(slice(at[0], at[-1] + 1) for at in steps)
    return np.ix_(*steps)
