"""Puts the pieces of all instances together: it checks that they cover each variable once, and gives its chunks.

Every instance builds the same mosaic from the same spools, so they can share the chunks out without a word. The files
of a reader are joined in the same way, each as a piece.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.grids import groups
from hws.io.grids.axes import JoinedAxis, in_one_type
from hws.io.grids.groups import group_of, leaf
from hws.io.grids.spool import LEAST_CHUNK_BYTES, Axis, Contents, Piece, Slabs, Tile
from hws.io.packing import ENCODING

_CHUNK_BYTES = 1 << 20

#: For each dimension, a slice or an array of steps.
Steps = tuple[Any, ...]
#: Some values of a box, after where they go in it.
Fragment = tuple[Steps, np.ndarray]


class Portion(NamedTuple):
    """A box of a tile."""

    tile: Tile
    #: The variable's dimensions, which the tile may have in another order. The rest is by these.
    dims: tuple[str, ...]
    region: tuple[slice, ...]
    #: Where all steps of the tile go in the array.
    positions: tuple[np.ndarray, ...]

    def steps(self) -> list[np.ndarray]:
        """Where its own steps go."""
        return [at[part] for at, part in zip(self.positions, self.region, strict=True)]

    def in_order(self, values: np.ndarray) -> np.ndarray:
        """Values of the tile, with their dimensions in the variable's order."""
        return values if self.tile.dims == self.dims else values.transpose(list(map(self.tile.dims.index, self.dims)))


class Block(NamedTuple):
    region: tuple[slice, ...]
    #: The slabs that have a part of it, each with its number in its tile.
    slabs: list[tuple[Portion, int]]


class JoinedVariable:
    """One variable of the whole, without its values."""

    def __init__(self, tiles: list[Tile], axes: dict[str, JoinedAxis]) -> None:
        first = tiles[0]
        self.name, self.attrs, self.is_coordinate = first.name, dict(first.attrs), first.is_coordinate
        self.dims = first.dims
        self.shape = tuple(axes[dim].length for dim in self.dims)
        self.tiles, self._axes = tiles, [axes[dim] for dim in self.dims]
        self._check_tiles_agree()
        self.dtype = np.result_type(*{tile.dtype for tile in tiles})
        self._check_coverage()

    def portions(self, tile: Tile, lengths: Sequence[int]) -> Iterator[Portion]:
        """The tile in boxes of these lengths, by its own dimensions."""
        order = self._order(tile)
        positions = tuple(joined.positions[tile.axes[dim]] for joined, dim in zip(self._axes, order, strict=True))
        for box in arrays.boxes(tile.shape, lengths) if all(tile.shape) else ():
            yield Portion(tile, self.dims, tuple(box[dim] for dim in order), positions)

    def chunk_shape(self) -> tuple[int, ...]:
        """That of the slabs which have the most values between them, grown if that is small."""
        counts = Counter(tuple(map(len, slab.steps())) for slab, _ in self._slabs)
        shape = max(counts, key=lambda shape: (math.prod(shape) * counts[shape], shape))
        is_small = math.prod(shape) * self.dtype.itemsize < LEAST_CHUNK_BYTES
        return arrays.grown(shape, self.shape, _CHUNK_BYTES // self.dtype.itemsize) if is_small else shape

    def blocks(self, shape: Sequence[int]) -> list[Block]:
        """The variable cut into blocks of this shape, in order."""
        found = defaultdict(list)
        for slab, number in self._slabs:
            starts = (np.unique(at - at % size).tolist() for at, size in zip(slab.steps(), shape, strict=True))
            for corner in itertools.product(*starts):
                found[corner].append((slab, number))
        return [Block(box, found[tuple(it.start for it in box)]) for box in arrays.boxes(self.shape, shape)]

    def ready_file(self, block: Block, chunk_shape: Sequence[int], slabs: Slabs) -> str | None:
        """The slab's file, if one slab is just the chunk that the block is."""
        slab, number = block.slabs[0]
        if (tile := slab.tile).values is not None or tile.is_raw or (tile.dtype, tile.dims) != (self.dtype, self.dims):
            return None
        for at, steps, size in zip(slab.steps(), block.region, chunk_shape, strict=True):
            if not np.array_equal(at, np.arange(steps.start, steps.start + size)):
                return None
        return slabs.path(tile.instance, tile.slabs[number])

    def values(self, block: Block, slabs: Slabs) -> np.ndarray:
        def fragment(slab: Portion, number: int) -> Fragment:
            crossed = list(map(crossing, slab.steps(), block.region))
            values = slab.in_order(slabs.read_again(slab.tile, number))
            return tuple(places for _, places in crossed), values[indexer([inside for inside, _ in crossed])]

        shape = [steps.stop - steps.start for steps in block.region]
        return pasted(self.name, shape, self.dtype, itertools.starmap(fragment, block.slabs))

    def whole(self, slabs: Slabs) -> xr.Variable:
        block = Block(tuple(slice(0, length) for length in self.shape), self._slabs)
        return xr.Variable(self.dims, self.values(block, slabs), self.attrs)

    @functools.cached_property
    def _slabs(self) -> list[tuple[Portion, int]]:
        """Values in memory are one slab."""
        found = []
        for tile in self.tiles:
            lengths = (tile.slab_steps, *tile.shape[1:]) if tile.slabs else tile.shape
            found += [(slab, number) for number, slab in enumerate(self.portions(tile, lengths))]
        return found

    def _order(self, tile: Tile) -> list[int]:
        """For each of the variable's dimensions, its number in the tile."""
        return list(range(len(self.dims)) if tile.dims == self.dims else map(tile.dims.index, self.dims))

    def _check_tiles_agree(self) -> None:
        for tile in self.tiles:
            if sorted(tile.dims) != sorted(self.dims) or len(set(self._order(tile))) < len(self.dims):
                raise Unfit(f'"{self.name}" has the dimensions {self.dims} in one piece, and {tile.dims} in another')
            both = {it.dtype.kind for it in (tile, self.tiles[0])}
            # Objects may be cftime's dates, which `pasted` can tell.
            if len(both) > 1 and not (both <= set("biufc") or both == set("MO")):
                kinds = f"{self.tiles[0].dtype} in one piece, and {tile.dtype} in another"
                raise Unfit(f'"{self.name}" is {kinds}; give them one type with `astype`')
        _check_meaning(self.name, [tile.attrs for tile in self.tiles])

    def _check_coverage(self) -> None:
        """Steps that the same tiles have are counted as one, so the count is as small as the tiles are few."""
        if not (self.dims and all(self.shape)):
            return
        by_tile = [[tile.axes[dim] for dim in self._order(tile)] for tile in self.tiles]
        classes = list(map(_step_classes, self._axes, zip(*by_tile, strict=True)))
        counts = np.zeros([each.max() + 1 for each in classes], np.int32)
        for axes in by_tile:
            own = zip(classes, self._axes, axes, strict=True)
            counts[np.ix_(*(np.unique(each[joined.positions[axis]]) for each, joined, axis in own))] += 1
        for is_wrong, problem in (counts > 1, "an overlap: several pieces have"), (counts == 0, "a gap: no piece has"):
            if is_wrong.any():
                cell = zip(self._axes, classes, np.argwhere(is_wrong)[0], strict=True)
                place = ", ".join(joined.describe(int((each == at).argmax())) for joined, each, at in cell)
                raise Unfit(f'there is {problem} "{self.name}" at {place}; send each place once')


class Mosaic:
    def __init__(self, spools: Sequence[Contents], are_equal: Callable[[Any, Any], bool]) -> None:
        """`are_equal` compares the values of two tiles."""
        self._given = given = [piece for spool in spools for piece in spool.pieces]
        filled = {axis.name for piece in given for axis in piece.axes if axis.length}
        pieces = [_without_empty_axes(piece, filled) for piece in given]
        #: What a selection has left empty. These may bring nothing new, and give attributes only if no other does.
        self._emptied = {
            new for new, old in zip(pieces, given, strict=True) if new is not old or _has_empty_coordinate(new)
        }
        self.axes = self._joined_axes(pieces)
        self.unlimited = frozenset(dim for piece in pieces for dim in piece.unlimited if dim in self.axes)
        # The first piece gives the attributes, so which that is must not depend on the order of arrival.
        pieces.sort(key=self._rank)
        self.attrs = {name: value for piece in reversed(pieces) for name, value in piece.attrs.items()}
        self.axis_attrs = self._first_axis_attrs(spools, pieces)
        self.variables = [JoinedVariable(tiles, self.axes) for tiles in self._distinct_tiles(pieces, are_equal)]

    def prepare_for_writing(self, allows_gaps: bool) -> None:
        for name, joined in () if allows_gaps else self.axes.items():
            joined.refuse_gaps([axis.span for piece in self._given for axis in piece.axes if axis.name == name])
        self._check_groups()
        self._name_coordinates()

    def groups(self, left_out: Collection[JoinedVariable], slabs: Slabs) -> dict[str, xr.Dataset]:
        """By path, and in memory: the coordinates of the dimensions, the attributes and all other variables."""
        coordinates = {dim: (dim, np.asarray(self.axes[dim].labels), attrs) for dim, attrs in self.axis_attrs.items()}
        variables = {variable.name: variable.whole(slabs) for variable in self.variables if variable not in left_out}
        dataset = xr.Dataset(variables, coordinates, self.attrs)
        _share_units(dataset)
        return groups.separated(dataset, (group_of(variable.name) for variable in left_out))

    def _joined_axes(self, pieces: list[Piece]) -> dict[str, JoinedAxis]:
        """Those with coordinates come first, since they tell whether two files have the same variables and places."""
        tiles_with: dict[str, dict[Axis, list[Tile]]] = defaultdict(dict)
        for piece in pieces:
            for axis in piece.axes:
                tiles_with[axis.name].setdefault(axis, []).extend(it for it in piece.tiles if axis in it.axes)
        joined: dict[str, JoinedAxis] = {}

        def contents_of(axis: Axis) -> Hashable:
            return frozenset(
                (tile.name, *(joined[it.name].positions[it].tobytes() for it in tile.axes if it.labels is not None))
                for tile in tiles_with[axis.name][axis]
            )

        for name in sorted(tiles_with, key=lambda name: all(axis.labels is None for axis in tiles_with[name])):
            joined[name] = JoinedAxis(list(tiles_with[name]), contents_of)
        return {name: joined[name] for name in tiles_with}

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

    def _distinct_tiles(self, pieces: list[Piece], are_equal: Callable[[Any, Any], bool]) -> Iterator[list[Tile]]:
        """Each variable's tiles. What many pieces carry along unchanged, such as a land mask, counts once."""
        found: dict[str, dict[Any, Tile]] = defaultdict(dict)
        place_of = functools.cache(lambda axis: (axis.name, self.axes[axis.name].positions[axis].tobytes()))
        same = functools.cache(are_equal)
        for piece in pieces:
            repeats = []
            for tile in piece.tiles:
                place = frozenset(map(place_of, tile.axes))
                if (earlier := found[tile.name].get(place)) is None:
                    found[tile.name][place] = tile
                elif earlier is tile or same(earlier, tile):
                    repeats.append(tile)
                else:
                    raise self._overlap(tile, piece)
            if repeats and len(repeats) == len(piece.tiles) and piece not in self._emptied:
                raise self._overlap(max(repeats, key=lambda tile: (all(tile.shape), len(tile.axes))), piece)
        return (list(tiles.values()) for tiles in found.values())

    def _overlap(self, tile: Tile, piece: Piece) -> Unfit:
        joined = [(self.axes[axis.name], axis) for axis in tile.axes]
        corner = ", ".join(whole.describe(whole.positions[axis][0]) for whole, axis in joined if axis.length)
        bare = [axis.name for axis in tile.axes if axis.labels is None and not axis.span]
        remedy = "add a dimension with `expand_dims` to tell them apart"
        if piece.dropped:
            dim = min(piece.dropped)
            remedy = f'if the function needs all of "{dim}", of which it has seen only parts, read with whole = "{dim}"'
        elif bare:
            remedy = f'give "{bare[0]}" a coordinate with `assign_coords` to tell them apart'
        return Unfit(
            f'there is an overlap: several pieces have "{tile.name}"{corner and " at "}{corner}; '
            f"send each place once, or {remedy}"
        )

    def _check_groups(self) -> None:
        """In a file, a variable finds a dimension by its last name, in its own group or in the nearest above."""
        for variable in self.variables:
            for dim in variable.dims:
                seen = groups.seen_from(group_of(variable.name), leaf(dim))
                if next((it for it in seen if it in self.axes), None) != dim:
                    problem = f'the group of "{variable.name}" cannot refer to the dimension "{dim}"'
                    raise Unfit(f"{problem}; `rename` one of them")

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
    axes = tuple(axis for axis in piece.axes if any(axis in tile.axes for tile in tiles))
    return dataclasses.replace(piece, axes=axes, tiles=tiles)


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


def _share_units(dataset: xr.Dataset) -> None:
    """The CF conventions want times and their bounds in one unit, which must be fine enough for both."""
    for name, times in dataset.variables.items():
        bounds = dataset.variables.get(groups.bounds_of(dataset, str(name)))
        if bounds is not None and times.dtype.kind in "MO":
            both = np.concatenate(in_one_type(str(name), [times.values.ravel(), bounds.values.ravel()]))
            if units := xr.coders.CFDatetimeCoder().encode(xr.Variable("time", both)).attrs.get("units"):
                times.encoding["units"] = bounds.encoding["units"] = units


def pasted(name: str, shape: list[int], dtype: np.dtype, fragments: Iterable[Fragment]) -> np.ndarray:
    """The type is the array's, unless a fragment needs another, as integers do where one of them is missing."""
    if dtype.kind in "MO" and (fragments := list(fragments)):
        parts = in_one_type(name, [values for _, values in fragments])
        if len({part.dtype.kind for part in parts}) > 1:
            raise Unfit(f'"{name}" has times in one piece, and objects in another; give them one type with `astype`')
        dtype, fragments = parts[0].dtype, zip([places for places, _ in fragments], parts, strict=True)
    result = np.empty(shape, dtype)
    for places, values in fragments:
        result = result.astype(np.result_type(result.dtype, values.dtype), copy=False)
        try:
            result[indexer(places)] = arrays.cast(values, result.dtype)
        except Unfit as error:
            raise Unfit(f'"{name}" has several types: {error}; give the pieces one with `astype`') from None
    return result


def crossing(positions: np.ndarray, steps: range | slice) -> tuple[Any, Any]:
    """Which of the positions lie among the steps, and where. Each is a slice if one will do, which is much faster."""
    inside = np.flatnonzero((positions >= steps.start) & (positions < steps.stop))
    return _as_slice(inside), _as_slice(positions[inside] - steps.start)


def _as_slice(steps: np.ndarray) -> Any:
    return slice(int(steps[0]), int(steps[-1]) + 1) if len(steps) and (np.diff(steps) == 1).all() else steps


def indexer(steps: Sequence[Any]) -> tuple[Any, ...]:
    """From a slice or an array for each dimension. It selects an array even if there is no dimension."""
    if all(type(it) is slice for it in steps):
        return (*steps, ...)
    return np.ix_(*(np.arange(it.start, it.stop) if type(it) is slice else it for it in steps))
