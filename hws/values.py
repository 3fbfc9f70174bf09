"""What parts and filters do with a record of any shape: pick its fields, copy it and weigh it."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from operator import itemgetter
from sys import getsizeof
from typing import Any

from hws import batches
from hws.errors import InputError, suggest

#: A field by position or name, or several of them.
Fields = int | str | Sequence[int | str]

#: The types whose values need no `snapshot`.
IMMUTABLE = frozenset({int, float, complex, bool, str, bytes, type(None)})


def checked_fields(option: str, fields: Any) -> Fields:
    """The value of an option that names fields, or an InputError that names the option."""
    names = fields if isinstance(fields, list | tuple) else [fields]
    if not names or not all(type(name) in (int, str) for name in names):
        raise InputError(f"{option} must be a field's name or position, or a list of them, not {fields!r}")
    return fields


def checked_count(option: str, count: Any) -> int:
    """The value of an option that counts from 1, or an InputError that names the option."""
    if type(count) is not int or count < 1:
        raise InputError(f"{option} must be a whole number of 1 or more, not {count!r}")
    return count


def listed(fields: Fields) -> list[int | str]:
    return [fields] if isinstance(fields, int | str) else list(fields)


def pick(record: Any, fields: Fields | None) -> Any:
    """One field, a tuple of several, or for None the record itself. A masked value is None."""
    if fields is None:
        return record
    if not isinstance(fields, int | str):
        return tuple(pick(record, name) for name in fields)
    if isinstance(fields, str) and type(record) is not dict and fields in _attribute_names(record):
        return batches.unmasked(getattr(record, fields))
    if not isinstance(record, str | bytes):
        try:
            value = record[fields]
            return value if type(value) in IMMUTABLE else batches.unmasked(value)
        except (LookupError, TypeError, ValueError):
            pass
    hint = f"; {suggest(fields, record)}" if isinstance(record, dict) else ""
    raise InputError(f"the record {record!r:.80} has no field {fields!r}{hint}")


def pick_each(records: list[Any], fields: Fields | None) -> list[Any]:
    """`pick` for many records, and faster."""
    if isinstance(fields, int | str) and set(map(type, records)) == {tuple if isinstance(fields, int) else dict}:
        try:
            return batches.each_unmasked(list(map(itemgetter(fields), records)))
        except LookupError:
            pass  # `pick` says which record lacks the field.
    return [pick(record, fields) for record in records]


def _attribute_names(record: Any) -> Sequence[str]:
    """The fields of a named tuple or a dataclass."""
    return getattr(record, "_fields", None) or getattr(record, "__dataclass_fields__", ())


def is_missing(value: Any) -> bool:
    """Whether the value is None, NaN, NaT or masked."""
    return batches.unmasked(value) is None or (not batches.is_array(value) and bool(value != value))


def snapshot(value: Any) -> Any:
    """The value as it is now, sharing nothing that can change."""
    if type(value) in IMMUTABLE or (type(value) is tuple and IMMUTABLE.issuperset(map(type, value))):
        return value
    if batches.is_array(value) and not value.dtype.hasobject:
        return value.copy()
    return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def weigh(value: Any) -> int:
    """About how many bytes of memory the value takes, with all that it holds."""
    try:
        return _weigh(value)
    except RecursionError:  # The value contains itself.
        return len(pickle.dumps(value))


def _weigh(value: Any) -> int:
    if type(value) in IMMUTABLE:
        return getsizeof(value)
    if isinstance(value, dict):
        return getsizeof(value) + sum(map(_weigh, value)) + sum(map(_weigh, value.values()))
    if isinstance(value, tuple | list | set | frozenset):
        return getsizeof(value) + sum(map(_weigh, value))
    if hasattr(value, "nbytes") and not getattr(getattr(value, "dtype", None), "hasobject", False):
        return max(getsizeof(value), value.nbytes)
    return getsizeof(value) + len(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
