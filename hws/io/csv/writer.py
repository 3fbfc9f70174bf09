"""Writes CSV and TSV: rows with names get a header, and a value is quoted or marked only if it has to be."""

from __future__ import annotations

import csv
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from hws.io import options
from hws.io.columns import records
from hws.io.columns.json_text import bytes_as_text, to_json
from hws.io.csv import formulas
from hws.io.writing.output import notify
from hws.io.writing.text_writer import TextWriter


@dataclass(eq=False, kw_only=True)
class CsvWriter(TextWriter):
    columns: Sequence[str] | None = None
    delimiter: str | None = None
    header: bool | None = None
    spreadsheet: bool | None = None

    usual_delimiter = ","
    has_schema = True

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")
        options.expect(self, bool, "true or false", "header", "spreadsheet")
        self.delimiter = self.delimiter or self.usual_delimiter
        options.expect_characters(self.delimiter, '"')
        self._names: list[str] | None = None
        self._has_header = True
        #: The header for a file that gets no rows.
        self._names_if_empty = self.columns
        self._has_reported_marks = False

    def write(self, rows: Any) -> None:
        columns = records.columns_of(rows, self._names or self.columns)
        is_named = bool(self.columns) or records.has_names(rows)
        if not len(rows):
            self._names_if_empty = list(columns) if is_named else None
            return
        if self._names is None:
            self._names = list(columns)
            self._has_header = is_named if self.header is None else self.header
            if self._has_header:
                self._write_rows([self._cells(self._names)])
        self._write_rows(zip(*(self._cells(records.as_list(values)) for values in columns.values()), strict=True))

    def close(self) -> None:
        if self._names is None and self._names_if_empty and self.header is not False:
            self._write_rows([self._cells(list(self._names_if_empty))])

    def part_schema(self) -> list[str] | None:
        return self._names if self._has_header else None

    def match_parts(self, schemas: Sequence[list[str]]) -> None:
        self._names_if_empty = schemas[0]

    def format_state(self) -> Any:
        return super().format_state(), self._names, self._has_header

    def restore_format_state(self, state: Any) -> None:
        encoder_state, self._names, self._has_header = state
        super().restore_format_state(encoder_state)

    def _cells(self, values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        if kinds <= {int, float, bool, type(None)}:
            return values
        if not kinds <= {str, int, float, bool, type(None)}:
            values = list(map(_cell, values))
        if not formulas.apply_to(self.spreadsheet, self.usual_delimiter, self._has_header):
            return values
        cells = [formulas.marked(value) if isinstance(value, str) else value for value in values]
        if self.spreadsheet is None and not self._has_reported_marks and cells != values:
            self._report_marks(next(value for value, cell in zip(values, cells, strict=True) if cell is not value))
        return cells

    def _report_marks(self, example: str) -> None:
        """Programs other than hws read the mark as a part of the text."""
        self._has_reported_marks = True
        notify(
            f"{self.output}: text such as {example!r:.40} has an apostrophe before it, so that no "
            "spreadsheet runs it as a formula; spreadsheet = false writes it as it is"
        )

    def _write_rows(self, rows: Iterable[Sequence[Any]]) -> None:
        self.write_lines(self._lines(rows))

    def _lines(self, rows: Iterable[Sequence[Any]]) -> list[str]:
        assert self.delimiter is not None
        lines: list[str] = []
        # Only with CRLF as the line end does every Python quote a value that holds a CR.
        csv.writer(SimpleNamespace(write=lines.append), delimiter=self.delimiter).writerows(rows)
        blank = f" \t\r\n{self.delimiter}"
        header = self.delimiter.join(self._names or ()) + "\r\n" if self._has_header and self.written else None
        return [
            line[:-2] if line.strip(blank) and line[0] != "#" and line != header else self._quoted(line[:-2])
            for line in lines
        ]

    def _quoted(self, line: str) -> str:
        """Without a quote, readers would take a row for a blank one, a comment or the header again."""
        first, delimiter, rest = line.partition(self.delimiter or "")
        return line if first.startswith('"') else f'"{first}"{delimiter}{rest}'


class TsvWriter(CsvWriter):
    """Records without names make plain lines, as `cut` and `sort` expect: a quote there is an ordinary character."""

    usual_delimiter = "\t"
    _is_plain = False

    def write(self, rows: Any) -> None:
        self._is_plain = not (self.columns or self.header or self.delimiter != "\t" or records.has_names(rows))
        if self._is_plain and isinstance(rows, list) and set(map(type, rows)) == {str} and not self.spreadsheet:
            self.write_lines(rows)
        else:
            super().write(rows)

    def _lines(self, rows: Iterable[Sequence[Any]]) -> list[str]:
        if not self._is_plain:
            return super()._lines(rows)
        lines = []
        for row in rows:
            line = "\t".join(["" if value is None else str(value) for value in row])
            is_safe = line.count("\t") == len(row) - 1 and "\n" not in line and "\r" not in line and line.strip()
            lines += [line] if is_safe else super()._lines([row])
        return lines


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return bytes_as_text(value)
    is_nested = (
        isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0 or records.is_structured_row(value)
    )
    if is_nested:
        return to_json(value)
    return value if isinstance(value, numbers.Number | str | None) else str(value)
