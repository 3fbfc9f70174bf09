"""The CF conventions for numbers: scale and offset, unsigned integers, fill values and valid ranges."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hws.io.columns import arrays
from hws.io.columns.records import Unfit

MARKS = ("_FillValue", "missing_value", "MissingValue")
LIMITS = ("valid_range", "valid_min", "valid_max")
#: Without these, a stored number would stand for another value.
ENCODING = ("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")


class Packing:
    """What a variable's attributes say of its numbers. A missing number becomes NaN."""

    def __init__(self, name: str, attrs: Mapping[str, Any], stored: np.dtype, is_netcdf: bool, as_stored: str) -> None:
        """`as_stored` is the option that gives the numbers as they are stored, for the end of a refusal."""
        self._name, self._attrs, self._remedy = name, attrs, f"{as_stored} gives the numbers as they are stored"
        is_unsigned = str(attrs.get("_Unsigned")).lower()
        kind = {"true": "u", "false": "i"}.get(is_unsigned, stored.kind) if stored.kind in "iu" else "f"
        #: Numbers that are `_stored` stand for those with the same bits in `_packed`.
        self._stored, self._packed = stored, np.dtype(f"{kind}{stored.itemsize}")
        self._scale, self._offset = self._factor("scale_factor", 1), self._factor("add_offset", 0)
        factors = [factor for factor in (self._scale, self._offset) if factor is not None]
        self._is_scaled = bool(factors)
        self._marks = [mark for attribute in MARKS for mark in self._missing(attribute)]
        self._limits = self._valid_range()
        #: True if the attributes say that numbers may be missing.
        self.declares_missing = bool(self._marks) or self._limits != (None, None)
        self._marks += self._unwritten() if is_netcdf else []
        self.may_be_missing = self.declares_missing or bool(self._marks)
        self.dtype = self._packed
        if self._is_scaled:
            given = [self._numbers(name) for name in ("scale_factor", "add_offset") if name in attrs]
            self.dtype = np.result_type(self._packed, np.float32, *(numbers.dtype for numbers in given))
        #: Whether the values differ from those that are stored, leaving aside missing ones.
        self.is_packed = self.dtype != stored or self._is_scaled

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Integers stay integers unless one of them is missing."""
        if not (self.is_packed or self.may_be_missing):
            return stored
        packed = self._viewed(stored)
        values = self._scaled(packed)
        missing = self._is_missing(packed, values)
        if not missing.any():
            return values
        if values.dtype.kind != "f":
            try:
                values = arrays.cast(np.where(missing, 0, values).astype(values.dtype), np.dtype(float))
            except Unfit as error:
                raise Unfit(f'"{self._name}" has missing values: {error}; {self._remedy}') from None
        values[missing] = np.nan
        return values

    def is_missing(self, stored: np.ndarray) -> np.ndarray:
        packed = self._viewed(stored)
        return self._is_missing(packed, self._scaled(packed) if any(map(self._is_of_values, self._limits)) else packed)

    def _viewed(self, stored: np.ndarray) -> np.ndarray:
        return stored.astype(self._stored, copy=False).view(self._packed)

    def _scaled(self, packed: np.ndarray) -> np.ndarray:
        values = packed.astype(self.dtype) if self._is_scaled else packed
        if self._scale is not None:
            values *= self._scale
        if self._offset is not None:
            values += self._offset
        return values

    def _is_of_values(self, limit: Any) -> bool:
        """Limits are of the packed numbers, unless their type shows that they are of the values."""
        return limit is not None and self._is_scaled and limit.dtype.kind == "f" and self._packed.kind != "f"

    def _is_missing(self, packed: np.ndarray, values: np.ndarray) -> np.ndarray:
        missing = np.zeros(packed.shape, bool)
        for mark in self._marks:
            missing |= packed == mark
        for limit, is_beyond in zip(self._limits, (np.less, np.greater), strict=True):
            if limit is not None:
                missing |= is_beyond(values if self._is_of_values(limit) else packed, limit)
        return missing

    def _numbers(self, name: str) -> np.ndarray:
        numbers = np.ravel(self._attrs.get(name, []))
        if numbers.dtype.kind in "iuf":
            return numbers.astype(numbers.dtype.newbyteorder("="))
        try:
            return numbers.astype(float)
        except (TypeError, ValueError):
            return np.empty(0)

    def _factor(self, name: str, neutral: int) -> Any:
        if name not in self._attrs:
            return None
        numbers = self._numbers(name)
        if len(numbers) != 1 or not np.isfinite(numbers[0]):
            shown = f"{self._attrs[name]!s:.60}"
            raise Unfit(f'the {name} of "{self._name}" is {shown}, which is not one number; {self._remedy}')
        return None if numbers[0] == neutral else numbers[0]

    def _as_packed(self, numbers: np.ndarray) -> np.ndarray:
        # Zarr's attributes have no types, so there only its sign shows that a number is a stored one.
        if numbers.dtype == self._stored or (self._stored.kind + self._packed.kind == "iu" and (numbers < 0).any()):
            return self._viewed(numbers)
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
            raise Unfit(f'the valid range of "{self._name}", {low} to {high}, is empty; {self._remedy}')
        return low, high

    def _unwritten(self) -> list[Any]:
        """netCDF's own mark for a variable with no `_FillValue`. Bytes have none."""
        stored = self._stored
        if "_FillValue" in self._attrs or stored.itemsize == 1:
            return []
        marks = {"i2": -32767, "u2": 65535, "i4": -(2**31) + 1, "u4": 2**32 - 1, "i8": -(2**63) + 2, "u8": 2**64 - 2}
        mark = (marks | {"f4": 15 * 2.0**119, "f8": 15 * 2.0**119}).get(stored.str[1:])
        return [] if mark is None else list(np.array([mark], stored).view(self._packed))
