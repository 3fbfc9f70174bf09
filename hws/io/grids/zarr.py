"""Zarr stores, in versions 2 and 3 of the format."""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numcodecs
import numpy as np
import xarray as xr
import zarr

from hws.errors import InputError
from hws.io.columns.arrays import boxes
from hws.io.files import sources, urls
from hws.io.files.opening import Source, as_input_error
from hws.io.grids import stores
from hws.io.grids.groups import group_of, leaf
from hws.io.grids.mosaic import Block, JoinedVariable, Mosaic
from hws.io.grids.plain import PyramidReader
from hws.io.grids.spool import Slabs
from hws.io.grids.writer import GridWriter
from hws.io.reading.shares import Planner, ReadPlan
from hws.io.writing.output import Output, names_in_folder, sync
from hws.objects import digests

#: zarr-python 2, the last for Python 3.10, knows only version 2 of the format.
_FORMATS = (2,) if zarr.__version__.startswith("2.") else (2, 3)
#: Stands for the size of a store whose values are all in groups. A size serves only to share out the records.
_GROUPS_BYTES = 1 << 20


class ZarrReader(PyramidReader):
    """Reads Zarr stores as pieces that are xarray objects."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per_node:
            raise ValueError("`per_node` goes with files, and a Zarr store is a folder")

    def plan(self) -> ReadPlan:
        """A whole store is one `Source`, whose size is that of its values."""
        found = {}
        for entry in sources.entries(self.path):
            if not (paths := stores.matching(entry)):
                raise InputError(f"{entry}: no Zarr store is there, which is a folder with zarr.json or .zgroup")
            for path in paths:
                source = Source(path, 1, self.storage)
                with as_input_error(source, "cannot be read as Zarr"), self.open(source, only_top=True) as opened:
                    size = opened[""].nbytes or _GROUPS_BYTES
                found[path if urls.is_url(path) else os.path.realpath(path)] = source._replace(size=size + 1)
        return Planner(self, self.instances).of_files(list(found.values()))

    def files(self) -> list[str]:
        """With the folder that is read, so that no output replaces a group or an array in it."""
        names = (*stores.METADATA, (self.group or "").strip("/"))
        return [os.path.join(store, name) for store in super().files() for name in names]

    def stamps(self) -> dict[str, str]:
        return {str(store): self._stamp(store) for store in self.planned.sources}

    def _stamp(self, store: Source) -> str:
        files = sources.listing(store.path, self.storage).everything
        return digests.of_value([(str(file), file.stamp()) for file in files])

    def is_plain(self, source: Source) -> bool:
        with as_input_error(source, "cannot be read as Zarr"):
            return self._plain_array(source) is not None

    def _plain_array(self, source: Source) -> dict[str, xr.Dataset] | None:
        """The array that the path names, or a level of the OME-Zarr image that it names."""

        def opened(path: str) -> Any:
            options: dict[str, Any] = {"storage_options": self.storage} if self.storage else {}
            with _quietly():
                return zarr.open(path, mode="r", **options)

        path = "/".join(filter(None, [source.path.rstrip("/"), (self.group or "").strip("/")]))
        array = opened(path)
        if image := _ome_image(array):
            array = array[self.of_level(image["datasets"])["path"]]
        if not isinstance(array, zarr.Array):
            return None
        attrs: dict[str, Any] = dict(array.attrs)
        metadata = getattr(array, "metadata", None)
        dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(metadata, "dimension_names", None)
        if not (dims or image):
            with suppress(Exception):  # What lies above a bare array may be anything.
                image = _ome_image(opened(os.path.dirname(path)))
        axes = [axis["name"] if isinstance(axis, dict) else axis for axis in (image or {}).get("axes", ())]
        if isinstance(attrs.get("_FillValue"), str):  # xarray's own encoding of a NaN, in version 3.
            del attrs["_FillValue"]
        return self.as_groups(array, dims or axes, attrs)

    @contextmanager
    def open(self, source: Source, only_top: bool) -> Iterator[dict[str, xr.Dataset]]:
        if plain := self._plain_array(source):
            yield plain
            return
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


def _ome_image(node: Any) -> dict[str, Any] | None:
    """What a group of OME-Zarr says of its axes and its levels."""
    attrs: Any = node.attrs.get("ome", node.attrs) if isinstance(node, zarr.Group) else {}
    images = attrs.get("multiscales") if hasattr(attrs, "get") else None
    return images[0] if isinstance(images, list) and images and "datasets" in images[0] else None


@dataclass(eq=False, kw_only=True)
class ZarrWriter(GridWriter):
    """Joins xarray pieces into one Zarr store. xarray writes the metadata, and every instance a share of the chunks."""

    zarr_format: int = max(_FORMATS)

    #: LZ4, within Blosc, is twice as quick as Zstandard at level 1, for files about a tenth larger.
    compressions: ClassVar = {"lz4": (5, 9), "zstd": (1, 22), "gzip": (1, 9), "none": (0, 0)}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zarr_format not in _FORMATS:
            known = " or ".join(map(str, _FORMATS))
            raise ValueError(f"`zarr_format` must be {known} with zarr {zarr.__version__}, not {self.zarr_format!r}")
        if self.compression == "lz4":
            self.codec = numcodecs.Blosc("lz4", self.level, numcodecs.Blosc.SHUFFLE)
        elif self.compression != "none":
            self.codec = (numcodecs.Zstd if self.compression == "zstd" else numcodecs.GZip)(self.level)

    def files(self) -> list[str]:
        Output(f"{self.target}.new", self.storage).check()
        self._check_target()
        return [self.path, *(os.path.join(self.path, name) for name in stores.METADATA)]

    def build(self, mosaic: Mosaic, slabs: Slabs, folder: str) -> None:
        self._staged = os.path.join(folder, "store")
        chunked = self.chunk_shapes(mosaic, "biufc")
        written: list[str] = []
        for variable, chunk_shape in chunked.items():
            os.makedirs(os.path.join(self._staged, variable.name), exist_ok=True)
            blocks = self.blocks(variable, chunk_shape)
            start, stop = (len(blocks) * at // self.instances for at in (self.instance, self.instance + 1))
            for block in blocks[start:stop]:
                written += self._put_chunks(variable, chunk_shape, block, slabs)
        if self.instance == 0:
            # Apart from the chunks, which the other instances are adding meanwhile.
            described = os.path.join(folder, "metadata")
            with as_input_error(self.path, "cannot be written"), _quietly():
                self._write_metadata(mosaic.groups(chunked, slabs), chunked, described)
            shutil.copytree(described, self._staged, copy_function=_copy_durably, dirs_exist_ok=True)
        for path in written:
            sync(path)

    def publish(self) -> None:
        self._check_target()
        if urls.is_url(self.target):
            self._upload()
            return
        if os.path.exists(self.target):  # A folder cannot replace another in one step.
            shutil.copymode(self.target, self._staged)
            os.rename(self.target, f"{self._staged}.old")
        os.rename(self._staged, self.target)

    def _upload(self) -> None:
        """A bucket cannot rename. So an earlier store first loses its arrays, and the new one's are declared last.

        A reader never finds a mixture, and the mark of a group stays, so that a job which is run again may replace it.
        """
        new = [str(path.relative_to(self._staged)) for path in Path(self._staged).rglob("*") if path.is_file()]
        with urls.file_system(self.target, self.storage) as (system, root):
            old = [name for path in system.find(root) if (name := os.path.relpath(path, root)) != ".zgroup"]
            urls.make_folder_for(system, mark := f"{root}/.zgroup")
            system.pipe_file(mark, b'{"zarr_format": 2}')
            for names in filter(None, _metadata_and_chunks(old)):
                system.rm([f"{root}/{name}" for name in names])
            for names in filter(None, reversed(_metadata_and_chunks(new))):
                system.put([f"{self._staged}/{name}" for name in names], [f"{root}/{name}" for name in names])
            if ".zgroup" not in new:
                system.rm_file(mark)

    def _check_target(self) -> None:
        names = names_in_folder(self.target, self.storage)
        if (names or os.path.isfile(self.target)) and set(names).isdisjoint(stores.METADATA):
            raise InputError(f"{self.path}: it is no Zarr store, so it is not replaced; remove it, or name another")

    def _put_chunks(self, variable: JoinedVariable, shape: Sequence[int], block: Block, slabs: Slabs) -> Iterator[str]:
        def path_of(box: Sequence[slice]) -> str:
            numbers = [str((it.start + at.start) // n) for it, at, n in zip(block.region, box, shape, strict=True)]
            name = ".".join(numbers if self.zarr_format == 2 else ["c", *numbers])
            return os.path.join(self._staged, variable.name, name)

        if ready := variable.ready_file(block, shape, slabs):
            try:
                os.link(ready, path := path_of([slice(0, n) for n in shape]))  # A checkpoint may need the slab.
            except OSError:
                shutil.copyfile(ready, path)
            yield path
            return
        values = variable.values(block, slabs)
        for box in boxes(values.shape, shape):
            if (chunk := values[box]).shape != shape:  # A chunk at the edge is stored at full size.
                chunk = np.pad(chunk, [(0, full - own) for full, own in zip(shape, chunk.shape, strict=True)])
            slabs.write(path := path_of(box), chunk)
            yield path

    def _write_metadata(
        self, groups: dict[str, xr.Dataset], chunked: dict[JoinedVariable, tuple[int, ...]], folder: str
    ) -> None:
        """xarray describes the chunked variables while they are empty, and they then get their shapes."""
        options: dict[str, Any] = {"zarr_format": self.zarr_format, "consolidated": False}
        for group, dataset in groups.items():
            for text in (it for it in dataset.variables.values() if it.dtype.kind in "SO" and self.zarr_format == 3):
                text.attrs.pop("_FillValue", None)  # xarray has none for text in this version.
            own = {leaf(it.name): it for it in chunked if group_of(it.name) == group}
            empty = {
                name: (tuple(map(leaf, it.dims)), np.empty([0] * len(it.dims), it.dtype), it.attrs)
                for name, it in own.items()
            }
            encoding = {name: {"chunks": chunked[it], **self._chunk_encoding()} for name, it in own.items()}
            xr.Dataset(empty).to_zarr(folder, group=group or None, mode="a", encoding=encoding, **options)
            for variable in own.values():
                zarr.open_array(folder, path=variable.name, mode="r+").resize(variable.shape)
            dataset.to_zarr(folder, group=group or None, mode="a", **options)
        zarr.consolidate_metadata(folder)

    def _chunk_encoding(self) -> dict[str, Any]:
        """Says how the slabs are packed and named, whatever zarr's own defaults are."""
        if self.zarr_format == 2:
            return {"compressors": self.codec and [self.codec]} if 3 in _FORMATS else {"compressor": self.codec}
        from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ZstdCodec

        codec: Any = None
        if self.compression == "lz4":
            codec = BloscCodec(cname="lz4", clevel=self.level, shuffle="shuffle")
        elif self.codec:
            codec = (ZstdCodec if self.compression == "zstd" else GzipCodec)(level=self.level)
        return {
            "serializer": BytesCodec(endian="little"),
            "compressors": codec and [codec],
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        }


def _metadata_and_chunks(names: list[str]) -> tuple[list[str], list[str]]:
    metadata = [name for name in names if os.path.basename(name).startswith((".z", "zarr.json"))]
    return metadata, sorted({*names} - {*metadata})


def _copy_durably(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    sync(target)


@contextmanager
def _quietly() -> Iterator[None]:
    """xarray warns if a store has no consolidated metadata, and zarr if it has."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*[Cc]onsolidated metadata")
        yield
