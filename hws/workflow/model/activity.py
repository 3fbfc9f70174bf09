"""An operator applied to relations, with the options that the user gave it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from hws.scheduler.coordination import debugger
from hws.workflow.model.tuples import Schema

MAP, SPLIT_MAP, FILTER, REDUCE, QUERY = "Map", "SplitMap", "Filter", "Reduce", "Query"


@dataclass
class Activity:
    """Its output relation has its name."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    #: The length of its outputs' places.
    depth: int
    sql: str = ""
    #: The relation behind each table of the query.
    tables: Mapping[str, str] = field(default_factory=dict)
    by: tuple[str, ...] = ()
    columns: Schema | None = None
    reads: tuple[str, ...] | None = None
    writes: tuple[str, ...] | None = None
    timeout: float | None = None
    retries: int = 0
    #: The relation that collects the tuples on which it fails.
    failures: str | None = None
    isolate: bool = False

    @property
    def is_isolated(self) -> bool:
        """Whether a Python function runs in a child process. Other programs always do."""
        return (self.isolate or self.timeout is not None) and not debugger.is_enabled()

    @property
    def is_blocking(self) -> bool:
        return self.operator in (REDUCE, QUERY)


def file_name(name: str) -> str:
    """Safe as the name of a file or a filter, and different for different names."""
    safe = re.sub(r"[^\w-]+", "-", name)[:50]
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode(errors='replace')):08x}"
