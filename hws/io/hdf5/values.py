"""From what an HDF5 dataset stores to the values that it stands for: text, and the CF conventions for numbers."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import h5py
import numpy as np

from hws.io.columns import arrays
from hws.io.columns.records import Unfit

_AS_STORED = "raw = true gives the numbers as they are stored"


class Column(NamedTuple):
    dataset: h5py.Dataset
    #: Of one row.
    dtype: np.dtype
    #: Takes some rows of the dataset.
    decode: Callable[[np.ndarray], np.ndarray]
    packing: Packing | None = None


def attribute(item: Any, name: str) -> Any:
    """None if there is none. Most datasets have no attributes, and `attrs.get` is slow to say so."""
    return item.attrs[name] if h5py.h5a.exists(item.id, name.encode()) else None


def text_attribute(item: Any, name: str) -> str:
    """Empty if there is none."""
    value = attribute(item, name)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def is_netcdf(dataset: h5py.Dataset) -> bool:
    marks = (b"_Netcdf4Coordinates", b"_Netcdf4Dimid")
    if any(h5py.h5a.exists(dataset.id, mark) for mark in marks):
        return True
    return h5py.h5a.exists(dataset.id, b"_NCProperties", obj_name=b"/")


def differing_attribute(part: h5py.Dataset, whole: h5py.Dataset) -> str | None:
    """One that gives the numbers of `part` another meaning than they have in the virtual dataset `whole`."""
    for name in ("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value"):
        own = attribute(part, name)
        # A NaN is missing wherever it stands.
        if (
            own is not None
            and np.all(own == own)
            and np.ravel(own).tolist() != np.ravel(attribute(whole, name)).tolist()
        ):
            return name
    return None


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
        result[place] = (items.view(item) if _h5py_forgets_to_swap() else items).astype(native)
    return result


@functools.cache
def _h5py_forgets_to_swap() -> bool:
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


class Packing:
    """What a dataset's attributes say of its numbers. A missing number becomes NaN."""

    def __init__(self, dataset: h5py.Dataset, stored: np.dtype) -> None:
        self._dataset = dataset
        is_unsigned = text_attribute(dataset, "_Unsigned").lower()
        kind = {"true": "u", "false": "i"}.get(is_unsigned, stored.kind) if stored.kind in "iu" else "f"
        #: Numbers that are `_stored` stand for those with the same bits in `_packed`.
        self._stored, self._packed = stored, np.dtype(f"{kind}{stored.itemsize}")
        self._scale, self._offset = self._factor("scale_factor", 1), self._factor("add_offset", 0)
        factors = [factor for factor in (self._scale, self._offset) if factor is not None]
        self._is_scaled = bool(factors)
        self._marks = [*self._missing("_FillValue"), *self._missing("missing_value"), *self._missing("MissingValue")]
        self._limits = self._valid_range()
        #: The attributes say that numbers may be missing.
        self.declares_missing = bool(self._marks) or self._limits != (None, None)
        self._marks += self._unwritten()
        self.may_be_missing = self.declares_missing or bool(self._marks)
        self.dtype = self._packed
        if self._is_scaled:
            given = [self._numbers(name) for name in ("scale_factor", "add_offset") if name in dataset.attrs]
            self.dtype = np.result_type(self._packed, np.float32, *(numbers.dtype for numbers in given))
        #: Whether the values differ from those that are stored, leaving aside missing ones.
        self.is_packed = self.dtype != stored or self._is_scaled

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Integers stay integers unless one of them is missing."""
        if not (self.is_packed or self.may_be_missing):
            return stored
        packed = stored.astype(self._stored, copy=False).view(self._packed)
        values = packed.astype(self.dtype) if self._is_scaled else packed
        if self._scale is not None:
            values *= self._scale
        if self._offset is not None:
            values += self._offset
        missing = self._is_missing(packed, values)
        if not missing.any():
            return values
        if values.dtype.kind != "f":
            try:
                values = arrays.cast(np.where(missing, 0, values).astype(values.dtype), np.dtype(float))
            except Unfit as error:
                raise Unfit(f'"{self._dataset.name}" has missing values: {error}; {_AS_STORED}') from None
        values[missing] = np.nan
        return values

    def _is_missing(self, packed: np.ndarray, values: np.ndarray) -> np.ndarray:
        missing = np.zeros(packed.shape, bool)
        for mark in self._marks:
            missing |= packed == mark
        for limit, is_beyond in zip(self._limits, (np.less, np.greater), strict=True):
            if limit is not None:
                # Limits are of the packed numbers, unless their type shows that they are of the values.
                is_of_values = self._is_scaled and limit.dtype.kind == "f" and packed.dtype.kind != "f"
                missing |= is_beyond(values if is_of_values else packed, limit)
        return missing

    def _numbers(self, name: str) -> np.ndarray:
        value = attribute(self._dataset, name)
        numbers = np.ravel([] if value is None or isinstance(value, h5py.Empty) else value)
        if numbers.dtype.kind in "iuf":
            return numbers.astype(numbers.dtype.newbyteorder("="))
        try:
            return numbers.astype(float)
        except (TypeError, ValueError):
            return np.empty(0)

    def _factor(self, name: str, neutral: int) -> Any:
        if name not in self._dataset.attrs:
            return None
        numbers = self._numbers(name)
        if len(numbers) != 1 or not np.isfinite(numbers[0]):
            shown = f"{self._dataset.attrs[name]!s:.60}"
            raise Unfit(f'the {name} of "{self._dataset.name}" is {shown}, which is not one number; {_AS_STORED}')
        return None if numbers[0] == neutral else numbers[0]

    def _as_packed(self, numbers: np.ndarray) -> np.ndarray:
        if numbers.dtype == self._stored:
            return numbers.view(self._packed)
        with np.errstate(over="ignore"):  # 1e20 in an attribute means the nearest float32 in the data.
            return numbers.astype(self._packed) if self._packed.kind == "f" else numbers

    def _missing(self, name: str) -> list[Any]:
        numbers = self._as_packed(self._numbers(name))
        if self._packed.kind == "f":
            return [number for number in numbers if not np.isnan(number)]
        whole = [int(number) for number in numbers if np.isfinite(number) and number == int(number)]
        if self._packed != self._stored:
            signed = np.iinfo(self._stored)
            whole = [n if not signed.min <= n <= signed.max else self._same_bits(n) for n in whole]
        bounds = np.iinfo(self._packed)
        return [self._packed.type(number) for number in whole if bounds.min <= number <= bounds.max]

    def _same_bits(self, stored: int) -> int:
        return int(np.array(stored, self._stored).view(self._packed))

    def _valid_range(self) -> tuple[Any, Any]:
        both = self._as_packed(self._numbers("valid_range"))
        if len(both) == 2:
            low, high = both
        else:
            low, high = (next(iter(self._as_packed(self._numbers(name))), None) for name in ("valid_min", "valid_max"))
        if low is not None and high is not None and low > high:
            raise Unfit(f'the valid range of "{self._dataset.name}", {low} to {high}, is empty; {_AS_STORED}')
        return low, high

    def _unwritten(self) -> list[Any]:
        """netCDF's own mark for a variable with no `_FillValue`. Bytes have none."""
        stored = self._stored
        if "_FillValue" in self._dataset.attrs or stored.itemsize == 1 or not is_netcdf(self._dataset):
            return []
        marks = {"i2": -32767, "u2": 65535, "i4": -(2**31) + 1, "u4": 2**32 - 1, "i8": -(2**63) + 2, "u8": 2**64 - 2}
        mark = (marks | {"f4": 15 * 2.0**119, "f8": 15 * 2.0**119}).get(stored.str[1:])
        return [] if mark is None else list(np.array([mark], stored).view(self._packed))
