"""A rank's way to the standard input of the script that has started it.

A launcher takes all of the input that it is given, whether or not a rank reads it. So the script passes its own on
only when the first rank asks: for a reader of standard input, or when the user's code reads `sys.stdin`.
"""

import io
import os
import sys
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.io.formats import reader_class
from hws.launching import folder as messages
from hws.topology.model import Graph, Use

_PATHS = ("/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


class StandardInput(io.RawIOBase):
    def __init__(self, folder: Path, rank: int) -> None:
        """Until it is asked for, a program that the rank starts finds an empty input."""
        self._folder = folder
        self._rank = rank
        self._from_launcher: int | None = os.dup(0)
        with open(os.devnull, "rb") as empty:
            os.dup2(empty.fileno(), 0)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(self), sys.stdin.encoding, sys.stdin.errors)

    def connect_if_read_by(self, graph: Graph) -> None:
        if self._rank == 0 and any(_reads_it(stream.read) for stream in graph.streams if stream.read):
            self.fileno()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        if self._rank == 0 and self._from_launcher is not None:
            messages.post(self._folder, messages.WANTS_INPUT, True)
            os.dup2(self._from_launcher, 0)
            self._from_launcher = None
        return 0

    def readinto(self, buffer: Any) -> int:
        if self._rank:
            raise InputError('only the first rank has standard input; read it with a reader, as in use = "stdin"')
        return os.readv(self.fileno(), [buffer])


def _reads_it(reader: Use) -> bool:
    given = reader.options.get("path")
    paths = [path for path in (given if isinstance(given, list | tuple) else [given]) if isinstance(path, str | Path)]
    return issubclass(reader.cls, reader_class("stdin")) or any(os.path.abspath(path) in _PATHS for path in paths)
