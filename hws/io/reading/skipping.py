"""What `errors = "skip"` leaves out: the list of it in the run directory, and the means to find bad rows."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from hws.errors import InputError
from hws.io.files.opening import Source
from hws.io.writing.output import notify
from hws.support import digests, secrets

E = TypeVar("E", bound=Exception)


class WrongOption(InputError):
    """An option does not suit a file, which is not damaged for that."""


class Skips:
    """Gets what a format cannot read. It notes nothing, as suits a look at the files before or after their reading."""

    rows = files = 0

    def __init__(self, allowed: bool) -> None:
        self.allowed = allowed

    @property
    def count(self) -> int:
        return self.rows + self.files

    def add_row(self, file: object, line: Callable[[], int], error: str, text: bytes | bytearray | str) -> None:
        """Only if skips are allowed. `line` is a function, since it may have to count through the file."""

    def add_rest(self, source: Source, error: InputError) -> None:
        """What is left of a part of a file. Raises the error if none may be skipped, or if the file has changed."""
        if not self.allowed:
            raise error
        source.check_unchanged()

    def report(self) -> None:
        """Warns of what was skipped."""


class SkipList(Skips):
    """One JSON object for each thing that an instance skipped. Every run writes the whole list anew."""

    def __init__(self, run_dir: Path | None, stream: str, instance: int, damaged: Iterable[tuple[Source, str]]) -> None:
        super().__init__(allowed=True)
        name = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', stream)[:80]}.{digests.of_text(stream)[:6]}.{instance}.jsonl"
        self.path = run_dir / "skipped" / name if run_dir else None
        self._first = ""
        self._size = 0
        if self.path:
            self.path.unlink(missing_ok=True)
        for source, error in damaged:
            self._add_file(source, error)

    def add_row(self, file: object, line: Callable[[], int], error: str, text: bytes | bytearray | str) -> None:
        self.rows, number = self.rows + 1, line()
        text = (text if isinstance(text, str) else text.decode(errors="backslashreplace")).rstrip("\r\n")
        self._add(f"{file}, line {number}: {error}", file=str(file), line=number, error=error, text=text)

    def add_rest(self, source: Source, error: InputError) -> None:
        super().add_rest(source, error)
        self._add_file(source, str(error))

    def report(self) -> None:
        if self.count:
            kinds = [(self.rows, "bad row"), (self.files, "damaged file")]
            counts = " and ".join(f"{count} {kind}{'s' * (count > 1)}" for count, kind in kinds if count)
            kept = f", listed in {self.path}" if self.path else ""
            notify(f"warning: skipped {counts}{kept}; the first: {self._first}")

    def _add_file(self, file: Source, error: str) -> None:
        self.files += 1
        line = re.match(rf"{re.escape(str(file))}, line (\d+)", error)
        self._add(error, file=str(file), line=line and int(line[1]), error=secrets.hide(error), text=None)

    def _add(self, summary: str, **entry: Any) -> None:
        self._first = self._first or summary
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Not by appending: the readers of a broadcast stream all write the same list to the same file.
            with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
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
