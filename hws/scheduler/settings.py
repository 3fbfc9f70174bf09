"""How a job is to be run, apart from what its topology says."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hws.scheduler.plan.limits import Limits


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    every: float = 300.0
    accept_changed_code: bool = False


@dataclass(frozen=True)
class Settings:
    limits: Limits = field(default_factory=Limits)
    quiet: bool = False
    run_dir: Path | None = None
    checkpoints: Checkpoints | None = None
    profile: bool = False
    #: Get the counters about once a second on rank 0, and this rank's log lines.
    on_progress: Callable[[dict[str, Any]], None] = lambda counters: None
    on_log: Callable[[str], None] | None = None
    #: The most that a rank's caches take of its memory budget.
    cached_bytes: int = 0
    #: False leaves the process's thread pools as they are.
    owns_process: bool = True
