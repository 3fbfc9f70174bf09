"""Compares the units of datasets that are read as one column. Rows carry no units, so there they must be the same."""

from __future__ import annotations

import re

import h5py

from hws.io.hdf5.attributes import scales_of, text_attribute

_SAME_CALENDARS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}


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
    """The first attribute that both have, and that differs in more than its spelling."""
    return next((name for name in one if name in other and _plain(one[name]) != _plain(other[name])), None)


def _plain(text: str) -> str | tuple[str, list[float]]:
    """So that "days since 2000-1-1" equals "days since 2000-01-01T00:00:00Z"."""
    unit, _, epoch = text.strip().partition(" since ")
    if not (date := re.fullmatch(r"(\d+)-(\d+)-(\d+)(?:[ T](\d+):(\d+)(?::(\d+\.?\d*))?)? ?(?:Z|UTC|\+00:00)?", epoch)):
        return _SAME_CALENDARS.get(text.lower(), text.strip())
    return unit.lower().removesuffix("s"), [float(part or 0) for part in date.groups()]
