"""Pickles arrays that share memory so that they still do when they are loaded."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from hws.errors import InputError

_ALIGNMENT = 16


def as_plain_array(value: object) -> Any:
    """The memory of an array, or of a row of a structured one. None for any other value."""
    np = sys.modules.get("numpy")
    if np is None:
        return None
    if isinstance(value, np.memmap) and value.mode in ("r+", "w+"):
        raise InputError(f"it maps the file {value.filename}, which a copy would no longer write to")
    if type(value) in (np.ndarray, np.recarray, np.matrix) or (isinstance(value, np.void) and value.base is not None):
        return np.asarray(value)
    return None


def reductions(values: list[Any], named: Iterable[Any]) -> dict[int, tuple[Any, ...]]:
    """By id, how to pickle those of the arrays whose memory overlaps another's: as views of one block.

    The `named` values are pickled by name, so an array among them is itself the block of its views.
    """
    if all(value.base is None for value in values):
        return {}
    np = sys.modules["numpy"]
    owners = [value for value in named if type(value) is np.ndarray and value.flags.forc]
    found = {}
    for group in _overlapping([*values, *owners]):
        arrays = [as_plain_array(value) for value in group]
        starts, ends = zip(*map(_bounds, arrays), strict=True)
        block = next((owner for owner in owners if _bounds(owner) == (min(starts), max(ends))), None)
        if block is None:
            block = _objects_of(arrays[0]) if arrays[0].dtype.hasobject else _bytes_between(min(starts), max(ends))
        for value, array in zip(group, arrays, strict=True):
            if value is not block:
                layout = (array.shape, array.strides, array.dtype, array.flags.writeable)
                found[id(value)] = view_of, (block, type(value), _address(array) - _address(block), *layout)
    return found


def view_of(block: Any, kind: type, offset: int, shape: Any, strides: Any, dtype: Any, writeable: bool) -> Any:
    import numpy as np

    if dtype.hasobject:
        view = np.lib.stride_tricks.as_strided(block.ravel("K")[offset // block.itemsize :], shape, strides)
    else:
        view = np.ndarray(shape, dtype, block, offset, strides)
    if not writeable:
        view.flags.writeable = False
    return view[()] if issubclass(kind, np.void) else view.view(kind)


def _overlapping(values: Iterable[Any]) -> list[list[Any]]:
    spans = [(_bounds(array), value) for value in values if (array := as_plain_array(value)).nbytes]
    groups: list[list[Any]] = []
    reached = 0
    for (start, end), value in sorted(spans, key=lambda span: span[0]):
        if start >= reached:
            groups.append([])
        groups[-1].append(value)
        reached = max(reached, end)
    # Arrays that nothing can write to may as well be copies.
    return [group for group in groups if len(group) > 1 and any(value.flags.writeable for value in group)]


def _bytes_between(start: int, end: int) -> Any:
    import ctypes

    import numpy as np

    # From an aligned address, so that the views are aligned after loading too. It is on the same page.
    start -= start % _ALIGNMENT
    return np.ctypeslib.as_array((ctypes.c_ubyte * (end - start)).from_address(start))


def _objects_of(array: Any) -> Any:
    """References to objects are not bytes that can be stored, so the block is the array that owns them."""
    while array.base is not None and hasattr(array.base, "base"):
        array = array.base
    if array.dtype != object:
        raise InputError("it shares memory with another structured array of objects")
    return array.ravel("K")


def _address(array: Any) -> int:
    return array.__array_interface__["data"][0]


def _bounds(array: Any) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)
    return _address(array) + below, _address(array) + above + array.itemsize
