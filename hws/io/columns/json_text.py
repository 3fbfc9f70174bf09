"""One value as JSON and back, for files and streams alike."""

from __future__ import annotations

import datetime
import decimal
import json
import uuid
from collections.abc import Sequence
from typing import Any

from hws.io.columns import records
from hws.io.columns.records import Unfit

#: How deep lists and objects may be nested. Deeper records could not be pickled, and deeper rows not sent by Arrow.
DEEPEST_RECORD = 256
DEEPEST_ROW = 60


def from_json(line: str, deepest: int) -> Any:
    """Raises ValueError."""
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at character {error.colno}"
        raise ValueError(f"{line[:60]!r:.60} is not one whole JSON value: {cause}") from None
    except RecursionError:
        raise _too_deep(deepest) from None
    if len(line) > 2 * deepest and line.count("[") + line.count("{") > deepest and _depth(value) > deepest:
        raise _too_deep(deepest)
    return value


def without_missing(value: Any, missing: Sequence[str]) -> Any:
    """With None for each of an object's values that is listed, or for the value itself."""
    if isinstance(value, dict):
        return {key: None if item in missing else item for key, item in value.items()}
    return None if value in missing else value


def _too_deep(deepest: int) -> ValueError:
    return ValueError(f'the JSON is nested too deep, over {deepest} levels; read it as "lines" to parse it yourself')


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if type(item) in (list, dict)]:
        depth += 1
        level = [child for item in level for child in (item.values() if type(item) is dict else item)]
    return depth


def to_json(value: Any) -> str:
    try:
        try:
            return _encode(value)
        except TypeError:
            return _encode_slowly(value)
    except RecursionError:
        raise Unfit("a value is nested too deep to be written as JSON") from None
    except (TypeError, ValueError) as error:
        raise Unfit(f"{error}: {value!r:.80}") from None


def bytes_as_text(value: bytes | bytearray) -> str:
    r"""UTF-8 as it is. In other bytes, a backslash and all that is not printable ASCII are escaped, as in \xff."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1").encode("unicode_escape").decode()


def _is_long_double(value: Any) -> bool:
    return getattr(getattr(value, "dtype", None), "char", None) == "g" and value.ndim == 0


def _plain(value: Any) -> Any:
    """A value that is a step nearer to JSON's own."""
    if records.is_structured_row(value):
        return records.named(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal) and value.as_tuple().exponent == 0:  # Such as SQL's sum of integers.
        return int(value)
    if isinstance(value, decimal.Decimal | datetime.timedelta | uuid.UUID | complex):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return bytes_as_text(value)
    records.refuse_loss(value)
    if not (hasattr(value, "dtype") and hasattr(value, "tolist")) or _is_long_double(value):
        raise TypeError(f"JSON has no way to write {type(value).__name__} values")
    if value.ndim and (value.dtype.kind in "MmcV" or getattr(value.dtype, "char", None) == "g"):
        return list(value)
    if value.dtype.kind in "Mmc":
        return None if str(value) == "NaT" else str(value)
    return value.tolist()


_encode = json.JSONEncoder(ensure_ascii=False, default=_plain).encode


def _encode_slowly(value: Any) -> str:
    """Also writes what `json` cannot: all digits of a long double, and keys such as dates."""
    if isinstance(value, dict):
        items = (f"{_encode_key(key)}: {_encode_slowly(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_encode_slowly, value)) + "]"
    if _is_long_double(value):
        return str(value) if str(value)[-1].isdigit() else _encode(float(value))
    return _encode(value) if isinstance(value, str | int | float | None) else _encode_slowly(_plain(value))


def _encode_key(key: Any) -> str:
    text = _encode_slowly(key)
    return text if text.startswith('"') else _encode(text)
