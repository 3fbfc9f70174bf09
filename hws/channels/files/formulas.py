"""Keeps text from running as a formula in a spreadsheet, by an apostrophe before it.

`unmarked(marked(text))` is `text` for any text, since text that looks marked already gets one more.
"""

from __future__ import annotations

import re

MARK = "'"

#: A number with a sign, such as -3 or -1,5%, and bare signs, such as - or +/-, compute nothing.
_HARMLESS = r"(?:[-+][\d.,]+(?:e[-+]?\d+)?%?|[-+](?:inf|infinity|nan)|[-+@/]+)\s*\Z"
_is_formula = re.compile(rf"'*\s*(?!{_HARMLESS})[-+=@]", re.IGNORECASE).match


def apply_to(spreadsheet: bool | None, usual_delimiter: str, has_header: bool) -> bool:
    """Whether a file has marks. TSV without a header is by default for tools such as `cut` and `sort`."""
    return (has_header or usual_delimiter != "\t") if spreadsheet is None else spreadsheet


def marked(text: str) -> str:
    return MARK + text if _is_formula(text) else text


def unmarked(text: str) -> str:
    return text[1:] if text[:1] == MARK and _is_formula(text) else text
