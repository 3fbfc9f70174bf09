"""What loading a topology needs to know of the job: how it was started, and how its ranks work together."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hws.objects import user_code

Result = TypeVar("Result")


@dataclass(frozen=True)
class Launch:
    file: str
    #: From --set, still as text.
    overrides: Mapping[str, Any] = field(default_factory=dict)
    ranks: int = 1
    #: The folder is made after loading, before any work. None if nothing is going to run, or no record is to be kept.
    run_dir: Path | None = None
    checkpoint: Path | None = None


class Steps:
    """How the ranks take the steps of loading together. This base class is for one process."""

    def agree(self, step: Callable[[], Result]) -> Result:
        """Runs a step on every rank. If it raises TopologyError on any, the job is refused on all."""
        return step()

    def from_first(self, step: Callable[[], Result]) -> Result:
        """Runs a step on rank 0 alone. Every rank gets the result, which must be picklable."""
        return step()


#: Set while a .py file is executed, so that what it builds can read --set.
loading: ContextVar[Launch | None] = ContextVar("loading", default=None)


@contextmanager
def while_loading(launch: Launch) -> Iterator[None]:
    token = loading.set(launch)
    try:
        yield
    finally:
        loading.reset(token)


def file_of_caller(name: str) -> str:
    """What stands for the file of a job that was built in Python: the user's script, or else <its name>."""
    main = sys.modules["__main__"]
    if user_code.is_users_module(main) and str(main.__file__).endswith(".py"):
        return str(main.__file__)
    return f"<{str(name).replace('/', '-')}>"
