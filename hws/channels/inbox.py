"""A queue of frames that can overflow to disk."""

from collections import deque
from collections.abc import Iterator

from hws.channels.lanes import OVERHEAD
from hws.support.spill import SpillFile

#: A frame, and whether its producer already has the credit for it.
Entry = tuple[memoryview, bool]


class Inbox:
    def __init__(self, memory_bytes: int, segment_bytes: int) -> None:
        """Past `memory_bytes`, frames that may spill go to files of about `segment_bytes`."""
        self.memory_bytes = memory_bytes
        self.segment_bytes = segment_bytes
        self.entries: deque[Entry | _Segment] = deque()
        self.count = 0
        self.in_memory = 0
        self.segments = 0
        self.spilled_bytes = 0

    def put(self, frame: memoryview, paid: bool, *, may_spill: bool) -> None:
        self.count += 1
        # Once it spills it keeps spilling until the files are read, or they would be many and short.
        if not (may_spill and (self.segments or self.in_memory > self.memory_bytes)):
            self.entries.append((frame, paid))
            self.in_memory += len(frame) + OVERHEAD
            return
        last = self.entries[-1] if self.entries else None
        if not isinstance(last, _Segment) or last.file.size > self.segment_bytes:
            last = _Segment()
            self.entries.append(last)
            self.segments += 1
        last.append(frame, paid)
        self.spilled_bytes += len(frame)

    def begins_with(self, code: int) -> bool:
        """Whether the first frame is in memory, and of that kind."""
        return bool(self.entries) and isinstance(first := self.entries[0], tuple) and first[0][0] == code

    def put_back(self, entries: list[Entry]) -> None:
        self.count += len(entries)
        self.entries.extendleft(reversed(entries))
        self.in_memory += sum(len(frame) + OVERHEAD for frame, _ in entries)

    def pop(self) -> Entry:
        self.count -= 1
        first = self.entries[0]
        if not isinstance(first, _Segment):
            self.entries.popleft()
            self.in_memory -= len(first[0]) + OVERHEAD
            return first
        entry, first.position = first.read(first.position)
        if first.position == first.file.size:
            first.file.close()
            self.entries.popleft()
            self.segments -= 1
        return entry

    def frames(self) -> Iterator[memoryview]:
        """All that is queued, leaving it so."""
        for entry in self.entries:
            if not isinstance(entry, _Segment):
                yield entry[0]
                continue
            position = entry.position
            while position < entry.file.size:
                (frame, _), position = entry.read(position)
                yield frame


class _Segment:
    """A run of frames on disk."""

    def __init__(self) -> None:
        self.file = SpillFile()
        #: Of the first frame that has not been taken.
        self.position = 0

    def append(self, frame: memoryview, paid: bool) -> None:
        self.file.append(frame, bytes([paid]))  # The flag goes last, so that the frame's arrays stay aligned.

    def read(self, position: int) -> tuple[Entry, int]:
        block, position = self.file.read(position)
        return (block[:-1], bool(block[-1])), position
