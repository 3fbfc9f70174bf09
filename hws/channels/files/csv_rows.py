"""Finds where rows end in delimited text, so that it can be cut there, and has Arrow parse the blocks."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

#: A quote that is never closed would otherwise pull the rest of the file into memory.
LONGEST_ROW = 128 << 20

_SPACE, _LF, _CR = b" \n\r"


class Malformed(Exception):
    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


@dataclass(frozen=True)
class Syntax:
    """Every method takes data that begins at the start of a row."""

    delimiter: str
    quote: str
    #: Whether spaces after a delimiter mean nothing.
    padded: bool = False

    def end_of_rows(self, data: bytearray) -> int:
        quotes, end = self._quotes(data), len(data)
        while end := _after_last_break(data, end):
            before = int(np.searchsorted(quotes, end))
            if before % 2 == 0:
                return end
            end = int(quotes[before - 1])
        return len(data) if len(data) > LONGEST_ROW else 0

    def parse(self, block: bytearray, width: int, wanted: list[int]) -> pa.Table:
        """The wanted columns as text, without the blank rows."""
        self._check_quotes(block)
        data = block
        if self._may_have_blank_rows(block):
            data = bytearray().join(block[start:stop] for start, stop in self.rows(block))
        if self.padded:
            data = self._unpadded(data)
        # Arrow may free its input on a thread of its own, which must not need Python while that shuts down.
        buffer = pa.allocate_buffer(len(data) + 1)
        np.frombuffer(buffer, np.uint8)[:] = np.frombuffer(data + b"\n", np.uint8)
        names = [str(number) for number in range(width)]
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(buffer),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char=self.quote or False, newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[number] for number in wanted],
                ),
            )
        except pa.ArrowInvalid as error:
            self._check_widths(block, width)
            raise Malformed(0, str(error)) from None

    def rows(self, data: bytearray) -> Iterator[tuple[int, int]]:
        """The ranges of the rows that are not blank, with their line ends."""
        blank = f" \t\r\n{self.delimiter}".encode()
        return ((start, stop) for start, stop in self.all_rows(data) if data[start:stop].strip(blank))

    def all_rows(self, data: bytearray) -> Iterator[tuple[int, int]]:
        ends = np.array([found.end() for found in re.finditer(rb"\r\n?|\n", data)], np.int64)
        ends = ends[np.searchsorted(self._quotes(data), ends) % 2 == 0]
        return itertools.pairwise(dict.fromkeys([0, *ends.tolist(), len(data)]))

    def cells(self, row: bytearray) -> list[str]:
        """One row's cells, trimmed. For looking at a file: `parse` gives the values."""
        row = self._unpadded(row) if self.padded else row
        marks = np.flatnonzero(np.frombuffer(row, np.uint8) == ord(self.delimiter))
        marks = marks[np.searchsorted(self._quotes(row), marks) % 2 == 0].tolist()
        cells = [row[start + 1 : stop].decode().strip() for start, stop in itertools.pairwise([-1, *marks, len(row)])]
        return [self._unquoted(cell) for cell in cells]

    def _unquoted(self, cell: str) -> str:
        is_quoted = len(cell) > 1 and cell[0] == cell[-1] == self.quote
        return cell[1:-1].replace(2 * self.quote, self.quote).strip() if is_quoted else cell

    def _quotes(self, data: bytearray) -> np.ndarray:
        """Where quoted stretches open and close, in turn. A doubled quote closes one and opens the next."""
        if not self.quote or ord(self.quote) not in data:
            return np.empty(0, np.int64)
        text = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(text == ord(self.quote))
        openers = quotes[::2]
        if self._are_edges(text[openers[openers > 0] - 1]).all():
            return quotes
        real: list[int] = []  # Some are mere characters inside a cell, as in: 5" disk.
        for at in quotes.tolist():
            if len(real) % 2 or (real and real[-1] == at - 1) or self._starts_cell(data, at):
                real.append(at)
        return np.array(real, np.int64)

    def _are_edges(self, characters: np.ndarray) -> np.ndarray:
        edges = np.zeros(256, bool)
        edges[list(f"{self.delimiter}{self.quote}\r\n".encode())] = True
        return edges[characters]

    def _starts_cell(self, data: bytearray, at: int) -> bool:
        while self.padded and self.delimiter != " " and at and data[at - 1] == _SPACE:
            at -= 1
        return at == 0 or data[at - 1] in (ord(self.delimiter), _LF, _CR)

    def _check_quotes(self, block: bytearray) -> None:
        """Arrow would take either fault for part of a value, and join rows without a word."""
        quotes = self._quotes(block)
        remedy = 'write a quote inside a quoted value twice, or set quote = "" if quotes mean nothing here'
        closers = quotes[1::2]
        following = np.frombuffer(block, np.uint8)[closers[closers < len(block) - 1] + 1]
        spaces = re.compile(rf" *({re.escape(self.delimiter)}|[\r\n]|\Z)".encode())
        for pair in np.flatnonzero(~self._are_edges(following)).tolist():
            if not spaces.match(block, closers[pair] + 1):
                raise Malformed(quotes[2 * pair], f"a quoted value goes on after its closing quote; {remedy}")
        if len(quotes) % 2:
            raise Malformed(quotes[-1], f"a quote is never closed, so the file may be truncated; {remedy}")
        if len(block) > LONGEST_ROW and block[-1] not in b"\r\n":
            raise Malformed(0, f"a row is longer than {LONGEST_ROW >> 20} MiB")

    def _check_widths(self, block: bytearray, width: int) -> None:
        for start, stop in self.rows(block):
            if (found := len(self.cells(block[start:stop]))) != width:
                raise Malformed(
                    start,
                    f"the row has {found} values, but the table has {width} columns: "
                    f"{block[start:stop].decode().rstrip()!r:.80} (if the table was misjudged, "
                    "see the options `delimiter` and `skip`)",
                )

    def _may_have_blank_rows(self, block: bytearray) -> bool:
        blank = rf"[ \t{re.escape(self.delimiter)}]+(?:[\r\n]|\Z)".encode()
        # A pattern that begins with one fixed byte is searched for much faster.
        starts = [b"\n"] if _CR not in block else [b"\n", b"\r"]
        return bool(re.match(blank, block)) or any(re.search(start + blank, block) for start in starts)

    def _unpadded(self, data: bytearray) -> bytearray:
        text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        spaces = np.flatnonzero(text == _SPACE)
        run_starts = np.maximum.accumulate(np.where(text[spaces - 1] != _SPACE, spaces, 0))
        idle = np.isin(text[run_starts - 1], (ord(self.delimiter), _LF, _CR))
        if self.delimiter == " ":  # The last space of a run between two cells is the delimiter.
            idle |= np.isin(text[spaces + 1], (_SPACE, _LF, _CR))
        idle &= np.searchsorted(self._quotes(data), spaces - 1) % 2 == 0
        return bytearray(np.delete(text, spaces[idle])[1:-1].data)


def _after_last_break(data: bytearray, end: int) -> int:
    feed = data.rfind(b"\n", 0, end) + 1
    return max(feed, data.rfind(b"\r", feed, min(end, len(data) - 1)) + 1)  # A last CR may be half of CRLF.
