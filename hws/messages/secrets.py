"""Keeps secrets out of what hws writes and prints about a job.

A secret is anything under `storage`, a credential in a URL, a value whose name says token, secret or password, and a
param that fills one of these. Each rank notes them as it loads the job. Whatever leaves as a message or a record then
goes through `hide`, for text, or `shown`, for params and options. What is noted holds for the whole process.

A value that its name, or its place in a URL, declares to be a secret is searched for in text however short it is. Any
other, such as `retries = 5` under `storage`, is searched for only if it is distinctive.
"""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "(not kept)"

_SECRET_NAME = r"token(?!i[sz])|secret|passw(?:or)?d|passphrase|credential|(?:api|access|private)[_-]?key"
_CREDENTIAL_NAME = (
    rf"{_SECRET_NAME}|signature|key|auth(?!or(?!i))|(?<![a-z])(?:sig|pass|pwd?|sas|jwt|hmac|session|ticket|policy)\b"
)
#: A name such as `token_column` or `password_length` tells of a secret, or of a word of a text, and is none itself.
_DESCRIBING_NAME = r"(?:column|field|count|length|size|limit|type|_id)s?$"
#: A password may hold a slash, which a port followed by a path must not be taken for.
_USER_INFO = r"""(?<=://)(?:[^\s"/?#]+|[^\s"/?#:@\[]+:(?!\d+[/?#]|:)[^\s"@]+)@"""
_QUERY_ITEM = r"""(?<=[?&;])([\w.%-]+)=([^\s"'&#<>\\]*[^\s"'&#<>\\.,:;)])"""
_URL = r"""://[^\s"<>]+"""
#: Text this long is hidden inside longer words too, and so is text of half the length that is no plain word.
_LONG_LENGTH = 8
#: Shorter text is hidden where no letter or digit comes before it, except in `\n` or an option such as `-p`.
_WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=(?<![\w-])-[A-Za-z]))"
#: A message may cut a value short, so this much of its start is enough to know it by.
_START_LENGTH = 12
#: The keys of these tables are names of columns or ports, so `token` there says nothing of the value.
KEYED_BY_DATA = ("types", "columns", "aggregates", "carries", "needs")
#: A param with more values than this is data, and none of them is taken for part of a secret.
_MOST_PARTS = 200


def _is_credential_name(name: str) -> bool:
    return re.search(_CREDENTIAL_NAME, name, re.IGNORECASE) is not None


def _declares_secret(name: str) -> bool:
    return _is_credential_name(name) and not re.search(_DESCRIBING_NAME, name, re.IGNORECASE)


def _hide_in_url(url: re.Match[str]) -> str:
    def item(match: re.Match[str]) -> str:
        return f"{match[1]}=..." if _is_credential_name(match[1]) else match[0]

    return re.sub(_QUERY_ITEM, item, re.sub(_USER_INFO, "", url[0]))


def _is_distinctive(text: str) -> bool:
    """Whether text that holds it is likely to hold it as the secret."""
    if text.isdecimal():  # A round number is a size.
        return len(text) >= 6 and int(text[-12:]) % 1000 != 0 and int(text[-12:]) % 1024 != 0
    if text.isalpha():
        return len(text) >= 6 and not re.fullmatch(_SECRET_NAME, text, re.IGNORECASE)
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
    return rf"{re.escape(form[:_START_LENGTH])}[{re.escape(letters)}]*"


class _Known:
    def __init__(self) -> None:
        #: The secrets. Those that are declared or distinctive are searched for in text.
        self.values: set[str] = set()
        self.declared: set[str] = set()
        #: What stands under `storage` or among a URL's credentials. A param that equals one has filled it.
        self.fillings: set[str] = set()
        #: Each value of a param, which may prove to be part of a secret, and the defaults that it has replaced.
        self.params: dict[str, set[str]] = {}

    def add(self, values: Iterable[str] = (), fillings: Iterable[str] = (), declared: Iterable[str] = ()) -> None:
        for known, texts in ((self.values, values), (self.fillings, fillings), (self.declared, declared)):
            if new := set(texts) - known - {""}:
                known |= new
                vars(self).pop("search", None)

    @functools.cached_property
    def search(self) -> tuple[re.Pattern[str] | None, set[bytes]]:
        """The pattern that finds all secrets in text, and how its matches may begin. New notes make it anew."""
        whole = "\0".join(self.values)
        for text, defaults in self.params.items():
            if text in self.fillings:
                self.add(defaults, declared=defaults if text in self.declared else ())
            elif text in whole and _is_distinctive(text):
                self.add([text, *defaults])
        texts = [*self.declared, *filter(_is_distinctive, self.values)]
        forms = {form for text in texts if text.strip() and not _is_folder(text) for form in _forms(text)}
        # Each form whole, the longest first, or else a long one that was cut short. What is hidden already stays.
        ordered = sorted(forms, key=len, reverse=True)
        starts = [_start_pattern(it) for it in ordered if len(it) > _START_LENGTH and "/" not in it[:_START_LENGTH]]
        pattern = re.compile("|".join([re.escape(HIDDEN), *map(_whole_pattern, ordered), *starts])) if forms else None
        return pattern, {form[:_START_LENGTH].encode(errors="ignore") for form in forms}


_known = _Known()


def export() -> _Known:
    """All that is noted, for a new process to `adopt`."""
    return _known


def adopt(known: _Known) -> None:
    global _known
    _known = known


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
    return name == "storage" or (not is_count and re.search(_SECRET_NAME, name, re.IGNORECASE) is not None)


def note_within(value: Any) -> None:
    """Notes the secrets among params or options, at any depth."""
    if isinstance(value, str):
        _note_urls(value)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name == "storage":
                note_filling(item)
            elif is_secret_entry(name, item):
                _note(item, name)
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
    # A param that equals a small number, or a fraction, has seldom filled it.
    _known.add(fillings=(text for text in texts_in(value) if isinstance(value, str) or not _is_plain_number(text)))
    if _is_credential_name(str(name)) or not (isinstance(value, str) and re.fullmatch("[a-z]{1,10}", value)):
        _note(value, str(name))


def note_params(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Python code may put any param into a secret. That shows by value, once the secret is noted."""
    note_within(values)
    for name, value in values.items():
        if len(texts := set(texts_in(value))) <= _MOST_PARTS:
            replaced = set(texts_in(defaults.get(name))) - texts
            for text in texts:
                _known.params.setdefault(text, set()).update(replaced)
    vars(_known).pop("search", None)


def are_known() -> bool:
    """Whether any noted secret is searched for in text."""
    return _known.search[0] is not None


def may_be_in(data: bytes) -> bool:
    """A test for the noted secrets that is quick enough for large files. `hide` has the last word."""
    return any(beginning in data for beginning in _known.search[1])


def hide(text: str) -> str:
    """The text without the noted secrets, and without the credentials of any URL in it."""
    if "://" in text:
        text = re.sub(_URL, _hide_in_url, text)
    pattern, _ = _known.search
    return pattern.sub(HIDDEN, text) if pattern else text


def hide_in_code(text: str) -> str:
    """For quoted lines of TOML or Python, which may have failed before their secrets could be noted."""
    text = re.sub(r"""(\bstorage["']?\s*(?:[=:]\s*(?:\{|dict\()|\.\w+\s*=)).*""", rf"\1 {HIDDEN}", hide(text))
    assignment = rf"""(?i)((?:{_SECRET_NAME})\w*["']?\s*(?:=|(?<=["']):)\s*(["']))(?:(?!\2).)+"""
    return re.sub(assignment, rf"\1{HIDDEN}", text)


def hide_in_json(text: str) -> str:
    """Value by value, so that it stays JSON. A column's name says nothing: `token` may well be a word of a text."""
    return text if hide(text) == text else json.dumps(_without_secrets(json.loads(text)))


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {hide(name): _without_secrets(item) for name, item in value.items()}
    return list(map(_without_secrets, value)) if isinstance(value, list) else shown(value)


def shown(value: Any, *, as_params: bool = False) -> Any:
    """A copy of options, or of params, that is fit to keep."""
    if isinstance(value, Mapping):
        return {name: _shown_entry(name, item, as_params) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [shown(item, as_params=as_params) for item in value]
    for text in texts_in(value):
        if as_params and text in _known.fillings:
            return HIDDEN
        if (hidden := hide(text)) != text:
            return hidden
    return value


def _shown_entry(name: object, value: Any, as_params: bool) -> Any:
    if is_secret_entry(name, value):
        return HIDDEN
    return value if name in KEYED_BY_DATA else shown(value, as_params=as_params)


def _note(value: Any, name: str) -> None:
    for text in texts_in(value):
        # A header has its scheme first, and a key in PEM has many lines.
        whole = [text, text.strip(), *re.findall(r"^(?:Bearer|Basic|[Tt]oken) +(\S+)$", text)]
        _known.add([*whole, *text.splitlines()], declared=whole if _declares_secret(name) else ())
        _note_urls(text)


def texts_in(value: Any) -> Iterator[str]:
    """Its texts, paths and numbers, at any depth."""
    if isinstance(value, str | os.PathLike | bytes):
        yield os.fsdecode(value)
    elif type(value) in (int, float) and abs(value) < 10**100:
        yield str(value)
    elif isinstance(value, Mapping | list | tuple | set):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def _is_plain_number(text: str) -> bool:
    return re.fullmatch(r"\d{1,3}|-\d+|-?\d+\.\d+", text) is not None


def _note_urls(text: str) -> None:
    for url in re.findall(_URL, text) if "://" in text else ():
        items = re.findall(_QUERY_ITEM, url)
        found = [value for name, value in items if _is_credential_name(name)]
        declared = [value for name, value in items if _declares_secret(name)]
        for user_info in re.findall(_USER_INFO, url):
            user, has_password, password = user_info[:-1].partition(":")
            _known.add(fillings=[user, unquote(user)])
            if has_password:
                found += [user_info[:-1], password]
                declared.append(password)
            # A person's name is in many paths, and is not searched for.
            if len(user) >= _START_LENGTH or (not has_password and text.startswith("http")):
                found.append(user)
        found += [unquote(one) for one in found]
        # Each file of a long list may have a signature of its own, which `hide` finds in its URL all the same.
        if len(_known.values) < _MOST_PARTS:
            _known.add(found, declared=[*declared, *map(unquote, declared)])
        _known.add(fillings=found)
