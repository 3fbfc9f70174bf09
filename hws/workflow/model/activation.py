"""One call of an activity's program: what the program may ask about it, and what handlers may do with it."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from time import time
from typing import Any, Protocol

from hws.errors import InputError
from hws.topology.blame import explain
from hws.workflow.model.activity import REDUCE, Activity
from hws.workflow.model.events import EventBus
from hws.workflow.model.params import Params
from hws.workflow.model.tuples import Place, Row, place_text


class ActivationState(Enum):
    """How an attempt has ended. Handlers and provenance see the values."""

    DONE = "done"
    REUSED = "reused"
    FAILED = "failed"
    SKIPPED = "skipped"
    #: A filter failed ahead of its written position, and will get the tuple again there.
    DEFERRED = "deferred"


class HandlerVerdict(Enum):
    """What a handler has asked for."""

    RETRY = "retry"
    SKIP = "skip"
    STOP = "stop"


# Each tuple meets these several times, and before Python 3.12 a member is slow to reach through its class.
DONE, REUSED, FAILED, SKIPPED, DEFERRED = ActivationState
RETRY, SKIP, STOP = HandlerVerdict


class ActivityContext(Protocol):
    """What an activity's activations, and the runner of its program, may ask of the rank."""

    activity: Activity
    params: Params
    bus: EventBus
    #: The folder of the workflow's file.
    here: Path

    @property
    def folder(self) -> str:
        """Holds the folders of the activations."""

    def seed_for(self, rows: list[Row]) -> int: ...

    def set_param(self, name: str, value: Any) -> None: ...

    def hand_over(self) -> bytes:
        """In a fork, after a call: what the rank must `take_over` to know what the result depends on."""

    def take_over(self, packed: bytes) -> None: ...


class Activation:
    #: The one whose Python function is running in this process.
    running: Activation | None = None

    def __init__(self, context: ActivityContext, place: Place, packed: bytes, attempt: int) -> None:
        self.context = context
        self.place = place
        #: The pickled input. During the call of a filter with `reads`, it has those columns alone.
        self.packed = packed
        self.attempt = attempt
        self.state = DONE
        self.verdict: HandlerVerdict | None = None
        #: In seconds since 1970.
        self.started = time()
        self.seconds = 0.0
        self.error: str | None = None
        #: What a failed run's message says, if there is more than `error`.
        self.details: str | None = None
        #: The pickled output tuples. A filter's is its input, if that passed.
        self.results: Sequence[bytes] = ()
        #: The seed and the folder are None until something asks for them.
        self.known_seed: int | None = None
        self.known_folder: str | None = None

    # For programs and handlers.

    @property
    def activity(self) -> str:
        return self.context.activity.name

    @property
    def status(self) -> str:
        return self.state._value_

    @property
    def rows(self) -> list[Row]:
        """A fresh copy of the tuples that it consumes."""
        value = pickle.loads(self.packed)
        return value if self.context.activity.operator == REDUCE else [value]

    @property
    def row(self) -> Row:
        """A fresh copy of the tuple that it consumes. For a group, the columns of `by`."""
        first, activity = self.rows[0], self.context.activity
        return {name: first[name] for name in activity.by} if activity.operator == REDUCE else first

    @property
    def outputs(self) -> list[Row]:
        return list(map(pickle.loads, self.results))

    @property
    def seed(self) -> int:
        """From 0 to 2**31 - 1. It follows from the workflow's seed, the activity's name and the tuple's content."""
        if self.known_seed is None:
            self.known_seed = self.context.seed_for(self.rows)
        return self.known_seed

    @property
    def folder(self) -> Path:
        """An empty folder of its own, which stays after the run."""
        return Path(self.make_folder())

    def make_folder(self) -> str:
        if self.known_folder is None:
            folder = f"{self.context.folder}/{place_text(self.place)}-{os.urandom(5).hex()}"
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
        self.details = f"a handler stopped the run: {reason}" if reason else "a handler stopped the run"

    def set(self, name: str, value: Any) -> None:
        """Changes a param on every rank, for the activations that have not begun."""
        self.context.set_param(name, value)
        self.context.bus.emit("on_decision", self, "set", f"{name} = {value!r}")

    # For the step and the runner that carry it out.

    def begin_late(self) -> None:
        """It was made for a round. Unless its program has run in that, its time starts now."""
        if not self.seconds:
            self.started = time()

    def heed_start_handlers(self) -> None:
        """After `on_start`. A tuple that a handler has refused is skipped, and a retry means nothing yet."""
        if self.verdict is RETRY:
            self.verdict = None
        elif self.verdict:
            self.state = SKIPPED

    def show(self, packed: bytes) -> None:
        """Replaces the input that the program sees."""
        self.packed = packed

    def note_early_run(self, started: float, seconds: float) -> None:
        """Its program has run already, in a round with others."""
        self.started, self.seconds = started, seconds

    def note_used_in_fork(self, seed: int | None, folder: str | None) -> None:
        self.known_seed, self.known_folder = seed, folder

    def succeed(self, state: ActivationState, results: Sequence[bytes], seconds: float) -> None:
        self.state, self.results = state, results
        self.seconds += seconds

    def fail(self, state: ActivationState, error: BaseException, seconds: float) -> None:
        self.state, self.error, self.details = state, explain(error, brief=True), explain(error)
        self.seconds += seconds

    def drop_results(self) -> None:
        self.results = ()

    def _decide(self, verdict: HandlerVerdict, detail: str = "") -> None:
        self.verdict = verdict
        self.context.bus.emit("on_decision", self, verdict.value, detail)


def current() -> Activation:
    """The activation that called this Python function."""
    if Activation.running is None:
        raise InputError("current() works only while a workflow is calling one of its functions")
    return Activation.running
