"""Cuts files into xarray Datasets along one dimension.

Files are shared out by their sizes alone, so that no rank has to open them all before the work. An instance that has
a part of a file's bytes reads the same part of its chunks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from hws.errors import InputError, suggest
from hws.io import options
from hws.io.files.opening import Source, as_input_error
from hws.io.grids import packed
from hws.io.reading.reader import FileReader
from hws.io.reading.shares import Piece


@dataclass(eq=False, kw_only=True)
class GridReader(FileReader):
    """A format says how to `open` a file."""

    #: The dimension to cut along. By default, the first of the largest variable.
    split: str | None = None
    variables: str | Sequence[str] | None = None
    group: str | None = None
    #: The most steps along `split` that a record has.
    steps: int | None = None
    #: True makes the coordinate of `split` each step's number over all files, for a dimension that has none.
    numbered: bool = False

    item_bytes = 32 << 20
    #: Chunks are cut apart, and so unpacked more than once, only if a record of whole ones would be larger.
    most_item_bytes = 128 << 20

    def check_options(self) -> None:
        super().check_options()
        options.expect(self, str, "a name", "split", "group")
        options.expect(self, bool, "true or false", "numbered")
        if isinstance(self.variables, str):
            self.variables = [self.variables]
        options.expect_names(self, "variables")
        if self.steps is not None and not (type(self.steps) is int and self.steps > 0):
            raise ValueError(f"`steps` must be a positive whole number, not {self.steps!r}")
        if self.index or self.batches or self.batch_rows:
            raise ValueError(
                "the records are xarray Datasets and not rows, so they take no `index`, `batches` or `batch_rows`; "
                'use = "hdf5" reads a netCDF-4 file as rows'
            )

    def open(self, source: Source) -> AbstractContextManager[xr.Dataset]:
        """The whole file, with no values loaded or decoded."""
        raise NotImplementedError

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
        with as_input_error(piece.source), self.open(piece.source) as stored:
            whole, split = self._choose(stored, piece.source)
            if split is None or not whole.sizes[split]:
                if not piece.start:
                    yield [whole.compute()]
                return
            if self.numbered:
                whole = whole.assign_coords({split: self.layout[piece.source.path] + np.arange(whole.sizes[split])})
            along = [name for name in whole.data_vars if split in stored.variables[name].dims]
            tables = {name: packed.table_for(stored.variables[name], whole.variables[name]) for name in along}
            for steps in self._ranges(whole, split, piece):
                record = whole.isel({split: steps})
                for name, table in tables.items():
                    if table is not None:
                        integers = stored.variables[name].isel({split: steps}).values
                        record.variables[name].data = packed.unpack(integers, table)
                yield [record.load()]

    def _length(self, source: Source) -> int:
        with as_input_error(source), self.open(source) as stored:
            whole, split = self._choose(stored, source)
            if self.numbered and split in whole.coords:
                raise InputError(f'{source}: "{split}" has a coordinate, which `numbered` would replace')
            return whole.sizes.get(split, 0)

    def _choose(self, stored: xr.Dataset, source: Source) -> tuple[xr.Dataset, Any]:
        """The wanted variables, decoded, and the dimension to cut them along, if they have any."""
        if not stored.variables:
            raise InputError(f"{source}: it has no variables here; if they are in a group, name it with `group`")
        whole = xr.decode_cf(stored)
        known = list(map(str, whole.variables))
        chosen = whole[[options.match(name, known, source, "variable") for name in self.variables or known]]
        chosen.encoding = {**chosen.encoding, "source": str(source)}
        if self.split is None:
            largest = max((chosen.data_vars or chosen.coords).values(), key=lambda it: (it.size, it.ndim))
            return chosen, next(iter(largest.dims), None)
        if self.split in chosen.dims:
            return chosen, self.split
        if self.split in chosen.coords and not chosen[self.split].ndim:  # A file for each time step.
            return chosen.expand_dims(self.split), self.split
        hint = suggest(self.split, list(map(str, chosen.dims)))
        raise InputError(f'{source}: no dimension "{self.split}" to split along; {hint}')

    def _ranges(self, whole: xr.Dataset, split: str, piece: Piece) -> Iterator[slice]:
        length = whole.sizes[split]
        along = [variable for variable in whole.variables.values() if split in variable.dims]
        step_bytes = max(1, sum(variable.nbytes for variable in along) // length)
        most = max(1, self.most_item_bytes // step_bytes)
        chunk = _chunk_length(whole, split, most)
        chunks, size = math.ceil(length / chunk), piece.source.size or 1
        start, stop = (min(length, round(at * chunks / size) * chunk) for at in (piece.start, piece.stop or size))
        wanted = self.steps or min(most, max(chunk, self.item_bytes // step_bytes))
        stride = max(chunk, wanted // chunk * chunk)
        for first in range(start, stop, stride):
            end = min(first + stride, stop)
            yield from (slice(at, min(at + wanted, end)) for at in range(first, end, wanted))


def _chunk_length(whole: xr.Dataset, split: str, most: int) -> int:
    """Steps between the borders that the variables' chunks share, or if those are too rare, the largest one's."""
    along = sorted((it for it in whole.data_vars.values() if split in it.dims), key=lambda it: -it.nbytes)
    # Small variables, such as the bounds of times, are often one chunk, and are cheap to unpack again.
    lengths = [
        it.encoding.get("preferred_chunks", {}).get(split, 1) for it in along if it.nbytes * 20 >= along[0].nbytes
    ]
    common = math.lcm(*lengths)
    return common if common <= most else lengths[0]
