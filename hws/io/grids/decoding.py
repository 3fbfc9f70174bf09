"""From the numbers that a variable stores to its values. xarray decodes them, a record at a time.

xarray knows neither valid ranges nor netCDF's mark for a number that was never written. So such numbers are first
replaced by a fill value, which it does know. The range then leaves the attributes, as a scale does: it says nothing
of values that are computed later, and in an output it would hide them.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.packing import LIMITS, MARKS, Packing

#: A smaller variable would not repay a table of its values.
LEAST_TABLED_VALUES = 1 << 20
#: `take` first widens its indices to 8 bytes, and so many of those stay in the processor's cache.
_LOOKUP_BLOCK = 1 << 15


class Decoder:
    """For one variable of a file."""

    def __init__(
        self, name: str, stored: xr.Variable, whole: xr.Dataset, owner: str, options: Mapping[str, Any], is_netcdf: bool
    ) -> None:
        """`owner` names the variable of `whole` whose bounds these are, or else this one. `options` are xarray's."""
        self._name, self._stored = name, stored
        own = {key: it.get(name, it.get(owner)) if isinstance(it, Mapping) else it for key, it in options.items()}
        self._options = {key: value for key, value in own.items() if value is not None}
        self._options |= {"concat_characters": False, "decode_coords": False}
        #: The units and the calendar, if the numbers are to become times.
        self._time_attrs = self._choose_time_coder(whole.variables[owner])
        self._packing = None
        #: The first step and the end of some whole chunks, and their numbers.
        self._kept: tuple[int, int, xr.Variable] | None = None
        # The usual floats need nothing but xarray, and are spared a second pass.
        is_usual = stored.dtype.kind == "f" and stored.attrs.keys() & {*MARKS, *LIMITS} == {"_FillValue"}
        if self._options.get("mask_and_scale", True) and stored.dtype.kind in "iuf" and not is_usual:
            # The coordinate of a dimension may not have missing values, so a range is no reason to drop any.
            ignored = LIMITS if self._stored.dims == (name,) else ()
            attrs = {key: it for key, it in stored.attrs.items() if key not in ignored}
            # A variable such as `crs` is there for its attributes, and its one number is seldom written.
            has_mark = is_netcdf and "grid_mapping_name" not in attrs
            self._packing = Packing(name, attrs, stored.dtype, has_mark, "mask_and_scale = false")

    def read(self, steps: Mapping[Any, slice]) -> xr.Variable:
        return self._values_of(_part(self._stored, steps).compute())

    def read_in_turn(self, dim: Any, steps: slice, most_bytes: int) -> xr.Variable:
        """For records that follow each other along `dim`. The chunks that one of them ends in are kept for the next."""
        stored, length = self._stored, self._stored.sizes.get(dim, 0)
        chunk = stored.encoding.get("preferred_chunks", {}).get(dim, 1)
        start, stop = steps.start // chunk * chunk, min(length, -(-steps.stop // chunk) * chunk)
        if not (self._kept and self._kept[0] <= steps.start < steps.stop <= self._kept[1]):
            if stop <= steps.stop or stored.nbytes * (stop - start) > most_bytes * length:
                self._kept = None
                return self.read({dim: steps})
            self._kept = start, stop, _part(stored, {dim: slice(start, stop)}).compute()
        first, _, kept = self._kept
        return self._values_of(_part(kept, {dim: slice(steps.start - first, steps.stop - first)}).copy())

    def _values_of(self, part: xr.Variable) -> xr.Variable:
        if (table := self._table) is None:
            return self._decode(part)
        bits = np.ascontiguousarray(part.values, part.dtype.newbyteorder("=")).view(f"u{part.dtype.itemsize}").ravel()
        values = np.empty(bits.size, table.dtype)
        for (block,) in arrays.boxes(bits.shape, [_LOOKUP_BLOCK]):
            table.values.take(bits[block], out=values[block], mode="wrap")
        return xr.Variable(part.dims, values.reshape(part.shape), table.attrs, table.encoding)

    @functools.cached_property
    def _table(self) -> xr.Variable | None:
        """For packed integers of one or two bytes, the value of each by its bits. That is three times as quick."""
        stored, width = self._stored, self._stored.dtype.itemsize
        is_packed = self._packing and stored.attrs.keys() & {"scale_factor", "add_offset", "_FillValue"}
        is_worth_it = stored.dtype.kind in "iu" and width <= 2 and stored.size >= LEAST_TABLED_VALUES
        if not (is_packed and is_worth_it) or self._time_attrs:
            return None
        integers = np.arange(256**width, dtype=f"u{width}").view(stored.dtype.str[1:])
        return self._decode(xr.Variable("bits", integers, stored.attrs, stored.encoding))

    def _choose_time_coder(self, owner: xr.Variable) -> dict[str, Any]:
        """By default, units that name no dates leave the numbers as they are."""
        use_cftime = self._options.pop("use_cftime", None)
        attrs = {key: it for key, it in (owner.attrs | self._stored.attrs).items() if key in ("units", "calendar")}
        if "since" not in str(attrs.get("units")):
            return {}
        wanted = self._options.setdefault("decode_times", _type_of_times(xr.Variable("time", [0], attrs)) is not None)
        if wanted is True:
            # A coordinate that passes the year 2262 has one type in all records of its file.
            if use_cftime is None and isinstance(owner, xr.IndexVariable) and _type_of_times(owner) == "O":
                use_cftime = True
            self._options["decode_times"] = xr.coders.CFDatetimeCoder(use_cftime=use_cftime)
        return attrs if wanted else {}

    def _decode(self, part: xr.Variable) -> xr.Variable:
        if self._time_attrs and not part.size:  # xarray looks for the earliest time, and fails if there is none.
            one = self._decode(xr.Variable((), np.zeros((), part.dtype), part.attrs, part.encoding))
            return xr.Variable(part.dims, np.empty(part.shape, one.dtype), one.attrs, one.encoding)
        values, attrs, encoding = part.values, part.attrs | self._time_attrs, dict(part.encoding)
        missing = np.zeros((), bool)
        if self._packing:
            encoding |= {key: attrs.pop(key) for key in LIMITS if key in attrs}
            if self._packing.may_be_missing and (missing := self._packing.is_missing(values)).any():
                values = self._filled(values, missing, attrs)
        try:
            dataset = xr.Dataset({"": xr.Variable(part.dims, values, attrs, encoding)})
            decoded = xr.decode_cf(dataset, **self._options).variables[""].load()
        except (ValueError, OverflowError) as error:
            raise Unfit(f'"{self._name}" cannot be decoded: {error}') from None
        # cftime has no missing date, and xarray gives the epoch in its place.
        if self._time_attrs and not decoded.isnull().values[missing | np.isnan(values)].all():
            raise Unfit(
                f'"{self._name}" has missing times, which its calendar cannot hold; '
                f'read its numbers with decode_times = {{ "{self._name}" = false }}'
            )
        return decoded

    def _filled(self, values: np.ndarray, missing: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
        """Integers with no fill value get one, and so become floats, only in a record where one is missing."""
        if values.dtype.kind == "f":
            return np.where(missing, values.dtype.type(np.nan), values)
        has_fill_value = attrs.keys() & {"_FillValue", "missing_value"}
        if self._packing and values.itemsize == 8 and not (self._time_attrs or has_fill_value):
            self._packing.decode(values)  # Refuses integers that a float would round.
        attrs.pop("missing_value", None)
        attrs["_FillValue"] = mark = values[missing][0]
        return np.where(missing, mark, values)


def _part(stored: xr.Variable, steps: Mapping[Any, slice]) -> xr.Variable:
    return stored[tuple(steps.get(dim, slice(None)) for dim in stored.dims)]


def _type_of_times(stored: xr.Variable) -> str | None:
    """NumPy's kind. None if they cannot be decoded, as "months since" cannot where months differ in length."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            return xr.decode_cf(xr.Dataset({"": stored.to_base_variable()})).variables[""].dtype.kind
    except ValueError:
        return None
