"""What a run left in its directory. Any file may be missing, but a run has a topology or an error."""

import errno
import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hws.errors import TopologyError
from hws.report.summary import Usage, usages_of

VERSION = 1
_STALE_TRIES, _STALE_SECONDS = 20, 0.05
#: Stands in for that of a job which failed before it began.
_NO_TOPOLOGY: dict[str, Any] = {"name": "job", "file": "", "workflow": None, "nodes": [], "filters": {}, "streams": []}


@dataclass
class Run:
    topology: dict[str, Any]
    counters: dict[str, Any] | None = None
    workflow: dict[str, Any] | None = None
    error: str | None = None
    profiles: list[Path] = field(default_factory=list)

    @property
    def status(self) -> str:
        if self.error:
            return "failed"
        return self.counters["status"] if self.counters else "running"

    @cached_property
    def usages(self) -> dict[str, Usage]:
        return usages_of(self.counters) if self.counters else {}

    def streams_into(self, name: str) -> list[dict[str, Any]]:
        return [stream for stream in self.topology["streams"] if stream["target"][0] == name]


def read_run(folder: Path) -> Run:
    try:
        error = (folder / "error.txt").read_text("utf-8", "replace") if (folder / "error.txt").exists() else None
        topology, counters, workflow = (
            _read_json(folder / f"{name}.json") for name in ("topology", "counters", "workflow")
        )
    except OSError as problem:
        raise TopologyError(f"{problem.filename or folder}: {problem.strerror}") from None
    if topology is None and error is None:
        raise TopologyError(f"{folder}: {_why_no_run(folder)}")
    return Run(topology or _NO_TOPOLOGY, counters, workflow, error, sorted(folder.glob("profiles/*.prof")))


def _read_json(file: Path) -> dict[str, Any] | None:
    try:
        value = json.loads(_read_again_if_stale(file))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise TopologyError(f"{file}: the file is damaged: {error}") from None
    if not isinstance(value, dict) or value.get("version") != VERSION:
        raise TopologyError(f"{file}: this hws reads only version {VERSION} of that file")
    return value


def _read_again_if_stale(file: Path) -> bytes:
    """On NFS, a file that another host replaces cannot be read any more by those who had found it."""
    for _ in range(_STALE_TRIES):
        try:
            return file.read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(_STALE_SECONDS)
    return file.read_bytes()


def _why_no_run(folder: Path) -> str:
    if not folder.exists():
        return "there is no such folder"
    runs = [*folder.glob("*/topology.json"), *folder.glob(".hws/runs/*/topology.json")]
    hint = f"; the latest run in it is {max(runs, key=lambda run: run.stat().st_mtime).parent}" if runs else ""
    return f"not a run directory, since it has no topology.json{hint}"
