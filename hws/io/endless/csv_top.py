"""Says when enough of an endless table has come to judge its top as that of a file is judged.

It never waits once a row has come that could be delivered.
"""

from __future__ import annotations

import re

from hws.errors import InputError
from hws.io.csv.delimiter import DELIMITERS
from hws.io.csv.dialect import Dialect, SampleRow, find_dialect, first_rows, has_numbers, is_like_comment
from hws.io.csv.options import CsvOptions


def whole_rows(text: bytearray, options: CsvOptions) -> bytearray:
    """Without a last row that may be inside quotes, whatever the delimiter turns out to be."""
    syntaxes = [options.syntax(delimiter) for delimiter in options.delimiter or DELIMITERS]
    return text[: min(syntax.end_of_rows(text) for syntax in syntaxes)]


def dialect_so_far(text: bytearray, options: CsvOptions, origin: str) -> Dialect | None:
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


def stray_delimiter(row: str, dialect: Dialect, options: CsvOptions) -> str | None:
    """What seemed a table of one column may have been the title of another."""
    if len(dialect.names) > 1 or options.delimiter or options.usual_delimiter == "\t":
        return None
    if options.quote_mark and row.startswith(options.quote_mark):
        return None
    return next((mark for mark in DELIMITERS if mark in row and mark != dialect.syntax.delimiter), None)


def goes_on(text: bytearray, earlier: Dialect) -> bool | None:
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
    if len(row.cells) != len(dialect.names) or stray_delimiter(row.cells[0], dialect, options):
        return False
    # Words under an empty name may be the real header, below a title.
    return has_numbers([row]) or all(
        name or not cell for name, cell in zip(dialect.names[1:], row.cells[1:], strict=True)
    )
