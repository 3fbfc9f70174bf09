"""Tuples as JSON for the provenance file, and the rows that describe the files in them."""

from __future__ import annotations

import json
import math
import os
import reprlib
from pathlib import PurePath
from typing import Any

from hws.workflow.model import Row
from hws.workflow.reuse import files

#: In a tuple of more than this, long values are cut short. The record is for reading, not for computing with.
LARGE_BYTES = 16 << 10
_LONGEST_VALUE = 1000


class Describer:
    def __init__(self) -> None:
        #: The files of the tuples that were described. Whoever takes them clears it.
        self.paths: list[str] = []
        self.encode = json.JSONEncoder(allow_nan=False, check_circular=False, default=self._other).encode

    def as_json(self, row: Row, size: int) -> str:
        try:
            if size <= LARGE_BYTES:
                return self.encode(row)
        except (TypeError, ValueError, RecursionError):
            pass
        return self.encode({str(name): self._bounded(value) for name, value in row.items()})

    def _bounded(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)  # SQLite's JSON functions refuse NaN.
        try:
            return value if len(self.encode(value)) <= _LONGEST_VALUE else reprlib.repr(value)
        except (TypeError, ValueError, RecursionError):
            return reprlib.repr(value)

    def _other(self, value: Any) -> Any:
        if isinstance(value, PurePath):
            self.paths.append(os.path.abspath(value))
            return self.paths[-1]
        if hasattr(value, "tolist") and getattr(value, "size", 1) <= _LONGEST_VALUE:
            return value.tolist()
        return value.isoformat() if hasattr(value, "isoformat") else f"{value!s:.{_LONGEST_VALUE}}"


def file_row(path: str, role: str, owner: str | None, place: str | None = None) -> tuple[Any, ...]:
    """Folders, devices, URLs and what is missing have no hash."""
    stamp = files.stamp(path) if os.path.isfile(path) else None
    hashed = stamp and (files.digest(path) if stamp[0] <= files.LARGEST_READ else files.sha256(path))
    return printable(path), hashed, stamp and stamp[0], role, owner, place


def printable(text: str) -> str:
    """SQLite takes only valid Unicode."""
    return text.encode(errors="backslashreplace").decode()
