"""Finds the line of a TOML file that a message's key is on, by asking the parser about ever longer beginnings."""

import re
from bisect import bisect_left
from contextlib import suppress
from typing import Any

import tomli

from hws.errors import TopologyError
from hws.topology.documents import read_text


def add_lines(message: str, file: str) -> str:
    """Turns each "FILE: key.path: ..." into "FILE:LINE: key.path: ..."."""
    with suppress(TopologyError, tomli.TOMLDecodeError, RecursionError):
        text = read_text(file)
        lines, whole = text.split("\n"), tomli.loads(text)

        def with_line(match: re.Match[str]) -> str:
            path = [int(step[1:-1]) if step[0] == "[" else step for step in re.findall(r"\[\d+\]|[\w-]+", match[1])]
            depth = _depth(whole, path)
            line = bisect_left(range(len(lines) + 1), depth, key=lambda count: _depth(_beginning(lines, count), path))
            return f"{file}:{line}: {match[1]}:" if depth else match[0]

        return re.sub(rf"^{re.escape(file)}: ([\w.\[\]-]+):", with_line, message, flags=re.MULTILINE)
    return message


def _beginning(lines: list[str], count: int) -> dict[str, Any]:
    """The first lines, and more if they end inside a value."""
    for end in range(count, len(lines)):
        with suppress(tomli.TOMLDecodeError):
            return tomli.loads("\n".join([*lines[:end], ""]))
    return tomli.loads("\n".join(lines))


def _depth(value: Any, path: list[Any]) -> int:
    """How many steps of the path lead somewhere in the value."""
    for depth, step in enumerate(path):
        steps = range(len(value)) if isinstance(value, list) else value
        if not isinstance(value, dict | list) or step not in steps:
            return depth
        value = value[step]
    return len(path)
