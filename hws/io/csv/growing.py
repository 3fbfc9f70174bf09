"""Reads a table whose rows are still coming, by the rules for files, which go by the rows that have come.

Lines are held until they show the top of a table, and then until they are whole rows. A column's type is that of its
first values, and stays, except that integers widen to floats.
"""

from __future__ import annotations

import re
from typing import Any

import pyarrow as pa

from hws.errors import InputError
from hws.io.csv.body import Body
from hws.io.csv.dialect import (
    DELIMITERS,
    Dialect,
    SampleRow,
    column_names,
    end_of_comments,
    find_dialect,
    first_rows,
    has_numbers,
    is_like_comment,
)
from hws.io.csv.options import CsvOptions
from hws.io.csv.sample import (
    MOST_ROWS_OF_UNITS,
    TOTALS,
    UNITS,
    USUAL_MISSING,
    Sample,
    Sums,
    Typing,
    Words,
    is_called_totals,
)
from hws.io.csv.types import Conversion
from hws.io.reading import selection
from hws.io.reading.parsers import LineParser, OnFault
from hws.io.reading.skipping import misfits
from hws.io.reading.text import BadRow, Block

_LONGEST_TOP = 1 << 18


class CsvParser(LineParser):
    """Gives dicts. Without a header no row can be read, so its faults are never skipped."""

    def __init__(self, origin: str, encoding: str, longest: int, options: CsvOptions, types: selection.Types) -> None:
        super().__init__(origin, encoding, longest)
        self.options, self.types = options, types
        self.dialect: Dialect | None = None
        self.table: GrowingTable | None = None
        #: Whole lines that are not used yet, as UTF-8, and the number of the last. A line that was skipped is blank.
        self.waiting, self.last_line = bytearray(), 0
        self.is_below_top = False

    def convert(self, line: str) -> None:
        self.waiting += b"\n" * (self.lines - self.last_line - 1) + f"{line}\n".encode()
        self.last_line = self.lines

    def records(self, block: bytearray, fault: OnFault) -> list[Any]:
        before = len(self.waiting)
        super().records(block, fault)
        has_news = self.options.comment == "" or self.waiting[end_of_comments(self.waiting, before) :].strip()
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
            if mark := _stray_delimiter(data[start:stop].decode(), self.dialect, self.options):
                problem = f"the row has {mark!r}, but the table began with one column; see `delimiter`"
                body.leave_out(block, [BadRow(start, stop, problem, start)])
        if body.has_header(data):
            self.table.restart_sums()  # Its writer was started again.
        chunk = body.chunk(block)
        return self.table.records(Sample(chunk.texts, chunk.place, self.table.typing), fault)

    def _pass_top(self, is_last: bool) -> bool:
        """Drops what stands above the rows. False if that cannot be told yet."""
        text, lines = _whole_rows(self.waiting, self.options), self.waiting.count(b"\n")
        is_long = len(text) - end_of_comments(text) > _LONGEST_TOP or lines > _LONGEST_TOP
        is_due = is_last or is_long or len(self.waiting) - len(text) > self.longest
        if self.dialect and (is_same_table := _goes_on(text, self.dialect)) is not False:
            self.is_below_top = bool(is_same_table or is_due)
            return self.is_below_top
        find = find_dialect if is_due else _dialect_so_far
        dialect = find(text or self.waiting if is_due else text, self.options, self.origin)
        if not (dialect and dialect.names):
            if is_due and not is_last:
                raise InputError(f"{self.origin}: no table begins in the first {lines} lines")
            return False
        if dialect.top.endswith(b"\r"):
            raise InputError(f"{self.origin}: its lines end at CR alone, and those of an endless source need LF")
        names = column_names(dialect, text)
        selection.refuse_repeated_names(names, names, self.origin)
        if self.table and len({name.casefold() for name in names}) == len(names):
            spelling = {name.casefold(): name for name in self.table.names}
            names = [spelling.get(name.casefold(), name) for name in names]
        given = selection.named_types(self.types, dict(zip(names, names, strict=True)), names, self.origin)
        self.table = GrowingTable(names, Typing.of(self.options, dialect, given, USUAL_MISSING), self.table)
        self.dialect, self.is_below_top = dialect, True
        del self.waiting[: len(dialect.top)]
        return True


class GrowingTable:
    """Turns rows of text into typed records."""

    def __init__(self, names: list[str], typing: Typing, earlier: GrowingTable | None) -> None:
        """`earlier` is the table of the file that was rotated away, which may spell its values another way."""
        self.names, self.typing = names, typing
        #: Of the columns whose type is settled.
        self.conversions: dict[str, Conversion] = (
            dict(earlier.conversions) if earlier and earlier.typing == typing else {}
        )
        #: The text columns that may yet turn out to be numbers with stray words.
        self.undecided: dict[str, Words] = {}
        #: The rows that were delivered, each after its place, while they are too few to rule out units. Then None.
        self.first_rows: list[tuple[str, list[str]]] | None = []
        self.restart_sums()

    def restart_sums(self) -> None:
        self.sums, self.sums_since_totals = Sums(), Sums()

    def records(self, sample: Sample, fault: OnFault) -> list[dict[str, Any]]:
        rows = list(zip(*(texts.to_pylist() for texts in sample.texts.values()), strict=True))
        start = units = self._count_units(sample, rows, fault)
        records, settled = [], set(self.conversions)
        for at in [at for at in range(start, len(rows)) if is_called_totals(rows[at])]:
            records += self._fitting(sample.part(start, at), fault)
            start, cells = at, dict(zip(self.names, rows[at], strict=True))
            if any(sums.are_in(cells, self.conversions) for sums in (self.sums, self.sums_since_totals)):
                fault(f"{sample.place(at)}: {TOTALS}")
                start, self.sums_since_totals = at + 1, Sums()
        records += self._fitting(sample.part(start, len(rows)), fault)
        # Stray words that came before the numbers were delivered as text, so it is too late to skip their rows.
        new = [name for name, how in self.conversions.items() if how.is_guessed_text and name not in settled]
        undecided = {**self.undecided, **{name: ([], "") for name in new}}
        self.undecided = sample.part(units, len(rows)).still_undecided(undecided, may_grow=True)
        return records

    def finish(self) -> None:
        for name, (words, place) in self.undecided.items():
            places = [place] * len(words)
            Sample({name: pa.array(words, pa.string())}, places.__getitem__, self.typing).refuse_stray(name)

    def _count_units(self, sample: Sample, rows: list[Any], fault: OnFault) -> int:
        if self.first_rows is None or not rows:
            return 0
        columns = zip(*(cells for _, cells in self.first_rows), *rows, strict=True)
        units = Sample(dict(zip(self.names, map(pa.array, columns), strict=True)), str, self.typing).rows_of_units()
        if units and self.first_rows:  # Only now does it show, and it is too late to skip the row.
            raise InputError(f"{self.first_rows[0][0]}: {UNITS}")
        for at in range(units):
            fault(f"{sample.place(at)}: {UNITS}")
        if units or len(self.first_rows) + len(rows) >= 2 * MOST_ROWS_OF_UNITS:
            self.first_rows = None
        else:
            self.first_rows += [(sample.place(at), cells) for at, cells in enumerate(rows)]
        return units

    def _fitting(self, sample: Sample, fault: OnFault) -> list[dict[str, Any]]:
        records = []

        def take(start: int, stop: int) -> None:
            found = {name: self._column(sample.part(start, stop), name) for name in self.names}
            self.conversions |= {name: conversion for name, (conversion, _) in found.items() if conversion}
            columns = {name: values for name, (_, values) in found.items()}
            self.sums.add(columns)
            self.sums_since_totals.add(columns)
            records.extend(pa.record_batch(columns).to_pylist())

        for _, error in misfits(take, 0, sample.rows, InputError):
            fault(str(error))
        return records

    def _column(self, sample: Sample, name: str) -> tuple[Conversion | None, pa.Array]:
        """The conversion, if these rows settle it, and the values."""
        if conversion := self.conversions.get(name):
            try:
                return conversion, sample.converted(name, conversion)
            except InputError:
                if conversion.type != pa.int64() or (conversion := sample.conversion(name)).type != pa.float64():
                    raise
        elif name in self.typing.given or sample.has_values(name):
            conversion = sample.conversion(name, allows_strays=True)
            if not conversion.is_named and not conversion.fits(sample.texts[name]):
                self.conversions[name] = conversion  # The stray words are then bad lines.
        else:
            return None, pa.nulls(sample.rows)
        # These values may be spelt too plainly to tell how later ones are.
        is_open = conversion.rival_dates or (conversion.is_named and not conversion.dates and conversion.decimal == ".")
        return None if is_open else conversion, sample.converted(name, conversion)


# The rest says when enough of an endless table has come for `find_dialect`. It never waits once a row has come
# that could be delivered.


def _whole_rows(text: bytearray, options: CsvOptions) -> bytearray:
    """Without a last row that may be inside quotes, whatever the delimiter turns out to be."""
    syntaxes = [options.syntax(delimiter) for delimiter in options.delimiter or DELIMITERS]
    return text[: min(syntax.end_of_rows(text) for syntax in syntaxes)]


def _dialect_so_far(text: bytearray, options: CsvOptions, origin: str) -> Dialect | None:
    """None while all that has come may be a title or a header."""
    try:
        dialect = find_dialect(text, options, origin)
    except InputError:
        if b"\n" in text.strip():
            raise
        return None  # One row alone may be a title.
    rows = first_rows(text, len(dialect.top), dialect.syntax)
    if options.comment is None:
        rows = [row for row in rows if not (text[row.start] == ord("#") and _may_be_comment(row, dialect))]
    if not (rows and dialect.has_header):
        return dialect if rows else None
    # Two rows alike are a table, and if the header does not suit them, that is an error.
    are_alike = len(rows) > 1 and len(rows[-1].cells) == len(rows[-2].cells)
    return dialect if are_alike or any(_fits(row, dialect, options) for row in rows) else None


def _stray_delimiter(row: str, dialect: Dialect, options: CsvOptions) -> str | None:
    """What seemed a table of one column may have been the title of another."""
    if len(dialect.names) > 1 or options.delimiter or options.usual_delimiter == "\t":
        return None
    if options.quote_mark and row.startswith(options.quote_mark):
        return None
    return next((mark for mark in DELIMITERS if mark in row and mark != dialect.syntax.delimiter), None)


def _goes_on(text: bytearray, earlier: Dialect) -> bool | None:
    """Whether the file after a rotation has more rows of the same table, and no top. None if it is too soon."""
    names, width = {name.casefold() for name in earlier.names if name}, len(earlier.names)
    top = set(earlier.top.splitlines())
    has_title = len(top) > earlier.has_header
    if earlier.has_header and earlier.top.splitlines()[-1] in text.splitlines()[: len(top)]:
        return False
    for row in first_rows(text, 0, earlier.syntax):
        line = bytes(text[row.start : row.stop]).rstrip(b"\r\n")
        words = {word.strip(' "#').casefold() for word in re.split(f"[{DELIMITERS}]", line.decode())}
        if line in top or 2 * len(words & names) > len(names):
            return False
        is_like_title = has_title and (line.startswith(b"#") or 2 * sum(map(bool, row.cells)) <= width)
        if len(row.cells) == width and not is_like_title:
            return True
    return None


def _may_be_comment(row: SampleRow, dialect: Dialect) -> bool:
    is_below_names = dialect.has_header and not dialect.names[0].startswith("#")
    return (
        is_like_comment(row.cells[0]) or len(row.cells) != len(dialect.names) or not (is_below_names or row.cells[1:])
    )


def _fits(row: SampleRow, dialect: Dialect, options: CsvOptions) -> bool:
    if len(row.cells) != len(dialect.names) or _stray_delimiter(row.cells[0], dialect, options):
        return False
    # Words under an empty name may be the real header, below a title.
    return has_numbers([row]) or all(
        name or not cell for name, cell in zip(dialect.names[1:], row.cells[1:], strict=True)
    )
