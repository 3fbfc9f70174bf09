"""Writes CSV and TSV: rows with names get a header, and a value is quoted only if it has to be."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from hws.channels.files import options, records
from hws.channels.files.jsonl import to_json
from hws.channels.files.writer import TextWriter

_FORMULA = re.compile(r"[=+\-@\t\r]")


@dataclass(eq=False, kw_only=True)
class CsvWriter(TextWriter):
    columns: Sequence[str] | None = None
    delimiter: str | None = None
    header: bool | None = None
    spreadsheet: bool = False

    usual_delimiter = ","

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")
        options.expect(self, bool, "true or false", "header", "spreadsheet")
        self.delimiter = self.delimiter or self.usual_delimiter
        options.expect_characters(self.delimiter, '"')
        self._names: list[str] | None = None
        #: The header for a file that gets no rows.
        self._spare_names = self.columns

    def write(self, rows: Any) -> None:
        columns = records.columns_of(rows, self._names or self.columns)
        is_named = bool(self.columns) or records.has_names(rows)
        if not len(rows):
            self._spare_names = list(columns) if is_named else None
            return
        if self._names is None:
            self._names = list(columns)
            if is_named if self.header is None else self.header:
                self._write_rows([self._cells(self._names)])
        self._write_rows(zip(*(self._cells(records.as_list(values)) for values in columns.values()), strict=True))

    def close(self) -> None:
        if self._names is None and self._spare_names and self.header is not False:
            self._write_rows([self._cells(list(self._spare_names))])

    def memory(self) -> Any:
        return super().memory(), self._names

    def recall(self, memory: Any) -> None:
        super().recall(memory[0])
        self._names = memory[1]

    def _cells(self, values: list[Any]) -> list[Any]:
        if not set(map(type, values)) <= {str, int, float, bool, type(None)}:
            values = list(map(_cell, values))
        if self.spreadsheet:
            return [f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value for value in values]
        return values

    def _write_rows(self, rows: Iterable[Sequence[Any]]) -> None:
        self.write_lines(self._lines(rows))

    def _lines(self, rows: Iterable[Sequence[Any]]) -> list[str]:
        assert self.delimiter is not None
        lines: list[str] = []
        # Only with CRLF as the line end does every Python quote a value that holds a CR.
        csv.writer(SimpleNamespace(write=lines.append), delimiter=self.delimiter).writerows(rows)
        blank = f" \t\r\n{self.delimiter}"
        return [line[:-2] if line.strip(blank) else self._marked(line[:-2]) for line in lines]

    def _marked(self, line: str) -> str:
        """Without a quote, readers would take a row of empty values for no row."""
        first, delimiter, rest = line.partition(self.delimiter or "")
        return f'"{first}"{delimiter}{rest}'


class TsvWriter(CsvWriter):
    """Records without names make plain lines, as `cut` and `sort` expect: a quote there is an ordinary character."""

    usual_delimiter = "\t"
    _plain = False

    def write(self, rows: Any) -> None:
        self._plain = not (self.columns or self.header or self.delimiter != "\t" or records.has_names(rows))
        if self._plain and isinstance(rows, list) and set(map(type, rows)) == {str} and not self.spreadsheet:
            self.write_lines(rows)
        else:
            super().write(rows)

    def _lines(self, rows: Iterable[Sequence[Any]]) -> list[str]:
        if not self._plain:
            return super()._lines(rows)
        lines = []
        for row in rows:
            line = "\t".join(["" if value is None else str(value) for value in row])
            is_safe = line.count("\t") == len(row) - 1 and "\n" not in line and "\r" not in line and line.strip()
            lines += [line] if is_safe else super()._lines([row])
        return lines


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    is_nested = isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0
    return to_json(value) if is_nested else value
