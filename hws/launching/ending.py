"""How a job that was run from Python has ended, and what that means for the caller."""

from __future__ import annotations

import io
import pickle
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hws.errors import JobError, TopologyError
from hws.launching.packing import Address, Definition, load_result
from hws.scheduler.job import DONE, FAILED, REFUSED, STOPPED, Outcome
from hws.topology.blame import explain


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
    counters: dict[str, Any] | None = None
    #: The user's exception, and the record that their filter had in hand. Between processes each is a pickle.
    cause: Any = None
    record: Any = None
    returned: list[Any] = field(default_factory=list)

    @staticmethod
    def of(outcome: Outcome, directory: Path) -> Ending:
        cause, record = getattr(outcome.error, "__cause__", None), getattr(outcome.error, "record", None)
        return Ending(outcome.status, directory, outcome.message, outcome.counters, cause, record)

    @staticmethod
    def of_unsent_results(error: Exception, directory: Path) -> Ending:
        return Ending(
            FAILED, directory, f"the job's results cannot be sent to its caller: {explain(error, brief=True)}"
        )

    def portable(self) -> Ending:
        """For another process, and without the results. Not every object pickles, and the message has what matters."""
        return replace(self, cause=_try_dumps(self.cause), record=_try_dumps(self.record), returned=[])

    def arrived(self, originals: Mapping[Address, Definition]) -> Ending:
        """Undoes `portable`."""
        return replace(self, cause=_try_loads(self.cause, originals), record=_try_loads(self.record, originals))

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
        raise JobError(self.message or "", self.record) from self.cause


def _try_dumps(value: Any) -> bytes:
    with suppress(Exception):
        return pickle.dumps(value, 5)
    return b""


def _try_loads(pickled: bytes | None, originals: Mapping[Address, Definition]) -> Any:
    with suppress(Exception):  # As for an exception whose constructor takes more than its message.
        return load_result(io.BytesIO(pickled or b""), originals)
    return None
