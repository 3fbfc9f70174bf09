"""A rank's place in the pause protocol, which brings the whole job to rest for a checkpoint, a change or a stop.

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


class Pause:
    def __init__(self) -> None:
        #: The rank is pausing, or at rest.
        self.is_on = False
        self.wants_stop = False
        #: While a change is half done: counts what it still waits for on this rank. The change sets it, at rest.
        self.count_change_left: Callable[[], int] | None = None

    def request(self, reason: Reason) -> None:
        """Half of a change cannot be saved, so a checkpoint or a stop must be asked for again after it."""
        if not (self.count_change_left and reason in (Reason.CHECKPOINT, Reason.STOP)):
            self.is_on, self.wants_stop = True, self.wants_stop or reason is Reason.STOP

    def end(self) -> None:
        self.is_on = self.wants_stop = False
