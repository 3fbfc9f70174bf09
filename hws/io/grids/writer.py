"""What the NetCDF and Zarr writers share: each instance spools its pieces, and the output is made when all are done.

A checkpoint keeps a spool's contents and not its values, which stay where they are for the resumed job.
"""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import xarray as xr

from hws.io.columns.records import Unfit
from hws.io.files import sources, urls
from hws.io.grids.mosaic import JoinedVariable, Mosaic
from hws.io.grids.spool import Contents, Spool
from hws.io.writing.output import reporting
from hws.parts import Sender
from hws.support import staging
from hws.support.spill import scratch_folder

#: Ends the name of a spool's folder once a checkpoint refers to it. Until then it goes when the process does.
_KEPT = ".pieces"


@dataclass(eq=False)
class GridWriter(Sender):
    """A format says how to `build` its output from a mosaic, and how to `publish` that."""

    path: str
    _: KW_ONLY
    #: "allow" lets an evenly spaced coordinate skip values between pieces.
    gaps: str = "refuse"

    resume = "attributes"
    takes_any_order = True
    #: What packs the slabs: a codec of numcodecs, or None.
    codec = None

    def __post_init__(self) -> None:
        if isinstance(self.path, list | tuple):
            raise ValueError("a writer takes one `path`, not a list")
        self.path = sources.entries(self.path)[0].rstrip("/")
        if "{instance}" in self.path or "{part}" in self.path:
            raise ValueError('all instances write one output, so `path` takes neither "{instance}" nor "{part}"')
        if self.gaps not in ("refuse", "allow"):
            raise ValueError(f'`gaps` must be "refuse" or "allow", not {self.gaps!r}')
        if self.endless:
            raise ValueError("pieces get their places when all have come, and this stream has no end")
        is_remote = urls.is_url(self.path)
        self.target = self.path if is_remote else os.path.realpath(self.path)
        # The temporary folder may be a node's own.
        self.gather = is_remote
        beside = scratch_folder() if is_remote else os.path.dirname(self.target)
        self._prefix = os.path.join(beside, f".{os.path.basename(self.target)[:200]}.")
        self._spool: Spool | None = None

    def build(self, mosaic: Mosaic, folder: str) -> None:
        """Called on every instance. `folder` is the first one's, and is removed after `publish`."""
        raise NotImplementedError

    def publish(self) -> None:
        """Called on the first instance, when all have built."""
        raise NotImplementedError

    @property
    def spool(self) -> Spool:
        if self._spool is None:
            folder = staging.new_path(os.path.dirname(self._prefix), os.path.basename(self.target))
            self._spool = Spool.create(self.instance, folder, self.codec)
        return self._spool

    def start(self) -> None:
        if self.instance == 0:
            staging.sweep(os.path.dirname(self._prefix))

    def send(self, record: Any) -> None:
        with reporting(self.path):
            if isinstance(record, xr.DataArray):
                if record.name is None:
                    raise Unfit("a DataArray needs a name to be written; give it one with `rename`")
                record = record.to_dataset()
            if not isinstance(record, xr.Dataset):
                raise Unfit(
                    f"it takes xarray Datasets and DataArrays, not {record!r:.80}; write rows as .parquet or .h5"
                )
            self.spool.add(record)

    def save_state(self) -> Contents:
        with reporting(self.path):
            if not self.spool.contents.folder.endswith(_KEPT):
                self.spool.move_to(f"{self._prefix}{os.urandom(6).hex()}{_KEPT}")
            self.spool.sync()
        return self.spool.contents

    def restore_state(self, state: Contents) -> None:
        with reporting(self.path):
            self._spool = Spool.reopen(state, self.codec)

    def written_schema(self) -> Contents:
        with reporting(self.path):
            return self.spool.contents

    def settle(self, schemas: Sequence[Contents]) -> None:
        spools = sorted(schemas, key=lambda spool: spool.instance)
        with reporting(self.path):
            self.build(Mosaic(spools, self.codec, self.gaps == "allow"), spools[0].folder)

    def commit(self) -> None:
        if self.instance == 0:
            with reporting(self.path):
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


def chunked_variables(mosaic: Mosaic, kinds: str) -> list[JoinedVariable]:
    """The arrays of these NumPy kinds, which need no encoding by xarray and so are written a chunk at a time."""
    return [it for it in mosaic.variables if it.dims and all(it.shape) and it.dtype.kind in kinds]
