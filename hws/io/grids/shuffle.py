"""Brings each fragment to the instance that makes its piece, where it waits until the piece's turn.

    a reader -----------------------> Assemble       where the wanted cut runs across the stored chunks
    pieces --> Describe --> Split --> Assemble       in the middle of a flow

A portion makes one message for each instance, however many pieces it touches. In the middle of a flow, no step's place
is known before the last piece has come, so `Split` holds the pieces until it has every instance's outline of them.
Both send from `generate`, so that a checkpoint can be taken between any two portions or pieces.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hws.batch_store import BatchStore
from hws.batches import Records, Wait
from hws.errors import InputError
from hws.filter import Filter
from hws.io.columns.records import unfit_in
from hws.io.grids import cutting, pieces
from hws.io.grids.cutting import Cell, Grid, Options, Outline
from hws.io.grids.mosaic import Fragment, Portion, indexer
from hws.io.grids.spool import Tile, as_dataset, warn_of_unknown
from hws.parts import Route

#: What an instance holds beyond this goes to disk, whatever the budget. The system's cache of files makes that cheap.
HELD_BYTES = 64 << 20
#: A variable of this size may be one that several pieces carry along, even if it has all of the dimensions of the cut.
_SMALL_BYTES = 1 << 16
_POLL_SECONDS = 0.01


def _new_store(memory: int | None = None) -> BatchStore:
    return BatchStore(min(HELD_BYTES, memory // 2 if memory else HELD_BYTES))


def _in_turn(grid: Grid, numbers: range, held: BatchStore) -> Iterator[int]:
    """The numbers of some pieces. After each, it drops the cells that no later one has."""
    last_uses = {cell: number for number in numbers for cell in grid.cells(number)}
    for number in numbers:
        yield number
        for cell in grid.cells(number):
            if last_uses[cell] == number:
                held.drop(cell)


def messages(grid: Grid, portion: Portion, values: np.ndarray, instances: int) -> Records:
    """For each instance that needs some of the portion: its number, and the fragments with their cells."""
    bundles = defaultdict(list)
    for cell, inside, places in grid.fragments(portion):
        fragment = places, np.require(values[indexer(inside)], requirements="C")
        for owner in {number * instances // grid.count for number in grid.numbers_with(cell)}:
            bundles[owner].append((cell, fragment))
    return Records(list(bundles.items()))


def without_exchange(
    grid: Grid, portions: Sequence[Portion], own: range, read: Callable[[Portion], np.ndarray]
) -> Iterator[Any]:
    """The pieces of these numbers. Each portion is `read` when the first of them needs it, and only then."""

    def needed(portion: Portion) -> Iterator[tuple[list[int], Cell, Any, Any]]:
        for cell, inside, places in grid.fragments(portion):
            if numbers := [it for it in grid.numbers_with(cell) if it in own]:
                yield numbers, cell, inside, places

    first_needed_by = defaultdict(list)
    for portion in portions:
        if found := list(needed(portion)):
            first = min(numbers[0] for numbers, *_ in found)
            first_needed_by[first].append(_narrowed(portion, [inside for _, _, inside, _ in found]))
    held = _new_store()
    at_hand: dict[Cell, list[Fragment]] = defaultdict(list)

    def take_apart(portion: Portion, number: int) -> None:
        values = read(portion)
        for numbers, cell, inside, places in needed(portion):
            part = values[indexer(inside)]
            # A view keeps all of the portion in memory, so a small one is copied.
            if numbers == [number] and values.nbytes <= 4 * part.nbytes:
                at_hand[cell].append((places, part))
            else:
                held.add_value((places, part), cell)

    for number in _in_turn(grid, own, held):
        for portion in first_needed_by.pop(number, ()):
            take_apart(portion, number)
        yield grid.piece(number, lambda cell: itertools.chain(at_hand.pop(cell, ()), held.read(cell)))


def _narrowed(portion: Portion, selections: list[Any]) -> Portion:
    """The least box around the selections."""
    region = []
    for whole, chosen in zip(portion.region, zip(*selections, strict=True), strict=True):
        ends = [(it.start, it.stop) if isinstance(it, slice) else (it.min(), it.max() + 1) for it in chosen]
        region.append(slice(whole.start + min(it[0] for it in ends), whole.start + max(it[1] for it in ends)))
    return portion._replace(region=tuple(region))


class ToOwner(Route):
    def pick(self, record: Any) -> int:
        return int(record[0])


class _Holding(Filter):
    """Holds what comes, and sends when its input has ended."""

    spills = True
    endless = False
    resume = "attributes"

    def start(self) -> None:
        self.held = _new_store(self.memory)
        self.has_all = False
        #: How many of its portions or pieces it has sent.
        self.sent = 0

    def on_inputs_halt(self) -> None:
        self.has_all = True

    def generate(self) -> Iterator[Any]:
        while not self.has_all:
            yield Wait(_POLL_SECONDS)
        with unfit_in("rechunk"):
            yield from self.results()

    def results(self) -> Iterator[Any]:
        raise NotImplementedError


class Assemble(_Holding):
    """Gets the grid and the fragments of its pieces, and sends those in order."""

    inputs = ("in",)
    outputs = ("out",)
    ordered = True
    grid: Grid | None = None

    def process(self, port: str, record: tuple[int, Any]) -> None:
        if isinstance(record[1], Grid):
            self.grid = record[1]
        else:
            for cell, fragment in record[1]:
                self.held.add_value(fragment, cell)

    def results(self) -> Iterator[Any]:
        if grid := self.grid:
            if self.held.spilled_bytes:  # The pieces need the room.
                self.held.spill()
            own = grid.numbers_of(self.instance, self.instances)
            for number in _in_turn(grid, own[self.sent :], self.held):
                self.sent += 1
                yield grid.piece(number, self.held.read)


class Describe(Filter):
    """Passes on the values of each piece, and at the end sends an outline of all to every instance."""

    outputs = ("out", "outline")
    any_instance = True

    def __init__(self, dims: Sequence[str]) -> None:
        self.dims = dims
        self.outline = Outline(self.instance)

    def process(self, port: str, record: Any) -> None:
        if not pieces.is_piece(record):
            raise InputError(f"rechunk takes xarray Datasets and DataArrays, not {record!r:.80}")
        outline = self.outline
        with unfit_in("rechunk"):
            dataset, place = as_dataset(record, "values")
            outline.add(dataset, place)
        if len(outline.contents.pieces) == 1 and not self.instance:
            warn_of_unknown("rechunk", self.dims, dataset)
        outline.array_name = [record.name] if isinstance(record, xr.DataArray) else []
        outline.is_plain = bool(place and place.is_plain)
        for tile in outline.contents.pieces[-1].tiles:
            values, tile.chunks = dataset.variables[tile.name].values, {}
            is_unique = place and place.spans and not place.dropped and place.spans.keys() <= set(tile.dims)
            if values.nbytes <= _SMALL_BYTES or not is_unique:
                tile.digest = cutting.digest_of(values)
            self.send((values, (tile.origin, tile.name)))

    def finish(self) -> None:
        self.send(self.outline, "outline")


class Split(_Holding):
    """Holds the values, and when it knows the whole array, sends their fragments."""

    inputs = ("in", "outline")
    transient = ("options",)

    def __init__(self, options: Sequence[Any]) -> None:
        self.options = Options(*options)
        self.outlines: list[Outline] = []

    def process(self, port: str, record: Any) -> None:
        if port == "in":
            self.held.add_value(*record)
        else:
            self.outlines.append(record)

    def results(self) -> Iterator[Any]:
        outlines = sorted((it for it in self.outlines if it.contents.pieces), key=lambda it: it.contents.instance)
        if not outlines:
            return
        mosaic = cutting.joined(outlines, lambda tile: tile.digest or tile)
        if sum(not it.is_coordinate for it in mosaic.variables) != 1:
            outlines[0].array_name = []
        for other in outlines:
            outlines[0].encodings = other.encodings | outlines[0].encodings
        grid = Grid(mosaic, outlines[0], self.options)
        grid.cut.check_fits(self._hws_task.context.plan.limits.memory_bytes)
        if not self.instance:
            self.log.info("%s", grid.cut.text)
        yield self.instance, grid
        tile: Tile | None = None
        for portion in [it for it in cutting.portions(mosaic, True) if it.tile.instance == self.instance][self.sent :]:
            if portion.tile is not tile:
                tile = portion.tile
                (whole,) = self.held.read((tile.origin, tile.name))
            self.sent += 1
            yield messages(grid, portion, portion.in_order(whole)[indexer(portion.region)], self.instances)
        self.held = _new_store()


def stages(whole: Any, tiles: Any, overlap: Any) -> dict[str, Any]:
    """Those of `hws.filters.Rechunk`."""
    options = Options.checked(whole, tiles, overlap)
    describe = {"use": Describe, "params": {"dims": options.dims()}}
    split = {"use": Split, "params": {"options": list(options)}}
    return {
        "filters": {"describe": describe, "split": split, "assemble": {"use": Assemble}},
        "streams": [
            {"from": "describe", "to": "split", "route": "paired"},
            {"from": "describe.outline", "to": "split.outline", "route": "broadcast"},
            {"from": "split", "to": "assemble", "route": {"use": ToOwner}},
            {"from": "assemble", "route": "paired"},
        ],
    }
