"""Folders such as year=2024, which hold a column's value in their name. Hive began this, and most tools read it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

from hws.io.files import folders, sources
from hws.io.files.opening import Source

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
#: The names of the files that hws writes in partitions, with the instance's number.
OWN_PART = re.compile(r"hws-part-(\d+)\.\w+")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
#: How languages and databases print a null. Among integers, no other reading is likely.
_PRINTED_NULLS = {"NULL", "null", "None", "nan", "NaN", "<NA>", "\\N"}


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
    """For each file's path, the columns that its folders name."""
    above = _folders_above(files, path)
    found: dict[str, dict[str, Any]] = {}
    for source in files:
        pairs = (folder.split("=", 1) for folder in source.partition if folder not in above)
        found[source.path] = {unquote(name): text for name, text in pairs}
    is_own = any(OWN_PART.fullmatch(os.path.basename(source.path)) for source in files)
    for name in set().union(*found.values()):
        holders = [texts for texts in found.values() if name in texts]
        nulls = {NO_VALUE} if is_own else _spellings_of_null({texts[name] for texts in holders})
        for texts in holders:
            texts[name] = None if texts[name] in nulls else unquote(texts[name])
    return found


def _folders_above(files: Sequence[Source], path: Any) -> set[str]:
    """The folders that only say where the table is. A list may pick partitions, so those that it names do count."""
    named = {folder for entry in sources.entries(path) for folder in entry.split("/")}
    if not isinstance(path, list | tuple):
        return named
    shared = list(os.path.commonprefix([source.path.split("/")[:-1] for source in files]))  # noqa: RUF071
    while shared and "=" in shared[-1]:
        shared.pop()
    return named.intersection(shared)


def _spellings_of_null(texts: set[str]) -> set[str]:
    """Among the escaped texts of one column. DuckDB 1.4 writes NULL, and a tool has only one spelling."""
    if NO_VALUE in texts:
        return {NO_VALUE}
    printed = {text for text in texts if unquote(text) in _PRINTED_NULLS}
    is_among_integers = texts != printed and all(map(_INTEGER.fullmatch, texts - printed))
    return printed if is_among_integers else {"NULL"}


def values_of(files: Sequence[Source], path: Any) -> dict[str, dict[str, Any]]:
    """The same, with integers in the columns that have nothing else."""
    found: dict[str, dict[str, Any]] = texts_of(files, path)
    for name in set().union(*found.values()):
        holders = [values for values in found.values() if values.get(name) is not None]
        if all(_INTEGER.fullmatch(values[name]) for values in holders):
            for values in holders:
                values[name] = int(values[name])
    return found


def _with_first_escaped(text: str) -> str:
    return f"%{ord(text[0]):02X}{text[1:]}"
