"""From what an HDF5 dataset stores to the values that it stands for: text, native and unpacked numbers."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import NamedTuple

import h5py
import numpy as np

from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.hdf5.attributes import Packing, is_netcdf


class Column(NamedTuple):
    dataset: h5py.Dataset
    #: The type of one decoded row.
    dtype: np.dtype
    #: Turns some stored rows of the dataset into values.
    decode: Callable[[np.ndarray], np.ndarray]
    packing: Packing | None = None


def column_of(dataset: h5py.Dataset, encoding: str, raw: bool) -> Column:
    row = arrays.row_type(_native(dataset.dtype, dataset), dataset.shape[1:])
    is_described = h5py.h5a.get_num_attrs(dataset.id) or is_netcdf(dataset)
    if raw or row.base.kind not in "iuf" or not is_described:
        return Column(dataset, row, lambda stored: with_text(stored, encoding))
    packing = Packing(dataset, row.base)
    return Column(dataset, np.dtype((packing.dtype, row.shape)), packing.decode, packing)


def with_text(array: np.ndarray, encoding: str) -> np.ndarray:
    if array.dtype.names:
        decoded = {name: with_text(array[name], encoding) for name in array.dtype.names}
        return arrays.structured(decoded, array.ndim)
    if (item := arrays.ragged_item(array.dtype)) is not None and not item.isnative:
        return _with_native_items(array, item)
    if not h5py.check_string_dtype(array.dtype):
        return array
    try:
        texts = [value.decode(encoding) for value in array.ravel().tolist()]
    except UnicodeDecodeError as error:
        raise Unfit(f"{error.object!r:.80} is not valid {encoding}; see the `encoding` option") from None
    return np.array(texts, object).reshape(array.shape)


def _with_native_items(array: np.ndarray, item: np.dtype) -> np.ndarray:
    native = item.newbyteorder("=")
    result = np.empty(array.shape, h5py.vlen_dtype(native))
    for place, items in np.ndenumerate(array):
        result[place] = (items.view(item) if _h5py_ignores_byte_order() else items).astype(native)
    return result


@functools.cache
def _h5py_ignores_byte_order() -> bool:
    """Some versions give variable-length arrays of the other byte order as if they were of this one."""
    swapped = np.dtype("i2").newbyteorder()
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("probe", (1,), h5py.vlen_dtype(swapped))
        dataset[0] = np.array([1, 2], swapped)
        return bool(dataset[0][0] != 1)


def _native(dtype: np.dtype, dataset: h5py.Dataset) -> np.dtype:
    """Kernels need this machine's byte order, and text as str objects."""
    if dtype.names:
        return arrays.record_type({name: _native(dtype[name], dataset) for name in dtype.names})
    if dtype.shape:
        return arrays.row_type(_native(dtype.base, dataset), dtype.shape)
    if (item := arrays.ragged_item(dtype)) is not None:
        return h5py.vlen_dtype(item.newbyteorder("="))
    if h5py.check_ref_dtype(dtype):
        raise Unfit(f'"{dataset.name}" holds references, which mean nothing outside the file; name other `datasets`')
    return np.dtype(object) if h5py.check_string_dtype(dtype) else np.dtype(dtype.str).newbyteorder("=")
