"""Tells from a row group's statistics, or a partition's value, that none of its rows can pass some comparisons.

They compare as in SQL: a null passes nothing, and NaN is greater than any number. Whatever is in doubt may pass.
"""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from hws.io.columns.narrowing import decoded
from hws.sql.expressions import Comparison

_OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "in")


def comparisons_in(option: Any) -> list[Comparison]:
    def is_sound(item: Any) -> bool:
        is_triple = isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[0], str)
        return is_triple and item[1] in _OPERATORS and (item[1] == "in") == isinstance(item[2], list | tuple)

    if not (isinstance(option, list | tuple) and all(map(is_sound, option))):
        raise ValueError(
            f'`skip_unless` must be a list of comparisons such as ["sold", ">", 0], with {" ".join(_OPERATORS)}; '
            f"not {option!r}"
        )
    return [Comparison(*item) for item in option]


def value_may_pass(comparison: Comparison, value: pa.Scalar) -> bool:
    return value.is_valid and _range_may_pass(comparison, value.type, lambda: (value.as_py(), value.as_py()))


def group_may_pass(comparison: Comparison, kind: pa.DataType, chunk: Any, rows: int) -> bool:
    """`chunk` is the metadata of the column in the row group."""
    if (statistics := chunk.statistics) is None:
        return True
    if statistics.has_null_count and statistics.null_count == rows:
        return False
    if not statistics.has_min_max or chunk.physical_type == "INT96":
        return True
    return _range_may_pass(comparison, decoded(kind), lambda: (statistics.min, statistics.max))


def leaf_numbers(file: Any) -> Mapping[str, int]:
    """The columns that are not nested, with their numbers in a row group."""
    return {path[0]: at for at, path in enumerate(file.reader.column_paths) if len(path) == 1}


def _range_may_pass(comparison: Comparison, kind: pa.DataType, ends: Callable[[], tuple[Any, Any]]) -> bool:
    _, operator, given = comparison
    values = [_comparable(value, kind) for value in (given if operator == "in" else [given])]
    if None in values:
        return True
    try:
        low, high = ends()
        # Statistics leave NaN out, so any group of floats may hold one.
        if pa.types.is_floating(kind) and (operator in (">", ">=", "!=") or low != low or high != high):
            return True
        if operator in ("=", "==", "in"):
            return any(low <= value <= high for value in values)
        (value,) = values
        passes = {"!=": not low == value == high, "<": low < value, "<=": low <= value, ">": high > value}
        return passes.get(operator, high >= value)
    except (pa.ArrowException, ValueError, OverflowError, TypeError):  # Python cannot hold or compare the ends.
        return True


def _comparable(value: Any, kind: pa.DataType) -> Any:
    """The value as Python must have it to compare as SQL does, or None if that could round or convert it."""
    given = type(value)
    if pa.types.is_integer(kind):
        return value if given in (int, float, decimal.Decimal) and value == value and abs(value) < 2**53 else None
    if pa.types.is_decimal(kind):
        return value if given is int or (given is decimal.Decimal and value.is_finite()) else None
    if kind in (pa.float64(), pa.float32()) and given in (int, float, decimal.Decimal):
        is_exact = value == value and abs(value) < 2**53 and pa.scalar(float(value), kind).as_py() == value
        return float(value) if is_exact else None
    if kind in (pa.string(), pa.large_string(), pa.bool_()):
        return value if given is (bool if kind == pa.bool_() else str) else None
    if pa.types.is_date32(kind):
        return value if given is datetime.date else _iso_date(value) if given is str else None
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        if given is datetime.date and kind.tz is None:
            return datetime.datetime.combine(value, datetime.time())
        if given is datetime.datetime and (value.tzinfo is None) == (kind.tz is None):
            return value if kind.tz is None else value.astimezone(datetime.timezone.utc)
    return None


def _iso_date(text: str) -> datetime.date | None:
    try:
        day = datetime.date.fromisoformat(text)
    except ValueError:
        return None
    return day if day.isoformat() == text else None
