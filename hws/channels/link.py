"""What the scheduler needs from the world outside its rank. This base class is a job of one process.

A link delivers every frame once, in any order. No call on it waits for another rank, except those that all
ranks make together, and these sleep while they wait.
"""

import time
from collections.abc import Sequence
from typing import Any

from hws.channels.frames import Pieces


class Alarm(BaseException):
    """Another rank failed."""


class Link:
    rank = 0
    size = 1
    #: The node of each rank, numbered from 0.
    nodes: Sequence[int] = (0,)
    #: Bytes that were sent and that this rank still has to hold.
    backlog = 0
    #: How long to keep polling before the first sleep. Zero when ranks outnumber cores.
    spin = 0.0
    #: The most records between two looks at `now()`.
    longest_stride = 256
    #: Another thread may use the link, one at a time, and there are other ranks for it to serve.
    threads_allowed = False

    _reports: list[Any] = []

    def share_memory(self, size: int) -> None:
        """Collective. Sets aside up to `size` bytes a rank for frames that stay on the node."""

    def send(self, peer: int, pieces: Pieces, size: int, shared: bool) -> str:
        """Copies the pieces and sends them as one frame. Returns the way that they take."""
        raise NotImplementedError

    def receive(self) -> list[memoryview]:
        """The frames that have come. Each may be followed by padding."""
        return []

    def start_sum(self, values: list[int]) -> None:
        """Joins the next round of summing a list over all ranks."""
        self._values = values

    def poll_sum(self) -> list[int] | None:
        return self._values

    def broadcast(self, value: Any) -> Any:
        """Collective. Rank 0's value."""
        return self.allgather(value)[0]

    def gather(self, value: Any) -> list[Any]:
        """Collective. Every rank's value on rank 0, and an empty list elsewhere."""
        values = self.allgather(value)
        return [] if self.rank else values

    def allgather(self, value: Any, timeout: float | None = None) -> list[Any]:
        """Collective. Every rank's value. Raises TimeoutError if they do not all come in time."""
        return [value]

    def gather_on_node(self, value: Any) -> dict[int, Any]:
        """Collective. By rank, the values of the ranks on this node."""
        node = self.nodes[self.rank]
        return {rank: value for rank, value in enumerate(self.allgather(value)) if self.nodes[rank] == node}

    def report(self, value: Any, *, urgent: bool = False) -> None:
        """Sends a value to rank 0. Unless urgent, it is dropped if the one before has not been taken."""
        self._reports = [*self._reports, value]

    def reports(self) -> list[Any]:
        """On rank 0: those that have come."""
        reports, self._reports = self._reports, []
        return reports

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def raise_alarm(self) -> bool:
        """Makes the other ranks raise `Alarm`. False if one of them has failed before, so that there is no need."""
        return True

    def elect(self, failed: bool) -> bool:
        """After a failure: says whether this rank is the one to report."""
        return failed

    def abort(self, status: int, elected: bool) -> None:
        """After `elect`: ends every rank that would otherwise wait for this one."""

    def close(self) -> None:
        """Collective. The orderly end."""

    def for_job(self) -> "Link":
        """Collective. Another link between the same ranks. Its shared memory stays until `free_windows`."""
        return Link()

    def abandon(self, sound: "Link") -> None:
        """Collective. The end after a failure, for ranks that go on. They agree by another link, which is `sound`."""

    def free_windows(self) -> None:
        """Collective. Frees the shared memory of links that have ended, unless some record still lies in it."""
