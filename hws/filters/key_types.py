"""Tells when the keys on the two sides of a join are of types that can never be equal."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Mapping
from typing import Any

from hws.errors import InputError
from hws.values import Fields, listed

#: Keys of different kinds are never equal. A tuple's kind is that of each of its items.
Kind = str | tuple["Kind", ...]

_KINDS: dict[Any, str] = {
    str: "text",
    numbers.Number: "a number",
    bytes: "bytes",
    datetime.datetime: "a timestamp",
    datetime.date: "a date",
    datetime.time: "a time of day",
    datetime.timedelta: "a duration",
}
_kind_of_type: dict[type, str] = {}


def kind_of(key: Any) -> Kind:
    """The kind of a key as `keys.comparable` gives it."""
    if isinstance(key, tuple):
        return tuple(map(kind_of, key))
    if type(key) not in _kind_of_type:
        _kind_of_type[type(key)] = next((kind for cls, kind in _KINDS.items() if isinstance(key, cls)), "an object")
    kind = _kind_of_type[type(key)]
    if isinstance(key, datetime.datetime | datetime.time):
        return f"{kind} {'without' if key.tzinfo is None else 'with'} a zone"
    return kind


def check_kinds(fields: Mapping[str, Fields], examples: Mapping[str, Mapping[Kind, Any]]) -> None:
    """Raises if the sides share no kind. Both arguments are by side: its key's fields, and a key of each kind."""
    left, right = examples["left"], examples["right"]
    if not left or not right or left.keys() & right.keys():
        return
    names = [listed(fields[side]) for side in ("left", "right")]
    keys = [next(iter(side.values())) for side in (left, right)]
    if len(names[0]) == 1 and not all(isinstance(key, tuple) and len(key) == 1 for key in keys):
        keys = [(key,) for key in keys]
    for left_name, right_name, one, other in zip(*names, *keys, strict=True):
        if kind_of(one) != kind_of(other):
            raise InputError(
                f"the keys can never be equal: {_described(left_name, one)} on the left, and "
                f"{_described(right_name, other)} on the right; read both as one type with the reader's `types`, "
                "or convert one side in a filter before the join"
            )


def _described(field: int | str, key: Any) -> str:
    name = f'"{field}"' if isinstance(field, str) else f"field {field}"
    kind = kind_of(key)
    return f"{name} is {kind if isinstance(kind, str) else 'a tuple'} ({type(key).__name__}, such as {key!r:.80})"
