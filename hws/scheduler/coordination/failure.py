"""How an error in one instance becomes the end of the job, even if a filter's `except` is in the way."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import Protocol

from hws.channels.link import Alarm
from hws.topology.blame import explain


class Failure(BaseException):
    """Carries the job's one message. It unwinds other instances' calls, so `except Exception` must miss it."""


class Refusal(Exception):
    """All ranks know that a step was refused, and why."""


class Doomable(Protocol):
    doom: BaseException | None


class Guard:
    """Names the culprit of whatever is raised inside, and raises again what was swallowed there."""

    def __init__(self, rank: Doomable, title: str, on_enter: Callable[[], None] | None = None) -> None:
        self.rank = rank
        self.title = title
        self.on_enter = on_enter

    def __enter__(self) -> None:
        if self.on_enter:
            self.on_enter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None and self.rank.doom is None:
            return
        cause = self.rank.doom or error
        assert cause
        if not isinstance(cause, Failure | Alarm):
            failure = Failure(f"{self.title}: {explain(cause)}")
            failure.__cause__ = cause
            cause = failure
        self.rank.doom = cause
        raise cause


class Unrecoverable:
    """Around work on records that are already accepted: an error there loses them, so the job cannot go on."""

    def __init__(self, guard: Guard) -> None:
        self.rank = guard.rank

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None and self.rank.doom is None:
            self.rank.doom = error
