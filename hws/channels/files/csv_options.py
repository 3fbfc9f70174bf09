"""The options for reading CSV, which mean the same for a file and for an endless source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hws.channels.files import options


@dataclass(eq=False, kw_only=True)
class CsvOptions:
    """None leaves the choice to the input."""

    delimiter: str | None = None
    quote: str = '"'
    header: bool | Sequence[str] | None = None
    skip: int | None = None
    missing: Sequence[str] | None = None
    decimal: str | None = None
    thousands: str | None = None
    dates: str | None = None
    spreadsheet: bool | None = None

    usual_delimiter = ","

    def check_csv_options(self) -> None:
        options.expect_characters(self.delimiter or self.usual_delimiter, self.quote)
        if not isinstance(self.header, bool):
            options.expect_names(self, "header")
        if self.missing != []:
            options.expect_names(self, "missing")
        options.expect(self, str, "text", "thousands", "dates")
        options.expect(self, bool, "true or false", "spreadsheet")
        if self.skip is not None and (type(self.skip) is not int or self.skip < 0):
            raise ValueError(f"`skip` must be a number of lines, not {self.skip!r}")
        if self.decimal not in (None, ".", ",") or self.thousands == (self.decimal or "."):
            raise ValueError('`decimal` must be "." or ",", and differ from `thousands`')
