"""Checks of the options that readers and writers take, and the matching of names that users type."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from hws.errors import InputError, suggest


def expect(part: object, kind: Any, description: str, *names: str) -> None:
    for name in names:
        value = getattr(part, name)
        if value is not None and not isinstance(value, kind):
            raise ValueError(f"`{name}` must be {description}, not {value!r}")


def expect_names(part: object, name: str) -> None:
    value = getattr(part, name)
    if value is None:
        return
    is_list = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    if not is_list or not value or len(set(value)) < len(value):
        raise ValueError(f"`{name}` must be a list of different names, not {value!r}")


def expect_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"`encoding` must name a text encoding, not {encoding!r}") from None


def expect_count(part: object, unit: str, name: str) -> None:
    if (count := getattr(part, name)) is not None and (type(count) is not int or count < 1):
        raise ValueError(f"`{name}` must be a positive number of {unit}, not {count!r}")


def expect_errors(errors: object) -> None:
    if errors not in ("fail", "skip"):
        raise ValueError(f'`errors` must be "fail" or "skip", not {errors!r}')


def is_character(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in "\r\n\0"


def expect_characters(delimiter: object, quote: object) -> None:
    if not is_character(delimiter):
        raise ValueError(f"`delimiter` must be one ASCII character, not {delimiter!r}")
    if quote == delimiter or not (quote == "" or is_character(quote)):
        raise ValueError(f'`quote` must be "" or one ASCII character other than the delimiter, not {quote!r}')


def match(name: str, known: Collection[str], place: object, what: str = "column") -> str:
    """`name` as the file spells it. Letter case counts only where it tells two names apart."""
    if name in known:
        return name
    alike = [other for other in known if other.casefold() == name.casefold()]
    if len(alike) != 1:
        raise InputError(f'{place}: no {what} "{name}"; {suggest(name, list(known))}')
    return alike[0]
