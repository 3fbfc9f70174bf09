"""Notes which files Python code opens, and which folders it lists, by the interpreter's audit events."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hws.workflow.reuse import files

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_WRITING = os.O_WRONLY | os.O_RDWR


@dataclass
class Opened:
    #: With each file's stamp when it was first opened.
    read: dict[str, files.Stamp | None] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)


_watching: list[Opened] = []


@functools.cache
def listen() -> None:
    """A hook cannot be removed, so only runs with a checkpoint add it."""
    sys.addaudithook(_hear)


@contextmanager
def noted() -> Iterator[Opened]:
    _watching.append(Opened())
    try:
        yield _watching[-1]
    finally:
        _watching.pop()


def absorb(other: Opened) -> None:
    """Counts what another process opened."""
    for opened in _watching[-1:]:
        opened.read |= other.read
        opened.written |= other.written
        opened.listed |= other.listed


def _hear(event: str, facts: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watching or isinstance(facts[0], int):
        return
    opened, path = _watching[-1], os.path.abspath(os.fsdecode(facts[0] or "."))
    if event.startswith("os."):
        if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
            opened.listed.add(path)
    elif event == "open" and facts[2] & _WRITING:
        opened.written.add(path)
    elif path not in opened.read:
        opened.read[path] = files.stamp(path)
