"""Folders such as year=2024, which hold a column's value in their name. Hive began this, and most tools read it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

from hws.io.files import folders, sources
from hws.io.files.opening import Source

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def folder_name(column: str, text: str | None) -> str:
    """Whatever a reader could take for something else is escaped: a hidden name, bookkeeping, a word for null."""
    name, value = quote(column, safe=""), NO_VALUE if text is None else quote(text, safe="")
    if name[0] in "._":
        name = _with_first_escaped(name)
    if text is not None and text.upper() in (NO_VALUE, "NULL"):
        value = _with_first_escaped(value)
    if folders.is_bookkeeping(f"{name}={value}"):
        value = value.replace(".", "%2E")
    return f"{name}={value}"


def texts_of(files: Sequence[Source], path: Any) -> dict[str, dict[str, str | None]]:
    """For each file's path, the columns that its folders name. Only those below the folders in `path` count."""
    named = {folder for entry in sources.entries(path) for folder in entry.split("/")}
    found = {}
    for source in files:
        pairs = (folder.split("=", 1) for folder in folders.partition_of(source.path) if folder not in named)
        found[source.path] = {unquote(name): None if text == NO_VALUE else unquote(text) for name, text in pairs}
    return found


def values_of(files: Sequence[Source], path: Any) -> dict[str, dict[str, Any]]:
    """The same, with integers in the columns that have nothing else."""
    found: dict[str, dict[str, Any]] = texts_of(files, path)
    for name in set().union(*found.values()):
        holders = [values for values in found.values() if values.get(name) is not None]
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", values[name]) for values in holders):
            for values in holders:
                values[name] = int(values[name])
    return found


def _with_first_escaped(text: str) -> str:
    return f"%{ord(text[0]):02X}{text[1:]}"
