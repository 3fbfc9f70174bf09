"""The bookkeeping of a stream's lanes, with no I/O. A lane joins one producer to one consumer instance.

A lane takes no memory until it is used.
"""

from collections import defaultdict
from typing import Generic, TypeVar

Frame = TypeVar("Frame")

#: What a frame costs beyond its payload, so that tiny frames are bounded too.
OVERHEAD = 256


class Credits:
    """The producer's side. A lane takes any frame while it is under its window, so none is too large."""

    def __init__(self, window: int) -> None:
        self.window = window
        self.unpaid: defaultdict[int, int] = defaultdict(int)

    def has_room(self, consumer: int) -> bool:
        return self.unpaid[consumer] < self.window

    def spend(self, consumer: int, size: int) -> None:
        self.unpaid[consumer] += size + OVERHEAD

    def regain(self, consumer: int, amount: int) -> None:
        self.unpaid[consumer] -= amount


class Debts:
    """The consumer's side. Credit goes back in lumps; a full lane always holds at least one."""

    def __init__(self, lump: int) -> None:
        self.lump = lump
        self.owed: defaultdict[int, int] = defaultdict(int)

    def add(self, producer: int, size: int) -> int:
        """The credit to return now that a frame is consumed, if any."""
        self.owed[producer] += size + OVERHEAD
        return self.owed.pop(producer) if self.owed[producer] >= self.lump else 0


class Sequencer(Generic[Frame]):
    """Puts each lane's frames back in the order of their numbers."""

    def __init__(self) -> None:
        self.expected: defaultdict[int, int] = defaultdict(int)
        self.early: dict[tuple[int, int], Frame] = {}

    def add(self, producer: int, number: int, frame: Frame) -> list[Frame]:
        """The frames whose turn has now come."""
        due = self.expected[producer]
        if number < due or (producer, number) in self.early:
            raise RuntimeError(f"frame {number} from instance {producer} came twice")
        if number > due:
            self.early[producer, number] = frame
            return []
        ready = [frame]
        while (producer, due + len(ready)) in self.early:
            ready.append(self.early.pop((producer, due + len(ready))))
        self.expected[producer] = due + len(ready)
        return ready
