"""Arrays that are no Datasets: .npy, a dataset of HDF5, TIFF, and for zarr.py a bare array or a level of OME-Zarr.

Each is shown to the reader as a Dataset of one variable, whose values the format's own library reads when asked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing  # As xarray's guide to new backends has it.

from hws.io import options
from hws.io.columns.records import Unfit
from hws.io.files.opening import Source
from hws.io.grids.reader import GridReader
from hws.io.npy import StoredArray


class _Lazy(xr.backends.BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[tuple[Any, ...]], Any]) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, lambda key: np.asarray(self._read(key)))


@dataclass(eq=False, kw_only=True)
class PlainReader(GridReader):
    #: The names of the dimensions. By default the file's, or else the last of t, z, y and x.
    dims: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "dims")

    def is_plain(self, source: Source) -> bool:
        return True

    def as_groups(
        self, array: Any, dims: Sequence[Any] = (), attrs: Mapping[str, Any] = {}, read: Any = None, name: str = "data"
    ) -> dict[str, xr.Dataset]:
        """`dims` are the names that the file has, which count if it has one for each dimension."""
        count = len(array.shape)
        if np.dtype(array.dtype).kind not in "biufcmM":
            raise Unfit(f"an array of {array.dtype} cannot be cut into pieces; read it as rows")
        if self.dims and len(self.dims) != count:
            raise Unfit(f"`dims` has {len(self.dims)} names, and the array has the shape {array.shape}")
        if self.dims or len(set(filter(None, dims))) != count:
            numbered = [f"dim_{number}" for number in range(count)]  # As xarray names them.
            is_numbered = count > 4 or not {self.split, *self.cutting.dims()}.isdisjoint(numbered)
            dims = self.dims or (numbered if is_numbered else "tzyx"[4 - count :])
        chunks = dict(zip(dims, getattr(array, "chunks", None) or (), strict=False))
        read = read or array.__getitem__
        lazy = _Lazy(array.shape, array.dtype, read)
        if self.split and self.split not in tuple(dims):  # The files are stacked.
            dims = (self.split, *dims)
            lazy = _Lazy((1, *array.shape), array.dtype, lambda key: np.asarray(read(key[1:]))[None][key[0]])
        values = indexing.LazilyIndexedArray(lazy)
        return {"": xr.Dataset({name: xr.Variable(tuple(dims), values, attrs, {"preferred_chunks": chunks})})}


class NpyArrayReader(PlainReader):
    """Cuts the arrays of .npy files into pieces that are xarray DataArrays."""

    @contextmanager
    def open(self, source: Source, only_top: bool) -> Iterator[dict[str, xr.Dataset]]:
        with self.local(source) as source, source.open() as file:
            stored = StoredArray(file, str(source), source.size)

            def read(key: tuple[Any, ...]) -> np.ndarray:
                """It is mapped anew each time, since the pages that a map has touched count as the rank's memory."""
                order: Any = "F" if stored.by_columns else "C"
                mapped = np.memmap(str(source.local_path), stored.dtype, "r", stored.start, stored.shape, order)
                return np.array(mapped[key], order="C")

            yield self.as_groups(stored, read=read)


@dataclass(eq=False, kw_only=True)
class Hdf5ArrayReader(PlainReader):
    """Cuts a dataset of HDF5 files into pieces that are xarray DataArrays."""

    #: By default, the only one that the file has.
    dataset: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, str, "a name", "dataset")

    @contextmanager
    def open(self, source: Source, only_top: bool) -> Iterator[dict[str, xr.Dataset]]:
        from hws.io.hdf5.columns import named_items, paths_in
        from hws.io.hdf5.files import Hdf5Input
        from hws.io.hdf5.values import text_attribute

        with self.local(source) as source, Hdf5Input(source, raw=False) as file:
            if len(names := [self.dataset] if self.dataset else paths_in(file.root)) != 1:
                raise Unfit(f"name the array to cut with `dataset`; it has {', '.join(names) or 'none'}")
            (array,) = named_items(file, names, allows_frame=False).values()
            file.check(array)
            dims = [it.label or (it[0].name.rpartition("/")[2] if len(it) else None) for it in array.dims]
            attrs = {key: text_attribute(array, key) or it for key, it in array.attrs.items()}
            plain = {
                key: it[0] if np.shape(it) == (1,) else it
                for key, it in attrs.items()
                if np.asarray(it).dtype.kind in "iufU" and np.ndim(it) < 2 and not key.startswith("_Netcdf4")
            }
            yield self.as_groups(array, dims, plain, name=array.name.rpartition("/")[2])


@dataclass(eq=False, kw_only=True)
class PyramidReader(PlainReader):
    #: Of an image that is stored in several resolutions. 0 is the finest.
    level: int = 0

    def of_level(self, levels: Sequence[Any]) -> Any:
        if type(self.level) is not int or not 0 <= self.level < len(levels):
            raise Unfit(f"`level` must be from 0 to {len(levels) - 1} here, not {self.level!r}")
        return levels[self.level]


class TiffReader(PyramidReader):
    """Cuts the first series of images in TIFF files into pieces that are xarray DataArrays."""

    @contextmanager
    def open(self, source: Source, only_top: bool) -> Iterator[dict[str, xr.Dataset]]:
        import tifffile
        import zarr

        with ExitStack() as stack:
            file = stack.enter_context(tifffile.TiffFile(str(stack.enter_context(self.local(source)).local_path)))
            series = file.series[0]
            axes = self.of_level(series.levels).axes.lower()
            array = zarr.open(stack.enter_context(series.aszarr(level=self.level)), mode="r")
            # "q" and "i" are tifffile's letters for a dimension of unknown meaning.
            yield self.as_groups(array, axes if "z" in axes else axes.replace("q", "z", 1).replace("i", "z", 1))
