"""What travels between instances. As bytes, it is a header and then a pickle whose large buffers stay outside it.

An outgoing frame is a list of pieces that may alias the sender's arrays. Whoever carries it copies the pieces
once, before `send()` returns. An incoming frame is one buffer that belongs to its consumer alone.
"""

from __future__ import annotations

import copyreg
import io
import pickle
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hws.objects import stored_names

#: A frame's kind is its first byte. Checkpoints hold frames, so these never change.
Kind = int
RECORDS, BATCH, WATERMARK, END, CREDIT, FINAL_CREDIT, BUNDLE, PLACE, ENOUGH = range(9)
#: These count against their lane's window.
WITH_ROWS = (RECORDS, BATCH)
#: These go from a consumer to a producer. Credit is final if the consumer has halted. ENOUGH asks for no more.
BACKWARD = (CREDIT, FINAL_CREDIT, ENOUGH)
#: What a frame costs beyond its payload, so that tiny frames are bounded too.
OVERHEAD = 256
#: The first six fields of a `Frame`.
HEADER = struct.Struct("<IIIIqq")
#: Of the arrays in a payload, and so of frames that follow each other in one buffer.
ALIGNMENT = 16

Pieces = list[Any]

_PREFIX = struct.Struct("<qq")
_PADDING = [bytes(count) for count in range(ALIGNMENT)]
_SMALLEST_BUFFER = 2048


@dataclass(slots=True)
class Frame:
    kind: Kind
    stream: int
    producer: int
    consumer: int
    #: Its number in its lane. Credit has here the bytes that it returns, or on demand the microseconds that they took.
    number: int
    #: Of the payload. For `rows` it is an estimate.
    size: int = 0
    payload: Sequence[Any] = ()
    #: In place of a payload: a list or a batch that stays on its rank, and that nobody else changes.
    rows: Any = None
    #: At the consumer: the credit that is still to go back for it.
    debt: int = 0

    @staticmethod
    def read(data: memoryview) -> Frame:
        """The frame that the bytes begin with."""
        frame = Frame(*HEADER.unpack_from(data))
        frame.payload = [data[HEADER.size : HEADER.size + frame.size]]
        return frame

    def value(self) -> Any:
        return unpack(self.payload[0]) if self.rows is None else self.rows

    def pieces(self) -> Pieces:
        """With its header, as `read` takes it."""
        payload, size = (self.payload, self.size) if self.rows is None else pack(self.rows)
        return [HEADER.pack(self.kind, self.stream, self.producer, self.consumer, self.number, size), *payload]


def pack(value: Any) -> tuple[Pieces, int]:
    """A payload and its size: the number of buffers, the pickle's length, theirs, and then each, aligned."""
    buffers: list[memoryview] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) >= _SMALLEST_BUFFER:
            buffers.append(raw)
        return len(raw) < _SMALLEST_BUFFER

    if "pyarrow" in sys.modules:
        pickled = _dumps_with_tables(value, keep_inside)
    else:
        pickled = pickle.dumps(value, 5, buffer_callback=keep_inside)
    count = len(buffers)
    pieces: Pieces = [struct.pack(f"<qq{count}q", count, len(pickled), *map(len, buffers)), pickled]
    size = len(pieces[0]) + len(pickled)
    for buffer in buffers:
        padding = _PADDING[-size % ALIGNMENT]
        pieces += (padding, buffer)
        size += len(padding) + len(buffer)
    return pieces, size


def unpack(payload: bytes | bytearray | memoryview) -> Any:
    """Large arrays in the result are views of the payload, or of a writable copy of it."""
    view = memoryview(payload)
    count, length = _PREFIX.unpack_from(view)
    start = _PREFIX.size + 8 * count
    end = start + length
    if not count:
        return stored_names.loads(view[start:end])
    if view.readonly:
        view = memoryview(bytearray(view))
    pickled, buffers = view[start:end], []
    for length in struct.unpack_from(f"<{count}q", view, _PREFIX.size):
        start = end + -end % ALIGNMENT
        end = start + length
        buffers.append(view[start:end])
    return stored_names.loads(pickled, buffers)


def join(pieces: Sequence[Any]) -> bytearray:
    return bytearray().join(pieces)


def copy_into(buffer: memoryview, start: int, pieces: Sequence[Any]) -> None:
    for piece in pieces:
        buffer[start : start + len(piece)] = piece
        start += len(piece)


def _dumps_with_tables(value: Any, keep_inside: Any) -> bytes:
    """Arrow's own pickle of a slice holds the whole table that it was cut from."""
    pyarrow = sys.modules["pyarrow"]
    file = io.BytesIO()
    pickler = pickle.Pickler(file, 5, buffer_callback=keep_inside)
    tables = {pyarrow.RecordBatch: _reduce_table, pyarrow.Table: _reduce_table}
    pickler.dispatch_table = copyreg.dispatch_table | tables
    pickler.dump(value)
    return file.getvalue()


def _reduce_table(table: Any) -> tuple[Any, ...]:
    import pyarrow as pa

    from hws.batches.arrow_layouts import compacted

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(compacted(table))
    return _read_table, (pickle.PickleBuffer(sink.getvalue()), isinstance(table, pa.Table))


def _read_table(data: Any, whole: bool) -> Any:
    import pyarrow as pa

    from hws.batches.arrow_layouts import measurable

    reader = pa.ipc.open_stream(pa.py_buffer(data))
    return reader.read_all() if whole else measurable(reader.read_next_batch())
