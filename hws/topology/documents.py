"""Reading a TOML document, and looking at its values with messages that say where."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli

from hws.errors import TopologyError, suggest
from hws.support import secrets

MAX_BYTES = 16 << 20

#: A key that a flow adds to the table of a filter or a stream: the user's file and line that it stands for.
ORIGIN = "flow origin"
#: A key that a flow adds to a `read` table: what becomes of its rows, which can save the reader work.
READER_HINTS = "flow hints"
#: A key that a flow adds to the table of a stream: `StreamSpec.keeps_order`.
KEEPS_ORDER = "flow order"

_TYPE_NAMES = {dict: "a table", list: "a list", str: "a string", int: "a whole number"}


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
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TopologyError(f"{where}: must be {_TYPE_NAMES[kind]}, not {value!r:.80}")
    return value


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def strings(value: Any, where: str) -> tuple[str, ...]:
    return tuple(expect(item, str, where) for item in listed(value))
