"""The forms in which SQL can see a column of Python values. A column takes the first that holds all of its values."""

from __future__ import annotations

import datetime
import decimal
import numbers
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import PurePath
from pickle import dumps
from typing import Any

from hws import batches, nanoseconds
from hws.support import digests

#: Values of just one of these types come back from SQL as they were.
_EXACT_TYPES = (bool, int, float, str, bytes, datetime.date)
_HUGEINT_LIMIT = 10**38


@dataclass(frozen=True)
class Form:
    #: Gets each value but None. Raises ValueError, TypeError or OverflowError for a value that the form cannot hold.
    convert: Callable[[Any], Any] | None
    #: Whether SQL gives back the very value.
    is_exact: bool
    #: What SQL must cast the converted values to.
    sql_type: str | None = None


def forms_for(types: Collection[type], carried: Form | None) -> list[Form]:
    """`carried` is the form of a column that the query never looks at."""
    kinds = set(types) - {type(None)}
    exact = [Form(None, is_exact=True)] if len(kinds) <= 1 and kinds <= set(_EXACT_TYPES) else []
    if carried:
        return [*exact, carried]
    if kinds == {int}:
        exact += [Form(_hugeint_text, True, "hugeint"), Form(str, True, "varint")]
    are_numbers = all(issubclass(kind, numbers.Real | decimal.Decimal) for kind in kinds)
    as_float = [Form(float, is_exact=False)] if are_numbers else []
    return [*exact, Form(nearest, is_exact=False), *as_float, Form(_text, is_exact=False)]


def nearest(value: Any) -> Any:
    """What SQL has for such a value: text for a file, a list for an array, a tuple or a set."""
    if isinstance(value, PurePath):
        return str(value)
    if batches.is_array(value) and value.dtype.kind in "biufU" and value.dtype.char != "g":
        return value.tolist()
    if isinstance(value, list | tuple) or (batches.is_array(value) and value.ndim):
        return list(map(nearest, value))
    if isinstance(value, set | frozenset):
        return sorted(map(nearest, value), key=repr)
    if isinstance(value, dict):
        return {name: nearest(item) for name, item in value.items()}
    if hasattr(value, "dtype") and hasattr(value, "item"):
        return nanoseconds.from_numpy(value) if value.dtype.kind in "mM" else value.item()
    return value


def _hugeint_text(value: int) -> str:
    if abs(value) >= _HUGEINT_LIMIT:
        raise OverflowError
    return str(value)


def _text(value: Any) -> str:
    """Equal for equal values, which is all that SQL can ask of an object."""
    if isinstance(value, str | PurePath | numbers.Number | datetime.date):
        return str(value).encode(errors="backslashreplace").decode()
    return f"{type(value).__name__} {digests.of_bytes(dumps(value)).hex()[:32]}"
