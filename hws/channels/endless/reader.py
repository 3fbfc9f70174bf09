"""What the endless readers share: how often they look for more, and the options for text."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hws.batches import Batch, Records, Wait
from hws.channels.endless.parsers import PARSERS, Parser
from hws.channels.files import options
from hws.errors import InputError, suggest
from hws.parts import Deliverer

_SHORTEST_WAIT = 0.0005
_LONGEST_WAIT = 0.05
_FAULTS_SHOWN = 10


@dataclass(eq=False, kw_only=True)
class EndlessReader(Deliverer):
    errors: str = "fail"

    endless = True
    scatter = True
    resume = "attributes"

    def __post_init__(self) -> None:
        if self.errors not in ("fail", "skip"):
            raise ValueError(f'`errors` must be "fail" or "skip", not {self.errors!r}')
        self._faults = 0
        self._heard_at = time.monotonic()

    def stamps(self) -> dict[str, str]:
        """The input is meant to change. The reader itself checks that it can go on."""
        return {}

    def fault(self, problem: str) -> None:
        """Something in the input cannot be read."""
        if self.errors == "fail":
            raise InputError(f'{problem} (errors = "skip" passes over such input)')
        self._faults += 1
        if self._faults <= _FAULTS_SHOWN or self._faults.bit_count() == 1:
            self.log.warning("%s; skipped (%d so far)", problem, self._faults)

    def finish(self) -> None:
        if self._faults > _FAULTS_SHOWN:
            self.log.warning("bad input was skipped %d times", self._faults)


@dataclass(eq=False, kw_only=True)
class LineSource(EndlessReader):
    """Reads text as it comes, a line to a record."""

    format: str = "lines"
    encoding: str = "utf-8"
    longest_line: int = 16 << 20
    batches: bool | None = None
    delimiter: str | None = None
    header: bool | Sequence[str] | None = None
    types: str | Mapping[str, str] | None = None

    #: The most to take from the input in one step.
    read_bytes = 1 << 16

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format not in PARSERS:
            raise ValueError(f"the format {self.format!r} cannot be read as it comes; {suggest(self.format, PARSERS)}")
        options.expect_encoding(self.encoding)
        if not "a\n".encode(self.encoding).endswith(b"a\n"):
            raise ValueError(f"`encoding` must write a line end as one byte, which {self.encoding} does not")
        if type(self.longest_line) is not int or self.longest_line < 1:
            raise ValueError(f"`longest_line` must be a number of bytes, not {self.longest_line!r}")
        options.expect(self, bool, "true or false", "batches")
        options.expect_names(self, "header")
        self.new_parser("")

    def new_parser(self, origin: str) -> Parser:
        given = {name: value for name in ("delimiter", "header", "types") if (value := getattr(self, name))}
        if given and self.format not in ("csv", "tsv"):
            raise ValueError(f'`{min(given)}` goes only with format = "csv" or "tsv"')
        return PARSERS[self.format](origin, self.encoding, self.longest_line, **given)

    def wait(self) -> Wait:
        """The longer nothing has come, the less a delay matters."""
        return Wait(min(_LONGEST_WAIT, _SHORTEST_WAIT + (time.monotonic() - self._heard_at) / 100))

    def item(self, records: list[Any]) -> Records | Batch:
        self._heard_at = time.monotonic()
        if not (records and (not self.takes_records if self.batches is None else self.batches)):
            return Records(records)
        from hws.channels.files import tables
        from hws.channels.files.records import Unfit

        column = "line" if self.format == "lines" else "value"
        try:
            table = tables.as_table([row if isinstance(row, dict) else {column: row} for row in records])
        except Unfit as error:
            raise InputError(f"{self.stream}: {error}") from None
        return Batch(table.combine_chunks().to_batches()[0])

    def leave(self, parser: Parser) -> None:
        """The rest of the parser's line will never be read."""
        if parser.rest:
            self.log.warning("%s: the half-written line %.60r is left out", parser.origin, bytes(parser.rest[:60]))
