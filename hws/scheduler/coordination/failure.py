"""How an error in one instance becomes the end of the job, even if a filter's `except` is in the way."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from hws.channels.link import Alarm
from hws.errors import Unstoppable, is_out_of_memory
from hws.topology.blame import explain

_MEMORY_REMEDY = (
    "\n  It ran out of memory. Give each rank more, as with fewer ranks on a node, or spread the filter over more "
    "instances. `--memory SIZE` makes the table filters spill to disk within a budget, and a filter of your own can "
    "keep its batches in an hws.BatchStore."
)


class Failure(BaseException):
    """Carries the job's one message. It unwinds other instances' calls, so `except Exception` must miss it."""

    #: What the filter had in hand, if a filter's call failed.
    record: Any = None


class InHand(NamedTuple):
    """The record, the list or the batch of a call that failed, and the lines that show it."""

    record: Any
    text: str


class FatalError:
    """Holds the first error that a rank cannot go on after. Around a block, it notes whatever is raised inside.

    That is for work on records which were already accepted: they are lost, even if the user catches the error.
    """

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.in_hand: InHand | None = None

    def note_in_hand(self, error: BaseException, describe: Callable[[BaseException], InHand | None]) -> None:
        """For an error that leaves a filter's call. One that was noted on its way there concerns other records."""
        if self.error is None and isinstance(error, Exception | SystemExit):
            self.error = error
            with suppress(Exception):  # The filter's error is the one to report.
                self.in_hand = describe(error)

    def note(self, error: BaseException) -> None:
        self.error = self.error or error

    def raise_as(self, title: str) -> None:
        """Raises the error that was noted. The first to do so names the culprit."""
        assert self.error
        if not isinstance(self.error, Failure | Alarm):
            record, shown = self.in_hand or (None, "")
            remedy = _MEMORY_REMEDY if is_out_of_memory(self.error) else ""
            failure = Failure(f"{title}: {explain(self.error)}{shown}{remedy}")
            failure.__cause__, failure.record = self.error, record
            if isinstance(self.error, Unstoppable):
                failure.__cause__, failure.record = self.error.__cause__ or self.error, self.error.record
            self.error = failure
        raise self.error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.error = self.error or error


@dataclass(slots=True)
class Guard:
    """Names the culprit of whatever is raised inside, and raises again what was swallowed there."""

    fatal: FatalError
    title: str
    on_enter: Callable[[], None] | None = None

    def __enter__(self) -> None:
        if self.on_enter:
            self.on_enter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.fatal.note(error)
        if self.fatal.error is not None:
            self.fatal.raise_as(self.title)
