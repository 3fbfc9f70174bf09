"""Zarr stores, in versions 2 and 3 of the format."""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
import xarray as xr
import zarr

from hws.errors import InputError
from hws.io.files import sources, urls
from hws.io.files.opening import Source, as_input_error
from hws.io.grids import stores
from hws.io.grids.groups import group_of, leaf
from hws.io.grids.mosaic import ChunkIndex, JoinedVariable, Mosaic, PlacedSlab
from hws.io.grids.reader import GridReader
from hws.io.grids.spool import sync
from hws.io.grids.writer import GridWriter, chunked_variables
from hws.io.reading.reader import ReadPlan
from hws.io.writing.output import Output
from hws.support import digests

#: zarr-python 2, the last for Python 3.10, knows only version 2 of the format.
_FORMATS = (2,) if zarr.__version__.startswith("2.") else (2, 3)
#: Twice as quick as Zstandard at level 1, for files about a tenth larger. Every reader of Zarr knows it.
_BLOSC: dict[str, Any] = {"cname": "lz4", "clevel": 5}
#: Stands for the size of a store whose values are all in groups. A size serves only to share out the records.
_GROUPS_BYTES = 1 << 20


class ZarrReader(GridReader):
    """A whole store is one `Source`, whose size is that of its values."""

    def check_options(self) -> None:
        super().check_options()
        if self.per_node:
            raise ValueError("`per_node` goes with files, and a Zarr store is a folder")

    def plan(self) -> ReadPlan:
        found = {}
        for entry in sources.entries(self.path):
            if not (paths := stores.matching(entry)):
                raise InputError(f"{entry}: no Zarr store is there, which is a folder with zarr.json or .zgroup")
            for path in paths:
                source = Source(path, 1, self.storage)
                with as_input_error(source, "cannot be read as Zarr"), self.open(source, only_top=True) as opened:
                    size = opened[""].nbytes or _GROUPS_BYTES
                found[path if urls.is_url(path) else os.path.realpath(path)] = source._replace(size=size + 1)
        return self._plan(list(found.values()), self.instances)

    def files(self) -> list[str]:
        """With the folder that is read, so that no output replaces a group or an array in it."""
        names = (*stores.METADATA, (self.group or "").strip("/"))
        return [os.path.join(store, name) for store in super().files() for name in names]

    def stamps(self) -> dict[str, str]:
        return {str(store): self._stamp(store) for store in self.planned.sources}

    def _stamp(self, store: Source) -> str:
        files = sources.listing(store.path, self.storage).everything
        return digests.of_value([(str(file), file.stamp()) for file in files])

    @contextmanager
    def open(self, source: Source, only_top: bool) -> Iterator[dict[str, xr.Dataset]]:
        # `open_groups` ignores decode_cf=False.
        decoders = ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords")
        options: dict[str, Any] = {"engine": "zarr", "storage_options": self.storage, **dict.fromkeys(decoders, False)}
        with _quietly():
            if only_top:
                opened = {"": xr.open_dataset(source.path, group=self.group, **options)}
            else:
                opened = {path.strip("/"): it for path, it in xr.open_groups(source.path, **options).items()}
        with ExitStack() as stack:
            yield {path: stack.enter_context(group) for path, group in opened.items()}


@dataclass(eq=False, kw_only=True)
class ZarrWriter(GridWriter):
    """xarray writes the metadata and the coordinates, and every instance puts a share of the chunks beside them."""

    zarr_format: int = max(_FORMATS)

    codec = numcodecs.Blosc(**_BLOSC, shuffle=numcodecs.Blosc.SHUFFLE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zarr_format not in _FORMATS:
            known = " or ".join(map(str, _FORMATS))
            raise ValueError(f"`zarr_format` must be {known} with zarr {zarr.__version__}, not {self.zarr_format!r}")
        if urls.is_url(self.path):
            raise ValueError("a Zarr store is written to a folder, not to a URL; upload it when the job is done")

    def files(self) -> list[str]:
        self._check_target()
        Output(f"{self.target}.new", None).check()
        return [self.path, *(os.path.join(self.path, name) for name in stores.METADATA)]

    def build(self, mosaic: Mosaic, folder: str) -> None:
        self._staged = os.path.join(folder, "store")
        chunked = chunked_variables(mosaic, "biufc")
        written = []
        for variable in chunked:
            chunks = variable.chunks()
            start, stop = (len(chunks) * at // self.instances for at in (self.instance, self.instance + 1))
            written += [self._put_chunk(mosaic, variable, index, slabs) for index, slabs in chunks[start:stop]]
        if self.instance == 0:
            # Apart from the chunks, which the other instances are adding meanwhile.
            described = os.path.join(folder, "metadata")
            with as_input_error(self.path, "cannot be written"), _quietly():
                self._write_metadata(mosaic, chunked, described)
            shutil.copytree(described, self._staged, copy_function=_copy_durably, dirs_exist_ok=True)
        for path in written:
            sync(path)

    def publish(self) -> None:
        self._check_target()
        if os.path.exists(self.target):  # A folder cannot replace another in one step.
            shutil.copymode(self.target, self._staged)
            os.rename(self.target, f"{self._staged}.old")
        os.rename(self._staged, self.target)

    def _check_target(self) -> None:
        is_empty_folder = os.path.isdir(self.target) and not os.listdir(self.target)
        if os.path.exists(self.target) and not (stores.is_store(self.target) or is_empty_folder):
            raise InputError(f"{self.path}: it is no Zarr store, so it is not replaced; remove it, or name another")

    def _put_chunk(self, mosaic: Mosaic, variable: JoinedVariable, index: ChunkIndex, slabs: list[PlacedSlab]) -> str:
        numbers = list(map(str, index))
        key = ".".join(numbers if self.zarr_format == 2 else ["c", *numbers])
        path = os.path.join(self._staged, variable.name, key)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if ready := variable.ready_file(index, slabs):
            try:
                os.link(ready, path)  # The slab stays, since a checkpoint may refer to it.
            except OSError:
                shutil.copyfile(ready, path)
        else:
            values = variable.values(variable.region(index), slabs)
            # A chunk at the edge is stored at full size.
            padding = [(0, full - own) for full, own in zip(variable.chunk_shape, values.shape, strict=True)]
            mosaic.slabs.write(path, np.pad(values, padding))
        return path

    def _write_metadata(self, mosaic: Mosaic, chunked: list[JoinedVariable], folder: str) -> None:
        """xarray describes the chunked variables while they are empty, and they then get their shapes."""
        options: dict[str, Any] = {"zarr_format": self.zarr_format, "consolidated": False}
        for group, dataset in mosaic.groups(left_out=chunked).items():
            for text in (it for it in dataset.variables.values() if it.dtype.kind in "SO" and self.zarr_format == 3):
                text.attrs.pop("_FillValue", None)  # xarray has none for text in this version.
            own = {leaf(it.name): it for it in chunked if group_of(it.name) == group}
            empty = {
                name: (tuple(map(leaf, it.dims)), np.empty([0] * len(it.dims), it.dtype), it.attrs)
                for name, it in own.items()
            }
            encoding = {name: {"chunks": it.chunk_shape, **self._chunk_encoding()} for name, it in own.items()}
            xr.Dataset(empty).to_zarr(folder, group=group or None, mode="a", encoding=encoding, **options)
            for variable in own.values():
                zarr.open_array(folder, path=variable.name, mode="r+").resize(variable.shape)
            dataset.to_zarr(folder, group=group or None, mode="a", **options)
        zarr.consolidate_metadata(folder)

    def _chunk_encoding(self) -> dict[str, Any]:
        """Says how the slabs are packed and named, whatever zarr's own defaults are."""
        if self.zarr_format == 2:
            return {"compressors": [self.codec]} if 3 in _FORMATS else {"compressor": self.codec}
        from zarr.codecs import BloscCodec, BytesCodec

        return {
            "serializer": BytesCodec(endian="little"),
            "compressors": [BloscCodec(**_BLOSC, shuffle="shuffle")],
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        }


def _copy_durably(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    sync(target)


@contextmanager
def _quietly() -> Iterator[None]:
    """xarray warns if a store has no consolidated metadata, and zarr if it has."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*[Cc]onsolidated metadata")
        yield
