"""Endless CSV, from lines to rows of cells. Lines are held only until the top of the table is known."""

from __future__ import annotations

import csv
from typing import Any, NamedTuple

from hws.channels.endless import csv_top
from hws.channels.endless.csv_table import Row, Table
from hws.channels.endless.parsers import Fault, Parser
from hws.channels.files import selection
from hws.channels.files.csv_dialect import Dialect, column_names, find_dialect
from hws.channels.files.csv_options import CsvOptions
from hws.channels.files.csv_sample import USUAL_MISSING, Typing
from hws.errors import InputError

_LONGEST_OPEN_ROW = 1 << 14
_LONGEST_TOP = 1 << 18


class Line(NamedTuple):
    number: int
    text: str


class CsvParser(Parser):
    """Gives dicts. Without a header no row can be read, so its faults are never skipped."""

    def __init__(self, origin: str, encoding: str, longest: int, wishes: CsvOptions, types: selection.Types) -> None:
        super().__init__(origin, encoding, longest)
        self.wishes, self.types = wishes, types
        self.longest_open_row = min(longest, _LONGEST_OPEN_ROW)
        self.dialect: Dialect | None = None
        self.table: Table | None = None
        #: The lines of this file while its top is not known. Then None.
        self.held: list[Line] | None = []
        #: The lines so far of a row with a line end inside quotes.
        self.open_row: Line | None = None

    def convert(self, line: str) -> Line:
        return Line(self.lines, line)

    def records(self, block: bytearray, fault: Fault) -> list[Any]:
        return self._take(super().records(block, fault), fault, is_last=False)

    def end(self, fault: Fault) -> list[Any]:
        records = super().end(fault) + self._take([], fault, is_last=True)
        row, self.open_row = self.open_row, None
        if row:
            fault(f"{self.origin}, line {row.number}: a quote is never closed")
        return records

    def unfinished(self) -> bytes:
        return (self.open_row.text.encode() if self.open_row else b"") + super().unfinished()

    def held_lines(self) -> int:
        return sum(bool(line.text.strip()) for line in self.held or ())

    def successor(self, *, keeps_rest: bool) -> Parser:
        parser = super().successor(keeps_rest=keeps_rest)
        assert isinstance(parser, CsvParser)
        if not keeps_rest:
            parser.open_row = None
        if not parser.unfinished():
            parser.held = parser.held or []
        return parser

    def _take(self, lines: list[Line], fault: Fault, is_last: bool) -> list[Any]:
        if self.held is not None:
            self.held += lines
            has_news = is_last or any(line.text.strip() for line in lines)
            if not has_news or (top := self._find_top(self.held, is_last)) is None:
                return []
            lines, self.held = self.held[top:], None
        assert self.table
        rows = []
        for line in lines:
            if self.open_row:
                line, self.open_row = Line(self.open_row.number, f"{self.open_row.text}\n{line.text}"), None
            try:
                if cells := self._cells(line):
                    rows.append(Row(line.number, cells))
            except ValueError as error:
                fault(f"{self.origin}, line {line.number}: {error}")
        return self.table.records(rows, fault)

    def _find_top(self, lines: list[Line], is_last: bool) -> int | None:
        """How many of the lines stand above the rows. None if that cannot be told yet."""
        everything = _joined(lines)
        text = csv_top.whole_rows(everything, self.wishes)
        is_due = is_last or len(text) > _LONGEST_TOP or len(everything) - len(text) > self.longest_open_row
        if self.dialect:
            goes_on = csv_top.goes_on(text, self.dialect)
            if goes_on is not False:
                return 0 if goes_on or is_due else None
        if not is_due:
            dialect = csv_top.dialect_so_far(text, self.wishes, self.origin)
        elif not (dialect := find_dialect(text or everything, self.wishes, self.origin)).names:
            if not is_last:
                raise InputError(f"{self.origin}: no table begins in the first {len(lines)} lines")
            return None
        if dialect is None:
            return None
        if dialect.top.endswith(b"\r"):
            raise InputError(f"{self.origin}: its lines end at CR alone, and those of an endless source need LF")
        self._begin_table(dialect, text)
        return dialect.top.count(b"\n")

    def _begin_table(self, dialect: Dialect, text: bytearray) -> None:
        names = column_names(dialect, text)
        selection.refuse_twins(names, names, self.origin)
        if self.table and len({name.casefold() for name in names}) == len(names):
            spelling = {name.casefold(): name for name in self.table.names}
            names = [spelling.get(name.casefold(), name) for name in names]
        given = selection.named_types(self.types, dict(zip(names, names, strict=True)), names, self.origin)
        typing = Typing.of(self.wishes, dialect, given, USUAL_MISSING)
        self.dialect, self.table = dialect, Table(self.origin, names, typing, self.table)

    def _cells(self, line: Line) -> list[str] | None:
        """None if the line ends no row of data. Raises ValueError."""
        assert self.dialect and self.table
        syntax, header, width = self.dialect.syntax, self.dialect.names, len(self.table.names)
        row = line.text.rstrip(" ") if syntax.delimiter == " " else line.text
        if not row.strip(f" \t\r{syntax.delimiter}"):
            return None
        quoting: Any = {"quotechar": syntax.quote} if syntax.quote else {"quoting": csv.QUOTE_NONE}
        try:
            (cells,) = csv.reader(
                [row], delimiter=syntax.delimiter, skipinitialspace=syntax.padded, strict=True, **quoting
            )
        except csv.Error as error:
            if "unexpected end of data" not in str(error):
                raise ValueError(f"{row!r:.60} is not a row of CSV: {error}") from None
            if len(row) > self.longest_open_row:
                raise ValueError(f"a quote is not closed within {self.longest_open_row} characters") from None
            self.open_row = line
            return None
        if len(cells) != len(header):
            raise ValueError(f"the row has {len(cells)} values, but the columns are {self.table.names}")
        if cells[0].strip() == header[0] and [cell.strip() for cell in cells] == header:
            self.table.restart_sums()  # Its writer was started again.
            return None
        if width == 1 and (mark := csv_top.stray_delimiter(row, self.dialect, self.wishes)):
            raise ValueError(f"the row has {mark!r}, but the table began with one column; see `delimiter` and `skip`")
        for cell in filter(str.strip, cells[width:]):
            raise ValueError(f"{cell!r:.80} is in a column with no name")
        return cells[:width]


def _joined(lines: list[Line]) -> bytearray:
    return bytearray("".join(f"{line.text}\n" for line in lines), "utf-8")
