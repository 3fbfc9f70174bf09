"""Recognises a row of totals, which would count everything twice if it were read as data."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from hws.io.csv.types import Conversion

TOTALS = "this row holds the totals of those above it; remove it"
_TOTALS_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def is_called_totals(cells: Iterable[str]) -> bool:
    return bool(_TOTALS_LABEL.fullmatch(next(filter(None, map(str.strip, cells)), "")))


def holds_sums(
    row: Mapping[str, str], sums: Mapping[str, float], rows: int, conversions: Mapping[str, Conversion]
) -> bool:
    """Whether any cell is its column's sum over so many rows."""
    if rows < 2:
        return False
    for name in sums.keys() & row.keys():
        numbers, cell = as_numbers(conversions[name]), pa.array([row[name]])
        total = numbers.fits(cell) and numbers(cell)[0].as_py()
        if total and sums[name] and math.isclose(sums[name], total, rel_tol=1e-6):
            return True
    return False


def as_numbers(conversion: Conversion) -> Conversion:
    return replace(conversion, type=pa.float64(), dates=None)
