"""The tokenizer of delimited text, for files and streams alike: it finds the rows, and has Arrow split them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

# On Python 3.10, each `read_csv` would search the whole heap for a reference cycle, which the collector frees anyway.
pa.lib.have_signal_refcycle = False

#: Without a limit, a quote that is never closed would pull the rest of the file into memory.
LONGEST_ROW = 128 << 20
#: A quote between tabs opens no value if it is still open after so many bytes of lines that look like rows.
_STRAY_QUOTE_BYTES = 1 << 13

_SPACE, _LF, _CR = b" \n\r"
_REST_OF_LINE = re.compile(rb"[^\r\n]*")


class Malformed(NamedTuple):
    offset: int
    problem: str


class Quotes(NamedTuple):
    #: Where quoted stretches open and close, in turn. A doubled quote closes one and opens the next.
    edges: np.ndarray
    #: Where cells begin with a quote that is a mere character.
    strays: list[int]


class Rows(NamedTuple):
    """All rows of some data, blank ones too, with their line ends."""

    starts: np.ndarray
    stops: np.ndarray
    widths: np.ndarray


@dataclass(frozen=True)
class Syntax:
    """Every method takes data that begins at the start of a row."""

    delimiter: str
    quote: str
    #: Whether spaces after a delimiter mean nothing.
    padded: bool = False
    #: What begins a line that is never data. None stands for "#" before a space or the line's end.
    comment: str | None = ""
    #: Whether a quote may be a stray character. False if the user named it with the option `quote`.
    doubts_quotes: bool = False
    #: The table's number of columns, or 0 while that is unknown.
    width: int = 0

    @property
    def comment_pattern(self) -> bytes:
        if self.comment is None:
            return rb"#(?![^ \r\n])"
        return re.escape(self.comment.encode()) or rb"(?!)"

    def end_of_rows(self, data: bytearray) -> int:
        """How much of the data is whole rows, when more may follow."""
        end = _after_last_break(data, len(data))
        if end and self._has_quotes(data):
            edges = self.quotes(data[:end], is_whole=False).edges
            while (before := int(np.searchsorted(edges, end))) % 2:
                end = _after_last_break(data, int(edges[before - 1]))
            if not end and len(data) > LONGEST_ROW:
                return _end_of_line(data, int(edges[-1])) + 1  # Parsing this much names the open quote.
        return end

    def rows(self, data: bytearray) -> Rows:
        text, edges = np.frombuffer(data, np.uint8), self.quotes(data).edges
        stops = _outside(line_ends(data) - 1, edges) + 1
        if len(data) > (stops[-1] if len(stops) else 0):
            stops = np.append(stops, len(data))
        starts = np.append(0, stops)[:-1]
        marks = _outside(np.flatnonzero(text == ord(self.delimiter)), edges)
        widths = np.ones(len(stops), np.int64)
        if self.delimiter == " " and self.padded:  # Only the last space of a run between two cells counts.
            marks = marks[marks < len(text) - 1]
            marks = marks[~np.isin(text[marks + 1], (_SPACE, _LF, _CR))]
            widths -= text[starts] == _SPACE
        return Rows(starts, stops, widths + np.searchsorted(marks, stops) - np.searchsorted(marks, starts))

    def filled_rows(self, data: bytearray) -> Iterator[tuple[int, int]]:
        """The ranges of the rows that are not blank."""
        starts, stops, _ = self.rows(data)
        ranges = zip(starts.tolist(), stops.tolist(), strict=True)
        return ((start, stop) for start, stop in ranges if not self.is_blank(data[start:stop]))

    def is_blank(self, row: bytearray) -> bool:
        return not row.strip(f" \t\r\n{self.delimiter}".encode())

    def columns(self, data: bytearray, width: int, wanted: list[int]) -> pa.Table:
        """The wanted columns as text. Raises ArrowInvalid if a row has another width."""
        data = self._normalized(data)
        # Arrow may free its input on a thread of its own, which must not need Python while that shuts down.
        buffer = pa.allocate_buffer(len(data) + 1)
        text = np.frombuffer(buffer, np.uint8)
        text[:-1], text[-1] = np.frombuffer(data, np.uint8), _LF
        names = [str(number) for number in range(width)]
        return pyarrow.csv.read_csv(
            pa.BufferReader(buffer),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, quote_char=self.quote or False, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[number] for number in wanted],
            ),
        )

    def cells(self, rows: list[bytearray]) -> list[list[str]]:
        """The trimmed cells of rows of any widths, for judging a table."""
        bare, quote = Syntax(self.delimiter, self.quote), self.quote
        data = replace(self, comment="")._normalized(bytearray().join(row.rstrip(b"\r\n") + b"\n" for row in rows))
        mark, edge = re.escape(self.delimiter), re.escape(quote)
        quoted = f"(?:{edge}([^{edge}]*(?:{edge}{edge}[^{edge}]*)*){edge}?)?" if quote else "()"
        find_cells = re.compile(f"{mark}{quoted}([^{mark}]*)").findall
        starts, stops, _ = bare.rows(data)
        found = (find_cells(self.delimiter + data[at:stop].decode()) for at, stop in zip(starts, stops, strict=True))
        return [[(inner.replace(2 * quote, quote) + rest).strip() for inner, rest in row] for row in found]

    def quotes(self, data: bytearray, is_whole: bool = True) -> Quotes:
        if not self._has_quotes(data):
            return Quotes(np.empty(0, np.int64), [])
        text = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(text == ord(self.quote))
        openers = quotes[::2]
        before = text.take(openers[int(openers[0] == 0) :] - 1)
        has_comment = self.comment != "" and ord(self.comment or "#") in data
        in_comment = has_comment and re.search(self._comment_line + re.escape(self.quote.encode()), data)
        is_regular = not in_comment and bool(self._are_edges(before).all())
        if is_regular and self._allows_strays:
            is_long = len(quotes) % 2 or (quotes[1::2] - openers).max() > _STRAY_QUOTE_BYTES
            is_regular = not (bool(is_long) or any(self.quote_faults(data, quotes)))
        return Quotes(quotes, []) if is_regular else self._walk_quotes(data, quotes, is_whole)

    def quote_faults(self, data: bytearray, edges: np.ndarray) -> Iterator[Malformed]:
        """Arrow would take either fault for part of a value, and join rows without a word."""
        remedy = 'write a quote inside a quoted value twice, or set quote = "" if quotes mean nothing here'
        closers = edges[1::2]
        following = np.frombuffer(data, np.uint8).take(closers + 1, mode="clip")
        for pair in np.flatnonzero(~self._are_edges(following)).tolist():
            if not self._ends_cell(data, closers[pair] + 1):
                yield Malformed(edges[2 * pair], f"a quoted value goes on after its closing quote; {remedy}")
        if len(edges) % 2:
            yield Malformed(edges[-1], f"a quote is never closed, so the input may be truncated; {remedy}")

    @property
    def _allows_strays(self) -> bool:
        """Many programs that write tabs never quote, so their cells may begin with a quote."""
        return self.doubts_quotes and self.delimiter == "\t"

    def _has_quotes(self, data: bytearray) -> bool:
        return bool(self.quote) and ord(self.quote) in data

    @property
    def _comment_line(self) -> bytes:
        """A pattern that begins with one fixed byte is searched for much faster, so this one looks back."""
        return self.comment_pattern + rb"(?<![^\r\n][\s\S])[^\r\n]*"

    def _walk_quotes(self, data: bytearray, quotes: np.ndarray, is_whole: bool) -> Quotes:
        """The slow way, for data in which some of the `quotes` are mere characters, as in: 5" disk."""
        quote = re.escape(self.quote.encode())
        marks = re.compile(quote + b"|" + self._comment_line if self.comment != "" else quote)
        quoted = re.compile(b"%s[^%s]*(?:%s%s[^%s]*)*(%s)?" % ((quote,) * 6))
        borders, strays, at = list[int](), [], 0
        while mark := marks.search(data, at):
            at = mark.end()
            if (value := quoted.match(data, mark.start())) and self._starts_cell(data, value.start()):
                if self._allows_strays and self._is_stray(data, value, is_whole):
                    strays.append(value.start())
                else:
                    borders += value.span()
                    at = value.end()
        return Quotes(quotes[np.searchsorted(borders, quotes, "right") % 2 == 1], strays)

    def _is_stray(self, data: bytearray, value: re.Match[bytes], is_whole: bool) -> bool:
        """Whether the value is badly quoted, while its line is a whole row if the quote means nothing."""
        opener, is_closed = value.start(), bool(value[1])
        is_long = value.end() - is_closed - opener > _STRAY_QUOTE_BYTES
        is_bad = not self._ends_cell(data, value.end()) if is_closed else is_whole
        if not (is_bad or is_long):
            return False
        start = _after_last_break(data, opener)
        if is_bad:
            lines = [data[start : _end_of_line(data, opener)]]
            if not is_closed and start + len(lines[0]) == len(data):  # The input was cut off here.
                return False
        elif len(lines := data[start : opener + _STRAY_QUOTE_BYTES].splitlines()[:-1]) < 3:
            return False
        widths = {line.count(b"\t") + 1 for line in lines if line}
        return widths == {self.width} if self.width else min(widths) > 1

    def _are_edges(self, characters: np.ndarray) -> np.ndarray:
        edges = np.zeros(256, bool)
        edges[list(f"{self.delimiter}{self.quote}\r\n".encode())] = True
        return edges.take(characters)

    def _starts_cell(self, data: bytearray, at: int) -> bool:
        while self.padded and self.delimiter != " " and at and data[at - 1] == _SPACE:
            at -= 1
        return at == 0 or data[at - 1] in (ord(self.delimiter), _LF, _CR)

    def _ends_cell(self, data: bytearray, at: int) -> bool:
        while self.delimiter != " " and at < len(data) and data[at] == _SPACE:
            at += 1
        return at == len(data) or data[at] in (ord(self.delimiter), _LF, _CR)

    def _normalized(self, data: bytearray) -> bytearray:
        """As Arrow can split it: with no stray quote at the start of a cell, and no padding."""
        if self._allows_strays and (strays := self.quotes(data).strays):
            quote, done = self.quote.encode(), 0
            parts: list[bytes | bytearray] = []
            for at in strays:
                cell = data[at : _end_of_line(data, at)].partition(b"\t")[0]
                parts += [data[done:at], quote + cell.replace(quote, 2 * quote) + quote]
                done = at + len(cell)
            data = bytearray().join([*parts, data[done:]])
        return self._unpadded(data) if self.padded else data

    def _unpadded(self, data: bytearray) -> bytearray:
        text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        spaces = np.flatnonzero(text == _SPACE)
        run_starts = np.maximum.accumulate(np.where(text[spaces - 1] != _SPACE, spaces, 0))
        is_padding = np.isin(text[run_starts - 1], (ord(self.delimiter), _LF, _CR))
        if self.delimiter == " ":  # The last space of a run between two cells is the delimiter.
            is_padding |= np.isin(text[spaces + 1], (_SPACE, _LF, _CR))
        is_padding &= np.searchsorted(self.quotes(data).edges, spaces - 1) % 2 == 0
        return bytearray(np.delete(text, spaces[is_padding])[1:-1].data)


def line_ends(data: bytearray) -> np.ndarray:
    """The place after each LF, CRLF and lone CR."""
    text = np.frombuffer(data, np.uint8)
    is_end = text == _LF
    if _CR in data:
        is_end |= (text == _CR) & ~np.append(is_end[1:], False)
    return np.flatnonzero(is_end) + 1


def _outside(places: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return places[np.searchsorted(edges, places) % 2 == 0] if len(edges) else places


def _end_of_line(data: bytearray, at: int) -> int:
    rest = _REST_OF_LINE.match(data, at)
    return rest.end() if rest else at


def _after_last_break(data: bytearray, end: int) -> int:
    feed = data.rfind(b"\n", 0, end) + 1
    return max(feed, data.rfind(b"\r", feed, min(end, len(data) - 1)) + 1)  # A last CR may be half of CRLF.
