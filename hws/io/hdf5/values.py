"""From what an HDF5 dataset stores to the values that it stands for, as its attributes say: text, units and packing."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import h5py
import numpy as np

from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.packing import ENCODING, LIMITS, MARKS, Packing

_SAME_CALENDARS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


class Column(NamedTuple):
    dataset: h5py.Dataset
    #: The type of one decoded row.
    dtype: np.dtype
    #: Turns some stored rows of the dataset into values.
    decode: Callable[[np.ndarray], np.ndarray]
    packing: Packing | None = None


def column_of(dataset: h5py.Dataset, encoding: str, raw: bool) -> Column:
    def native(item: np.dtype) -> np.dtype:
        """Kernels need this machine's byte order, and text as str objects."""
        if (inner := arrays.ragged_item(item)) is not None:
            return h5py.vlen_dtype(inner.newbyteorder("="))
        if h5py.check_ref_dtype(item):
            raise Unfit(
                f'"{dataset.name}" holds references, which mean nothing outside the file; name other `datasets`'
            )
        return np.dtype(object) if h5py.check_string_dtype(item) else np.dtype(item.str).newbyteorder("=")

    row = arrays.row_type(arrays.with_item_types(dataset.dtype, native), dataset.shape[1:])
    if raw or row.base.kind not in "iuf" or not (h5py.h5a.get_num_attrs(dataset.id) or is_netcdf(dataset)):
        return Column(dataset, row, lambda stored: with_text(stored, encoding))
    attrs = {name: attribute(dataset, name) for name in (*ENCODING, *LIMITS, *MARKS)}
    attrs = {name: [] if isinstance(it, h5py.Empty) else it for name, it in attrs.items() if it is not None}
    attrs["_Unsigned"] = text_attribute(dataset, "_Unsigned")
    packing = Packing(dataset.name, attrs, row.base, is_netcdf(dataset), "raw = true")
    return Column(dataset, np.dtype((packing.dtype, row.shape)), packing.decode, packing)


def with_text(array: np.ndarray, encoding: str) -> np.ndarray:
    if array.dtype.names:
        return arrays.with_fields(array, lambda field: with_text(field, encoding))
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


def attribute(item: Any, name: str) -> Any:
    """None if the item lacks it. Most datasets have no attributes, and `attrs.get` is slow to say so."""
    return item.attrs[name] if h5py.h5a.exists(item.id, name.encode()) else None


def text_attribute(item: Any, name: str) -> str:
    """Empty if the item lacks it, or if it is not text."""
    value = attribute(item, name)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


def is_netcdf(dataset: h5py.Dataset) -> bool:
    marks = {b"_Netcdf4Coordinates": b".", b"_Netcdf4Dimid": b".", b"_NCProperties": b"/"}
    return any(h5py.h5a.exists(dataset.id, mark, obj_name=owner) for mark, owner in marks.items())


def scales_of(dataset: h5py.Dataset) -> list[set[h5py.Dataset]]:
    """The dimension scales of each axis. A scale is its own first axis."""
    scales: list[set[h5py.Dataset]] = [set() for _ in dataset.shape]
    listed = attribute(dataset, "DIMENSION_LIST")
    for axis, references in zip(scales, () if listed is None else listed, strict=False):
        for reference in references:
            with suppress(KeyError, ValueError, OSError):  # The dataset was copied without its scales.
                axis.add(dataset.file[reference])
    if text_attribute(dataset, "CLASS") == "DIMENSION_SCALE":
        scales[0].add(dataset)
    return scales


def units_of(dataset: h5py.Dataset) -> dict[str, str]:
    """Its "units", and for times its "calendar". The bounds of a coordinate have those of the coordinate."""
    units = text_attribute(dataset, "units")
    if not units and dataset.ndim == 2:
        for scale in scales_of(dataset)[0]:
            if scale.ndim == 1 and text_attribute(scale, "bounds") == dataset.name.rpartition("/")[2]:
                return units_of(scale)
    if " since " in units:
        return {"units": units, "calendar": text_attribute(dataset, "calendar") or "standard"}
    return {"units": units} if units else {}


def differing_unit(one: dict[str, str], other: dict[str, str]) -> str | None:
    """The first attribute that both have, and that differs in more than its spelling.

    Rows carry no units, so datasets that are read as one column must have the same.
    """
    return next((name for name in one if name in other and _plain(one[name]) != _plain(other[name])), None)


def _plain(text: str) -> str | tuple[str, list[float]]:
    """So that "days since 2000-1-1" equals "days since 2000-01-01T00:00:00Z"."""
    unit, _, epoch = text.strip().partition(" since ")
    if not (date := re.fullmatch(r"(\d+)-(\d+)-(\d+)(?:[ T](\d+):(\d+)(?::(\d+\.?\d*))?)? ?(?:Z|UTC|\+00:00)?", epoch)):
        return _SAME_CALENDARS.get(text.lower(), text.strip())
    return unit.lower().removesuffix("s"), [float(part or 0) for part in date.groups()]


def differing_attribute(part: h5py.Dataset, whole: h5py.Dataset) -> str | None:
    """An attribute that gives the numbers of `part` another meaning than they have in the virtual dataset `whole`."""
    for name in ENCODING:
        own = attribute(part, name)
        if own is None or np.any(own != own):  # A NaN is missing wherever it stands.
            continue
        if np.ravel(own).tolist() != np.ravel(attribute(whole, name)).tolist():
            return name
    return differing_unit(units_of(part), units_of(whole))
