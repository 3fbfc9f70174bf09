"""Finds the start of a row in the middle of a file, without a walk from the top to learn what is inside quotes.

A cut is checked all the same: the piece before it must end outside quotes, or the job fails.
"""

from __future__ import annotations

import re

from hws.io.csv.rows import Syntax

WRONG_CUT = (
    "a quoted value holds very many lines that each look like a row; "
    """set quote = '"' if it is one value, or quote = "" if quotes mean nothing here"""
)


def row_start(window: bytes, syntax: Syntax) -> int | None:
    """An offset at which a row begins, in bytes from anywhere in a file. None if they do not show one."""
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
