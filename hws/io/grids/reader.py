"""Cuts files into xarray Datasets along one dimension.

Where a file is cut depends on the file and the options alone, so a function sees the same records on any ranks.
Files are shared out by their sizes, so that no rank has to open them all before the work. An instance that has
a part of a file's bytes reads the same part of its records.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from hws.errors import InputError, suggest
from hws.io import options
from hws.io.columns.records import Unfit
from hws.io.files.opening import Source, as_input_error
from hws.io.grids import groups
from hws.io.grids.decoding import Decoder
from hws.io.reading.reader import FileReader
from hws.io.reading.shares import Piece

#: The options of xarray that turn numbers into values. They are applied to each record.
_DECODING = ("mask_and_scale", "decode_times", "decode_timedelta", "use_cftime")


@dataclass(eq=False, kw_only=True)
class GridReader(FileReader):
    """A format says how to `open` a file."""

    #: The dimension to cut along. By default, the first of the largest variable.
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

    item_bytes = 32 << 20
    #: Chunks are cut apart, and so unpacked more than once, only if a record of whole ones would be larger.
    most_item_bytes = 128 << 20
    #: Whether numbers that were never written have netCDF's mark.
    is_netcdf = False
    #: True after a checkpoint of 0.2.0, which counts records that begin anew with each piece, and have no groups.
    _cuts_by_piece = False

    def check_options(self) -> None:
        super().check_options()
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
        if self.steps is not None and not (type(self.steps) is int and self.steps > 0):
            raise ValueError(f"`steps` must be a positive whole number, not {self.steps!r}")
        if self.index or self.batches or self.batch_rows:
            raise ValueError(
                "the records are xarray Datasets and not rows, so they take no `index`, `batches` or `batch_rows`; "
                'use = "hdf5" reads a netCDF-4 file as rows'
            )

    def open(self, source: Source, only_top: bool) -> AbstractContextManager[dict[str, xr.Dataset]]:
        """`group` and those below it, by their paths from there, with no values loaded or decoded."""
        raise NotImplementedError

    def save_state(self) -> Any:
        return super().save_state() if self._cuts_by_piece else {"place": super().save_state()}

    def restore_state(self, state: Any) -> None:
        self._cuts_by_piece = not isinstance(state, dict)
        super().restore_state(state if self._cuts_by_piece else state["place"])

    def needs_copy(self, source: Source) -> bool:
        return False

    def describe(self, files: list[Source]) -> dict[str, int] | None:
        """If `numbered`, each file's first number. Else one file is tried, so that a wrong name shows at once."""
        if self.numbered:
            firsts = itertools.accumulate(map(self._length, files), initial=0)
            return dict(zip((source.path for source in files), firsts, strict=False))
        if files[0].local_path and files[0].seekable:
            self._length(files[0])
        return None

    def read(self, piece: Piece) -> Iterator[list[xr.Dataset]]:
        with self._opened(piece.source) as whole:
            chosen, split = self._choose(whole, piece.source)
            decoding = {name: getattr(self, name) for name in _DECODING}
            bounded = {groups.bounds_of(whole, str(name)): str(name) for name in whole.variables}
            decoders = {
                name: Decoder(name, chosen.variables[name], whole, bounded.get(name, name), decoding, self.is_netcdf)
                for name in map(str, chosen.variables)
            }
            for steps in self._own_ranges(chosen, split, piece):
                variables = {name: decoder.read(split, steps) for name, decoder in decoders.items()}
                record = xr.Dataset(variables, attrs=copy.deepcopy(chosen.attrs)).set_coords(list(chosen.coords))
                record.encoding = {**whole.encoding, "source": str(piece.source)}
                if self.numbered and split is not None:
                    record.coords[split] = self.layout[piece.source.path] + np.arange(steps.start, steps.stop)
                yield [record]

    @contextmanager
    def _opened(self, source: Source) -> Iterator[xr.Dataset]:
        """With its text and its coordinates, but its numbers as they are stored."""
        names_no_group = bool(self.variables) and not any("/" in name for name in self.variables or ())
        only_top = self.group is not None or names_no_group or self._cuts_by_piece
        structure: dict[str, Any] = {"concat_characters": self.concat_characters, "decode_coords": self.decode_coords}
        with as_input_error(source), self.open(source, only_top) as stored:
            parts = {
                path: xr.decode_cf(group, mask_and_scale=False, decode_times=False, decode_timedelta=False, **structure)
                for path, group in stored.items()
            }
            try:
                yield groups.flattened(parts).drop_vars(self.drop_variables or (), errors="ignore")
            except Unfit as error:
                raise InputError(f"{source}: {error}") from None

    def _length(self, source: Source) -> int:
        with self._opened(source) as whole:
            chosen, split = self._choose(whole, source)
            if self.numbered and split in chosen.coords:
                raise InputError(f'{source}: "{split}" has a coordinate, which `numbered` would replace')
            return chosen.sizes.get(split, 0)

    def _choose(self, whole: xr.Dataset, source: Source) -> tuple[xr.Dataset, Any]:
        """The wanted variables, and the dimension to cut them along, if they have any."""
        if not whole.variables:
            raise InputError(f"{source}: it has no variables here; if they are in a group, name it with `group`")
        known = list(map(str, whole.variables))
        chosen = whole[[options.match(name, known, source, "variable") for name in self.variables or known]]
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
            whole = xr.decode_cf(whole.copy(), concat_characters=False, decode_times=self._cuts_by_piece)
        step_bytes = max(1, sum(it.nbytes for it in whole.variables.values() if split in it.dims) // length)
        if self.numbered:
            step_bytes += 8
        most = max(1, self.most_item_bytes // step_bytes)
        chunk = _chunk_length(whole, split, most)
        wanted = self.steps or min(most, max(chunk, self.item_bytes // step_bytes))
        stride, size = max(chunk, wanted // chunk * chunk), piece.source.size or 1

        def share_of(count: int) -> slice:
            return slice(*(round(at * count / size) for at in (piece.start, piece.stop or size)))

        def cut(start: int, stop: int) -> list[slice]:
            bands = itertools.pairwise([*range(start, stop, stride), stop])
            return [slice(at, min(at + wanted, end)) for first, end in bands for at in range(first, end, wanted)]

        if self._cuts_by_piece:
            chunks = share_of(math.ceil(length / chunk))
            return cut(chunks.start * chunk, min(length, chunks.stop * chunk))
        records = [slice(0, length)] if length <= wanted else cut(0, length)
        return records[share_of(len(records))]


def _chunk_length(whole: xr.Dataset, split: str, most: int) -> int:
    """Steps between the borders that the variables' chunks share, or if those are too rare, the largest one's."""
    along = sorted((it for it in whole.data_vars.values() if split in it.dims), key=lambda it: -it.nbytes)
    # Small variables, such as the bounds of times, are often one chunk, and are cheap to unpack again.
    lengths = [
        it.encoding.get("preferred_chunks", {}).get(split, 1) for it in along if it.nbytes * 20 >= along[0].nbytes
    ]
    common = math.lcm(*lengths)
    return common if common <= most else lengths[0]
