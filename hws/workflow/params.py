"""A workflow's params, and how a handler's change to one reaches the other ranks."""

from __future__ import annotations

import os
import pickle
import time
from collections import UserDict
from pathlib import Path
from typing import Any

from hws.errors import suggest
from hws.messages import secrets
from hws.support import exit_cleanup
from hws.support.staging import written_whole

_REFRESH_SECONDS = 0.005


class Params(UserDict[str, Any]):
    """Notes which params are read, since a stored result depends on those alone."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.data = values
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name not in self.data:
            raise KeyError(f'unknown param "{name}"; {suggest(name, self.data)}')
        self.read.add(name)
        return self.data[name]


class ParamChanges:
    """A folder with the latest value of each changed param. A stream would make the whole graph one cycle."""

    def __init__(self, folder: Path, params: Params) -> None:
        self.folder = folder
        self.params = params
        self.refreshed_at = 0.0
        self.has_published = False

    def publish(self, name: str, value: Any) -> None:
        self.params[name]  # Raises KeyError for an unknown name.
        self._change(name, value)
        if not self.has_published:  # The value may be a secret, and no later run needs it.
            self.has_published = True
            exit_cleanup.remove_at_exit(os.fspath(self.folder))
        self.folder.mkdir(parents=True, exist_ok=True)
        with written_whole(self.folder / f"{list(self.params).index(name)}.param") as file:
            pickle.dump((name, value), file)

    def refresh(self) -> None:
        if time.monotonic() - self.refreshed_at >= _REFRESH_SECONDS:
            for file in self.folder.glob("*.param"):
                self._change(*pickle.loads(file.read_bytes()))
            self.refreshed_at = time.monotonic()

    def _change(self, name: str, value: Any) -> None:
        secrets.note_within({name: value})
        self.params[name] = value
