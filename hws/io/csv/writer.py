"""Writes CSV and TSV: rows with names get a header, and a value is quoted or marked only if it has to be."""

from __future__ import annotations

import csv
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from hws import batches
from hws.io import options
from hws.io.columns import records
from hws.io.columns.json_text import bytes_as_text, to_json
from hws.io.csv import formulas
from hws.io.writing.format import ColumnFormat, PreparedRows
from hws.io.writing.output import notify
from hws.io.writing.text_writer import TextWriter

#: The header has every field that any of this many first dicts has.
_HEADER_ROWS = 2000


class PreparedCsv(NamedTuple):
    """What a producer took the file to be, judging by its own rows alone."""

    names: list[str]
    is_named: bool
    has_header: bool
    #: The first value that got a formula's mark.
    marked_value: str | None


@dataclass(eq=False, kw_only=True)
class CsvWriter(TextWriter, ColumnFormat):
    """Writes rows as CSV, with a header if they have names."""

    delimiter: Any = None
    header: bool | None = None
    spreadsheet: bool | None = None

    usual_delimiter = ","
    prepares = True
    tabled_dicts = "cells"
    part_extension = ".csv"
    progress_names: ClassVar[Sequence[str]] = (
        "_names",
        "_has_header",
        "_names_if_empty",
        "_marked_value",
        "_first_dicts",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, bool, "true or false", "header", "spreadsheet")
        self.delimiter = self.delimiter or self.usual_delimiter
        options.expect_characters(self.delimiter, '"')
        self._names: list[str] | None = None
        self._has_header = True
        #: The header for a file that gets no rows.
        self._names_if_empty = self.columns
        #: Programs other than hws read a formula's mark as a part of the text, so the user is told of the first.
        self._reports_marks = self.spreadsheet is None
        self._marked_value: str | None = None
        #: Rows that wait until the header is known, so that it does not depend on how the ranks shared them.
        self._first_dicts: list[Any] = []
        self._dicts_sent_as_they_are = 0

    def prepare(self, rows: Any) -> PreparedRows | None:
        """A producer's first dicts may be among those that make the header."""
        if self._dicts_sent_as_they_are < _HEADER_ROWS and self._may_add_fields(rows):
            self._dicts_sent_as_they_are += len(rows)
            return None
        return super().prepare(rows)

    def write(self, rows: Any) -> None:
        may_wait = self._names is None and not (self.live or self.output.is_direct)
        if may_wait and self._may_add_fields(rows):
            self._first_dicts += rows if isinstance(rows, list) else batches.rows(rows)
            if len(self._first_dicts) >= _HEADER_ROWS:
                self._write_first_dicts()
        else:
            self._write_first_dicts()
            self._write_now(rows)

    def _may_add_fields(self, rows: Any) -> bool:
        are_dicts = set(map(type, rows)) == {dict} if isinstance(rows, list) else batches.is_of_dicts(rows)
        return are_dicts and len(rows) > 0 and not self.columns

    def _write_first_dicts(self) -> None:
        if rows := self._first_dicts:
            self._first_dicts = []
            self._write_now(rows)

    def _write_now(self, rows: Any) -> None:
        columns = records.columns_of(rows, self._names or self.columns)
        is_named = bool(self.columns) or records.has_names(rows)
        if len(rows):
            self._begin_table(list(columns), is_named)
            self._write_body(rows, columns)
        else:
            self._names_if_empty = list(columns) if is_named else None

    def write_alone(self, rows: Any) -> PreparedCsv:
        columns = records.columns_of(rows, self.columns)
        is_named = bool(self.columns) or records.has_names(rows)
        self._names, self._has_header = list(columns), is_named if self.header is None else self.header
        self._reports_marks = False
        self._write_body(rows, columns)
        return PreparedCsv(self._names, is_named, self._has_header, self._marked_value)

    def admit(self, details: PreparedCsv, text: Callable[[], bytes]) -> bool:
        self._write_first_dicts()
        self._begin_table(details.names, details.is_named)
        if (details.names, details.has_header) != (self._names, self._has_header):
            self.write(self._parsed(text(), details))
            return False
        self._note_marked(details.marked_value)
        return True

    def close(self) -> None:
        if self._names_if_empty:
            self._begin_table(list(self._names_if_empty), is_named=True)

    def part_schema(self) -> list[str] | None:
        self._write_first_dicts()
        return self._names if self._has_header else None

    def match_parts(self, schemas: Sequence[list[str]]) -> None:
        self._names_if_empty = schemas[0]

    @property
    def _marks_formulas(self) -> bool:
        return formulas.apply_to(self.spreadsheet, self.usual_delimiter, self._has_header)

    @property
    def _header_line(self) -> str | None:
        """The line that a reader would take for the header again."""
        return self.delimiter.join(self._names or ()) if self._has_header else None

    def _begin_table(self, names: list[str], is_named: bool) -> None:
        if self._names is None:
            self._names, self._has_header = names, is_named if self.header is None else self.header
            if self._has_header:
                self.write_lines(self._lines([self._cells(names)], header=None))

    def _write_body(self, rows: Any, columns: dict[str, Any]) -> None:
        if len(rows) < self.least_batch_rows or not (batches.is_table(rows) or _has_only_numbers(rows)):
            self.write_lines(self._lines(self._rows_of_cells(columns), self._header_line))
            return
        from hws.io.columns import cell_text
        from hws.io.csv import batch_text

        for run in cell_text.runs(rows):
            values = records.columns_of(run, self._names).values()
            cells = [batch_text.cells(it, self.delimiter, self._marks_formulas, self._cells) for it in values]
            self.write_utf8(batch_text.lines(cells, self.delimiter, self._header_line))

    def _parsed(self, text: bytes, details: PreparedCsv) -> list[Any]:
        """The rows again, as text, for a file that has other columns than their producer took it to have."""
        from hws.io.csv.rows import Syntax

        width = len(details.names)
        table = Syntax(self.delimiter, '"').columns(bytearray(b"\n" + text), width, list(range(width)))
        columns = [column.to_pylist() for column in table.columns]
        if formulas.apply_to(self.spreadsheet, self.usual_delimiter, details.has_header):
            columns = [list(map(formulas.unmarked, column)) for column in columns]
        rows = list(zip(*columns, strict=True))
        return [dict(zip(details.names, row, strict=True)) for row in rows] if details.is_named else rows

    def _rows_of_cells(self, columns: dict[str, Any]) -> Iterable[Sequence[Any]]:
        return zip(*(self._cells(records.as_list(values)) for values in columns.values()), strict=True)

    def _cells(self, values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        if kinds <= {int, float, bool, type(None)}:
            return values
        if not kinds <= {str, int, float, bool, type(None)}:
            values = list(map(_cell, values))
        if not self._marks_formulas:
            return values
        cells = [formulas.marked(value) if isinstance(value, str) else value for value in values]
        if self._marked_value is None and cells != values:
            self._note_marked(next(value for value, cell in zip(values, cells, strict=True) if cell is not value))
        return cells

    def _note_marked(self, value: str | None) -> None:
        if value and not self._marked_value and self._reports_marks:
            notify(
                f"{self.output}: text such as {value!r:.40} has an apostrophe before it, so that no "
                "spreadsheet runs it as a formula; spreadsheet = false writes it as it is"
            )
        self._marked_value = self._marked_value or value

    def _lines(self, rows: Iterable[Sequence[Any]], header: str | None) -> list[str]:
        """Without a quote, readers would take some rows for a blank one, a comment or the `header` again."""
        lines: list[str] = []
        # Only with CRLF as the line end does every Python quote a value that holds a CR.
        csv.writer(SimpleNamespace(write=lines.append), delimiter=self.delimiter).writerows(rows)
        blank, header = f" \t\r\n{self.delimiter}", header and header + "\r\n"
        return [
            line[:-2] if line.strip(blank) and line[0] != "#" and line != header else self._quoted(line[:-2])
            for line in lines
        ]

    def _quoted(self, line: str) -> str:
        first, delimiter, rest = line.partition(self.delimiter)
        return line if first.startswith('"') else f'"{first}"{delimiter}{rest}'


class TsvWriter(CsvWriter):
    """Records without names make plain lines, as `cut` and `sort` expect: a quote there is an ordinary character."""

    usual_delimiter = "\t"
    part_extension = ".tsv"
    progress_names = ()

    def can_prepare(self, rows: Any) -> bool:
        """Plain lines could not be parsed again, should the file turn out to have other columns."""
        return not self._are_plain(rows)

    def _are_plain(self, rows: Any) -> bool:
        return not (self.columns or self.header or self.delimiter != "\t" or records.has_names(rows))

    def _write_now(self, rows: Any) -> None:
        if self._are_plain(rows) and isinstance(rows, list) and set(map(type, rows)) == {str} and not self.spreadsheet:
            self.write_lines(rows)
        else:
            super()._write_now(rows)

    def _write_body(self, rows: Any, columns: dict[str, Any]) -> None:
        if not self._are_plain(rows):
            super()._write_body(rows, columns)
            return
        lines = []
        for row in self._rows_of_cells(columns):
            line = "\t".join(["" if value is None else str(value) for value in row])
            is_safe = line.count("\t") == len(row) - 1 and "\n" not in line and "\r" not in line and line.strip()
            lines += [line] if is_safe else self._lines([row], self._header_line)
        self.write_lines(lines)


def _has_only_numbers(rows: Any) -> bool:
    """Whether Arrow can spell it. NumPy's strings and objects may hold text that is no valid UTF-8."""
    if not batches.is_array(rows):
        return False
    return all(rows.dtype[name].kind in "biuf" for name in rows.dtype.names or ()) and rows.dtype.kind in "biufV"


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return bytes_as_text(value)
    is_nested = (
        isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0 or records.is_structured_row(value)
    )
    if is_nested:
        return to_json(value)
    return value if isinstance(value, numbers.Number | str | None) else records.whole_text(value)
