"""Tuples as JSON for the provenance file, and the rows that describe the files in them."""

from __future__ import annotations

import json
import math
import os
import reprlib
from pathlib import PurePath
from typing import Any

from hws.support import secrets
from hws.workflow.fingerprints import files
from hws.workflow.model.tuples import Row

#: In a tuple of more than this, long values are cut short. The record is for reading, not for computing with.
LARGE_BYTES = 16 << 10
_LONGEST_VALUE = 1000


class TupleEncoder:
    def __init__(self) -> None:
        #: The files of the tuples that were encoded since `take_paths`.
        self.paths: list[str] = []
        self.encode = json.JSONEncoder(allow_nan=False, check_circular=False, default=self._other).encode

    def as_json(self, row: Row, size: int) -> str:
        try:
            text = self.encode(row) if size <= LARGE_BYTES else None
        except (TypeError, ValueError, RecursionError):
            text = None
        text = text or self.encode({str(name): self._bounded(value) for name, value in row.items()})
        return secrets.hide_in_json(text)

    def take_paths(self) -> list[str]:
        """Each once."""
        paths, self.paths = self.paths, []
        return list(dict.fromkeys(paths))

    def _bounded(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)  # SQLite's JSON functions refuse NaN.
        value = secrets.hide(value) if isinstance(value, str) else value  # Once cut, a secret cannot be found.
        try:
            return value if len(self.encode(value)) <= _LONGEST_VALUE else reprlib.repr(value)
        except (TypeError, ValueError, RecursionError):
            return reprlib.repr(value)

    def _other(self, value: Any) -> Any:
        if isinstance(value, PurePath):
            self.paths.append(os.path.abspath(value))
            return self.paths[-1]
        if hasattr(value, "tolist") and getattr(value, "size", 1) <= _LONGEST_VALUE:
            # Python has no type for NumPy's finest times, nor for its longest floats.
            needs_text = getattr(getattr(value, "dtype", None), "char", "") in ("m", "M", "g", "G")
            return (value.astype(str) if needs_text else value).tolist()
        return value.isoformat() if hasattr(value, "isoformat") else f"{value!s:.{_LONGEST_VALUE}}"


def file_row(path: str, role: str, owner: str | None, place: str | None = None) -> tuple[Any, ...]:
    """Folders, devices, URLs and what is missing have no hash."""
    stamp = files.stamp(path) if os.path.isfile(path) else None
    hashed = stamp and (files.digest(path) if stamp[0] <= files.LARGEST_READ else files.sha256(path))
    return printable(path), hashed, stamp and stamp[0], role, owner, place


def printable(text: str) -> str:
    """SQLite takes only valid Unicode, and the record no secret."""
    return secrets.hide(text).encode(errors="backslashreplace").decode()
