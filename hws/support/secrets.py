"""Keeps secrets out of what hws writes and prints about a job.

A secret is anything under `storage`, a credential in a URL, a value whose name says token, secret or password, and a
param that fills one of these. Each rank notes them as it loads the job. Whatever leaves as a message or a record then
goes through `hide`, for text, or `shown`, for params and options. What is noted holds for the whole process.

A value as common as `true`, `5` or `"admin"` is hidden where it stands as a param or an option. It is not searched for
in text, where it would mostly mean something else.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "(not kept)"

_NAME = r"token(?!i[sz])|secret|passw(?:or)?d|passphrase|credential|(?:api|access|private)[_-]?key"
_CREDENTIAL_NAME = (
    rf"{_NAME}|signature|key|auth(?!or(?!i))|(?<![a-z])(?:sig|pass|pwd?|sas|jwt|hmac|session|ticket|policy)\b"
)
#: The keys of these tables are names of columns or ports, so `token` there says nothing of the value.
KEYED_BY_DATA = ("types", "columns", "aggregates", "carries", "needs")
#: A password may hold a slash, which a port followed by a path must not be taken for.
_USER_INFO = r"""(?<=://)(?:[^\s"/?#]+|[^\s"/?#:@\[]+:(?!\d+[/?#]|:)[^\s"@]+)@"""
_QUERY_ITEM = r"""(?<=[?&;])([\w.%-]+)=([^\s"'&#<>\\]*[^\s"'&#<>\\.,:;)])"""
_URL = r"""://[^\s"<>]+"""
#: Text this long is hidden inside longer words too.
_LONG = 8
#: A message may cut a value short, so this much of its start is enough to know it by.
_START = 12
#: A longer list is data.
_MOST_PARTS = 200


class _Known:
    def __init__(self) -> None:
        #: Those that are distinctive are searched for in text.
        self.values: set[str] = set()
        #: What stands under `storage` or among a URL's credentials. A param that equals one has filled it.
        self.fillings: set[str] = set()
        #: Each value of a param, which may prove to be part of a secret, and the defaults that it has replaced.
        self.params: dict[str, set[str]] = {}
        self.is_settled = True
        self.pattern: re.Pattern[str] | None = None
        #: Whatever the pattern matches begins with one of these.
        self.beginnings: set[bytes] = set()

    def add(self, values: Iterable[str] = (), fillings: Iterable[str] = ()) -> None:
        before = len(self.values) + len(self.fillings)
        self.values.update(filter(None, values))
        self.fillings.update(filter(None, fillings))
        self.is_settled &= len(self.values) + len(self.fillings) == before

    def settle(self) -> None:
        """Finds the params that fill secrets, and makes the pattern that finds all secrets in text."""
        whole = "\0".join(self.values)
        for text, defaults in self.params.items():
            if text in self.fillings:
                self.add(defaults)
            elif text in whole and _is_distinctive(text):
                self.add([text, *defaults])
        forms = {form for text in self.values if _is_distinctive(text) for form in _forms(text)}
        ordered = sorted(forms, key=len, reverse=True)
        starts = [_start_pattern(form) for form in ordered if len(form) > _START and "/" not in form[:_START]]
        self.pattern = re.compile("|".join([*map(_whole_pattern, ordered), *starts])) if forms else None
        self.beginnings = {form[:_START].encode(errors="ignore") for form in forms}
        self.is_settled = True


_known = _Known()


def public_url(url: str) -> str:
    """Without `user:password@` and without its query. A local path stays as it is, and so does a wildcard `?`."""
    if "://" not in url:
        return url
    address, _, query = (url := re.sub(_USER_INFO, "", url)).partition("?")
    return address if "=" in query or re.search(r"(?i)\bhttps?://", address) else url


def is_secret_entry(name: object, value: Any) -> bool:
    """Whether the name of a param or an option makes it one. A switch, or a count such as `max_tokens`, is none."""
    if not isinstance(name, str) or value is None or isinstance(value, bool):
        return False
    is_count = "tokens" in name.lower() and isinstance(value, int | float | str) and str(value).isdecimal()
    return name == "storage" or (not is_count and re.search(_NAME, name, re.IGNORECASE) is not None)


def note_within(value: Any) -> None:
    """Notes the secrets among params or options, at any depth."""
    if isinstance(value, str):
        _note_urls(value)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name == "storage":
                note_filling(item)
            elif is_secret_entry(name, item):
                _note(item)
            elif name not in KEYED_BY_DATA:
                note_within(item)
    elif isinstance(value, list | tuple):
        for item in value:
            note_within(item)


def note_filling(value: Any, name: object = "") -> None:
    """Notes what goes into a secret. A plain word, as in `cache_type = "readahead"`, is not searched for in text."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            note_filling(item, key)
        return
    _known.add(fillings=_texts(value))
    if _is_credential(str(name)) or not (isinstance(value, str) and re.fullmatch("[a-z]{1,10}", value)):
        _note(value)


def note_params(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Python code may put any param into a secret. That shows by value, once the secret is noted."""
    note_within(values)
    for name, value in values.items():
        if len(texts := set(_texts(value))) <= _MOST_PARTS:
            replaced = set(_texts(defaults.get(name))) - texts
            for text in texts:
                _known.params.setdefault(text, set()).update(replaced)
    _known.is_settled = False


def are_known() -> bool:
    """Whether any noted secret is searched for in text."""
    return _pattern() is not None


def may_be_in(data: bytes) -> bool:
    """A test for the noted secrets that is quick enough for large files. `hide` has the last word."""
    return are_known() and any(beginning in data for beginning in _known.beginnings)


def hide(text: str) -> str:
    """The text without the noted secrets, and without the credentials of any URL in it."""
    if "://" in text:
        text = re.sub(_URL, _hide_in_url, text)
    pattern = _known.pattern if _known.is_settled else _pattern()
    return pattern.sub(HIDDEN, text) if pattern else text


def hide_in_code(text: str) -> str:
    """For quoted lines of TOML or Python, which may have failed before their secrets could be noted."""
    text = re.sub(r"""(\bstorage["']?\s*(?:[=:]\s*(?:\{|dict\()|\.\w+\s*=)).*""", rf"\1 {HIDDEN}", hide(text))
    return re.sub(rf"""(?i)((?:{_NAME})\w*["']?\s*(?:=|(?<=["']):)\s*(["']))(?:(?!\2).)+""", rf"\1{HIDDEN}", text)


def shown(value: Any, *, as_params: bool = False) -> Any:
    """A copy of options, or of params, that is fit to keep."""
    if isinstance(value, Mapping):
        return {
            name: HIDDEN
            if is_secret_entry(name, item)
            else (item if name in KEYED_BY_DATA else shown(item, as_params=as_params))
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [shown(item, as_params=as_params) for item in value]
    for text in _texts(value):
        if as_params and text in _known.fillings:
            return HIDDEN
        if (hidden := hide(text)) != text:
            return hidden
    return value


def _note(value: Any) -> None:
    for text in _texts(value):
        # A header has its scheme first, and a key in PEM has many lines.
        _known.add([text, text.strip(), *re.findall(r"^(?:Bearer|Basic|[Tt]oken) +(\S+)$", text), *text.splitlines()])
        _note_urls(text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike | bytes):
        yield os.fsdecode(value)
    elif type(value) is int and 1000 <= value < 10**100:
        yield str(value)
    elif isinstance(value, Mapping | list | tuple | set):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _note_urls(text: str) -> None:
    for url in re.findall(_URL, text) if "://" in text else ():
        found = [value for name, value in re.findall(_QUERY_ITEM, url) if _is_credential(name)]
        for user_info in re.findall(_USER_INFO, url):
            user, has_password, password = user_info[:-1].partition(":")
            _known.add(fillings=[user, unquote(user)])
            found += [user_info[:-1], password] if has_password else []
            # A person's name is in many paths, and is not searched for.
            found += [user] if len(user) >= _START or (not has_password and text.startswith("http")) else []
        found += [unquote(one) for one in found]
        # Each file of a long list may have a signature of its own, which `hide` finds in its URL all the same.
        _known.add(found if len(_known.values) < _MOST_PARTS else (), found)


def _is_credential(name: str) -> bool:
    return re.search(_CREDENTIAL_NAME, name, re.IGNORECASE) is not None


def _hide_in_url(url: re.Match[str]) -> str:
    def item(match: re.Match[str]) -> str:
        return f"{match[1]}=..." if _is_credential(match[1]) else match[0]

    return re.sub(_QUERY_ITEM, item, re.sub(_USER_INFO, "", url[0]))


def _pattern() -> re.Pattern[str] | None:
    if not _known.is_settled:
        _known.settle()
    return _known.pattern


def _is_distinctive(text: str) -> bool:
    """Whether text that holds it is likely to hold it as the secret. A folder is part of many paths."""
    if text.isdecimal():  # A round number is a size.
        return len(text) >= 6 and int(text[-12:]) % 1000 != 0 and int(text[-12:]) % 1024 != 0
    if text.isalpha():
        return len(text) >= 6 and not re.fullmatch(_NAME, text, re.IGNORECASE)
    return len(text.strip()) >= 4 and text != HIDDEN and not ("/" in text and os.path.isdir(text))


def _forms(text: str) -> set[str]:
    """As it is, and as Python, JSON, CSV, a shell and a URL would quote it."""
    data = text.encode(errors="backslashreplace")
    quoted = {repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1], text.replace('"', '""')}
    return {text, *quoted, text.replace("'", "'\"'\"'"), quote(data), quote(data, safe=""), quote_plus(data)}


def _whole_pattern(form: str) -> str:
    if form.isdecimal():
        return rf"(?<![\d.]){form}(?!\.?\d)"
    return re.escape(form) if len(form) >= _LONG else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"


def _start_pattern(form: str) -> str:
    letters = "".join(sorted(set("".join(form.split()))))
    return rf"{re.escape(form[:_START])}[{re.escape(letters)}]*"
