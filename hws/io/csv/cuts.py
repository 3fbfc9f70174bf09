"""Finds the start of a row in the middle of a file, without a walk from the top to learn what is inside quotes.

A cut is checked all the same: the piece before it must end outside quotes, or the job fails.
"""

from __future__ import annotations

import codecs
import re

from hws.io.csv.dialect import Dialect
from hws.io.csv.rows import Syntax
from hws.io.files.opening import Source, as_input_error

#: How much of a file is looked at to find all its cuts, and at least for each.
_ALL_WINDOWS_BYTES, _LEAST_WINDOW_BYTES = 16 << 20, 1 << 16

WRONG_CUT = (
    "a quoted value holds very many lines that each look like a row; "
    """set quote = '"' if it is one value, or quote = "" if quotes mean nothing here"""
)


def near(wanted: list[int], source: Source, dialect: Dialect, most_bytes: int) -> list[int] | None:
    """None if the bytes at some offset, of which it reads `most_bytes` at most, do not show where a row begins."""
    found, size = [], min(most_bytes, max(_ALL_WINDOWS_BYTES // len(wanted), _LEAST_WINDOW_BYTES))
    with source.open() as file, as_input_error(source):
        for offset in (min(offset, (source.size or 0) - size) for offset in wanted):
            if offset > len(codecs.BOM_UTF8) + len(dialect.top):
                file.seek(offset)
                if (start := _row_start(file.read(size), dialect.syntax)) is None:
                    return None
                found.append(offset + start)
    return sorted(found)


def _row_start(window: bytes, syntax: Syntax) -> int | None:
    if syntax.quote.encode() in window:
        quote, delimiter = re.escape(syntax.quote), re.escape(syntax.delimiter)
        # Had this line begun inside quotes, its first single quote would close them, and so end the cell.
        plain = rf"[^{quote}\n]*"
        found = re.search(rf"\n{plain}(?:{quote}{quote}{plain})*{quote}[^{quote}{delimiter} \r\n]".encode(), window)
        return found.start() + 1 if found else None
    start, stop = window.find(b"\n") + 1, window.rfind(b"\n") + 1
    lines, delimiters = window.count(b"\n", start, stop), window.count(syntax.delimiter.encode(), start, stop)
    are_like_rows = lines > 1 and syntax.width > 1 and delimiters == lines * (syntax.width - 1)
    return start if are_like_rows and syntax.doubts_quotes else None
