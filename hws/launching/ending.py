"""How a job that was run from Python has ended, and what that means for the caller."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hws.errors import JobError, TopologyError
from hws.scheduler.job import DONE, REFUSED, STOPPED


@dataclass(frozen=True)
class Run:
    """A job that is done."""

    #: Has the logs and the counters, for `hws report`.
    directory: Path
    counters: dict[str, Any] = field(repr=False)
    #: What the ranks have handed back, in their order.
    returned: list[Any] = field(repr=False)


@dataclass
class Ending:
    status: int
    directory: Path
    message: str | None = None
    #: The user's exception, if there is one and it could be brought here.
    cause: BaseException | None = None
    counters: dict[str, Any] | None = None
    returned: list[Any] = field(default_factory=list)

    def as_run(self, signals: list[str]) -> Run:
        """Raises unless the job is done. An interrupt or a SIGTERM first has its usual effect on the caller."""
        for name in dict.fromkeys(signals):
            if name != "SIGUSR1":
                signal.raise_signal(signal.Signals[name])
        if self.status == DONE:
            return Run(self.directory, self.counters or {}, self.returned)
        if self.status == REFUSED:
            raise TopologyError(self.message) from None
        if self.status == STOPPED:
            raise JobError("the job was stopped before its end; the same call goes on from its checkpoint")
        raise JobError(self.message) from self.cause
