"""Endless CSV: holds lines until they show the top of a table, and then until they are whole rows for `io.csv`."""

from __future__ import annotations

import functools
from typing import Any

from hws.errors import InputError
from hws.io.csv import dialect as dialects
from hws.io.csv.body import Body, ignore
from hws.io.csv.growing import GrowingTable
from hws.io.csv.options import CsvOptions
from hws.io.csv.rows import Malformed
from hws.io.csv.sample import USUAL_MISSING, Sample, Typing
from hws.io.endless.parsers import LineParser, OnFault
from hws.io.reading import selection, skipping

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
        vars(self).update(state)
        if "wishes" in state:  # Up to hws 0.2, the lines were held one by one.
            old = {name: vars(self).pop(name, None) for name in ("wishes", "held", "open_row", "_body")}
            lines = old["held"] or filter(None, [old["open_row"]])
            self.waiting, self.last_line = bytearray("".join(f"{text}\n" for _, text in lines), "utf-8"), self.lines
            self.options, self.is_below_top = old["wishes"], old["held"] is None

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
                records += self._records_of(block[:-1] if is_cut_off else block, line, fault)
            if len(waiting) <= self.longest:
                return records
            line += block.count(b"\n")
            del waiting[: waiting.index(b"\n") + 1]
            remedy = "see the options `quote` and `longest_line`"
            fault(f"{self.origin}, line {line}: a quote is not closed within {self.longest} bytes; {remedy}")

    def _records_of(self, block: bytearray, first_line: int, fault: OnFault) -> list[Any]:
        assert self.dialect and self.table
        body, names = Body(self.dialect), self.table.names

        def place(offset: int) -> str:
            return f"{self.origin}, line " + str(first_line + block.count(b"\n", 0, offset))

        def reject(rows: list[tuple[int, int, Malformed]]) -> None:
            for _, _, problem in rows:
                fault(f"{place(problem.offset)}: {problem}")

        for start, stop in body.syntax.filled_rows(block) if body.width == 1 else ():
            if mark := dialects.stray_delimiter(block[start:stop].decode(), self.dialect, self.options):
                fault(f"{place(start)}: the row has {mark!r}, but the table began with one column; see `delimiter`")
                skipping.blank_out(block, start, stop)
        if body.has_header(block):
            self.table.restart_sums()  # Its writer was started again.
        table = body.columns(block, list(range(body.width)), list(range(len(names), body.width)), reject)
        texts = {name: column.combine_chunks() for name, column in zip(names, table.columns, strict=False)}
        starts = functools.cache(lambda: body.rows(block, ignore).starts)
        return self.table.records(Sample(texts, lambda row: place(starts()[row]), self.table.typing), fault)

    def _pass_top(self, is_last: bool) -> bool:
        """Drops what stands above the rows. False if that cannot be told yet."""
        text, lines = dialects.whole_rows(self.waiting, self.options), self.waiting.count(b"\n")
        is_long = len(text) - dialects.end_of_comments(text) > _LONGEST_TOP or lines > _LONGEST_TOP
        is_due = is_last or is_long or len(self.waiting) - len(text) > self.longest
        if self.dialect and (is_same_table := dialects.goes_on(text, self.dialect)) is not False:
            self.is_below_top = bool(is_same_table or is_due)
            return self.is_below_top
        find = dialects.find_dialect if is_due else dialects.dialect_so_far
        if not (
            (dialect := find(text or self.waiting if is_due else text, self.options, self.origin)) and dialect.names
        ):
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
