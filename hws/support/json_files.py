"""JSON files that other processes read while they are being replaced."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.support import secrets
from hws.support.staging import written_whole

_MOST_SEARCHED = 10_000
_MOST_SHOWN = 200


def write_json(path: Path, value: Any) -> None:
    """Readers never see half of it."""
    data = json.dumps(value, default=as_text).encode() + b"\n"  # With an indent, it takes five times as long.
    with written_whole(path) as file:
        # ext4 waits for the disk when a file with no blocks yet replaces another.
        with suppress(AttributeError, OSError):
            os.posix_fallocate(file.fileno(), 0, len(data))
        file.write(data)


def as_text(value: Any) -> str:
    """For a value that JSON has no form for."""
    if hasattr(value, "__qualname__"):
        # A method of a built-in class, such as str.split, has no module.
        return f"{getattr(value, '__module__', 'builtins')}:{value.__qualname__}"
    return secrets.hide_in_code(str(value)[:_MOST_SEARCHED])[:_MOST_SHOWN]
