"""Checks the options in which the table filters take expressions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import hws


def named_expressions(option: str, value: Any, *, positions: bool = False) -> list[tuple[str | None, Any]]:
    """Takes one expression, a list, or a table by name. Gives each with its name, or with None."""
    pairs: list[tuple[Any, Any]]
    if isinstance(value, Mapping):
        pairs = [(None if text == "*" else name, text) for name, text in value.items()]
    else:
        pairs = [(None, text) for text in (value if isinstance(value, list | tuple) else [value])]
    for name, text in pairs:
        is_expression = (isinstance(text, str) and text.strip()) or (positions and type(text) is int)
        if not (is_expression and isinstance(name, str | None)):
            raise hws.InputError(f"{option} takes names of columns and SQL expressions, as text, not {text!r:.80}")
    return pairs
