"""The options for reading CSV, which mean the same for a file and for an endless source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from hws.io import options

if TYPE_CHECKING:
    from hws.io.csv.rows import Syntax


@dataclass(eq=False, kw_only=True)
class CsvOptions:
    """None leaves the choice to the input."""

    delimiter: str | None = None
    quote: str | None = None
    comment: str | None = None
    header: bool | Sequence[str] | None = None
    skip: int | None = None
    missing: Sequence[str] | None = None
    decimal: str | None = None
    thousands: str | None = None
    dates: str | None = None
    spreadsheet: bool | None = None

    usual_delimiter = ","

    @property
    def quote_mark(self) -> str:
        return '"' if self.quote is None else self.quote

    def syntax(self, delimiter: str) -> Syntax:
        """For a first look at a table, when its padding and width are unknown."""
        from hws.io.csv.rows import Syntax  # Loads Arrow.

        return Syntax(delimiter, self.quote_mark, padded=True, comment=self.comment, doubts_quotes=self.quote is None)

    def csv_options(self) -> CsvOptions:
        """These options alone, without the reader that has them, so that a checkpoint can hold them."""
        copy = CsvOptions(**{field.name: getattr(self, field.name) for field in fields(CsvOptions)})
        copy.usual_delimiter = self.usual_delimiter
        return copy

    def check_csv_options(self) -> None:
        delimiter = self.delimiter or self.usual_delimiter
        options.expect_characters(delimiter, self.quote_mark)
        is_mark = options.is_character(self.comment) and self.comment not in (delimiter, self.quote_mark, " ")
        if not (is_mark or self.comment in (None, "")):
            raise ValueError(f'`comment` must be "" or one ASCII character with no other use, not {self.comment!r}')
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
