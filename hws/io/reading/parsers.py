"""For endless sources: from bytes, cut anywhere, to records. A parser holds little, and a checkpoint can hold it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hws.io.columns.json_text import DEEPEST_RECORD, DEEPEST_ROW, from_json, without_missing
from hws.io.files import signatures
from hws.io.reading.text import too_long

#: A callback that gets what is wrong with a line. If it returns, the line is skipped.
OnFault = Callable[[str], None]

_NOTHING = object()


class LineParser:
    """Gives the lines themselves, without their ends."""

    def __init__(self, origin: str, encoding: str, longest: int) -> None:
        self.origin, self.encoding, self.longest = origin, encoding, longest
        #: The start of a line whose end has not come.
        self.rest = bytearray()
        self.lines = 0
        #: True inside a line that is too long, whose rest is thrown away.
        self.is_skipping = False

    def feed(self, data: bytes, fault: OnFault) -> list[Any]:
        if not (self.lines or self.rest or self.is_skipping):
            signatures.check_text(self.origin, data, self.encoding)
        if self.is_skipping:
            _, ended, data = data.partition(b"\n")
            self.is_skipping, self.lines = not ended, self.lines + len(ended)
        whole, ended, after = data.rpartition(b"\n")
        records = []
        if ended:
            block, self.rest = self.rest + whole, bytearray()
            records = self.records(block, fault)
        self.rest += after
        if len(self.rest) > self.longest:
            self.rest, self.is_skipping = bytearray(), True
            fault(f"{self.origin}, line {self.lines + 1}: {too_long(self.longest)}")
        return records

    def end(self, fault: OnFault) -> list[Any]:
        """Nothing more will come, so a last line needs no line end."""
        return self.feed(b"\n", fault) if self.rest or self.is_skipping else []

    def unfinished(self) -> bytes:
        """The start of a record whose end has not come."""
        return bytes(self.rest)

    def held_lines(self) -> int:
        """How many whole lines wait for more to come."""
        return 0

    def successor(self, *, keeps_rest: bool) -> LineParser:
        """A parser for the file that comes after this one."""
        parser = copy.deepcopy(self)
        parser.lines = 0
        if not keeps_rest:
            parser.rest, parser.is_skipping = bytearray(), False
        return parser

    def convert(self, line: str) -> Any:
        """The record of a line without its LF, or `_NOTHING`. Raises ValueError."""
        return line.removesuffix("\r")

    def records(self, block: bytearray, fault: OnFault) -> list[Any]:
        """The records of whole lines, the last of them without its end."""
        if type(self) is LineParser and self.lines and len(block) <= self.longest:
            with suppress(UnicodeError):  # The slow way says which line it was.
                lines = (block + b"\n").decode(self.encoding).replace("\r\n", "\n").split("\n")[:-1]
                self.lines += len(lines)
                return lines
        records = []
        for line in block.split(b"\n"):
            self.lines += 1
            try:
                if (record := self.convert(self._text(line))) is not _NOTHING:
                    records.append(record)
            except ValueError as error:
                fault(f"{self.origin}, line {self.lines}: {error}")
        return records

    def _text(self, line: bytearray) -> str:
        if len(line) > self.longest:
            raise ValueError(too_long(self.longest))
        try:
            text = line.decode(self.encoding)
        except UnicodeError:
            raise ValueError(f"the text is not valid {self.encoding}; see the `encoding` option") from None
        return text.removeprefix("\ufeff") if self.lines == 1 else text


class JsonlParser(LineParser):
    """For batches, it also finds text in a column of numbers, whichever of the two comes first."""

    def __init__(self, origin: str, encoding: str, longest: int, missing: Sequence[str], for_batches: bool) -> None:
        super().__init__(origin, encoding, longest)
        self.missing, self.for_batches = missing, for_batches
        #: The columns that have had a number, and for those that have had text, the first with its line.
        self.numbers: set[str] = set()
        self.words: dict[str, tuple[str, int]] = {}

    def convert(self, line: str) -> Any:
        if not line.strip():
            return _NOTHING
        value = from_json(line, DEEPEST_ROW if self.for_batches else DEEPEST_RECORD)
        value = without_missing(value, self.missing) if self.missing else value
        if self.for_batches:
            self._check_kinds(value if isinstance(value, dict) else {"value": value})
        return value

    def _check_kinds(self, row: dict[str, Any]) -> None:
        words = {key: (value, self.lines) for key, value in row.items() if type(value) is str}
        numbers = {key for key, value in row.items() if type(value) in (int, float)}
        for key in sorted((words.keys() & self.numbers) | (numbers & self.words.keys())):
            word, line = words.get(key) or self.words[key]
            earlier = "" if key in words else f"line {line}: "
            raise ValueError(
                f'{earlier}{word!r:.80} is in column "{key}", of whose values some are str and some numbers; '
                "list it in `missing` if it means no value"
            )
        self.numbers |= numbers
        self.words = words | self.words
