"""Unpacks integers of one or two bytes by a table, which is three times as quick as masking and scaling them.

xarray makes the table, by decoding every integer of the type once, so the values are its own to the last bit.
"""

from __future__ import annotations

import numpy as np
import xarray as xr

#: A smaller variable would not repay its table.
LEAST_VALUES = 1 << 20
#: `take` first widens its indices to 8 bytes, and so many of those stay in the processor's cache.
_BLOCK = 1 << 15


def table_for(stored: xr.Variable, decoded: xr.Variable) -> np.ndarray | None:
    """The value of each stored integer, by its bits. None if the variable is not packed so, or is small."""
    kind = stored.dtype.newbyteorder("=") if stored.dtype.kind in "iu" else None
    if kind is None or kind.itemsize > 2 or decoded.dtype.kind != "f" or stored.size < LEAST_VALUES:
        return None
    integers = np.arange(256**kind.itemsize, dtype=f"u{kind.itemsize}").view(kind)
    return xr.decode_cf(xr.Dataset({"table": ("bits", integers, stored.attrs)}), decode_coords=False)["table"].values


def unpack(stored: np.ndarray, table: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(stored, stored.dtype.newbyteorder("=")).view(f"u{stored.itemsize}").ravel()
    values = np.empty(bits.size, table.dtype)
    for start in range(0, bits.size, _BLOCK):
        table.take(bits[start : start + _BLOCK], out=values[start : start + _BLOCK], mode="wrap")
    return values.reshape(stored.shape)
