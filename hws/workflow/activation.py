"""One call of an activity's program: what the program may ask about it, and what handlers may do with it."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hws.errors import InputError
from hws.workflow.model import REDUCE, Place, Row, place_text

if TYPE_CHECKING:
    from hws.workflow.step import Step

DONE, REUSED, FAILED, SKIPPED, DEFERRED = "done", "reused", "failed", "skipped", "deferred"
RETRY, SKIP, STOP = "retry", "skip", "stop"


class Activation:
    #: The one whose program is running in this process.
    running: Activation | None = None

    status = DONE
    #: In seconds since 1970.
    started = 0.0
    seconds = 0.0
    error: str | None = None
    #: What a handler asked for.
    verdict: str | None = None
    #: The pickled output tuples. A filter's is its input, if that passed.
    results: Sequence[bytes] = ()
    known_seed: int | None = None
    known_folder: str | None = None
    #: What a failed run's message says, if there is more than `error`.
    details: str | None = None

    def __init__(self, step: Step, place: Place, packed: bytes, attempt: int) -> None:
        self.step = step
        self.place = place
        self.packed = packed
        self.attempt = attempt

    @property
    def activity(self) -> str:
        return self.step.activity.name

    @property
    def rows(self) -> list[Row]:
        """A fresh copy of the tuples that it consumes."""
        value = pickle.loads(self.packed)
        return value if self.step.activity.operator == REDUCE else [value]

    @property
    def row(self) -> Row:
        """A fresh copy of the tuple that it consumes. For a group, the columns of `by`."""
        first, activity = self.rows[0], self.step.activity
        return {name: first[name] for name in activity.by} if activity.operator == REDUCE else first

    @property
    def outputs(self) -> list[Row]:
        return list(map(pickle.loads, self.results))

    @property
    def seed(self) -> int:
        """From 0 to 2**31 - 1. It follows from the workflow's seed, the activity's name and the tuple's content."""
        if self.known_seed is None:
            self.known_seed = self.step.run.seed_for(self.activity, self.rows)
        return self.known_seed

    @property
    def folder(self) -> Path:
        """An empty folder of its own, which stays after the run."""
        return Path(self.make_folder())

    def make_folder(self) -> str:
        if self.known_folder is None:
            folder = f"{self.step.folder}/{place_text(self.place)}-{os.urandom(5).hex()}"
            os.mkdir(folder)
            self.known_folder = folder
        return self.known_folder

    def retry(self) -> None:
        """For `on_error` and `on_finish`: calls the program again, and forgets this outcome."""
        self._decide(RETRY)

    def skip(self) -> None:
        """Goes on without this tuple."""
        self._decide(SKIP)

    def stop(self, reason: str = "") -> None:
        """Ends the run as failed, so that no partial output passes for a whole one."""
        self._decide(STOP, reason)
        self.details = f"a handler stopped the run{': ' * bool(reason)}{reason}"

    def set(self, name: str, value: Any) -> None:
        """Changes a param on every rank, for the activations that have not begun."""
        self.step.run.noticeboard.post(name, value)
        self.step.bus.emit("on_decision", self, "set", f"{name} = {value!r}")

    def _decide(self, verdict: str, detail: str = "") -> None:
        self.verdict = verdict
        self.step.bus.emit("on_decision", self, verdict, detail)


def current() -> Activation:
    """The activation that called this Python function."""
    if Activation.running is None:
        raise InputError("current() works only while a workflow is calling one of its functions")
    return Activation.running
