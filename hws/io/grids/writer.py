"""What the NetCDF and Zarr writers share: each instance spools its pieces, and the output is made when all are done.

A checkpoint keeps a spool's contents and not its values, which stay where they are for the resumed job.
"""

from __future__ import annotations

import glob
import math
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from hws.errors import suggest
from hws.io.columns.arrays import grown
from hws.io.columns.records import Unfit
from hws.io.files import urls
from hws.io.grids import pieces
from hws.io.grids.cutting import is_count
from hws.io.grids.mosaic import Block, JoinedVariable, Mosaic
from hws.io.grids.spool import Contents, Slabs, Spool, as_dataset, warn_of_unknown
from hws.io.writing.output import ReportingSender
from hws.io.writing.writer import one_path
from hws.support import staging
from hws.support.spill import scratch_folder

#: Ends the name of a spool's folder once a checkpoint refers to it. Until then it goes when the process does.
_KEPT = ".pieces"
#: A chunk has all of the dimensions that `chunks` does not name, as far as this allows.
_MOST_CHUNK_BYTES = 16 << 20
#: Chunks that run across the pieces are put together many at a time, so that each piece is visited seldom.
BLOCK_BYTES = 64 << 20


@dataclass(eq=False)
class GridWriter(ReportingSender):
    """A format says how to `build` its output from a mosaic, and how to `publish` that."""

    path: str
    _: KW_ONLY
    #: "allow" lets an evenly spaced coordinate skip values between pieces.
    gaps: str = "refuse"
    #: The steps of a chunk by dimension, or in the order of the dimensions. -1 is all.
    chunks: Mapping[str, int] | Sequence[int] | None = None
    #: One of `compressions`, by default the first, and its level.
    compression: str | None = None
    compression_level: int | None = None
    storage: urls.Storage = None

    #: Each with its default level and its highest.
    compressions: ClassVar[dict[str, tuple[int, int]]]
    resume = "attributes"
    takes_any_order = True
    #: What packs the slabs: a codec of numcodecs, or None.
    codec = None

    def __post_init__(self) -> None:
        self.path = one_path(self.path).rstrip("/")
        if "{instance}" in self.path or "{part}" in self.path:
            raise ValueError('all instances write one output, so `path` takes neither "{instance}" nor "{part}"')
        if self.gaps not in ("refuse", "allow"):
            raise ValueError(f'`gaps` must be "refuse" or "allow", not {self.gaps!r}')
        if self.endless:
            raise ValueError("pieces get their places when all have come, and this stream has no end")
        self._check_chunks_and_compression()
        is_remote = urls.is_url(self.path)
        self.target = self.path if is_remote else os.path.realpath(self.path)
        # The temporary folder may be a node's own.
        self.gather = is_remote
        beside = scratch_folder() if is_remote else os.path.dirname(self.target)
        self._prefix = os.path.join(beside, f".{os.path.basename(self.target)[:200]}.")
        self._spool: Spool | None = None

    def _check_chunks_and_compression(self) -> None:
        steps = list(self.chunks.values()) if isinstance(self.chunks, Mapping) else self.chunks or ()
        if not (isinstance(steps, list | tuple) and all(is_count(n, -1) and n for n in steps)):
            example = '{"time": -1}'
            raise ValueError(
                f"`chunks` must give numbers of steps, or -1 for all, as in {example}, not {self.chunks!r}"
            )
        name = next(iter(self.compressions)) if self.compression is None else self.compression or "none"
        self.compression = name = "gzip" if name == "zlib" else name
        if not (isinstance(name, str) and name in self.compressions):
            raise ValueError(f"`compression` must be one of {', '.join(self.compressions)}, not {name!r}")
        default, most = self.compressions[name]
        self.level = default if self.compression_level is None else self.compression_level
        if not (is_count(self.level, min(1, most)) and self.level <= most):
            allowed = f"from 1 to {most}" if most else "left out"
            raise ValueError(f'`compression_level` must be {allowed} with "{name}", not {self.level!r}')

    def build(self, mosaic: Mosaic, slabs: Slabs, folder: str) -> None:
        """Called on every instance. `folder` is the first one's, and is removed after `publish`."""
        raise NotImplementedError

    def publish(self) -> None:
        """Called on the first instance, when all have built."""
        raise NotImplementedError

    def chunk_shapes(self, mosaic: Mosaic, kinds: str) -> dict[JoinedVariable, tuple[int, ...]]:
        """For the arrays of these NumPy kinds, which need no encoding by xarray and are written a chunk at a time."""
        arrays = [it for it in mosaic.variables if it.dims and all(it.shape) and it.dtype.kind in kinds]
        if not (self.chunks and arrays):
            return {it: it.chunk_shape() for it in arrays}
        named = self.chunks
        if not isinstance(named, Mapping):
            if not (dims := next((it.dims for it in arrays if len(it.dims) == len(named)), None)):
                raise Unfit(f"`chunks` has {len(named)} numbers, and no variable has so many dimensions")
            named = dict(zip(dims, named, strict=True))
        if unknown := sorted(named.keys() - mosaic.axes.keys()):
            raise Unfit(f'`chunks` names "{unknown[0]}", which is no dimension; {suggest(unknown[0], mosaic.axes)}')
        most = {dim: axis.length for dim, axis in mosaic.axes.items()}
        most |= {dim: min(int(steps), most[dim]) for dim, steps in named.items() if steps != -1}
        shapes = {}
        for it in arrays:
            least = [most[dim] if dim in named else 1 for dim in it.dims]
            shapes[it] = grown(least, [most[dim] for dim in it.dims], _MOST_CHUNK_BYTES // it.dtype.itemsize)
        return shapes

    def blocks(self, variable: JoinedVariable, chunk_shape: tuple[int, ...]) -> list[Block]:
        """Each is one chunk or several."""
        most = min(BLOCK_BYTES // variable.dtype.itemsize, math.prod(variable.shape) // (4 * self.instances))
        return variable.blocks(grown(chunk_shape, variable.shape, most) if self.chunks else chunk_shape)

    @property
    def spool(self) -> Spool:
        if self._spool is None:
            folder = staging.new_path(os.path.dirname(self._prefix), os.path.basename(self.target))
            self._spool = Spool(Contents(self.instance, folder), self.codec, bool(self.chunks))
        return self._spool

    def start(self) -> None:
        if self.instance == 0:
            staging.sweep(os.path.dirname(self._prefix))

    def send(self, record: Any) -> None:
        if not pieces.is_piece(record):
            raise Unfit(f"it takes xarray Datasets and DataArrays, not {record!r:.80}; write rows as .parquet or .h5")
        dataset, place = as_dataset(record)
        if isinstance(self.chunks, Mapping) and not (self.instance or self.spool.contents.pieces):
            warn_of_unknown(f"{self.path}: `chunks`", self.chunks, dataset)
        self.spool.add(dataset, place)

    def save_state(self) -> Contents:
        if not self.spool.contents.folder.endswith(_KEPT):
            self.spool.move_to(f"{self._prefix}{os.urandom(6).hex()}{_KEPT}")
        self.spool.sync()
        return self.spool.contents

    def restore_state(self, state: Contents) -> None:
        self._spool = Spool(state, self.codec, bool(self.chunks))

    def written_schema(self) -> Contents:
        return self.spool.contents

    def settle(self, schemas: Sequence[Contents]) -> None:
        spools = sorted(schemas, key=lambda spool: spool.instance)
        slabs = Slabs({spool.instance: spool.folder for spool in spools}, self.codec)
        mosaic = Mosaic(spools, lambda one, other: slabs.has_values(one, slabs.read_whole(other)))
        mosaic.prepare_for_writing(allows_gaps=self.gaps == "allow")
        self.build(mosaic, slabs, spools[0].folder)

    def commit(self) -> None:
        if self.instance == 0:
            self.publish()
        self._remove_spool_unless_kept()

    def clean_up(self) -> None:
        """The pieces of all instances, and those of runs that were stopped and never resumed."""
        if self.instance == 0:
            for folder in glob.glob(glob.escape(self._prefix) + "[0-9a-f]" * 12 + _KEPT):
                shutil.rmtree(folder, ignore_errors=True)

    def discard(self) -> None:
        self._remove_spool_unless_kept()

    def _remove_spool_unless_kept(self) -> None:
        if self._spool and not self._spool.contents.folder.endswith(_KEPT):
            shutil.rmtree(self._spool.contents.folder, ignore_errors=True)
