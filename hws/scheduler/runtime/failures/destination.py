"""Where an instance's failed records go: to its port "failures", or if no stream leaves that, to the run directory."""

import os
import shutil
from contextlib import suppress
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

#: By the number of the instance that wrote it, each file and its size.
Files = dict[int, tuple[str, int]]


class Destination:
    def __init__(self, context: Context, name: str, instance: int, ports: Ports) -> None:
        self._name = name
        self._instance = instance
        self._instances = len(context.plan.ranks[name])
        self._ports = ports
        self._log = context.logs.for_instance(name, instance)
        self._folder = context.logs.run_dir / FAILURES if context.logs.run_dir else None
        self._logged = 0
        #: Its own file once it has begun that, and those of instances that a rescale has removed.
        self._sizes: dict[int, int] = {}

    def put(self, failure: dict[str, Any]) -> None:
        failure["record"] = _writable(failure["record"])
        if self._ports.outlets[FAILURES]:
            self._ports.senders[FAILURES](failure)
            return
        kept = ""
        if self._folder:
            self._folder.mkdir(exist_ok=True)
            # An earlier run may have left a file of this name.
            with self._file(self._instance).open("ab" if self._instance in self._sizes else "wb") as file:
                file.write(f"{secrets.hide_in_json(to_json(failure))}\n".encode(errors="backslashreplace"))
                self._sizes[self._instance] = file.tell()
            kept = f"; all such are in {self._folder}"
        if not kept or self._logged < _MOST_LOGGED:
            self._logged += 1
            self._log.warning(f"the record {preview(failure['record'])} failed: {failure['error']}{kept}")

    def save(self) -> Files:
        return {number: (str(self._file(number)), size) for number, size in self._sizes.items()}

    def take_over(self, files: Files) -> None:
        """From an instance that a rescale has replaced."""
        for number, (_, size) in files.items():
            if self._instance == (number if number < self._instances else 0):
                self._sizes[number] = size

    def restore(self, files: Files) -> None:
        """The failures from before the checkpoint are in the directory of the run that took it."""
        for number, (earlier, size) in files.items() if self._folder else ():
            if not os.path.exists(earlier) or os.path.getsize(earlier) < size:
                self._log.warning(f"{earlier} is gone or cut, and lacks records that failed before the checkpoint")
                continue
            (file := self._file(number)).parent.mkdir(exist_ok=True)
            with suppress(shutil.SameFileError):
                shutil.copyfile(earlier, file)
            os.truncate(file, size)
            self._sizes[number] = size

    def _file(self, instance: int) -> Path:
        assert self._folder
        return self._folder / f"{self._name}-{instance}.jsonl"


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
