"""The dataset that stands for a column. Where HDF5 forbids the column's name, an attribute holds it, as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import Any

_ATTRIBUTE = "hws_column"
_FORBIDDEN = re.compile("[/\0\ud800-\udfff]")


def dataset_names(columns: Collection[str]) -> dict[str, str]:
    """A different dataset name for each column."""
    names, taken = {}, set(columns)
    for column in columns:
        name = _allowed(column)
        while name != column and name in taken:
            name += "_"
        names[column] = name
        taken.add(name)
    return names


def mark_with_column(dataset: Any, column: str) -> None:
    if _allowed(column) != column:
        dataset.attrs[_ATTRIBUTE] = json.dumps(column)


def marked_column_name(dataset: Any, name: str) -> str:
    """A dataset that has been renamed since keeps its new name."""
    column = json.loads(dataset.attrs[_ATTRIBUTE]) if _ATTRIBUTE in dataset.attrs else name
    return column if _allowed(column).rstrip("_") == name.rstrip("_") else name


def _allowed(column: str) -> str:
    return "_" if column in ("", ".") else _FORBIDDEN.sub("_", column)
