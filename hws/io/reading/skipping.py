"""What `errors = "skip"` leaves out: the list of it in the run directory, and the means to find bad rows."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from hws.errors import InputError
from hws.io.files.opening import Source
from hws.io.writing.output import notify
from hws.messages import secrets
from hws.objects import digests

E = TypeVar("E", bound=Exception)


class WrongOption(InputError):
    """An option does not suit a file, which is not damaged for that."""


class Skips:
    """Gets what a format cannot read. Before `begin_list`, the files are only looked at, and it notes nothing."""

    def __init__(self, allowed: bool) -> None:
        self.allowed = allowed
        self._is_listing = False
        self._path: Path | None = None
        self._rows = self._files = self._size = 0
        self._first = ""

    @property
    def count(self) -> int:
        return self._rows + self._files

    def begin_list(self, run_dir: Path | None, stream: str, instance: int) -> None:
        """The list has one JSON object for each thing that the instance skipped. Every run writes all of it anew."""
        name = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', stream)[:80]}.{digests.of_text(stream)[:6]}.{instance}.jsonl"
        self._is_listing, self._path = True, run_dir and run_dir / "skipped" / name
        if self._path:
            self._path.unlink(missing_ok=True)

    def add_row(self, file: object, line: Callable[[], int], error: str, text: bytes | bytearray | str) -> None:
        """`line` is a function, since it may have to count through the file."""
        if self._is_listing:
            self._rows, number = self._rows + 1, line()
            text = (text if isinstance(text, str) else text.decode(errors="backslashreplace")).rstrip("\r\n")
            self._add(f"{file}, line {number}: {error}", file=str(file), line=number, error=error, text=text)

    def add_rest(self, source: Source, error: InputError) -> None:
        """What is left of a part of a file. Raises the error if none may be skipped, or if the file has changed."""
        if not self.allowed:
            raise error
        source.check_unchanged()
        if self._is_listing:
            self.add_file(source, str(error))

    def add_file(self, file: Source, error: str) -> None:
        self._files += 1
        line = re.match(rf"{re.escape(str(file))}, line (\d+)", error)
        self._add(error, file=str(file), line=line and int(line[1]), error=secrets.hide(error), text=None)

    def report(self) -> None:
        if self.count:
            kinds = [(self._rows, "bad row"), (self._files, "damaged file")]
            counts = " and ".join(f"{count} {kind}{'s' * (count > 1)}" for count, kind in kinds if count)
            kept = f", listed in {self._path}" if self._path else ""
            notify(f"warning: skipped {counts}{kept}; the first: {self._first}")

    def _add(self, summary: str, **entry: Any) -> None:
        self._first = self._first or summary
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Not by appending: the readers of a broadcast stream all write the same list to the same file.
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(self._size)
                self._size += file.write(f"{json.dumps(entry)}\n".encode())


def misfits(take: Callable[[int, int], object], start: int, stop: int, kind: type[E]) -> Iterator[tuple[int, E]]:
    """Gives ranges to `take` in order, and halves any for which it raises `kind`. Yields the rows that fail alone."""
    try:
        if start < stop:
            take(start, stop)
    except kind as error:
        if stop - start == 1:
            yield start, error
        else:
            yield from misfits(take, start, (start + stop) // 2, kind)
            yield from misfits(take, (start + stop) // 2, stop, kind)
