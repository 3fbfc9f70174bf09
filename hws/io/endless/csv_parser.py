"""Endless CSV: holds lines until they show the top of a table, and then until they are whole rows for `io.csv`."""

from __future__ import annotations

from typing import Any

from hws.errors import InputError
from hws.io.csv import dialect as dialects
from hws.io.csv.body import Body
from hws.io.csv.growing import GrowingTable
from hws.io.csv.options import CsvOptions
from hws.io.csv.sample import USUAL_MISSING, Sample, Typing
from hws.io.endless.parsers import LineParser, OnFault
from hws.io.reading import selection
from hws.io.reading.text import BadRow, Block
from hws.migrations import read_positions

_LONGEST_TOP = 1 << 18


class CsvParser(LineParser):
    """Gives dicts. Without a header no row can be read, so its faults are never skipped."""

    def __init__(self, origin: str, encoding: str, longest: int, options: CsvOptions, types: selection.Types) -> None:
        super().__init__(origin, encoding, longest)
        self.options, self.types = options, types
        self.dialect: dialects.Dialect | None = None
        self.table: GrowingTable | None = None
        #: Whole lines that are not used yet, as UTF-8, and the number of the last. A line that was skipped is blank.
        self.waiting, self.last_line = bytearray(), 0
        self.is_below_top = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(read_positions.csv_parser_state(state))

    def convert(self, line: str) -> None:
        self.waiting += b"\n" * (self.lines - self.last_line - 1) + f"{line}\n".encode()
        self.last_line = self.lines

    def records(self, block: bytearray, fault: OnFault) -> list[Any]:
        before = len(self.waiting)
        super().records(block, fault)
        has_news = self.options.comment == "" or self.waiting[dialects.end_of_comments(self.waiting, before) :].strip()
        may_have_rows = self.is_below_top or has_news or self.waiting.count(b"\n") > _LONGEST_TOP
        return self._take(fault, is_last=False) if may_have_rows else []

    def end(self, fault: OnFault) -> list[Any]:
        is_cut_off = bool(self.rest)
        records = super().end(fault) + self._take(fault, is_last=True, is_cut_off=is_cut_off)
        if self.table:
            self.table.finish()
        return records

    def unfinished(self) -> bytes:
        return (bytes(self.waiting) if self.is_below_top else b"") + super().unfinished()

    def held_lines(self) -> int:
        return 0 if self.is_below_top else len(list(filter(bytearray.strip, self.waiting.splitlines())))

    def successor(self, *, keeps_rest: bool) -> LineParser:
        parser = super().successor(keeps_rest=keeps_rest)
        assert isinstance(parser, CsvParser)
        if self.is_below_top and not keeps_rest:
            parser.waiting.clear()
        parser.last_line, parser.is_below_top = 0, self.is_below_top and bool(parser.unfinished())
        return parser

    def _take(self, fault: OnFault, is_last: bool, is_cut_off: bool = False) -> list[Any]:
        if not (self.is_below_top or self._pass_top(is_last)):
            return []
        assert self.dialect
        records, waiting = [], self.waiting
        while True:
            end = len(waiting) if is_last else waiting.rfind(b"\n", 0, self.dialect.syntax.end_of_rows(waiting)) + 1
            line, block = self.last_line + 1 - waiting.count(b"\n"), waiting[:end]
            del waiting[:end]
            if block:  # The last line end of an input that was cut off is not its own.
                records += self._records_of(
                    Block(block[:-1] if is_cut_off else block, self.origin, line.__add__), fault
                )
            if len(waiting) <= self.longest:
                return records
            line += block.count(b"\n")
            del waiting[: waiting.index(b"\n") + 1]
            remedy = "see the options `quote` and `longest_line`"
            fault(f"{self.origin}, line {line}: a quote is not closed within {self.longest} bytes; {remedy}")

    def _records_of(self, block: Block, fault: OnFault) -> list[Any]:
        assert self.dialect and self.table

        def reject(block: Block, rows: list[BadRow]) -> None:
            for row in rows:
                fault(f"{block.place_at(row.at)}: {row.problem}")

        names, data = self.table.names, block.data
        body = Body(self.dialect, {name: at for at, name in enumerate(names)}, len(names), reject)
        for start, stop in body.syntax.filled_rows(data) if body.width == 1 else ():
            if mark := dialects.stray_delimiter(data[start:stop].decode(), self.dialect, self.options):
                problem = f"the row has {mark!r}, but the table began with one column; see `delimiter`"
                body.leave_out(block, [BadRow(start, stop, problem, start)])
        if body.has_header(data):
            self.table.restart_sums()  # Its writer was started again.
        chunk = body.chunk(block)
        return self.table.records(Sample(chunk.texts, chunk.place, self.table.typing), fault)

    def _pass_top(self, is_last: bool) -> bool:
        """Drops what stands above the rows. False if that cannot be told yet."""
        text, lines = dialects.whole_rows(self.waiting, self.options), self.waiting.count(b"\n")
        is_long = len(text) - dialects.end_of_comments(text) > _LONGEST_TOP or lines > _LONGEST_TOP
        is_due = is_last or is_long or len(self.waiting) - len(text) > self.longest
        if self.dialect and (is_same_table := dialects.goes_on(text, self.dialect)) is not False:
            self.is_below_top = bool(is_same_table or is_due)
            return self.is_below_top
        find = dialects.find_dialect if is_due else dialects.dialect_so_far
        dialect = find(text or self.waiting if is_due else text, self.options, self.origin)
        if not (dialect and dialect.names):
            if is_due and not is_last:
                raise InputError(f"{self.origin}: no table begins in the first {lines} lines")
            return False
        if dialect.top.endswith(b"\r"):
            raise InputError(f"{self.origin}: its lines end at CR alone, and those of an endless source need LF")
        names = dialects.column_names(dialect, text)
        selection.refuse_repeated_names(names, names, self.origin)
        if self.table and len({name.casefold() for name in names}) == len(names):
            spelling = {name.casefold(): name for name in self.table.names}
            names = [spelling.get(name.casefold(), name) for name in names]
        given = selection.named_types(self.types, dict(zip(names, names, strict=True)), names, self.origin)
        self.table = GrowingTable(names, Typing.of(self.options, dialect, given, USUAL_MISSING), self.table)
        self.dialect, self.is_below_top = dialect, True
        del self.waiting[: len(dialect.top)]
        return True
