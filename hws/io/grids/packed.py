"""Unpacks integers of one or two bytes by a table, which is three times as quick as masking and scaling them.

The table is made by decoding every integer of the type once, so the values are xarray's to the last bit.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import xarray as xr

#: A smaller variable would not repay its table.
LEAST_VALUES = 1 << 20
#: `take` first widens its indices to 8 bytes, and so many of those stay in the processor's cache.
_BLOCK = 1 << 15


def table_for(stored: xr.Variable, decode: Callable[[xr.Variable], xr.Variable]) -> xr.Variable | None:
    """The value of each stored integer, by its bits. None if the variable is not packed so, or is small."""
    is_packed = stored.attrs.keys() & {"scale_factor", "add_offset", "_FillValue"}
    if not is_packed or stored.dtype.kind not in "iu" or stored.dtype.itemsize > 2 or stored.size < LEAST_VALUES:
        return None
    integers = np.arange(256**stored.dtype.itemsize, dtype=f"u{stored.dtype.itemsize}").view(stored.dtype.str[1:])
    return decode(xr.Variable("bits", integers, stored.attrs, stored.encoding))


def unpack(stored: np.ndarray, table: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(stored, stored.dtype.newbyteorder("=")).view(f"u{stored.itemsize}").ravel()
    values = np.empty(bits.size, table.dtype)
    for start in range(0, bits.size, _BLOCK):
        table.take(bits[start : start + _BLOCK], out=values[start : start + _BLOCK], mode="wrap")
    return values.reshape(stored.shape)
