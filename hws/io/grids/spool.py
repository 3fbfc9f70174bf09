"""Keeps the Datasets that one writer gets. Their places in the output are known only when all have come.

Coordinates and attributes stay in memory. Values go to a hidden folder beside the output, as slabs that are already
packed as the output's chunks will be, so that a slab which lands exactly on a chunk is never written again. If the
output is to have chunks of another shape, the values are kept as they are, so that any part of them can be read.
"""

from __future__ import annotations

import hashlib
import math
import os
import pickle
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hws.errors import suggest
from hws.io.columns.records import Unfit
from hws.io.grids import pieces
from hws.io.grids.pieces import Place, Span
from hws.io.packing import LIMITS
from hws.io.writing.output import names_in_folder, notify, start_sync, sync

#: A step along the first dimension that is this large is a slab by itself, and so fits wherever its piece begins.
LEAST_CHUNK_BYTES = 128 << 10
_SLAB_BYTES, _MOST_SLAB_BYTES = 4 << 20, 40 << 20
_RECENT_BYTES = 64 << 20
_IN_MEMORY_BYTES = 1 << 10
#: Attributes that name other variables. With decode_coords = "all", xarray moves them to the encoding.
_REFERENCES = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms", "geometry")


@dataclass(eq=False)
class Axis:
    """A dimension of a piece. Pieces with equal coordinates and places share one object."""

    name: str
    length: int
    #: None if the dimension has no coordinate.
    labels: pd.Index | None
    #: None if the input was not cut along it, or if the piece has lost its place.
    span: Span | None = None
    #: For messages: the first file that had it, if that is known.
    file: str = ""


@dataclass(eq=False)
class Tile:
    """One variable of a piece."""

    name: str
    axes: tuple[Axis, ...]
    dtype: np.dtype
    is_coordinate: bool
    attrs: dict[str, Any]
    #: The instance whose folder has the slabs, and their numbers there. Each has `slab_steps` of the first axis.
    instance: int
    slabs: range = range(0)
    slab_steps: int = 1
    #: In place of slabs, for a few values and for those that are no numbers.
    values: np.ndarray | None = None
    #: Its one slab is not packed.
    is_raw: bool = False
    #: For a tile that is to be cut anew, whose values stay in their file or piece: the number of that among those of
    #: its instance, the length of its stored chunks by dimension, and a digest if it may come again.
    origin: int = 0
    chunks: Any = None
    digest: str | None = None

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)


@dataclass(eq=False)
class Piece:
    attrs: dict[str, Any]
    axes: tuple[Axis, ...]
    #: A variable that came again with the same coordinates and values, as a land mask does, is the same object.
    tiles: list[Tile]
    #: As in its `Place`.
    unlimited: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()


@dataclass
class Contents:
    """What a checkpoint keeps of a spool, and what the other instances learn of it."""

    instance: int
    folder: str
    pieces: list[Piece] = field(default_factory=list)
    slab_count: int = 0
    #: The attributes of each dimension's coordinate.
    axis_attrs: dict[Axis, dict[str, Any]] = field(default_factory=dict)


class Slabs:
    """The files that hold the values of tiles."""

    def __init__(self, folders: dict[int, str], codec: Any) -> None:
        """`folders` are by instance. `codec` is one of numcodecs, or None."""
        self.folders, self.codec = folders, codec
        self._recent: dict[tuple[Tile, int], np.ndarray] = {}

    def path(self, instance: int, number: int) -> str:
        return os.path.join(self.folders[instance], str(number))

    def write(self, path: str, values: np.ndarray, is_raw: bool = False) -> None:
        data, codec = np.ascontiguousarray(values), None if is_raw else self.codec
        if data.nbytes > getattr(codec, "max_buffer_size", math.inf):
            raise Unfit(f"a chunk of the shape {data.shape} is too large to compress; send smaller pieces")
        with open(path, "xb") as file:
            file.write(codec.encode(data) if codec else data.data)
            file.flush()
            if not is_raw:
                start_sync(file)

    def read(self, tile: Tile, part: int) -> np.ndarray:
        if tile.values is not None:
            return tile.values
        if tile.is_raw:
            return np.memmap(self.path(tile.instance, tile.slabs[part]), tile.dtype, "r", shape=tile.shape)
        data = np.fromfile(self.path(tile.instance, tile.slabs[part]), np.uint8)
        return np.frombuffer(self.codec.decode(data) if self.codec else data, tile.dtype).reshape(-1, *tile.shape[1:])

    def read_again(self, tile: Tile, part: int) -> np.ndarray:
        """Neighbouring chunks often draw on the same slabs. No map is kept, as its pages would count as memory."""
        if tile.is_raw or tile.values is not None:
            return self.read(tile, part)
        recent, key = self._recent, (tile, part)
        recent[key] = recent.pop(key) if key in recent else self.read(tile, part)
        while len(recent) > 2 and (len(recent) > 16 or sum(it.nbytes for it in recent.values()) > _RECENT_BYTES):
            del recent[next(iter(recent))]
        return recent[key]

    def read_whole(self, tile: Tile) -> xr.Variable:
        parts = [self.read(tile, part) for part in range(len(tile.slabs))]
        return xr.Variable(tile.dims, np.concatenate(parts) if parts else tile.values)

    def has_values(self, tile: Tile, values: xr.Variable) -> bool:
        own = self.read_whole(tile)
        return own.equals(values) if own.dims == values.dims else own.broadcast_equals(values)


def as_dataset(record: Any, name: str | None = None) -> tuple[xr.Dataset, Place | None]:
    """A piece's own part, and the place of that. `name` is for a DataArray that has none."""
    record = pieces.without_overlap(record, pieces.place_of(record))
    place = pieces.place_of(record)
    if isinstance(record, xr.Dataset):
        return record, place
    if record.name is None and not (name := name or ("data" if place and place.is_plain else None)):
        raise Unfit("a DataArray needs a name to be written; give it one with `rename`")
    return record.to_dataset(name=name if record.name is None else record.name), place


def warn_of_unknown(place: str, dims: Iterable[str], piece: xr.Dataset) -> None:
    """For the dimensions that an option names. A later piece may bring one, so only at the end is it an error."""
    for dim in sorted(set(dims).difference(piece.dims)):
        hint = suggest(dim, list(map(str, piece.dims)))
        notify(f'{place}: the first piece has no dimension "{dim}", and the job fails at its end if none has; {hint}')


class Catalogue:
    """Notes what files or pieces have, so that they can be joined before any value is moved."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._axes = {_identity(axis): axis for piece in contents.pieces for axis in piece.axes}
        self._attrs: dict[bytes, dict[str, Any]] = {}

    def add(self, dataset: xr.Dataset, place: Place | None) -> None:
        place = place or Place(unlimited=frozenset(dataset.encoding.get("unlimited_dims", ())))
        axes = {name: self._axis(dataset, name, place) for name in dataset.dims}
        tiles = [
            self._tile(str(name), tuple(axes[dim] for dim in variable.dims), variable, name in dataset.coords)
            for name, variable in dataset.variables.items()
            if variable.dims != (name,)
        ]
        piece = Piece(self._shared(dataset.attrs), tuple(axes.values()), tiles, place.unlimited, place.dropped)
        self.contents.pieces.append(piece)

    def _axis(self, dataset: xr.Dataset, name: Any, place: Place) -> Axis:
        coordinate = dataset.variables.get(name)
        labels = coordinate.to_index() if coordinate is not None and coordinate.dims == (name,) else None
        if isinstance(labels, pd.MultiIndex):
            raise Unfit(f'the dimension "{name}" is stacked, which no file can hold; unstack it first')
        file = next((span.file[1] for span in place.spans.values()), "")
        axis = Axis(str(name), dataset.sizes[name], labels, place.spans.get(name), file)
        axis = self._axes.setdefault(_identity(axis), axis)
        if coordinate is not None:
            self.contents.axis_attrs.setdefault(axis, self._shared(_attributes(coordinate)))
        return axis

    def _tile(self, name: str, axes: tuple[Axis, ...], variable: xr.Variable, is_coordinate: bool) -> Tile:
        tile = Tile(name, axes, variable.dtype, is_coordinate, self._shared(variable.attrs), self.contents.instance)
        tile.origin, tile.chunks = len(self.contents.pieces), variable.encoding.get("preferred_chunks") or {}
        return tile

    def _shared(self, attrs: dict[Any, Any]) -> dict[str, Any]:
        """Most pieces have the same attributes, which are kept once."""
        return self._attrs.setdefault(pickle.dumps(attrs), dict(attrs))


class Spool(Catalogue):
    """A catalogue that keeps the values too."""

    def __init__(self, contents: Contents, codec: Any, is_raw: bool) -> None:
        """If `contents` are a checkpoint's, what was written after that is removed."""
        super().__init__(contents)
        self._slabs, self._is_raw = Slabs({contents.instance: contents.folder}, codec), is_raw
        self._synced = contents.slab_count
        self._tiles = {(tile.name, tile.axes): tile for piece in contents.pieces for tile in piece.tiles}
        found, kept = set(names_in_folder(contents.folder, None)), set(map(str, range(contents.slab_count)))
        if not kept <= found:
            raise Unfit(f"its pieces so far are gone from {contents.folder}; remove the checkpoint to start again")
        os.makedirs(contents.folder, exist_ok=True)
        for path in (os.path.join(contents.folder, name) for name in found - kept):
            (shutil.rmtree if os.path.isdir(path) else os.remove)(path)

    def move_to(self, folder: str) -> None:
        os.rename(self.contents.folder, folder)
        self.contents.folder = self._slabs.folders[self.contents.instance] = folder

    def sync(self) -> None:
        numbers = range(self._synced, self.contents.slab_count)
        for path in [*(self._slabs.path(self.contents.instance, number) for number in numbers), self.contents.folder]:
            sync(path)
        self._synced = self.contents.slab_count

    def _tile(self, name: str, axes: tuple[Axis, ...], variable: xr.Variable, is_coordinate: bool) -> Tile:
        variable = _with_blanks(variable)
        earlier = self._tiles.get((name, axes))
        if earlier and self._slabs.has_values(earlier, variable):
            return earlier
        values = variable.values
        # Zarr 3 has no standard for text of a fixed width.
        values = values.astype(object if values.dtype.kind in "UT" else values.dtype.newbyteorder("<"), copy=False)
        attrs = self._shared(_attributes(variable))
        tile = self._tiles[name, axes] = Tile(name, axes, values.dtype, is_coordinate, attrs, self.contents.instance)
        if values.nbytes <= _IN_MEMORY_BYTES or values.dtype.kind not in "biufc":
            tile.values = values.copy()
        else:
            self._write(tile, values)
        return tile

    def _write(self, tile: Tile, values: np.ndarray) -> None:
        step_bytes, first = values.nbytes // len(values), self.contents.slab_count
        steps = 1 if step_bytes >= LEAST_CHUNK_BYTES else min(len(values), _SLAB_BYTES // step_bytes)
        # Series and tiles have one size, so each can be a chunk. Not so the parts of files that differ in length.
        is_regular = any(axis.span for axis in tile.axes[1:]) and not (tile.axes[0].span and steps == 1)
        is_one_slab = self._is_raw or (is_regular and values.nbytes <= _MOST_SLAB_BYTES)
        tile.is_raw, tile.slab_steps = self._is_raw, len(values) if is_one_slab else steps
        tile.slabs = range(first, first + math.ceil(len(values) / tile.slab_steps))
        for number, start in zip(tile.slabs, range(0, len(values), tile.slab_steps), strict=True):
            path = self._slabs.path(tile.instance, number)
            self._slabs.write(path, values[start : start + tile.slab_steps], tile.is_raw)
        self.contents.slab_count = tile.slabs.stop


def _attributes(variable: xr.Variable) -> dict[str, Any]:
    """Those that hold for the values in memory, whoever has decoded them."""
    attrs = {key: variable.encoding[key] for key in _REFERENCES if key in variable.encoding} | variable.attrs
    if variable.encoding.keys() & {"scale_factor", "add_offset", "_Unsigned"} or variable.dtype.kind in "mMO":
        # A range of the stored numbers would hide these values from every reader that heeds it.
        return {key: value for key, value in attrs.items() if key not in LIMITS}
    return attrs


def _with_blanks(variable: xr.Variable) -> xr.Variable:
    """No file holds a NaN among text, so missing text gets its fill value again."""
    fill = variable.encoding.get("_FillValue")
    if variable.dtype != object or not isinstance(fill, bytes | str):
        return variable
    texts = np.where(pd.isnull(variable.values), fill, variable.values)
    texts = texts.astype(bytes if isinstance(fill, bytes) else object)
    return xr.Variable(variable.dims, texts, variable.attrs | {"_FillValue": fill})


def _identity(axis: Axis) -> tuple[str, int, bytes]:
    labels = None if axis.labels is None else np.asarray(axis.labels)
    content = labels if labels is None else (labels.dtype.str, labels.tolist() if labels.dtype == object else labels)
    span = axis.span
    place = span and (span.file, span.own, None if span.steps is None else span.steps.tobytes())
    return axis.name, axis.length, hashlib.sha256(pickle.dumps((content, place))).digest()
