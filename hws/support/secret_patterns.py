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
#: A name such as `token_column` or `password_length` tells of a secret, or of a word of a text, and is none itself.
_DESCRIBING_NAME = r"(?:column|field|count|length|size|limit|type|_id)s?$"
#: A password may hold a slash, which a port followed by a path must not be taken for.
USER_INFO = r"""(?<=://)(?:[^\s"/?#]+|[^\s"/?#:@\[]+:(?!\d+[/?#]|:)[^\s"@]+)@"""
QUERY_ITEM = r"""(?<=[?&;])([\w.%-]+)=([^\s"'&#<>\\]*[^\s"'&#<>\\.,:;)])"""
URL = r"""://[^\s"<>]+"""
#: Text this long is hidden inside longer words too, and so is text of half the length that is no plain word.
_LONG_LENGTH = 8
#: Shorter text is hidden where no letter or digit comes before it, except in `\n` or an option such as `-p`.
_WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=(?<![\w-])-[A-Za-z]))"
#: A message may cut a value short, so this much of its start is enough to know it by.
START_LENGTH = 12


def quoted_forms(secrets: Iterable[str]) -> set[str]:
    """The texts to search for: each secret, in every way that it may be quoted."""
    return {form for text in secrets if text.strip() and not _is_folder(text) for form in _forms(text)}


def pattern_for(forms: set[str]) -> re.Pattern[str] | None:
    """Matches each form whole, the longest first, or else a long form that was cut short."""
    ordered = sorted(forms, key=len, reverse=True)
    starts = [_start_pattern(form) for form in ordered if len(form) > START_LENGTH and "/" not in form[:START_LENGTH]]
    # What is hidden already stays as it is, even if a secret is one of its words.
    return re.compile("|".join([re.escape(HIDDEN), *map(_whole_pattern, ordered), *starts])) if forms else None


def is_credential_name(name: str) -> bool:
    return re.search(_CREDENTIAL_NAME, name, re.IGNORECASE) is not None


def declares_secret(name: str) -> bool:
    return is_credential_name(name) and not re.search(_DESCRIBING_NAME, name, re.IGNORECASE)


def hide_in_url(url: re.Match[str]) -> str:
    def item(match: re.Match[str]) -> str:
        return f"{match[1]}=..." if is_credential_name(match[1]) else match[0]

    return re.sub(QUERY_ITEM, item, re.sub(USER_INFO, "", url[0]))


def is_distinctive(text: str) -> bool:
    """Whether text that holds it is likely to hold it as the secret."""
    if text.isdecimal():  # A round number is a size.
        return len(text) >= 6 and int(text[-12:]) % 1000 != 0 and int(text[-12:]) % 1024 != 0
    if text.isalpha():
        return len(text) >= 6 and not re.fullmatch(SECRET_NAME, text, re.IGNORECASE)
    return len(text.strip()) >= 4 and text != HIDDEN and not _is_folder(text)


def _is_folder(text: str) -> bool:
    """A folder says where secrets are, and is part of many paths."""
    return "/" in text and os.path.isdir(text)


def _forms(text: str) -> set[str]:
    """As it is, and as Python, JSON, CSV, a shell and a URL would quote it."""
    data = text.encode(errors="backslashreplace")
    quoted = {repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1], text.replace('"', '""')}
    return {text, *quoted, text.replace("'", "'\"'\"'"), quote(data), quote(data, safe=""), quote_plus(data)}


def _whole_pattern(form: str) -> str:
    if form.isdecimal():
        return rf"(?<![\d.]){form}(?!\.?\d)"
    is_long = len(form) >= (_LONG_LENGTH if form.isalpha() else _LONG_LENGTH // 2)
    return re.escape(form) if is_long else rf"{_WORD_START}{re.escape(form)}(?![^\W_])"


def _start_pattern(form: str) -> str:
    letters = "".join(sorted(set("".join(form.split()))))
    return rf"{re.escape(form[:START_LENGTH])}[{re.escape(letters)}]*"
