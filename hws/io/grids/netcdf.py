"""NetCDF files: classic ones and netCDF-4 are read, and netCDF-4 is written."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from hws.errors import InputError
from hws.io.files import signatures
from hws.io.files.opening import Source, as_input_error
from hws.io.grids.groups import group_of, leaf
from hws.io.grids.mosaic import JoinedVariable, Mosaic
from hws.io.grids.netcdf_library import netCDF4
from hws.io.grids.reader import GridReader
from hws.io.grids.spool import Slabs
from hws.io.grids.writer import GridWriter
from hws.io.reading.shares import ReadPlan
from hws.io.writing.output import Output

#: The bytes of a count and of an offset in the header of a classic file.
_WIDTHS = {"NETCDF3_CLASSIC": (4, 4), "NETCDF3_64BIT_OFFSET": (4, 8), "NETCDF3_64BIT_DATA": (8, 8)}
#: The bytes of the file's signature, of the tag before a list, and of the code of a type.
_TAG = 4


class NetcdfReader(GridReader):
    """Reads NetCDF files, classic or netCDF-4, as pieces that are xarray Datasets."""

    is_netcdf = True

    def plan(self) -> ReadPlan:
        """An empty file is one whose download or writing failed, since even one with no values has a header."""
        plan = super().plan()
        empty = [(source, f"{source}: the file is empty") for source in plan.sources if source.size == 0]
        if empty and not self.skipped_input.allowed:
            raise InputError(f'{empty[0][1]}; replace it, or leave such files out with errors = "skip"')
        return plan._replace(damaged=[*plan.damaged, *empty])

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        return wanted if source.local_path else []

    @contextmanager
    def open(self, source: Source, only_top: bool) -> Iterator[dict[str, xr.Dataset]]:
        with self.local(source) as source, _opened(source) as file:
            if (source.size or 0) < (size := _least_size(file)):
                raise InputError(f"{source}: the file is truncated: it has {source.size} bytes, and needs {size}")
            paths = [""] if only_top else _group_paths(file)
            if self.cutting.dims() and file.data_model.startswith("NETCDF4"):  # No chunk will be asked for twice.
                for variable in (it for it in file.variables.values() if it.ndim > 1):
                    variable.set_var_chunk_cache(0)
            stores = {path: xr.backends.NetCDF4DataStore(file, path or self.group) for path in paths}
            yield {
                path: xr.open_dataset(it, engine="store", cache=False, decode_cf=False) for path, it in stores.items()
            }


def _group_paths(group: netCDF4.Dataset) -> list[str]:
    return [group.path.lstrip("/"), *(path for child in group.groups.values() for path in _group_paths(child))]


def _least_size(file: Any) -> int:
    """Of a classic file's header and values. The library reads what a truncated one lacks as zeros, silently."""
    if file.data_model not in _WIDTHS:
        return 0
    count, offset = _WIDTHS[file.data_model]

    def counted(value: Any) -> int:
        size = len(value.encode("ascii", "replace")) if isinstance(value, str) else np.asarray(value).nbytes
        return count + size + -size % 4

    def attributes(owner: Any) -> int:
        return _TAG + count + sum(counted(name) + _TAG + counted(owner.getncattr(name)) for name in owner.ncattrs())

    size = _TAG + count + attributes(file)
    size += _TAG + count + sum(counted(name) + count for name in file.dimensions)
    size += _TAG + count
    for name, variable in file.variables.items():
        size += counted(name) + count * (1 + variable.ndim) + attributes(variable) + _TAG + count + offset
        size += int(variable.size) * variable.dtype.itemsize
    return size


def _opened(source: Source) -> netCDF4.Dataset:
    with as_input_error(source, "cannot be read as NetCDF"):
        try:
            return netCDF4.Dataset(str(source.local_path))
        except OSError:
            with source.open() as file:
                signatures.check_not_another_format(str(source), file.read(signatures.HEAD_BYTES), "netCDF")
            raise


class NetcdfWriter(GridWriter):
    """Joins xarray pieces into one netCDF-4 file. Several cannot write that, so the first instance copies them all."""

    compressions: ClassVar = {"none": (0, 0), "gzip": (1, 9)}
    if netCDF4.__has_zstandard_support__:
        compressions["zstd"] = (1, 22)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._output = Output(self.path, self.storage)

    def files(self) -> list[str]:
        self._output.check()
        return [self.path]

    def build(self, mosaic: Mosaic, slabs: Slabs, folder: str) -> None:
        if self.instance:
            return
        path, chunked = self._output.seekable_path(), self.chunk_shapes(mosaic, "biuf")
        with as_input_error(self.path, "cannot be written"):
            parts = mosaic.groups(chunked, slabs)
            # An unlimited dimension gets its length from the first variable that is written along it.
            growing = mosaic.unlimited & {dim for variable in chunked for dim in variable.dims}
            with_values = {posixpath.join(group, str(dim)) for group, part in parts.items() for dim in part.dims}
            left_to_xarray = (mosaic.unlimited - growing) & with_values
            with netCDF4.Dataset(path, "w") as file:
                for name, axis in mosaic.axes.items():
                    if name not in left_to_xarray:
                        length = None if name in growing else axis.length
                        (file.createGroup(group_of(name)) if "/" in name else file).createDimension(leaf(name), length)
                for variable, chunk_shape in chunked.items():
                    stored = self._define(variable, chunk_shape, file)
                    for block in self.blocks(variable, chunk_shape):
                        stored[block.region] = variable.values(block, slabs)
            for group, dataset in parts.items():
                unlimited = [leaf(dim) for dim in left_to_xarray if group_of(dim) == group]
                dataset.to_netcdf(path, mode="a", group=group or None, engine="netcdf4", unlimited_dims=unlimited)
        self._output.close()

    def _define(self, variable: JoinedVariable, chunk_shape: tuple[int, ...], file: netCDF4.Dataset) -> Any:
        attrs, dtype = dict(variable.attrs), variable.dtype
        if dtype.kind == "b":  # As xarray stores them.
            attrs["dtype"], dtype = "bool", np.dtype(np.int8)
        elif dtype == np.float16:
            dtype = np.dtype(np.float32)
        options: dict[str, Any] = {"fill_value": attrs.pop("_FillValue", np.nan if dtype.kind == "f" else None)}
        if self.compression != "none":
            options |= {"compression": "zlib" if self.compression == "gzip" else "zstd", "complevel": self.level}
        dims = tuple(map(leaf, variable.dims))
        stored = file.createVariable(variable.name, dtype.str[1:], dims, chunksizes=chunk_shape, **options)
        stored.setncatts(attrs)
        stored.set_auto_maskandscale(False)
        return stored

    def publish(self) -> None:
        self._output.commit()

    def discard(self) -> None:
        self._output.discard()
        super().discard()
