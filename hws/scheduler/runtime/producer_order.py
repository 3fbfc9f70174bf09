"""For a stream from an ordered filter, such as `Sort`: all of producer 0's frames, then producer 1's, and so on.

A producer whose turn has not come must not be made to wait, since it may share a rank with the one whose turn it is.
So its frames are paid for on arrival, and overflow to disk.
"""

from collections.abc import Callable, Iterator

from hws.channels.inbox import Inbox
from hws.scheduler.plan.limits import Limits


class ProducerOrder:
    def __init__(self, producers: int, limits: Limits) -> None:
        self.producers = producers
        self.limits = limits
        self.current = 0
        self.waiting: dict[int, Inbox] = {}

    def must_wait(self, producer: int) -> bool:
        return producer != self.current or producer in self.waiting

    def keep(self, producer: int, frame: memoryview) -> None:
        if producer not in self.waiting:
            self.waiting[producer] = Inbox(self.limits.spill_bytes // self.producers, self.limits.segment_bytes)
        self.waiting[producer].put(frame, True, may_spill=True)

    def next_inbox(self, has_ended: Callable[[int], bool]) -> Inbox | None:
        """Once the inlet's own is empty: the frames whose turn has now come."""
        while self.current not in self.waiting and self.current + 1 < self.producers and has_ended(self.current):
            self.current += 1
        return self.waiting.pop(self.current, None)

    def count(self) -> int:
        return sum(inbox.count for inbox in self.waiting.values())

    def frames(self) -> Iterator[memoryview]:
        for inbox in self.waiting.values():
            yield from inbox.frames()

    def clear(self) -> None:
        self.waiting.clear()
