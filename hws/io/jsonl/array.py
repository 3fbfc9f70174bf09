"""A file that is one JSON array. Its items are read as the lines of JSON Lines are, a block at a time."""

from __future__ import annotations

import codecs
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hws.errors import InputError
from hws.io.files.opening import Source
from hws.io.jsonl.reader import JsonlReader
from hws.io.reading.shares import Piece
from hws.io.reading.text import TextBlocks

_SPACE = re.compile(r"[ \t\r\n]*")
#: A syntax error this near to the end of a block may be a word or an escape that the next block completes.
_LONGEST_TOKEN = 12


class ArrayItems(TextBlocks):
    """Gives blocks of JSON Lines, with a line for each item of the array, wherever the file has its line ends."""

    #: The file's line on which each item of the current block begins.
    _item_lines: Sequence[int] = ()

    def __iter__(self) -> Iterator[bytearray]:
        scanner = _Scanner(self.longest)
        for text in itertools.chain(map(codecs.decode, super().__iter__()), [None]):
            items, problem = [], None
            try:
                for item in scanner.take(text):
                    items.append(item)
            except ValueError as error:
                problem = error
            if items:
                self._item_lines, texts = zip(*items, strict=True)
                yield bytearray("".join(text.replace("\n", " ") + "\n" for text in texts).encode())
            if problem:
                raise InputError(f"{self.source}, line {scanner.line}: {problem}")

    def line_of(self, number: int) -> int:
        return self._item_lines[number]

    def place(self, before: bytes | bytearray = b"", later: int | None = None) -> str:
        """`later` is the number of an item."""
        return super().place(before) if later is None else f"{self.source}, line {self.line_of(later)}"


class _Scanner:
    """Finds the items in text that comes in blocks."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        #: What has come and is not used yet, and the line on which that begins.
        self.rest, self.line = "", 1
        #: The last of "[", "," and "]" that was passed, or "item".
        self._passed = ""
        #: An unfinished item is tried again only when its text has doubled, which keeps a long one linear.
        self._wanted = 0
        self._decode = json.JSONDecoder().raw_decode

    def take(self, block: str | None) -> Iterator[tuple[int, str]]:
        """The line and the text of each item that is now whole. None follows the last block.

        Raises ValueError, with `line` at the fault.
        """
        self.rest += block or ""
        if block is not None and len(self.rest) < self._wanted:
            return
        text, at = self.rest, 0
        while True:
            start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
            self.line, at = self.line + text.count("\n", at, start), start
            if at == len(text):
                break
            if self._passed == "," or (self._passed == "[" and text[at] != "]"):
                if (end := self._end_of_item(text, at, is_last=block is None)) is None:
                    break
                yield self.line, text[at:end]
                self.line, at, self._passed = self.line + text.count("\n", at, end), end, "item"
            else:
                self._pass_mark(text[at])
                at += 1
        self.rest = text[at:]
        self._wanted = 2 * len(self.rest)
        if block is None and self._passed not in ("", "]"):
            raise ValueError("the file ends before its JSON array does")
        if len(self.rest) > self._longest:
            raise ValueError(f"the item is longer than {self._longest} bytes; see the `longest_line` option")

    def _pass_mark(self, mark: str) -> None:
        if self._passed == "item" and mark not in ",]":
            raise ValueError(f'"," or "]" must follow an item of the JSON array, not {mark!r}')
        if self._passed == "]" or (not self._passed and mark != "["):
            raise ValueError('the file is not one JSON array; if it has a value on each line, set use = "jsonl"')
        self._passed = mark

    def _end_of_item(self, text: str, at: int, is_last: bool) -> int | None:
        try:
            end = self._decode(text, at)[1]
        except RecursionError:
            raise ValueError("the JSON is nested too deep") from None
        except json.JSONDecodeError as error:
            if not is_last and (error.pos + _LONGEST_TOKEN > len(text) or error.msg.startswith("Unterminated")):
                return None
            self.line += text.count("\n", at, error.pos)
            raise ValueError(f"the JSON is not valid at {text[error.pos : error.pos + 40]!r}: {error.msg}") from None
        return end if is_last or end + _LONGEST_TOKEN <= len(text) else None  # A number may go on.


class JsonArrayReader(JsonlReader):
    """Reads the items of a file that is one JSON array, as if each were a line of JSON Lines."""

    shares_archives = skips_lines = False

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        return []

    def text_blocks(self, piece: Piece, size: int, end_of: Callable[[bytearray], int], skip: int = 0) -> Any:
        return ArrayItems(piece, self.encoding, size, _end_of_characters, self.longest_line)


def _end_of_characters(data: bytearray) -> int:
    """Before the last character of UTF-8, which may not be whole."""
    return next((at for at in reversed(range(len(data))) if data[at] & 0xC0 != 0x80), len(data))
