"""What a job is asked to do, whether by the command's options or by the keywords of `hws.run`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hws.errors import TopologyError
from hws.scheduler.observe.run_dir import choose
from hws.scheduler.plan.limits import Limits, parse_limits
from hws.scheduler.plan.memory import parse_size
from hws.scheduler.settings import Checkpoints


@dataclass(frozen=True)
class Options:
    #: The topology's file. For a job that was built in Python, it is the script's, or else <its name>.
    file: str
    params: Mapping[str, Any] = field(default_factory=dict)
    run_dir: Path | None = None
    quiet: bool = False
    checkpoints: Checkpoints | None = None
    requeue: bool = False
    profile: bool = False
    limits: Limits = field(default_factory=Limits)
    pdb: bool = False
    #: See `Settings.cached_bytes`.
    cached_bytes: int = 0

    def choose_run_dir(self) -> Path:
        return choose(self.run_dir, self.file.strip("<>"))


def limits_from(changed: Mapping[str, Any], memory: str | int | None) -> Limits:
    limits = parse_limits({name: str(value) for name, value in changed.items()})
    if memory is None:
        return limits
    try:
        return replace(limits, memory_bytes=parse_size(memory if isinstance(memory, str) else f"{memory}B"))
    except ValueError as error:
        raise TopologyError(f"--memory: {error}") from None
