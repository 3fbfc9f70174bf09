"""A queue of frames that can overflow to disk."""

import os
import struct
import tempfile
from collections import deque
from collections.abc import Iterator

from hws.channels.lanes import OVERHEAD
from hws.errors import InputError

#: A frame, and whether its producer already has the credit for it.
Entry = tuple[memoryview, bool]

_PREFIX = struct.Struct("<q?")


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
        try:
            if not isinstance(last, _Segment) or last.size > self.segment_bytes:
                last = _Segment()
                self.entries.append(last)
                self.segments += 1
            last.append(frame, paid)
        except OSError as error:
            raise InputError(
                f"cannot spill to {scratch_folder()}: {error.strerror}; set TMPDIR to a larger disk"
            ) from None
        self.spilled_bytes += len(frame)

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
        if first.position == first.size:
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
            while position < entry.size:
                (frame, _), position = entry.read(position)
                yield frame


class _Segment:
    """A run of frames in a file that has no name, and so cannot be left behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        self.size = 0
        self.position = 0

    def append(self, frame: memoryview, paid: bool) -> None:
        self.file.seek(self.size)
        self.file.writelines((_PREFIX.pack(len(frame), paid), frame))
        self.file.flush()
        self.size += _PREFIX.size + len(frame)

    def read(self, position: int) -> tuple[Entry, int]:
        self.file.seek(position)
        length, paid = _PREFIX.unpack(self.file.read(_PREFIX.size))
        frame = bytearray(length)
        self.file.readinto(frame)
        return (memoryview(frame), paid), position + _PREFIX.size + length


def scratch_folder() -> str:
    return os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()
