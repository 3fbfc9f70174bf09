"""The bytes that travel between instances: a header, then a pickle whose large buffers stay outside it.

An outgoing frame is a list of pieces that may alias the sender's arrays. Whoever carries it copies the pieces
once, before `send()` returns. An incoming frame is one buffer that belongs to its consumer alone.
"""

from __future__ import annotations

import copyreg
import io
import pickle
import struct
import sys
from dataclasses import dataclass
from typing import Any

from hws.support import stored_names


@dataclass(frozen=True, slots=True)
class Kind:
    #: A frame's first byte. Checkpoints hold frames, so it never changes.
    code: int
    #: It flows with the stream, and has a number within its lane.
    is_numbered: bool = False
    #: It holds records or rows, and counts against the lane's window.
    takes_credit: bool = False


RECORDS = Kind(0, is_numbered=True, takes_credit=True)
BATCH = Kind(1, is_numbered=True, takes_credit=True)
WATERMARK = Kind(2, is_numbered=True)
END = Kind(3, is_numbered=True)
#: Credit flows against the stream. It is final if its consumer has halted.
CREDIT = Kind(4)
FINAL_CREDIT = Kind(5)
#: Holds other frames, on their way from node to node.
BUNDLE = Kind(6)
#: Says where the frames around it belong in the order of the input; see `scheduler/runtime/places.py`.
PLACE = Kind(7, is_numbered=True)
#: Flows against the stream, and says that its consumer wants nothing more, so that the producer may stop.
ENOUGH = Kind(8)
KINDS = {kind.code: kind for kind in (RECORDS, BATCH, WATERMARK, END, CREDIT, FINAL_CREDIT, BUNDLE, PLACE, ENOUGH)}

#: The code of its kind, stream, producer instance, consumer instance, number in the lane, size of the payload.
HEADER = struct.Struct("<IIIIqq")

Pieces = list[Any]

_PREFIX = struct.Struct("<qq")
_ALIGNMENT = 16
_PADDING = [bytes(count) for count in range(_ALIGNMENT)]
_SMALLEST_BUFFER = 2048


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
        padding = _PADDING[-size % _ALIGNMENT]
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
        start = end + -end % _ALIGNMENT
        end = start + length
        buffers.append(view[start:end])
    return stored_names.loads(pickled, buffers)


def join(pieces: Pieces) -> bytearray:
    return bytearray().join(pieces)


def copy_into(buffer: memoryview, start: int, pieces: Pieces) -> None:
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
