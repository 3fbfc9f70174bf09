"""A topology's params: overriding them, and filling them in for ${name}."""

import datetime
import os
import re
from collections.abc import Mapping
from typing import Any

import tomli

from hws.errors import TopologyError, suggest
from hws.messages import secrets

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^}]*)\}")
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def resolve(
    defaults: Mapping[str, Any], overrides: Mapping[str, Any], given: Mapping[str, Any], file: str
) -> dict[str, Any]:
    """The final values, with those `given`, such as `here`. A default may use others; an override stays as it is."""
    secrets.note_within([_without_placeholders(defaults), overrides])
    values: dict[str, Any] = {name: value for name, value in given.items() if name not in defaults}
    for name, value in overrides.items():
        if name not in defaults:
            raise TopologyError(f'{file}: --set {name}: unknown param "{name}"; {suggest(name, defaults)}')
        values[name] = _read_as(value, defaults[name], f"{file}: --set {name}")
    waiting = {name: value for name, value in defaults.items() if name not in overrides}
    while waiting:
        ready = [name for name, value in waiting.items() if not _names_in(value) & waiting.keys()]
        if not ready:
            raise TopologyError(f"{file}: params: these are defined by each other: {', '.join(waiting)}")
        for name in ready:
            values |= fill({name: waiting.pop(name)}, {**waiting, **values}, f"{file}: params")
    secrets.note_params({name: values[name] for name in defaults}, _without_placeholders(defaults))
    return values


def fill(value: Any, params: Mapping[str, Any], where: str) -> Any:
    """A string that is one placeholder takes the param's type. "$${" stands for "${". Notes the secrets."""
    filled = _fill(value, params, where)
    secrets.note_within(filled)
    for name in _names_in_secrets(value, filled) - {"here", ""}:
        secrets.note_filling(params[name], name)
    return filled


def _fill(value: Any, params: Mapping[str, Any], where: str) -> Any:
    def look_up(match: re.Match[str]) -> Any:
        if match[1] is None:
            return "${"
        if match[1] not in params:
            raise TopologyError(f'{where}: unknown param "{match[1]}"; {suggest(match[1], params)}')
        return params[match[1]]

    if type(value) is dict:
        return {key: _fill(item, params, f"{where}.{key}") for key, item in value.items()}
    if type(value) is list:
        return [_fill(item, params, where) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str):
        return value
    whole = _PLACEHOLDER.fullmatch(value)
    return look_up(whole) if whole else _PLACEHOLDER.sub(lambda match: str(look_up(match)), value)


def _names_in(value: Any) -> set[str]:
    if type(value) in (dict, list):
        return {name for item in (value.values() if type(value) is dict else value) for name in _names_in(item)}
    return set(_PLACEHOLDER.findall(value)) if isinstance(value, str) else set()


def _names_in_secrets(value: Any, filled: Any) -> set[str]:
    """The params that fill a secret entry. Those in a URL's credentials show by their values."""
    if type(value) is dict:
        found = (
            _names_in(item) if secrets.is_secret_entry(key, filled[key]) else _names_in_secrets(item, filled[key])
            for key, item in value.items()
            if key not in secrets.KEYED_BY_DATA
        )
        return set().union(*found)
    return set().union(*map(_names_in_secrets, value, filled)) if type(value) is list else set()


def _without_placeholders(value: Any) -> Any:
    """A copy with None for each string that has yet to be filled in."""
    if isinstance(value, Mapping):
        return {key: _without_placeholders(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_without_placeholders, value))
    return None if isinstance(value, str) and "${" in value else value


def _read_as(text: Any, default: Any, where: str) -> Any:
    """An override, in the type of the param's default."""
    if isinstance(text, os.PathLike):
        return os.fspath(text)
    if not isinstance(text, str) or isinstance(default, str | os.PathLike | None):
        return text
    try:
        if isinstance(default, bool):
            return _TRUTH[text.strip().lower()]
        if isinstance(default, int | float):
            return type(default)(text)
        if isinstance(default, datetime.date | datetime.time):
            return type(default).fromisoformat(text)
        value = tomli.loads(f"value = {text}")["value"]
        if type(value) is type(default):
            return value
    except (KeyError, ValueError):
        pass
    given, usual = secrets.hide_in_code(text), secrets.shown(default)
    raise TopologyError(f'{where}: "{given}" is not of type {type(default).__name__}, as its default {usual!r} is')
