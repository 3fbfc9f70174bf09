"""Building a topology in Python. It makes the same document that a TOML file holds."""

from __future__ import annotations

import os
from typing import Any


class Topology:
    """Every keyword is a key of the TOML format. A class may stand wherever its name could."""

    def __init__(self, name: str, params: dict[str, Any] | None = None) -> None:
        self.document: dict[str, Any] = {"name": name, "params": params or {}, "filters": {}, "streams": []}

    def filter(self, name: str, use: type | str, **keys: Any) -> str:
        """Adds a filter, and returns its name."""
        if name in self.document["filters"]:
            raise ValueError(f'there already is a filter "{name}"')
        self.document["filters"][name] = {"use": use, **keys}
        return name

    def stream(self, source: str, to: str, **keys: Any) -> None:
        self.document["streams"].append({"from": source, "to": to, **keys})

    def read(self, reader: str | os.PathLike[str] | type | dict[str, Any], to: str, **keys: Any) -> None:
        """`reader` is a path, a `Deliverer` class, or the whole `read` table."""
        self.document["streams"].append({"read": reader, "to": to, **keys})

    def write(self, source: str, writer: str | os.PathLike[str] | type | dict[str, Any], **keys: Any) -> None:
        """`writer` is a path, a `Sender` class, or the whole `write` table."""
        self.document["streams"].append({"from": source, "write": writer, **keys})
