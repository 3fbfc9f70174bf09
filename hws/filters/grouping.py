"""Keys as the keyed filters hold them in dicts: equal by value, and able to give back the key as it came."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from typing import Any

from hws.errors import InputError
from hws.keys import PLAIN, comparable


class KeyWithOriginal:
    """Stands for a key whose comparable form has lost something that users see: a zone, or the names of fields."""

    __slots__ = ("original", "value")

    def __init__(self, original: Any) -> None:
        self.original = original
        self.value = comparable(original)

    def __eq__(self, other: object) -> bool:
        return self.value == (other.value if isinstance(other, KeyWithOriginal) else other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyWithOriginal, (self.original,)


def held_key(key: Any) -> Any:
    if type(key) in PLAIN or type(key) is KeyWithOriginal:
        return key
    value = comparable(key)
    try:
        hash(value)
    except TypeError:
        raise InputError(f"{key!r:.80} cannot be a key, since it is or holds a list or a dict") from None
    return value if value is key or not _loses_detail(key) else KeyWithOriginal(key)


def original_key(key: Any) -> Any:
    return key.original if type(key) is KeyWithOriginal else key


def with_held_keys(totals: dict[Any, Any], merge: Callable[[Any, Any], Any]) -> dict[Any, Any]:
    """For a checkpoint of version 1, whose dicts have the keys as they came."""
    if PLAIN.issuperset(map(type, totals)):
        return totals
    held = type(totals)()
    for key, total in zip(map(held_key, totals), totals.values(), strict=True):
        earlier = held.get(key)
        held[key] = total if earlier is None else earlier if total is None else merge(earlier, total)
    return held


def _loses_detail(key: Any) -> bool:
    if type(key) is tuple:
        return any(map(_loses_detail, key))
    if isinstance(key, datetime.datetime | datetime.time):
        return key.tzinfo is not None
    return isinstance(key, tuple)
