"""Endless CSV, from lines to rows of cells. Lines are held only until the top of the table is known."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.csv.body import Body
from hws.io.csv.dialect import (
    Dialect,
    column_names,
    dialect_so_far,
    end_of_comments,
    find_dialect,
    goes_on,
    stray_delimiter,
    whole_rows,
)
from hws.io.csv.options import CsvOptions
from hws.io.csv.rows import Malformed
from hws.io.csv.sample import USUAL_MISSING, Typing
from hws.io.endless.csv_table import GrowingTable, NumberedRow
from hws.io.endless.parsers import LineParser, OnFault
from hws.io.reading import selection

_LONGEST_TOP = 1 << 18


class Line(NamedTuple):
    number: int
    text: str


class CsvParser(LineParser):
    """Gives dicts. Without a header no row can be read, so its faults are never skipped."""

    _body: Body | None = None
    #: Whether the input ended without a line end.
    _is_cut_off = False

    def __init__(self, origin: str, encoding: str, longest: int, options: CsvOptions, types: selection.Types) -> None:
        super().__init__(origin, encoding, longest)
        #: The user's options. Checkpoints hold them under this name.
        self.wishes = options
        self.types = types
        self.dialect: Dialect | None = None
        self.table: GrowingTable | None = None
        #: The lines of this file while its top is not known. Then None.
        self.held: list[Line] | None = []
        #: The lines so far of a row with a line end inside quotes.
        self.open_row: Line | None = None

    def convert(self, line: str) -> Line:
        return Line(self.lines, line)

    def records(self, block: bytearray, fault: OnFault) -> list[Any]:
        return self._take(super().records(block, fault), fault, is_last=False)

    def end(self, fault: OnFault) -> list[Any]:
        self._is_cut_off = bool(self.rest)
        records = super().end(fault) + self._take([], fault, is_last=True)
        if self.table:
            self.table.finish()
        return records

    def unfinished(self) -> bytes:
        return (self.open_row.text.encode() if self.open_row else b"") + super().unfinished()

    def held_lines(self) -> int:
        return sum(bool(line.text.strip()) for line in self.held or ())

    def successor(self, *, keeps_rest: bool) -> LineParser:
        parser = super().successor(keeps_rest=keeps_rest)
        assert isinstance(parser, CsvParser)
        if not keeps_rest:
            parser.open_row = None
        if not parser.unfinished():
            parser.held = parser.held or []
        return parser

    def _take(self, lines: list[Line], fault: OnFault, is_last: bool) -> list[Any]:
        if self.held is not None:
            self.held += lines
            may_show_top = is_last or any(line.text.strip() and not self._is_comment(line) for line in lines)
            may_show_top = may_show_top or len(self.held) > _LONGEST_TOP
            if not may_show_top or (top := self._find_top(self.held, is_last)) is None:
                return []
            lines, self.held = self.held[top:], None
        assert self.table
        return self.table.records(self._rows(lines, fault, is_last), fault)

    def _rows(self, lines: list[Line], fault: OnFault, is_last: bool) -> list[NumberedRow]:
        """The rows of data that end in these lines."""
        assert self.dialect
        if self.open_row:
            number, text = self.open_row
            lines, self.open_row = [*map(Line, itertools.count(number), text.split("\n")), *lines], None
        rows = []
        while lines:
            block = _joined(lines)
            end = len(block) if is_last else self.dialect.syntax.end_of_rows(block)
            if block[end - 1 : end] == b"\r":  # Only whole lines are held.
                end = block.rfind(b"\n", 0, end) + 1
            count = block.count(b"\n", 0, end)
            if is_last and self._is_cut_off:  # The last line end is not the input's own.
                end -= 1
            if count:
                rows += self._split(block[:end], lines[:count], fault)
            lines = lines[count:]
            if len(block) - end <= self.longest:
                break
            problem = f"a quote is not closed within {self.longest} bytes; see the options `quote` and `longest_line`"
            fault(f"{self.origin}, line {lines.pop(0).number}: {problem}")
        if lines:
            self.open_row = Line(lines[0].number, "\n".join(line.text for line in lines))
        return rows

    def _split(self, block: bytearray, lines: list[Line], fault: OnFault) -> list[NumberedRow]:
        """`block` is the bytes of `lines`, which are whole rows."""
        assert self.dialect and self.table
        body = self._body = self._body or Body(self.dialect)
        wanted = list(range(body.width))
        table = body.columns_if_clean(block, wanted)
        if table is None or len(table) != len(lines) or block.count(b"\r") != block.count(b"\r\n"):
            ends = list(itertools.accumulate(len(text) + 1 for text in block.split(b"\n")))

            def reject(error: Malformed) -> None:
                fault(f"{self.origin}, line {lines[bisect_right(ends, error.offset)].number}: {error}")

            if body.has_header(block):
                self.table.restart_sums()  # Its writer was started again.
            found = body.rows(block, reject)
            table = body.columns_of(block, found, wanted)
            lines = [lines[bisect_right(ends, start)] for start in found.starts.tolist()]
        rows, width = [], len(self.table.names)
        for line, *cells in zip(lines, *(column.to_pylist() for column in table.columns), strict=True):
            if width == 1 and (mark := stray_delimiter(line.text, self.dialect, self.wishes)):
                problem = f"the row has {mark!r}, but the table began with one column; see `delimiter` and `skip`"
            elif extra := next(filter(str.strip, cells[width:]), None):
                problem = f"{extra!r:.80} is in a column with no name"
            else:
                rows.append(NumberedRow(line.number, cells[:width]))
                continue
            fault(f"{self.origin}, line {line.number}: {problem}")
        return rows

    def _is_comment(self, line: Line) -> bool:
        return self.wishes.comment != "" and end_of_comments(_joined([line])) > 0

    def _find_top(self, lines: list[Line], is_last: bool) -> int | None:
        """How many of the lines stand above the rows. None if that cannot be told yet."""
        everything = _joined(lines)
        text = whole_rows(everything, self.wishes)
        is_long = len(text) - end_of_comments(text) > _LONGEST_TOP or len(lines) > _LONGEST_TOP
        is_due = is_last or is_long or len(everything) - len(text) > self.longest
        if self.dialect:
            is_same_table = goes_on(text, self.dialect)
            if is_same_table is not False:
                return 0 if is_same_table or is_due else None
        if not is_due:
            dialect = dialect_so_far(text, self.wishes, self.origin)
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
        selection.refuse_repeated_names(names, names, self.origin)
        if self.table and len({name.casefold() for name in names}) == len(names):
            spelling = {name.casefold(): name for name in self.table.names}
            names = [spelling.get(name.casefold(), name) for name in names]
        given = selection.named_types(self.types, dict(zip(names, names, strict=True)), names, self.origin)
        typing = Typing.of(self.wishes, dialect, given, USUAL_MISSING)
        self.dialect, self.table = dialect, GrowingTable(self.origin, names, typing, self.table)
        self._body = None


def _joined(lines: list[Line]) -> bytearray:
    return bytearray("".join(f"{line.text}\n" for line in lines), "utf-8")
