"""Records that stay on their rank travel as the list itself, with no pickle. So may a batch that nobody changes.

Such a frame is only a header, whose size is an estimate, and carries the list with it. It must be `packed` before it
goes to disk.
"""

from typing import Any

from hws.channels import frames
from hws.channels.frames import HEADER


class _Header(bytearray):
    __slots__ = ("records",)
    records: Any


def make(header: bytes, records: Any) -> memoryview:
    """The records must be nobody else's."""
    frame = _Header(header)
    frame.records = records
    return memoryview(frame)


def records_of(frame: memoryview) -> Any:
    """None for an ordinary frame."""
    return frame.obj.records if type(frame.obj) is _Header else None


def packed(frame: memoryview) -> memoryview:
    """As an ordinary frame, if it is not one."""
    records = records_of(frame)
    if records is None:
        return frame
    pieces, size = frames.pack(records)
    return memoryview(frames.join([HEADER.pack(*HEADER.unpack(frame)[:-1], size), *pieces]))
