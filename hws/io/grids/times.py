"""Gives the times of all pieces one type.

xarray decodes to datetime64 where that can hold the dates, and else to cftime's objects. So the files of a run that
passes the year 2262 come in both types.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.grids import groups

#: In the years that datetime64[ns] can hold, these have its dates.
_GREGORIAN = {"standard", "proleptic_gregorian"}


def in_one_type(name: str, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Arrays of anything but times are left as they are."""
    samples = {part.flat[0].calendar: part.flat[0] for part in parts if part.size and hasattr(part.flat[0], "calendar")}
    types = {part.dtype for part in parts if part.dtype.kind == "M"}
    if len(samples) + len(types) < 2:
        return list(parts)
    if samples and not samples.keys() <= _GREGORIAN:
        one, other, *_ = *sorted(samples), "standard"
        raise Unfit(
            f'"{name}" has the calendar "{one}" in one piece, and "{other}" in another; '
            "give them one with `convert_calendar`"
        )
    if not samples:
        return [arrays.cast(part, np.result_type(*types)) if part.dtype in types else part for part in parts]
    return [_as_cftime(name, part, samples[min(samples)]) for part in parts]


def _as_cftime(name: str, times: np.ndarray, sample: Any) -> np.ndarray:
    if times.dtype.kind not in "MO":
        return times
    if pd.isnull(times).any():
        raise Unfit(f'"{name}" has missing times, and dates that only cftime holds; read with decode_times = false')
    if times.dtype.kind == "O":
        return np.vectorize(
            lambda date: date if date.calendar == sample.calendar else date.change_calendar(sample.calendar), [object]
        )(times)
    # Rounded, as cftime rounds when it decodes.
    dates = pd.DatetimeIndex(times.ravel()).round("us").to_pydatetime()
    converted = [type(sample)(*date.timetuple()[:6], date.microsecond) for date in dates]
    return np.array(converted, object).reshape(times.shape)


def share_units(dataset: xr.Dataset) -> None:
    """The CF conventions want times and their bounds in one unit, which must be fine enough for both."""
    for name, times in dataset.variables.items():
        bounds = dataset.variables.get(groups.bounds_of(dataset, str(name)))
        if bounds is not None and times.dtype.kind in "MO":
            both = xr.Variable(
                "time", np.concatenate(in_one_type(str(name), [times.values.ravel(), bounds.values.ravel()]))
            )
            if units := xr.coders.CFDatetimeCoder().encode(both).attrs.get("units"):
                times.encoding["units"] = bounds.encoding["units"] = units
