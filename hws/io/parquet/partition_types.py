"""Keeps the types of partition columns in a Parquet file's metadata, since a folder's name is only text."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

_KEY = b"hws.partition_schema"


def as_metadata(types: Mapping[str, pa.DataType]) -> dict[bytes, bytes]:
    return {_KEY: base64.b64encode(pa.schema(types).serialize())}


def typed(texts: Mapping[str, str | None], guessed: Mapping[str, Any], stored: pa.Schema) -> dict[str, pa.Scalar]:
    """A file's partition values, in the types that its schema notes, or else as they were guessed."""
    values = {name: pa.scalar(value) for name, value in guessed.items()}
    if note := (stored.metadata or {}).get(_KEY):
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note))):
            with suppress(KeyError, pa.ArrowException):  # The file may have been moved to another folder.
                values[field.name] = pa.scalar(texts[field.name], pa.string()).cast(field.type)
    return values
