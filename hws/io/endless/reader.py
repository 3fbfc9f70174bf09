"""What the endless readers share: how often they look for more, and the options for text."""

from __future__ import annotations

import time
from dataclasses import dataclass, fields
from typing import Any

from hws.batches import Batch, Records, Wait
from hws.errors import InputError, suggest
from hws.io import options
from hws.io.columns.records import Unfit
from hws.io.csv.options import CsvOptions
from hws.io.reading import selection
from hws.io.reading.parsers import JsonlParser, LineParser
from hws.parts import BuiltInReader

_SHORTEST_WAIT = 0.0005
_LONGEST_WAIT = 0.05
_FAULTS_SHOWN = 10
_FORMATS = ("lines", "jsonl", "csv", "tsv")


@dataclass(eq=False, kw_only=True)
class EndlessReader(BuiltInReader):
    errors: str = "fail"

    endless = True
    scatter = True
    resume = "attributes"

    def __post_init__(self) -> None:
        options.expect_errors(self.errors)
        self._faults = 0
        self._last_input_at = time.monotonic()

    def stamps(self) -> dict[str, str]:
        """The input is meant to change. The reader itself checks that it can go on."""
        return {}

    def fault(self, problem: str) -> None:
        """Fails or warns, as `errors` says, because something in the input cannot be read."""
        if self.errors == "fail":
            raise InputError(f'{problem} (errors = "skip" passes over such input)')
        self._faults += 1
        if self._faults <= _FAULTS_SHOWN or self._faults.bit_count() == 1:
            self.log.warning("%s; skipped (%d so far)", problem, self._faults)

    def finish(self) -> None:
        if self._faults > _FAULTS_SHOWN:
            self.log.warning("bad input was skipped %d times", self._faults)


@dataclass(eq=False, kw_only=True)
class EndlessTextReader(CsvOptions, EndlessReader):
    """Reads text as it comes, a line to a record."""

    format: str = "lines"
    encoding: str = "utf-8"
    longest_line: int = 16 << 20
    batches: bool | None = None
    types: selection.Types = None

    #: The most to take from the input in one step.
    read_bytes = 1 << 16

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format not in _FORMATS:
            raise ValueError(f"the format {self.format!r} cannot be read as it comes; {suggest(self.format, _FORMATS)}")
        options.expect_encoding(self.encoding)
        if not "a\n".encode(self.encoding).endswith(b"a\n"):
            raise ValueError(f"`encoding` must write a line end as one byte, which {self.encoding} does not")
        options.expect_count(self, "bytes", "longest_line")
        options.expect(self, bool, "true or false", "batches")
        self.usual_delimiter = "\t" if self.format == "tsv" else ","
        self.check_csv_options()
        selection.check_types(self.types)
        given = [field.name for field in fields(CsvOptions) if getattr(self, field.name) != field.default]
        if self.format == "jsonl" and "missing" in given:
            given.remove("missing")
        if (given or self.types) and self.format in ("lines", "jsonl"):
            raise ValueError(f'`{min(given, default="types")}` goes only with format = "csv" or "tsv"')

    @property
    def gives_batches(self) -> bool:
        return not self.takes_records if self.batches is None else self.batches

    def new_parser(self, origin: str) -> LineParser:
        if self.format == "lines":
            return LineParser(origin, self.encoding, self.longest_line)
        if self.format == "jsonl":
            return JsonlParser(origin, self.encoding, self.longest_line, self.missing or (), self.gives_batches)
        from hws.io.csv.growing import CsvParser  # Loads Arrow.

        return CsvParser(origin, self.encoding, self.longest_line, self.csv_options(), self.types)

    def wait(self) -> Wait:
        """The longer nothing has come, the less a delay matters."""
        return Wait(min(_LONGEST_WAIT, _SHORTEST_WAIT + (time.monotonic() - self._last_input_at) / 100))

    def item(self, records: list[Any]) -> Records | Batch:
        self._last_input_at = time.monotonic()
        if not (records and self.gives_batches):
            return Records(records)
        from hws.io.columns import tables

        column = "line" if self.format == "lines" else "value"
        try:
            table = tables.as_table([row if isinstance(row, dict) else {column: row} for row in records])
        except Unfit as error:
            raise InputError(f"{self.stream}: {error}") from None
        return Batch(table.combine_chunks().to_batches()[0])

    def warn_of_unread(self, parser: LineParser) -> None:
        """The rest of the parser's line will never be read."""
        if rest := parser.unfinished():
            self.log.warning("%s: the half-written line %.60r is left out", parser.origin, rest[:60])
        if (lines := parser.held_lines()) > 1:  # One is only the header.
            self.log.warning("%s: %d lines came, and none was a row of a table", parser.origin, lines)
