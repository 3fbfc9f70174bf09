"""Reading a TOML document, looking at its values, and finding the lines that messages about them refer to."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Collection, Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli

from hws.errors import TopologyError, suggest
from hws.messages import secrets

MAX_BYTES = 16 << 20

TOP_KEYS = ("name", "params", "filters", "streams", "types", "types_from")
SETTINGS = ("instances", "place", "beside", "cores", "partial")
FAILURE_KEYS = ("on_failure", "retries", "max_failures", "isolate", "timeout")
FILTER_KEYS = ("use", "params", *SETTINGS, "carries", "needs", *FAILURE_KEYS)
BEGINNINGS, ENDINGS = ("from", "read", "subscribe"), ("to", "write")
STREAM_OPTIONS = ("route", "key", "encoders", "decoders", "codecs", "transport", "after")
STREAM_KEYS = (*BEGINNINGS, *ENDINGS, *STREAM_OPTIONS)

#: A key that a flow adds to the table of a filter or a stream: the user's file and line that it stands for.
ORIGIN = "flow origin"
#: A key that a flow adds to a `read` table: what becomes of its rows, which can save the reader work.
READER_HINTS = "flow hints"
#: A key that a flow adds to the table of a stream: `StreamSpec.keeps_order`.
KEEPS_ORDER = "flow order"

_TYPE_NAMES = {dict: "a table", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}


def read_text(file: str) -> str:
    """For a .py file, only checks that it can be read: Python decodes that itself."""
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise TopologyError(f"{file}: a topology has at most {MAX_BYTES >> 20} MiB")
        return "" if file.endswith(".py") else data.decode("utf-8-sig")
    except FileNotFoundError:
        nearby = [path.name for pattern in ("*.toml", "*.py") for path in Path(file).parent.glob(pattern)]
        hint = f"; {suggest(Path(file).name, nearby)}" if nearby else ""
        raise TopologyError(f"{file}: there is no such file{hint}") from None
    except OSError as error:
        raise TopologyError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TopologyError(f"{file}: line {line}: a topology must be saved as UTF-8") from None


def parse_toml(file: str, text: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        # The repr of a line shows what cannot be seen, such as a no-break space.
        lines = [text.split("\n")[int(number) - 1] for number in re.findall(r"at line (\d+)", str(error))]
        raise TopologyError(
            f"{file}: not valid TOML: {error}" + "".join(f": {secrets.hide_in_code(line)!r:.100}" for line in lines)
        ) from None


def known_keys(table: Mapping[str, Any], keys: Collection[str], prefix: str) -> None:
    unknown = [f'{prefix}{key}: unknown key "{key}"; {suggest(key, keys)}' for key in table if key not in keys]
    if unknown:
        raise TopologyError(*unknown)


def expect(value: Any, kind: type, where: str) -> Any:
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        raise TopologyError(f"{where}: must be {_TYPE_NAMES[kind]}, not {value!r:.80}")
    return value


def unused_name(name: str, used: Container[str], separator: str = "_") -> str:
    """The name itself, or else with the first free number from 2."""
    numbered = (f"{name}{separator}{number}" for number in itertools.count(2))
    return next(it for it in itertools.chain([name], numbered) if it not in used)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def file_table(value: Any) -> dict[str, Any]:
    """A bare path, or a bare class, is short for a `read` or `write` table."""
    return value if isinstance(value, dict) else {"use" if isinstance(value, type) else "path": value}


def strings(value: Any, where: str) -> tuple[str, ...]:
    return tuple(expect(item, str, where) for item in listed(value))


def add_lines(message: str, file: str) -> str:
    """Turns each "FILE: key.path: ..." into "FILE:LINE: key.path: ...", by parsing ever longer beginnings."""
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
