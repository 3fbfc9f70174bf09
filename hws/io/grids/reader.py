"""Cuts files into xarray Datasets. Where the cuts lie depends on the files and the options, and not on the ranks.

By default each file is cut by itself, along one dimension. Files are then shared out by their sizes, so that no rank
has to open them all before the work: an instance that has a part of a file's bytes reads the same part of its records.

With `whole`, `tiles` or `overlap`, the plan joins the files into one array, and cutting.py cuts that.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from hws.errors import InputError, suggest
from hws.io import options
from hws.io.columns import arrays
from hws.io.columns.records import Unfit, unfit_in
from hws.io.files.opening import Source, as_input_error
from hws.io.grids import cutting, groups, pieces, shuffle
from hws.io.grids.cutting import Grid, Options, Outline
from hws.io.grids.decoding import Decoder
from hws.io.grids.mosaic import Portion
from hws.io.grids.pieces import Cut, Place, Span
from hws.io.grids.spool import Tile
from hws.io.reading.format import Piece
from hws.io.reading.reader import FileReader
from hws.support import staging

#: The options of xarray that turn numbers into values. They are applied to each record.
_DECODING = ("mask_and_scale", "decode_times", "decode_timedelta", "use_cftime")


@dataclass(kw_only=True)
class _FilesApart(Cut):
    #: By path: each file's number and, if `numbered`, that of its first step.
    files: dict[str, tuple[int, int]]


@dataclass(kw_only=True)
class _FilesJoined(Cut):
    files: list[Source]
    grid: Grid
    portions: list[Portion]


@dataclass(eq=False, kw_only=True)
class GridReader(FileReader):
    """A format says how to `open` a file."""

    whole: str | Sequence[str] | None = None
    tiles: Mapping[str, int] | None = None
    overlap: Mapping[str, int] | None = None
    #: The dimension to cut each file along, or to join files along. By default, the first of the largest variable.
    split: str | None = None
    variables: str | Sequence[str] | None = None
    #: The only group to read. By default, all.
    group: str | None = None
    #: The most steps along `split` that a record has.
    steps: int | None = None
    #: True makes the coordinate of `split` each step's number over all files, for a dimension that has none.
    numbered: bool = False
    # As in `xarray.open_dataset`.
    mask_and_scale: bool | Mapping[str, bool] = True
    decode_times: Any = None
    decode_timedelta: Any = None
    use_cftime: bool | Mapping[str, bool] | None = None
    concat_characters: bool = True
    decode_coords: bool | str = True
    drop_variables: str | Sequence[str] | None = None
    #: Set by hws, when it has put `shuffle.Assemble` after the reader.
    sends_fragments: bool = field(default=False, repr=False)

    item_bytes = 32 << 20
    #: Chunks are cut apart, and so unpacked more than once, only if a record of whole ones would be larger.
    most_item_bytes = 128 << 20
    #: Whether numbers that were never written have netCDF's mark.
    is_netcdf = False
    #: In place of its own cuts, those that a checkpoint names: the steps of the records, by a piece's path and start.
    _stored_cuts: Mapping[tuple[str, int], list[slice]] = field(default_factory=dict, init=False, repr=False)
    #: With joined files: how many of its pieces or portions it has sent, and how many it has.
    _sent = _count = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, str, "a name", "split", "group")
        options.expect(self, bool, "true or false", "numbered", "concat_characters")
        coders = tuple(getattr(xr.coders, name) for name in xr.coders.__all__)
        options.expect(self, (bool, Mapping, *coders), "true or false, or a table of those by variable", *_DECODING)
        if self.decode_coords not in (True, False, "coordinates", "all"):
            raise ValueError(f'`decode_coords` must be true, false or "all", not {self.decode_coords!r}')
        for name in ("variables", "drop_variables"):
            if isinstance(getattr(self, name), str):
                setattr(self, name, [getattr(self, name)])
            options.expect_names(self, name)
        options.expect_count(self, "steps", "steps")
        self.cutting = Options.checked(self.whole, self.tiles, self.overlap)
        if self.cutting.dims() and self.per_node:
            raise ValueError("`whole`, `tiles` and `overlap` join all files, which `per_node` keeps apart")
        if self.cutting.whole and self.steps:
            raise ValueError("with `whole`, say how long the pieces are in `tiles`, and not in `steps`")
        if self.index or self.batches or self.batch_rows:
            raise ValueError(
                "the records are xarray Datasets and not rows, so they take no `index`, `batches` or `batch_rows`; "
                'use = "hdf5" reads a netCDF-4 file as rows'
            )

    def open(self, source: Source, only_top: bool) -> AbstractContextManager[dict[str, xr.Dataset]]:
        """`group` and those below it, by their paths from there, with no values loaded or decoded."""
        raise NotImplementedError

    def is_plain(self, source: Source) -> bool:
        """Whether the file is one array with no coordinates, whose pieces are DataArrays."""
        return False

    @contextmanager
    def local(self, source: Source) -> Iterator[Source]:
        """The file, or a copy of it that a library can open by name."""
        with ExitStack() as stack:
            is_usable = source.local_path and source.seekable
            yield source if is_usable else source.copied_to(stack.enter_context(staging.temporary_folder()))

    def save_state(self) -> Any:
        return super().save_state(), self._sent, self.group, self._stored_cuts

    def restore_state(self, state: Any) -> None:
        place, self._sent, self.group, self._stored_cuts = state
        super().restore_state(place)

    def needs_copy(self, source: Source) -> bool:
        return False

    def describe(self, files: list[Source]) -> Cut:
        """Of files that stay apart, one is tried, so that a wrong name shows at once."""
        if self.cutting.dims() or self.is_plain(files[0]):
            return self._join(files)
        firsts = itertools.accumulate(map(self._length, files), initial=0) if self.numbered else itertools.repeat(0)
        numbers = {source.path: place for source, place in zip(files, enumerate(firsts), strict=False)}
        text = f"{len(files):,} files, each by itself" if len(files) > 1 else "1 file"
        if not (files[0].local_path and files[0].seekable):
            text += f"; a function may see only a part of {self.split or 'one dimension'}"
            return _FilesApart(text, files=numbers)
        with self._opened(files[0]) as whole:
            chosen, split = self._choose(whole, files[0])
            records = self._own_ranges(chosen, split, Piece(files[0]))
        steps = max(it.stop - it.start for it in records)
        text += f", in records of up to {steps:,} steps of {split}" if len(records) > 1 else ", uncut"
        text += cutting.seen_in_part([split] if split and len(files) * len(records) > 1 else [])
        nbytes = steps * _step_bytes(chosen, split)
        is_forced = nbytes > self.most_item_bytes
        return _FilesApart(text, nbytes * is_forced, "cut it smaller with `tiles`", files=numbers)

    def generate(self) -> Iterator[Any]:
        yield from super().generate()  # With joined files it only lists those that are skipped.
        if not isinstance(joined := self.layout, _FilesJoined):
            return
        items: Iterator[Any]
        with self._reading(joined.files) as read:
            if self.sends_fragments:
                yield self.instance, joined.grid
                start, stop = (len(joined.portions) * at // self.instances for at in (self.instance, self.instance + 1))
                own = joined.portions[start:stop]
                items = (shuffle.messages(joined.grid, it, read(it), self.instances) for it in own[self._sent :])
                self._count = len(own)
            else:
                numbers = joined.grid.numbers_of(self.instance, self.instances)
                items = shuffle.without_exchange(joined.grid, joined.portions, numbers[self._sent :], read)
                self._count = len(numbers)
            for item in items:
                self._sent += 1
                yield item
                del item  # Or it would stay in memory while the next is made.

    def progress(self) -> tuple[float, float] | None:
        if not isinstance(joined := self.planned and self.planned.layout, _FilesJoined):
            return super().progress()
        share = sum(source.size or 0 for source in joined.files) / self.instances
        return share * self._sent / max(1, self._count), share

    def place_of_record(self, number: int) -> str | None:
        if not isinstance(self.layout, _FilesJoined):
            return super().place_of_record(number)
        first, *others = self.layout.files
        return f"{first} and the files joined to it" if others else str(first)

    def read(self, piece: Piece) -> Iterator[list[xr.Dataset]]:
        if isinstance(self.layout, _FilesJoined):
            return
        number, first = self.layout.files[piece.source.path]
        with self._opened(piece.source) as whole:
            chosen, split = self._choose(whole, piece.source)
            decoders = self._decoders(chosen, whole)
            stored = self._stored_cuts.get((piece.source.path, piece.start))
            for steps in self._own_ranges(chosen, split, piece) if stored is None else stored:
                variables = {
                    name: decoder.read_in_turn(split, steps, self.most_item_bytes) for name, decoder in decoders.items()
                }
                record = xr.Dataset(variables, attrs=copy.deepcopy(chosen.attrs)).set_coords(list(chosen.coords))
                record.encoding = {**whole.encoding, "source": str(piece.source)}
                if self.numbered and split is not None:
                    record.coords[split] = first + np.arange(steps.start, steps.stop)
                own, total = range(steps.start, steps.stop), chosen.sizes.get(split, 0)
                yield [pieces.placed(record, _place(record, (number, str(piece.source)), split, own, total))]

    def _decoders(self, chosen: xr.Dataset, whole: xr.Dataset) -> dict[str, Decoder]:
        decoding = {name: getattr(self, name) for name in _DECODING}
        bounded = {groups.bounds_of(whole, str(name)): str(name) for name in whole.variables}
        return {
            name: Decoder(name, chosen.variables[name], whole, bounded.get(name, name), decoding, self.is_netcdf)
            for name in map(str, chosen.variables)
        }

    def _join(self, files: list[Source]) -> _FilesJoined:
        """Reads the coordinates of all files, and the values of what several of them have for the same place."""
        outline = Outline(0)
        for number, source in enumerate(files):
            if source.is_pipe:
                raise InputError(f"{source}: a pipe can be read only once, and cutting it needs a look ahead; save it")
            with self._opened(source) as whole:
                described, split = self._without_values(whole, source)
                total = described.sizes.get(split, 0)
                outline.add(described, _place(described, (number, str(source)), split, range(total), total))
        if self.is_plain(files[0]):
            outline.is_plain, outline.array_name = True, list(described.data_vars)
        with self._reading(files) as read:

            def digest(tile: Tile) -> list[str]:
                """Not by its chunks, since files may have the same values in other ones."""
                boxes = arrays.boxes(tile.shape, cutting.portion_shape(replace(tile, chunks={})))
                return [cutting.digest_of(read(Portion(tile, tile.dims, box, ()))) for box in boxes]

            try:
                mosaic = cutting.joined([outline], digest)
            except Unfit as error:
                cause = str(error).partition("; ")[0].replace("piece", "file")
                raise InputError(
                    f"{files[0]} and the rest make no one array: {cause}; leave out what differs with `variables` or "
                    "`drop_variables`, name the dimension to join along with `split`, or mend each file in a function "
                    "and then `rechunk`"
                ) from None
        numbered = list(mosaic.axes) if outline.is_plain else [split] if self.numbered and split else []
        steps = {**({split: self.steps} if self.steps else {}), **self.cutting.tiles}
        with unfit_in(files[0]):
            grid = Grid(mosaic, outline, self.cutting._replace(tiles=steps), numbered)
        portions = cutting.portions(mosaic, grid.cut.needs_shuffle)
        return _FilesJoined(**vars(grid.cut), files=files, grid=grid, portions=portions)

    def _without_values(self, whole: xr.Dataset, source: Source) -> tuple[xr.Dataset, Any]:
        """The file as it would be decoded, with its coordinates. Its other variables take no memory."""
        chosen = self._wanted(whole, source)
        named = filter(None, [self.split, *self.cutting.dims()])
        scalars = [dim for dim in dict.fromkeys(named) if dim in chosen.coords and not chosen[dim].ndim]
        variables = {}
        for name, decoder in self._decoders(chosen, whole).items():
            stored = chosen.variables[name]
            if stored.dims in ((name,), ()):
                variables[name] = decoder.read({})
            else:
                one = decoder.read(dict.fromkeys(stored.dims, slice(0)))
                values = np.broadcast_to(np.zeros((), one.dtype), stored.shape)
                variables[name] = xr.Variable(stored.dims, values, one.attrs, one.encoding, fastpath=True)
        described = xr.Dataset(variables, attrs=chosen.attrs).set_coords(list(chosen.coords)).expand_dims(scalars)
        described.encoding = whole.encoding
        return described, self._choose(described, source)[1]

    @contextmanager
    def _reading(self, files: list[Source]) -> Iterator[Callable[[Portion], np.ndarray]]:
        """Gives a function that reads a portion. The last file stays open, since the next portion is often in it."""
        decoders: dict[int, dict[str, Decoder]] = {}

        def read(portion: Portion) -> np.ndarray:
            source, tile = files[portion.tile.origin], portion.tile
            if tile.origin not in decoders:
                opened.close()
                decoders.clear()
                whole = opened.enter_context(self._opened(source))
                decoders[tile.origin] = self._decoders(self._wanted(whole, source), whole)
            try:
                with as_input_error(source):
                    part = decoders[tile.origin][tile.name].read(dict(zip(portion.dims, portion.region, strict=True)))
                # A file for each step has no dimension for them.
                return (part if part.dims == portion.dims else part.set_dims(portion.dims)).values
            finally:
                if source.local_path:
                    source.check_unchanged()

        with closing(ExitStack()) as opened:  # Only closed, so that no error of the caller's is taken for the file's.
            yield read

    @contextmanager
    def _opened(self, source: Source) -> Iterator[xr.Dataset]:
        """With its text and its coordinates, but its numbers as they are stored."""
        names_no_group = bool(self.variables) and not any("/" in name for name in self.variables or ())
        only_top = self.group is not None or names_no_group
        structure: dict[str, Any] = {"concat_characters": self.concat_characters, "decode_coords": self.decode_coords}
        with as_input_error(source), self.open(source, only_top) as stored:
            parts = {
                path: xr.decode_cf(group, mask_and_scale=False, decode_times=False, decode_timedelta=False, **structure)
                for path, group in stored.items()
            }
            with unfit_in(source):
                yield groups.flattened(parts).drop_vars(self.drop_variables or (), errors="ignore")

    def _length(self, source: Source) -> int:
        with self._opened(source) as whole:
            chosen, split = self._choose(whole, source)
            if self.numbered and split in chosen.coords:
                raise InputError(f'{source}: "{split}" has a coordinate, which `numbered` would replace')
            return chosen.sizes.get(split, 0)

    def _wanted(self, whole: xr.Dataset, source: Source) -> xr.Dataset:
        if not whole.variables:
            raise InputError(f"{source}: it has no variables here; if they are in a group, name it with `group`")
        known = list(map(str, whole.variables))
        return whole[[options.match(name, known, source, "variable") for name in self.variables or known]]

    def _choose(self, whole: xr.Dataset, source: Source) -> tuple[xr.Dataset, Any]:
        """The wanted variables, and the dimension to cut them along, if they have any."""
        chosen = self._wanted(whole, source)
        # A cut along both sides of a square, such as a matrix of covariances, would lose what lies off its diagonal.
        repeated = {dim for it in chosen.variables.values() for dim in it.dims if it.dims.count(dim) > 1}
        if self.split is None:
            largest = max((chosen.data_vars or chosen.coords).values(), key=lambda it: (it.size, it.ndim))
            return chosen, next((dim for dim in largest.dims if dim not in repeated), None)
        if self.split in repeated:
            raise InputError(f'{source}: a variable has "{self.split}" twice; `split` along another dimension')
        if self.split in chosen.dims:
            return chosen, self.split
        if self.split in chosen.coords and not chosen[self.split].ndim:  # A file for each time step.
            return chosen.expand_dims(self.split), self.split
        hint = suggest(self.split, list(map(str, chosen.dims)))
        raise InputError(f'{source}: no dimension "{self.split}" to split along; {hint}')

    def _own_ranges(self, whole: xr.Dataset, split: str | None, piece: Piece) -> list[slice]:
        """The steps of each record that lies in the piece."""
        if split is None or not (length := whole.sizes[split]):
            return [] if piece.start else [slice(0, 0)]
        if self.mask_and_scale:  # A record's size is that of its values. Decoding takes attributes from its input.
            whole = xr.decode_cf(whole.copy(), concat_characters=False, decode_times=False)
        chunk, wanted = self._record_length(whole, split)
        records = [slice(0, length)] if length <= wanted else cut_between_chunks(range(length), chunk, wanted)
        return records[share_of(len(records), piece)]

    def _record_length(self, decoded: xr.Dataset, split: str) -> tuple[int, int]:
        """The steps of a chunk, and the most of a record."""
        step_bytes = max(1, _step_bytes(decoded, split)) + 8 * self.numbered
        most = max(1, self.most_item_bytes // step_bytes)
        chunk = _chunk_length(decoded, split, most)
        return chunk, self.steps or min(most, max(chunk, self.item_bytes // step_bytes))


def cut_between_chunks(steps: range, chunk: int, most: int) -> list[slice]:
    """Each part is some whole chunks, or lies within one."""
    bands = itertools.pairwise([*steps[:: max(chunk, most // chunk * chunk)], steps.stop])
    return [slice(at, min(at + most, end)) for first, end in bands for at in range(first, end, most)]


def share_of(count: int, piece: Piece) -> slice:
    """Of so many things in a file, as the piece has of its bytes."""
    size = piece.source.size or 1
    return slice(*(round(at * count / size) for at in (piece.start, piece.stop or size)))


def _place(record: xr.Dataset, file: tuple[int, str], split: str | None, own: range, total: int) -> Place:
    spans = {split: Span(file, total, own, np.arange(own.start, own.stop), record.indexes.get(split))} if split else {}
    return Place(spans, frozenset(record.encoding.get("unlimited_dims", ())))


def _step_bytes(whole: xr.Dataset, split: str | None) -> int:
    return sum(it.nbytes for it in whole.variables.values() if split in it.dims) // (whole.sizes.get(split) or 1)


def _chunk_length(whole: xr.Dataset, split: str, most: int) -> int:
    """Steps between the borders that the variables' chunks share, or if those are too rare, the largest one's."""
    along = sorted((it for it in whole.data_vars.values() if split in it.dims), key=lambda it: -it.nbytes)
    # Small variables, such as the bounds of times, are often one chunk, and are cheap to unpack again.
    lengths = [
        it.encoding.get("preferred_chunks", {}).get(split, 1) for it in along if it.nbytes * 20 >= along[0].nbytes
    ]
    common = math.lcm(*lengths)
    return common if common <= most else lengths[0]
