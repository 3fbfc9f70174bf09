"""Reads the attributes of HDF5 groups and datasets, which say what the numbers stand for: units, scales and packing."""

from __future__ import annotations

import re
from typing import Any

import h5py
import numpy as np

from hws.io import packing

_SAME_CALENDARS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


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
    marks = (b"_Netcdf4Coordinates", b"_Netcdf4Dimid")
    if any(h5py.h5a.exists(dataset.id, mark) for mark in marks):
        return True
    return h5py.h5a.exists(dataset.id, b"_NCProperties", obj_name=b"/")


def scales_of(dataset: h5py.Dataset) -> list[set[h5py.Dataset]]:
    """The dimension scales of each axis. A scale is its own first axis."""
    scales: list[set[h5py.Dataset]] = [set() for _ in dataset.shape]
    listed = attribute(dataset, "DIMENSION_LIST")
    for axis, references in zip(scales, () if listed is None else listed, strict=False):
        for reference in references:
            try:
                axis.add(dataset.file[reference])
            except (KeyError, ValueError, OSError):  # The dataset was copied without its scales.
                continue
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
    for name in packing.ENCODING:
        own = attribute(part, name)
        if own is None or np.any(own != own):  # A NaN is missing wherever it stands.
            continue
        if np.ravel(own).tolist() != np.ravel(attribute(whole, name)).tolist():
            return name
    return differing_unit(units_of(part), units_of(whole))


class Packing(packing.Packing):
    remedy = "raw = true gives the numbers as they are stored"

    def __init__(self, dataset: h5py.Dataset, stored: np.dtype) -> None:
        attrs = {name: attribute(dataset, name) for name in (*packing.ENCODING, *packing.LIMITS, *packing.MARKS)}
        attrs = {name: [] if isinstance(it, h5py.Empty) else it for name, it in attrs.items() if it is not None}
        attrs["_Unsigned"] = text_attribute(dataset, "_Unsigned")
        super().__init__(dataset.name, attrs, stored, is_netcdf(dataset))
