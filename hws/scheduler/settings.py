"""How a job is to be run, apart from what its topology says."""

from dataclasses import dataclass, field
from pathlib import Path

from hws.scheduler.limits import Limits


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
    #: False leaves the process's thread pools as they are, and makes no run directory unless one is given.
    owns_process: bool = True
