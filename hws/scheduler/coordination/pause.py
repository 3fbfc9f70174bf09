"""A rank's place in the pause protocol, which brings the whole job to rest for a checkpoint, a change or a stop.

    RUNNING --request()--> PAUSING --rest()--> AT_REST --> RUNNING, or STOPPED

Any rank may ask. Its ballot then says so, and the others follow. While a rank is pausing it calls no instance, and
lets blocked sends return. The vote tells when all ranks have, with nothing in flight.
"""

from collections.abc import Callable
from enum import Enum, auto


class Reason(Enum):
    CHECKPOINT = auto()
    #: A change of the topology is to begin, or to take its next step.
    CHANGE = auto()
    STOP = auto()
    OTHER_RANK = auto()


class State(Enum):
    RUNNING = auto()
    PAUSING = auto()
    AT_REST = auto()
    STOPPED = auto()


class Pause:
    def __init__(self) -> None:
        self.state = State.RUNNING
        #: Whether the state is any but RUNNING. It is read at every turn of the loop.
        self.is_on = False
        self.reasons: set[Reason] = set()
        #: While a change is half done: counts what it still waits for on this rank.
        self.count_change_left: Callable[[], int] | None = None

    def request(self, reason: Reason) -> None:
        """Half of a change cannot be saved, so a checkpoint or a stop must be asked for again after it."""
        if self.count_change_left and reason in (Reason.CHECKPOINT, Reason.STOP):
            return
        self.reasons.add(reason)
        if self.state is State.RUNNING:
            self._enter(State.PAUSING)

    def rest(self, at_rest: Callable[[], bool]) -> None:
        """Calls `at_rest`, which says whether the job stops there."""
        self._enter(State.AT_REST)
        stops = at_rest()
        self.reasons.clear()
        self._enter(State.STOPPED if stops else State.RUNNING)

    def note_change(self, count_left: Callable[[], int] | None) -> None:
        """At rest: a change is now half done, or with None, none is."""
        self.count_change_left = count_left

    def _enter(self, state: State) -> None:
        self.state, self.is_on = state, state is not State.RUNNING
