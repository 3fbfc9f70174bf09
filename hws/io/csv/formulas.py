"""Keeps text from running as a formula in a spreadsheet, by an apostrophe before it.

`unmarked(marked(text))` is `text` for any text, since text that looks marked already gets one more.
"""

from __future__ import annotations

import re

MARK = "'"

#: Programs read the mark as a part of the text, so it is spared where nothing could be computed or called: bare
#: signs, and a sign before a number or plain words, such as -1,5%, -ing or @user.
_HARMLESS = r"(?:[-+][\d.,]+e[-+]\d+|[-+@]+(?![\d.,]+-)[\w .,;%'-]*|[-+=@/]+)\s*\Z"
_is_formula = re.compile(rf"'*\s*(?!{_HARMLESS})[-+=@]", re.IGNORECASE).match


def apply_to(spreadsheet: bool | None, usual_delimiter: str, has_header: bool) -> bool:
    """Whether a file has marks. TSV without a header is by default for tools such as `cut` and `sort`."""
    return (has_header or usual_delimiter != "\t") if spreadsheet is None else spreadsheet


def marked(text: str) -> str:
    return MARK + text if _is_formula(text) else text


def unmarked(text: str) -> str:
    return text[1:] if text[:1] == MARK and _is_formula(text) else text
