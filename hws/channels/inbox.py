"""A queue of frames that can overflow to disk."""

from collections import deque
from collections.abc import Iterator

from hws.channels import frames
from hws.channels.frames import OVERHEAD, Frame
from hws.support.spill import SpillFile


class _Segment(SpillFile):
    """A run of frames on disk. Each has its debt after it, so that its arrays stay aligned."""

    #: Of the first frame that has not been taken.
    position = 0

    def frame_at(self, position: int) -> tuple[Frame, int]:
        block, position = self.read(position)
        frame = Frame.read(block)
        frame.debt = int.from_bytes(block[-8:], "little")
        return frame, position


class Inbox:
    def __init__(self, memory_bytes: int, segment_bytes: int) -> None:
        """Past `memory_bytes`, frames that may spill go to files of about `segment_bytes`."""
        self.memory_bytes = memory_bytes
        self.segment_bytes = segment_bytes
        self.entries: deque[Frame | _Segment] = deque()
        self.count = self.in_memory = self.segments = self.spilled_bytes = 0

    def put(self, frame: Frame, *, may_spill: bool) -> None:
        self.count += 1
        if may_spill and frame.rows is not None:  # Only a payload's size is known.
            (payload, frame.size), frame.rows = frames.pack(frame.rows), None
            frame.payload = [frames.join(payload)]
        # Once it spills it keeps spilling until the files are read, or they would be many and short.
        if not (may_spill and (self.segments or self.in_memory > self.memory_bytes)):
            self.entries.append(frame)
            self.in_memory += frame.size + OVERHEAD
            return
        last = self.entries[-1] if self.entries else None
        if not isinstance(last, _Segment) or last.size > self.segment_bytes:
            self.entries.append(last := _Segment())
            self.segments += 1
        last.append(*frame.pieces(), frame.debt.to_bytes(8, "little"))
        self.spilled_bytes += frames.HEADER.size + frame.size

    def put_back(self, taken: list[Frame]) -> None:
        self.count += len(taken)
        self.entries.extendleft(reversed(taken))
        self.in_memory += sum(frame.size + OVERHEAD for frame in taken)

    def pop(self) -> Frame:
        self.count -= 1
        first = self.entries.popleft()
        if isinstance(first, Frame):
            self.in_memory -= first.size + OVERHEAD
            return first
        frame, first.position = first.frame_at(first.position)
        if first.position < first.size:
            self.entries.appendleft(first)
        else:
            first.close()
            self.segments -= 1
        return frame

    def __iter__(self) -> Iterator[Frame]:
        """All that is queued, leaving it so."""
        for entry in self.entries:
            if isinstance(entry, Frame):
                yield entry
                continue
            position = entry.position
            while position < entry.size:
                frame, position = entry.frame_at(position)
                yield frame
