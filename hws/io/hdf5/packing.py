"""Reads the attributes that say what the numbers of an HDF5 dataset stand for."""

from __future__ import annotations

import h5py
import numpy as np

from hws.io import packing
from hws.io.hdf5.attributes import attribute, is_netcdf, text_attribute
from hws.io.hdf5.units import differing_unit, units_of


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
