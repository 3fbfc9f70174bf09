"""Where an instance's failed records go: to its port "failures", or if no stream leaves that, to the run directory."""

import os
import shutil
from pathlib import Path
from typing import Any

from hws import batches
from hws.io.columns.json_text import to_json
from hws.scheduler.runtime.context import Context
from hws.scheduler.runtime.ports import Ports
from hws.support import secrets
from hws.support.previews import preview
from hws.topology.model import FAILURES

#: An instance logs this many of the failures that it keeps in a file.
_MOST_LOGGED = 3


class Destination:
    def __init__(self, context: Context, name: str, instance: int, ports: Ports) -> None:
        self._ports = ports
        self._log = context.logs.for_instance(name, instance)
        folder = context.logs.run_dir
        self._file = folder / FAILURES / f"{name}-{instance}.jsonl" if folder else None
        self._logged = 0
        #: Whether the file is this run's. Another run may have left one of its name.
        self._is_begun = False

    def put(self, failure: dict[str, Any]) -> None:
        failure["record"] = _writable(failure["record"])
        if self._ports.outlets[FAILURES]:
            self._ports.senders[FAILURES](failure)
            return
        if self._file:
            self._file.parent.mkdir(exist_ok=True)
            with self._file.open("a" if self._is_begun else "w", encoding="utf-8", errors="backslashreplace") as file:
                file.write(secrets.hide(to_json(failure)) + "\n")
            self._is_begun = True
        if not self._file or self._logged < _MOST_LOGGED:
            self._logged += 1
            kept = f"; all such are in {self._file}" if self._file else ""
            self._log.warning(f"the record {failure['record']!r:.200} failed: {failure['error']}{kept}")

    def save(self) -> tuple[str, int] | None:
        return (str(self._file), self._file.stat().st_size) if self._file and self._is_begun else None

    def restore(self, saved: tuple[str, int] | None) -> None:
        """The failures from before the checkpoint are in the directory of the run that took it."""
        if not (saved and self._file):
            return
        earlier, size = Path(saved[0]), saved[1]
        if not earlier.exists():
            self._log.warning(f"{earlier} is gone, and with it the records that failed before the checkpoint")
            return
        self._file.parent.mkdir(exist_ok=True)
        if not (self._file.exists() and earlier.samefile(self._file)):
            shutil.copyfile(earlier, self._file)
        os.truncate(self._file, min(size, self._file.stat().st_size))
        self._is_begun = True


def _writable(value: Any, depth: int = 0) -> Any:
    """The value, with text in place of whatever JSON and CSV cannot hold."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        to_json(value).encode()
        return value
    except Exception:
        pass
    if isinstance(value, str):  # Such as the name of a file that is not in UTF-8.
        return value.encode(errors="backslashreplace").decode()
    if depth < 8 and batches.is_table(value):
        return _writable(batches.rows(value), depth + 1)
    if depth < 8 and type(value) is dict:
        return {_writable(str(key)): _writable(item, depth + 1) for key, item in value.items()}
    if depth < 8 and isinstance(value, list | tuple | set | frozenset):
        return [_writable(item, depth + 1) for item in value]
    return _writable(preview(value, 10_000))
