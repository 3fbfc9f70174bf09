"""From bytes, cut anywhere, to records. A parser holds at most one line, and a checkpoint can hold a parser."""

from __future__ import annotations

import copy
import csv
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hws.channels.files import options
from hws.errors import InputError

#: Is told what is wrong with a line. If it returns, the line is skipped.
Fault = Callable[[str], None]

_NOTHING = object()
_LONGEST_OPEN_ROW = 1 << 14
_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)")
_FRACTION = re.compile(r"[-+]?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?|[1-9][0-9]*[eE][-+]?[0-9]+|inf|nan)", re.I)
_WORDS = {"": None, "NA": None, "true": True, "false": False, "True": True, "False": False}


class Parser:
    """Gives the lines themselves, without their ends."""

    def __init__(self, origin: str, encoding: str, longest: int) -> None:
        self.origin, self.encoding, self.longest = origin, encoding, longest
        #: The start of a line whose end has not come.
        self.rest = bytearray()
        self.lines = 0
        self.is_skipping = False

    def feed(self, data: bytes, fault: Fault) -> list[Any]:
        if self.is_skipping:
            _, ended, data = data.partition(b"\n")
            self.is_skipping, self.lines = not ended, self.lines + len(ended)
        whole, ended, after = data.rpartition(b"\n")
        records = []
        if ended:
            block, self.rest = self.rest + whole, bytearray()
            records = self._records(block, fault)
        self.rest += after
        if len(self.rest) > self.longest:
            self.rest, self.is_skipping = bytearray(), True
            fault(f"{self.origin}, line {self.lines + 1}: {self._too_long()}")
        return records

    def end(self, fault: Fault) -> list[Any]:
        """Nothing more will come, so a last line needs no line end."""
        return self.feed(b"\n", fault) if self.rest or self.is_skipping else []

    def successor(self, *, keeps_rest: bool) -> Parser:
        """For the file that comes after this one."""
        parser = copy.deepcopy(self)
        parser.lines = 0
        if not keeps_rest:
            parser.rest, parser.is_skipping = bytearray(), False
        return parser

    def convert(self, line: str) -> Any:
        """The line's record, or `_NOTHING`. Raises ValueError."""
        return line

    def _records(self, block: bytearray, fault: Fault) -> list[Any]:
        if type(self) is Parser and self.lines and len(block) <= self.longest:
            try:
                lines = (block + b"\n").decode(self.encoding).replace("\r\n", "\n").split("\n")[:-1]
            except UnicodeError:
                pass  # The slow way says which line it was.
            else:
                self.lines += len(lines)
                return lines
        records = []
        for line in block.split(b"\n"):
            self.lines += 1
            try:
                if (record := self.convert(self._text(line))) is not _NOTHING:
                    records.append(record)
            except (ValueError, RecursionError) as error:
                fault(f"{self.origin}, line {self.lines}: {error}")
        return records

    def _text(self, line: bytearray) -> str:
        if len(line) > self.longest:
            raise ValueError(self._too_long())
        try:
            text = line.decode(self.encoding).removesuffix("\r")
        except UnicodeError:
            raise ValueError(f"the text is not valid {self.encoding}; see the `encoding` option") from None
        return text.removeprefix("\ufeff") if self.lines == 1 else text

    def _too_long(self) -> str:
        return f"the line is longer than {self.longest} bytes; see the `longest_line` option"


class JsonlParser(Parser):
    def convert(self, line: str) -> Any:
        try:
            return json.loads(line) if line.strip() else _NOTHING
        except json.JSONDecodeError as error:
            cause = f"{error.msg} at character {error.colno}"
            raise ValueError(f"{line!r:.60} is not one whole JSON value: {cause}") from None


class CsvParser(Parser):
    """Gives dicts. There is no sample to take a column's type from, so each value has its own."""

    usual_delimiter = ","
    is_padded = False

    def __init__(
        self,
        origin: str,
        encoding: str,
        longest: int,
        delimiter: str | None = None,
        header: Sequence[str] | None = None,
        types: str | Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(origin, encoding, longest)
        options.expect_characters(delimiter or self.usual_delimiter, '"')
        self.delimiter, self.types = delimiter, types or {}
        for kind in self.types.values() if isinstance(self.types, Mapping) else [self.types]:
            if kind not in ("string", "int", "float"):
                raise ValueError(f'`types` may have "string", "int" and "float" in an endless stream, not {kind!r}')
        self.kinds: dict[str, str | None] = self._kinds(list(header)) if header else {}
        #: The lines so far of a row with a line end inside quotes.
        self.open_row = ""

    def convert(self, line: str) -> Any:
        row, self.open_row = self.open_row + line, ""
        if not row.strip(f" \t{self.delimiter or ''}") or (not self.kinds and row.startswith("# ")):
            return _NOTHING
        self.delimiter = self.delimiter or max(self.usual_delimiter + ",;\t|", key=row.count)
        if not self.kinds:  # Spaces after a delimiter are padding if the header has them too.
            self.is_padded = f"{self.delimiter} " in row
        self.is_padded |= self.delimiter == " "
        try:
            cells = next(csv.reader([row], delimiter=self.delimiter, skipinitialspace=self.is_padded, strict=True))
        except csv.Error as error:
            if "unexpected end of data" not in str(error):
                raise ValueError(f"{row!r:.60} is not a row of CSV: {error}") from None
            if len(row) > (most := min(self.longest, _LONGEST_OPEN_ROW)):
                raise ValueError(f"a quote is not closed within {most} characters") from None
            self.open_row = row + "\n"
            return _NOTHING
        if not self.kinds or (self.lines == 1 and any(cell.strip() in self.kinds for cell in cells)):
            self.kinds = self._kinds([cell.strip() for cell in cells])
            return _NOTHING
        if len(cells) != len(self.kinds):
            raise ValueError(f"the row has {len(cells)} values, but the columns are {list(self.kinds)}")
        if cells == list(self.kinds):  # Its writer was started again.
            return _NOTHING
        record = {name: self._value(cell, kind) for (name, kind), cell in zip(self.kinds.items(), cells, strict=True)}
        if "" in record and not (cells[-1] or list(record)[-1]):  # Every line ends with a delimiter.
            del record[""]
        return record

    def end(self, fault: Fault) -> list[Any]:
        records = super().end(fault)
        if self.open_row:
            fault(f"{self.origin}, line {self.lines}: a quote is never closed")
        self.open_row = ""
        return records

    def _kinds(self, names: list[str]) -> dict[str, str | None]:
        """Without a header no row can be read, so its faults are never skipped."""
        has_gaps = len(set(names)) < len(names) or "" in names[1:-1]
        if has_gaps or any(re.match(r"[-+]?[0-9][-+0-9.,:/ TZeE]*$", name) for name in names):
            raise InputError(f"{self.origin}: {names!r:.80} does not look like a header; list the names in `header`")
        if not isinstance(self.types, Mapping):
            return dict.fromkeys(names, self.types)
        given = {options.match(name, names, self.origin): kind for name, kind in self.types.items()}
        return {name: given.get(name) for name in names}

    def _value(self, cell: str, kind: str | None) -> Any:
        text = cell.strip().replace(",", ".") if self.delimiter == ";" else cell.strip()
        if kind == "string":
            return cell
        if kind:
            return None if text in ("", "NA") else int(text) if kind == "int" else float(text)
        return (
            int(text)
            if _WHOLE.fullmatch(text)
            else float(text)
            if _FRACTION.fullmatch(text)
            else _WORDS.get(text, cell)
        )


class TsvParser(CsvParser):
    usual_delimiter = "\t"


PARSERS: dict[str, type[Parser]] = {"lines": Parser, "jsonl": JsonlParser, "csv": CsvParser, "tsv": TsvParser}
