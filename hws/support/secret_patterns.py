"""How secrets look in text: the names that mark them, their places in a URL, and the ways that they get quoted.

Nothing here has state. `hws.support.secrets` keeps the job's secrets, and is the module for others to use.
"""

import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

HIDDEN = "(not kept)"

SECRET_NAME = r"token(?!i[sz])|secret|passw(?:or)?d|passphrase|credential|(?:api|access|private)[_-]?key"
_CREDENTIAL_NAME = (
    rf"{SECRET_NAME}|signature|key|auth(?!or(?!i))|(?<![a-z])(?:sig|pass|pwd?|sas|jwt|hmac|session|ticket|policy)\b"
)
#: A password may hold a slash, which a port followed by a path must not be taken for.
USER_INFO = r"""(?<=://)(?:[^\s"/?#]+|[^\s"/?#:@\[]+:(?!\d+[/?#]|:)[^\s"@]+)@"""
QUERY_ITEM = r"""(?<=[?&;])([\w.%-]+)=([^\s"'&#<>\\]*[^\s"'&#<>\\.,:;)])"""
URL = r"""://[^\s"<>]+"""
#: Text this long is hidden inside longer words too.
_LONG_LENGTH = 8
#: A message may cut a value short, so this much of its start is enough to know it by.
START_LENGTH = 12


def quoted_forms(secrets: Iterable[str]) -> set[str]:
    """The texts to search for: each distinctive secret, in every way that it may be quoted."""
    return {form for text in secrets if is_distinctive(text) for form in _forms(text)}


def pattern_for(forms: set[str]) -> re.Pattern[str] | None:
    """Matches each form whole, the longest first, or else a long form that was cut short."""
    ordered = sorted(forms, key=len, reverse=True)
    starts = [_start_pattern(form) for form in ordered if len(form) > START_LENGTH and "/" not in form[:START_LENGTH]]
    return re.compile("|".join([*map(_whole_pattern, ordered), *starts])) if forms else None


def is_credential_name(name: str) -> bool:
    return re.search(_CREDENTIAL_NAME, name, re.IGNORECASE) is not None


def hide_in_url(url: re.Match[str]) -> str:
    def item(match: re.Match[str]) -> str:
        return f"{match[1]}=..." if is_credential_name(match[1]) else match[0]

    return re.sub(QUERY_ITEM, item, re.sub(USER_INFO, "", url[0]))


def is_distinctive(text: str) -> bool:
    """Whether text that holds it is likely to hold it as the secret. A folder is part of many paths."""
    if text.isdecimal():  # A round number is a size.
        return len(text) >= 6 and int(text[-12:]) % 1000 != 0 and int(text[-12:]) % 1024 != 0
    if text.isalpha():
        return len(text) >= 6 and not re.fullmatch(SECRET_NAME, text, re.IGNORECASE)
    return len(text.strip()) >= 4 and text != HIDDEN and not ("/" in text and os.path.isdir(text))


def _forms(text: str) -> set[str]:
    """As it is, and as Python, JSON, CSV, a shell and a URL would quote it."""
    data = text.encode(errors="backslashreplace")
    quoted = {repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1], text.replace('"', '""')}
    return {text, *quoted, text.replace("'", "'\"'\"'"), quote(data), quote(data, safe=""), quote_plus(data)}


def _whole_pattern(form: str) -> str:
    if form.isdecimal():
        return rf"(?<![\d.]){form}(?!\.?\d)"
    return re.escape(form) if len(form) >= _LONG_LENGTH else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"


def _start_pattern(form: str) -> str:
    letters = "".join(sorted(set("".join(form.split()))))
    return rf"{re.escape(form[:START_LENGTH])}[{re.escape(letters)}]*"
