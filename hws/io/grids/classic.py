"""The least size of a classic NetCDF file. The library reads what a truncated one lacks as zeros, and says nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

#: The bytes of a count and of an offset in the header.
_WIDTHS = {"NETCDF3_CLASSIC": (4, 4), "NETCDF3_64BIT_OFFSET": (4, 8), "NETCDF3_64BIT_DATA": (8, 8)}
#: The bytes of the file's signature, of the tag before a list, and of the code of a type.
_TAG = 4


def least_size(file: Any) -> int:
    """For an open `netCDF4.Dataset`: its header and its values. 0 if it is netCDF-4, which notices by itself."""
    if file.data_model not in _WIDTHS:
        return 0
    count, offset = _WIDTHS[file.data_model]

    def counted(value: Any) -> int:
        size = len(value.encode("ascii", "replace")) if isinstance(value, str) else np.asarray(value).nbytes
        return count + size + -size % 4

    def attributes(owner: Any) -> int:
        return _TAG + count + sum(counted(name) + _TAG + counted(owner.getncattr(name)) for name in owner.ncattrs())

    size = _TAG + count + attributes(file)
    size += _TAG + count + sum(counted(name) + count for name in file.dimensions)
    size += _TAG + count
    for name, variable in file.variables.items():
        size += counted(name) + count * (1 + variable.ndim) + attributes(variable) + _TAG + count + offset
        size += int(variable.size) * variable.dtype.itemsize
    return size
