"""Reads the attributes of HDF5 groups and datasets."""

from __future__ import annotations

from typing import Any

import h5py
import numpy as np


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
