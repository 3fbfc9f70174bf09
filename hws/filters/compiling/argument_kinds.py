"""Tells arguments apart without numba. Arguments of one kind always have the same numba type."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

_ONE_KIND = {bool, float, complex, str, type(None)} | {np.dtype(code).type for code in "?bBhHiIlLqQfdFD"}
_INT64 = range(-(2**63), 2**63)


class UnknownKind(Exception):
    """Only numba can tell this argument's type."""


def kinds_of(values: tuple[Any, ...]) -> tuple[Hashable, ...]:
    kinds: list[Hashable] = []
    for value in values:
        kind: Any = type(value)
        if kind is np.ndarray:
            flags = value.flags
            layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "any"
            dtype = value.dtype
            kinds.append((dtype, dtype.isalignedstruct, value.ndim, layout, flags.writeable, flags.aligned))
        elif kind in _ONE_KIND or (kind is int and value in _INT64):
            kinds.append(kind)
        elif isinstance(value, tuple):
            kinds.append((kind, getattr(kind, "_fields", None), kinds_of(value)))
        else:
            raise UnknownKind
    return tuple(kinds)
